"""One user's best K candidates of each sort that counts alike in their KL.

Each such shortlist is a queue, best first: a list takes a later candidate only with the earlier ones. Unlike
`reranking.queues`, they are ordered by worth at the current prices, so they are made anew for every list.
"""

import numpy as np

from recbole_fair.compiled import inlined, kernel

REST = 0  # the queue of the candidates that are in no group of interest


@inlined
def by_weight(weights: np.ndarray, ranks: np.ndarray) -> float:
    """Write to `ranks` the indices of `weights`, heaviest first. Returns the weights' sum."""
    total = 0.0
    for rank in range(len(weights)):
        total += weights[rank]
        hole = rank
        while hole > 0 and weights[ranks[hole - 1]] < weights[rank]:
            ranks[hole] = ranks[hole - 1]
            hole -= 1
        ranks[hole] = rank
    return total


@inlined
def insert(
    values: np.ndarray, positions: np.ndarray, queue: int, last: int, value: float, position: int
) -> None:
    """Put a candidate into row `queue` of `values` and `positions`, behind those that are as good.

    The worse ones move back by one place, and the entry at `last` is overwritten.
    """
    hole = np.uint64(last)
    while hole and values[queue, hole - np.uint64(1)] < value:
        before = hole - np.uint64(1)
        values[queue, hole], positions[queue, hole] = values[queue, before], positions[queue, before]
        hole = before
    values[queue, hole], positions[queue, hole] = value, position


@kernel
def fill_shortlists(
    worth: np.ndarray, kinds: np.ndarray, groups: np.ndarray, places: np.ndarray, n_pulls: int, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort one user's candidates into queues.

    Queue 1 + p holds the items that are in the group at place p alone. Combinations of groups follow.

    Args:
        worth: what each candidate is worth.
        kinds: each candidate's row of `groups`.
        groups: kinds × slots, main groups padded with -1.
        places: each main group's place among the `n_pulls` that matter to this user, or -1.
        n_pulls: the number of those groups.
        length: how many candidates a queue keeps.

    Returns:
        values: queues × (length + 1), the worth of the best candidates, and then -inf.
        positions: the same shape, their positions in `worth`.
        counts: each queue's number of candidates.
        members: queues × slots, the places of each queue's groups, padded with -1.
        parts: for each queue, the part of an item's exposure that each of its groups gets.
    """
    n_slots, n_queues = groups.shape[1], 1 + n_pulls
    most = n_queues + len(worth) if n_slots > 1 else n_queues
    values, positions = np.empty((most, length + 1)), np.empty((most, length + 1), np.int32)
    counts, members = np.empty(most, np.int32), np.empty((most + 1, n_slots), np.int32)
    parts, entry = np.empty(most), np.empty(most)  # a candidate must beat `entry` to join a queue
    chain = np.empty(most, np.int32)  # from a group's own queue through the combinations that begin with it
    for queue in range(n_queues):
        counts[queue], parts[queue], entry[queue], chain[queue] = 0, 1.0, -np.inf, REST
        for slot in range(n_slots):
            members[queue, slot] = queue - 1 if slot == 0 else -1

    for position in range(len(worth)):
        kind, value = np.uint32(kinds[position]), worth[position]
        queue = places[np.uint32(groups[kind, 0])] + 1
        if n_slots > 1 and groups[kind, 1] >= 0:
            # Describe this item's combination in the first unused row, and look for a queue that has it.
            n_groups = n_members = 0
            for slot in range(n_slots):
                members[n_queues, slot] = -1
                if groups[kind, slot] >= 0:
                    members[n_queues, n_members] = places[groups[kind, slot]]
                    n_members += places[groups[kind, slot]] >= 0
                    n_groups += 1
            queue = members[n_queues, 0] + 1
            while queue != REST:
                same = parts[queue] == 1 / n_groups
                if same:
                    for slot in range(n_slots):
                        same &= members[queue, slot] == members[n_queues, slot]
                if same:
                    break
                if chain[queue] == REST:
                    chain[queue] = queue = n_queues
                    counts[queue], parts[queue], entry[queue], chain[queue] = 0, 1 / n_groups, -np.inf, REST
                    n_queues += 1
                    break
                queue = chain[queue]
        row = np.uint32(queue)
        if value > entry[row]:
            counts[row] = min(counts[row] + 1, length)
            insert(values, positions, row, counts[row] - 1, value, position)
            if counts[row] == length:
                entry[row] = values[row, np.uint32(length - 1)]
    for queue in range(n_queues):
        values[queue, counts[queue]] = -np.inf
    return values, positions, counts[:n_queues], members, parts
