"""How each group of users fares under each method, and what the method did to the gap between them."""

from math import isnan

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE, Difference
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.figure import Axis, Figure, Series, side_by_side
from recbole_fair.report.findings.users import outcome, why_item_by_item
from recbole_fair.report.sections.series import featured, look_of, series_name
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.user_gaps import Breakdown, GapStanding
from recbole_fair.report.words import number, p_value, places_for, shortened, signed

MOST_COLUMNS = 4  # of more groups, a table names the best and the worst
_MARKS = {1: "*", 0: "", -1: "°"}


def section(analysis: Analysis) -> Section:
    """A figure for each grouping and, folded, a table for each grouping and metric."""
    comparison, block = analysis.comparison, analysis.block
    items: list[Item] = [_figure(block, breakdown) for breakdown in comparison.leading]
    if breakdowns := sorted(comparison.breakdowns, key=lambda one: one not in comparison.leading):
        items.append(Folded("The gaps and their tests", [gap_table(block, one) for one in breakdowns]))
    return Section("users", "User groups", items, " ".join(why_item_by_item(block)))


def gap_table(block: ResultBlock, breakdown: Breakdown) -> TextTable:
    """A row for each method: its mean in each group of `breakdown`, its gap, and what it did to the gap."""
    labels, places = _labels(breakdown), places_for(block, breakdown.column)
    is_wide = len(labels) > MOST_COLUMNS

    def mean(standing: GapStanding, group: int) -> Cell:
        text, change = number(standing.means[group], places), standing.changes.get(group)
        return Cell(
            f"{text} ({labels[group]})" if is_wide else text, marks=_MARKS[change.sign] if change else ""
        )

    def with_interval(text: str, difference: Difference) -> str:
        ends = (signed(difference.mean + side * difference.margin, places) for side in (-1, 1))
        return text if isnan(difference.margin) else f"{text} ({' to '.join(ends)})"

    rows = []
    for entry, standing in breakdown.standings.items():
        row: list[str | Cell] = [series_name(block, entry)]
        row += [mean(standing, group) for group in (standing.ends if is_wide else range(len(labels)))]
        gap = standing.gap
        row += [with_interval(number(gap.mean, places).replace("-", "−"), gap), _p(gap)]
        if change := standing.gap_change:
            moved = with_interval(signed(change.mean, places) + _MARKS[-change.sign], change)
            row += [moved, _p(change), outcome(breakdown, standing, in_words=True) or "nothing clear"]
        else:
            row += ["", "", ""]
        rows.append(row)

    ends = next(iter(breakdown.standings.values())).ends
    between = " − ".join(labels[group] for group in ends) if breakdown.is_pair else "best − worst"
    header = ["Method", *(["Best", "Worst"] if is_wide else labels), f"Gap ({between})", "p"]
    header += ["Change of the gap", "p", "What happened"]
    test = "Welch's test" if breakdown.is_pair else "one test over all groups"
    note = f"Brackets hold {CONFIDENCE:.0%} intervals over users. "
    note += f"The gap's p is from {test}; each p is corrected."
    if block.base and any(standing.gap_change for standing in breakdown.standings.values()):
        note += f" Changes are from the line “{block.base.name}”: * significantly better, ° worse."
    title = f"{breakdown.column.metric_title} by {names.user_grouping(breakdown.grouping)}"
    return TextTable(title, header, rows, note).without_empty_columns()


def _labels(breakdown: Breakdown) -> list[str]:
    return [names.user_group_label(breakdown.grouping, name) for name in breakdown.names]


def _p(difference: Difference) -> str:
    contradicted = difference.adjusted_p <= FALSE_DISCOVERY_RATE and not difference.sign
    return p_value(difference.adjusted_p) + (", seeds disagree" if contradicted else "")


def _figure(block: ResultBlock, breakdown: Breakdown) -> Figure:
    """Each user group's mean under each method, as dots with their intervals."""
    entries, left_out = featured(block, breakdown.standings)
    dots = []
    for place, entry in enumerate(entries):
        means, margins = breakdown.standings[entry].means, breakdown.standings[entry].margins
        rows, look = side_by_side(len(means), place, len(entries), spread=0.8), look_of(block, entry)
        dots.append(
            Series(series_name(block, entry), means, rows, "dots", look, means - margins, means + margins)
        )
    users = breakdown.standings[entries[0]].users
    labels = [
        f"{shortened(label)} ({count:,})" for label, count in zip(_labels(breakdown), users, strict=True)
    ]
    return Figure(
        f"users-{breakdown.grouping}",
        f"Accuracy by users' {names.user_grouping(breakdown.grouping)}",
        f"Each group with its number of users. The lines are {CONFIDENCE:.0%} intervals.{left_out}",
        Axis(breakdown.column.metric_title, from_zero=True),
        Axis(labels=labels),
        dots,
    )
