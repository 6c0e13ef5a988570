"""PCT's two-pass reranker (Wang et al. 2023, Algorithm 1)."""

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.parallel import frozen, map_blocks
from recbole_fair.reranking.personal_targets import check_solver, problem_targets
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues, best_fitting
from recbole_fair.reranking.tuning import TunedOptions, with_tradeoff


class PctOptions(TunedOptions):
    """`fair.pct`."""


@register_reranker("pct", options=PctOptions, tier=1, tunes="tradeoff", check=check_solver)
def pct(problem: Problem, options: PctOptions) -> Selection:
    """Place the best items that fit the personal target, then fill the gaps by marginal relevance."""
    queues = Queues.of(problem)
    targets = frozen(problem_targets(problem, options), float)
    ranks = frozen(problem.candidates.ranks, np.int32)
    n_users, row_cost = len(targets), 4 * problem.k * queues.heads.shape[1]

    # The first pass does not depend on λ, so tuning repeats only the second.
    placed, heads, room = queues.empty_lists(), queues.heads.copy(), np.zeros(queues.heads.shape)
    map_blocks(
        lambda rows: _place_fitting(
            placed[rows], heads[rows], room[rows], queues.following[rows], queues.lengths[rows],
            queues.items[rows], targets[rows], queues.groups, queues.weights,
        ),
        n_users,
        row_cost,
    )  # fmt: skip

    def choose(tradeoff: float) -> np.ndarray:
        columns = placed.copy()
        map_blocks(
            lambda rows: _fill_gaps(
                columns[rows], heads[rows].copy(), room[rows].copy(), queues.following[rows],
                queues.lengths[rows], queues.items[rows], ranks[rows], queues.weights, tradeoff,
            ),
            n_users,
            row_cost // 2,
        )  # fmt: skip
        return columns

    return with_tradeoff(problem, queues, choose, options, scale=0.3)


@kernel
def _place_fitting(
    columns: np.ndarray,
    heads: np.ndarray,
    room: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Pass one: at each rank, place the best item whose group stays within the user's target.

    It leaves in `room` each queue's t − e: the exposure that its group is still due.
    """
    for user in range(len(columns)):
        total = 0.0
        for rank in range(lengths[user]):
            total += weights[rank]
        user_heads, user_room = heads[user], room[user]
        for queue in range(len(user_heads)):
            if user_heads[queue] >= 0:
                user_room[queue] = total * targets[user, groups[items[user, user_heads[queue]], 0]]
        for rank in range(lengths[user]):
            queue = best_fitting(user_heads, user_room, weights[rank])
            if queue >= 0:
                columns[user, rank] = user_heads[queue]
                user_heads[queue] = following[user, user_heads[queue]]
                user_room[queue] -= weights[rank]


@kernel
def _fill_gaps(
    columns: np.ndarray,
    heads: np.ndarray,
    room: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    tradeoff: float,
) -> None:
    """Pass two: fill each empty rank with the highest λ / original rank − (1 − λ)·½‖e⁺ − t‖².

    Only one term of that norm differs between candidates: r_k·(t − e), for the candidate's own group.
    """
    for user in range(len(columns)):
        for rank in range(lengths[user]):
            if columns[user, rank] >= 0:
                continue
            best, best_value, pull = 0, -np.inf, (1 - tradeoff) * weights[rank]
            for queue in range(heads.shape[1]):
                column = heads[user, queue]
                if column < 0:
                    continue
                value = tradeoff / ranks[user, np.uint32(column)] + pull * room[user, queue]
                if value > best_value or (
                    value == best_value and items[user, column] < items[user, heads[user, best]]
                ):
                    best, best_value = queue, value
            columns[user, rank] = heads[user, best]
            heads[user, best] = following[user, heads[user, best]]
            room[user, best] -= weights[rank]
