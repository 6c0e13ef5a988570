"""The main tables: a row for each method, and a column for each metric."""

from collections.abc import Sequence
from math import isnan
from typing import Literal

import numpy as np

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn, headline, panels
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.document import Folded, Item, Note, Section
from recbole_fair.report.entries import ORACLE_MARK, Entry
from recbole_fair.report.figure import BAD, GOOD, GREY, GUIDE_LOOK, INK, Axis, Figure, Look, Series
from recbole_fair.report.sections.series import is_proposed, series_name
from recbole_fair.report.table import Cell, Heading, TextTable
from recbole_fair.report.words import change, interval, noise, number, places_for

Medium = Literal["page", "terminal", "markdown", "paper"]
MOST_BASELINES_NAMED = 3  # in a legend
_SCREENS = "page", "terminal"


def section(analysis: Analysis) -> Section:
    """The headline metrics, with a figure of accuracy. The others, and what each means, are folded."""
    comparison, block = analysis.comparison, analysis.block
    first = headline(block.columns)
    further = [panel for panel in panels(block.columns) if panel not in first]
    items: list[Item] = [
        *_accuracy_figure(comparison),
        *(results_table(comparison, panel.columns, panel.title, "page") for panel in first),
        Note(legend(comparison, "page")),
        Folded("What the columns mean", _definitions(block)),
        Folded("Further metrics", [results_table(comparison, p.columns, p.title, "page") for p in further]),
        Folded("Against the best baseline", _baselines_table(comparison)),
    ]
    return Section("results", "Results", items)


def results_table(
    comparison: Comparison,
    columns: Sequence[ResultColumn],
    title: str,
    medium: Medium,
    *,
    whole_titles: bool = False,
) -> TextTable:
    """The `columns` of every method of `comparison`, under `title` and without the legend.

    In a paper the status follows the name, to save a column. The terminal has no room for intervals. On a
    screen, a single set of lists has a row for each metric. A column's title leaves the cut-off to the
    table's, unless `whole_titles` is set.
    """
    block = comparison.block
    whole = whole_titles or len({column.short_title for column in columns}) < len(columns)
    headings = [_heading(block, column, whole, medium) for column in columns]
    cells = [column_cells(comparison, column, medium) for column in columns]
    if medium in _SCREENS and len(block.entries) == 1:
        metrics = zip(headings, cells, strict=True)
        by_metric: list[list[str | Cell]] = [
            [heading.plain, heading.text, value] for heading, (value,) in metrics
        ]
        return TextTable(title, ["Metric", "Symbol", "Value"], by_metric).without_empty_columns()

    # On a screen the table above has given the status already.
    repeats_status = medium in _SCREENS and any(column.facet for column in columns)
    has_status = medium != "paper" and not repeats_status and any(entry.status for entry in block.entries)
    rows: list[list[str | Cell]] = []
    for place, entry in enumerate(block.entries):
        name = method_name(block, entry)
        if repeats_status and entry.warnings:
            name += f" [{', '.join(entry.warnings)}]"
        # In a paper, only an audit says "met". Elsewhere a row's place below the dividing line says it.
        if medium == "paper" and entry.status and (entry.status != "met" or block.kind == "audit"):
            name += f" ({entry.status})"
        status = [_status_cell(entry)] if has_status else []
        rows.append([name, *status, *(column[place] for column in cells)])
    keys = ["Method", "Status"] if has_status else ["Method"]
    first_held = next((place for place, entry in enumerate(block.entries) if entry.aims), 0)
    return TextTable(title, [*keys, *headings], rows, keys=len(keys), rule_above=first_held or None)


def _status_cell(entry: Entry) -> Cell:
    """A miss is no fault in a method that does not aim, so it is not coloured."""
    if entry.complies:
        return Cell(entry.status, tone="good")
    return Cell(entry.status, tone="bad" if entry.warnings else "")


def _heading(block: ResultBlock, column: ResultColumn, whole: bool, medium: Medium) -> Heading:
    """The heading of `column`: its symbol with an arrow, and its name in plain words."""
    title = column.title if whole else column.short_title
    symbol = title + column.arrow if medium == "terminal" else f"{title} {column.arrow}".strip()
    return Heading(symbol, names.plain_heading(block, column, short=medium == "terminal"))


def method_name(block: ResultBlock, entry: Entry) -> str:
    """The name of `entry`, marked if it is proposed or lacks some seeds."""
    name = f"{entry.name} (proposed)" if is_proposed(block, entry) else entry.name
    if len(entry.rows) < len(block.seeds):
        name += f" [{len(entry.rows)} of {len(block.seeds)} seeds]"
    return name


def column_cells(comparison: Comparison, column: ResultColumn, medium: Medium = "paper") -> list[Cell]:
    """Each method's cell in `column` of `comparison`, with the marks and interval that `medium` has."""
    block, cells = comparison.block, []
    places = places_for(block, column)
    for entry in block.entries:
        estimate = comparison.estimates.get((entry, column))
        if estimate is None:  # there were no per-user values to test
            cells.append(Cell(number(entry.mean(column), places)))
            continue
        marks, baseline = "", estimate.against_baseline if _marks_baseline(block, entry, medium) else None
        for test, (better, worse) in (estimate.against_base, "*°"), (baseline, "†‡"):
            if test and test.sign:
                marks += better if test.sign == column.direction else worse
        margin = estimate.seed_margin if len(block.seeds) > 1 else estimate.user_margin
        shown = number(margin, places) if medium != "terminal" and not isnan(margin) else ""
        cells.append(Cell(number(estimate.mean, places), shown, marks, estimate.best))
    return cells


def _marks_baseline(block: ResultBlock, entry: Entry, medium: Medium) -> bool:
    """A screen has two kinds of mark, and two more for a proposed method. The other tests are folded away."""
    return medium not in _SCREENS or is_proposed(block, entry)


def legend(comparison: Comparison, medium: Medium, columns: Sequence[ResultColumn] = ()) -> str:
    """The protocol, and the meaning of all that the tables, or just `columns`, can show in `medium`."""
    block = comparison.block
    several = len(block.seeds) > 1
    parts = [f"Protocol: {block.protocol}."]
    if several:
        parts.append(f"Means of {len(block.seeds)} seeds.")
    elif block.kind == "run":
        parts.append("One seed.")
    parts.append(f"± is the {CONFIDENCE:.0%} interval over {'seeds' if several else 'users'}.")
    parts += group_notes(block, columns) if medium != "page" else []
    if marks := mark_notes(comparison, medium):
        seeds = ", and most seeds agree" if several else ""
        parts.append(
            f"Marks: {marks} (paired tests over users, p ≤ {FALSE_DISCOVERY_RATE} after "
            f"Benjamini–Yekutieli's correction{seeds})."
        )
    if not columns or block.accuracy in columns:
        parts += baseline_notes(comparison, medium)
    if any(estimate.best for estimate in comparison.estimates.values()):
        has_sections = len({entry.aims for entry in block.entries}) > 1
        parts.append(f"Bold marks the best value{' on each side of the line' if has_sections else ''}.")
    if len({entry.aims for entry in block.entries}) > 1:
        parts.append(f"The methods below the line aim at {block.demands}.")
    if any(entry.infeasible for entry in block.entries):
        parts.append("INFEASIBLE: the reranker could not satisfy its constraints.")
    if any(entry.oracle for entry in block.entries):
        parts.append(f"A method that {ORACLE_MARK} cannot be deployed and never counts as the best.")
    return " ".join(parts)


def mark_notes(comparison: Comparison, medium: Medium) -> str:
    """What the marks mean that the tables of `comparison` have in `medium`. Empty if nothing was tested."""
    base, estimates = comparison.block.base, comparison.estimates.values()
    marks = []
    if base and any(estimate.against_base for estimate in estimates):
        untouched = base.name if base.kind == "run" else "the lists as scored"
        marks.append(f"* better and ° worse than {untouched}")
    marked = (
        one
        for (entry, _), one in comparison.estimates.items()
        if _marks_baseline(comparison.block, entry, medium)
    )
    if any(estimate.against_baseline for estimate in marked):
        marks.append("† better and ‡ worse than the best baseline")
    return "; ".join(marks)


def baseline_notes(comparison: Comparison, medium: Medium) -> list[str]:
    """Names the best baseline in accuracy: of the proposed methods, or else of a few that `medium` marks."""
    block, accuracy = comparison.block, comparison.block.accuracy
    rivals = {
        entry: estimate.against_baseline.other
        for (entry, column), estimate in comparison.estimates.items()
        if column is accuracy and estimate.against_baseline and _marks_baseline(block, entry, medium)
    }
    told = [entry for entry in rivals if is_proposed(block, entry)] or list(rivals)
    if not (accuracy and 0 < len(told) <= MOST_BASELINES_NAMED):
        return []
    pairs = "; ".join(f"“{rivals[entry].name}” for “{entry.name}”" for entry in told)
    return [f"The best baseline in {accuracy.title} is {pairs}."]


def group_notes(block: ResultBlock, columns: Sequence[ResultColumn] = ()) -> list[str]:
    """Which groups `columns` speak of: by default all columns that are shown."""
    notes, columns = [], columns or [column for column in block.columns if column.shown]
    if any(column.metric in ("e_m", "cov_m") for column in columns):
        notes.append(f"The minority, m, is {names.item_group(block, block.minority)}.")
    facets, grouping = {column.facet for column in columns}, block.main_grouping
    if facets - {"", "worst"} and any(column.facet == "adv" for column in block.columns):
        advantaged = names.user_group(grouping, block.groupings[grouping][0])
        notes.append(f"The advantaged (adv.) are {advantaged}, and dis. are the rest.")
    elif "uof" in facets:
        notes.append(f"UOF is the best group less the worst, by {names.user_grouping(grouping)}.")
    return notes


def _definitions(block: ResultBlock) -> list[Item]:
    """A table that says what each column means. Empty if no column has a description."""
    rows = {
        column.short_title: [column.short_title, names.plain_heading(block, column), column.description]
        for column in block.columns
        if column.shown and column.description
    }
    if not rows:
        return []
    note = " ".join(["↑ means that higher is better, and ↓ that lower is.", *group_notes(block)])
    return [TextTable("", ["Symbol", "Column", "Meaning"], list(rows.values()), note).without_empty_columns()]


def _baselines_table(comparison: Comparison) -> list[TextTable]:
    """Each method's accuracy against that of its best baseline, which is named."""
    accuracy, rows = comparison.block.accuracy, []
    for (entry, column), estimate in comparison.estimates.items():
        if column is accuracy and (test := estimate.against_baseline):
            theirs = test.other.mean(column)
            sizes = [change(theirs, estimate.mean), interval(theirs, test.difference), noise(test.difference)]
            rows.append([series_name(comparison.block, entry), test.other.name, *sizes])
    if not (rows and accuracy):
        return []
    header = [
        "Method",
        "Its best baseline",
        f"Difference in {accuracy.title}",
        f"{CONFIDENCE:.0%} interval",
        "Verdict",
    ]
    return [TextTable("", header, rows, "significance.csv has these tests for every metric.")]


def _accuracy_figure(comparison: Comparison) -> list[Figure]:
    """Each method's accuracy as a change from the base's, with the interval of that paired difference."""
    block, accuracy, base = comparison.block, comparison.block.accuracy, comparison.block.base
    if not (accuracy and base and (start := base.mean(accuracy)) > 0 and comparison.estimates):
        return []
    tests = {entry: comparison.estimates[entry, accuracy].against_base for entry in block.entries}
    entries = [entry for entry, test in tests.items() if test]
    if not entries:
        return []
    changes = np.array([entry.mean(accuracy) / start - 1 for entry in entries])
    margins = np.array([test.difference.margin / start for test in tests.values() if test])
    kinds = [_kind_of_dot(block, entry) for entry in entries]
    dots = []
    for name, look in dict.fromkeys(kinds):
        rows = np.flatnonzero([kind == (name, look) for kind in kinds])
        low, high = (changes - margins)[rows], (changes + margins)[rows]
        dots.append(Series(name, changes[rows], rows, "dots", look, low, high))
    figure = Figure(
        "accuracy",
        f"Accuracy against {base.name if block.kind == 'run' else 'the lists as scored'}",
        f"The lines are {CONFIDENCE:.0%} intervals over users.",
        Axis(f"Change in {accuracy.title}", percent=True),
        Axis(labels=[series_name(block, entry) for entry in entries]),
        [*dots, Series("", [0], kind="guide", look=GUIDE_LOOK)],
        [change(start, entry.mean(accuracy)) for entry in entries],
    )
    return [figure]


def _kind_of_dot(block: ResultBlock, entry: Entry) -> tuple[str, Look]:
    """The entry in the legend, and the look."""
    if not block.demands:
        return "", Look(INK, "o")
    if entry.complies:
        return f"meets {block.demands}", Look(GOOD, "o")
    if entry.oracle or entry.infeasible:
        return "cannot be used", Look(BAD, "X")
    return f"does not meet {block.demands}", Look(GREY, "s")
