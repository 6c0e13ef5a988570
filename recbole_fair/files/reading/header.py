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
    path: Path
    names: tuple[str, ...]
    line: int = 0  # 0 where the names do not come from a line of the file
    separator: str = ","
    titles: tuple[str, ...] = ()  # the text above the header
    trec: bool = False  # a TREC run or qrels file, whose columns are fixed

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)

    def find(self, spellings: Sequence[str]) -> int | None:
        """The position of the first of these names that the file has."""
        return next((self.position(name) for name in spellings if positions_of(name, self.names)), None)

    def title(self, position: int) -> str:
        return shorten(untyped(self.names[position]))

    def position(self, name: str, remedy: str = "") -> int:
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
    wanted = set(map(_letters, columns))
    return lambda cells: len(wanted.intersection(map(_letters, cells)))


def find_header(path: Path, lines: Sequence[str], likeness: Likeness, separator: str | None = None) -> Header:
    """The line and separator that make the best header of a file's first `lines`."""
    options = _options(path, lines, [separator, *SEPARATORS] if separator else SEPARATORS)
    if not any(likeness(option.names) for option in options):
        # Tried last, or the words of a title could pass for the header.
        options += [option for option in _options(path, lines, [BLANKS]) if likeness(option.names) > 1]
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


def name_columns(path: Path, lines: Sequence[str], names: Sequence[str]) -> Header:
    """A header for a file that has none. Its separator parts the most lines into as many cells as `names`."""
    options = _options(path, lines, [*SEPARATORS, BLANKS])
    parted = {option.separator for option in options if len(option.names) > 1} - {BLANKS}
    fitting = [option.separator for option in options if len(option.names) == len(names)]
    separator = max([*SEPARATORS] if parted & {"\t", "::", ","} else [*SEPARATORS, BLANKS], key=fitting.count)
    if separator not in fitting:
        raise InputError(
            f"{path}: the {len(names)} names {', '.join(names)} do not fit its rows, such as "
            f"'{shorten(lines[options[0].line - 1].strip())}'. Name every column, in the file's order."
        )
    return Header(path, tuple(names), 0, separator)


def trec_header(path: Path, lines: Sequence[str]) -> Header | None:
    """TREC's runs and judgements have fixed columns and no header."""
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
    """A user's text, fit for a one-line message."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: limit + 1])
    return text if len(text) <= limit else f"{text[:limit]}..."


def _options(path: Path, lines: Sequence[str], separators: Sequence[str]) -> list[Header]:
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
    return re.sub(r"[\W_]", "", untyped(name).casefold())
