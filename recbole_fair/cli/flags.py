"""What the commands that read tables share: how flags repeat, and how each file is described."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.errors import InputError, suggest

if TYPE_CHECKING:
    from recbole_fair.files.reading.source import Source


class _Once(argparse.Action):
    """argparse would let a repeated flag replace the earlier one."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if value == "":
            raise InputError(
                f"{flag} is empty, as an unset shell variable leaves it. Give a value, or remove it."
            )
        earlier = vars(namespace).setdefault("given", {}).setdefault(self.dest, value)
        if earlier != value:
            raise InputError(f"{flag} is given twice, as '{earlier}' and '{value}'. Keep one.")
        setattr(namespace, self.dest, value)


def new_parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"recbole-fair {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    parser.register("action", None, _Once)
    return parser


def path(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty. Is a shell variable unset?")
    return Path(text).expanduser()


def listed(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


def split_files(given: str) -> list[str]:
    """RecBole separates config files by spaces."""
    if not given.strip():
        raise InputError("--config_files is empty, as an unset shell variable leaves it. Give a file.")
    return [given] if Path(given).is_file() else re.findall(r"[^\s,]+", given)


def pairs(flag: str, given: Sequence[str], example: str) -> dict[str, str]:
    """The `NAME=VALUE`s of a flag that may be repeated."""
    found: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InputError(f"{flag} {pair}: write it as NAME=VALUE, like {example}.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives '{name}' twice, as '{found[name]}' and '{value}'. Keep one.")
    return found


def add_layout_flags(parser: argparse.ArgumentParser, tables: Sequence[str]) -> Any:
    """`tables` are the flags that take a file, the main one first. Returns the group's `add_argument`."""
    main, other = tables[0], tables[1]
    add = parser.add_argument_group(
        "how the files are written",
        f"Each file also has flags of its own: --{other}-names A,B,C if it has no header, --{other}-columns "
        f"item_id=NAME, and --{other}-encoding NAME.",
    ).add_argument
    add("--user-column", metavar="NAME", help="default: user_id")
    add("--item-column", metavar="NAME", help="default: item_id")
    add(
        "--names",
        dest=f"{main}_names",
        type=listed,
        metavar="A,B",
        help=f"the columns of {main} with no header",
    )
    add("--encoding", help="of all text inputs (default: UTF-8)")
    for table in tables:
        add(f"--{table}-names", type=listed, help=argparse.SUPPRESS)
        add(f"--{table}-columns", type=listed, action="extend", default=[], help=argparse.SUPPRESS)
        add(f"--{table}-encoding", help=argparse.SUPPRESS)
    return add


def source_of(
    arguments: argparse.Namespace, table: str, columns: Mapping[str, str | None], **options: Any
) -> "Source | None":
    """The file of one flag. `columns` are those read beside the ids, with any name given to them."""
    from recbole_fair.files.reading.columns import ITEM, USER, spellings
    from recbole_fair.files.reading.source import Source

    file, names, own, encoding = (
        getattr(arguments, f"{table}{part}".replace("-", "_"))
        for part in ("", "_names", "_columns", "_encoding")
    )
    if file is None:
        if names or own or encoding:
            raise InputError(f"A flag describes the file of --{table}, which is not given. Give it.")
        return None
    everywhere = {USER: arguments.user_column, ITEM: arguments.item_column, **columns}
    here = pairs(f"--{table}-columns", own, "item_id=sku")
    for column in here.keys() - everywhere.keys():
        raise InputError(f"--{table}-columns: no column '{column}' is read. {suggest(column, everywhere)}")
    return Source(
        file,
        encoding or arguments.encoding,
        names=names,
        spellings=spellings(everywhere, here),
        table=table.replace("-", "_"),
        **options,
    )
