"""UFR (Li et al. 2021): the lists with the most total score whose two user groups have nearly equal F1.

`ufr_oracle` counts the hits in the test labels, as published. `ufr` counts expected hits instead.
"""

from typing import Any

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.errors import InputError
from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.candidates import DEFAULT_TOP_N
from recbole_fair.reranking.problem import (
    Candidates,
    Labelled,
    Problem,
    Selection,
    Wanted,
    register_reranker,
)
from recbole_fair.reranking.shared_limit import choose_within

RIDGE = 1e-2  # keeps the fit finite where a user group has no validation hit
TRAITS: dict[str, Any] = {
    "wants": lambda options, policy: Wanted(options.top_n),
    "validation": "required",
    "needs_advantaged": True,
    "knob": Knob("keep", (1, 0.8, 0.6, 0.5, 0.4, 0.2, 0.1, 0), "UOF"),
    "check": lambda *given: _check_options(*given),
    "follows_target": False,
    "personalised": False,
    "takes_bounds": True,
    "takes_overlapping_groups": True,
}


class UfrOptions(Options):
    """`fair.ufr` and `fair.ufr_oracle`."""

    epsilon: float | None = Field(
        default=None,
        ge=0,
        description="The most by which the groups' mean F1 may differ. By default `keep` sets it.",
    )
    keep: float = Field(
        default=0.5, ge=0, description="The part of the groups' validation gap that may stay."
    )
    top_n: int = Field(
        default=DEFAULT_TOP_N, ge=1, description="How many of each user's best items a list is chosen from."
    )


@register_reranker("ufr", options=UfrOptions, **TRAITS)
def ufr(problem: Problem, options: UfrOptions) -> Selection:
    """Balance the two user groups' F1 as validation data predicts it."""
    assert problem.validation is not None and problem.n_validation is not None
    ranks, advantaged = (
        problem.candidates.ranks[:, : options.top_n],
        _advantaged(problem.audience, "reranked"),
    )
    chances = hit_chances(problem.validation, ranks, problem.n_validation, advantaged, options.top_n)
    return _balance(problem, options, chances, problem.n_validation)


@register_reranker("ufr_oracle", options=UfrOptions, reads_test_labels=True, **TRAITS)
def ufr_oracle(problem: Problem, options: UfrOptions) -> Selection:
    """Balance the two user groups' F1 on the test labels themselves."""
    if problem.oracle is None:
        raise InputError("'ufr_oracle' needs the test labels. Without them, use 'ufr'.")
    return _balance(problem, options, problem.oracle.hits[:, : options.top_n], problem.oracle.n_relevant)


def hit_chances(
    validation: Labelled, ranks: np.ndarray, n_held_out: np.ndarray, advantaged: np.ndarray, top_n: int
) -> np.ndarray:
    """The chance of a hit at each of `ranks` (users × candidates), fitted on the `top_n` of `validation`.

    It is a logistic regression on the logarithms of the rank and of `n_held_out` (users,), each user's number
    of held-out items. The `advantaged` users and the others get one each. UFR needs chances by rank and by
    user group, so it does not use the `HitChance` of `optimal`, which goes by score.
    """
    from scipy.optimize import minimize  # slow to import
    from scipy.special import expit

    def loss(
        slopes: np.ndarray, x: np.ndarray, hits: np.ndarray, trials: np.ndarray
    ) -> tuple[float, np.ndarray]:
        logits = x @ slopes
        value = trials @ np.logaddexp(0, logits) - hits @ logits + RIDGE * slopes @ slopes / 2
        return value, (trials * expit(logits) - hits) @ x + RIDGE * slopes

    def predictors(rank: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.stack(np.broadcast_arrays(1.0, np.log(np.maximum(rank, 1)), np.log(np.maximum(n, 1))), -1)

    chances = np.zeros(ranks.shape)
    usable = _in_top(validation.candidates, top_n) & (validation.n_relevant > 0)[:, None]
    base = ranks.shape[1] + validation.hits.shape[1] + 1
    for group in (True, False):
        rows, columns = np.nonzero(
            usable & (_advantaged(validation.audience, "validation") == group)[:, None]
        )
        # Candidates with the same predictors are counted together.
        keys = validation.n_relevant[rows].astype(np.int64) * base + columns + 1
        keys, cell, trials = np.unique(keys, return_inverse=True, return_counts=True)
        hits = np.bincount(cell, validation.hits[rows, columns], len(keys))
        counted = predictors(keys % base, keys // base), hits, trials
        slopes = minimize(loss, np.zeros(3), counted, jac=True, tol=1e-9).x
        own = advantaged == group
        chances[own] = expit(predictors(ranks[own], n_held_out[own, None]) @ slopes)
    return chances


def _check_options(options: UfrOptions, policy: Policy, audience: Audience) -> None:
    if options.top_n < policy.k:
        raise InputError(f"UFR's top_n is {options.top_n}, but lists have {policy.k} items. Raise top_n.")
    _advantaged(audience, "reranked")


def _advantaged(audience: Audience, split: str) -> np.ndarray:
    """A mask of the advantaged users. It refuses a split that lacks either group."""
    advantaged = audience.advantaged
    if advantaged is None or advantaged.all() or not advantaged.any():
        raise InputError(
            f"UFR compares two user groups, but the {split} users are all in one. Change user_groups."
        )
    return advantaged


def _in_top(candidates: Candidates, top_n: int) -> np.ndarray:
    """A mask of the first `top_n` columns: those that hold the user's overall best."""
    ranks = candidates.ranks[:, :top_n]
    return (ranks >= 1) & (ranks <= top_n)


def _gap_per_hit(n_held_out: np.ndarray, advantaged: np.ndarray, k: int) -> np.ndarray:
    """What a hit in each row adds to the advantaged users' mean F1 less the others'."""
    return 2 / (k + n_held_out) * np.where(advantaged, 1 / advantaged.sum(), -1 / np.sum(~advantaged))


def _balance(problem: Problem, options: UfrOptions, hits: np.ndarray, n_held_out: np.ndarray) -> Selection:
    """The lists with the most score whose gap in F1, counted from `hits` (users × top_n), is within ε."""
    k, epsilon, validation = problem.k, options.epsilon, problem.validation
    assert validation is not None
    if epsilon is None:
        per_hit = _gap_per_hit(validation.n_relevant, _advantaged(validation.audience, "validation"), k)
        epsilon = abs(float(validation.hits[:, :k].sum(axis=1) @ per_hit)) * options.keep
    usable = _in_top(problem.candidates, options.top_n)
    scores = np.where(usable, problem.candidates.scores[:, : options.top_n].astype(float), -np.inf)
    gap_per_hit = _gap_per_hit(n_held_out, _advantaged(problem.audience, "reranked"), k)
    loads = np.where(usable, hits, 0) * gap_per_hit[:, None]
    chosen, most = choose_within(scores, loads, k, epsilon)

    columns = np.full((len(chosen), k), NO_ITEM)
    columns[np.arange(k) < chosen.sum(axis=1, keepdims=True)] = np.nonzero(chosen)[1]
    reached = float(loads[chosen].sum())
    details = {
        "feasible": abs(reached) <= epsilon + 1e-12,
        "epsilon": epsilon,
        "f1_gap": reached,
        "f1_gap_before": float(loads[:, :k].sum()),
        "gap": max(most - float(scores[chosen].sum()), 0) / len(chosen),
    }
    return Selection(columns, details)
