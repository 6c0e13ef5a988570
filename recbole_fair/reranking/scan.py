"""The compiled pass over the scores that finds each user's candidates.

For each user:

1. Find a floor. Split any set of items into k cells: its k best all reach the lowest of the cells' maxima.
2. Collect the items at or above the floor. Their order is the head of the user's whole ranking.
3. Walk that order, sorting lazily: a stretch is only split further if it holds an item to keep.

Indices are unsigned in the hot loops, which spares Numba's test for negative ones and lets LLVM vectorise.
"""

import numpy as np
from numpy import uint32, uint64

from recbole_fair.reranking.parallel import kernel

LANES = 256
SHORT_STRETCH = 12
ALL_FINITE = -1


@kernel
def _overall_floor(row: np.ndarray, n_cells: int, lanes: np.ndarray) -> float:
    n_lanes = min(len(lanes), len(row))
    if n_lanes < n_cells:
        return -np.inf
    for lane in range(n_lanes):
        lanes[lane] = -np.inf
    for start in range(0, len(row) - n_lanes + 1, n_lanes):
        for lane in range(n_lanes):
            score = row[uint64(start + lane)]
            lanes[lane] = score if score > lanes[lane] else lanes[lane]
    floor = np.inf
    for cell in range(n_cells):
        best = lanes[cell]
        for lane in range(cell + n_cells, n_lanes, n_cells):
            best = lanes[uint64(lane)] if lanes[uint64(lane)] > best else best
        floor = best if best < floor else floor
    return floor


@kernel
def _group_floor(row: np.ndarray, probes: np.ndarray, maxima: np.ndarray) -> float:
    for cell in range(len(maxima)):
        maxima[cell] = -np.inf
    for depth in range(len(probes)):
        for cell in range(len(maxima)):
            score = row[probes[depth, cell]]
            maxima[cell] = score if score > maxima[cell] else maxima[cell]
    floor = np.inf
    for cell in range(len(maxima)):
        floor = maxima[cell] if maxima[cell] < floor else floor
    return floor


@kernel
def _collect(
    row: np.ndarray, floor: float, flags: np.ndarray, words: np.ndarray, columns: np.ndarray
) -> np.uint64:
    """Write the columns that are not below `floor`, NaN included. `words` views `flags` eight at a time."""
    for column in range(len(row)):
        flags[column] = not row[column] < floor
    count = uint64(0)
    for word in range(len(words)):
        bits = words[word]
        if bits:
            for byte in range(8):
                columns[count] = 8 * word + byte
                count += (bits >> uint64(8 * byte)) & uint64(1)
    return count


@kernel
def _insertion_sort(
    keys: np.ndarray, columns: np.ndarray, cuts: np.ndarray, ids: np.ndarray, start: int, end: int
) -> None:
    for position in range(uint64(start + 1), uint64(end)):
        key, column, hole = keys[position], columns[position], uint64(position)
        while hole > uint64(start):
            left = hole - uint64(1)
            if keys[left] > key or (keys[left] == key and ids[columns[left]] < ids[column]):
                break
            keys[hole], columns[hole], hole = keys[left], columns[left], left
        keys[hole], columns[hole], cuts[position] = key, column, True


@kernel
def _split(
    keys: np.ndarray,
    columns: np.ndarray,
    cuts: np.ndarray,
    ids: np.ndarray,
    start: int,
    end: int,
    spare_keys: np.ndarray,
    spare: np.ndarray,
) -> bool:
    """Split a stretch into shorter ones in falling order, and mark in `cuts` where each begins.

    Returns False if the keys lie too close together for that.
    """
    n, first, last = end - start, uint64(start), uint64(end)
    scale, high = np.inf, 0.0
    for _ in range(2):
        low = high = keys[first]
        for position in range(first, last):
            low = keys[position] if keys[position] < low else low
            high = keys[position] if keys[position] > high else high
        if low < high:
            scale = (n - 1) / (high / 2 - low / 2)  # halved, or the widest span would overflow
            break
        for position in range(first, last):  # all tied: the item index decides
            keys[position] = -ids[columns[position]]
    if scale == np.inf:
        return False

    moved_columns, buckets, next_free = spare[0], spare[1], spare[2]  # as many buckets as keys
    for offset in range(n):
        source = first + uint64(offset)
        spare_keys[offset], moved_columns[offset], next_free[offset] = keys[source], columns[source], 0
    for offset in range(n):
        buckets[offset] = uint32((high / 2 - spare_keys[offset] / 2) * scale)
    for offset in range(n):
        next_free[buckets[offset]] += 1
    place = first
    for bucket in range(n):
        size, next_free[bucket], cuts[place] = next_free[bucket], place, True
        place += size
    for offset in range(n):
        place = uint64(next_free[buckets[offset]])
        next_free[buckets[offset]] = place + uint64(1)
        keys[place], columns[place] = spare_keys[offset], moved_columns[offset]
    return True


@kernel
def scan(
    scores: np.ndarray,
    items: np.ndarray,
    groups: np.ndarray,
    quotas: np.ndarray,
    depth: int,
    probes: np.ndarray,
    lanes: np.ndarray,
    n_cells: int,
    lowest: float,
    kept_items: np.ndarray,
    kept_scores: np.ndarray,
    kept_ranks: np.ndarray,
) -> int:
    """Keep each row's best `depth` items and each group's best `quotas[g]`, best first.

    `items` has one row per user, or one for all. The floor comes from `n_cells` cells over the whole row
    and from `probes`, whose columns each list a cell of one group. It is never below `lowest`, the least
    finite score. Returns the flat index of a score that is NaN or +inf, or `ALL_FINITE`.
    """
    n_columns = scores.shape[1]
    size = n_columns // 8 * 8 + 16
    words = np.empty(size // 8, np.uint64)
    flags = words.view(np.uint8)
    words[-2] = words[-1] = 0
    keys, spare_keys = np.empty(size, np.float64), np.empty(size, np.float64)
    columns, spare = np.empty(size, np.uint32), np.empty((3, size), np.uint32)
    cuts, room = np.empty(size, np.uint8), np.empty(len(quotas), np.int64)
    maxima = np.empty(probes.shape[1], lanes.dtype)

    for user in range(len(scores)):
        row, ids = scores[user], items[user if len(items) > 1 else 0]
        floor = _overall_floor(row, n_cells, lanes)
        group_floor = _group_floor(row, probes, maxima)
        floor = group_floor if group_floor < floor else floor
        lanes[0] = floor if floor > lowest else lowest  # back to the scores' own precision
        n = 0
        for position in range(_collect(row, lanes[0], flags, words, columns)):
            column = columns[position]
            if ids[column] >= 0:
                if not row[column] < np.inf:
                    return user * n_columns + column
                keys[uint64(n)], columns[uint64(n)], cuts[uint64(n)] = row[column], column, False
                n += 1
        cuts[0] = cuts[n] = True

        open_places = 0
        for group in range(len(quotas)):
            room[group] = quotas[group]
            open_places += quotas[group]
        at = count = 0
        while at < n and (at < depth or open_places > 0):
            item = uint32(ids[columns[uint64(at)]])
            wanted = at < depth
            for slot in range(groups.shape[1]):
                group = groups[item, slot]
                wanted |= group >= 0 and room[uint32(group)] > 0
            if not wanted:
                at += 1
            elif cuts[uint64(at)] and cuts[uint64(at + 1)]:
                kept_items[user, count], kept_ranks[user, count] = item, at + 1
                kept_scores[user, count] = row[columns[uint64(at)]]
                count += 1
                at += 1
                for slot in range(groups.shape[1]):
                    group = groups[item, slot]
                    if group >= 0 and room[uint32(group)] > 0:
                        room[uint32(group)] -= 1
                        open_places -= 1
            else:
                end = at + 1
                while not cuts[uint64(at)]:
                    at -= 1
                while not cuts[uint64(end)]:
                    end += 1
                if end - at <= SHORT_STRETCH or not _split(
                    keys, columns, cuts, ids, at, end, spare_keys, spare
                ):
                    _insertion_sort(keys, columns, cuts, ids, at, end)
        for place in range(count, kept_items.shape[1]):
            kept_items[user, place], kept_scores[user, place], kept_ranks[user, place] = -1, -np.inf, 0
    return ALL_FINITE
