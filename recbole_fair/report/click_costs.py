"""What each method and each rule changes in clicks, from the estimates that the rows hold."""

from dataclasses import dataclass
from typing import Self

from recbole_fair.core.click_estimate import ClickEstimate
from recbole_fair.measures.significance import Difference, normal_test
from recbole_fair.report import rule_costs
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.entries import Entry


@dataclass(frozen=True, eq=False)
class ClickChange:
    """The change in clicks that one method, or one of its rules, makes.

    Attributes:
        entry: The method.
        rule: The rule that is added to all the others; empty for the whole method against the scores' lists.
        estimate: That of the method's lists.
        change: As a share of the clicks before; None if the log cannot tell.
        margin: Half the width of its 95% interval.
        reason: Why the log cannot tell.
    """

    entry: Entry
    rule: str
    estimate: ClickEstimate
    change: float | None
    margin: float
    reason: str

    @classmethod
    def between(cls, entry: Entry, rule: str, before: ClickEstimate, after: ClickEstimate) -> Self:
        """The change that `entry` or its `rule` makes, from the estimate `before` to the one `after`."""
        change, margin = after.against(before) or (None, 0.0)
        return cls(entry, rule, after, change, margin, after.reason or before.reason)

    @property
    def sign(self) -> int:
        """1 if the whole interval is above 0, -1 if it is below, and else 0."""
        if self.change is None or abs(self.change) <= self.margin:
            return 0
        return 1 if self.change > 0 else -1


def click_difference(entry: Entry, other: Entry) -> Difference | None:
    """The estimated clicks per list of `entry` less those of `other`; None if the log cannot tell."""
    ours, theirs = entry.first.clicks, other.first.clicks
    if not (ours and theirs and theirs.clicks and (found := ours.against(theirs))):
        return None
    change, margin = found
    return normal_test(change * theirs.clicks, margin * theirs.clicks)


def by_method(block: ResultBlock) -> list[ClickChange]:
    """Each method of `block` against the scores' own lists. Empty if no log was given."""
    own = block.base and block.base.first.clicks
    entries = [entry for entry in block.entries if entry is not block.base]
    return [ClickChange.between(e, "", own, e.first.clicks) for e in entries if own and e.first.clicks]


def by_rule(block: ResultBlock) -> list[ClickChange]:
    """Each rule of `block`, if there are several: the lists with all of them against those without it."""
    found = []
    for cost in rule_costs.costs(block):
        without, with_all = next(iter(cost.points.values())).clicks, cost.entry.first.clicks
        if without and with_all:
            found.append(ClickChange.between(cost.entry, cost.rule, without, with_all))
    return found if len({one.rule for one in found}) > 1 else []
