"""What each method and each rule changes in clicks, as a log tells it."""

import numpy as np

from recbole_fair.core.verdicts import percent
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.click_costs import ClickChange, by_method, by_rule
from recbole_fair.report.document import Item, Section
from recbole_fair.report.figure import GUIDE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.findings.click_costs import ends, size
from recbole_fair.report.table import Cell, TextTable, Tone

LEAD = (
    "The chance of a click is fitted on the log, from the rank, the score and the item's groups, and is then "
    "summed over each method's lists. The estimate cannot see what else makes people click, nor how they "
    "would change over time. An online test can."
)


def section(analysis: Analysis) -> Section:
    """The changes as a figure and as a table. It is empty without a log."""
    items: list[Item] = [*_figure(analysis.block), *click_tables(analysis.block)]
    return Section("click-costs", "The change in clicks", items, LEAD)


def click_tables(block: ResultBlock) -> list[TextTable]:
    """One table with a row for each method and each rule, or none without a log."""
    changes = _changes(block)
    rows: list[list[str | Cell]] = []
    tones: dict[int, Tone] = {1: "good", 0: "", -1: "bad"}
    for one in changes:
        moved = Cell(size(one), tone=tones[one.sign])
        unknown = "" if one.rule or one.estimate.unknown is None else percent(one.estimate.unknown)
        rows.append([_change_name(block, one), moved, ends(one), unknown])
    notes = list(dict.fromkeys(one.reason for one in changes if one.reason))
    if any(one.estimate.unknown is not None for one in changes):
        notes.append(
            "A recommendation is unknown to the log if its item was never shown, or if so low or so high a "
            "score was hardly ever shown."
        )
    if any(one.rule for one in changes):
        notes.append("Each rule is added to all the others, so the changes need not add up.")
    if unbiased := [one.entry.name for one in changes if one.estimate.unbiased and not one.rule]:
        notes.append(f"The logged propensities have corrected the estimate for {', '.join(unbiased)}.")
    header = ["Method", "Change in clicks", "95% interval", "Unknown to the log"]
    return (
        [TextTable("Estimated clicks", header, rows, " ".join(notes)).without_empty_columns()] if rows else []
    )


def _changes(block: ResultBlock) -> list[ClickChange]:
    """Each method, followed by its rules."""
    rules = by_rule(block)
    return [one for method in by_method(block) for one in (method, *rules) if one.entry is method.entry]


def _change_name(block: ResultBlock, one: ClickChange) -> str:
    """The label of a change: its method, and the rule that is added, if any."""
    return (
        f"{one.entry.name}: adding {names.rule_in_words(block, one.rule)}"
        if one.rule
        else one.entry.flagged_name
    )


def _figure(block: ResultBlock) -> list[Figure]:
    """Each estimated change in clicks, as a dot with its interval. Empty if the log tells none."""
    known = [one for one in _changes(block) if one.change is not None]
    if not known:
        return []
    changes, margins = np.array([(one.change, one.margin) for one in known]).T
    dots = Series(
        "", changes, range(len(known)), "dots", Look.numbered(0), changes - margins, changes + margins
    )
    figure = Figure(
        "click-costs",
        "The estimated change in clicks",
        "The lines are 95% intervals. Where one crosses 0, the clicks may not change at all.",
        Axis("Change in clicks per list", percent=True),
        Axis(labels=[_change_name(block, one) for one in known]),
        [dots, Series("", [0], kind="guide", look=GUIDE_LOOK)],
        [size(one) for one in known],
    )
    return [figure]
