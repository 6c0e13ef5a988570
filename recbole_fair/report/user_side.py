"""The user groups in tables, figures and sentences."""

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE, Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.cells import places_for
from recbole_fair.report.entries import Entry
from recbole_fair.report.figures import dots, series
from recbole_fair.report.plots import Figure, Trace, axis, numbers, spans
from recbole_fair.report.user_gaps import Breakdown, GapStanding
from recbole_fair.report.words import Table, listed, number, p_value, signed, with_margin

MOST_COLUMNS = 6  # of more groups, a table names the best and the worst


def outcome(breakdown: Breakdown, standing: GapStanding) -> str:
    """What a method did, as far as it is significant. Empty if nothing is."""
    compared = set(breakdown.compared(standing.means).tolist())
    parts = [f"the gap {standing.gap_moved}"] * bool(standing.gap_moved)
    for sign, everybody, some in (1, "everybody rose", "rose"), (-1, "everybody fell", "pulled down"):
        moved = [group for group in standing.moved(sign) if group in compared]
        if len(moved) == len(compared):
            parts.append(everybody)
        elif moved:
            verb = "" if sign > 0 else "was " if len(moved) == 1 else "were "
            parts.append(f"{listed(f'“{breakdown.names[group]}”' for group in moved)} {verb}{some}")
    return "; ".join(parts)


def gap_table(block: ResultBlock, breakdown: Breakdown) -> Table:
    names, places = breakdown.names, places_for(block, breakdown.column)
    first, is_wide = next(iter(breakdown.standings.values())), len(names) > MOST_COLUMNS
    changes = any(standing.gap_change for standing in breakdown.standings.values())
    gap = " − ".join(names[group] for group in first.ends) if breakdown.is_pair else "best − worst"
    header = ["Method", *(["Best", "Worst"] if is_wide else names), f"Gap ({gap})", "p"]

    def mean(standing: GapStanding, group: int) -> str:
        change = standing.changes.get(group)
        text = number(standing.means[group], places) + (_MARKS[change.sign] if change else "")
        return f"{text} ({names[group]})" if is_wide else text

    rows = []
    for entry, standing in breakdown.standings.items():
        gap_cell = with_margin(
            number(standing.gap.mean, places).replace("-", "−"), standing.gap.margin, places
        )
        groups = standing.ends if is_wide else range(len(names))
        rows.append([entry.flagged_name, *(mean(standing, g) for g in groups)])
        rows[-1] += [gap_cell, _p(standing.gap)]
        if change := standing.gap_change:
            moved = with_margin(signed(change.mean, places) + _MARKS[-change.sign], change.margin, places)
            rows[-1] += [moved, _p(change), outcome(breakdown, standing) or "nothing significant"]
        elif changes:
            rows[-1] += [""] * 3
    test = "Welch's test" if breakdown.is_pair else "one test over all groups"
    note = f"± is the {CONFIDENCE:.0%} interval over users. The gap's p is from {test}; each p is corrected."
    if changes and block.base:
        header += ["Change of the gap", "p", "What happened"]
        note += f" Changes are from the line “{block.base.name}”: * significantly better, ° worse."
    return Table(f"{breakdown.column.metric_title} by {breakdown.grouping}", header, rows, note)


_MARKS = {1: "*", 0: "", -1: "°"}


def _p(difference: Difference) -> str:
    contradicted = difference.adjusted_p <= FALSE_DISCOVERY_RATE and not difference.sign
    return p_value(difference.adjusted_p) + ", seeds disagree" * contradicted


def gap_figure(block: ResultBlock, breakdown: Breakdown) -> Figure:
    traces = []
    for entry, standing in breakdown.standings.items():
        trace: Trace = series(block, entry) | {"x": numbers(standing.means)}
        bars = {
            "array": numbers(standing.margins),
            "color": trace["marker"]["color"],
            "thickness": 1,
            "width": 0,
        }
        ends = spans(standing.means - standing.margins, standing.means + standing.margins)
        traces.append(trace | ends | {"error_x": bars})
    users = next(iter(breakdown.standings.values())).users
    return dots(
        f"users-{breakdown.grouping}",
        f"Each group by {breakdown.grouping}, with its number of users and the {CONFIDENCE:.0%} interval.",
        [f"{name} ({count:,})" for name, count in zip(breakdown.names, users, strict=True)],
        traces,
        axis(breakdown.column.metric_title),
        ".4f",
    )


def verdict(gap: Difference) -> str:
    if gap.sign:
        return "significant"
    corrected_away = gap.p <= FALSE_DISCOVERY_RATE < gap.adjusted_p
    return "not significant" + " after correction" * corrected_away


def starting_gap(block: ResultBlock, breakdown: Breakdown) -> list[str]:
    if block.base not in breakdown.standings:
        return []
    standing, places = breakdown.standings[block.base], places_for(block, breakdown.column)
    best, worst = (f"{number(standing.means[g], places)} for “{breakdown.names[g]}”" for g in standing.ends)
    count = len(breakdown.compared(standing.means))
    means = f"is {best} and {worst}" if count == 2 else f"ranges over {count} groups from {best} to {worst}"
    gap = with_margin(number(standing.gap.mean, places), standing.gap.margin, places)
    under = (
        ""
        if len(block.entries) == 1
        else f" under {block.base.name}"
        if block.kind == "run"
        else " as scored"
    )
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
