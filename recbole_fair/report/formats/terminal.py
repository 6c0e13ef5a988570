"""Text and tables in the terminal. Columns that do not fit move to a further table; none is cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from recbole_fair.report.table import Cell, Heading, TextTable

MOST_LINES = 12
_GAP = 2  # between columns
_WRAP_WIDTH = 14  # a column of words is wrapped down to this width, if the numbers need the room
_STYLES = {"": "", "good": "green", "bad": "bold red"}
# For a stream that lacks the character, as cp1252 does most of these.
_PLAIN = {"↑": "", "↓": "", "ξ": "xi", "≥": ">=", "≤": "<=", "−": "-", "–": "-", "“": '"', "”": '"'}
_PLAIN |= {"±": "+-", "°": "o", "△": "^", "▽": "v", "†": "+", "‡": "x", "→": "->", "…": "...", "’": "'"}


class _Widths(NamedTuple):
    """Of one column: the `least` that cuts no number or word, and those that wrap no cell and no heading."""

    least: int
    cells: int
    heading: int


class Terminal:
    """Prints to `console`. A label stays text: it is never read as markup or as an escape sequence."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def say(self, text: str, style: str = "", *, gap: bool = True) -> None:
        """Print `text` as a paragraph in rich's `style`, after an empty line unless `gap` is false."""
        if gap:
            self.console.print()
        self.console.print(self._text(text, style))

    def answer(self, title: str, sentences: Sequence[str]) -> None:
        """Print `title`, and then what was found: the first of the `sentences` in bold."""
        self.say(title, "underline")
        for place, sentence in enumerate(sentences):
            self.say(sentence, "" if place else "bold", gap=place == 0)

    def table(self, table: TextTable, most: int | None = MOST_LINES) -> None:
        """Print `table` with its title and note: its first `most` rows, or all of them for None."""
        shown = replace(table, rows=table.rows[:most])
        least = [_GAP + need.least for need in self._widths(shown)]
        if table.title:
            self.say(table.title, "italic")
        for place, part in enumerate(shown.split(least, self.console.width + _GAP)):
            if place or not table.title:
                self.console.print()
            self.console.print(self._grid(part), crop=False)
        if more := len(table.rows) - len(shown.rows):
            self.say(f"{more:,} more {'line is' if more == 1 else 'lines are'} not shown.", "dim", gap=False)
        if table.note:
            self.say(table.note, "dim", gap=False)

    def _grid(self, table: TextTable) -> Grid:
        """`table` as Rich's table. Spare width goes first to the cells, and then to the headings."""
        needs = self._widths(table)
        widths, gaps = [need.least for need in needs], _GAP * (len(needs) - 1)
        spare = max(self.console.width - sum(widths) - gaps, 0)
        # Spare room first keeps the cells on one line, and then the headings.
        for wanted in [need.cells for need in needs], [need.heading for need in needs]:
            for place, width in enumerate(wanted):
                more = min(max(width - widths[place], 0), spare)
                widths[place] += more
                spare -= more
        # A stated width stops rich from squeezing the numbers in a very narrow terminal.
        grid = Grid(
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            padding=(0, 1, 0, 0),
            width=sum(widths) + gaps,
        )
        for heading, width in zip(table.headings, widths, strict=True):
            grid.add_column(self._heading(heading), width=width, overflow="fold")
        for row in table.cells:
            grid.add_row(*map(self._cell, row))
        return grid

    def _widths(self, table: TextTable) -> list[_Widths]:
        """What each column needs."""
        found, wrap_width = [], min(_WRAP_WIDTH, self.console.width // 4)
        for place, heading in enumerate(table.headings):
            cells = [self._cell(cell) for cell in table.column(place)]
            head = list(self._heading(heading).split("\n"))
            widest_cell = max((cell.cell_len for cell in cells), default=0)
            words = [word for text in [*head, *cells] for word in text.split(" ")]
            longest_word = min(max(word.cell_len for word in words), self.console.width // 4)
            wrapped = widest_cell if table.numeric[place] else min(widest_cell, wrap_width)
            widest_line = max(line.cell_len for line in head)
            found.append(_Widths(max(longest_word, wrapped, 1), widest_cell, widest_line))
        return found

    def _heading(self, heading: Heading) -> Text:
        if not heading.plain:
            return self._text(heading.text)
        return Text("\n").join([self._text(heading.plain), self._text(heading.text, "not bold")])

    def _cell(self, cell: Cell) -> Text:
        return self._text(str(cell), "bold" if cell.best else _STYLES[cell.tone])

    def _text(self, label: str, style: str = "") -> Text:
        return Text("".join(map(self._printable, label)), style)

    def _printable(self, character: str) -> str:
        """`character`, or a stand-in if the terminal cannot show it."""
        if not character.isprintable():
            return " "
        return character if character.encode(self.console.encoding, "ignore") else _PLAIN.get(character, "?")
