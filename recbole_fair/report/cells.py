"""The text of a table's cells and of its legend, which every format shares."""

from dataclasses import dataclass
from math import isnan

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE
from recbole_fair.report.blocks import ORACLE_MARK, Entry
from recbole_fair.report.columns import Column
from recbole_fair.report.comparison import Comparison

UNDEFINED = "–"
UNFINISHED = "This run has not finished, so rows may be missing."
NO_ROWS = "The results hold no rows yet."


@dataclass(frozen=True)
class Cell:
    mean: str
    margin: str
    marks: str
    best: bool


@dataclass(frozen=True)
class Line:
    entry: Entry
    name: str
    cells: list[Cell]
    opens_section: bool  # the first that aims at the target, after others that do not


def number(value: float) -> str:
    return UNDEFINED if isnan(value) else f"{value:z.{4 if abs(value) < 100 else 1}f}"


def percent(share: float) -> str:
    """Small shares, as of one group in hundreds, get a second decimal."""
    return f"{share:.{2 if 0 < share < 0.03 else 1}%}"


def lines(comparison: Comparison, columns: list[Column]) -> list[Line]:
    entries, seeds = comparison.block.entries, len(comparison.block.seeds)
    return [
        Line(
            entry,
            entry.name if len(entry.rows) == seeds else f"{entry.name} [{len(entry.rows)} of {seeds} seeds]",
            [_cell(comparison, entry, column, over_seeds=seeds > 1) for column in columns],
            opens_section=place > 0 and entry.aims and not entries[place - 1].aims,
        )
        for place, entry in enumerate(entries)
    ]


def _cell(comparison: Comparison, entry: Entry, column: Column, over_seeds: bool) -> Cell:
    estimate = comparison.estimates.get((entry, column))
    if estimate is None:
        return Cell(UNDEFINED, "", "", False)
    marks = "".join(
        better if test.sign == column.direction else worse
        for test, (better, worse) in ((estimate.against_base, "*°"), (estimate.against_baseline, "†‡"))
        if test and test.sign
    )
    margin = estimate.seed_margin if over_seeds else estimate.user_margin
    return Cell(number(estimate.mean), "" if isnan(margin) else number(margin), marks, estimate.best)


def legend(comparison: Comparison, *, margins: bool = True, bold: bool = True) -> str:
    """The protocol, and the meaning of the marks that this comparison can show."""
    block, tests = comparison.block, comparison.tests
    several = len(block.seeds) > 1
    sample = f"Means of {len(block.seeds)} seeds" if several else "One seed"
    interval = f", ± the {CONFIDENCE:.0%} interval over {'seeds' if several else 'users'}" if margins else ""
    parts = [f"Protocol: {block.protocol}.", f"{sample}{interval}."]
    if block.column("e_m") or block.column("cov_m"):
        parts.append(f"Minority group: {block.minority}.")
    if tests:
        marks = [f"* better and ° worse than {block.base.name}"] if block.base else []
        if any(estimate.against_baseline for estimate in comparison.estimates.values()):
            marks.append("† better and ‡ worse than the best baseline")
        parts.append(
            f"Marks: {'; '.join(marks)} (paired t-tests over users, p ≤ {FALSE_DISCOVERY_RATE} after "
            f"Benjamini–Yekutieli's correction for {len(tests)} tests)."
        )
    if bold and any(estimate.best for estimate in comparison.estimates.values()):
        both = len({entry.aims for entry in block.entries}) > 1
        apart = " of the rows that met the target, and of those that do not aim at it" if both else ""
        parts.append(f"Bold: the best{apart}.")
    if any(entry.misses for entry in block.entries):
        parts.append("MISSED: the exposure is off target.")
    if any(entry.infeasible for entry in block.entries):
        parts.append("INFEASIBLE: the reranker could not satisfy its constraints.")
    if any(entry.oracle for entry in block.entries):
        parts.append(f"A method that {ORACLE_MARK} cannot be deployed and never counts as the best.")
    return " ".join(parts)
