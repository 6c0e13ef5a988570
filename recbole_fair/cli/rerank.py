"""`recbole-fair rerank`: rerank any system's scores, from files to a file."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recbole_fair.cli import stream
from recbole_fair.cli.collection import without_collection
from recbole_fair.cli.flags import pairs, path
from recbole_fair.cli.table_flags import MISSED, inputs_of, settings_of, table_parser
from recbole_fair.errors import InputError

if TYPE_CHECKING:
    from recbole_fair.files.systems.inputs import Inputs
    from recbole_fair.files.systems.settings import Settings


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.output is None:
        parser.error("the following arguments are required: --output")
    if arguments.prices:
        return stream.main(arguments, rest)
    if arguments.items is None:
        parser.error("the following arguments are required: --items")
    if arguments.adapt:
        raise InputError("--adapt moves saved prices. Give --prices, or leave it out.")
    with without_collection():
        return _rerank(arguments, rest)


def _parser() -> argparse.ArgumentParser:
    parser = table_parser(
        "rerank",
        "Rerank any system's scores so that each group of items gets its share of exposure. With no target "
        "or rule, the shares are equal. The exit status is 3 if one that you gave is missed.",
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
    stream.add_flags(parser)
    return parser


def _rerank(arguments: argparse.Namespace, rest: Sequence[str]) -> int:
    # Imported here, so that --help does not wait for the compiled kernels.
    from recbole_fair.cli.rerank_summary import print_summary
    from recbole_fair.files.systems.reranking import rerank_table
    from recbole_fair.files.writing.tables import check_outputs, check_table_name

    inputs, settings = _job(arguments, rest)
    check_table_name(arguments.output)
    check_outputs([file for file in (arguments.output, arguments.save_prices) if file], inputs.paths)
    outcome = rerank_table(inputs, settings, arguments.output)
    print_summary(outcome, arguments.output)

    lists, wanted = outcome.after, settings.fair.block.target
    missed = bool(wanted) and not all(verdict.met for verdict in outcome.verdicts)
    missed |= not all(verdict.met for verdict in lists.rules)
    missed |= not lists.feasible and arguments.max_c_kl is not None
    if arguments.save_prices and missed:
        print(
            f"{arguments.save_prices} is not written: prices that miss what was asked are not fit to serve."
        )
    elif arguments.save_prices and "parts" in lists.details:
        raise InputError(
            f"{arguments.save_prices} is not written: lists of very unequal length were reranked apart, each "
            "at its own prices. Fit on users with about --k candidates or more, or lower --k."
        )
    elif arguments.save_prices:
        from recbole_fair.serving.prices import Prices

        Prices.from_result(lists, item_ids=outcome.study.known.item_ids).save(arguments.save_prices)
        print(f"Wrote {arguments.save_prices}.")
    return MISSED if missed else 0


def _job(arguments: argparse.Namespace, rest: Sequence[str]) -> tuple["Inputs", "Settings"]:
    """Whatever can be refused without reading the rows is refused here."""
    from recbole_fair.files.systems.settings import GROUP_COLUMN, parse
    from recbole_fair.reranking.problem import rerankers
    from recbole_fair.settings.values import by_commas

    chosen = {"fair.rerank": ("--method", arguments.method)}
    method, *others = by_commas(settings_of(arguments, rest, **chosen)["fair"].get("rerank")) or ["optimal"]
    if others:
        raise InputError("rerank writes one set of lists. Name one --method, or use `recbole-fair compare`.")
    gathered = settings_of(arguments, rest, **chosen, **_options(arguments, str(method)))
    block = gathered["fair"]
    block["rerank"] = [method]
    if arguments.save_prices and not rerankers[method].gives_prices:
        raise InputError(f"--save-prices needs --method optimal; '{method}' has no prices.")
    if arguments.save_prices and set(by_commas(block.get("rescore"))) - {"none"}:
        raise InputError(
            "--save-prices would price rescored values, which a server lacks. Leave out fair.rescore."
        )
    if arguments.history is None and arguments.max_c_kl is not None:
        raise InputError("--max-c-kl keeps lists near the history. Give --history.")
    if not block.get("item_groups") and not block["rules"]:
        block["item_groups"] = {"field": GROUP_COLUMN}

    inputs = inputs_of(arguments, gathered)
    settings = parse(gathered | {"output": None}, inputs, reranks=True)
    grouping = settings.fair.item_grouping
    required = grouping.field if grouping and not arguments.allow_unlabelled else None
    return replace(inputs, required_label=required), settings


def _options(arguments: argparse.Namespace, method: str) -> dict[str, tuple[str, Any]]:
    from recbole_fair.reranking.problem import rerankers
    from recbole_fair.settings.values import parse_value

    given = list(arguments.option)
    for name in ("tradeoff", "max_c_kl"):
        if (value := getattr(arguments, name)) is not None:
            if name not in rerankers[method].options.model_fields:
                able = ", ".join(
                    key for key, other in rerankers.items() if name in other.options.model_fields
                )
                raise InputError(f"--{name.replace('_', '-')} is not for '{method}'. It applies to: {able}.")
            given.append(f"{name}={value}")
    return {
        f"fair.{method}.{name}": (f"--option {name}", parse_value(name, text))
        for name, text in pairs("--option", given, "solver=lp").items()
    }
