"""The comparison as GitHub's Markdown."""

import re

from recbole_fair.report.cells import Cell, legend, lines
from recbole_fair.report.columns import Column
from recbole_fair.report.comparison import Comparison

# An underscore inside a word starts no emphasis, so `ii_goot` stays readable in the source.
SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def as_markdown(comparison: Comparison, tables: list[list[Column]]) -> str:
    """A title, one table for each list of columns, and the legend."""
    parts = [f"**{escape(f'Results: {comparison.block.title}')}**"]
    for columns in tables:
        rows = [
            ["Method", "Status", *(escape(f"{column.title} {column.arrow}") for column in columns)],
            [":--", ":--", *["--:"] * len(columns)],
        ]
        for line in lines(comparison, columns):
            rows.append([escape(line.name), line.entry.status, *map(_cell, line.cells)])
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*parts, escape(legend(comparison))])


def _cell(cell: Cell) -> str:
    mean = f"**{cell.mean}**" if cell.best else cell.mean
    return " ".join(filter(None, [mean, cell.margin and f"±{cell.margin}", escape(cell.marks)]))
