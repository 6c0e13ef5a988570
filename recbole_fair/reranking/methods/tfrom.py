"""TFROM in its online form: users are served in turn, against running totals of exposure."""

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.parallel import frozen
from recbole_fair.registry import Options
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues, best_fitting


@register_reranker("tfrom", personalised=False, in_order=True)
def tfrom(problem: Problem, options: Options) -> Selection:
    """Place the best items whose groups have quota left, then fill the gaps with the best unused items."""
    queues = Queues.of(problem)
    columns = queues.empty_lists()
    traffic = frozen(queues.traffic / (queues.traffic.max(initial=0) or 1))
    _serve(
        columns, queues.heads.copy(), queues.following, queues.lengths, queues.items, queues.groups,
        queues.weights, traffic, frozen(problem.shares, float), np.zeros(problem.membership.n_groups),
    )  # fmt: skip
    return Selection(columns)


@kernel
def _serve(
    columns: np.ndarray,
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    traffic: np.ndarray,
    target: np.ndarray,
    balance: np.ndarray,
) -> None:
    """Fill `columns` user by user.

    `balance` is each group's quota less its exposure so far. Two growing totals would lose precision.
    """
    room = np.empty(heads.shape[1], np.float64)
    for user in range(len(columns)):
        total = 0.0
        for rank in range(lengths[user]):
            total += weights[rank]
        for group in range(len(target)):
            balance[group] += traffic[user] * total * target[group]
        user_heads = heads[user]
        for queue in range(len(user_heads)):
            room[queue] = np.inf  # a list without traffic uses up no quota
            if user_heads[queue] >= 0 and traffic[user] > 0:
                room[queue] = balance[groups[items[user, user_heads[queue]], 0]] / traffic[user]
        for second_pass in range(2):
            for rank in range(lengths[user]):
                if columns[user, rank] >= 0:
                    continue
                queue = best_fitting(user_heads, room, -np.inf if second_pass else weights[rank])
                if queue >= 0:
                    column = columns[user, rank] = user_heads[queue]
                    user_heads[queue] = following[user, column]
                    room[queue] -= weights[rank]
                    balance[groups[items[user, column], 0]] -= traffic[user] * weights[rank]
