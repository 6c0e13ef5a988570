"""How a rule's bounds follow from its groups, so that they can be worked out for a later catalogue too."""

from typing import Literal

import numpy as np
from pydantic import Field

from recbole_fair.core.grouping import Grouping
from recbole_fair.registry import Options


class BoundsFormula(Options):
    """Bounds that name no group: `shares`, or else `min` and `max` for each."""

    shares: Literal["equal", "avg_equal"] | None = Field(
        None, description="Exact shares: the same for each group, or each group's share of the catalogue."
    )
    min: float | None = Field(None, ge=0, description="Each group's floor.")
    max: float | None = Field(None, ge=0, description="Each group's ceiling.")
    relative_to: str | None = Field(
        None, description="`min` and `max` are multiples of the group's share of this."
    )

    def bounds(
        self, groups: Grouping, bounded: np.ndarray, merit: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's floor and ceiling. Multiples of a share may come to more than 1.

        Args:
            groups: The rule's groups.
            bounded: (groups,) a mask of those that the rule is about.
            merit: (items,) for `relative_to`, each item's amount of it.
        """
        if self.shares == "avg_equal":
            return groups.catalogue_shares, groups.catalogue_shares
        if self.shares == "equal":
            shares = beside_unlabelled(groups, bounded / bounded.sum())
            return shares, shares
        unit = np.ones(len(bounded))
        if merit is not None:
            # An item in several groups counts in full for each, as its exposure does under a rule.
            unit = groups.membership.totals(merit, split=False) / merit.sum()
        low, high = np.zeros(len(bounded)), np.ones(len(bounded))
        if self.min is not None:
            low[bounded] = self.min * unit[bounded]
        if self.max is not None:
            high[bounded] = self.max * unit[bounded]
        return low, high


def beside_unlabelled(groups: Grouping, shares: np.ndarray) -> np.ndarray:
    """The `shares` of `groups`, scaled so that unlabelled items keep their share of the catalogue."""
    if groups.labelled[-1]:
        return shares
    kept = groups.catalogue_shares[-1]
    return np.append(shares[:-1] * (1 - kept), kept)
