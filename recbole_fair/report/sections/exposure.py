"""What each group of items gets: figures, a table of the worst few, and a table in which to look one up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.core.verdicts import RuleResult, bounds_in_words, percent, status_in_words
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.entries import Entry
from recbole_fair.report.figure import (
    BAD,
    GOOD,
    GREY,
    GUIDE_LOOK,
    INK,
    Axis,
    Figure,
    Look,
    Series,
    side_by_side,
)
from recbole_fair.report.sections.series import featured, look_of, series_name
from recbole_fair.report.shares import Shares
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import shortened

LEAD = "Exposure is a group's share of the attention that the lists give. A higher rank counts for more."
MOST_DRAWN, MOST_DRAWN_FOR_METHODS = 20, 10  # groups in a figure of one set of lists, and of several
MOST_TO_LOOK_UP = 10_000
FEWEST_FOR_LORENZ = 10
MEASURES = {
    "exposure": "Share of exposure",
    "coverage": "Share of its {noun} shown",
    "loss": "Expected loss of accuracy",
    "list": "Share of lists that break the rule",
}
MISS_LOOK = Look(BAD, hatched=True)


def section(analysis: Analysis) -> Section:
    """The main grouping."""
    block, shares = analysis.block, analysis.comparison.exposure
    items = shown(block, shares) if shares else []
    if shares and any(shares.has_groups_of(other) for other in analysis.comparison.rule_shares):
        items = [item for item in items if isinstance(item, Figure)]  # the rule's table has every group
    # Where rules are all that is asked, the main grouping is often just the default one.
    is_aside = bool(block.rules) and not block.target and len(block.entries) > 1
    return Section("exposure", "Who gets the exposure", items, LEAD, folded=is_aside)


def shown(block: ResultBlock, shares: Shares, *, lorenz: bool = True) -> list[Item]:
    """The figures and the table of `shares`. With `lorenz`, many groups get a Lorenz curve too."""
    rule = _rule(shares)
    # Under `by`, the values come from different segments and do not add up.
    is_divided = shares.measure == "exposure" and not (rule and rule.by)
    if is_divided and len(shares.names) == 2 and np.allclose(np.sum(list(shares.values.values()), axis=1), 1):
        # The other group's figure would mirror this one, unless the target bounds that group alone.
        group = max(0, 1, key=lambda g: (bool(_bounds(shares, g)), shares.names[g] == block.minority))
        return [_one_group(block, shares, group)]
    items: list[Item] = [_worst_groups(block, shares)]
    if lorenz and is_divided and len(shares.names) >= FEWEST_FOR_LORENZ:
        entries, left_out = featured(block, shares.values)
        curves = [Series(series_name(block, e), *shares.lorenz(e), look=look_of(block, e)) for e in entries]
        items.append(lorenz_figure(curves, _nouns(block, shares), left_out))
    table = groups_table(block, shares, MOST_TO_LOOK_UP)
    # A table of few groups only repeats the figure.
    return [
        *items,
        table if table.lookup else Folded(f"The numbers: {table.title}", [replace(table, title="")]),
    ]


def groups_table(block: ResultBlock, shares: Shares, count: int, most_methods: int = 4) -> TextTable:
    """The worst `count` groups, in the base's lists and in those of `most_methods` others made from them."""
    first, *others = shares.values
    others = [e for e in others if (e.aims or not shares.bounded) and e.shares_model_with(first)]
    entries = [first, *others[-most_methods:]]
    field, rule = names.item_field(block, shares.label), _rule(shares)
    rows: list[list[str | Cell]] = []
    for group in _in_order(shares, count):
        low, high = shares.low[group], shares.high[group]
        if rule and rule.per_list:
            yardstick = rule.wanted
        elif shares.bounded:
            yardstick = bounds_in_words(low, high)
        else:
            yardstick = "" if np.isnan(shares.catalogue[group]) else percent(shares.catalogue[group])
        cells = [_share_cell(shares, entry, group) for entry in entries]
        rows.append([names.item_group_label(block, shares.names[group]), yardstick, *cells])
    against = f"Share of the {names.items_noun(block)}"
    if shares.bounded:
        against = "Allowed" if shares.label in block.rules else "Target"
    header = [names.capitalised(field), against, *(series_name(block, entry) for entry in entries)]
    lookup = f"Look up one of {len(rows):,} {_nouns(block, shares)}" if len(rows) > MOST_DRAWN else ""
    note = _remark(shares)
    if selection := _selection(block, shares, count):
        note += f"{selection} groups.csv has all."
    table = TextTable(_title(block, shares), header, rows, note, lookup=lookup)
    return table.without_empty_columns()


def lorenz_figure(curves: Sequence[Series], nouns: str, remark: str = "") -> Figure:
    """The Lorenz `curves` of groups that are called `nouns`, with `remark` at the end of the caption."""
    even = Series("equal exposure", [0, 1], [0, 1], look=GUIDE_LOOK)
    return Figure(
        "lorenz",
        f"How evenly the {nouns} share the exposure",
        f"The Lorenz curve. The further it sags, the fewer {nouns} hold the exposure.{remark}",
        Axis(f"{names.capitalised(nouns)}, from the least exposed to the most", percent=True, from_zero=True),
        Axis("Their exposure together", percent=True, from_zero=True),
        [even, *curves],
    )


def _rule(shares: Shares) -> RuleResult | None:
    """The verdict on the rule that `shares` are about. None for the main grouping."""
    return shares.first.rules.get(shares.label)


def _remark(shares: Shares) -> str:
    """What the values are, where they are not simply each group's share."""
    rule = _rule(shares)
    if rule and rule.per_list:
        return "Each value is the share of the lists that break the rule. "
    return f"Each value is that of the {rule.by} in which it fares worst. " if rule and rule.by else ""


def _share_cell(shares: Shares, entry: Entry, group: int) -> Cell:
    """What `group` gets under `entry`, marked if that misses its bounds."""
    share = percent(shares.values[entry][group], shares.low[group], shares.high[group])
    return (
        Cell(f"{share} {status_in_words(False)}", tone="bad") if shares.missed[entry][group] else Cell(share)
    )


def _nouns(block: ResultBlock, shares: Shares) -> str:
    return names.plural(names.item_field(block, shares.label))


def _title(block: ResultBlock, shares: Shares) -> str:
    """The heading for the grouping, or for the rule, that `shares` are about."""
    field = names.item_field(block, shares.label)
    if shares.label in block.rules:
        return f"{names.capitalised(names.plural(field))} under the rule “{shares.label}”"
    return f"Exposure by {field}"


def _in_order(shares: Shares, count: int) -> list[int]:
    """The worst `count` groups: those that miss a bound in the first lists, and then the largest first."""
    values, missed = np.nan_to_num(shares.values[shares.first]), shares.missed[shares.first]
    return sorted(shares.worst(count), key=lambda group: (not missed[group], -values[group]))


def _selection(block: ResultBlock, shares: Shares, count: int) -> str:
    """Which groups are shown, if not all are."""
    if len(shares.names) <= count:
        return ""
    how = (
        "miss their bound or come nearest to it" if shares.bounded else "are the most over- and underexposed"
    )
    return f"Of {np.count_nonzero(shares.labelled):,} {_nouns(block, shares)}, these {count:,} {how}."


def _one_group(block: ResultBlock, shares: Shares, group: int) -> Figure:
    """A bar for each method."""
    entries = [entry for entry in block.entries if entry in shares.values]
    values = np.array([shares.values[entry][group] for entry in entries])
    missed = np.array([shares.missed[entry][group] for entry in entries])
    drawn = bars(values, missed, is_bounded=bool(_bounds(shares, group)))
    described = names.item_group(block, shares.names[group])
    return Figure(
        shares.measure,
        f"Exposure of {described}",
        "Each bar is that group's share of all the exposure in one set of lists.",
        Axis("Share of exposure", percent=True, from_zero=True),
        Axis(labels=[series_name(block, entry) for entry in entries]),
        [*drawn, *_bound_marks(shares, [group])],
        [percent(value, shares.low[group], shares.high[group]) for value in values],
    )


def _worst_groups(block: ResultBlock, shares: Shares) -> Figure:
    """A row for each group: a bar if there is one set of lists, and else a dot for each method."""
    entries, left_out = featured(block, shares.values)
    count = MOST_DRAWN if len(entries) == 1 else MOST_DRAWN_FOR_METHODS
    groups = _in_order(shares, count)
    if shares.measure == "list":  # groups that break it in no list are all alike
        groups = [group for group in groups if any(shares.missed[e][group] for e in entries)] or groups[:1]
        count = len(groups)
    row_values = []
    if len(entries) == 1:
        values = shares.values[shares.first][groups]
        series = bars(values, shares.missed[shares.first][groups], shares.bounded)
        row_values = [percent(shares.values[shares.first][g], shares.low[g], shares.high[g]) for g in groups]
    else:
        series = [
            Series(
                series_name(block, entry),
                shares.values[entry][groups],
                side_by_side(len(groups), place, len(entries)),
                "dots",
                look_of(block, entry),
            )
            for place, entry in enumerate(entries)
        ]
    noun = names.items_noun(block)
    if shares.bounded and shares.measure != "list":  # no list may break a rule, so that bound is the axis
        series += _bound_marks(shares, groups)
    elif not np.isnan(shares.catalogue[groups]).all():
        rows = range(len(groups))
        series.append(Series(f"share of the {noun}", shares.catalogue[groups], rows, "dots", Look(INK, "|")))
    measured = MEASURES[shares.measure].format(noun=noun)
    return Figure(
        shares.measure,
        _title(block, shares),
        (_remark(shares) + _selection(block, shares, count) + left_out).strip(),
        Axis(measured, percent=True, from_zero=True),
        Axis(labels=[shortened(names.item_group_label(block, shares.names[group])) for group in groups]),
        series,
        row_values,
    )


def bars(values: np.ndarray, missed: np.ndarray, is_bounded: bool) -> list[Series]:
    """A bar for each of `values`. If the groups have bounds (`is_bounded`), those that `missed` stand out."""
    rows = np.arange(len(values))
    if not is_bounded:
        return [Series("", values, rows, "bars", Look(GREY))]
    kinds = [(status_in_words(False), missed, MISS_LOOK), (status_in_words(True), ~missed, Look(GOOD))]
    return [Series(name, values[mask], rows[mask], "bars", look) for name, mask, look in kinds if mask.any()]


def _bounds(shares: Shares, group: int) -> dict[str, float]:
    """The group's bounds by their names. A floor of 0 or a ceiling of 1 asks for nothing."""
    low, high = float(shares.low[group]), float(shares.high[group])
    if low == high > 0:
        return {"target": low}
    bounds = {"floor": low} if low > 0 else {}
    return bounds | {"cap": high} if high < 1 else bounds


def _bound_marks(shares: Shares, groups: Sequence[int]) -> list[Series]:
    """A line across the figure for a bound that all `groups` share, and else a mark in each one's row."""
    bounds, marks = [_bounds(shares, group) for group in groups], []
    for name in "target", "floor", "cap":
        by_row = {row: own[name] for row, own in enumerate(bounds) if name in own}
        values = list(by_row.values())
        if len(values) == len(groups) and len(set(values)) == 1:
            label = f"{name}: {bounds_in_words(values[0], values[0])}"
            marks.append(Series(label, values[:1], kind="guide", look=GUIDE_LOOK))
        elif values:
            marks.append(Series(name, values, list(by_row), "dots", Look(INK, "|")))
    return marks
