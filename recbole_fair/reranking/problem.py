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
    """Refuse a length of the lists that is out of range."""
    if not 1 <= k <= MAX_K:
        raise InputError(f"K is {k:,}, but lists must have from 1 to {MAX_K:,} items.")


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items that each user's list can be made from, best first, ties to the lower item index.

    Attributes:
        items: users × width, each candidate's item. Rows are padded at the end with -1.
        scores: users × width, each candidate's score, padded with -inf.
        ranks: users × width, each candidate's place from 1 in the user's whole ranking, padded with 0.
    """

    items: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray

    def take(self, rows: np.ndarray) -> "Candidates":
        """The candidates of these rows, in this order."""
        return Candidates(self.items[rows], self.scores[rows], self.ranks[rows])

    @classmethod
    def concatenate(cls, batches: Sequence["Candidates"]) -> "Candidates":
        """The rows of all `batches`, padded to the widest."""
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
    """Which candidates a reranker chooses from, beside each user's best K.

    Attributes:
        top_n: this many of the user's overall best are candidates.
        groups: the user's best K of each of these groups are candidates.
    """

    top_n: int = 0
    groups: Membership | None = None


def best_of_each_group(options: Any, policy: Policy) -> Wanted:
    """What a reranker wants unless it says otherwise. An option named `top_n` adds the overall best."""
    return Wanted(getattr(options, "top_n", 0), policy.groups.membership)


@dataclass(frozen=True, eq=False)
class Labelled:
    """One split's candidates with its labels. A row is one list.

    Attributes:
        candidates: each row's candidates.
        audience: whom the rows are for.
        hits: rows × width, whether each candidate is held out for its user.
        n_relevant: each row's number of held-out items. A row with none says nothing about hits.
    """

    candidates: Candidates
    audience: Audience
    hits: np.ndarray
    n_relevant: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem(UnderPolicy):
    """All that a reranker is given. A row is one list. `building.build_problem` makes it.

    Attributes:
        candidates: what each row's list can be made from.
        policy: the groups, the attention by rank, and the rules.
        audience: whom the rows are for.
        scores: all scores again, for a reranker that must look past its candidates. Reading them is slow.
        validation: the validation split, for a reranker that declares `validation`.
        n_validation: with it, the number of validation items of each row's user.
        oracle: the problem's own labels, only for a reranker that declares `reads_test_labels`.
        signed: whether some scores are negative, so that a share of a list's score means nothing.
        is_complete: the candidates are all the items that have a score, so `scores` holds nothing more.
        wants_details: false for a point of a curve, of whose details only `feasible` is read.
    """

    candidates: Candidates
    policy: Policy
    audience: Audience
    scores: Scores
    validation: Labelled | None = None
    n_validation: np.ndarray | None = None
    oracle: Labelled | None = None
    signed: bool = False
    is_complete: bool = False
    wants_details: bool = True

    @cached_property
    def history(self) -> np.ndarray:
        """Rows × groups, dense; all zeros for a user with no history."""
        history = self.audience.history
        return history.toarray() if issparse(history) else history

    @property
    def target(self) -> np.ndarray | Bounds | None:
        """The policy's target: one exact share for each group, or `Bounds`, or None."""
        rule = self.policy.target
        if rule is None:
            return None
        return rule.low if rule.divides else Bounds(rule.low, rule.high)

    @property
    def shares(self) -> np.ndarray:
        """The target, for a reranker that takes neither bounds nor rules."""
        assert self.policy.target is not None
        return self.policy.target.low


@dataclass(frozen=True, eq=False)
class Selection:
    """A reranker's answer.

    Attributes:
        columns: users × K, indices into the rows of the candidates, with -1 at the end of a short list.
        details: what the reranker chose or found, as plain JSON values. A false `feasible` among them flags
            that it missed a constraint of its own.
        candidates: what `columns` refer to, if the reranker took more from `Problem.scores`.
        fit: the details as a typed result, from a reranker that `gives_prices`.
    """

    columns: np.ndarray
    details: dict[str, Any] = field(default_factory=dict)
    candidates: Candidates | None = None
    fit: "OptimalFit | None" = None


@dataclass(frozen=True)
class Reranker(Method):
    """A registered reranker, what it needs and what it can do.

    Attributes:
        run: makes the lists from the problem and the options.
        wants: says from the options and the policy which candidates it needs.
        follows_target: it aims at the target.
        takes_bounds: the target may be floors and ceilings.
        takes_rules: it obeys `Policy.rules` too, and needs no target.
        takes_overlapping_groups: an item may be in several main groups.
        personalised: false if it is known to read neither personal targets nor user weights.
        in_order: its rows come in the order in which the users arrive. It may then not read `scores`.
        tunes: the option that it fits to the target, unless the user fixes it.
        gives_prices: its fit is all that a server needs.
        needs_history: it is of no use without the users' histories.
        needs_advantaged: it needs an advantaged group of users.
        validation: whether it gets the validation split.
        reads_test_labels: it gets the labels that it is judged on, and is marked for that.
        check: raises, before any model is trained, the `InputError` that `run` would raise.
    """

    run: Callable[[Problem, Any], Selection]
    wants: Callable[[Any, Policy], Wanted] = best_of_each_group
    follows_target: bool = True
    takes_bounds: bool = False
    takes_rules: bool = False
    takes_overlapping_groups: bool = False
    personalised: bool = True
    in_order: bool = False
    tunes: str | None = None
    gives_prices: bool = False
    needs_history: bool = False
    needs_advantaged: bool = False
    validation: Literal["unused", "optional", "required"] = "unused"
    reads_test_labels: bool = False
    check: Callable[[Any, Policy, Audience], None] | None = None


rerankers: Registry[Reranker] = Registry("reranker")

Run = TypeVar("Run", bound=Callable[[Problem, Any], Selection])


def register_reranker(name: str, **traits: Any) -> Callable[[Run], Run]:
    """Register `function(problem, options) -> Selection` under `name`; `traits` are `Reranker`'s fields."""

    def register(function: Run) -> Run:
        rerankers.add(name, Reranker(function, **traits), function)
        return function

    return register
