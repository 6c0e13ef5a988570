"""The comparison as GitHub's Markdown."""

import re

from recbole_fair.report.cells import Cell, legend, lines
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.words import Table

# An underscore inside a word starts no emphasis, so `ii_goot` stays readable in the source.
SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def as_markdown(comparison: Comparison, tables: list[list[ResultColumn]]) -> str:
    """A title, one table for each list of columns, and the legend."""
    parts = [f"**{escape(f'Results: {comparison.block.title}')}**"]
    named = 2 if any(entry.status for entry in comparison.block.entries) else 1
    for columns in tables:
        rows = [
            [*["Method", "Status"][:named], *(escape(f"{c.title} {c.arrow}") for c in columns)],
            [":--"] * named + ["--:"] * len(columns),
        ]
        for line in lines(comparison, columns):
            rows.append([*[escape(line.name), line.entry.status][:named], *map(_cell, line.cells)])
        parts.append(_grid(rows))
    return "\n\n".join([*parts, escape(legend(comparison))])


def table_as_markdown(table: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in [table.header, *table.rows])
    parts = [f"**{escape(table.title)}**", _grid([header, [":--"] * len(header), *rows]), escape(table.note)]
    return "\n\n".join(filter(None, parts))


def _grid(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    mean = f"**{cell.mean}**" if cell.best else cell.mean
    return " ".join(filter(None, [mean, cell.margin and f"±{cell.margin}", escape(cell.marks)]))
