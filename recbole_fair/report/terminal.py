"""The headline tables in the terminal. Columns that do not fit move to a further table; none is cut."""

from itertools import pairwise

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recbole_fair.report.cells import Cell, legend, lines
from recbole_fair.report.columns import ACCURACY, Column, Panel, headline
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.exposure import exposure_table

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
    if rows := exposure_table(comparison.block):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for place, title in enumerate(rows[0]):
            table.add_column(_text(title), overflow="fold", min_width=len("100.0%") if place > 1 else None)
        for row in rows[1:]:
            table.add_row(*map(_text, row))
        console.print()
        console.print(_text("Exposure by group", "italic"))
        console.print(table, crop=False)
    console.print()
    notes = legend(comparison, margins=margins, bold=console.is_terminal)
    console.print(_text(f"{notes} Every metric is in table.csv.", "dim"))


def _tables(comparison: Comparison, panel: Panel, width: int, margins: bool) -> list[Table]:
    rows = lines(comparison, panel.columns)
    names = [_text(line.name) for line in rows]
    statuses = [_text(line.entry.status, "green" if line.entry.eligible else "bold red") for line in rows]
    cells = {
        column: [_text(column.short_title + column.arrow), *(_cell(row.cells[at], margins) for row in rows)]
        for at, column in enumerate(panel.columns)
    }
    name_width = _width([Text("Method"), *names])
    status_width = min(_width([Text("Status"), *statuses]), STATUS_WIDTH)
    needs = {column: GAP + _width(texts) for column, texts in cells.items()}

    tables = []
    for part in _split(needs, room=width - min(name_width, NAME_WIDTH) - GAP - status_width):
        fixed = GAP + status_width + sum(needs[column] for column in part)
        first = min(name_width, max(width - fixed, len("Method")))
        # A stated width stops rich from squeezing the numbers in a very narrow terminal.
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), width=first + fixed)
        table.pad_edge = False
        table.add_column("Method", width=first, overflow="fold")
        table.add_column("Status", width=status_width, overflow="fold")
        for column in part:
            table.add_column(cells[column][0], width=needs[column] - GAP, no_wrap=True)
        for place, line in enumerate(rows):
            if line.opens_section:
                table.add_section()
            table.add_row(names[place], statuses[place], *(cells[column][place + 1] for column in part))
        tables.append(table)
    return tables


def _split(needs: dict[Column, int], room: int) -> list[list[Column]]:
    """The columns of each table. If one will not do, accuracy and exposure part first."""
    columns = list(needs)
    if sum(needs.values()) > room:
        # MRR is in every run, as RecBole's default for validation, so it gives way to what was asked for.
        columns = [column for column in columns if column.name != "mrr" or columns[0].name == "mrr"]
    if sum(needs[column] for column in columns) <= room:
        return [columns]
    parts = [columns[:1]]
    for previous, column in pairwise(columns):
        full = sum(needs[member] for member in [*parts[-1], column]) > room
        if full or (previous.name in ACCURACY and column.name not in ACCURACY):
            parts.append([])
        parts[-1].append(column)
    return parts


def _cell(cell: Cell, margins: bool) -> Text:
    margin = f"\n±{cell.margin}" if margins and cell.margin else ""
    return Text.assemble((cell.mean, "bold" if cell.best else ""), cell.marks, (margin, "dim"))


def _text(label: str, style: str = "") -> Text:
    """`Text` reads no markup, but would pass escape sequences on to the terminal."""
    return Text("".join(c if c.isprintable() else " " for c in label), style)


def _width(texts: list[Text]) -> int:
    return max(cell_len(line) for text in texts for line in text.plain.split("\n"))
