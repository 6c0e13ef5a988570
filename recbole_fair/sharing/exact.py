"""The most similar balanced assignment, by network simplex on the pairs that overlap."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from recbole_fair.sharing.balance import UNASSIGNED, complete
from recbole_fair.sharing.sinkhorn import entropic_plan

NEARLY_TIGHT = 0.03


def assign_exactly(similarity: csr_array) -> np.ndarray:
    """A column for each row, with loads that differ by at most one and the greatest total similarity.

    With more rows than columns, the simplex starts on the pairs that a rough entropic plan favours. Its
    potentials then price every other pair, and it runs again with more until none could improve the total.
    One to one, the potentials are too loose for that to pay.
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
        assignment, u, v = _solve(chosen)
        reduced_cost = 1 - pairs.data - u[pairs.row] - v[pairs.col]
        if not (reduced_cost[~active] < -1e-9).any():
            return complete(assignment, pairs.shape[1])
        active |= reduced_cost < NEARLY_TIGHT / 2


def _solve(overlaps: coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
