"""Welf (Do et al. 2021): the lists with the most welfare of users and of groups of items together.

    welfare = (1 − λ) · mean over users of ψ(utility; α₁)  +  λ · Σ over groups of due · ψ(exposure / due; α₂)

ψ(x; α) is x^α / α, or log x at α = 0, so its slope is x^(α − 1). The lower α is, the more a gain counts for
those who have little. The welfare is concave in a mixture of lists, and Frank–Wolfe maximises it: each step
finds the lists that are best by the present slopes, and gives them the part 2 / (step + 2) of the mixture.

If all users step at once, they all rush to the groups that are short, and a thousand steps pass before their
own tastes count again. So users step one after another, and the groups' slopes follow each of them. That is
block-coordinate Frank–Wolfe, which has the same maximum.
"""

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.parallel import frozen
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
    steps: int = Field(40, ge=1, le=100_000, description="How many Frank–Wolfe steps each user takes.")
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
    queues = Queues.of(problem)
    due = due_shares(problem, equal_shares(problem.policy.groups))
    values, source = _values(problem)
    columns, utilities, exposure = queues.empty_lists(), np.zeros(len(values)), np.zeros(len(due))
    by_queue = np.zeros(queues.heads.shape)

    def take_step(step: int, user_slopes: np.ndarray, item_weight: float, keeps: np.ndarray) -> None:
        _step(
            queues.heads, queues.following, queues.lengths, queues.items, queues.groups, queues.weights,
            queues.traffic, values, frozen(due, float), user_slopes, item_weight, float(options.item_alpha),
            2 / (step + 2), keeps, columns, utilities, by_queue, exposure,
        )  # fmt: skip

    take_step(0, np.ones(len(values)), 0.0, np.ones(len(values), dtype=bool))  # the model's own lists
    usual_utility = float(queues.traffic @ utilities) or 1.0
    drawn = _drawn_steps(len(values), options)
    for step in range(1, options.steps + 1):
        slopes = (utilities / usual_utility + SMOOTHING) ** (options.user_alpha - 1) / usual_utility
        take_step(step, (1 - options.item_weight) * slopes, options.item_weight, drawn == step)
    return Selection(columns, {"values": source, "expected_exposure": exposure.tolist()})


def _values(problem: Problem) -> tuple[np.ndarray, str]:
    """Each candidate's value, which is not negative, and where the values come from."""
    scores = problem.candidates.scores.astype(float)
    chance = None if problem.validation is None else HitChance.fit(problem.validation)
    if chance is not None:
        return frozen(chance.of(problem.candidates.scores, problem.audience.history_length)), "hits"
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


@kernel
def _step(
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    traffic: np.ndarray,
    values: np.ndarray,
    due: np.ndarray,
    user_slopes: np.ndarray,
    item_weight: float,
    item_alpha: float,
    part: float,
    keeps: np.ndarray,
    columns: np.ndarray,
    utilities: np.ndarray,
    by_queue: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """For each user in turn, find the top K by the slopes and give it `part` of the user's mixture.

    The first seven arguments are those of `Queues`. The list goes into `columns` for the users that `keeps`
    marks. The mixture is described by the last three, which are updated: each user's mean value by attention,
    the attention that each user gives to each of their queues, and each group's share of all exposure.
    """
    fronts, group_of = np.empty(heads.shape[1], np.int32), np.empty(heads.shape[1], np.int32)
    bonuses, gains = np.empty(heads.shape[1]), np.empty(heads.shape[1])
    for user in range(len(columns)):
        n_queues = np.count_nonzero(heads[user] >= 0)
        for queue in range(n_queues):
            column = fronts[queue] = heads[user, queue]
            group = group_of[queue] = groups[items[user, column], 0]
            bonuses[queue] = 0.0  # a group that is due nothing adds no welfare
            if due[group] > 0:
                bonuses[queue] = item_weight * (exposure[group] / due[group] + SMOOTHING) ** (item_alpha - 1)
            gains[queue] = user_slopes[user] * values[user, column] + bonuses[queue]
            # The earlier lists make room for the new one.
            exposure[group] -= part * by_queue[user, queue] * traffic[user]
            by_queue[user, queue] *= 1 - part
        utilities[user] *= 1 - part

        all_attention = weights[: lengths[user]].sum()
        for rank in range(lengths[user]):
            best, highest = 0, gains[0]
            for queue in range(1, n_queues):
                if gains[queue] > highest or (gains[queue] == highest and fronts[queue] < fronts[best]):
                    best, highest = queue, gains[queue]
            column, attention = fronts[best], part * weights[rank] / all_attention
            if keeps[user]:
                columns[user, rank] = column
            utilities[user] += attention * values[user, column]
            by_queue[user, best] += attention
            exposure[group_of[best]] += attention * traffic[user]

            after = fronts[best] = following[user, column]
            gains[best] = -np.inf
            if after >= 0:
                gains[best] = user_slopes[user] * values[user, after] + bonuses[best]
