"""`recbole-fair audit` measures the lists that were served. `recbole-fair compare` reranks scores."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from recbole_fair.cli.flags import FlagSetting, comma_separated
from recbole_fair.cli.main import MISSED, garbage_collection_paused
from recbole_fair.cli.table_flags import settings_of, table_parser, tables_of
from recbole_fair.settings.sources import DEFAULT_OUTPUT

if TYPE_CHECKING:
    from recbole_fair.results import Row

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
        "The exit status is 3 if no method meets your target and rules.",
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
    rows, has_target = run.report().rows, bool(run.settings.fair.block.target)
    return 0 if any(_meets_what_was_asked(row, has_target) for row in rows) else MISSED


def _meets_what_was_asked(row: "Row", has_target: bool) -> bool:
    """Whether the lists of `row` meet every rule, their budget and, if the user gave one, the target."""
    if has_target and row.target_rule and not row.target_rule.met:
        return False
    return all(rule.met for rule in row.rules) and row.details.get("feasible") is not False


def _table_run(arguments: argparse.Namespace, rest: Sequence[str], *own: FlagSetting) -> Any:
    """The audit or the comparison that the flags ask for, not yet started."""
    from recbole_fair.experiment.audit_run import AuditRun  # here, so that --help does not wait for them
    from recbole_fair.experiment.table_run import TableRun

    gathered = settings_of(arguments, rest, *own)
    gathered["output"] = str(arguments.output or gathered.get("output") or DEFAULT_OUTPUT)
    run: Any = AuditRun if arguments.tables[0] == "lists" else TableRun
    return run(*tables_of(arguments, gathered), gathered)
