"""Named groups of items or of users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import FOCUS, OTHER, UNLABELLED, ItemGrouping, UserGrouping
from recbole_fair.errors import InputError, suggest

__all__ = ["FOCUS", "OTHER", "UNLABELLED", "Grouping", "by_activity"]


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of items or of users into named groups. Those with no label form the last, `UNLABELLED`.

    Attributes:
        label: the grouping's name, such as "brand" or "top 5%".
        names: each group's name.
        membership: each member's groups.
        minority: among items, the number of the group that E_m and COV_m are about.
        advantaged: among users, the number of the group that ξ-UOF measures against.
        members: a pandas index of the members, where a caller gave them by label.
        definition: how the groups derive from a table, if they do.
    """

    label: str
    names: tuple[str, ...]
    membership: Membership
    minority: int | None = None
    advantaged: int | None = None
    members: Any = None
    definition: ItemGrouping | UserGrouping | None = None

    @classmethod
    def numbered(cls, membership: Membership, minority: int | None = None) -> Self:
        """The groups of `membership`, named by their numbers. The `minority` is by default the smallest."""
        names = tuple(map(str, range(membership.n_groups)))
        smallest = int(membership.sizes.argmin())
        return cls("group", names, membership, smallest if minority is None else minority)

    @property
    def sizes(self) -> np.ndarray:
        """(groups,): the number of members of each."""
        return self.membership.sizes

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the groups other than `UNLABELLED`."""
        mask = np.ones(len(self.names), dtype=bool)
        mask[-1] = self.names[-1] != UNLABELLED
        return mask

    @cached_property
    def catalogue_shares(self) -> np.ndarray:
        """Each group's share of all the members."""
        totals = self.membership.totals(np.ones(len(self.membership.groups)), split=True)
        return totals / totals.sum()

    @cached_property
    def member_labels(self) -> np.ndarray:
        """Each member's group as text; several are joined by `|`."""
        if not self.membership.overlapping:
            return np.array([*self.names, ""], dtype=object)[self.membership.labels]
        rows = self.membership.groups.tolist()
        return np.array(["|".join(self.names[g] for g in row if g >= 0) for row in rows], dtype=object)

    def index(self, name: str, where: str) -> int:
        """The number of the group called `name`. A refusal names the setting `where`."""
        if name not in self.names:
            raise InputError(f"{where}: there is no group '{name}'. {suggest(name, self.names)}")
        return self.names.index(name)

    def take(self, members: np.ndarray | slice) -> Self:
        """The same groups, for these members in this order."""
        return replace(self, membership=Membership(self.membership.groups[members], len(self.names)))

    def padded(self, count: int) -> Self:
        """The same groups behind `count` places that hold no member, as RecBole numbers them."""
        table = np.pad(self.membership.groups, ((count, 0), (0, 0)), constant_values=-1)
        return replace(self, membership=Membership(table, len(self.names)))


def by_activity(lengths: np.ndarray, count: int, n_held_out_only: int = 0) -> Grouping:
    """`count` groups of users of about equal size, by the `lengths` of their histories.

    Users with equally long histories stay together, so there may be fewer groups. The last `n_held_out_only`
    users have no say in where the groups end.
    """
    deciding = lengths[: len(lengths) - n_held_out_only]
    longest = np.unique(np.quantile(deciding, np.arange(1, count + 1) / count, method="inverted_cdf"))
    group = np.searchsorted(longest, lengths)
    shortest = [lengths[group == place].min() for place in range(len(longest))]
    names = tuple(map(_lengths_in_words, shortest, longest))
    definition = UserGrouping.parse({"activity": count}, "")
    return Grouping("activity", names, Membership.from_labels(group, len(names)), definition=definition)


def _lengths_in_words(shortest: int, longest: int) -> str:
    if shortest < longest:
        return f"{shortest} to {longest} items"
    return "1 item" if longest == 1 else f"{longest} items"
