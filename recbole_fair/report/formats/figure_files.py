"""The page's figures as files for a paper: a PDF, an SVG and the data of each."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Chapter
from recbole_fair.report.figure import Axis, Figure, Numbers
from recbole_fair.report.formats.spreadsheet import as_csv

FOLDER = "figures"
_NAMING = ("dataset", "model", "target", "user_groups")


def figure_files(
    chapters: Mapping[ResultBlock, Chapter], drawn: Mapping[Figure, Mapping[str, bytes]]
) -> dict[str, bytes]:
    """The files of the figures in `chapters`, which were `drawn`, by their paths from the report's folder."""
    files: dict[str, bytes] = {}
    captions = [["figure", "of", "caption"]]
    for name, block, figure in _named(chapters):
        files |= {f"{name}.{form}": content for form, content in drawn[figure].items()}
        files[f"{name}.csv"] = figure_csv(figure).encode()
        captions.append([name, block.title, f"{figure.title}. {figure.caption}".strip()])
    files["captions.csv"] = as_csv(captions).encode()
    return {f"{FOLDER}/{name}": content for name, content in files.items()}


def figure_csv(figure: Figure) -> str:
    """A line for each point of `figure`. `low` and `high` are the ends of its error bar or band."""
    records: list[list] = [["series", figure.x.title or "of", figure.y.title or "of", "low", "high", "note"]]
    for series in figure.series:
        places = _as_read(figure.x, series.x), _as_read(figure.y, series.y)
        points = zip_longest(*places, map(_rounded, series.low), map(_rounded, series.high), series.notes)
        records += [[series.name, *point] for point in points]
    return as_csv(records)


def _as_read(axis: Axis, values: Numbers) -> Sequence[str | float]:
    """What one reads off `axis` at `values`."""
    return [axis.labels[round(value)] if axis.labels else _rounded(value) for value in values]


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _named(chapters: Mapping[ResultBlock, Chapter]) -> Iterator[tuple[str, ResultBlock, Figure]]:
    """A file is named after what its figure shows, and after whatever tells its block from the others."""
    varying = [key for key in _NAMING if len({getattr(block, key) for block in chapters}) > 1]
    taken: Counter[str] = Counter()
    for block, chapter in chapters.items():
        for figure in chapter.figures:
            words = "-".join([figure.name, *(getattr(block, key) for key in varying)])
            name = re.sub(r"[^a-z0-9]+", "-", words.lower())[:100].strip("-")
            taken[name] += 1
            yield (f"{name}_{taken[name]}" if taken[name] > 1 else name), block, figure
