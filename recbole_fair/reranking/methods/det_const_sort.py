"""DetConstSort (Geyik et al. 2019): each prefix of a list holds each group's share of it, rounded down."""

from typing import Literal

import numpy as np
from pydantic import Field

from recbole_fair.compiled import kernel
from recbole_fair.core.rules import ROUNDING
from recbole_fair.parallel import map_blocks
from recbole_fair.registry import Knob, Options
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.shares import due_shares, equal_shares


class DetConstSortOptions(Options):
    """`fair.det_const_sort`."""

    strength: float = Field(
        1, ge=0, le=1, description="The part of each list that goes by the shares. The rest goes by score."
    )
    leftover: Literal["deadline", "score"] | None = Field(
        None,
        description="What fills the places that no floor claims. By default `deadline`, as in the paper, "
        "unless that keeps a group out of every list.",
    )


@register_reranker(
    "det_const_sort",
    options=DetConstSortOptions,
    knob=Knob("strength", (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)),
    follows_target=False,
    personalised=False,
)
def det_const_sort(problem: Problem, options: DetConstSortOptions) -> Selection:
    """Give each group's next item a deadline, the rank by which its share calls for it, and keep them all."""
    queues, k = Queues.of(problem), problem.k
    shares, leftover = due_shares(problem, equal_shares(problem.policy.groups)), options.leftover
    if leftover is None:
        leftover = "score" if _deadlines_shut_a_group_out(shares, k) else "deadline"
    shares = options.strength * shares
    deadlines = _deadlines(shares, k)
    if leftover == "score":  # groups under their ceiling tie for the places that no floor claims
        deadlines[(deadlines > k) & (np.arange(k + 1) < k * shares[:, None] - ROUNDING)] = k + 1
    columns, n_owed = queues.empty_lists(), int(options.strength * k + ROUNDING)
    map_blocks(
        lambda rows: _fill(
            columns[rows], queues.heads[rows].copy(), queues.following[rows], queues.lengths[rows],
            queues.items[rows], queues.groups, deadlines, n_owed, np.empty(k),
            np.empty(queues.heads.shape[1], np.int64), np.empty(queues.heads.shape[1]),
        ),
        len(columns),
        4 * k * queues.heads.shape[1],
    )  # fmt: skip
    return Selection(columns, {"strength": options.strength, "leftover": leftover})


def _deadlines(shares: np.ndarray, k: int) -> np.ndarray:
    """Groups × (k + 1): the rank by which a group's first, second, ... item is due."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.ceil(np.arange(1, k + 2) / shares[:, None] - ROUNDING)


def _deadlines_shut_a_group_out(shares: np.ndarray, k: int) -> bool:
    """Whether some group's first item is due only after `k` other items, and so would be in no list."""
    deadlines = _deadlines(shares, k)
    last_in_list = np.partition(deadlines.ravel(), k - 1)[k - 1]
    return bool(deadlines[shares > 0, 0].max() > last_in_list)


@kernel
def _fill(
    columns: np.ndarray,
    heads: np.ndarray,
    following: np.ndarray,
    lengths: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    deadlines: np.ndarray,
    n_owed: int,
    placed_by: np.ndarray,
    taken: np.ndarray,
    due: np.ndarray,
) -> None:
    """Append the item that is due first, and move it up past worse ones that can wait.

    The first `n_owed` places go by deadline, and the rest by score. The last three arrays are working space:
    the deadline of the item at each rank, and for each queue the items taken and the next one's deadline.
    """
    for user in range(len(columns)):
        for queue in range(len(due)):
            taken[queue], due[queue] = 0, deadlines[groups[items[user, heads[user, queue]], 0], 0]
        for end in range(lengths[user]):
            best, column, deadline = 0, 1 << 30, np.inf
            for queue in range(len(due)):
                head, when = heads[user, queue], due[queue] if end < n_owed else np.inf
                if head >= 0 and (when < deadline or (when == deadline and head < column)):
                    best, column, deadline = queue, head, when
            heads[user, best] = following[user, column]
            taken[best] += 1
            due[best] = deadlines[groups[items[user, column], 0], taken[best]]
            rank = end
            while rank > 0 and columns[user, rank - 1] > column and placed_by[rank - 1] > rank:
                columns[user, rank], placed_by[rank] = columns[user, rank - 1], placed_by[rank - 1]
                rank -= 1
            columns[user, rank], placed_by[rank] = column, deadline
