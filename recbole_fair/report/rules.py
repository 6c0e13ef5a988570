"""The rules: whether each row meets them, which cannot be met, and what each costs."""

from collections import defaultdict
from dataclasses import dataclass

from recbole_fair.core.verdicts import Conflict
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry, mean_of
from recbole_fair.report.words import listed
from recbole_fair.results import RuleCost


def conflicts(block: ResultBlock) -> list[str]:
    """A sentence for each rule that a reranker of `block` could not meet, or that stood in its way."""
    return [Conflict(**found).sentence(entry.name) for entry in block.entries for found in entry.conflicts]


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
