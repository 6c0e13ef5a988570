"""The one model of a table. The page, the terminal, Markdown and LaTeX each set it in their own way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

# A number, perhaps with another in brackets; or the dash of a missing value; or nothing.
Tone = Literal["", "good", "bad"]

_NUMBER = re.compile(r"[-+−<]?[\d,.]+%?( \(\S+\))?|–|")


@dataclass(frozen=True)
class Cell:
    """One value of a table.

    Attributes:
        text: The value, as plain text.
        margin: Half the width of its interval, which is shown after a ±.
        marks: The marks of significance that follow it.
        best: Whether it is set in bold.
        tone: "good" or "bad" colours a verdict.
    """

    text: str
    margin: str = ""
    marks: str = ""
    best: bool = False
    tone: Tone = ""

    def __str__(self) -> str:
        return f"{self.text}{self.marks} ±{self.margin}" if self.margin else self.text + self.marks


@dataclass(frozen=True)
class Heading:
    """The head of a column.

    Attributes:
        text: Its name or symbol, such as "C_KL ↓".
        plain: The same in plain words. The page and the terminal show it above the symbol.
    """

    text: str
    plain: str = ""


@dataclass(frozen=True)
class TextTable:
    """Rows of plain text. Each format escapes the text, so a label may hold any character.

    Attributes:
        title: What the table shows. It may be empty.
        header: A heading for each column.
        rows: For each row, a cell for each column.
        note: A few sentences to stand below the table.
        keys: How many leading columns name a row. They are repeated in each part of a table that is split.
        rule_above: The number of a row, from 0, above which a line is drawn.
        label: What a paper refers to the table by, after "tab:".
        lookup: If given, the page has a search box with this prompt, and shows only the rows that match.
    """

    title: str
    header: Sequence[str | Heading]
    rows: Sequence[Sequence[str | Cell]]
    note: str = ""
    keys: int = 1
    rule_above: int | None = None
    label: str = ""
    lookup: str = ""

    @cached_property
    def headings(self) -> list[Heading]:
        """`header`, with plain text made into headings."""
        return [Heading(heading) if isinstance(heading, str) else heading for heading in self.header]

    @cached_property
    def cells(self) -> list[list[Cell]]:
        """`rows`, with plain text made into cells."""
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers. Those are never wrapped."""
        return [
            place >= self.keys and all(_NUMBER.fullmatch(cell.text) for cell in self.column(place))
            for place in range(len(self.header))
        ]

    def column(self, place: int) -> list[Cell]:
        """The cells of the column at `place`, from the top."""
        return [row[place] for row in self.cells]

    def with_columns(self, places: Sequence[int]) -> "TextTable":
        """The table with only the columns at `places`."""
        rows = [[row[place] for place in places] for row in self.cells]
        return replace(self, header=[self.header[place] for place in places], rows=rows)

    def without_empty_columns(self) -> "TextTable":
        """The table without the columns in which no row has any text."""
        kept = [place for place in range(len(self.header)) if any(cell.text for cell in self.column(place))]
        return replace(self.with_columns(kept), keys=sum(place < self.keys for place in kept))

    def split(self, widths: Sequence[float], room: float) -> list["TextTable"]:
        """The fewest tables that fit into `room`, given each column's width, with the columns shared evenly.

        A column that is too wide even alone gets a table of its own.
        """
        keys, values = list(range(self.keys)), np.arange(self.keys, len(self.header))
        parts = [keys]
        for count in range(1, len(values) + 1):
            parts = [keys + part.tolist() for part in np.array_split(values, count)]
            if all(sum(widths[place] for place in part) <= room for part in parts):
                break
        return [self.with_columns(part) for part in parts]
