"""Balanced assignments from a matrix of similarities: by network simplex, or by Sinkhorn's iteration.

In a balanced assignment every row gets a column, and the columns' loads differ by at most one. `similarity`
is always a sparse rows × columns matrix, in which a pair that is not stored has the similarity 0.
"""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from recbole_fair.compiled import kernel

logger = logging.getLogger("recbole_fair")

UNASSIGNED = -1
NEARLY_TIGHT = 0.03  # a pair whose reduced cost is below this may well be in the best assignment
BYTES_PER_PAIR = 64  # Sinkhorn's peak memory for each overlapping pair
TOLERANCE = 1e-3  # the share of the mass that may sit in the wrong column
STEPS_PER_KERNEL = 10  # few enough that the scalings cannot overflow


def complete(assignment: np.ndarray, n_columns: int) -> np.ndarray:
    """`assignment`, with its unassigned rows seated in order in the places that `n_columns` have left."""
    waiting = assignment == UNASSIGNED
    low, n_larger = divmod(len(assignment), n_columns)
    loads = np.bincount(assignment[~waiting], minlength=n_columns)
    sizes = np.full(n_columns, low)
    sizes[np.argsort(-loads, kind="stable")[:n_larger]] += 1
    completed = assignment.copy()
    completed[waiting] = np.repeat(np.arange(n_columns), sizes - loads)
    return completed


def assign_exactly(similarity: csr_array) -> np.ndarray:
    """A column for each row, with loads that differ by at most one and the greatest total similarity.

    With more rows than columns, the simplex starts on the pairs that a rough entropic plan favours. Its
    potentials then price every other pair, and it runs again with more until none could improve the total.
    With as many columns as rows, the potentials rule out too few pairs, so it starts on all of them.
    """
    pairs = similarity.tocoo()
    active = np.ones(pairs.nnz, dtype=bool)
    if pairs.shape[0] > pairs.shape[1]:
        rough = entropic_plan(similarity, epsilon=0.003, max_iterations=20)
        active = (
            pairs.data + rough.row_potential[pairs.row] + rough.column_potential[pairs.col] > -NEARLY_TIGHT
        )
    while True:
        chosen = coo_array((pairs.data[active], (pairs.row[active], pairs.col[active])), shape=pairs.shape)
        assignment, of_rows, of_columns = _network_simplex(chosen)
        reduced_cost = 1 - pairs.data - of_rows[pairs.row] - of_columns[pairs.col]
        if not (reduced_cost[~active] < -1e-9).any():
            return complete(assignment, pairs.shape[1])
        active |= reduced_cost < NEARLY_TIGHT / 2


def _network_simplex(overlaps: coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best partial assignment on the stored pairs, and the potentials of the rows and the columns.

    Pairs that are not stored all cost the same, so one spare node per side stands for them. Every column
    asks for the larger load. It has a filler of one unit, which either takes the column's last place or
    drains away; the drain takes as many fillers as there are larger columns, so the solver chooses those.
    """
    import ot  # takes a second, as it imports torch

    n_rows, n_columns = overlaps.shape
    low, n_larger = divmod(n_rows, n_columns)
    rows, columns = np.arange(n_rows), np.arange(n_columns)
    spare_row, fillers = n_rows, n_rows + 1 + columns
    spare_column, drain = n_columns, n_columns + 1
    supply = np.concatenate([np.ones(n_rows), [n_rows], np.ones(n_columns)])
    demand = np.concatenate([np.full(n_columns, low + 1.0), [n_rows, n_larger]])

    arcs = [
        (overlaps.row, overlaps.col, 1 - overlaps.data),
        (rows, spare_column, 1.0),
        (spare_row, np.append(columns, spare_column), 0.0),
        (fillers, columns, 0.0),
        (fillers, drain, 0.0),
    ]
    sources, targets, costs = map(
        np.concatenate, zip(*(np.broadcast_arrays(*arc) for arc in arcs), strict=True)
    )
    network = coo_array((np.maximum(costs, 0), (sources, targets)), shape=(len(supply), len(demand)))
    plan, log = ot.emd(supply, demand, network, numItermax=2**62, log=True)
    if log["warning"] is not None:
        raise RuntimeError(f"The network simplex found no optimum: {log['warning']}")

    used = (plan.data > 0.5) & (plan.row < n_rows) & (plan.col < n_columns)
    assignment = np.full(n_rows, UNASSIGNED)
    assignment[plan.row[used]] = plan.col[used]
    return assignment, log["u"], log["v"]


@dataclass(frozen=True, eq=False)
class EntropicPlan:
    """The plan exp((similarity + row_potential + column_potential) / ε), whose rows sum to one.

    Attributes:
        row_potential: (rows,)
        column_potential: (columns,)
        error: The share of the mass that sits in a column which has too much.
    """

    row_potential: np.ndarray
    column_potential: np.ndarray
    error: float


def entropic_plan(similarity: csr_array, epsilon: float, max_iterations: int) -> EntropicPlan:
    """Sinkhorn's iteration (Cuturi 2013) on the whole problem, at the cost of the stored entries alone.

    The kernel exp(s/ε) is 1 + expm1(s/ε): a constant plus a sparse matrix. For stability ε falls by halves
    from 1, and the scalings are folded into the potentials every few steps. It takes at most `max_iterations`
    at each ε, and ends at `epsilon`.
    """
    n_rows, n_columns = similarity.shape
    load = n_rows / n_columns
    f, g, error = np.zeros(n_rows), np.zeros(n_columns), np.inf
    sparse_part, row_lengths = similarity.copy(), np.diff(similarity.indptr)
    halvings = max(int(np.ceil(-np.log2(epsilon))), 0)
    for scale in epsilon * 2.0 ** np.arange(halvings, -1, -1):
        excess = similarity.data / scale + np.log(-np.expm1(-similarity.data / scale))
        for done in range(0, max_iterations, STEPS_PER_KERNEL):
            f, g = f + g.max(), g - g.max()
            sparse_part.data = np.exp(
                excess + np.repeat(f / scale, row_lengths) + (g / scale)[sparse_part.indices]
            )
            row_base, column_base = np.exp(f / scale), np.exp(g / scale)
            u = np.ones(n_rows)
            received = u @ sparse_part + column_base * (row_base @ u)
            for _ in range(min(STEPS_PER_KERNEL, max_iterations - done)):
                v = load / received
                u = 1 / (sparse_part @ v + row_base * (column_base @ v))
                received = u @ sparse_part + column_base * (row_base @ u)
            f, g = f + scale * np.log(u), g + scale * np.log(v)
            error = np.abs(v * received - load).sum() / (2 * n_rows)
            if error <= TOLERANCE:
                break
    return EntropicPlan(f, g, float(error))


def assign_by_sinkhorn(similarity: csr_array, epsilon: float, max_iterations: int) -> np.ndarray:
    """Round the entropic plan: take overlapping pairs by falling mass while both sides have room.

    The arguments are those of `entropic_plan`. Returns each row's column.
    """
    plan = entropic_plan(similarity, epsilon, max_iterations)
    if plan.error > TOLERANCE:
        logger.warning(
            "Sinkhorn stopped with %.2g%% of the mass misplaced. The rounded plan is valid; "
            "raise max_iterations or epsilon for a converged one.",
            100 * plan.error,
        )
    pairs = similarity.tocoo()
    mass = pairs.data + plan.row_potential[pairs.row] + plan.column_potential[pairs.col]
    order = np.argsort(-mass, kind="stable")
    return complete(_take_in_order(pairs.row[order], pairs.col[order], *pairs.shape), pairs.shape[1])


@kernel
def _take_in_order(rows: np.ndarray, columns: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    """Assign each of the pairs in turn, if its row is still free and its column has room."""
    low, n_larger = divmod(n_rows, n_columns)
    assignment = np.full(n_rows, UNASSIGNED)
    loads = np.zeros(n_columns, np.int64)
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        room = low + 1 if n_larger > 0 else low
        if assignment[row] == UNASSIGNED and loads[column] < room:
            if loads[column] == low:
                n_larger -= 1
            assignment[row] = column
            loads[column] += 1
    return assignment
