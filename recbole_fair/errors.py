"""The one exception for a user's mistake, and help with wording it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause and the remedy."""


class NeedsFullInstall(InputError, ImportError):
    """The light distribution was asked for something that needs RecBole."""


class Mistakes:
    """Gathers the refusals of independent checks, so that the user learns of them all in one run."""

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}  # by first sentence, as two checks may find the same mistake

    def add(self, message: str) -> None:
        """Keep `message`, which has one mistake on each line."""
        for line in message.splitlines():
            self.lines.setdefault(line.partition(". ")[0], line)

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Keep an `InputError` that the block raises, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def refuse(self) -> None:
        """Raise one `InputError` with a line for each mistake, if there are any."""
        if self.lines:
            raise InputError("\n".join(self.lines.values()))


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the one of `known` that is nearest to `name`, or lists some if none is near."""
    by_lower = {known_name.lower(): known_name for known_name in known}
    if near := get_close_matches(str(name).lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[near[0]]}'?"
    options = sorted(by_lower.values())
    return f"Choose from: {', '.join(options[:15])}{', ...' if len(options) > 15 else '.'}"


def option(name: str, value: object = None, *, table: str = "") -> str:
    """Words for a message: an option as a flag and as a Python argument, so that any caller can act on it.

    `option("keep_seen", True)` is "--keep-seen (in Python, keep_seen=True)".

    Args:
        name: The Python argument. Its flag has the same name, with dashes.
        value: What to give, as Python would: True, a number, text, a list or a dict. None leaves it open.
        table: The one table that the option is for, such as "held_out". Empty for all tables.
    """
    flag = f"{table}-{name}" if table else name
    typed = value
    if name == "columns" and not table and isinstance(value, Mapping):
        ((column, typed),) = value.items()  # each column has a flag of its own, such as --request-column
        flag = f"{column.removesuffix('_id')}-column"
    elif isinstance(value, Mapping):
        typed = ",".join(f"{key}={entry}" for key, entry in value.items())
    elif isinstance(value, list | tuple):
        typed = ",".join(map(str, value))
    flag = ("--no-" if value is False else "--") + flag.replace("_", "-")
    if value is not None and not isinstance(value, bool):
        flag += " " + shlex.quote(str(typed))

    argument = "..." if value is None else repr(value)
    if table:
        argument = f"{{{table!r}: {argument}}}"
    return f"{flag} (in Python, {name}={argument})"
