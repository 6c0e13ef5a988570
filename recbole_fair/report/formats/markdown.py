"""Tables as GitHub's Markdown."""

import re

from recbole_fair.report.table import Cell, TextTable

# An underscore inside a word starts no emphasis, so `ii_goot` stays readable in the source.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    """`text` on one line, such that Markdown shows it as it was typed."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def as_markdown(table: TextTable) -> str:
    """The title in bold, the table and its note."""
    rows = [
        [escape(heading.text) for heading in table.headings],
        ["--:" if numeric else ":--" for numeric in table.numeric],
        *([_cell(cell) for cell in row] for row in table.cells),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    title = f"**{escape(table.title)}**" if table.title else ""
    return "\n\n".join(filter(None, [title, grid, escape(table.note)]))


def _cell(cell: Cell) -> str:
    text = f"**{escape(cell.text)}**" if cell.best else escape(cell.text)
    margin = f"±{cell.margin}" if cell.margin else ""
    return " ".join(filter(None, [text, margin, escape(cell.marks)]))
