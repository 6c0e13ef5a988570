"""Choosing K entries in each row of a matrix, under one constraint that couples the rows."""

import numpy as np

SLACK = 1e-12
BISECTIONS = 60
SWAP_CELLS = 400_000  # how many exchanges the last step weighs at a time
MAX_SWAPS = 50


def choose_within(scores: np.ndarray, loads: np.ndarray, k: int, limit: float) -> tuple[np.ndarray, float]:
    """A mask of `k` entries per row with the most score whose loads sum to within ±`limit`, or nearest.

    `scores` and `loads` are rows × entries, and a score of -inf marks no entry. With a price on load the
    rows are independent, and the price is found by bisection. Also returns the dual's bound on the total
    score.
    """
    cheap = _top(scores, k)
    if abs(loads[cheap].sum()) <= limit + SLACK:
        return cheap, float(scores[cheap].sum())
    if loads[cheap].sum() < 0:  # from here on, the load is too high
        loads = -loads
    goal = max(limit, loads[_top(np.where(scores > -np.inf, -loads, -np.inf), k)].sum())

    # `cheap` is the choice at the price `low`, with too much load; `dear`, at `high`, has not.
    low, high = 0.0, (np.ptp(scores[scores > -np.inf]) or 1.0) / np.abs(loads).max()
    dear = _top(scores - high * loads, k)
    while loads[dear].sum() > goal + SLACK:
        low, high, cheap = high, 16 * high, dear
        dear = _top(scores - high * loads, k)
    cheap_load, dear_load = _row_loads(loads, cheap), _row_loads(loads, dear)
    for _ in range(BISECTIONS):
        rows = np.flatnonzero(cheap_load != dear_load)  # the others choose alike at any price between
        middle = (low + high) / 2
        chosen = _top(scores[rows] - middle * loads[rows], k)
        load = _row_loads(loads[rows], chosen)
        if dear_load.sum() + (load - dear_load[rows]).sum() > goal + SLACK:
            low, cheap[rows], cheap_load[rows] = middle, chosen, load
        else:
            high, dear[rows], dear_load[rows] = middle, chosen, load
    worth = scores - high * loads

    # The rows that still differ are tied. Just enough of them take the dearer choice.
    rows = np.flatnonzero(cheap_load != dear_load)
    remaining = cheap_load.sum() - np.cumsum((cheap_load - dear_load)[rows])
    needed = np.count_nonzero(remaining > goal + SLACK)
    cheap[rows[:needed]] = dear[rows[:needed]]
    enough = cheap.copy()
    enough[rows[needed : needed + 1]] = dear[rows[needed : needed + 1]]
    best = max(
        (_swap(scores, loads, worth, start, k, goal) for start in (enough, cheap)),
        key=lambda mask: (-max(abs(loads[mask].sum()), goal + SLACK), scores[mask].sum()),
    )
    return best, float(worth[dear].sum() + high * max(goal, loads[best].sum()))


def _row_loads(loads: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.where(chosen, loads, 0).sum(axis=1)


def _top(values: np.ndarray, k: int) -> np.ndarray:
    """A mask of each row's `k` highest finite values, ties to the left."""
    if values.shape[1] <= k:
        return values > -np.inf
    last = np.partition(values, -k, axis=1)[:, -k, None]
    chosen = (values >= last) & (values > -np.inf)
    rows = np.flatnonzero(np.count_nonzero(chosen, axis=1) > k)
    level = values[rows] == last[rows]
    places = k - np.count_nonzero(values[rows] > last[rows], axis=1)
    chosen[rows] &= ~level | (level.cumsum(axis=1) <= places[:, None])
    return chosen


def _swap(
    scores: np.ndarray, loads: np.ndarray, worth: np.ndarray, chosen: np.ndarray, k: int, limit: float
) -> np.ndarray:
    """Exchange single entries, in the rows nearest a tie: first to get within the limit, then for score."""
    margin = np.where(chosen, worth, np.inf).min(axis=1) - np.where(chosen, -np.inf, worth).max(axis=1)
    rows = np.argsort(margin, kind="stable")[: max(SWAP_CELLS // (k * scores.shape[1]), 1)]
    rows = rows[margin[rows] < np.inf]  # a row with nothing to spare has no exchange
    total = loads[chosen].sum()
    for _ in range(MAX_SWAPS if len(rows) else 0):
        held = np.nonzero(chosen[rows])[1].reshape(-1, k)
        gain = np.where(chosen[rows], -np.inf, scores[rows])[:, None] - scores[rows[:, None], held, None]
        after = total + loads[rows][:, None] - loads[rows[:, None], held, None]
        over = np.where(gain > -np.inf, np.maximum(np.abs(after) - limit - SLACK, 0), np.inf)
        best = np.unravel_index(np.where(over == over.min(), gain, -np.inf).argmax(), gain.shape)
        if (-over[best], gain[best]) <= (-max(abs(total) - limit - SLACK, 0), 0):
            break
        row, place, entering = best
        chosen[rows[row], held[row, place]], chosen[rows[row], entering] = False, True
        total = after[best]
    return chosen
