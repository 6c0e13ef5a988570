"""What all commands share: how flags become settings, and the flags that say how a file is written.

There is one policy for a flag that is repeated. One that takes a list, such as --rule, adds to it. Any
other may be repeated only with the same value, and two flags may not give one key different values.
"""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from recbole_fair.errors import InputError, suggest
from recbole_fair.settings.reading import LABEL_TABLES
from recbole_fair.settings.values import is_text_key, parse_value


class FlagSetting(NamedTuple):
    """What one flag sets.

    Attributes:
        flag: The flag as it is typed, for messages.
        key: The dotted name of the setting.
        value: Its value. None if the flag was not given.
    """

    flag: str
    key: str
    value: Any


def _keep_once(found: dict[str, Any], name: str, value: Any, subject: str) -> None:
    """Put `value` in `found`, unless `name` has another there. `subject` is such as "--k is given"."""
    if found.setdefault(name, value) != value:
        raise InputError(f"{subject} twice, as '{found[name]}' and '{value}'. Keep one.")


def refuse_empty(flag: str, text: str) -> None:
    """Refuse a `flag` whose `text` is blank, which a script seldom means."""
    if not text.strip():
        raise InputError(
            f"{flag} is empty, as an unset shell variable leaves it. Give a value, or remove it."
        )


class _StoreOnce(argparse.Action):
    """Stores a flag's value. argparse's own action would let a repeated flag replace the earlier one."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if isinstance(value, str) and not (value and self.dest.endswith("separator")):  # which may be a space
            refuse_empty(str(flag), value)
        _keep_once(vars(namespace).setdefault("given", {}), self.dest, value, f"{flag} is given")
        setattr(namespace, self.dest, value)


def new_parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    """A parser for `recbole-fair COMMAND`, whose help starts with `description` and ends with `epilog`."""
    parser = argparse.ArgumentParser(
        f"recbole-fair {command}".strip(), description=description, epilog=epilog, allow_abbrev=False
    )
    parser.register("action", None, _StoreOnce)
    return parser


def path(text: str) -> Path:
    """The type of a flag that names a file or a folder."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty. Is a shell variable unset?")
    return Path(text).expanduser()


def comma_separated(text: str) -> tuple[str, ...]:
    """The type of a flag that takes names with commas between them."""
    return tuple(part.strip() for part in text.split(","))


def pairs(flag: str, given: Sequence[str], example: str) -> dict[str, str]:
    """The `NAME=VALUE`s `given` to a `flag` that may be repeated. A refusal shows the `example`."""
    found: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InputError(f"{flag} {pair}: write it as NAME=VALUE, like {example}.")
        _keep_once(found, name, value, f"{flag} gives '{name}'")
    return found


def add_config_flag(parser: Any) -> None:
    """Add --config_files to a `parser`, or to one of its groups."""
    parser.add_argument(
        "-c",
        "--config_files",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="YAML files of settings, or names of shipped configs; later ones win",
    )


def config_files_of(arguments: argparse.Namespace) -> list[str]:
    """The files of --config_files. As in RecBole, one argument may hold several with spaces between."""
    files = []
    for given in arguments.config_files:
        refuse_empty("--config_files", given)
        files += [given] if Path(given).is_file() else re.findall(r"[^\s,]+", given)
    return files


def typed_settings(
    rest: Sequence[str], beside: Iterable[FlagSetting] = (), commands: Iterable[str] = ()
) -> dict[str, str]:
    """The settings that were typed as `--key=value` or `--key value`, with their values still as text.

    Args:
        rest: The arguments that the command's parser does not know.
        beside: What the command's own flags set. No setting may contradict them.
        commands: The commands that a stray word may be a slip for.
    """
    settings: dict[str, str] = {}
    remaining = list(rest)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--"):
            hint = (
                suggest(argument, commands) if commands and not settings else "Quote a value that has spaces."
            )
            raise InputError(f"'{argument}' is neither a command nor a --key=value setting. {hint}")
        key, equals, value = argument[2:].partition("=")
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise InputError(f"--{key} needs a value: write --{key}=VALUE.")
            value = remaining.pop(0)
        if is_text_key(key) and not key.endswith("separator"):
            refuse_empty(f"--{key}", value)
        _keep_once(settings, key, value, f"--{key} is given")
    typed = [FlagSetting(f"--{key}", key, parse_value(key, text)) for key, text in settings.items()]
    _refuse_contradictions([*beside, *typed])
    return settings


def _refuse_contradictions(settings: Iterable[FlagSetting]) -> None:
    """Refuse two flags that set one key differently, also where one of them sets its whole block."""
    leaves = [leaf for setting in settings for leaf in _leaves(setting)]
    for one, other in permutations(leaves, 2):
        if other.key.startswith(f"{one.key}.") or (other.key == one.key and other.value != one.value):
            raise InputError(f"{one.flag} and {other.flag} both set {one.key}. Keep one.")


def _leaves(setting: FlagSetting) -> Iterator[FlagSetting]:
    """One setting for each value inside a block."""
    if isinstance(setting.value, dict):
        for name, inner in setting.value.items():
            yield from _leaves(FlagSetting(setting.flag, f"{setting.key}.{name}", inner))
    else:
        yield setting


# The flags that name a column in all files, such as --user-column, with the column that each names.
_COLUMN_FLAGS = {"user": "user_id", "item": "item_id", "request": "request_id", "time": "timestamp"}
_COLUMN_FLAGS |= {name: name for name in ("score", "rank", "label", "rating", "click", "propensity")}


def add_layout_flags(parser: argparse.ArgumentParser, tables: Sequence[str]) -> Any:
    """Add to `parser` the flags that say how the `tables` are written. The first table is the main one.

    Returns the `add_argument` of their group in the help.
    """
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
        type=comma_separated,
        metavar="A,B",
        help=f"for {main} with no header",
    )
    add("--encoding", help="of all text inputs (default: UTF-8)")
    for table in tables:
        flag = "--" + table.replace("_", "-")
        add(f"{flag}-names", type=comma_separated, help=argparse.SUPPRESS)
        add(f"{flag}-columns", type=comma_separated, action="extend", default=[], help=argparse.SUPPRESS)
        add(f"{flag}-encoding", help=argparse.SUPPRESS)
        if table not in LABEL_TABLES:
            add(f"{flag}-list-separator", help=argparse.SUPPRESS)
    return add


def layout_of(arguments: argparse.Namespace, tables: Sequence[str]) -> dict[str, Any]:
    """The reading options that the flags of `add_layout_flags` give, in `arguments`, for the `tables`."""
    flags = vars(arguments)
    columns: dict[str, Any] = {
        column: flags[f"{name}_column"]
        for name, column in _COLUMN_FLAGS.items()
        if flags.get(f"{name}_column")
    }
    for table in tables:
        if flags[f"{table}_columns"]:
            flag = f"--{table}-columns".replace("_", "-")
            columns[table] = pairs(flag, flags[f"{table}_columns"], "item_id=sku")
    return {
        "columns": columns,
        "names": by_table(arguments, "names", tables, shared_by=()),
        "encoding": by_table(arguments, "encoding", tables, shared_by=tables),
        "list_separator": by_table(arguments, "list_separator", tables, shared_by=()),
    }


def by_table(
    arguments: argparse.Namespace, option: str, tables: Sequence[str], shared_by: Sequence[str]
) -> dict[str, Any]:
    """Each table's `option` from its own flag or, if it is among `shared_by`, from the one for all files."""
    flags, values = vars(arguments), {}
    for table in tables:
        if flags.get(f"{table}_{option}"):
            values[table] = flags[f"{table}_{option}"]
        elif table in shared_by and flags[table] and flags[option]:
            values[table] = flags[option]
    return values
