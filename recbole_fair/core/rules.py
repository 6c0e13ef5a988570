"""Rules on what groups get, and when a rule counts as met."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbole_fair.core.bounds_formula import BoundsFormula
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.per_list import PerList
from recbole_fair.core.slots import ListAccuracy, Reach
from recbole_fair.core.verdicts import ROUNDING, Quantity, RuleResult
from recbole_fair.errors import InputError

__all__ = ["ROUNDING", "Bounds", "Rule", "Verdict", "excess", "losses"]


def excess(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each value is outside its bounds, or minus the room that it has left.

    The arrays have one number for each group. A floor of 0 and a ceiling of 1 bound nothing, so a group
    that has both gets -inf.
    """
    below = np.where(low > 0, low - values, -np.inf)
    return np.fmax(below, np.where(high < 1, values - high, -np.inf))


def losses(users: Grouping, accuracy: ListAccuracy) -> np.ndarray:
    """The share of its `accuracy` that each group of `users` loses; 0 for a group that had none."""
    by_list = users.take(accuracy.users).membership
    own, lost = (by_list.totals(part, split=False) for part in (accuracy.own, accuracy.own - accuracy.kept))
    return np.divide(lost, own, out=np.zeros(len(own)), where=own > 0)


@dataclass(frozen=True, eq=False)
class Bounds:
    """How a caller with arrays writes a target that is not exact shares. It becomes a `Rule` at once.

    Attributes:
        low: each group's least share of exposure, from 0 to 1.
        high: each group's greatest share of exposure, from 0 to 1.
    """

    low: np.ndarray
    high: np.ndarray
    as_given: tuple[Any, Any] = field(init=False, repr=False)  # a pandas Series keeps its labels here

    def __post_init__(self) -> None:
        object.__setattr__(self, "as_given", (self.low, self.high))
        object.__setattr__(self, "low", np.asarray(self.low, dtype=float))
        object.__setattr__(self, "high", np.asarray(self.high, dtype=float))


@dataclass(frozen=True, eq=False)
class Rule:
    """A floor and a ceiling on one quantity, for each group of a grouping.

    Attributes:
        label: the rule's name in results, such as "each brand ≤ 2%".
        grouping: the groups that it is about.
        low: each group's floor, or 0 for none.
        high: each group's ceiling, or 1 for none.
        on: what is bounded. `exposure` is a group's share of all exposure, and `coverage` is the share of
            its items that are shown to somebody. `loss` is about groups of users: it is the share of their
            expected accuracy that they lose, against the model's own lists. `list` is the share of the
            lists that break `per_list`, which must be 0.
        divides: the rule gives exact shares that sum to 1, so an item in several groups splits its exposure
            among them. Otherwise it counts in full for each.
        is_target: the rule is on the main grouping, and is the one that the published rerankers follow.
        formula: how `low` and `high` follow from the groups. None if they were given group by group.
        per_list: for a rule on `list`, the caps and floors that every list keeps for each bounded group.
        by: a column of the users or of the requests. The rule then holds within each of its values, which
            are called segments. A list that has no value there is in no segment.
        list_segments: the lists' groups in that column, where a caller with arrays gave them with the rule.
    """

    label: str
    grouping: Grouping
    low: np.ndarray
    high: np.ndarray
    on: Quantity = "exposure"
    divides: bool = False
    is_target: bool = False
    formula: BoundsFormula | None = None
    per_list: PerList | None = None
    by: str | None = None
    list_segments: Grouping | None = None

    @classmethod
    def of_shares(cls, label: str, grouping: Grouping, shares: np.ndarray) -> Self:
        """The target `label`, which asks for exact `shares` (groups,) of exposure for `grouping`."""
        return cls(label, grouping, shares, shares, divides=True, is_target=True)

    @classmethod
    def of_bounds(cls, label: str, grouping: Grouping, low: np.ndarray, high: np.ndarray) -> Self:
        """The target `label`, which keeps the exposure of `grouping` within `low` and `high` (groups,)."""
        return cls(label, grouping, low, high, is_target=True)

    @classmethod
    def in_each_list(cls, label: str, grouping: Grouping, bounded: np.ndarray, per_list: PerList) -> Self:
        """The rule `label`: every list keeps `per_list` for the groups of `grouping` that are `bounded`."""
        high = np.where(bounded, 0.0, 1.0)
        return cls(label, grouping, np.zeros(len(high)), high, "list", per_list=per_list)

    @property
    def is_of_reach(self) -> bool:
        """Whether its values follow from what all the lists together give each item."""
        return self.on in ("exposure", "coverage") and self.by is None

    @property
    def banned(self) -> np.ndarray:
        """A mask of the groups that may never be shown. A ban with `by` holds outside the segments too."""
        return (self.high == 0) & (self.on == "exposure")

    @cached_property
    def bounded(self) -> np.ndarray:
        """A mask of the groups of which the rule asks something."""
        return (self.low > 0) | (self.high < 1)

    @cached_property
    def tolerance(self) -> np.ndarray:
        """By how much each group may miss. Floors and ceilings are strict.

        Whole lists cannot hit an exact share, so that is met within 0.01, or a tenth of a share under 0.1.
        Floors or ceilings that sum to just 1 leave each group one share too, and get 0.001 at most.
        """
        if self.on != "exposure":
            return np.full(len(self.low), ROUNDING)
        shares, room = self.low, np.where(self.high - self.low <= ROUNDING, 0.01, 0)
        membership = self.grouping.membership
        if not membership.overlapping and np.all(membership.labels[1:] >= 0):  # item 0 may be padding
            for side in (self.low, self.high):
                if abs(side.sum() - 1) <= ROUNDING:
                    shares, room = side, np.maximum(room, 0.001)
        return np.where(shares < 1, np.minimum(room, shares / 10), 0) + ROUNDING

    def check_room(self, k: int) -> None:
        """Refuse floors in each list for which lists of `k` items have too few ranks."""
        assert self.per_list is not None
        n_groups = 1 if self.grouping.membership.overlapping else np.count_nonzero(self.bounded)
        needed, ranks = self.per_list.min * n_groups, min(self.per_list.within or k, k)
        if needed > ranks:
            raise InputError(
                f"“{self.label}” needs {needed:,} ranks of every list, and has {ranks:,}. Lower `min`, or "
                "name one group with `contains`."
            )

    def tightened(self) -> Self:
        """The rule with exact shares where its bounds leave a group only one, as two floors of 0.5 do."""
        exact = self.tolerance > ROUNDING
        if abs(self.low.sum() - 1) <= ROUNDING:
            return replace(self, high=np.where(exact, self.low, self.high))
        if abs(self.high.sum() - 1) <= ROUNDING:
            return replace(self, low=np.where(exact, self.high, self.low))
        return self

    def values(self, reach: Reach) -> np.ndarray:
        """Each group's value of the bounded quantity, in the lists that `reach` describes.

        Under `by` it is the value in the group's worst segment.
        """
        if self.per_list is not None or self.by is not None:
            return self.judge(reach).values
        if self.on == "loss":
            assert reach.accuracy is not None
            return losses(self.grouping, reach.accuracy)
        membership = self.grouping.membership
        if self.on == "coverage":
            return membership.totals(reach.shown, split=False) / np.maximum(membership.sizes, 1)
        return membership.totals(reach.exposure, split=self.divides).clip(max=1)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """(groups,): how far each of `values` is outside its bounds, or minus the room that it has left."""
        return excess(values, self.low, self.high)

    def met(self, values: np.ndarray) -> bool:
        """Whether all `values` (groups,) are within their bounds."""
        return Verdict(self, values).met

    def part_way(self, values: np.ndarray, part: float) -> Self:
        """The rule that asks for `part` of the change from `values` that this one asks for."""
        if self.on == "loss":  # it asks for no change, but limits those that other rules ask for
            return self
        if self.on == "list":  # it is kept or it is not
            return self
        low = np.where(values < self.low, values + part * (self.low - values), self.low)
        high = np.where(values > self.high, values + part * (self.high - values), self.high)
        if self.divides:
            low = high = values + part * (self.low - values)
            if self.by is not None:  # the values come from different segments
                low = high = low / low.sum()
        return replace(self, low=low, high=high, formula=None)

    def judge(self, reach: Reach) -> "Verdict":
        """The verdict on the lists that `reach` describes."""
        membership, lists = self.grouping.membership, reach.lists
        if self.per_list is not None:
            assert lists is not None
            by_group, broken = self.per_list.breaks(lists.slots, membership, self.bounded)
            n_lists = max(int(np.count_nonzero(lists.slots.lengths)), 1)
            return Verdict(self, by_group / n_lists, broken=int(np.count_nonzero(broken)) / n_lists)
        if self.by is not None:
            assert lists is not None
            return Verdict.of_segments(self, *lists.by_segment(self.by, membership, self.divides))
        return Verdict(self, self.values(reach))


@dataclass(frozen=True, eq=False)
class Verdict:
    """How some lists fare under one rule.

    Attributes:
        rule: the rule.
        values: each group's value of the quantity that the rule bounds; under `by`, in its worst segment.
        broken: for a rule on `list`, the share of the lists that break it for any group.
        segments: under `by`, the names of the segments that have lists.
        by_segment: under `by`, segments × groups: each group's value in each segment.
        held_out: for a rule on users, the share of its NDCG on held-out data that each group lost, or NaN.
            The verdict does not depend on it.
        held_out_margins: half the width of the 95% interval of each of those.
    """

    rule: Rule
    values: np.ndarray
    held_out: np.ndarray | None = None
    held_out_margins: np.ndarray | None = None
    broken: float | None = None
    segments: Sequence[str] = ()
    by_segment: np.ndarray | None = None

    @classmethod
    def of_segments(cls, rule: Rule, segments: Sequence[str], values: np.ndarray) -> Self:
        """The verdict on a rule with `by`, from the `values` (segments × groups) in the named `segments`."""
        if not len(segments):
            return cls(rule, rule.low)
        worst = values[rule.excess(values).argmax(axis=0), np.arange(values.shape[1])]
        return cls(rule, worst, segments=segments, by_segment=values)

    @cached_property
    def met_by_group(self) -> np.ndarray:
        """A mask of the groups that are within their bounds, or have none."""
        return self.rule.excess(self.values) <= self.rule.tolerance

    @property
    def met(self) -> bool:
        """Whether every group is within its bounds."""
        return bool(self.met_by_group.all())

    @property
    def n_missed(self) -> int:
        """The number of groups outside their bounds."""
        return int(np.count_nonzero(~self.met_by_group))

    @property
    def worst(self) -> int:
        """The group that misses by most, or else is nearest to a bound."""
        beyond = self.rule.excess(self.values) - self.rule.tolerance
        # Two groups under exact shares are equally far off, and rounding must not decide between them.
        return int((beyond >= beyond.max() - ROUNDING / 1000).argmax())

    @property
    def summary(self) -> RuleResult:
        """The verdict by its worst group, as it is stored and put into words."""
        rule, worst = self.rule, self.worst
        result = RuleResult(
            rule=rule.label,
            on=rule.on,
            value=self.values[worst] if self.broken is None else self.broken,
            met=self.met,
            group=rule.grouping.names[worst],
            low=rule.low[worst],
            high=rule.high[worst],
            groups=int(rule.bounded.sum()),
            groups_missed=self.n_missed,
            held_out=_defined(self.held_out, worst),
            held_out_margin=_defined(self.held_out_margins, worst),
            per_list=rule.per_list,
            by=rule.by,
        )
        if self.by_segment is not None:
            beyond = rule.excess(self.by_segment) - rule.tolerance
            result.segment = self.segments[int(beyond[:, worst].argmax())]
            result.segments = len(self.segments)
            result.segments_missed = int(np.count_nonzero((beyond > 0).any(axis=1)))
        return result


def _defined(values: np.ndarray | None, group: int) -> float | None:
    """One group's value, or None if there is none."""
    return None if values is None or np.isnan(values[group]) else float(values[group])
