"""The text of the main table's cells and of its legend, which every format shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ITEM_BY_ITEM, WHY_ITEM_BY_ITEM, ResultColumn
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import ORACLE_MARK, Entry
from recbole_fair.report.words import UNDEFINED, decimals, number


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
    opens_section: bool  # the first that is held to the target, after others that are not


def lines(comparison: Comparison, columns: list[ResultColumn]) -> list[Line]:
    entries, seeds = comparison.block.entries, len(comparison.block.seeds)
    places = {column: places_for(comparison.block, column) for column in columns}
    return [
        Line(
            entry,
            entry.name if len(entry.rows) == seeds else f"{entry.name} [{len(entry.rows)} of {seeds} seeds]",
            [_cell(comparison, entry, column, places[column], over_seeds=seeds > 1) for column in columns],
            opens_section=place > 0 and entry.aims and not entries[place - 1].aims,
        )
        for place, entry in enumerate(entries)
    ]


def places_for(block: ResultBlock, column: ResultColumn) -> int:
    """The same for every method, and for a metric's groups and gaps."""
    facets = [other for other in block.columns if other.per_user_key == column.per_user_key]
    return decimals(entry.mean(facet) for entry in block.entries for facet in facets)


def _cell(comparison: Comparison, entry: Entry, column: ResultColumn, places: int, over_seeds: bool) -> Cell:
    estimate = comparison.estimates.get((entry, column))
    if estimate is None:
        return Cell(UNDEFINED, "", "", False)
    marks = "".join(
        better if test.sign == column.direction else worse
        for test, (better, worse) in ((estimate.against_base, "*°"), (estimate.against_baseline, "†‡"))
        if test and test.sign
    )
    margin = estimate.seed_margin if over_seeds else estimate.user_margin
    return Cell(
        number(estimate.mean, places), "" if isnan(margin) else number(margin, places), marks, estimate.best
    )


def legend(comparison: Comparison, columns: Sequence[ResultColumn] = (), *, why: bool = True) -> str:
    """The protocol, and the meaning of all that this comparison's tables, or these columns, can show."""
    block, estimates = comparison.block, comparison.estimates.values()
    several = len(block.seeds) > 1
    parts = [f"Protocol: {block.protocol}."]
    if several or block.kind == "run":
        parts.append(f"Means of {len(block.seeds)} seeds." if several else "One seed.")
    parts.append(f"± is the {CONFIDENCE:.0%} interval over {'seeds' if several else 'users'}.")
    parts += [*group_notes(block, columns), *why_item_by_item(block) * why]
    if marks := mark_notes(comparison):
        parts.append(
            f"Marks: {marks} (paired tests over users, p ≤ {FALSE_DISCOVERY_RATE} after "
            f"Benjamini–Yekutieli's correction{', and most seeds agree' if several else ''})."
        )
    if any(estimate.best for estimate in estimates):
        both = len({entry.aims for entry in block.entries}) > 1
        apart = f" of the rows that met {block.demands}, and of those that do not try" if both else ""
        parts.append(f"Bold: the best{apart}.")
    if any(entry.infeasible for entry in block.entries):
        parts.append("INFEASIBLE: the reranker could not satisfy its constraints.")
    if any(entry.oracle for entry in block.entries):
        parts.append(f"A method that {ORACLE_MARK} cannot be deployed and never counts as the best.")
    return " ".join(parts)


def mark_notes(comparison: Comparison) -> str:
    base, estimates = comparison.block.base, comparison.estimates.values()
    marks = []
    if base and any(estimate.against_base for estimate in estimates):
        marks.append(
            f"* better and ° worse than {base.name if base.kind == 'run' else 'the lists as scored'}"
        )
    if any(estimate.against_baseline for estimate in estimates):
        marks.append("† better and ‡ worse than the best baseline")
    return "; ".join(marks)


def group_notes(block: ResultBlock, columns: Sequence[ResultColumn] = ()) -> list[str]:
    """Which groups the columns speak of."""
    notes, columns = [], columns or [column for column in block.columns if column.shown]
    if any(column.metric in ("e_m", "cov_m") for column in columns):
        notes.append(f"Minority group: {block.describe(block.minority)}.")
    facets, label = {column.facet for column in columns}, block.main_grouping
    if any(facets) and any(column.facet == "adv" for column in block.columns):
        notes.append(f"Advantaged users (adv.): {label}; dis.: the rest.")
    elif "uof" in facets:
        notes.append(f"UOF is the best group less the worst, by {label}.")
    return notes


def why_item_by_item(block: ResultBlock) -> list[str]:
    return [WHY_ITEM_BY_ITEM] if block.user_metrics and block.user_metrics[0].metric == ITEM_BY_ITEM else []
