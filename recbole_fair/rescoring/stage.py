"""What a rescorer is given, what it returns, and how it is registered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.scores import Batch, Scores
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.registry import Method, Options, Registry


@dataclass(frozen=True, eq=False)
class Validation:
    """The validation split. A row is one list."""

    scores: Scores
    users: np.ndarray
    relevant: csr_array  # rows × items, and perhaps further columns for held-out ids that are no item


@dataclass(frozen=True, eq=False)
class RescoringContext:
    """All that a rescorer may know. It holds nothing of the test split."""

    known: UsersAndItems
    groupings: tuple[Grouping, ...]  # of all users
    validation: Validation | None  # given only to a rescorer that `needs_validation`
    seed: int


@dataclass(frozen=True, eq=False)
class Rescoring:
    """A fitted rescorer. `apply(batch, users)` returns scores like `batch.scores`, keeping each -inf."""

    apply: Callable[[Batch, np.ndarray], Any]
    details: dict[str, Any] = field(default_factory=dict)  # what was fitted, as plain JSON values


@dataclass(frozen=True)
class Rescorer(Method):
    fit: Callable[[RescoringContext, Any], Rescoring]
    needs_validation: bool = False
    # Raises, cheaply and before any training, an `InputError` that `fit` would raise.
    check: Callable[[UsersAndItems, tuple[Grouping, ...], Any], object] | None = None


rescorers: Registry[Rescorer] = Registry("rescorer")

Fit = TypeVar("Fit", bound=Callable[[RescoringContext, Any], Rescoring])


def register_rescorer(name: str, **traits: Any) -> Callable[[Fit], Fit]:
    """Register `function(context, options) -> Rescoring` under `name`; `traits` are `Rescorer`'s fields."""

    def register(function: Fit) -> Fit:
        rescorers.add(name, Rescorer(function, **traits), function)
        return function

    return register


@register_rescorer("none")
def unchanged(context: RescoringContext, options: Options) -> Rescoring:
    return Rescoring(lambda batch, users: batch.scores)
