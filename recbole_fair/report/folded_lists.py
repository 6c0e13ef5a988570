"""One method's stored lists, by fold of users, so that any rule can be judged on them and tested."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.core.slots import Slots
from recbole_fair.core.verdicts import RuleResult
from recbole_fair.files.writing.recommendations import read_lists
from recbole_fair.measures.resampling import FOLDS, folds_of
from recbole_fair.measures.share_intervals import ratio_without_each_fold
from recbole_fair.pipeline.prepared import id_hashes
from recbole_fair.results import Results, Row
from recbole_fair.results.tallies import StoredTallies

_LEAST_SHARED = 0.5  # the share of a run's exposure that must go to items which another run's rule knows


@dataclass(frozen=True, eq=False)
class FoldedVerdict:
    """How some lists fare under a rule.

    Attributes:
        verdict: For all users.
        names: What each of the `values` is about: the rule's groups, or "" for the share of broken lists.
        values: (names,).
        left_out: (FOLDS, names) the same with each fold left out, and NaN for a fold without lists.
    """

    verdict: Verdict
    names: tuple[str, ...]
    values: np.ndarray
    left_out: np.ndarray


@dataclass(frozen=True, eq=False)
class ListsOnFile:
    """What a file of lists holds.

    Attributes:
        slots: The lists.
        folds: (lists,) the fold of each one's user.
        item_ids: (items,) those that are shown.
        labels: (items,) their main groups, as the file words them.
    """

    slots: Slots
    folds: np.ndarray
    item_ids: list[str]
    labels: list[str]

    @classmethod
    def read(cls, path: Path) -> "ListsOnFile":
        """Read the file that `write_lists` wrote to `path`."""
        table = read_lists(path)
        ranks, keys = table["rank"].to_numpy() - 1, table.filter(["user_id", "request_id"]).astype(object)
        begins = (np.diff(ranks, prepend=np.inf) <= 0) | (keys != keys.shift()).any(axis=1).to_numpy()
        items, item_ids = table["item_id"].astype(object).factorize()
        labels = table["group"].iloc[np.unique(items, return_index=True)[1]]
        folds = folds_of(id_hashes(pa.array(keys["user_id"][begins], pa.string())))
        slots = Slots(np.append(np.flatnonzero(begins), len(ranks)), ranks, items)
        return cls(slots, folds, list(item_ids), list(labels))


@dataclass(frozen=True, eq=False)
class FoldedLists:
    """The lists of one row.

    Attributes:
        row: The row.
        results: The results that hold it.
        folder: Where their paths start.
    """

    row: Row
    results: Results
    folder: Path

    @cached_property
    def on_file(self) -> ListsOnFile | None:
        """The lists themselves. None if they were not kept, as those of a streamed audit are not."""
        path = self.folder / self.row.recommendations
        return ListsOnFile.read(path) if path.is_file() else None

    @cached_property
    def tallies(self) -> StoredTallies | None:
        """The row's own, or else those of its lists if they give the exposure that the row stores."""
        if self.row.tallies:
            return StoredTallies.load(self.folder / self.row.tallies)
        if self.on_file is None or not self.row.exposure:
            return None
        lists, names = self.on_file, [group.group for group in self.row.exposure]
        numbers = {name: number for number, name in enumerate(names)}
        pairs = [
            (item, numbers[name])
            for item, label in enumerate(lists.labels)
            for name in ([label] if label in numbers else label.split("|"))
            if name in numbers
        ]
        items, group_numbers = np.reshape(pairs, (-1, 2)).T.astype(int)
        members = Membership.from_pairs(items, group_numbers, len(lists.labels), len(names))
        weighting = self.results.settings.get("fair", {}).get("weighting", "log")
        weights, groups = rank_weights(self.results.k, weighting), Grouping("", tuple(names), members)
        tallies = StoredTallies.of_lists(lists.slots, lists.folds, weights, None, lists.item_ids, groups, [])
        stored = [group.exposure for group in self.row.exposure]
        is_same = any(
            np.allclose(tallies.values(_about(groups, split))[0], stored) for split in (True, False)
        )
        return tallies if is_same else None

    @property
    def n_lists(self) -> float:
        """How many lists there are, or NaN if that is not known."""
        return float(self.tallies.lists.sum()) if self.tallies else np.nan

    def main_groups(self) -> FoldedVerdict | None:
        """The exposure of the main groups, as the row stores it."""
        if self.tallies is None:
            return None
        target = next((rule for rule in self.tallies.rules if rule.label == self.row.target), None)
        return self.judged(_about(self.tallies.groups, target is None or target.divides), self)

    def rule(self, label: str) -> Rule | None:
        """The row's rule or target `label`, if its groups were stored."""
        if self.tallies is None:
            return None
        stored = next((rule for rule in self.tallies.rules if rule.label == label), None)
        if stored is None and label == self.row.target and self.row.exposure:
            low, high = np.array([(group.low, group.high) for group in self.row.exposure]).T
            return Rule(label, self.tallies.groups, low, high, divides=bool(np.all(low == high)))
        verdict = next((one for one in self.row.rules if one.rule == label), None)
        if stored is None and verdict is not None:
            return self._on_main_groups(verdict, self.tallies)
        return stored

    @staticmethod
    def _on_main_groups(verdict: RuleResult, tallies: StoredTallies) -> Rule | None:
        """The rule on the main groups that gives this stored `verdict`, if there is one."""
        if verdict.on != "exposure" or verdict.by is not None:
            return None
        groups = tallies.groups
        is_named = np.array([f" = {verdict.group}".endswith(f" = {name}") for name in groups.names])
        bounded = groups.labelled if verdict.groups > 1 else is_named
        rule = Rule(
            verdict.rule, groups, np.where(bounded, verdict.low, 0), np.where(bounded, verdict.high, 1)
        )
        found = Verdict(rule, tallies.values(rule)[0]).summary
        is_same = (found.groups, found.groups_missed) == (verdict.groups, verdict.groups_missed)
        return rule if is_same and np.isclose(found.value, verdict.value) else None

    def judged(self, rule: Rule, owner: "FoldedLists") -> FoldedVerdict | None:
        """These lists under the `rule` of `owner`, who may be another run. None if that cannot be told."""
        if self.tallies is None or owner.tallies is None:
            return None
        item_ids = None if owner is self else owner.tallies.item_ids
        if item_ids is not None:
            known, exposure = set(item_ids), self.tallies.exposure.sum(axis=0)
            if exposure @ [item in known for item in self.tallies.item_ids] < _LEAST_SHARED * exposure.sum():
                return None
        if rule.per_list is not None:
            return self._judged_list_by_list(rule, owner.tallies)
        values, left_out = self.tallies.values(rule, item_ids)
        return FoldedVerdict(Verdict(rule, values), rule.grouping.names, values, left_out)

    def _judged_list_by_list(self, rule: Rule, owner: StoredTallies) -> FoldedVerdict | None:
        """These lists under the list `rule` of `owner`. None if the lists were not kept."""
        assert rule.per_list is not None
        if self.on_file is None:
            return None
        lists, membership = self.on_file, rule.grouping.membership
        numbers = {item: number for number, item in enumerate(owner.item_ids)}
        in_none = np.full((1, membership.groups.shape[1]), -1, np.int32)
        groups = np.vstack([membership.groups, in_none])[[numbers.get(item, -1) for item in lists.item_ids]]
        counts, broken = rule.per_list.breaks(lists.slots, replace(membership, groups=groups), rule.bounded)
        by_fold = np.bincount(lists.folds, broken, FOLDS)[:, None], np.bincount(lists.folds, minlength=FOLDS)
        verdict = Verdict(rule, counts / len(broken), broken=broken.mean())
        return FoldedVerdict(verdict, ("",), np.array([broken.mean()]), ratio_without_each_fold(*by_fold))


def _about(groups: Grouping, divides: bool) -> Rule:
    """A rule that asks nothing, whose values are the exposure of the `groups`."""
    return Rule("", groups, np.zeros(len(groups.names)), np.ones(len(groups.names)), divides=divides)
