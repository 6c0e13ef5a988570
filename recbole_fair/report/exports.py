"""Which tables go into table.md and table.tex."""

import re
from collections.abc import Sequence
from dataclasses import replace

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import Panel, ResultColumn, headline, named, panels
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.formats import markdown
from recbole_fair.report.sections.results import legend, results_table
from recbole_fair.report.sections.rules import costs_table, rules_table
from recbole_fair.report.sections.trade_off import equal_fairness_table
from recbole_fair.report.sections.user_groups import gap_table
from recbole_fair.report.table import TextTable


def results_in_markdown(comparison: Comparison, tables: Sequence[Sequence[ResultColumn]]) -> str:
    """A title, a table for each list of columns in `tables`, and the legend."""
    title = f"**{markdown.escape(f'Results: {comparison.block.title}')}**"
    grids = [
        markdown.as_markdown(results_table(comparison, columns, "", "markdown", whole_titles=True))
        for columns in tables
    ]
    return "\n\n".join([title, *grids, markdown.escape(legend(comparison, "markdown"))])


def all_in_markdown(analysis: Analysis) -> str:
    """Every metric that was asked for, and the tables of equal fairness, of the rules and of the gaps."""
    comparison, block = analysis.comparison, analysis.block
    further = [
        equal_fairness_table(analysis.equal_fairness) if analysis.equal_fairness else None,
        rules_table(block),
        costs_table(comparison),
        *(gap_table(block, breakdown) for breakdown in comparison.leading),
    ]
    main = results_in_markdown(comparison, [panel.columns for panel in panels(block.columns)])
    return "\n\n".join([main, *map(markdown.as_markdown, filter(None, further))])


def tables_for_a_paper(analysis: Analysis, metrics: Sequence[str]) -> list[TextTable]:
    """One table of the `metrics`, or else one for each headline panel; then that of equal fairness."""
    comparison, block, tables = analysis.comparison, analysis.block, []
    chosen = list(dict.fromkeys(column for name in metrics for column in named(block.columns, name)))
    target = f" (target: {block.target})" if block.target else ""
    for panel in [Panel("Results", chosen)] if chosen else headline(block.columns):
        title = f"{panel.title}: {block.subject}{target}"
        table = results_table(comparison, panel.columns, title, "paper", whole_titles=bool(chosen))
        kind = "users" if panel.by_user_group and not chosen else "results"
        tables.append(
            replace(table, note=legend(comparison, "paper", panel.columns), label=_label(kind, block))
        )
    if analysis.equal_fairness:
        table = equal_fairness_table(analysis.equal_fairness)
        table = table.with_columns(range(len(table.header) - 1))  # without the last, it fits one column
        tables.append(
            replace(table, title=f"{table.title}: {block.subject}", label=_label("frontier", block))
        )
    return tables


def _label(kind: str, block: ResultBlock) -> str:
    return f"{kind}-" + re.sub(r"[^a-z0-9]+", "-", f"{block.model}-{block.dataset}".lower()).strip("-")
