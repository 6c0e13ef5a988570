"""The tallies that an audit keeps, by which it can later be tested against another audit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.per_list import PerList
from recbole_fair.core.rules import Rule
from recbole_fair.core.slots import Slots
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import replacing
from recbole_fair.measures.resampling import FOLDS
from recbole_fair.measures.share_intervals import ratio_without_each_fold
from recbole_fair.measures.tallies import covered_without_each_fold

_COUNTS = ("exposure", "shown", "lists", "clicks")


def kept_rules(rules: Sequence[Rule]) -> list[Rule]:
    """Those of `rules` that are about items, and about all lists together."""
    return [rule for rule in rules if rule.on != "loss" and rule.by is None]


@dataclass(frozen=True, eq=False)
class StoredTallies:
    """What each fold of users saw. A user is in the same fold in every audit, so two audits can be paired.

    Attributes:
        item_ids: (items,) as text.
        exposure: (FOLDS, items) the attention that each item got. It is a sum, not a share.
        shown: (items,) a bit for each fold that showed the item.
        lists: (FOLDS,) the number of lists.
        clicks: (FOLDS,) their clicks; empty if the log has none.
        groups: the main grouping of the items.
        rules: the `kept_rules`.
    """

    item_ids: Sequence[str]
    exposure: np.ndarray
    shown: np.ndarray
    lists: np.ndarray
    clicks: np.ndarray
    groups: Grouping
    rules: Sequence[Rule]

    @classmethod
    def of_lists(
        cls,
        slots: Slots,
        folds: np.ndarray,
        weights: np.ndarray,
        traffic: np.ndarray | None,
        item_ids: Sequence[str],
        groups: Grouping,
        rules: Sequence[Rule],
    ) -> Self:
        """Count lists that are in memory, and have no clicks.

        Args:
            slots: the lists.
            folds: (lists,) the fold of each one's user.
            weights: the attention at each rank.
            traffic: (lists,) how much each list counts, if not 1.
            item_ids: (items,) as text.
            groups: the main grouping of the items.
            rules: all that were asked for. Those that the tallies can keep are kept.
        """
        attention, has_items = weights[slots.ranks], slots.lengths > 0
        counts = np.where(has_items, 1.0 if traffic is None else traffic, 0)
        parts = attention * counts[slots.rows] / slots.sums(attention)[slots.rows]
        cells = folds[slots.rows] * len(item_ids) + slots.items
        exposure, entries = (
            np.bincount(cells, w, FOLDS * len(item_ids)).reshape(FOLDS, -1) for w in (parts, None)
        )
        shown = ((1 << np.arange(FOLDS)) @ (entries > 0)).astype(np.uint32)
        lists = np.bincount(folds, has_items, FOLDS)
        return cls(item_ids, exposure, shown, lists, np.empty(0), groups, kept_rules(rules))

    def values(self, rule: Rule, item_ids: Sequence[str] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The values of `rule` here: (groups,) for all users, and (FOLDS, groups) with each fold left out.

        A fold without lists has NaN. `item_ids` are the items that the rule's grouping numbers, if the rule
        is another audit's. An item that is not among them is in none of its groups.
        """
        membership = rule.grouping.membership
        exposure, shown = self.exposure, self.shown
        if item_ids is not None:
            numbers = {item: number for number, item in enumerate(self.item_ids)}
            ours = np.array([numbers.get(item, -1) for item in item_ids])
            exposure, shown = np.where(ours >= 0, exposure[:, ours], 0), np.where(ours >= 0, shown[ours], 0)
        if rule.on == "coverage":
            return covered_without_each_fold(shown, membership, self.lists)
        parts, wholes = exposure @ membership.matrix(split=rule.divides), self.exposure.sum(axis=1)
        return parts.sum(axis=0) / wholes.sum(), ratio_without_each_fold(parts, wholes)

    def save(self, path: Path) -> None:
        """Write the tallies to `path`, a .npz file."""
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _COUNTS}
        arrays["exposure"] = self.exposure[:, self.shown > 0]
        groupings = [self.groups, *(rule.grouping for rule in self.rules)]
        arrays |= {f"groups_{number}": one.membership.groups for number, one in enumerate(groupings)}
        arrays |= {f"bounds_{number}": [rule.low, rule.high] for number, rule in enumerate(self.rules)}
        about = {
            "item_ids": self.item_ids,
            "groupings": [(one.label, one.names, one.minority) for one in groupings],
            "rules": [(rule.label, rule.on, rule.divides, rule.is_target) for rule in self.rules],
            "per_list": [rule.per_list and rule.per_list.model_dump() for rule in self.rules],
        }
        with replacing(path) as partial:
            np.savez(partial, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote to `path`."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
            about = json.loads(arrays["about"].tobytes())
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(
                f"Cannot read the tallies in {path}: {error}. Restore the file or repeat the audit."
            ) from None
        groups, *of_rules = (
            Grouping(label, tuple(names), Membership(arrays[f"groups_{number}"], len(names)), minority)
            for number, (label, names, minority) in enumerate(about["groupings"])
        )
        rules = []
        for number, (label, on, divides, is_target) in enumerate(about["rules"]):
            low, high = arrays[f"bounds_{number}"]
            per_list = about["per_list"][number] and PerList(**about["per_list"][number])
            rules.append(Rule(label, of_rules[number], low, high, on, divides, is_target, per_list=per_list))
        exposure = np.zeros((FOLDS, len(about["item_ids"])))
        exposure[:, arrays["shown"] > 0] = arrays["exposure"]
        return cls(
            about["item_ids"],
            exposure,
            arrays["shown"],
            arrays["lists"],
            arrays["clicks"],
            groups=groups,
            rules=rules,
        )
