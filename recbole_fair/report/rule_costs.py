"""What each rule costs: a reranker's lists with every rule, against its lists with one left out."""

from collections import defaultdict
from dataclasses import dataclass, field

from recbole_fair.measures.significance import Difference, correct
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry, mean_of
from recbole_fair.report.per_user import UserReader
from recbole_fair.report.who_pays import GroupChange, GroupChanges
from recbole_fair.results import SweepPoint


@dataclass(eq=False)
class RuleCost:
    """What adding one rule to all the others does to one reranker's lists.

    Attributes:
        entry: the reranker, with every rule.
        rule: the rule's label. The target's has "target: " in front.
        points: by seed, the lists without the rule.
        change: the block's accuracy with the rule, less that without it. Results of format 2 have no test.
        by_user_group: the same in each group of users, by the metric that users are compared by.
    """

    entry: Entry
    rule: str
    points: dict[int, SweepPoint]
    change: Difference | None = None
    by_user_group: list[GroupChange] = field(default_factory=list)

    def without(self, column: ResultColumn) -> float:
        """The mean of `column` without the rule."""
        return mean_of(point.metrics.get(column.key) for point in self.points.values())

    def with_all(self, column: ResultColumn) -> float:
        """The mean of `column` with every rule, over the same seeds."""
        return mean_of(self.entry.rows[seed].metrics.get(column.key) for seed in self.points)


@dataclass(frozen=True, eq=False)
class DearestRule:
    """The rule that costs the most accuracy.

    Attributes:
        cost: its cost.
        runner_up: that of the next dearest rule under the same reranker.
        lead: how much more it costs than that one. Unless this is significant, it is no clear winner.
    """

    cost: RuleCost
    runner_up: RuleCost
    lead: Difference | None


def costs(block: ResultBlock) -> list[RuleCost]:
    """The costs of `block`, untested. Only a model's first block has them, for each reranker's first row."""
    model = block.dataset, block.model
    first = next(row for row in block.results.rows if (row.dataset, row.model) == model)
    if (first.target, first.user_groups) != (block.target, block.user_groups):
        return []
    entries = {entry.steps: entry for entry in reversed(block.entries)}
    found: dict[tuple[Entry, str], dict[int, SweepPoint]] = defaultdict(dict)
    for point in block.results.rule_costs:
        entry = entries.get((point.train, point.rescore, point.rerank))
        if (point.dataset, point.model) == model and entry and point.seed in entry.rows:
            rule = f"target: {point.without}" if point.without == block.target else point.without
            found[entry, rule][point.seed] = point
    return [RuleCost(entry, rule, points) for (entry, rule), points in found.items()]


def tested_costs(
    block: ResultBlock, reader: UserReader, by_group: GroupChanges | None
) -> tuple[list[RuleCost], DearestRule | None]:
    """The costs of `block` with their tests, and the dearest of several rules if it costs anything.

    `reader` reads the block's files, and `by_group` compares its user groups.
    """
    found, accuracy = costs(block), block.accuracy
    if not (found and accuracy):
        return found, None
    with_all = {entry: reader.read(entry.rows) for entry in {cost.entry for cost in found}}
    for cost in found:
        without = reader.read(cost.points)
        cost.change = reader.test(with_all[cost.entry], without, accuracy)
        cost.by_user_group = by_group.between(with_all[cost.entry], without) if by_group else []
    correct(cost.change for cost in found)

    dearest, *cheaper = sorted(found, key=lambda cost: cost.with_all(accuracy) - cost.without(accuracy))
    cheaper = [cost for cost in cheaper if cost.entry is dearest.entry]
    if not (cheaper and dearest.without(accuracy) > dearest.with_all(accuracy)):
        return found, None
    # It was picked as the dearest of all, so its lead is one of as many tests as there are other rules.
    without = reader.read(dearest.points)
    leads = [reader.test(without, reader.read(cost.points), accuracy) for cost in cheaper]
    correct(leads)
    return found, DearestRule(dearest, cheaper[0], leads[0])
