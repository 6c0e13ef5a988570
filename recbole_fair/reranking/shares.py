"""What each group is due, for the rerankers that lean towards a target without promising to meet it."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import ROUNDING
from recbole_fair.core.slots import Slots
from recbole_fair.registry import Options
from recbole_fair.reranking.problem import Problem

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: tuple(map(str, np.atleast_1d(np.asarray(given, dtype=object))))),
]


class ProtectingOptions(Options):
    """The option of the rerankers that split the groups into protected ones and the rest."""

    protected: Names | None = Field(
        None, description="The groups to favour. By default those that the model gives well under their due."
    )


def check_protected(options: ProtectingOptions, policy: Policy, audience: Audience) -> None:
    """Refuse a protected group that does not exist."""
    for name in options.protected or ():
        policy.groups.index(name, "protected")


def equal_shares(groups: Grouping) -> np.ndarray:
    """The same share for each group that has items."""
    return np.where(groups.sizes > 0, 1 / max(int(np.count_nonzero(groups.sizes)), 1), 0)


def due_shares(problem: Problem, default: np.ndarray) -> np.ndarray:
    """The target's shares, or `default`. For bounds: the exposure within them that is nearest the model's."""
    target = problem.policy.target
    if target is None:
        return default
    if target.divides:
        return target.low
    from scipy.optimize import brentq

    own = _own_exposure(problem)

    def shifted(shift: float) -> np.ndarray:
        return np.clip(own + shift, target.low, target.high)

    total = np.clip(1, shifted(-1).sum(), shifted(1).sum())  # the bounds' sums may be rounded past 1
    return shifted(brentq(lambda shift: shifted(shift).sum() - total, -1, 1))


def protected_groups(problem: Problem, options: ProtectingOptions) -> tuple[np.ndarray, float]:
    """A mask of the groups to favour, and the share that they are due together."""
    groups = problem.policy.groups
    two_sided = problem.policy.target is None and groups.labelled.sum() <= 2
    due = due_shares(problem, equal_shares(groups) if two_sided else groups.catalogue_shares)
    if options.protected is not None:
        mask = np.isin(groups.names, options.protected)
    elif two_sided:
        mask = np.arange(len(due)) == problem.minority
    else:
        own = _own_exposure(problem)
        mask = own < due - ROUNDING
        if mask.any():
            # Leave out groups that are barely short: a large one would take all of the favour.
            missing = 1 - own / np.maximum(due, ROUNDING)
            missing_in_all = 1 - own[mask].sum() / due[mask].sum()
            mask &= missing >= missing_in_all / 2
    return mask, min(float(due[mask].sum()), 1.0)


def _own_exposure(problem: Problem) -> np.ndarray:
    """Each group's share of the exposure in the model's own lists."""
    lists = Slots.of(problem.candidates.items[:, : problem.k])
    reach = lists.reach(problem.weights, problem.policy.n_items, problem.audience.traffic)
    return problem.membership.totals(reach.exposure, split=True)
