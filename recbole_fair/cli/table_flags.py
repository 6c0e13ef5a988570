"""The flags that `audit`, `compare` and `rerank` share, and the inputs and settings that they stand for."""

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from recbole_fair.cli.flags import add_layout_flags, new_parser, pairs, path, source_of, split_files
from recbole_fair.cli.run import parse_settings
from recbole_fair.errors import InputError

if TYPE_CHECKING:
    from recbole_fair.files.systems.inputs import Inputs

MISSED = 3  # the exit status when a target or rule that the user gave is not met

_TABLES = {
    "scores": "candidates: user_id, item_id, score",
    "lists": "what was served: user_id, item_id, rank, and request_id if a user has several lists",
    "items": "item_id, and columns of labels",
    "history": "past interactions: user_id, item_id",
    "validation": "interactions on which methods are fitted and chosen: user_id, item_id",
    "held-out": "later interactions, to measure accuracy: user_id, item_id",
    "users": "user_id, and columns of labels",
}
_EPILOG = (
    "Any other setting is given as --fair.KEY=VALUE. Files are CSV, TSV, Parquet, JSON lines, TREC or .xlsx."
)


def table_parser(
    command: str, description: str, main: str, output: str, *, needs_items: bool = True
) -> argparse.ArgumentParser:
    """`main` is `scores` or `lists`, and `output` says what --output takes."""
    parser = new_parser(command, description, _EPILOG)
    unused = ("lists",) if main == "scores" else ("scores", "validation")
    tables = [table for table in _TABLES if table not in unused]
    parser.set_defaults(tables=tables, keep_seen=False, request_column=None)
    add = parser.add_argument_group("files").add_argument
    for table in tables:
        required = table == main or (table == "items" and needs_items)
        add(f"--{table}", type=path, required=required, metavar="FILE", help=_TABLES[table])
    add("--output", type=path, metavar="PATH", help=output)
    add("-c", "--config_files", action="extend", nargs="+", default=[], metavar="FILE", help="YAML settings")

    add = parser.add_argument_group("groups of items").add_argument
    add("--group-column", metavar="NAME", help="one group per value (default: group)")
    add("--group-separator", metavar="TEXT", help="splits a cell into several groups, as | does Drama|War")
    add("--at-least", type=float, metavar="X", help="two groups: focus at or above X, and other")
    add("--contains", metavar="VALUE", help="two groups: focus with this value, and other")
    add(
        "--minority", metavar="GROUP", help="the group of E_m and COV_m (default: focus, bounded or smallest)"
    )

    add = parser.add_argument_group(
        "what is asked of the lists (--target and --rule may be repeated)"
    ).add_argument
    add("--target", action="append", default=[], help="equal, avg_equal, high=0.3,low=0.7 or 'high>=0.3'")
    add(
        "--rule",
        action="append",
        default=[],
        help="'brand<=1.5%%', 'genre=Jazz>=10%%', 'tail>=30%%' or 'coverage(brand)>=50%%'",
    )
    add(
        "--k",
        type=int,
        help="the length of a list (default: 10)"
        if main == "scores"
        else "how many ranks count (default: all)",
    )
    add(
        "--weighting",
        metavar="HOW",
        help="attention by rank: log (default), uniform, or numbers like 1,0.6,0.5",
    )
    add("--traffic", metavar="NAME", help="a column of --users: how much a user's list counts in exposure")
    if main == "scores":
        add("--keep-seen", action="store_true", help="allow items from the history and the validation data")

    add = add_layout_flags(parser, tables)
    add("--score-column", metavar="NAME", help="default: score")
    add("--rank-column", metavar="NAME", help="default: rank, where 1 is best")
    if main == "lists":
        add("--request-column", metavar="NAME", help="default: request_id, if the file has it")
    add("--label-column", metavar="NAME", help="held-out rows with 0 in it are no hits (default: label)")
    add(
        "--split",
        action="append",
        default=[],
        metavar="COLUMN=TEXT",
        help="parts any column's labels, as in 'tags=|'",
    )
    add(
        "--list-separator", metavar="TEXT", help=f"--{main} has a row per list, with its items parted by this"
    )
    add("--padding", action="append", default=[], metavar="ID", help="fills short lists, as -1 and [PAD] do")
    add("--decimal-comma", action="store_true", help="numbers are written like 0,5")
    return parser


def settings_of(arguments: argparse.Namespace, rest: Sequence[str], **own: tuple[str, Any]) -> dict[str, Any]:
    """The config files, under the flags. `own` has further keys, each with its flag and value."""
    from recbole_fair.files.systems.settings import GROUP_COLUMN, check_direct_keys, fair_block
    from recbole_fair.reranking.problem import MAX_K
    from recbole_fair.settings.rules import rule_from_text, target_from_texts
    from recbole_fair.settings.sources import gather_settings
    from recbole_fair.settings.values import listed, parse_value

    direct: dict[str, Any] = parse_settings(list(rest))
    check_direct_keys(direct)
    if arguments.k is not None and not 1 <= arguments.k <= MAX_K:
        raise InputError(f"--k is {arguments.k:,}, but lists must have from 1 to {MAX_K:,} items.")
    weighting = arguments.weighting
    if weighting not in (None, "log", "uniform"):
        weighting = parse_value("--weighting", f"[{weighting.strip('[]')}]")
    focus = {"at_least": arguments.at_least, "contains": arguments.contains}
    flagged = own | {
        "topk": ("--k", arguments.k),
        "fair.target": (
            "--target",
            target_from_texts(arguments.target, "--target") if arguments.target else None,
        ),
        "fair.minority": ("--minority", arguments.minority),
        "fair.weighting": ("--weighting", weighting),
        "fair.traffic": ("--traffic", arguments.traffic),
        "fair.item_groups": ("--group-column", arguments.group_column and {"field": arguments.group_column}),
    }
    gathered = gather_settings(
        [file for given in arguments.config_files for file in split_files(given)], direct
    )
    block = fair_block(gathered)
    for key, (flag, value) in flagged.items():
        if value is not None:
            for other in (other for other in direct if f"{other}.".startswith(f"{key}.")):
                raise InputError(f"{flag} and --{other} set the same thing. Keep one.")
            _put(gathered, key.split("."), value)
    for key, value in focus.items():
        if value is not None:
            _put(block, ["item_groups", key], value)
            block["item_groups"].setdefault("field", GROUP_COLUMN)
    block["rules"] = [
        *listed(block.get("rules")),
        *(rule_from_text(text, "--rule") for text in arguments.rule),
    ]
    return gathered


def inputs_of(arguments: argparse.Namespace, gathered: dict[str, Any]) -> "Inputs":
    from recbole_fair.files.reading.columns import LABEL, RANK, REQUEST, SCORE, TIME
    from recbole_fair.files.systems.inputs import Inputs
    from recbole_fair.files.systems.settings import GROUP_COLUMN

    if arguments.at_least is not None and (arguments.contains is not None or arguments.group_separator):
        raise InputError("--at-least reads one number per item. Leave out --contains and --group-separator.")
    if re.search(r"(\b|_)(rank|position|pos)$", (arguments.score_column or "").lower()):
        raise InputError(
            f"A higher score is better, and a higher rank is not. Use --rank-column {arguments.score_column}."
        )
    split = list(arguments.split)
    if arguments.group_separator:
        groups = gathered["fair"].get("item_groups")
        field = groups.get("field") if isinstance(groups, dict) else None
        split.append(f"{field or GROUP_COLUMN}={arguments.group_separator}")

    main, *others = arguments.tables
    options = {"decimal_comma": arguments.decimal_comma}
    lists = {"list_separator": arguments.list_separator}
    order = {SCORE: arguments.score_column, RANK: arguments.rank_column, REQUEST: arguments.request_column}
    labelled = {LABEL: arguments.label_column, REQUEST: arguments.request_column}
    columns = {"history": {TIME: None, LABEL: None}, "validation": labelled, "held-out": labelled}
    sources: dict[str, Any] = {
        table.replace("-", "_"): source_of(
            arguments, table, columns.get(table, {}), **options, **(lists if table in columns else {})
        )
        for table in others
    }
    sources["main"] = source_of(arguments, main, order, **options, **lists)
    separators = pairs("--split", split, "'tags=|'")
    return Inputs(**sources, separators=separators, padding=arguments.padding, keep_seen=arguments.keep_seen)


def output_of(arguments: argparse.Namespace, gathered: dict[str, Any]) -> dict[str, str]:
    return {"output": str(arguments.output or gathered.get("output") or "fair_output")}


def _put(settings: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(settings.get(key), dict):
            settings[key] = {}
        settings = settings[key]
    settings[keys[-1]] = value
