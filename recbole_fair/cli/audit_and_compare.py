"""`recbole-fair audit` measures the lists that were served. `recbole-fair compare` reranks scores."""

import argparse
from collections.abc import Sequence
from typing import Any

from recbole_fair.cli.flags import FlagSetting, comma_separated
from recbole_fair.cli.main import MISSED, garbage_collection_paused
from recbole_fair.cli.table_flags import settings_of, table_parser, tables_of
from recbole_fair.settings.sources import DEFAULT_OUTPUT

_OUTPUT = f"the folder for the results and the report (default: {DEFAULT_OUTPUT})"


def audit(argv: Sequence[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    parser = table_parser(
        "audit",
        "Measure the lists that a system served, exactly as they were, and write a report. "
        "The exit status is 3 if they miss a target or a rule.",
        "lists",
        _OUTPUT,
    )
    arguments, rest = parser.parse_known_args(argv)
    with garbage_collection_paused():
        results = _table_run(arguments, rest).report()
    return 0 if all(row.complies for row in results.rows) else MISSED


def compare(argv: Sequence[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    parser = table_parser(
        "compare",
        "Rerank any system's scores with one method or several, and report what each achieves and costs. "
        "The exit status is 3 if --save-for-serving finds no prices to save.",
        "scores",
        _OUTPUT,
    )
    parser.add_argument(
        "--method",
        type=comma_separated,
        action="extend",
        metavar="A,B",
        help="the rerankers (default: optimal, given a target or a rule)",
    )
    parser.add_argument(
        "--save-for-serving",
        action="store_const",
        const=True,
        help="save each row's prices and its fitted lift in the run's folder serving/",
    )
    arguments, rest = parser.parse_known_args(argv)
    with garbage_collection_paused():
        method = FlagSetting("--method", "fair.rerank", arguments.method)
        saving = FlagSetting("--save-for-serving", "fair.save_for_serving", arguments.save_for_serving)
        run = _table_run(arguments, rest, method, saving)
    from recbole_fair.reranking.problem import rerankers

    rows = run.report().rows
    # A miss is a finding and no failure, unless a job is waiting to deploy the prices.
    priced = [row for row in rows if rerankers[row.rerank].gives_prices]
    awaits_prices = run.settings.fair.block.save_for_serving and priced
    return MISSED if awaits_prices and not any(row.prices for row in priced) else 0


def _table_run(arguments: argparse.Namespace, rest: Sequence[str], *own: FlagSetting) -> Any:
    """The audit or the comparison that the flags ask for, not yet started."""
    from recbole_fair.experiment.audit_run import AuditRun  # here, so that --help does not wait for them
    from recbole_fair.experiment.table_run import TableRun

    gathered = settings_of(arguments, rest, *own)
    gathered["output"] = str(arguments.output or gathered.get("output") or DEFAULT_OUTPUT)
    run: Any = AuditRun if arguments.tables[0] == "lists" else TableRun
    return run(*tables_of(arguments, gathered), gathered)
