"""The user groups in sentences."""

from recbole_fair.measures.significance import FALSE_DISCOVERY_RATE, Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ITEM_BY_ITEM, WHY_ITEM_BY_ITEM
from recbole_fair.report.entries import Entry
from recbole_fair.report.user_gaps import Breakdown, GapStanding
from recbole_fair.report.words import listed, number, places_for, with_margin

# By the sign of a change: the words for all groups, for one, and for several.
_MOVES = (1, "everybody rose", "rose", "rose"), (-1, "everybody fell", "was pulled down", "were pulled down")


def outcome(breakdown: Breakdown, standing: GapStanding) -> str:
    """What a method did, as far as it is significant. Empty if nothing is."""
    compared = set(breakdown.compared(standing.means).tolist())
    parts = [f"the gap {standing.gap_moved}"] if standing.gap_moved else []
    for sign, everybody, one, several in _MOVES:
        moved = [group for group in standing.moved(sign) if group in compared]
        if len(moved) == len(compared):
            parts.append(everybody)
        elif moved:
            verb = one if len(moved) == 1 else several
            parts.append(f"{listed(f'“{breakdown.names[group]}”' for group in moved)} {verb}")
    return "; ".join(parts)


def why_item_by_item(block: ResultBlock) -> list[str]:
    """The reason why users are compared by NDCG_each, if in `block` they are."""
    return [WHY_ITEM_BY_ITEM] if block.user_metrics and block.user_metrics[0].metric == ITEM_BY_ITEM else []


def verdict(gap: Difference) -> str:
    """Whether the difference `gap` is significant, in words."""
    if gap.sign:
        return "significant"
    corrected_away = gap.p <= FALSE_DISCOVERY_RATE < gap.adjusted_p
    return "not significant after correction" if corrected_away else "not significant"


def starting_gap(block: ResultBlock, breakdown: Breakdown) -> list[str]:
    """The gap of `breakdown` in the untouched lists of `block`."""
    if block.base not in breakdown.standings:
        return []
    standing, places = breakdown.standings[block.base], places_for(block, breakdown.column)
    best, worst = (f"{number(standing.means[g], places)} for “{breakdown.names[g]}”" for g in standing.ends)
    count = len(breakdown.compared(standing.means))
    means = f"is {best} and {worst}" if count == 2 else f"ranges over {count} groups from {best} to {worst}"
    gap = with_margin(number(standing.gap.mean, places), standing.gap.margin, places)
    under = ""
    if len(block.entries) > 1:
        under = f" under {block.base.name}" if block.kind == "run" else " as scored"
    return [
        f"By {breakdown.grouping}, {breakdown.column.metric_title}{under} {means}: a gap of {gap}, "
        f"{verdict(standing.gap)}."
    ]


def what_happened(block: ResultBlock, breakdown: Breakdown, most: int) -> list[str]:
    """Of `most` methods: first those that narrowed the gap, then those that do not trade for exposure."""
    tested = {e: s for e, s in breakdown.standings.items() if s.gap_change and not e.oracle}
    if not tested or block.base not in breakdown.standings:
        return []
    before, places = breakdown.standings[block.base], places_for(block, breakdown.column)
    told = [entry for entry, standing in tested.items() if outcome(breakdown, standing)]
    told.sort(
        key=lambda e: (
            tested[e].gap_moved != "narrowed",
            e.aims,
            e.rerank != "none",
            not tested[e].gap_moved,
            -tested[e].means[before.ends[1]],
        )
    )

    def sentence(entry: Entry) -> str:
        standing, text = tested[entry], outcome(breakdown, tested[entry])
        size = number(abs(standing.gap.mean), places)
        if moved := standing.gap_moved:
            return f"Under {entry.name}, {text.replace(moved, f'{moved} to {size}', 1)}."
        return f"Under {entry.name}, {text}; the gap is {size}, no significant change."

    return [sentence(entry) for entry in told[:most]] or [
        "No method changed a group or the gap significantly."
    ]
