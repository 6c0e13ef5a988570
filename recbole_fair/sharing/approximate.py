"""A balanced assignment in linear time: a bounded search for similar users, then an auction."""

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel
from recbole_fair.sharing.assignment import UNASSIGNED, complete
from recbole_fair.sharing.neighbours import NeighbourSearch, prefetch

BID_STEP = 0.008  # an auction ends within this much per row of the best total on its edges
ROUNDS = 3
AHEAD = 8  # bidders whose edges are on their way from memory


def assign_approximately(left: csr_array, right: csr_array, n_edges: int, visits: int) -> np.ndarray:
    """A row of `right` for each row of `left`, with loads that differ by at most one.

    Both are binary histories, users × items. Each row keeps `n_edges` partners from a search that `visits` so
    many users for each of its items. Those who win none search again, among the columns that still have room.
    """
    n_rows, n_columns = left.shape[0], right.shape[0]
    low, n_larger = divmod(n_rows, n_columns)
    assignment = np.full(n_rows, UNASSIGNED)
    room = np.full(n_columns, max(low, 1))
    for attempt in range(ROUNDS):
        rows, columns = np.flatnonzero(assignment == UNASSIGNED), np.flatnonzero(room)
        if not len(rows):
            break
        search = NeighbourSearch(left[rows], right[columns])
        rows, columns = rows[search.row_order], columns[search.column_order]
        edges, cosines = search.best(n_edges, visits)
        if attempt == 0 and low > 0:
            demand = np.bincount(edges[:, 0], cosines[:, 0], n_columns)
            room[columns[np.argsort(-demand, kind="stable")[:n_larger]]] += 1
        won, prices = _auction(edges, cosines, room[columns])
        if attempt == 0:
            # Short histories have high cosines with many, so the first edges crowd on them. A second search
            # at the auction's prices finds partners who are less in demand.
            search.set_prices(prices)
            more_edges, more_cosines = search.best(n_edges, visits)
            won, _ = _auction(
                np.hstack([edges, more_edges]), np.hstack([cosines, more_cosines]), room[columns]
            )
        seated = won != UNASSIGNED
        assignment[rows[seated]] = columns[won[seated]]
        room -= np.bincount(columns[won[seated]], minlength=n_columns)
    return complete(assignment, n_columns)


@kernel
def _auction(edges: np.ndarray, values: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bertsekas's auction, in which a row may stay out. Returns each row's column, and the columns' prices.

    `edges` and `values` are rows × edges, and `room` is each column's number of seats. A column's seats are a
    heap by bid, and its price is the lowest bid among them.
    """
    starts = np.append(0, np.cumsum(room)).astype(np.int32)
    bids, holders = np.zeros(room.sum(), np.float32), np.full(room.sum(), UNASSIGNED, np.int32)
    prices = np.zeros(len(room), np.float32)
    bidders, width = np.arange(len(edges)), edges.shape[1]
    while len(bidders):
        n_outbid = 0
        for turn, row in enumerate(bidders):
            if turn + AHEAD < len(bidders):  # start loading what the next bidders will read
                for edge in range(0, width + 15, 16):
                    prefetch(edges, bidders[turn + AHEAD] * width + min(edge, width - 1))
                    prefetch(values, bidders[turn + AHEAD] * width + min(edge, width - 1))
                for wanted in edges[bidders[turn + AHEAD // 2]]:
                    prefetch(prices, wanted)
            column, value, best, second = UNASSIGNED, 0.0, 0.0, 0.0
            for edge in range(width):
                gain = values[row, edge] - prices[edges[row, edge]]
                if gain > second and edges[row, edge] != column:
                    second = min(gain, best)
                    if gain > best:
                        column, value, best = edges[row, edge], values[row, edge], gain
                        prefetch(bids, starts[column])
                        prefetch(holders, starts[column])
            if column == UNASSIGNED:
                continue
            first, last = starts[column], starts[column + 1]
            outbid = holders[first]
            _replace_cheapest(bids[first:last], holders[first:last], value - second + BID_STEP, row)
            prices[column] = bids[first]
            if outbid != UNASSIGNED:
                bidders[n_outbid] = outbid
                n_outbid += 1
        bidders = bidders[:n_outbid]

    won = np.full(len(edges), UNASSIGNED)
    for column in range(len(room)):
        for holder in holders[starts[column] : starts[column + 1]]:
            if holder != UNASSIGNED:
                won[holder] = column
    return won, prices.astype(np.float64)


@kernel
def _replace_cheapest(bids: np.ndarray, holders: np.ndarray, bid: float, bidder: int) -> None:
    """Give the cheapest seat of the heap to `bidder`, and sift the new `bid` down to its place."""
    seat = 0
    while 2 * seat + 1 < len(bids):
        child = 2 * seat + 1
        if child + 1 < len(bids) and bids[child + 1] < bids[child]:
            child += 1
        if bids[child] >= bid:
            break
        bids[seat], holders[seat] = bids[child], holders[child]
        seat = child
    bids[seat], holders[seat] = bid, bidder
