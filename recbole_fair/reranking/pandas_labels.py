"""Pandas inputs to the array interface, brought into one order by their labels. Pandas is not imported."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.errors import InputError


def axis_of(values: Any, axis: int) -> Any:
    """The labels of a Series or a DataFrame along an axis; None for anything else."""
    axes = getattr(values, "axes", ())
    return axes[axis] if isinstance(axes, list) and axis < len(axes) else None


def by_number(values: Any, axis: int) -> Any:
    """`values`, sorted along `axis` if its labels are the groups' numbers, as `value_counts` gives them."""
    labels = np.asarray(axis_of(values, axis))
    if labels.dtype.kind in "iub" and np.array_equal(np.sort(labels), np.arange(len(labels))):
        return values.take(np.argsort(labels), axis=axis)
    return values


def by_group(values: Any, axis: int, groups: Any, name: str) -> Any:
    """`values`, with `axis` in the order of the labels `groups` (None for any). Messages call it `name`."""
    return _aligned(by_number(values, axis), axis, groups, name)


@dataclass(frozen=True, eq=False)
class LabelOrder:
    """The order of the users, the items and the groups: each a pandas index, or None if no input has labels.

    Each method returns an argument of `rf.rerank` in that order. `name` is what a message calls it.
    """

    users: Any
    items: Any
    groups: Any

    @classmethod
    def of(cls, scores: Any, history: Any, item_groups: Any = None) -> Self:
        """The order that `scores`, `history` and `item_groups` give. The first that has labels decides."""

        def first(*axes: Any) -> Any:
            return next((labels for labels in axes if labels is not None), None)

        return cls(
            first(axis_of(scores, 0), axis_of(history, 0)),
            first(axis_of(scores, 1), axis_of(item_groups, 0)),
            first(axis_of(history, 1), axis_of(item_groups, 1)),
        )

    def by_user(self, values: Any, name: str) -> Any:
        """`values`, with their rows in the users' order."""
        return _aligned(values, 0, self.users, name)

    def like_scores(self, values: Any, name: str) -> Any:
        """`values` (users × items), with rows and columns in order."""
        return _aligned(self.by_user(values, name), 1, self.items, name)

    def item_groups(self, values: Any) -> Any:
        """`values`, in the items' order. A Series may name history's columns in place of their numbers."""
        values = _aligned(_aligned(values, 0, self.items, "item_groups"), 1, self.groups, "item_groups")
        if self.groups is None or axis_of(values, 0) is None or values.ndim != 1 or not self.groups.is_unique:
            return values
        numbers = self.groups.get_indexer(values)
        return numbers if np.all(numbers >= 0) else values

    def target(self, values: Any) -> Any:
        """The target `values` in the groups' order: `Bounds`, shares, or users × groups."""
        if isinstance(values, Bounds):
            return Bounds(*(by_group(side, 0, self.groups, "target") for side in values.as_given))
        if axis_of(values, 1) is not None:
            return by_group(self.by_user(values, "target"), 1, self.groups, "target")
        return by_group(values, 0, self.groups, "target")

    def rule(self, rule: Rule) -> Rule:
        """`rule`, with its members in the order of the users or of the items."""
        if not isinstance(rule, Rule):
            raise InputError(f"rules: make each with recbole_fair.rule(...), not as {type(rule).__name__}.")
        members = self.users if rule.on == "loss" else self.items
        order = _order(rule.grouping.members, members, f"the rule '{rule.label}'")
        return rule if order is None else replace(rule, grouping=rule.grouping.take(order))

    def of_users(self, grouping: Grouping, name: str) -> Grouping:
        """A grouping of the users, in their order. `name` is the argument's, for messages."""
        order = _order(grouping.members, self.users, name)
        return grouping if order is None else grouping.take(order)


def _aligned(values: Any, axis: int, wanted: Any, name: str) -> Any:
    """`values`, with `axis` in the order of the labels `wanted`."""
    order = _order(axis_of(values, axis), wanted, name)
    return values if order is None else values.take(order, axis=axis)


def _order(given: Any, wanted: Any, name: str) -> np.ndarray | None:
    """Where each wanted label is among those given; None to go by position."""
    if given is None or wanted is None or given.equals(wanted):
        return None
    if not given.is_unique:
        raise InputError(f"{name} has the label {given[given.duplicated()][0]!r} twice. Keep one.")
    order = given.get_indexer(wanted)
    if np.all(order >= 0):
        return order
    numbered = any(np.array_equal(labels, np.arange(len(labels))) for labels in (given, wanted))
    if numbered and len(given) == len(wanted) and np.all(order < 0):  # pandas' default labels name nothing
        return None
    raise InputError(
        f"{name} has no label {wanted[order.argmin()]!r}. Pandas inputs go by label: add it, or pass "
        ".to_numpy() to match by position."
    )
