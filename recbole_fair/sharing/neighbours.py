"""Each user's most similar users on the other side, with a bounded amount of work per user."""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel
from recbole_fair.sharing.products import keep_largest
from recbole_fair.sharing.similarity import inverse_norms, popularity

SIGNATURE_BITS = 62
# One record per column, of a size that never straddles two cache lines.
COLUMN = np.dtype([("signature", "i8"), ("scale", "f4"), ("price", "f4")])
MOST_MARKS = 2**16 - 1
STRIDE = 7919  # a prime, so that its multiples spread evenly over any range


class NeighbourSearch:
    """Finds rows of `right` that are like rows of `left`, through the items that they have in common.

    A popular item has too many users to visit. So each user gets a signature, with one bit for each of the
    most popular items, and both sides are sorted by it. Of a popular item's users, a search visits only those
    whose signatures are nearest to its own. The signatures also tell how many popular items two users share.

    Args:
        left: Binary histories, users × items. These users search, and are called rows.
        right: The same for the users who are found, and are called columns.

    Attributes:
        row_order: The rows of `left` by signature. A result's row i belongs to `row_order[i]`.
        column_order: The same for `right`, to which the columns in a result refer.
    """

    def __init__(self, left: csr_array, right: csr_array) -> None:
        counts = popularity(right)
        by_rarity = np.argsort(counts, kind="stable")
        popular = by_rarity[-SIGNATURE_BITS:]
        self._bits = np.zeros(len(counts), np.int64)
        self._bits[-len(popular) :] = 1 << np.arange(len(popular))
        left, right = left[:, by_rarity], right[:, by_rarity]
        row_signatures = left.astype(np.int64) @ self._bits
        column_signatures = right.astype(np.int64) @ self._bits
        self.row_order = np.argsort(row_signatures, kind="stable")
        self.column_order = np.argsort(column_signatures, kind="stable")
        self._row_signatures = row_signatures[self.row_order]
        column_signatures = column_signatures[self.column_order]
        self._left = left[self.row_order].sorted_indices()
        self._holders = right[self.column_order].T.tocsr()
        self._columns = np.zeros(right.shape[0], COLUMN)
        # 0 for a column not met yet, else 1 + the common items seen outside the signature.
        self._marks = np.zeros(right.shape[0], np.uint16)
        self._columns["signature"] = column_signatures
        self._columns["scale"] = inverse_norms(right)[self.column_order]

        # Users with equal signatures spread over their equals, so that they do not all find the same few.
        first = np.searchsorted(column_signatures, self._row_signatures, "left")
        last = np.searchsorted(column_signatures, self._row_signatures, "right")
        self._places = first + np.arange(len(first)) * STRIDE % np.maximum(last - first, 1)

    def set_prices(self, prices: np.ndarray) -> None:
        """Subtract `prices`, one for each column in `column_order`, in the searches that follow."""
        self._columns["price"] = prices

    def best(self, n_edges: int, visits: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows × `n_edges`, twice: the columns found with the highest cosine less price, and their cosines.

        A row looks at `visits` columns for each of its items. Unused places have the cosine 0. A cosine is
        too low where the search did not come by an item that the two have in common.
        """
        places = self._places
        # NumPy, unlike Numba, asks for huge pages, which make large arrays much quicker to fill.
        edges, cosines = (np.zeros((len(places), n_edges), kind) for kind in (np.int32, np.float32))
        holders = self._holders.indices.astype(np.int32, copy=False).view(np.uint32)
        _search(
            (self._left.indptr, self._left.indices, self._row_signatures, places),
            (self._holders.indptr, holders, self._bits),
            self._columns,
            self._marks,
            visits,
            edges,
            cosines,
        )
        return edges, cosines


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Have the processor start loading `array.flat[index]`, in a loop that jumps around a large array.

    The array must be contiguous. Any index is safe, and no result changes.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every level, as data

    return types.void(array, types.intp), generate


@kernel
def _count_bits(word: int) -> int:
    """The number of ones in `word`, summed over pairs of bits, then over fours, and then over bytes."""
    word -= (word >> 1) & 0x5555555555555555
    word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333)
    return (((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


@kernel
def _advance(users: np.ndarray, position: int, place: int) -> int:
    """`searchsorted(users, place)`, which is known to be at `position` or, most often, just after it."""
    step = 1
    while position + step <= len(users) and users[position + step - 1] < place:
        position += step
        step *= 2
    while step > 1:
        step //= 2
        if position + step <= len(users) and users[position + step - 1] < place:
            position += step
    return position


@kernel
def _search(
    rows: tuple,
    items: tuple,
    columns: np.ndarray,
    marks: np.ndarray,
    visits: int,
    edges: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """Fill `edges` and `cosines` as `NeighbourSearch.best` returns them."""
    row_starts, row_items, row_signatures, places = rows
    item_starts, holders, bits = items
    n_edges = edges.shape[1]
    met = np.empty(len(columns) + 1, np.uint32)
    gains = np.empty(len(columns), np.float32)
    # Rows go by place, so that each list is read forwards and neighbouring rows find it in the cache.
    order, positions = np.argsort(places, kind="mergesort"), np.zeros(len(bits), np.int32)
    for turn, row in enumerate(order):
        if turn + 3 < len(order):  # start loading what the next rows will read
            prefetch(row_starts, order[turn + 3])
            prefetch(row_items, row_starts[order[turn + 2]])
            following = order[turn + 1]
            prefetch(row_signatures, following)
            prefetch(edges, following * n_edges)
            prefetch(cosines, following * n_edges)
            for item in row_items[row_starts[following] : row_starts[following + 1]]:
                for offset in range(-32, 48, 16):
                    prefetch(holders, item_starts[item] + max(positions[item] + offset, 0))

        end, n_met = row_starts[row + 1], 0
        budget = visits * (end - row_starts[row])
        for entry in range(row_starts[row], end):
            # Rare items come first, and leave what they do not use to the rest.
            item = row_items[entry]
            users = holders[item_starts[item] : item_starts[item + 1]]
            share = min(len(users), math.ceil(budget / (end - entry)))
            budget -= share
            if share < len(users):
                positions[item] = _advance(users, positions[item], places[row])
                start = min(max(positions[item] - share // 2, 0), len(users) - share)
                users = users[start : start + share]
            outside_signature = 1 if bits[item] == 0 else 0
            for column in users:
                prefetch(columns, column)
                # Lists the column if it is new. A branch here would often be mispredicted.
                met[n_met] = column
                n_met += marks[column] == 0
                marks[column] = min(max(marks[column], 1) + outside_signature, MOST_MARKS)

        scale, signature = 1 / np.sqrt(max(end - row_starts[row], 1)), row_signatures[row]
        for place in range(n_met):
            column = met[place]
            common = marks[column] - 1 + _count_bits(signature & columns[column]["signature"])
            marks[column] = 0
            gains[place] = common * scale * columns[column]["scale"] - columns[column]["price"]
        keep_largest(met, gains[:n_met], edges[row], cosines[row])
        for edge in range(n_edges):
            if cosines[row, edge] > 0:
                cosines[row, edge] += columns[edges[row, edge]]["price"]
