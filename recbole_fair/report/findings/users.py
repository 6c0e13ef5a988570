"""Sentences on the groups of users: the gap between them, what the methods did to it, and who lost most."""

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ITEM_BY_ITEM, WHY_ITEM_BY_ITEM
from recbole_fair.report.comparison import Comparison, activity_metric
from recbole_fair.report.entries import Entry
from recbole_fair.report.findings.choice import recommended
from recbole_fair.report.sections.series import is_proposed
from recbole_fair.report.user_gaps import Breakdown, GapStanding
from recbole_fair.report.who_pays import GroupChange
from recbole_fair.report.words import change, listed, noise, number, places_for

MOST_METHODS, MOST_GROUPS = 2, 3  # of which a paragraph tells
LEAST_TOLD_LOSS = 0.0005  # a smaller share would be shown as 0.0%
# By the sign of a change: the words for all groups, for one, and for several.
_MOVES = (1, "everybody rose", "rose", "rose"), (-1, "everybody fell", "was pulled down", "were pulled down")


def outcome(breakdown: Breakdown, standing: GapStanding, *, in_words: bool = False) -> str:
    """What a method did to the groups of `breakdown`, as far as it is significant. Empty if nothing is.

    `standing` is the method's, and `in_words` describes the groups in place of quoting their stored names.
    """
    compared = set(breakdown.compared(standing.means).tolist())
    parts = [f"the gap {standing.gap_moved}"] if standing.gap_moved else []
    for sign, everybody, one, several in _MOVES:
        moved = [group for group in standing.moved(sign) if group in compared]
        if len(moved) == len(compared):
            parts.append(everybody)
        elif moved and in_words:
            groups = listed(names.user_group(breakdown.grouping, breakdown.names[group]) for group in moved)
            parts.append(f"accuracy {'rose' if sign > 0 else 'fell'} for {groups}")
        elif moved:
            groups = listed(f"“{breakdown.names[group]}”" for group in moved)
            parts.append(f"{groups} {one if len(moved) == 1 else several}")
    return "; ".join(parts)


def why_item_by_item(block: ResultBlock) -> list[str]:
    """The reason why users are compared by NDCG_each, if in `block` they are."""
    return [WHY_ITEM_BY_ITEM] if block.user_metrics and block.user_metrics[0].metric == ITEM_BY_ITEM else []


def gaps(comparison: Comparison) -> list[str]:
    """A paragraph for each grouping of users: its gap in the untouched lists, and what methods did to it."""
    block = comparison.block
    return [
        " ".join([_starting_gap(block, breakdown), *_what_happened(block, breakdown)])
        for breakdown in comparison.leading
        if block.base in breakdown.standings
    ]


def who_lost_most(comparison: Comparison) -> list[str]:
    """The group of users that lost most under the proposed methods, or else under the one to use."""
    block, changes = comparison.block, _changes_worst_first(comparison)
    if not changes:
        return _expected_losses(block)
    told = [entry for entry in changes if is_proposed(block, entry)]
    told = told or [entry for entry in recommended(comparison) if entry in changes][:1]
    told = told or [min(changes, key=lambda entry: changes[entry][0].relative)]
    return [" ".join(_loss(block, entry, changes[entry]) for entry in told[:MOST_METHODS])]


def largest_loss(comparison: Comparison) -> list[str]:
    """The largest loss of any group of users under any of several methods."""
    changes = _changes_worst_first(comparison)
    entry = min(changes, key=lambda entry: changes[entry][0].relative, default=None)
    if entry is None or len(changes) == 1 or changes[entry][0].relative >= 0:
        return []
    loss = _loss(comparison.block, entry, changes[entry])
    return [f"No method is harder on a group of users than {entry.name}. {loss}"]


def _expected_losses(block: ResultBlock) -> list[str]:
    """Where no accuracy is measured: the group that is expected to lose most, if a reranker has said so."""
    sentences = []
    for entry in block.entries:
        losses = [
            (loss, names.user_group(groups["grouping"], name))
            for groups in entry.first.details.get("group_weights", [])
            for name, loss in zip(groups["names"], groups["losses"], strict=True)
            if name != UNLABELLED and loss >= LEAST_TOLD_LOSS
        ]
        if losses:
            loss, group = max(losses)
            sentences.append(
                f"Under {entry.name}, {group} are expected to lose most: {loss:.1%} of their accuracy."
            )
    return [" ".join(sentences[:MOST_METHODS])] if sentences else []


def _changes_worst_first(comparison: Comparison) -> dict[Entry, list[GroupChange]]:
    """For each method that could be deployed, what it does to each group of users."""
    return {
        entry: sorted(changes, key=lambda one: one.relative)
        for entry, changes in comparison.group_changes.items()
        if changes and not entry.oracle
    }


def _loss(block: ResultBlock, entry: Entry, changes: list[GroupChange]) -> str:
    """Which groups of users lose under `entry`. `changes` has every group, the worst first."""
    column, worst = activity_metric(block), changes[0]
    assert column is not None
    accuracy, clear = f"accuracy ({column.title})", [one for one in changes if one.change.sign < 0]

    def group(one: GroupChange) -> str:
        return names.user_group(one.grouping, one.group)

    def size(one: GroupChange) -> str:
        return change(one.before, one.before + one.change.mean).lstrip("+−")

    if not any(one.change.mean for one in changes):
        return f"Under {entry.name}, no group of users loses."
    if worst.relative >= 0:
        return (
            f"Under {entry.name}, no group of users loses. The smallest gain in {accuracy} is {size(worst)}, "
            f"for {group(worst)}, and it is {noise(worst.change)}."
        )
    if not clear:
        return (
            f"Under {entry.name}, no group of users loses more than chance can explain. The largest drop in "
            f"{accuracy} is {size(worst)}, for {group(worst)}."
        )
    if len(clear) == len(changes) > 1:
        return (
            f"Under {entry.name}, every group of users clearly loses {accuracy}: from {size(clear[-1])} for "
            f"{group(clear[-1])} to {size(worst)} for {group(worst)}."
        )
    text = f"Under {entry.name}, {group(clear[0])} clearly lose {size(clear[0])} of their {accuracy}."
    if others := [f"{group(one)} ({size(one)})" for one in clear[1:]]:
        text += f" {names.capitalised(listed(others, MOST_GROUPS))} clearly lose too."
    if worst is not clear[0]:
        text += f" The drop for {group(worst)} is larger ({size(worst)}), but {noise(worst.change)}."
    return text


def _starting_gap(block: ResultBlock, breakdown: Breakdown) -> str:
    """Says how far apart the groups of `breakdown` are in the untouched lists."""
    assert block.base is not None
    standing, places = breakdown.standings[block.base], places_for(block, breakdown.column)
    best, worst = (
        f"{number(standing.means[g], places)} for {names.user_group(breakdown.grouping, breakdown.names[g])}"
        for g in standing.ends
    )
    count = len(breakdown.compared(standing.means))
    means = f"is {best} and {worst}" if count == 2 else f"ranges from {best} to {worst}"
    metric = f"accuracy ({breakdown.column.metric_title})"
    subject = names.capitalised(metric) if len(block.entries) == 1 else f"In the untouched lists, {metric}"
    return f"{subject} {means}. This gap is {noise(standing.gap)}."


def _what_happened(block: ResultBlock, breakdown: Breakdown) -> list[str]:
    """Of a few methods: first those that narrowed the gap, then those that do not trade for exposure."""
    tested = {e: s for e, s in breakdown.standings.items() if s.gap_change and not e.oracle}
    if not (tested and block.base):
        return []
    before, places = breakdown.standings[block.base], places_for(block, breakdown.column)
    told = [entry for entry, standing in tested.items() if outcome(breakdown, standing)]
    told.sort(
        key=lambda entry: (
            tested[entry].gap_moved != "narrowed",
            entry.aims,
            entry.rerank != "none",
            not tested[entry].gap_moved,
            -tested[entry].means[before.ends[1]],
        )
    )
    sentences = []
    for entry in told[:MOST_METHODS]:
        standing, text = tested[entry], outcome(breakdown, tested[entry], in_words=True)
        size = number(abs(standing.gap.mean), places)
        if moved := standing.gap_moved:
            sentences.append(f"Under {entry.name}, {text.replace(moved, f'{moved} to {size}', 1)}.")
        else:
            sentences.append(f"Under {entry.name}, {text}; the gap is {size}, which is no clear change.")
    return sentences or ["No method changed a group or the gap by more than the noise."]
