"""What the terminal shows of a report."""

from dataclasses import replace

from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.columns import headline
from recbole_fair.report.findings import findings, in_one_line
from recbole_fair.report.formats.terminal import MOST_LINES, Terminal
from recbole_fair.report.sections.click_costs import click_tables
from recbole_fair.report.sections.exposure import groups_table
from recbole_fair.report.sections.results import baseline_notes, mark_notes, results_table
from recbole_fair.report.sections.rules import costs_table, rules_table
from recbole_fair.report.sections.slices import misses_table
from recbole_fair.report.sections.trade_off import equal_fairness_table

MOST_GROUPS = 6


def print_overview(analyses: list[Analysis], terminal: Terminal) -> None:
    """Print a line for each of `analyses` to `terminal`, if there are several."""
    for place, analysis in enumerate(analyses if len(analyses) > 1 else []):
        gist = in_one_line(analysis, findings(analysis).answer)
        terminal.say(f"{names.title(analysis.block)}: {gist}", "bold", gap=place == 0)


def print_summary(analysis: Analysis, terminal: Terminal) -> None:
    """Print the answer of `analysis` to `terminal`, and then its headline tables."""
    comparison, block = analysis.comparison, analysis.block
    terminal.answer(names.title(block), findings(analysis).answer)
    # An audit is asked for its verdicts, and a comparison for its methods' numbers.
    parts = [_print_rules, _print_metrics] if block.kind == "audit" else [_print_metrics, _print_rules]
    for print_part in parts:
        print_part(analysis, terminal)
    shares = comparison.exposure
    # The answer has named the groups that miss a rule, and of two groups E_m tells all.
    is_told = shares and any(shares.has_groups_of(other) for other in comparison.rule_shares)
    if shares and not is_told and (len(shares.names) > 2 or not block.column("e_m")):
        terminal.table(groups_table(block, shares, MOST_GROUPS))


def _print_metrics(analysis: Analysis, terminal: Terminal) -> None:
    comparison, block = analysis.comparison, analysis.block
    if analysis.equal_fairness:
        terminal.table(equal_fairness_table(analysis.equal_fairness), most=None)
    for panel in headline(block.columns):
        terminal.table(results_table(comparison, panel.columns, panel.title, "terminal"), most=None)
    notes = [f"Means of {len(block.seeds)} seeds."] if len(block.seeds) > 1 else []
    if marks := mark_notes(comparison, "terminal"):
        notes += [f"Beyond the noise: {marks}.", *baseline_notes(comparison, "terminal")]
    if notes:
        terminal.say(" ".join(notes), "dim")
    for estimates in click_tables(block):
        terminal.table(estimates)


def _print_rules(analysis: Analysis, terminal: Terminal) -> None:
    comparison, block = analysis.comparison, analysis.block
    misses_only = len(block.rules) * len(block.entries) > MOST_LINES
    for table in filter(
        None, [rules_table(block, misses_only=misses_only), costs_table(comparison, who_pays=False)]
    ):
        terminal.table(replace(table, note=""))
    if missed_slices := misses_table(block, MOST_GROUPS):
        kept = [at for at, head in enumerate(missed_slices.headings) if "interval" not in head.text]
        terminal.table(missed_slices.with_columns(kept))
