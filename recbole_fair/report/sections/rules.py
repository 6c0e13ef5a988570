"""The rules: whether each method meets them, what each costs, and the groups that they bound."""

from collections.abc import Sequence
from math import isnan

import numpy as np

from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.report import names, rule_costs
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.click_costs import by_method
from recbole_fair.report.comparison import Comparison, activity_metric
from recbole_fair.report.document import Folded, Item, Note, Section
from recbole_fair.report.entries import ORACLE_MARK
from recbole_fair.report.figure import GUIDE_LOOK, INK, Axis, Figure, Look, Series
from recbole_fair.report.rule_costs import RuleCost
from recbole_fair.report.sections import exposure
from recbole_fair.report.table import Cell, Heading, TextTable
from recbole_fair.report.who_pays import lost_most
from recbole_fair.report.words import change, interval, listed, noise, number, p_value, places_for

LEAD = "A rule for many groups is met only if every group meets it. The value shown is the worst group's."
MOST_IN_DETAIL = 4


def section(analysis: Analysis) -> Section:
    """The verdicts and the costs, and then a few rules over many groups in detail, the missed ones first."""
    comparison, block = analysis.comparison, analysis.block
    items: list[Item] = [
        *_costs_figure(comparison),
        *filter(None, [rules_table(block), costs_table(comparison)]),
    ]
    wide = sorted(comparison.rule_shares, key=lambda shares: not shares.missed[shares.first].any())
    if len(block.entries) == 1 and block.rules and not (wide and wide[0].missed[wide[0].first].any()):
        items.insert(0, _verdicts_figure(block))
    in_detail: list[Item] = []
    with_lorenz = [comparison.exposure] if comparison.exposure else []
    for shares in wide[:MOST_IN_DETAIL]:
        is_new = not any(shares.has_groups_of(other) for other in with_lorenz)
        in_detail += exposure.shown(block, shares, lorenz=is_new)
        if shares.measure == "exposure":
            with_lorenz.append(shares)
    # The figures come first and together, since the page sets them two in a row.
    items += sorted(in_detail, key=lambda item: not isinstance(item, Figure))
    if block.results.log is None:  # an audit's intervals stand with its slices
        items.append(Folded("How sure these values are", _intervals(comparison)))
    if len(wide) > MOST_IN_DETAIL:
        items.append(Note("groups.csv has every group under every rule."))
    return Section("rules", "Rules", items, LEAD if wide else "")


def _intervals(comparison: Comparison) -> list[TextTable]:
    """The value of each rule's worst group with its interval, and whether the method changed it."""
    rows: list[list[str | Cell]] = []
    for (entry, label), estimate in comparison.rule_estimates.items():
        if not isnan(estimate.user_margin):
            test = estimate.against_base
            low, high = max(estimate.mean - estimate.user_margin, 0), estimate.mean + estimate.user_margin
            values = [percent(estimate.mean), f"{percent(low)} to {percent(high)}"]
            p = p_value(test.difference.adjusted_p) if test else ""
            rows.append([names.rule_in_words(comparison.block, label), entry.name, *values, p])
    note = "The interval is over users, and p is corrected for the number of tests."
    if len(comparison.block.seeds) > 1:
        note += " Values are means over seeds."
    header = ["Rule", "Method", "Value", f"{CONFIDENCE:.0%} interval", "p of the change"]
    return [TextTable("", header, rows, note, keys=2).without_empty_columns()] if rows else []


def verdicts_table(
    results: Sequence[RuleResult], methods: Sequence[str] = (), title: str = "Rules"
) -> TextTable:
    """A row for each of `results`, under `title`. `methods` names whose lists each is about."""
    rows: list[list[str | Cell]] = []
    above = ""
    for result, method in zip(results, methods or [""] * len(results), strict=True):
        rule, above = ("" if result.rule == above else result.rule), result.rule
        rows.append([rule, method, _worst(result), result.reached, verdict_cell(result), result.on_held_out])
    header = ["Rule", "Method", "Worst group", "Value", "Verdict", "Lost on held-out data"]
    return TextTable(title, header, rows, keys=2).without_empty_columns()


def _worst(result: RuleResult) -> str:
    """The worst group and segment of `result`, as far as there is a choice."""
    if result.per_list is not None and result.met:
        return ""
    if result.groups > 1:
        return result.where
    return "" if result.segment is None else f"{result.by} is {result.segment}"


def verdict_cell(result: RuleResult) -> Cell:
    """The status of `result`, in its colour."""
    return Cell(result.status, tone="good" if result.met else "bad")


def rules_table(block: ResultBlock, *, misses_only: bool = False) -> TextTable | None:
    """Each rule under each method of `block`, in its worst seed. None if there is nothing to show.

    With `misses_only`, the rules that are met are left out.
    """
    results, methods = [], []
    for label in block.rules:
        for entry in block.entries:
            if label in entry.rules and not (misses_only and entry.rules[label].met):
                results.append(names.in_words(block, entry.rules[label]))
                methods.append(f"{entry.name} [{ORACLE_MARK}]" if entry.oracle else entry.name)
    if not results:
        return None
    title = "Missed rules" if misses_only else "Rules"
    if len(block.seeds) > 1:
        title += ", each in its worst seed"
    return verdicts_table(results, methods if len(block.entries) > 1 else (), title)


def costs_table(comparison: Comparison, *, who_pays: bool = True) -> TextTable | None:
    """What adding each rule to all the others changes and, if asked, `who_pays`. None if not measured."""
    block, costs = comparison.block, comparison.rule_costs or rule_costs.costs(comparison.block)
    columns = list(filter(None, [block.accuracy, block.column("c_kl")]))
    is_told_in_clicks = by_method(block) and not block.accuracy
    if is_told_in_clicks or not (costs and columns):
        return None
    main, rows = columns[0], []
    for cost in costs:
        without = cost.without(main)
        row = [_cost_name(block, cost, costs), number(without, places_for(block, main))]
        row += [change(without, cost.with_all(main)), interval(without, cost.change)]
        row.append(_who_pays(cost) if who_pays else "")
        rows.append([*row, *(change(cost.without(column), cost.with_all(column)) for column in columns[1:])])
    by_users = activity_metric(block) or main
    header: list[str | Heading] = [
        "Rule",
        Heading(main.title, f"{names.plain_heading(block, main)} without it"),
        "Change",
        f"{CONFIDENCE:.0%} interval",
        Heading(by_users.title, "Who loses most"),
        *(Heading(one.title, f"Change in {names.plain_heading(block, one).lower()}") for one in columns[1:]),
    ]
    methods = listed(dict.fromkeys(cost.entry.name for cost in costs))
    title = f"What each rule {'costs' if block.accuracy else 'changes'} under {methods}"
    note = "A change comes from adding the rule to all the others, so the changes need not add up."
    return TextTable(title, header, rows, note).without_empty_columns()


def _cost_name(block: ResultBlock, cost: RuleCost, costs: Sequence[RuleCost]) -> str:
    """The rule of `cost`, followed by its method if the `costs` are of several."""
    rule = names.rule_in_words(block, cost.rule)
    return rule if all(other.entry is cost.entry for other in costs) else f"{rule} ({cost.entry.name})"


def _who_pays(cost: RuleCost) -> str:
    """The group of users with the largest loss, of those whose loss is beyond the noise if there are any."""
    clear = [one for one in cost.by_user_group if one.change.sign < 0]
    if not (worst := lost_most(clear or cost.by_user_group)):
        return ""
    if (one := worst[0]).relative >= 0:
        return "no group"
    loss = change(one.before, one.before + one.change.mean)
    return f"{names.user_group(one.grouping, one.group)} ({loss}, {noise(one.change)})"


def _costs_figure(comparison: Comparison) -> list[Figure]:
    """Each rule's cost with its interval. Empty unless the costs of several rules were tested."""
    block, accuracy = comparison.block, comparison.block.accuracy
    if not accuracy:
        return []
    costs = [cost for cost in comparison.rule_costs if cost.change and cost.without(accuracy) > 0]
    if len(costs) < 2:
        return []
    changes = np.array([cost.with_all(accuracy) / cost.without(accuracy) - 1 for cost in costs])
    margins = np.array([cost.change.margin / cost.without(accuracy) for cost in costs if cost.change])
    dots = Series(
        "", changes, range(len(costs)), "dots", Look.numbered(0), changes - margins, changes + margins
    )
    figure = Figure(
        "rule-costs",
        "What each rule costs in accuracy",
        f"Each rule is added to all the others. The lines are {CONFIDENCE:.0%} intervals over users; where "
        "one crosses 0, the rule may cost nothing.",
        Axis(f"Change in {accuracy.title}", percent=True),
        Axis(labels=[_cost_name(block, cost, costs) for cost in costs]),
        [dots, Series("", [0], kind="guide", look=GUIDE_LOOK)],
        [change(cost.without(accuracy), cost.with_all(accuracy)) for cost in costs],
    )
    return [figure]


def _verdicts_figure(block: ResultBlock) -> Figure:
    """For one set of lists: what the worst group of each rule reached, beside its bounds."""
    rules = sorted(block.entries[0].rules.values(), key=lambda rule: rule.met)[: exposure.MOST_DRAWN]
    values, missed = np.array([rule.value for rule in rules]), np.array([not rule.met for rule in rules])
    bounds = [(bound, row) for row, rule in enumerate(rules) for bound in {rule.low, rule.high} - {0, 1}]
    marks = Series("bound", [x for x, _ in bounds], [row for _, row in bounds], "dots", Look(INK, "|"))
    return Figure(
        "rules",
        "Each rule beside its bound",
        "A rule over many groups shows its worst.",
        Axis("Share reached", percent=True, from_zero=True),
        Axis(labels=[names.rule_in_words(block, rule.rule) for rule in rules]),
        [*exposure.bars(values, missed, is_bounded=True), *([marks] if bounds else [])],
        [rule.reached for rule in rules],
    )
