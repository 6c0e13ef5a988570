"""What a reranker is given, what it returns, and how it is registered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from scipy.sparse import issparse

from recbole_fair.core.exposure import NO_ITEM, Membership
from recbole_fair.core.policy import Audience, Policy, UnderPolicy
from recbole_fair.core.rules import Bounds
from recbole_fair.core.scores import Scores
from recbole_fair.errors import InputError
from recbole_fair.registry import Method, Registry

if TYPE_CHECKING:
    from recbole_fair.reranking.fit import OptimalFit

MAX_K = 1000
MAX_GROUPS = 5000  # of the main grouping


def check_k(k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise InputError(f"K is {k:,}, but lists must have from 1 to {MAX_K:,} items.")


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items that each user's list can be made from, best first, ties to the lower item index.

    All three arrays are users × width. Rows are padded at the end with -1, -inf and 0.
    `ranks` count from 1 in the user's whole original ranking.
    """

    items: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray

    def take(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.items[rows], self.scores[rows], self.ranks[rows])

    @classmethod
    def concatenate(cls, batches: Sequence["Candidates"]) -> "Candidates":
        if len(batches) == 1:
            return batches[0]
        width = max(batch.items.shape[1] for batch in batches)

        def stack(arrays: list[np.ndarray], padding: float) -> np.ndarray:
            stacked = np.full((sum(map(len, arrays)), width), padding, dtype=arrays[0].dtype)
            for array, end in zip(arrays, np.cumsum([len(array) for array in arrays]), strict=True):
                stacked[end - len(array) : end, : array.shape[1]] = array
            return stacked

        return cls(
            stack([batch.items for batch in batches], NO_ITEM),
            stack([batch.scores for batch in batches], -np.inf),
            stack([batch.ranks for batch in batches], 0),
        )


@dataclass(frozen=True)
class Wanted:
    """Which candidates a reranker chooses from: each user's best K, and these."""

    top_n: int = 0  # the overall best
    groups: Membership | None = None  # the best K of each of these groups


def best_of_each_group(options: Any, policy: Policy) -> Wanted:
    """What a reranker wants unless it says otherwise. An option named `top_n` adds the overall best."""
    return Wanted(getattr(options, "top_n", 0), policy.groups.membership)


@dataclass(frozen=True, eq=False)
class Labelled:
    """One split's candidates with its labels. A row is one list."""

    candidates: Candidates
    audience: Audience
    hits: np.ndarray  # like `candidates.items`: whether the item is held out for this user
    n_relevant: np.ndarray  # held-out items per row; a row with none says nothing


@dataclass(frozen=True, eq=False)
class Problem(UnderPolicy):
    """A row is one list. `building.build_problem` makes it, whatever the source of the scores."""

    candidates: Candidates
    policy: Policy
    audience: Audience
    scores: Scores  # all of them again, for a reranker that must look past its candidates; not cheap
    validation: Labelled | None = None  # for a reranker that declares `validation`
    n_validation: np.ndarray | None = None  # with it: how many validation items each row's user has
    oracle: Labelled | None = None  # the problem's own labels; given only to `reads_test_labels` rerankers

    @cached_property
    def history(self) -> np.ndarray:
        """Rows × groups, dense; all zeros for a user with no history."""
        history = self.audience.history
        return history.toarray() if issparse(history) else history

    @property
    def target(self) -> np.ndarray | Bounds | None:
        """The policy's target as plain arrays."""
        rule = self.policy.target
        return None if rule is None else rule.low if rule.divides else Bounds(rule.low, rule.high)

    @property
    def shares(self) -> np.ndarray:
        """The target, for a reranker that takes neither bounds nor rules."""
        assert self.policy.target is not None
        return self.policy.target.low


@dataclass(frozen=True, eq=False)
class Selection:
    """A reranker's answer.

    `columns` is users × K, indices into the rows of the candidates, with -1 at the end of a short list.
    `details` holds what the reranker chose or found, as plain JSON values. A false `details["feasible"]`
    flags that a constraint of the reranker's own was missed.
    """

    columns: np.ndarray
    details: dict[str, Any] = field(default_factory=dict)
    candidates: Candidates | None = None  # in place of the problem's, if it took more from `Problem.scores`
    fit: "OptimalFit | None" = None  # `details` as a typed result, from a reranker that `gives_prices`


@dataclass(frozen=True)
class Reranker(Method):
    """A registered reranker, what it needs and what it can do."""

    run: Callable[[Problem, Any], Selection]
    wants: Callable[[Any, Policy], Wanted] = best_of_each_group
    follows_target: bool = True
    takes_bounds: bool = False
    takes_rules: bool = False  # it obeys `Policy.rules` too, and needs no target
    takes_overlapping_groups: bool = False
    personalised: bool = True  # False if it is known to read neither personal targets nor user weights
    in_order: bool = False  # its rows come in the order in which the users arrive; it may not read `scores`
    tunes: str | None = None  # the option that it fits to the target, unless the user fixes it
    gives_prices: bool = False  # its details are all that a server needs
    needs_history: bool = False
    needs_advantaged: bool = False
    validation: Literal["unused", "optional", "required"] = "unused"
    reads_test_labels: bool = False
    # Raises, before any model is trained, the `InputError` that `run` would raise.
    check: Callable[[Any, Policy, Audience], None] | None = None


rerankers: Registry[Reranker] = Registry("reranker")

Run = TypeVar("Run", bound=Callable[[Problem, Any], Selection])


def register_reranker(name: str, **traits: Any) -> Callable[[Run], Run]:
    """Register `function(problem, options) -> Selection` under `name`; `traits` are `Reranker`'s fields."""

    def register(function: Run) -> Run:
        rerankers.add(name, Reranker(function, **traits), function)
        return function

    return register
