"""The rules: whether each method meets them, what each costs, and the groups that they bound."""

from collections.abc import Sequence
from math import isnan

from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.entries import ORACLE_MARK
from recbole_fair.report.rule_costs import costs
from recbole_fair.report.sections import exposure
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import change, listed, number, p_value, places_for

LEAD = "A rule over many groups is judged by its worst."


def section(analysis: Analysis) -> Section:
    """The verdicts and the costs, and then each rule over many groups in detail."""
    comparison, block = analysis.comparison, analysis.block
    items: list[Item] = [*filter(None, [rules_table(block), costs_table(block)])]
    items.append(Folded("How sure these values are", _intervals(comparison)))
    with_lorenz = [comparison.exposure] if comparison.exposure else []
    for shares in comparison.rule_shares:
        is_new = not any(shares.has_groups_of(other) for other in with_lorenz)
        items += exposure.shown(block, shares, lorenz=is_new)
        if shares.measure == "exposure":
            with_lorenz.append(shares)
    return Section("rules", "Rules", items, LEAD)


def _intervals(comparison: Comparison) -> list[TextTable]:
    """The value of each rule's worst group with its interval, and whether the method changed it."""
    rows = []
    for (entry, label), estimate in comparison.rule_estimates.items():
        if not isnan(estimate.user_margin):
            test = estimate.against_base
            value = Cell(percent(estimate.mean), percent(estimate.user_margin))
            p = p_value(test.difference.adjusted_p) if test else ""
            rows.append([names.rule_in_words(comparison.block, label), entry.name, value, p])
    note = f"± is the {CONFIDENCE:.0%} interval over users, and p is corrected. Values are means over seeds."
    header = ["Rule", "Method", "Value", "p of the change"]
    return [TextTable("", header, rows, note, keys=2).without_empty_columns()] if rows else []


def verdicts_table(
    results: Sequence[RuleResult], methods: Sequence[str] = (), title: str = "Rules"
) -> TextTable:
    """A row for each of `results`, under `title`. `methods` names whose lists each is about."""
    rows, above = [], ""
    for result, method in zip(results, methods or [""] * len(results), strict=True):
        rule, above = ("" if result.rule == above else result.rule), result.rule
        worst = result.group if result.groups > 1 else ""
        rows.append([rule, method, worst, result.reached, verdict_cell(result)])
    header = ["Rule", "Method", "Worst group", "Value", "Verdict"]
    return TextTable(title, header, rows, keys=2).without_empty_columns()


def verdict_cell(result: RuleResult) -> Cell:
    """The status of `result`, in its colour."""
    return Cell(result.status, tone="good" if result.met else "bad")


def rules_table(block: ResultBlock, *, misses_only: bool = False) -> TextTable | None:
    """Each rule under each method of `block`, in its worst seed. None if there is nothing to show."""
    results, methods = [], []
    for label in block.rules:
        for entry in block.entries:
            if label in entry.rules and not (misses_only and entry.rules[label].met):
                results.append(
                    entry.rules[label].model_copy(update={"rule": names.rule_in_words(block, label)})
                )
                methods.append(f"{entry.name} [{ORACLE_MARK}]" if entry.oracle else entry.name)
    if not results:
        return None
    title = "Missed rules" if misses_only else "Rules"
    if len(block.seeds) > 1:
        title += ", each in its worst seed"
    return verdicts_table(results, methods if len(block.entries) > 1 else (), title)


def costs_table(block: ResultBlock) -> TextTable | None:
    """What adding each rule to all the others changes. None if that was not measured."""
    found, columns = costs(block), list(filter(None, [block.accuracy, block.column("c_kl")]))
    if not (found and columns):
        return None
    methods = list(dict.fromkeys(cost.entry.name for cost in found))
    rows = []
    for cost in found:
        row = [f"{cost.rule} ({cost.entry.name})" if len(methods) > 1 else cost.rule]
        for column in columns:
            without = cost.without(column)
            row += [number(without, places_for(block, column)), change(without, cost.with_all(column))]
        rows.append(row)
    return TextTable(
        f"What each rule costs {listed(methods)}",
        ["Rule", *(title for column in columns for title in (f"{column.title} without it", "Change"))],
        rows,
        "The change comes from adding the rule to all the others. The changes need not add up.",
    )
