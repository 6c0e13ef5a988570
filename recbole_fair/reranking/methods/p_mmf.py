"""P-MMF (Xu et al. 2023): users are served in turn, under a budget and a moving price for each group."""

import math

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.parallel import frozen
from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues, in_score_order
from recbole_fair.reranking.shares import due_shares
from recbole_fair.reranking.tuning import score_scale

# The learning rates that tuning tries. Each is divided by the number of groups, so prices move equally fast.
STEPS = (0, *np.geomspace(1e-3, 10, 9).tolist())
TUNING_USERS = 1024
MOST_SLACK = 0.1  # with two groups, the paper's 1/G would leave a large majority without any limit


class PMmfOptions(Options):
    """`fair.p_mmf`."""

    fairness: float = Field(0.1, ge=0, description="λ, the weight of the worst-off group's exposure.")
    slack: float | None = Field(
        None,
        ge=0,
        description="How far a budget exceeds a share, as a part of it. By default 1 / groups, at most 0.1.",
    )
    horizon: int = Field(256, ge=1, description="After this many users, budgets and prices start afresh.")
    step: float | None = Field(None, ge=0, description="The prices' learning rate. By default it is tuned.")
    momentum: float = Field(0.1, gt=0, le=1, description="α, the weight of the latest list in a step.")
    sigmoid: bool = Field(False, description="Pass scores through a sigmoid, as the authors do.")


@register_reranker(
    "p_mmf",
    options=PMmfOptions,
    knob=Knob("slack", (1e6, 20, 8, 4, 2, 1, 0.6, 0.35, 0.25, 0.17, 0.1, 0.05, 0)),
    follows_target=False,
    personalised=False,
    in_order=True,
)
def p_mmf(problem: Problem, options: PMmfOptions) -> Selection:
    """Each user takes their best items by score less price, from the groups that have budget left."""
    queues, k, horizon = Queues.of(problem), problem.k, options.horizon
    shares = due_shares(problem, problem.policy.groups.catalogue_shares)
    n_groups = np.count_nonzero(shares)
    slack = min(1 / n_groups, MOST_SLACK) if options.slack is None else options.slack
    rates, scores, unit = frozen((1 + slack) * shares), queues.scores, score_scale(queues.scores)
    if options.sigmoid:
        scores, unit = frozen((1 + np.tanh(scores.astype(float) / 2)) / 2), 1.0
    traffic = frozen(queues.traffic * np.count_nonzero(queues.traffic))

    def serve(step: float, n_users: int) -> tuple[np.ndarray, float]:
        """The first users' lists, and the method's own objective for them."""
        columns, objective = np.full((n_users, k), NO_ITEM, np.int32), 0.0
        for start in range(0, n_users, horizon):
            rows = slice(start, start + horizon)
            slots = k * (traffic[rows].sum() or 1)
            budgets = slots * rates
            score = _serve(
                columns[rows], queues.heads[rows].copy(), queues.following[rows], queues.lengths[rows],
                queues.items[rows], scores[rows], traffic[rows], queues.groups, unit, rates, budgets,
                slots, step / np.sqrt(horizon), options.momentum, options.fairness,
                np.zeros((3, len(rates))), np.empty((2, queues.heads.shape[1])),
            )  # fmt: skip
            least_used = 1 - np.max(budgets[rates > 0] / (slots * rates[rates > 0]))
            objective += score + options.fairness * least_used * slots / k
        return columns, objective

    step = options.step
    if step is None:
        first_users = min(math.ceil(TUNING_USERS / horizon) * horizon, len(traffic))
        step = max((step / n_groups for step in STEPS), key=lambda step: serve(step, first_users)[1])
    columns = in_score_order(serve(step, len(traffic))[0])
    return Selection(columns, {"slack": float(slack), "step": float(step), "score_unit": unit})


@kernel
def _serve(
    columns: np.ndarray,
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    traffic: np.ndarray,
    groups: np.ndarray,
    unit: float,
    rates: np.ndarray,
    budgets: np.ndarray,
    slots: float,
    step: float,
    momentum: float,
    fairness: float,
    by_group: np.ndarray,
    by_queue: np.ndarray,
) -> float:
    """Serve one horizon of `slots` places, drawing on `budgets`. Returns the lists' score in all.

    `rates` has each group's budget for one place. `by_group` and `by_queue` are working space.
    """
    worth, drift, taken = by_group[0], by_group[1], by_group[2]  # `worth` is the price times the rate
    # A queue's `spent` is 0 while its group has budget, 1 after that, and infinite once it is empty.
    values, spent = by_queue[0], by_queue[1]
    total = 0.0
    for user in range(len(columns)):
        for queue in range(len(values)):
            column = heads[user, queue]
            group = groups[items[user, column], 0]
            price = worth[group] / rates[group] if rates[group] > 0 else 0.0
            values[queue] = scores[user, column] / unit - price
            spent[queue] = 1.0 if budgets[group] <= 0 else 0.0
            if column < 0:
                spent[queue] = np.inf
        for rank in range(lengths[user]):
            best = 0
            for queue in range(1, len(values)):
                if spent[queue] < spent[best] or (
                    spent[queue] == spent[best]
                    and (
                        values[queue] > values[best]
                        or (values[queue] == values[best] and heads[user, queue] < heads[user, best])
                    )
                ):
                    best = queue
            column = columns[user, rank] = heads[user, best]
            group, after = groups[items[user, column], 0], following[user, column]
            taken[group] += 1
            total += traffic[user] * scores[user, column] / unit
            heads[user, best] = after
            price = worth[group] / rates[group] if rates[group] > 0 else 0.0
            values[best] = scores[user, after] / unit - price
            if after < 0:
                spent[best] = np.inf

        for group in range(len(rates)):
            budgets[group] -= traffic[user] * taken[group]
            gradient = traffic[user] * (budgets[group] / slots - taken[group] / columns.shape[1])
            drift[group], taken[group] = momentum * gradient + (1 - momentum) * drift[group], 0
            if rates[group] > 0:
                worth[group] -= step * drift[group] / rates[group]
        # The negative prices may sum to -λ at most: raise them evenly, each no further than to 0.
        for _ in range(len(rates)):
            excess, n_negative = -fairness, 0
            for group in range(len(rates)):
                if worth[group] < 0:
                    excess, n_negative = excess - worth[group], n_negative + 1
            if excess <= 1e-15:
                break
            for group in range(len(rates)):
                if worth[group] < 0:
                    raised = worth[group] + excess / n_negative
                    worth[group] = raised if raised < 0 else 0.0
    return total
