"""Accuracy against fairness: the frontier, and the methods at equal fairness."""

from dataclasses import replace

from recbole_fair.measures.significance import FALSE_DISCOVERY_RATE
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.equal_fairness import EqualFairness, Level
from recbole_fair.report.figure import BASE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.frontier import Curve, Frontier
from recbole_fair.report.sections.series import curve_name, look_of
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import UNDEFINED, listed, number, places_for

LEAD = "Each method is run at several strengths, from nearly untouched lists to its fairest."
_BETTER = {1: ": higher is better", 0: "", -1: ": lower is better"}


def section(analysis: Analysis) -> Section:
    """The table at equal fairness, the frontier and, folded, its points."""
    frontier, items = analysis.frontier, list[Item]()
    if analysis.equal_fairness:
        items.append(equal_fairness_table(analysis.equal_fairness))
    if frontier:
        items += [_figure(frontier), Folded("Every point", [_points_table(frontier)])]
    # A frontier that was not asked for has few points and no tests, so its section starts folded.
    return Section("frontier", "Accuracy against fairness", items, LEAD, folded=not analysis.equal_fairness)


def equal_fairness_table(table: EqualFairness) -> TextTable:
    """A row for each method, and a column for each level of fairness."""
    frontier = table.frontier
    rows: list[list[str | Cell]] = [
        [
            curve_name(frontier.block, curve),
            *(_cell(table, level, curve) for level in table.levels),
            number(table.furthest(curve), table.places + 1),
        ]
        for curve in table.methods
    ]
    levels = [f"at {number(level.value, table.places)}" for level in table.levels]
    return TextTable(
        f"{frontier.accuracy.title} at equal {frontier.fairness.title}",
        ["Method", *levels, "Its fairest"],
        rows,
        _note(table),
        rule_above=len(rows) - 1 if table.ours else None,
    )


def _cell(table: EqualFairness, level: Level, curve: Curve) -> Cell:
    """The accuracy of `curve` at one `level` of fairness, with the mark of its test."""
    frontier, standing = table.frontier, level.standings.get(curve)
    if standing is None:
        return Cell(UNDEFINED)
    test, (better, worse) = standing.against_ours, "△▽"
    if curve is table.ours and (rival := table.best(level, baselines=True)):
        test, (better, worse) = level.standings[rival].against_ours, "‡†"
    marks = ""
    if test and test.sign:
        marks = better if test.sign == frontier.accuracy.direction else worse
    text = number(standing.accuracy, places_for(frontier.block, frontier.accuracy))
    if standing.strays:
        text += f" ({number(standing.fairness, table.places + 1)})"
    return Cell(text, marks=marks, best=len(level.standings) > 1 and curve is table.best(level))


def _note(table: EqualFairness) -> str:
    """The text under the table of equal fairness, which says how to read it."""
    frontier = table.frontier
    accuracy, fairness = (
        table.base.band(column).mean[0] for column in (frontier.accuracy, frontier.fairness)
    )
    standings = [one for level in table.levels for one in level.standings.values()]
    parts = [
        f"Each column is a level of {names.metric(frontier.block, frontier.fairness)}.",
        f"The untouched lists have {number(accuracy)}, at {number(fairness, table.places)}.",
        "A cell is interpolated between two settings of its method, which are chosen on validation data.",
    ]
    if frontier.n_seeds > 1:
        parts.append(f"Means of {frontier.n_seeds} seeds.")
    if len(standings) < len(table.levels) * len(table.methods):
        parts.append("A dash means that the method does not get that fair.")
    if any(one.strays for one in standings):
        parts.append(
            "In brackets: the fairness of lists that end up off the level. Unequal cells are not tested."
        )
    if table.ours and any(one.against_ours for one in standings):
        parts.append(
            f"△ better and ▽ worse than {table.ours.label}; † better and ‡ worse than the best baseline "
            f"(paired tests over users, corrected p ≤ {FALSE_DISCOVERY_RATE})."
        )
    levels_of: dict[str, list[str]] = {}
    for level in table.levels:
        if table.ours and (rival := table.best(level, baselines=True)):
            levels_of.setdefault(rival.name, []).append(number(level.value, table.places))
    if levels_of:
        rivals = (f"{name} at {listed(levels)}" for name, levels in levels_of.items())
        parts.append(f"The best baseline is {'; '.join(rivals)}.")
    return " ".join(parts)


def _figure(frontier: Frontier) -> Figure:
    """The frontier: accuracy against fairness, with a line for each method."""
    fairness, accuracy, lines = frontier.fairness, frontier.accuracy, []
    top_tier = max(map(frontier.tier, frontier.curves))
    for whole, look in _looks(frontier).items():
        curve = frontier.without_dominated(whole)
        x, y = curve.band(fairness), curve.band(accuracy)
        look = replace(look, bold=0 < top_tier == frontier.tier(curve))
        line = Series(
            curve_name(frontier.block, curve),
            x.mean,
            y.mean,
            look=look,
            notes=list(map(curve.setting, curve.settings)),
        )
        lines.append(replace(line, low=y.low, high=y.high, band=True) if frontier.n_seeds > 1 else line)
    caption = (
        "Each line follows one method from its least fair setting to its fairest. A setting is left out if "
        "another of the same method beats it on both axes."
    )
    if frontier.n_seeds > 1:
        caption += f" Bands span the {frontier.n_seeds} seeds."
    return Figure(
        "frontier",
        "What each step towards fairness costs",
        caption,
        Axis(names.capitalised(names.metric(frontier.block, fairness)) + _BETTER[fairness.direction]),
        Axis(accuracy.title + _BETTER[accuracy.direction]),
        lines,
    )


def _looks(frontier: Frontier) -> dict[Curve, Look]:
    """A curve looks like its method's row in the other figures. The base comes last, to be drawn on top."""
    block = frontier.block
    entries = {entry.steps: entry for entry in reversed(block.entries)}
    looks = {}
    for place, curve in enumerate(sorted(frontier.curves, key=frontier.is_base)):
        entry = entries.pop((curve.first.train, curve.first.rescore, curve.first.rerank), None)
        if frontier.is_base(curve):
            looks[curve] = BASE_LOOK
        else:
            looks[curve] = look_of(block, entry) if entry else Look.numbered(len(block.entries) + place)
    return looks


def _points_table(frontier: Frontier) -> TextTable:
    """The frontier's numbers, with a row for each method and setting."""
    columns = frontier.fairness, frontier.accuracy
    places = [places_for(frontier.block, column) for column in columns]
    rows = [
        [curve.label, curve.setting(value), *map(number, values, places)]
        for curve in frontier.curves
        for value, *values in zip(curve.settings, *(curve.band(c).mean for c in columns), strict=True)
    ]
    return TextTable("", ["Method", "Setting", *(column.title for column in columns)], rows)
