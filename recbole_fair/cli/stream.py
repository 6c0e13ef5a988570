"""`recbole-fair rerank --prices`: rerank scores of any size from saved prices."""

import argparse
from collections.abc import Sequence

from recbole_fair.cli.flags import path
from recbole_fair.cli.table_flags import MISSED, inputs_of
from recbole_fair.errors import InputError

_FOR_FITTING = (
    *(
        "target",
        "rule",
        "k",
        "weighting",
        "traffic",
        "method",
        "max-c-kl",
        "tradeoff",
        "option",
        "save-prices",
    ),
    *(
        "at-least",
        "contains",
        "minority",
        "allow-unlabelled",
        "config_files",
        "validation",
        "held-out",
        "users",
    ),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("scores that outgrow memory").add_argument
    add("--prices", type=path, metavar="FILE", help="stream the scores through prices from --save-prices")
    add("--adapt", action="store_true", help="move those prices on the way, to keep to the rules")


def main(arguments: argparse.Namespace, rest: Sequence[str]) -> int:
    given = [
        f"--{flag}"
        for flag in _FOR_FITTING
        if getattr(arguments, flag.replace("-", "_")) not in (None, [], False)
    ]
    for flag in [*given, *rest]:
        raise InputError(f"{flag} does not go with --prices, which hold all that was fitted. Leave it out.")
    if arguments.items is None and (arguments.group_column or arguments.group_separator or arguments.split):
        raise InputError("A flag describes the groups in --items, which is not given. Give it.")
    # Imported here, so that --help does not wait for the compiled kernels.
    from recbole_fair.cli.rerank_summary import wish
    from recbole_fair.files.reading.header import shorten
    from recbole_fair.files.systems.streamed import stream_table
    from recbole_fair.files.writing.tables import check_outputs, check_table_name
    from recbole_fair.serving.prices import Prices

    prices, output = Prices.load(arguments.prices), arguments.output
    inputs = inputs_of(
        arguments, {"fair": {"item_groups": {"field": arguments.group_column or prices.grouping}}}
    )
    check_table_name(output)
    check_outputs([output], [*inputs.paths, arguments.prices])
    stream, notes = stream_table(
        inputs, prices, output, group_column=arguments.group_column, adapt=arguments.adapt
    )

    print(f"{stream.n_lists:,} lists.")
    for note in notes:
        print(f"Note: {note}")
    verdicts = stream.verdicts
    for verdict in verdicts:
        rule, worst = verdict.rule, verdict.worst
        reached = f"'{shorten(rule.grouping.names[worst])}' got {verdict.values[worst]:.6f}"
        outcome = "Met" if verdict.met else "MISSED"
        print(f"{outcome} {shorten(rule.label)}: {reached}, for a target of {wish(rule, worst)}.")
    missed = {verdict.rule.on for verdict in verdicts if not verdict.met}
    if "exposure" in missed:
        print(
            "--adapt needs thousands of lists to settle. If there were, give more candidates or ask for less."
            if arguments.adapt
            else "Fixed prices carry their sample's chance error. Pass --adapt to correct it on the way."
        )
    if "coverage" in missed:
        print(
            "Coverage has no price. It is kept only where all users are reranked together, without --prices."
        )
    if prices.fit_summary is None and prices.target is None:
        print("Prices of format 1 hold no bounds, so the lists are not checked against any.")
    print(f"Wrote {output}.")
    return MISSED if missed else 0
