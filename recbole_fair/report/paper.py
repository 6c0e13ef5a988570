"""The page's figures as files for a paper: a PDF, an SVG and the data of each."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.plots import Figure, plain
from recbole_fair.report.sections import Section
from recbole_fair.report.spreadsheet import as_csv

FOLDER = "figures"
_WRITTEN = ".written"  # a digest and a name on each line, by which our files are told from the user's
_NAMING = ("dataset", "model", "target", "user_groups")


def figure_files(sections: list[Section]) -> dict[str, bytes]:
    """By their paths from the report's folder."""
    files: dict[str, bytes] = {}
    captions = [["figure", "of", "caption"]]
    for name, title, figure in _named(sections):
        from recbole_fair.report.drawing import draw  # matplotlib is slow to import

        files |= {f"{name}.{form}": content for form, content in draw(figure).items()}
        files[f"{name}.csv"] = figure_csv(figure).encode()
        captions.append([name, title, figure.caption.strip()])
    files["captions.csv"] = as_csv(captions).encode()
    files[_WRITTEN] = "\n".join(_signature(*file) for file in files.items()).encode()
    return {f"{FOLDER}/{name}": content for name, content in files.items()}


def remove_figures(folder: Path) -> None:
    """Those of an earlier report. A file that the user has changed or added stays."""
    ledger = folder / FOLDER / _WRITTEN
    if not ledger.is_file():
        return
    ours = ledger.read_text(encoding="utf-8").splitlines()
    for path in ledger.parent.iterdir():
        if path.is_file() and _signature(path.name, path.read_bytes()) in ours:
            path.unlink()
    ledger.unlink()


def figure_csv(figure: Figure) -> str:
    """A line for each point. `low` and `high` are the ends of its error bar or band."""
    axes = [figure.layout[f"{side}axis"] for side in "xy"]
    records: list[list] = [
        ["series", *(plain(a["title"]["text"]) or "of" for a in axes), "low", "high", "note"]
    ]
    for trace in (trace for trace in figure.data if not trace.get("fill")):
        blank = [None] * len(trace["x"])
        x, y = (
            [plain(axis["ticktext"][round(at)]) for at in trace[side]] if "ticktext" in axis else trace[side]
            for side, axis in zip("xy", axes, strict=True)
        )
        spans = trace.get("customdata") or [[None, None]] * len(x)
        for *point, span, note in zip(x, y, spans, trace.get("text", blank), strict=True):
            note = plain(note).strip() if note else None
            records.append([plain(trace.get("name", "")), *point, *span, None if note in point else note])
    return as_csv(records)


def _named(sections: list[Section]) -> Iterator[tuple[str, str, Figure]]:
    """What a figure shows, and then whatever tells its table from the others of the report."""
    parts = [part for section in sections for part in section.parts]
    blocks: list[ResultBlock] = [part.block for part in parts if part.block]
    varying = [key for key in _NAMING if len({getattr(block, key) for block in blocks}) > 1]
    taken: Counter[str] = Counter()
    for part in parts:
        for figure in (item for item in part.items if isinstance(item, Figure)):
            words = "-".join([figure.name, *(getattr(part.block, key) for key in varying)])
            name = re.sub(r"[^a-z0-9]+", "-", words.lower())[:100].strip("-")
            taken[name] += 1
            yield name + f"_{taken[name]}" * (taken[name] > 1), part.title, figure


def _signature(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"
