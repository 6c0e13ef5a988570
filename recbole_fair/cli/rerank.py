"""`recbole-fair rerank`: `compare` with one method and one output file, or a stream through saved prices."""

import argparse
from collections.abc import Sequence
from typing import Any

from recbole_fair.cli.flags import FlagSetting, pairs, path
from recbole_fair.cli.main import MISSED, garbage_collection_paused
from recbole_fair.cli.table_flags import settings_of, table_parser, tables_of
from recbole_fair.errors import InputError
from recbole_fair.settings.values import by_commas, parse_value

# The flags that say what to fit, which saved prices have settled.
_FOR_FITTING = ["target", "rule", "k", "weighting", "traffic", "at-least", "contains", "minority"]
_FOR_FITTING += ["method", "max-c-kl", "tradeoff", "option", "save-prices", "allow-unlabelled"]
_FOR_FITTING += ["config_files", "validation", "held-out"]


def main(argv: Sequence[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.output is None:
        parser.error("the following arguments are required: --output")
    if arguments.prices:
        return 0 if _stream(arguments, rest) else MISSED
    if arguments.items is None:
        parser.error("the following arguments are required: --items")
    if arguments.adapt is not None:
        raise InputError("--adapt and --no-adapt are for saved prices. Give --prices, or leave it out.")
    with garbage_collection_paused():
        from recbole_fair.experiment.table_run import TableRun  # here, so that --help does not wait for it

        gathered = _settings(arguments, rest)
        run = TableRun(*tables_of(arguments, gathered), gathered)
        met = run.rerank(arguments.output, arguments.save_prices, arguments.allow_unlabelled)
    return 0 if met else MISSED


def _parser() -> argparse.ArgumentParser:
    parser = table_parser(
        "rerank",
        "Rerank any system's scores so that each group of items gets its share of exposure. With no target "
        "or rule, the shares are equal. The exit status is 3 if a target, rule or budget of yours is missed.",
        "scores",
        "the file for the lists: .csv, .tsv or .parquet",
        needs_items=False,
    )
    add = parser.add_argument_group("reranking").add_argument
    add("--method", help="optimal (default), pct, calibrated, boosting, tfrom, regexp or another reranker")
    add("--max-c-kl", metavar="X", help="optimal's budget for C_KL: a number, or least")
    add("--tradeoff", metavar="X", help="the weight of relevance, 0 to 1 (default: tuned)")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="another option of the method")
    add("--allow-unlabelled", action="store_true", help="put items without a group in one of their own")
    add("--save-prices", type=path, metavar="FILE", help="where optimal's prices go, for serving")
    add = parser.add_argument_group("scores that outgrow memory").add_argument
    add("--prices", type=path, metavar="FILE", help="stream the scores through prices from --save-prices")
    add(
        "--adapt",
        action=argparse.BooleanOptionalAction,
        help="move those prices on the way, so that the rules hold (the default)",
    )
    return parser


def _settings(arguments: argparse.Namespace, rest: Sequence[str]) -> dict[str, Any]:
    """The settings of a comparison with one method."""
    from recbole_fair.files.systems.settings import GROUP_COLUMN

    # The options go under the method's name, and a config file may be what names the method.
    chosen = FlagSetting("--method", "fair.rerank", arguments.method)
    methods = by_commas(settings_of(arguments, rest, chosen)["fair"].get("rerank")) or ["optimal"]
    gathered = settings_of(arguments, rest, chosen, *_options(arguments, str(methods[0])))
    block = gathered["fair"]
    block["rerank"] = methods
    options = block.get(str(methods[0]))
    if arguments.history is None and isinstance(options, dict) and options.get("max_c_kl") is not None:
        raise InputError("A budget for C_KL (--max-c-kl) keeps lists near the history. Give --history.")
    if not block.get("item_groups") and not block["rules"]:
        block["item_groups"] = {"field": GROUP_COLUMN}
    return gathered


def _options(arguments: argparse.Namespace, method: str) -> list[FlagSetting]:
    """What --option, --tradeoff and --max-c-kl set for `method`."""
    from recbole_fair.reranking.problem import rerankers

    given = [
        ("--option", name, text) for name, text in pairs("--option", arguments.option, "solver=lp").items()
    ]
    for flag, name in ("--tradeoff", "tradeoff"), ("--max-c-kl", "max_c_kl"):
        if getattr(arguments, name) is None:
            continue
        if name not in rerankers[method].options.model_fields:
            able = ", ".join(key for key, other in rerankers.items() if name in other.options.model_fields)
            raise InputError(f"{flag} is not for '{method}'. It applies to: {able}.")
        given.append((flag, name, getattr(arguments, name)))
    return [FlagSetting(flag, f"fair.{method}.{name}", parse_value(name, text)) for flag, name, text in given]


def _stream(arguments: argparse.Namespace, rest: Sequence[str]) -> bool:
    """Rerank scores of any size from saved prices. Returns whether the lists meet the prices' rules."""
    fitting = [
        flag for flag in _FOR_FITTING if getattr(arguments, flag.replace("-", "_")) not in (None, [], False)
    ]
    if unwanted := [*(f"--{flag}" for flag in fitting), *rest]:
        raise InputError(
            f"{unwanted[0]} does not go with --prices, which hold all that was fitted. Leave it out."
        )
    if arguments.items is None and (arguments.group_column or arguments.group_separator or arguments.split):
        raise InputError("A flag describes the groups in --items, which is not given. Give it.")
    from recbole_fair.files.systems.sources import inputs_of
    from recbole_fair.files.systems.streamed import stream_table
    from recbole_fair.files.writing.tables import check_outputs, check_table_name
    from recbole_fair.serving.prices import Prices

    prices, output = Prices.load(arguments.prices), arguments.output
    fitted_column = prices.definition and prices.definition.field
    groups = {"field": arguments.group_column or fitted_column or prices.grouping}
    inputs = inputs_of(*tables_of(arguments, {"fair": {"item_groups": groups}}))
    check_table_name(output)
    check_outputs([output], [*inputs.paths, arguments.prices])
    stream, notes = stream_table(
        inputs, prices, output, group_column=arguments.group_column, adapt=arguments.adapt
    )

    lines = [f"{stream.server.requests:,} lists.", *notes]
    verdicts = [verdict.summary for verdict in stream.verdicts]
    lines += [verdict.sentence for verdict in verdicts]
    missed = {verdict.on for verdict in verdicts if not verdict.met}
    if missed & {"exposure", "loss"}:
        lines.append(
            "Fixed prices carry their sample's chance error. Leave out --no-adapt to correct it on the way."
            if arguments.adapt is False
            else "The prices need thousands of lists to settle, so rerank fewer users without --prices. If "
            "there were thousands, give more candidates or ask for less."
        )
    if "coverage" in missed:
        lines.append(
            "Coverage has no price. It is kept only where all users are reranked together, without --prices."
        )
    if not verdicts:
        lines.append("These prices hold no bounds, so the lists are not checked against any.")
    print(*lines, f"Wrote {output}.", sep="\n")
    return not missed
