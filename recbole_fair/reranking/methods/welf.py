"""Welf (Do et al. 2021): the lists with the most welfare of users and of groups of items together.

    welfare = (1 − λ) · mean over users of ψ(utility; α₁)  +  λ · Σ over groups of due · ψ(exposure / due; α₂)

ψ(x; α) is x^α / α, or log x at α = 0, so its slope is x^(α − 1). The lower α is, the more a gain counts for
those who have little. The welfare is concave in a mixture of lists, and Frank–Wolfe maximises it: each step
finds the lists that are best by the present slopes, and gives them the part 2 / (step + 2) of the mixture.
"""

from functools import partial

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.parallel import frozen, map_blocks
from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.shares import due_shares, equal_shares
from recbole_fair.reranking.tuning import score_scale

SMOOTHING = 1e-3  # added to ψ's argument, which is near 1, so that the slope at 0 is finite


class WelfOptions(Options):
    """`fair.welf`."""

    item_weight: float = Field(0.5, ge=0, lt=1, description="λ, the weight of the item groups' welfare.")
    user_alpha: float = Field(
        0, ge=-20, le=1, description="α₁. At 1 all users' gains count alike; less favours the worst off."
    )
    item_alpha: float = Field(0, ge=-20, le=1, description="α₂, the same for the groups of items.")
    steps: int = Field(100, ge=1, le=100_000, description="The number of Frank–Wolfe steps.")
    seed: int = Field(0, ge=0, description="The seed by which each user's list is drawn from the mixture.")


@register_reranker(
    "welf",
    options=WelfOptions,
    knob=Knob("item_weight", (0, 0.001, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99)),
    follows_target=False,
    personalised=False,
    validation="optional",
)
def welf(problem: Problem, options: WelfOptions) -> Selection:
    """Each user gets one of their lists in the mixture, drawn with the chance that it has there."""
    queues, weight = Queues.of(problem), options.item_weight
    due = due_shares(problem, equal_shares(problem.policy.groups))
    values, source = _values(problem)
    best_lists = partial(_best_lists, queues, values)
    drawn = _drawn_steps(len(values), options)

    columns, utilities, exposure = best_lists(np.ones(len(values)), np.zeros(len(due)))  # the model's own
    usual_utility = float(queues.traffic @ utilities) or 1.0
    for step in range(1, options.steps + 1):
        user_slopes = (utilities / usual_utility + SMOOTHING) ** (options.user_alpha - 1) / usual_utility
        group_slopes = np.zeros(len(due))  # a group that is due nothing adds no welfare
        group_slopes[due > 0] = (exposure[due > 0] / due[due > 0] + SMOOTHING) ** (options.item_alpha - 1)
        lists, their_utilities, their_exposure = best_lists((1 - weight) * user_slopes, weight * group_slopes)
        part = 2 / (step + 2)
        utilities += part * (their_utilities - utilities)
        exposure += part * (their_exposure - exposure)
        columns[drawn == step] = lists[drawn == step]
    return Selection(columns, {"values": source, "expected_exposure": exposure.tolist()})


def _values(problem: Problem) -> tuple[np.ndarray, str]:
    """Each candidate's value, which is not negative, and where the values come from."""
    scores = problem.candidates.scores.astype(float)
    chance = None if problem.validation is None else HitChance.fit(problem.validation)
    if chance is not None:
        return frozen(chance.of(problem.candidates, problem.audience.history_length)), "hits"
    is_candidate = np.isfinite(scores)
    if scores.min(initial=0, where=is_candidate) >= 0:
        return frozen(scores), "scores"
    in_own_lists = scores[:, : problem.k][is_candidate[:, : problem.k]]
    distance = (scores - np.median(in_own_lists)) / score_scale(scores)
    return frozen((1 + np.tanh(2 * distance)) / 2), "sigmoid of scores"


def _drawn_steps(n_users: int, options: WelfOptions) -> np.ndarray:
    """For each user, the step whose list they get. Step 0 has the model's own lists.

    In the final mixture, step t has a part in proportion to t + 1. That is known beforehand, so the lists of
    the other steps need not be kept. Evenly spaced draws give each step its part of the users.
    """
    ends = np.cumsum(np.arange(1, options.steps + 2))
    random = np.random.default_rng(options.seed)
    draws = (random.permutation(n_users) + random.random()) / n_users
    return np.searchsorted(ends, draws * ends[-1])


def _best_lists(
    queues: Queues, values: np.ndarray, user_slopes: np.ndarray, group_slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each user's top K by user slope · value + group slope.

    Returns their columns (users × K), each user's utility, and each group's share of the exposure.
    """
    columns, utilities = queues.empty_lists(), np.zeros(len(values))

    def fill(rows: slice) -> np.ndarray:
        exposure = np.zeros(len(group_slopes))
        _fill_lists(
            queues.heads[rows], queues.following[rows], queues.lengths[rows], queues.items[rows],
            queues.groups, queues.weights, queues.traffic[rows], values[rows], user_slopes[rows],
            group_slopes, columns[rows], utilities[rows], exposure,
        )  # fmt: skip
        return exposure

    exposure = np.sum(map_blocks(fill, len(values), queues.heads.shape[1] * columns.shape[1]), axis=0)
    return columns, utilities, exposure


@kernel
def _fill_lists(
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    traffic: np.ndarray,
    values: np.ndarray,
    user_slopes: np.ndarray,
    group_slopes: np.ndarray,
    columns: np.ndarray,
    utilities: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """Merge each user's queues, and write the lists into `columns`, `utilities` and `exposure`.

    A utility is the mean value of a list's items, weighted by the attention that their ranks get.
    """
    fronts, gains = np.empty(heads.shape[1], np.int32), np.empty(heads.shape[1])
    for user in range(len(columns)):
        n_queues = 0
        while n_queues < heads.shape[1] and heads[user, n_queues] >= 0:
            column = fronts[n_queues] = heads[user, n_queues]
            bonus = group_slopes[groups[items[user, column], 0]]
            gains[n_queues] = user_slopes[user] * values[user, column] + bonus
            n_queues += 1
        all_attention = 0.0
        for rank in range(lengths[user]):
            all_attention += weights[rank]

        for rank in range(lengths[user]):
            best, highest = 0, gains[0]
            for queue in range(1, n_queues):
                if gains[queue] > highest or (gains[queue] == highest and fronts[queue] < fronts[best]):
                    best, highest = queue, gains[queue]
            column = columns[user, rank] = fronts[best]
            group, attention = groups[items[user, column], 0], weights[rank] / all_attention
            utilities[user] += attention * values[user, column]
            exposure[group] += attention * traffic[user]

            after = fronts[best] = following[user, column]
            gains[best] = -np.inf
            if after >= 0:
                gains[best] = user_slopes[user] * values[user, after] + group_slopes[group]
