"""Finding the header of a text table, and the columns in it."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from recbole_fair.errors import InputError, suggest

SEPARATORS = ("\t", "::", ",", ";", "|")
BLANKS = " "  # as a separator, any run of spaces and tabs
ATOMIC_TYPES = ("token", "token_seq", "float", "float_seq")
MAX_TITLE_LINES = 100
MAX_HEADER_CHARACTERS = 100_000

# How much a line's cells look like the header. The first line with the highest count is taken.
Likeness = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class Header:
    """The names of a table's columns, and where they were found.

    Attributes:
        path: The file or folder. For a table in memory, its name in messages.
        names: The name of every column, in the table's order.
        line: The header's line, from 1. It is 0 where the names do not come from a line of the file.
        separator: What stands between the cells of a text table.
        titles: The lines of text above the header.
        trec: Whether the file is a TREC run or qrels, whose columns are fixed.
    """

    path: Path
    names: tuple[str, ...]
    line: int = 0
    separator: str = ","
    titles: tuple[str, ...] = ()
    trec: bool = False

    @property
    def place(self) -> str:
        """The file and the header's line, for a message."""
        return f"{self.path}, line {self.line}" if self.line else str(self.path)

    def find(self, spellings: Sequence[str]) -> int | None:
        """The position of the first of the `spellings` that the file has, or None."""
        return next((self.position(name) for name in spellings if positions_of(name, self.names)), None)

    def title(self, position: int) -> str:
        """The name of the column at `position`, for a message."""
        return shorten(untyped(self.names[position]))

    def position(self, name: str, remedy: str = "") -> int:
        """The position of the column `name`. If there is none, the refusal ends with `remedy`."""
        found = positions_of(name, self.names)
        if not found:
            hint = suggest(name, [shorten(untyped(known)) for known in self.names if known])
            raise InputError(f"{self.place}: there is no column '{name}'. {hint} {remedy}".strip())
        if len(found) > 1:
            raise InputError(
                f"{self.place}: columns {found[0] + 1} and {found[1] + 1} are both named '{name}'. "
                "Rename or remove one."
            )
        return found[0]


def positions_of(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` stands in `names`: as it is or, failing that, as `User ID` spells `user_id`."""
    exact = [position for position, known in enumerate(names) if known == name]
    key = _letters(name)
    return exact or [position for position, known in enumerate(names) if key and _letters(known) == key]


def untyped(name: str) -> str:
    """A column's name without the type that it has in RecBole's files, as in `price:float`."""
    bare, _, kind = name.rpartition(":")
    return bare if bare and kind in ATOMIC_TYPES else name


def having(columns: Sequence[str]) -> Likeness:
    """The likeness that counts how many of the `columns` a line names."""
    wanted = set(map(_letters, columns))
    return lambda cells: len(wanted.intersection(map(_letters, cells)))


def find_header(path: Path, lines: Sequence[str], likeness: Likeness, separator: str | None = None) -> Header:
    """The line and separator that make the best header.

    Args:
        path: The file, for messages.
        lines: Its first lines.
        likeness: How much a line's cells look like the header.
        separator: One to try before the usual ones.
    """
    options = _possible_headers(path, lines, [separator, *SEPARATORS] if separator else SEPARATORS)
    if not any(likeness(option.names) for option in options):
        # Tried last, or the words of a title could pass for the header.
        options += [
            option for option in _possible_headers(path, lines, [BLANKS]) if likeness(option.names) > 1
        ]
    best = max(likeness(option.names) for option in options)
    options = [option for option in options if likeness(option.names) == best]
    if best:
        options = [option for option in options if option.line == options[0].line]
    header = max(options, key=lambda option: len(option.names))

    above = {number: line for number, line in enumerate(lines[: header.line - 1], 1) if not _is_blank(line)}
    for number, line in above.items():
        cells = _split(line, header.separator)
        if best and len(cells) == len(header.names) > 1 and any(map(_is_number, cells)):
            raise InputError(
                f"{path}, line {number}: this looks like a row of data, yet the header follows on line "
                f"{header.line}. Move the header to the top."
            )
    return Header(path, header.names, header.line, header.separator, tuple(map(str.strip, above.values())))


def name_columns(
    path: Path, lines: Sequence[str], names: Sequence[str], list_separator: str | None, list_remedy: str
) -> Header:
    """A header for a file that has none. Its separator is the one that makes the most lines fit the names.

    Args:
        path: The file, for messages.
        lines: Its first lines.
        names: The names of all its columns.
        list_separator: What stands between the entries of a list, if the user has said so.
        list_remedy: A sentence on how to say so, for a table of two columns that does not fit.
    """
    options = _possible_headers(path, lines, [*SEPARATORS, BLANKS])
    fitting = [
        option.separator
        for option in options
        if len(option.names) == len(names)
        or (len(option.names) > 2 and ends_in_list(names, option.separator, list_separator))
    ]
    separators = list(SEPARATORS)
    # Where a usual separator occurs, spaces are part of the values.
    if not any(len(option.names) > 1 and option.separator in ("\t", "::", ",") for option in options):
        separators.append(BLANKS)
    separator = max(separators, key=fitting.count)
    if separator not in fitting:
        example = shorten(lines[options[0].line - 1].strip())
        raise InputError(
            f"{path}: the {len(names)} names {', '.join(names)} do not fit its rows, such as '{example}'. "
            f"Name every column, in the file's order.{list_remedy if len(names) == 2 else ''}"
        )
    return Header(path, tuple(names), 0, separator)


def ends_in_list(names: Sequence[str], separator: str, list_separator: str | None) -> bool:
    """Whether each line is one id and then a list, as in `7 1 3 4`.

    It is so if there are two `names`, and the cells' `separator` is also the `list_separator`.
    """
    if len(names) != 2 or not list_separator:
        return False
    return separator == list_separator or (separator.isspace() and list_separator.isspace())


def trec_header(path: Path, lines: Sequence[str]) -> Header | None:
    """The fixed columns of a TREC run or qrels, if the file's `path` and first `lines` show it to be one."""
    cells = next((line.split() for line in lines if line.strip()), [])
    if (
        len(cells) == 6
        and cells[3].isdecimal()
        and (cells[1] == "Q0" or {".trec", ".run"} & {*path.suffixes})
    ):
        return Header(path, ("user_id", "Q0", "item_id", "rank", "score", "run"), 0, BLANKS, trec=True)
    if len(cells) == 4 and cells[1] in ("0", "Q0") and ("qrel" in path.name or ".trec" in path.suffixes):
        return Header(path, ("user_id", "Q0", "item_id", "label"), 0, BLANKS, trec=True)
    return None


def shorten(text: str, limit: int = 60) -> str:
    """A user's `text`, cut to `limit` characters and fit for a one-line message."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: limit + 1])
    return text if len(text) <= limit else f"{text[:limit]}..."


def _possible_headers(path: Path, lines: Sequence[str], separators: Sequence[str]) -> list[Header]:
    """Each line that is not blank, split at each of the separators."""
    options = [
        Header(path, cells, number, mark)
        for number, line in enumerate(lines, 1)
        for mark in separators
        if (cells := _split(line[:MAX_HEADER_CHARACTERS], mark)) and not _is_blank(line)
    ]
    if not options and len(lines) > MAX_TITLE_LINES:
        raise InputError(f"{path} is empty, or starts with over {MAX_TITLE_LINES} blank lines. Remove them.")
    if not options:
        raise InputError(f"{path} is empty. It needs a header line and rows.")
    return options


def _split(line: str, separator: str) -> tuple[str, ...]:
    """A line's cells, without spaces around them and without empty ones at the end."""
    line = " ".join(line.split()) if separator == BLANKS else line.strip("\ufeff\n")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except (csv.Error, TypeError, ValueError):  # a very long cell, or a separator of several characters
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _is_blank(line: str) -> bool:
    return not re.search(r'[^\s,;|"\ufeff]', line)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*\.?\d+", cell))


@lru_cache(4096)
def _letters(name: str) -> str:
    """A column's name without its case, spaces, punctuation and type."""
    return re.sub(r"[\W_]", "", untyped(name).casefold())
