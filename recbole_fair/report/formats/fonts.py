"""The fonts of the figures."""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import FontEntry, fontManager

from recbole_fair.files.writing.safely import replacing

# Each character comes from the first of these that is installed and has it. The first ships with matplotlib.
FAMILIES = ("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Arial Unicode MS")
LATIN = "DejaVu Sans Latin"
_LATIN_CHARACTERS = "".join(map(chr, [*range(0x20, 0x7F), *range(0xA0, 0x100)])) + "–−“”’…≤≥‖ξ→"


@cache
def families() -> list[str]:
    """The font families to draw with, in order. The first is `LATIN`.

    To embed a font in a PDF, matplotlib cuts out the characters that are used. From all 6,000 of DejaVu Sans
    that takes three times as long as drawing the figure. So the usual characters are cut out once, into
    matplotlib's cache.
    """
    path = Path(matplotlib.get_cachedir(), "recbole-fair-latin-1.ttf")
    if not path.is_file():
        _write_latin(path)
    fontManager.ttflist.append(FontEntry(fname=str(path), name=LATIN, size="scalable"))
    installed = {font.name for font in fontManager.ttflist}
    return [LATIN, *(family for family in FAMILIES if family in installed), "sans-serif"]


def _write_latin(path: Path) -> None:
    """Write to `path` a copy of DejaVu Sans that has the Latin characters alone."""
    from fontTools import subset  # slow to import, and needed once on a machine

    options = subset.Options(layout_features=[], hinting=False, glyph_names=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "MATH", "GPOS", "GSUB", "GDEF"]
    font = subset.load_font(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), options)
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=_LATIN_CHARACTERS)
    subsetter.subset(font)
    for record in font["name"].names:  # a PDF may embed the whole font too, and tells fonts apart by name
        record.string = record.toUnicode().replace("DejaVuSans", "DejaVuSansLatin")
    with replacing(path) as partial:
        font.save(partial)
