"""The headline tables in the terminal. Columns that do not fit move to a further table; none is cut."""

from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from recbole_fair.report import rules
from recbole_fair.report.cells import Cell, Line, group_notes, lines, mark_notes
from recbole_fair.report.columns import ResultColumn, headline
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import Entry
from recbole_fair.report.exposure import exposure_table
from recbole_fair.report.findings import user_findings
from recbole_fair.report.words import Table

NAME_WIDTH = 22  # longer names are wrapped if the numbers need the room
STATUS_WIDTH = len("MISSED, rules")
GAP = 2
MOST_GROUPS, MOST_LINES, MOST_METHODS = 6, 12, 4
# For a stream that lacks the character, as cp1252 does most of these.
PLAIN = {"↑": "", "↓": "", "ξ": "xi", "≥": ">=", "≤": "<=", "−": "-", "–": "-", "“": '"', "”": '"', "±": "+-"}
PLAIN |= {"°": "o", "†": "+", "‡": "x", "→": "->"}


class Terminal:
    def __init__(self, console: Console) -> None:
        self.console = console

    def text(self, label: str, style: str = "") -> Text:
        """`Text` reads no markup, but would pass escape sequences on to the terminal."""
        return Text("".join(map(self._character, label)), style)

    def _character(self, character: str) -> str:
        if not character.isprintable():
            return " "
        return character if character.encode(self.console.encoding, "ignore") else PLAIN.get(character, "?")

    def say(self, label: str, style: str = "", *, gap: bool = True) -> None:
        if gap:
            self.console.print()
        self.console.print(self.text(label, style))

    def table(self, table: Table, most: int = MOST_LINES) -> None:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for title in table.header:
            grid.add_column(self.text(title), overflow="fold")
        for row in table.rows[:most]:
            grid.add_row(*(self.text(cell, "bold red" * ("MISSED" in cell)) for cell in row))
        self.say(table.title, "italic")
        self.console.print(grid)
        if len(table.rows) > most:
            self.say(f"The page has {len(table.rows) - most:,} more lines.", "dim", gap=False)
        if table.note:
            self.say(table.note, "dim", gap=False)

    def comparison(self, comparison: Comparison) -> None:
        block = comparison.block
        self.say(block.title, "bold")
        statuses = {entry: entry.status for entry in block.entries}
        for panel in headline(block.columns):
            self.say(panel.title, "italic")
            columns = panel.columns
            while columns:
                columns = self._fit(lines(comparison, columns), columns, statuses)
                statuses = {
                    entry: ", ".join(entry.warnings) * (block.kind != "audit") for entry in block.entries
                }
                if columns:
                    self.console.print()
        marks = mark_notes(comparison)
        notes = [f"Means of {len(block.seeds)} seeds."] * (len(block.seeds) > 1) + group_notes(block)
        if notes := notes + [f"Significantly {marks}."] * bool(marks):
            self.say(" ".join(notes), "dim")

        misses_only = len(block.rules) * len(block.entries) > MOST_LINES
        for table in rules.rules_table(block, misses_only=misses_only), rules.costs_table(block):
            if table:
                self.table(replace(table, note=""))
        if comparison.exposure and (table := exposure_table(block, comparison.exposure, MOST_GROUPS)):
            header, *rows = (row[: 2 + MOST_METHODS] for row in [table.header, *table.rows])
            self.table(replace(table, header=header, rows=rows))
        for place, sentence in enumerate([*rules.conflicts(block), *user_findings(comparison, methods=1)]):
            self.say(sentence, gap=not place)

    def _fit(
        self, rows: list[Line], columns: list[ResultColumn], statuses: dict[Entry, str]
    ) -> list[ResultColumn]:
        """Print as many of the columns as fit, and return the rest."""
        names = [Text("Method"), *(self.text(row.name) for row in rows)]
        states = [
            self.text(statuses[row.entry], "green" if row.entry.complies else "bold red") for row in rows
        ]
        status_width = min(_width([Text("Status"), *states]), STATUS_WIDTH) * any(states)
        shown = [([Text("Status"), *states], status_width)] * any(states)
        room = self.console.width - min(_width(names), NAME_WIDTH) - (status_width and GAP + status_width)
        for at, column in enumerate(columns):
            texts = [
                self.text(column.short_title + column.arrow),
                *(self._cell(row.cells[at]) for row in rows),
            ]
            needed = max(_width(texts[1:]), min(_width(texts), self.console.width // 3))
            room -= GAP + needed
            if room < 0 < at:
                break
            shown.append((texts, needed))
        rest = columns[len(shown) - any(states) :]
        fixed = sum(GAP + width for _, width in shown)
        first = min(_width(names), max(self.console.width - fixed, len("Method")))
        # A stated width stops rich from squeezing the numbers in a very narrow terminal.
        grid = Grid(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), width=first + fixed
        )
        for texts, width in [(names, first), *shown]:
            grid.add_column(texts[0], width=width, overflow="fold")
        for cells in zip(names[1:], *(texts[1:] for texts, _ in shown), strict=True):
            grid.add_row(*cells)
        self.console.print(grid, crop=False)
        return rest

    def _cell(self, cell: Cell) -> Text:
        return Text.assemble(self.text(cell.mean, "bold" * cell.best), self.text(cell.marks))


def _width(texts: list[Text]) -> int:
    return max(text.cell_len for text in texts)
