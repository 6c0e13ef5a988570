"""The main tables: a row for each method, and a column for each metric."""

from collections.abc import Sequence
from math import isnan
from typing import Literal

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn, headline, panels
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.entries import ORACLE_MARK, Entry
from recbole_fair.report.sections.series import is_proposed
from recbole_fair.report.table import Cell, Heading, TextTable
from recbole_fair.report.words import number, places_for

Medium = Literal["page", "terminal", "markdown", "paper"]


def section(analysis: Analysis) -> Section:
    """The headline metrics. The others, and what each means, are folded."""
    comparison, block = analysis.comparison, analysis.block
    first = headline(block.columns)
    further = [panel for panel in panels(block.columns) if panel not in first]
    items: list[Item] = [
        *(results_table(comparison, panel.columns, panel.title, "page") for panel in first),
        legend(comparison),
        Folded("Further metrics", [results_table(comparison, p.columns, p.title, "page") for p in further]),
        Folded("What the columns mean", _definitions(block)),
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
    """The `columns` of every method, under `title`, without the legend.

    In a paper the status follows the name, to save a column. The terminal has no room for intervals. A
    column's title leaves the cut-off to the table's, unless `whole_titles` is set.
    """
    block = comparison.block
    has_status = medium != "paper" and any(entry.status for entry in block.entries)
    cells = [column_cells(comparison, column, margins=medium != "terminal") for column in columns]
    rows: list[list[str | Cell]] = []
    for place, entry in enumerate(block.entries):
        name = method_name(block, entry)
        # That a line below the rule met its target goes without saying.
        if medium == "paper" and entry.status and (entry.status != "met" or block.kind == "audit"):
            name += f" ({entry.status})"
        status = [Cell(entry.status, tone="good" if entry.complies else "bad")] if has_status else []
        rows.append([name, *status, *(column[place] for column in cells)])
    keys = ["Method", "Status"] if has_status else ["Method"]
    whole = whole_titles or len({column.short_title for column in columns}) < len(columns)
    headings = [_heading(column, whole, medium) for column in columns]
    first_held = next((place for place, entry in enumerate(block.entries) if entry.aims), 0)
    return TextTable(title, [*keys, *headings], rows, keys=len(keys), rule_above=first_held or None)


def _heading(column: ResultColumn, whole: bool, medium: Medium) -> Heading:
    title = column.title if whole else column.short_title
    return Heading(title + column.arrow if medium == "terminal" else f"{title} {column.arrow}".strip())


def method_name(block: ResultBlock, entry: Entry) -> str:
    """The name of `entry`, marked if it is proposed or lacks some seeds."""
    name = f"{entry.name} (proposed)" if is_proposed(block, entry) else entry.name
    if len(entry.rows) < len(block.seeds):
        name += f" [{len(entry.rows)} of {len(block.seeds)} seeds]"
    return name


def column_cells(comparison: Comparison, column: ResultColumn, *, margins: bool = True) -> list[Cell]:
    """The cell of each method in `column`, with its marks and, if `margins` is set, its interval."""
    block, cells = comparison.block, []
    places = places_for(block, column)
    for entry in block.entries:
        estimate = comparison.estimates.get((entry, column))
        if estimate is None:  # there were no per-user values to test
            cells.append(Cell(number(entry.mean(column), places)))
            continue
        marks = ""
        for test, (better, worse) in (estimate.against_base, "*°"), (estimate.against_baseline, "†‡"):
            if test and test.sign:
                marks += better if test.sign == column.direction else worse
        margin = estimate.seed_margin if len(block.seeds) > 1 else estimate.user_margin
        shown = number(margin, places) if margins and not isnan(margin) else ""
        cells.append(Cell(number(estimate.mean, places), shown, marks, estimate.best))
    return cells


def legend(comparison: Comparison, columns: Sequence[ResultColumn] = ()) -> str:
    """The protocol, and the meaning of all that the tables of `comparison`, or just `columns`, can show."""
    block = comparison.block
    several = len(block.seeds) > 1
    parts = [f"Protocol: {block.protocol}."]
    if several:
        parts.append(f"Means of {len(block.seeds)} seeds.")
    elif block.kind == "run":
        parts.append("One seed.")
    parts.append(f"± is the {CONFIDENCE:.0%} interval over {'seeds' if several else 'users'}.")
    parts += group_notes(block, columns)
    if marks := mark_notes(comparison):
        seeds = ", and most seeds agree" if several else ""
        parts.append(
            f"Marks: {marks} (paired tests over users, p ≤ {FALSE_DISCOVERY_RATE} after "
            f"Benjamini–Yekutieli's correction{seeds})."
        )
    if any(estimate.best for estimate in comparison.estimates.values()):
        has_sections = len({entry.aims for entry in block.entries}) > 1
        parts.append(f"Bold marks the best value{' in each section' if has_sections else ''}.")
    if len({entry.aims for entry in block.entries}) > 1:
        parts.append(f"The lower section is held to {block.demands}.")
    if any(entry.infeasible for entry in block.entries):
        parts.append("INFEASIBLE: the reranker could not satisfy its constraints.")
    if any(entry.oracle for entry in block.entries):
        parts.append(f"A method that {ORACLE_MARK} cannot be deployed and never counts as the best.")
    return " ".join(parts)


def mark_notes(comparison: Comparison) -> str:
    """What the marks mean that the tables of `comparison` can have. Empty if nothing was tested."""
    base, estimates = comparison.block.base, comparison.estimates.values()
    marks = []
    if base and any(estimate.against_base for estimate in estimates):
        untouched = base.name if base.kind == "run" else "the lists as scored"
        marks.append(f"* better and ° worse than {untouched}")
    if any(estimate.against_baseline for estimate in estimates):
        marks.append("† better and ‡ worse than the best baseline")
    return "; ".join(marks)


def group_notes(block: ResultBlock, columns: Sequence[ResultColumn] = ()) -> list[str]:
    """Which groups `columns` speak of: by default all columns that are shown."""
    notes, columns = [], columns or [column for column in block.columns if column.shown]
    if any(column.metric in ("e_m", "cov_m") for column in columns):
        notes.append(f"The minority group (m) is {names.item_group(block, block.minority)}.")
    facets, grouping = {column.facet for column in columns}, block.main_grouping
    if facets - {"", "worst"} and any(column.facet == "adv" for column in block.columns):
        advantaged = names.user_group(grouping, block.groupings[grouping][0])
        notes.append(f"Adv. are {advantaged}, and dis. the rest.")
    elif "uof" in facets:
        notes.append(f"UOF is the best group less the worst, by {names.user_grouping(grouping)}.")
    return notes


def _definitions(block: ResultBlock) -> list[TextTable]:
    shown = [column for column in block.columns if column.shown]
    meanings = {column.short_title: column.description for column in shown if column.description}
    return [TextTable("", ["Column", "Meaning"], list(meanings.items()))] if meanings else []
