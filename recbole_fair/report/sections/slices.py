"""An audit's rules in each slice of the log: over time against their bounds, and which misses are real."""

from collections import defaultdict

import numpy as np

from recbole_fair.core.verdicts import bounds_in_words, status_in_words
from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.figure import BAD, GUIDE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.slices import (
    SlicedRule,
    distance,
    is_at_floor,
    slice_name,
    sliced_rules,
    slices_noun,
    time_column,
    value_and_interval,
)
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import listed, number, shortened
from recbole_fair.results.log import LogFindings, LogSlice, RuleInSlice

ANCHOR = "slices"
MOST_LINES, MOST_BANDS, MOST_ROWS, MOST_DATES, MOST_MISSES, MOST_LISTED = 5, 2, 15, 6, 20, 2000
LEAD = (
    "Among many {slices}, some miss a rule by chance. A miss is beyond the noise if it is too large for "
    "that. The audit's verdict is about the whole log, and does not depend on single {slices}."
)
_INTERVAL = f"{CONFIDENCE:.0%} interval"
_Judged = list[tuple[LogSlice, RuleInSlice]]


def section(analysis: Analysis) -> Section:
    """A figure for each rule and a table of the misses, or without slices only each rule's interval."""
    block, log = analysis.block, analysis.block.results.log
    if log is None:
        return Section(ANCHOR, "", [])
    rules = sliced_rules(block)
    if not log.slices:
        return Section(
            ANCHOR, "How sure the verdicts are", [_whole_table(rules)] if rules else [], folded=True
        )
    items: list[Item] = [_figure(log, rule, place) for place, rule in enumerate(rules) if rule.slices]
    items += filter(None, [misses_table(block, MOST_MISSES)])
    if not rules:
        return Section(ANCHOR, f"By {listed(log.by)}", [_sizes_table(log)], "Give a rule to judge in each.")
    items += [
        Folded("The whole log", [_whole_table(rules)]),
        Folded("Every slice", [_sizes_table(log)], False),
    ]
    every = [(rule, *judged) for rule in rules for judged in rule.slices]
    items.append(Folded("Every rule in every slice", [_table(block, "", every, MOST_LISTED)], printed=False))
    return Section(ANCHOR, f"By {listed(log.by)}", items, LEAD.format(slices=slices_noun(log)))


def misses_table(block: ResultBlock, most: int) -> TextTable | None:
    """Up to `most` of the slices that miss a rule, those beyond the noise first. None if none does."""
    missed = [(rule, *judged) for rule in sliced_rules(block) for judged in rule.missed]
    # Each rule's worst miss comes before any rule's second.
    places = [place for rule in sliced_rules(block) for place in range(len(rule.missed))]
    order = sorted(range(len(missed)), key=lambda at: (not missed[at][2].beyond_noise, places[at]))
    in_order = [missed[at] for at in (*sorted(order[:most]), *order[most:])]
    if not missed:
        return None
    assert block.results.log is not None
    title = f"{names.capitalised(slices_noun(block.results.log))} that miss a rule"
    return _table(block, title, in_order, most)


def _verdict_cell(rule: RuleInSlice) -> Cell:
    if rule.verdict.met:
        return Cell(status_in_words(True), tone="good")
    if rule.beyond_noise:
        return Cell(f"{status_in_words(False)}, beyond the noise", tone="bad")
    # The interval is not corrected for the number of tests, so it may leave out the bound all the same.
    leaves_out_bound = rule.high < rule.verdict.low or rule.low > rule.verdict.high
    return Cell(
        f"{status_in_words(False)}, within the noise{' of so many tests' if leaves_out_bound else ''}"
    )


def _whole_table(rules: list[SlicedRule]) -> TextTable:
    """Each rule's value, interval and verdict over the whole log."""
    rows: list[list[str | Cell]] = [
        [rule.label, *value_and_interval(rule.whole), _verdict_cell(rule.whole)] for rule in rules
    ]
    note = "The interval is over users. A rule is missed whether or not its miss is beyond the noise."
    return TextTable("", ["Rule", "Value", _INTERVAL, "Verdict"], rows, note)


def _table(
    block: ResultBlock, title: str, lines: list[tuple[SlicedRule, LogSlice, RuleInSlice]], most: int
) -> TextTable:
    """The first `most` of `lines`, each of which is one rule in one slice."""
    log = block.results.log
    rows: list[list[str | Cell]] = []
    assert log is not None
    for rule, one, judged in lines[:most]:
        groups = [shortened(names.rule_in_words(block, group), 24) for group in judged.missed_by[:3]]
        if (others := judged.verdict.groups_missed - len(groups)) > 0:
            groups.append(f"{others:,} more")
        missed_by = listed(groups) if groups and judged.verdict.groups > 1 else ""
        values = value_and_interval(judged)
        rows.append([rule.label, shortened(slice_name(log, one)), *values, _verdict_cell(judged), missed_by])
    header = ["Rule", names.capitalised(", ".join(log.by)), "Value", _INTERVAL, "Verdict", "Missed by"]
    note = f"These are {most:,} of {len(lines):,}. slices.csv has all." if len(lines) > most else ""
    lookup = "Look up a slice or a rule" if len(rows) > MOST_MISSES else ""
    return TextTable(title, header, rows, note, keys=2, lookup=lookup).without_empty_columns()


def _sizes_table(log: LogFindings) -> TextTable:
    """Each slice's lists and clicks."""
    rows: list[list[str | Cell]] = []
    for one in log.slices[:MOST_LISTED]:
        margin = number(one.clicks_margin, 4) if one.clicks_margin else ""
        clicks = Cell("") if one.clicks is None else Cell(number(one.clicks, 4), margin)
        rows.append([shortened(slice_name(log, one)), f"{one.lists:,}", clicks])
    header = [names.capitalised(", ".join(log.by)), "Lists", "Clicks per list"]
    note = "slices.csv has all." if len(log.slices) > MOST_LISTED else ""
    lookup = "Look up a slice" if len(rows) > MOST_MISSES else ""
    return TextTable("", header, rows, note, lookup=lookup).without_empty_columns()


def _figure(log: LogFindings, rule: SlicedRule, place: int) -> Figure:
    """The rule in each slice: over time if a column is one of dates, and otherwise a row for each."""
    verdict, time = rule.whole.verdict, time_column(log)
    bounds = {(judged.verdict.low, judged.verdict.high) for _, judged in rule.slices}
    quantity = {"coverage": "Share of the items shown", "list": "Share of the lists that break it"}
    title = quantity.get(verdict.on, "Share of the exposure")
    guides = sorted({bound for bound in min(bounds) if 0 < bound < 1} or {min(bounds)[0]})
    if len(bounds) > 1:
        title, guides = "Distance outside the bound", [0.0]
    axis = Axis(title, percent=True)
    caption = f"Each value comes with its {_INTERVAL}."
    if verdict.per_list is None and verdict.groups > 1:
        caption += f" It is the worst group's, and that group may differ between {slices_noun(log)}."
    if time is None:
        return _figure_in_rows(log, rule, f"slices-{place + 1}", axis, guides, caption)
    return _figure_over_time(log, rule, f"slices-{place + 1}", axis, guides, caption)


def _bound_name(rule: SlicedRule) -> str:
    """What the legend calls the line of the bound, such as "at least 20%"."""
    (low, high), *others = {(judged.verdict.low, judged.verdict.high) for _, judged in rule.slices}
    return "the bound" if others else f"allowed: {bounds_in_words(low, high)}"


def _points(rule: SlicedRule, judged: _Judged) -> np.ndarray:
    """(3, slices): the value and the ends of its interval. If the bounds differ, as distances from them."""
    points = np.array([(one.verdict.value, one.low, one.high) for _, one in judged]).reshape(-1, 3)
    if len({(one.verdict.low, one.verdict.high) for _, one in rule.slices}) > 1:
        signs = np.array([-1 if is_at_floor(one) else 1 for _, one in judged])
        distances = np.array([distance(one) for _, one in judged])
        points = distances[:, None] + signs[:, None] * (points - points[:, :1])
        points[:, 1:].sort(axis=1)
    return points.T


def _figure_over_time(
    log: LogFindings, rule: SlicedRule, name: str, axis: Axis, guides: list[float], caption: str
) -> Figure:
    """The value of `rule` by date, with a line for each of the worst combinations of the other columns."""
    time = time_column(log)
    assert time is not None
    dates = {date: at for at, date in enumerate(sorted({one.values[time] for one in log.slices}))}
    lines: dict[str, _Judged] = defaultdict(list)
    for one, judged in rule.slices:
        lines[", ".join(value for at, value in enumerate(one.values) if at != time)].append((one, judged))
    worst = sorted(lines, key=lambda line: max((bool(j.beyond_noise), distance(j)) for _, j in lines[line]))
    drawn = sorted(worst[-MOST_LINES:])
    if len(drawn) < len(lines):
        caption += f" The {len(drawn)} worst of {len(lines):,} lines are drawn."

    series = []
    for place, line in enumerate(drawn):
        x = [dates[one.values[time]] for one, _ in lines[line]]
        y, low, high = _points(rule, lines[line])
        look = Look.numbered(place)
        series.append(
            Series(shortened(line, 30), x, y, look=look, low=low, high=high, band=len(drawn) <= MOST_BANDS)
        )
    series.append(Series(_bound_name(rule), y=guides, kind="guide", look=GUIDE_LOOK))
    if real := [pair for line in drawn for pair in lines[line] if pair[1].beyond_noise]:
        x = [dates[one.values[time]] for one, _ in real]
        series.append(Series("missed, beyond the noise", x, _points(rule, real)[0], "dots", Look(BAD, "x")))
    along = Axis(names.capitalised(log.by[time]), list(dates), every=-(-len(dates) // MOST_DATES))
    return Figure(name, f"“{rule.label}”, by {log.by[time]}", caption, along, axis, series)


def _figure_in_rows(
    log: LogFindings, rule: SlicedRule, name: str, axis: Axis, guides: list[float], caption: str
) -> Figure:
    """The value of `rule` in its worst slices, as a row for each with a dot and its interval."""
    judged = sorted(rule.slices, key=lambda pair: (not pair[1].beyond_noise, -distance(pair[1])))[:MOST_ROWS]
    if len(judged) < len(rule.slices):
        caption += f" The {len(judged)} worst of {len(rule.slices):,} slices are drawn."
    x, low, high = _points(rule, judged)
    is_real, rows, series = np.array([one.beyond_noise > 0 for _, one in judged]), np.arange(len(judged)), []
    for label, chosen, look in (
        ("", ~is_real, Look.numbered(0)),
        ("missed, beyond the noise", is_real, Look(BAD, "x")),
    ):
        if chosen.any():
            series.append(Series(label, x[chosen], rows[chosen], "dots", look, low[chosen], high[chosen]))
    series.append(Series(_bound_name(rule), x=guides, kind="guide", look=GUIDE_LOOK))
    down = Axis(labels=[shortened(slice_name(log, one)) for one, _ in judged])
    values = [value_and_interval(one)[0] for _, one in judged]
    title = f"“{rule.label}”, by {listed(log.by)}"
    return Figure(name, title, caption, axis, down, series, values)
