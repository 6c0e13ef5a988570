"""The headline tables in the terminal. Columns that do not fit move to a further table; none is cut."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recbole_fair.report.cells import Cell, legend, lines
from recbole_fair.report.columns import Panel, headline
from recbole_fair.report.comparison import Comparison

NAME_WIDTH = 22  # longer names are wrapped if the numbers need the room
STATUS_WIDTH = len("INFEASIBLE,")
GAP = 2


def print_comparison(comparison: Comparison, console: Console) -> None:
    # With one seed the intervals are over users, and the marks say more than they would.
    margins = len(comparison.block.seeds) > 1
    console.print()
    console.print(_text(comparison.block.title, "bold"))
    for panel in headline(comparison.block.columns):
        console.print()
        console.print(_text(panel.title, "italic"))
        for place, table in enumerate(_tables(comparison, panel, console.width, margins)):
            if place:
                console.print()
            console.print(table, crop=False)
    console.print()
    console.print(_text(legend(comparison, margins=margins, bold=console.is_terminal), "dim"))


def _tables(comparison: Comparison, panel: Panel, width: int, margins: bool) -> list[Table]:
    rows = lines(comparison, panel.columns)
    names = [_text(line.name) for line in rows]
    statuses = [_text(line.entry.status, "green" if line.entry.eligible else "bold red") for line in rows]
    columns = [
        [_text(column.short_title + column.arrow), *(_cell(line.cells[place], margins) for line in rows)]
        for place, column in enumerate(panel.columns)
    ]
    name_width = _width([Text("Method"), *names])
    status_width = min(_width([Text("Status"), *statuses]), STATUS_WIDTH)
    room = width - min(name_width, NAME_WIDTH) - GAP - status_width

    parts: list[list[list[Text]]] = [[]]
    for column in columns:
        if parts[-1] and sum(GAP + _width(cells) for cells in [*parts[-1], column]) > room:
            parts.append([])
        parts[-1].append(column)

    tables = []
    for part in parts:
        fixed = GAP + status_width + sum(GAP + _width(cells) for cells in part)
        first = min(name_width, max(width - fixed, len("Method")))
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, GAP - 1, 0, 0))
        table.add_column("Method", width=first, overflow="fold")
        table.add_column("Status", width=status_width, overflow="fold")
        for cells in part:
            table.add_column(cells[0], width=_width(cells), no_wrap=True)
        table.pad_edge = False
        for place, line in enumerate(rows):
            if line.opens_section:
                table.add_section()
            table.add_row(names[place], statuses[place], *(cells[place + 1] for cells in part))
        table.width = first + fixed if first + fixed > width else None
        tables.append(table)
    return tables


def _cell(cell: Cell, margins: bool) -> Text:
    margin = f"\n±{cell.margin}" if margins and cell.margin else ""
    return Text.assemble((cell.mean, "bold" if cell.best else ""), cell.marks, (margin, "dim"))


def _text(label: str, style: str = "") -> Text:
    """`Text` reads no markup, but would pass escape sequences on to the terminal."""
    return Text("".join(c if c.isprintable() else " " for c in label), style)


def _width(texts: list[Text]) -> int:
    return max(cell_len(line) for text in texts for line in text.plain.split("\n"))
