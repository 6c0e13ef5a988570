"""The rules: whether each row meets them, which cannot be met, and what each costs."""

from collections import defaultdict
from dataclasses import dataclass

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.cells import places_for
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import ORACLE_MARK, Entry, mean_of
from recbole_fair.report.words import Table, change, listed, number, percent
from recbole_fair.results import RuleCost, RuleResult


def reached(rule: RuleResult) -> str:
    return percent(rule.value, rule.low, rule.high)


def verdict(rule: RuleResult) -> str:
    return (
        "met"
        if rule.met
        else "MISSED" + (f" by {rule.groups_missed:,} of {rule.groups:,}" * (rule.groups > 1))
    )


def rules_table(block: ResultBlock, *, misses_only: bool = False) -> Table | None:
    found = [
        (entry, entry.rules[label])
        for label in block.rules
        for entry in block.entries
        if label in entry.rules
    ]
    found = [(entry, rule) for entry, rule in found if not (misses_only and rule.met)]
    if not found:
        return None
    columns = {
        "Rule": [rule.rule for _, rule in found],
        "Method": [entry.name + f" [{ORACLE_MARK}]" * entry.oracle for entry, _ in found],
        "Worst group": [rule.group * (rule.groups > 1) for _, rule in found],
        "Value": [reached(rule) for _, rule in found],
        "Verdict": [verdict(rule) for _, rule in found],
    }
    columns["Rule"] = [
        label * (label != above)
        for label, above in zip(columns["Rule"], ["", *columns["Rule"]], strict=False)
    ]
    kept = {
        name: cells
        for name, cells in columns.items()
        if any(cells) and (name != "Method" or len(block.entries) > 1)
    }
    note = "Each line shows its worst seed." if len(block.seeds) > 1 else ""
    return Table(
        "Missed rules" if misses_only else "Rules",
        list(kept),
        [list(row) for row in zip(*kept.values(), strict=True)],
        note,
    )


def conflicts(block: ResultBlock) -> list[str]:
    return [
        f"{entry.name} meets “{conflict['rule']}”, which stands in the way of another rule."
        if conflict.get("met")
        else f"{entry.name} cannot meet “{conflict['rule']}”: it reaches {percent(conflict['reached'])}, and "
        f"{percent(conflict['alone'])} with no other rule"
        + {True: ", so the rules conflict.", False: ", so the rule is out of reach.", None: "."}[
            conflict.get("met_alone")
        ]
        for entry in block.entries
        for conflict in entry.conflicts
    ]


def unobeyed(block: ResultBlock) -> list[str]:
    deaf = dict.fromkeys(entry.rerank for entry in block.entries if entry.first.obeys_rules is False)
    return [f"{listed(deaf)} cannot obey rules, which are only measured there."] if deaf else []


@dataclass(frozen=True)
class Cost:
    """One reranker's lists with every rule, and with one left out, over the same seeds."""

    entry: Entry
    rule: str
    seeds: list[RuleCost]

    def without(self, column: ResultColumn) -> float:
        return mean_of(seed.metrics.get(column.key) for seed in self.seeds)

    def with_all(self, column: ResultColumn) -> float:
        return mean_of(self.entry.rows[seed.seed].metrics.get(column.key) for seed in self.seeds)


def costs(block: ResultBlock) -> list[Cost]:
    """They are measured under a model's first target and user groups, and for each reranker's first row."""
    first = next(
        row for row in block.results.rows if (row.dataset, row.model) == (block.dataset, block.model)
    )
    if (first.target, first.user_groups) != (block.target, block.user_groups):
        return []
    entries = {entry.steps: entry for entry in reversed(block.entries)}
    found = defaultdict(list)
    for cost in block.results.rule_costs:
        entry = entries.get((cost.train, cost.rescore, cost.rerank))
        if (cost.dataset, cost.model) == (block.dataset, block.model) and entry and cost.seed in entry.rows:
            found[entry, f"target: {cost.without}" if cost.without == block.target else cost.without].append(
                cost
            )
    return [Cost(*names, seeds) for names, seeds in found.items()]


def costs_table(block: ResultBlock) -> Table | None:
    found, columns = costs(block), list(filter(None, [block.accuracy, block.column("c_kl")]))
    if not (found and columns):
        return None
    methods = list(dict.fromkeys(cost.entry.name for cost in found))
    rows = []
    for cost in found:
        rows.append([cost.rule + f" ({cost.entry.name})" * (len(methods) > 1)])
        for column in columns:
            without = cost.without(column)
            rows[-1] += [number(without, places_for(block, column)), change(without, cost.with_all(column))]
    return Table(
        f"What each rule costs {listed(methods)}",
        ["Rule", *(title for column in columns for title in (f"{column.title} without it", "Change"))],
        rows,
        "The change comes from adding the rule to all the others. The changes need not add up.",
    )
