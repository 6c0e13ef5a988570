"""Compact tables of stored results, for results.md."""

from collections import defaultdict
from pathlib import Path

from recbole_fair.report.blocks import ResultBlock, gather
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.comparison import compare
from recbole_fair.report.entries import Entry
from recbole_fair.report.formats.markdown import escape
from recbole_fair.report.sections.results import column_cells, method_name
from recbole_fair.report.table import Cell
from recbole_fair.results import Results

_IDENTITY = ("model", "dataset", "target", "user_groups")


def pivot(output: Path, runs: str, across: str, *metrics: str) -> str:
    """A line per method, and the `metrics` once for each value of `across` (`-` for none).

    A metric ending in `±` shows its interval, and one ending in `%` its change from the base.
    UFR is shown on `base` alone, as in the II-GOOT paper.
    """
    blocks = [
        (block, output / run)
        for run in runs.split(",")
        for block in gather(Results.load(output / run / "results.json"))
    ]
    varying = [
        name for name in _IDENTITY if name != across and len({getattr(b, name) for b, _ in blocks}) > 1
    ]
    table: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for block, folder in blocks:
        keys = [metric.rstrip("±%") for metric in metrics]
        columns = [
            next((c for c in block.columns if c.key == key), ResultColumn.of(key, None)) for key in keys
        ]
        comparison = compare(block, folder)
        found = [column_cells(comparison, column) for column in columns]
        for number, entry in enumerate(block.entries):
            if entry.train != "base" and entry.rerank.startswith("ufr"):
                continue
            name = method_name(block, entry) + (" (reads test labels)" if entry.oracle else "")
            cells = table[(*(getattr(block, key) for key in varying), name)]
            for place, metric in enumerate(metrics):
                title = "change" if metric.endswith("%") else columns[place].title
                prefix = "" if across == "-" else f"{getattr(block, across).removeprefix('amazon-')}: "
                title = f"{prefix}{title.replace('@10', '')}" + " " * place
                cells[title] = _cell(block, entry, found[place][number], columns[place], place, metric)
    titles = list(dict.fromkeys(title for cells in table.values() for title in cells))
    rows = [[*varying, "method", *map(escape, titles)], [":--"] * (len(varying) + 1) + ["--:"] * len(titles)]
    rows += [[*map(escape, key), *(cells.get(title, "") for title in titles)] for key, cells in table.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(block: ResultBlock, entry: Entry, cell: Cell, column: ResultColumn, place: int, metric: str) -> str:
    if metric.endswith("%"):
        assert block.base is not None
        return "" if entry is block.base else f"{entry.mean(column) / block.base.mean(column) - 1:+.1%}"
    margin = f" ±{cell.margin}" if metric.endswith("±") and cell.margin else ""
    flag = " MISSED" if entry.misses else " INFEASIBLE" if entry.infeasible else ""
    return cell.text + margin + escape(cell.marks) + (flag if place == 0 else "")
