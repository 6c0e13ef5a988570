"""What a rescorer is given, what it returns, and how it is registered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Batch, Scores
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.registry import Method, Options, Registry

if TYPE_CHECKING:
    from recbole_fair.rescoring.lift import FittedLift


@dataclass(frozen=True, eq=False)
class ValidationLists:
    """The validation split. A row is one list.

    Attributes:
        scores: The model's, as rows × items in batches.
        users: (rows,) each one's user.
        relevant: Rows × items, what is held out. Further columns stand for held-out ids that are no item.
        histories: Each row's history at the time of its list.
        hidden: Rows × items, what may not be shown. None if everything may.
        in_future: Whether the held-out items came after the training items in time.
    """

    scores: Scores
    users: np.ndarray
    relevant: csr_array
    histories: Histories
    hidden: csr_array | None = None
    in_future: bool = False


@dataclass(frozen=True, eq=False)
class RescoringContext:
    """All that a rescorer may know when it is fitted. It holds nothing of the test split.

    Attributes:
        known: The users, the items and the training interactions.
        groupings: The groups of all users.
        validation: Given only to a rescorer that `needs_validation`.
        seed: The run's.
    """

    known: UsersAndItems
    groupings: tuple[Grouping, ...]
    validation: ValidationLists | None
    seed: int


@dataclass(frozen=True, eq=False)
class Rescoring:
    """A fitted rescorer.

    Attributes:
        apply: Takes a batch and its rows' users, and returns scores like `batch.scores` that keep each -inf.
            To change the candidates too, it returns a whole batch.
        details: What was fitted, as plain JSON values.
        fitted_lift: For `lift`, what a server needs to give the same scores.
    """

    apply: Callable[[Batch, np.ndarray], Any]
    details: dict[str, Any] = field(default_factory=dict)
    fitted_lift: "FittedLift | None" = None


@dataclass(frozen=True)
class Rescorer(Method):
    """A registered rescorer.

    Attributes:
        fit: Takes the context and the options.
        needs_validation: Whether it is given the validation split, and refused without one.
        check: Takes the users and items, the users' groupings and the options. Before any training, it raises
            the `InputError` that `fit` would raise.
    """

    fit: Callable[[RescoringContext, Any], Rescoring]
    needs_validation: bool = False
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
    """The model's own scores."""
    return Rescoring(lambda batch, users: batch.scores)
