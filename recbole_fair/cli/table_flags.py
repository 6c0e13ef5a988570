"""The flags that `audit`, `compare` and `rerank` share, and the Python arguments that they stand for."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from recbole_fair.cli.flags import (
    FlagSetting,
    add_config_flag,
    add_layout_flags,
    by_table,
    comma_separated,
    config_files_of,
    layout_of,
    new_parser,
    pairs,
    path,
    typed_settings,
)
from recbole_fair.errors import InputError
from recbole_fair.settings.reading import LABEL_TABLES, ReadingOptions, ScoredOptions, ServedOptions
from recbole_fair.settings.sources import assign, gather_settings
from recbole_fair.settings.values import listed, parse_value

_TABLES = {
    "scores": "candidates: user_id, item_id, score",
    "lists": "what was served: user_id, item_id, rank, and request_id if a user has several lists",
    "items": "item_id, and columns of labels",
    "history": "past interactions: user_id, item_id",
    "validation": "interactions on which methods are fitted and chosen: user_id, item_id",
    "held_out": "later interactions, to measure accuracy: user_id, item_id",
    "log": "what was served, to estimate the change in clicks: user_id, item_id, rank, click",
    "users": "user_id, and columns of labels",
}
_OPTIONS: dict[str, type[ReadingOptions]] = {"lists": ServedOptions, "scores": ScoredOptions}
# These reading options have flags of their own form. Each of the others is one plain flag of the same name.
_WITH_OWN_FLAGS = ("columns", "names", "encoding", "list_separator", "split", "padding", "by", "where")
_EPILOG = (
    "Any other setting is given as --fair.KEY=VALUE. Files are CSV, TSV, Parquet, JSON lines, TREC or .xlsx."
)


def table_parser(
    command: str, description: str, main: str, output: str, *, needs_items: bool = True
) -> argparse.ArgumentParser:
    """A parser with the shared flags.

    Args:
        command: The command's name.
        description: The start of its help.
        main: Its main table: "scores" or "lists".
        output: The help of --output.
        needs_items: Whether --items is required.
    """
    parser = new_parser(command, description, _EPILOG)
    unused: tuple[str, ...] = ("lists",) if main == "scores" else ("scores", "validation", "log")
    if command == "rerank":
        unused += ("log",)
    tables = [table for table in _TABLES if table not in unused]
    parser.set_defaults(tables=tables)
    files = parser.add_argument_group("files")
    for table in tables:
        required = table == main or (table == "items" and needs_items)
        files.add_argument(_flag(table), type=path, required=required, metavar="FILE", help=_TABLES[table])
    files.add_argument("--output", type=path, metavar="PATH", help=output)
    add_config_flag(files)

    add = parser.add_argument_group("groups of items").add_argument
    add("--group-column", metavar="NAME", help="one group per value (default: group)")
    add("--group-separator", metavar="TEXT", help="splits a cell into several groups, as | does Drama|War")
    add("--at-least", type=float, metavar="X", help="two groups: focus at or above X, and other")
    add("--contains", metavar="VALUE", help="two groups: focus with this value, and other")
    add(
        "--minority", metavar="GROUP", help="the group of E_m and COV_m (default: focus, bounded or smallest)"
    )

    add = parser.add_argument_group("what is asked of the lists").add_argument
    targets = "equal, avg_equal, demand, high=0.3,low=0.7 or 'high>=0.3'"
    rules = (
        "'brand<=1.5%%', 'genre=Jazz>=10%%', 'tail>=30%%', 'brand<=2 per list', 'genre=Jazz>=1 in first 3', "
        "'genre=Jazz>=10%% by country', 'brand<=2*demand' or 'coverage(brand)>=50%%'"
    )
    k = "the length of a list (default: 10)" if main == "scores" else "how many ranks count (default: all)"
    add("--target", action="append", default=[], help=f"{targets}; may be repeated")
    add("--rule", action="append", default=[], help=f"{rules}; may be repeated")
    add("--k", type=int, help=k)
    add("--weighting", metavar="HOW", help="attention by rank: log (default), uniform, or like 1,0.6,0.5")
    add("--traffic", metavar="NAME", help="a column of --users: how much a user's list counts in exposure")
    if main == "lists":
        _add_log_flags(parser)
    _add_reading_flags(parser, tables)
    return parser


def _add_log_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("slices of the log").add_argument
    add(
        "--by",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="A,B",
        help="also judge the rules in each slice: columns of the log or of --users, or day, week or month",
    )
    add(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="audit only these rows, as in country=DE,FR or month=2024-01; may be repeated",
    )


def _conditions(texts: Sequence[str]) -> dict[str, list[str]]:
    """The values by name in the `texts` of --where, such as "country=DE,FR" or "country=DE,surface=home"."""
    conditions: dict[str, list[str]] = {}
    for text in texts:
        if not re.match(r"[^,=!<>]*[^,=!<>\s][^,=!<>]*=(?!=)", text):
            raise InputError(f"--where takes a column and its value, as in country=DE, and got '{text}'.")
        for part in text.split(","):
            if "=" in part:
                name, _, part = part.partition("=")
            conditions.setdefault(name.strip(), []).append(part.strip())
    return conditions


def _add_reading_flags(parser: argparse.ArgumentParser, tables: Sequence[str]) -> None:
    add = add_layout_flags(parser, tables)
    add("--score-column", metavar="NAME", help="default: score")
    add("--rank-column", metavar="NAME", help="default: rank, where 1 is best")
    add("--request-column", metavar="NAME", help="default: request_id, if the file has it")
    add("--label-column", metavar="NAME", help="held-out rows with 0 in it are no hits (default: label)")
    add("--time-column", metavar="NAME", help="default: timestamp")
    add("--click-column", metavar="NAME", help="in a log, 1 for a row that was clicked (default: click)")
    add("--split", action="append", default=[], metavar="COLUMN=TEXT", help="splits labels, as in 'tags=|'")
    add("--list-separator", metavar="TEXT", help="stands between the items where a row holds a whole list")
    add("--padding", action="append", default=[], metavar="ID", help="fills short lists, as -1 and [PAD] do")
    for name, field in _OPTIONS[tables[0]].model_fields.items():
        if field.annotation is bool:
            add(_flag(name), action="store_true", help=field.description)
        elif field.annotation == bool | None:
            add(_flag(name), action=argparse.BooleanOptionalAction, help=field.description)
        elif name not in _WITH_OWN_FLAGS:
            add(_flag(name), metavar="WHICH", help=field.description)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings_of(arguments: argparse.Namespace, rest: Sequence[str], *own: FlagSetting) -> dict[str, Any]:
    """The settings of the config files, under those of the flags.

    Args:
        arguments: The flags that the parser knows.
        rest: The others, which are settings such as --fair.sweep=all.
        *own: What the command's own flags set.
    """
    from recbole_fair.files.systems.settings import RunKeys, fair_block  # --help need not wait for these
    from recbole_fair.reranking.problem import MAX_K
    from recbole_fair.settings.rules import rule_from_text, target_from_texts

    if arguments.k is not None and not 1 <= arguments.k <= MAX_K:
        raise InputError(f"--k is {arguments.k:,}, but lists must have from 1 to {MAX_K:,} items.")
    target = target_from_texts(arguments.target, "--target") if arguments.target else None
    weighting = arguments.weighting
    if weighting not in (None, "log", "uniform"):
        weighting = parse_value("--weighting", f"[{weighting.strip('[]')}]")
    groups = arguments.group_column and {"field": arguments.group_column}
    flagged = [
        *own,
        FlagSetting("--k", "topk", arguments.k),
        FlagSetting("--target", "fair.target", target),
        FlagSetting("--minority", "fair.minority", arguments.minority),
        FlagSetting("--weighting", "fair.weighting", weighting),
        FlagSetting("--traffic", "fair.traffic", arguments.traffic),
        FlagSetting("--group-column", "fair.item_groups", groups),
        FlagSetting("--at-least", "fair.item_groups.at_least", arguments.at_least),
        FlagSetting("--contains", "fair.item_groups.contains", arguments.contains),
    ]
    flagged = [setting for setting in flagged if setting.value is not None]
    typed = typed_settings(rest, flagged)
    for key in typed:  # a config file may hold RecBole's keys too, but a key that is typed must be read
        if key.partition(".")[0] not in ("fair", *RunKeys.model_fields):
            raise InputError(f"There is no --{key}. --help lists the flags; any other is --fair.KEY=VALUE.")
        for setting in flagged:
            if isinstance(setting.value, dict) and f"{key}.".startswith(f"{setting.key}."):
                raise InputError(f"{setting.flag} and --{key} both set {setting.key}. Keep one.")

    gathered = gather_settings(config_files_of(arguments), typed)
    block = fair_block(gathered)
    for setting in flagged:
        assign(gathered, setting.key.split("."), setting.value)
    block["rules"] = listed(block.get("rules")) + [rule_from_text(text, "--rule") for text in arguments.rule]
    return gathered


def tables_of(
    arguments: argparse.Namespace, gathered: dict[str, Any]
) -> tuple[dict[str, Any], ReadingOptions]:
    """The files that the flags in `arguments` name, by table, and how they are written.

    `gathered` are the settings, which say what column --group-separator splits.
    """
    from recbole_fair.files.systems.settings import GROUP_COLUMN

    if arguments.at_least is not None and (arguments.contains is not None or arguments.group_separator):
        raise InputError("--at-least reads one number per item. Leave out --contains and --group-separator.")
    split = list(arguments.split)
    if arguments.group_separator:
        groups = gathered["fair"].get("item_groups")
        field = groups.get("field") if isinstance(groups, dict) else None
        split.append(f"{field or GROUP_COLUMN}={arguments.group_separator}")

    tables, options = arguments.tables, _OPTIONS[arguments.tables[0]]
    with_lists = [table for table in tables if table not in LABEL_TABLES]
    reading = {name: getattr(arguments, name) for name in options.model_fields if name not in _WITH_OWN_FLAGS}
    reading |= layout_of(arguments, tables) | {
        "list_separator": by_table(arguments, "list_separator", tables, shared_by=with_lists),
        "split": pairs("--split", split, "'tags=|'"),
        "padding": arguments.padding,
    }
    if options is ServedOptions:
        reading |= {"by": arguments.by, "where": _conditions(arguments.where)}
    return {table: getattr(arguments, table) for table in tables}, options.parse(reading, "")
