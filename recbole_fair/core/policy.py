"""What the platform wants of the lists, and whom they are for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule


@dataclass(frozen=True, eq=False)
class Policy:
    """What the platform wants of the lists.

    Attributes:
        groups: the main grouping of items. Histories, C_KL, E_m and the target refer to it.
        weights: the attention at each of the K ranks. Measured weights need not fall with the rank.
        all_rules: every rule. The target, if there is one, comes first.
    """

    groups: Grouping
    weights: np.ndarray
    all_rules: tuple[Rule, ...] = ()

    @property
    def k(self) -> int:
        """The length of a full list."""
        return len(self.weights)

    @property
    def n_items(self) -> int:
        """The number of columns of the scores, RecBole's padding included."""
        return len(self.groups.membership.groups)

    @property
    def target(self) -> Rule | None:
        """The rule on the main grouping that the published rerankers follow."""
        return self.all_rules[0] if self.all_rules and self.all_rules[0].is_target else None

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules other than the target."""
        return self.all_rules if self.target is None else self.all_rules[1:]

    @property
    def loss_rules(self) -> tuple[Rule, ...]:
        """The rules on what groups of users may lose."""
        return tuple(rule for rule in self.all_rules if rule.on == "loss")

    @property
    def list_rules(self) -> tuple[Rule, ...]:
        """The rules that hold within each list."""
        return tuple(rule for rule in self.all_rules if rule.on == "list")

    def with_target(self, target: Rule | None) -> Self:
        """The same further rules under another target, or under none."""
        if target is None:
            return replace(self, all_rules=self.rules)
        first = target if target.is_target else replace(target, is_target=True)
        return replace(self, all_rules=(first, *self.rules))


class UnderPolicy:
    """Short names for the parts of a policy that metrics and rerankers read most."""

    policy: Policy

    @property
    def k(self) -> int:
        """The length of a full list."""
        return self.policy.k

    @property
    def weights(self) -> np.ndarray:
        """(k,): the attention that each rank receives."""
        return self.policy.weights

    @property
    def membership(self) -> Membership:
        """Which of the main groups each item belongs to."""
        return self.policy.groups.membership

    @property
    def minority(self) -> int:
        """The number of the main group that E_m and COV_m are about."""
        assert self.policy.groups.minority is not None
        return self.policy.groups.minority


@dataclass(frozen=True, eq=False)
class Audience:
    """Whom the lists are for. Every array has one row for each list.

    Attributes:
        history: lists × main groups, dense or sparse: the mix of the user's past items; all zeros for none.
        history_length: the user's number of past items.
        traffic: how much a list counts in exposure.
        user_weights: how much the user's calibration counts, which is w_u in PCT's solvers.
        personal_targets: lists × main groups, PCT's q̂_u, where a caller supplied them.
        arrival: the order in which users come, if it is not that of the rows.
        groupings: the user groups that results are given for.
        users: the list's user, as rules on users number them. By default each list has a user of its own.
        segments: for each column that a rule's `by` names, the lists' groups in it.
    """

    history: Any
    history_length: np.ndarray | None = None
    traffic: np.ndarray | None = None
    user_weights: np.ndarray | None = None
    personal_targets: np.ndarray | None = None
    arrival: np.ndarray | None = None
    groupings: tuple[Grouping, ...] = ()
    users: np.ndarray | None = None
    segments: Mapping[str, Grouping] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.history.shape[0]

    @property
    def user_numbers(self) -> np.ndarray:
        """`users`, or else their default."""
        return np.arange(len(self)) if self.users is None else self.users

    @property
    def advantaged(self) -> np.ndarray | None:
        """A mask from the first grouping that has an advantaged group."""
        masks = (g.membership.contains(g.advantaged) for g in self.groupings if g.advantaged is not None)
        return next(masks, None)

    def take(self, rows: np.ndarray) -> Self:
        """The audience of these rows, in this order."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        groupings = tuple(grouping.take(rows) for grouping in arrays.pop("groupings"))
        segments = {column: grouping.take(rows) for column, grouping in arrays.pop("segments").items()}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, **taken, groupings=groupings, segments=segments)
