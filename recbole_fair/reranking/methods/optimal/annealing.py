"""Rounding for a few users, whose whole lists are too coarse to land on the limits.

A list that is best at some prices crowds into a few groups, so a few such lists cannot add up to a target
over many. This search anneals the lists' patterns, which give each rank a kind of item; the ranks of one kind
then get its best candidates. Its aim is an augmented Lagrangian: the prices' pull, plus a square penalty on
what lies outside the limits. The penalty stiffens as the temperature falls.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.core.exposure import KL_FLOOR, NO_ITEM, Membership
from recbole_fair.reranking.methods.optimal.limits.effects import EffectTable
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch, Pricing
from recbole_fair.reranking.methods.optimal.list_rules.tables import ListRules, count_item, new_tally
from recbole_fair.reranking.methods.optimal.rounding import RunningSums, outside

MAX_USERS, MAX_CELLS = 300, 5_000_000  # the latter of users × kinds
MOVES = 1_500_000  # over all rounds, at K = 10; a move takes longer in a longer list
MOVES_PER_PAIR = 33  # in one round, for each pair of ranks
PERSISTENCE = 3  # rounds for each rank, and times as many while the limits are missed
# From the first phase to the last, in units of one rank's part of a list.
TEMPERATURES, STIFFNESSES = np.geomspace(0.1, 0.002, 60), np.geomspace(0.1, 1000, 60)
LEARNING = 0.3  # how far the prices follow the penalty's slope after each phase


class _Terrain(NamedTuple):
    """What a walk reads and never changes. Each user's ranks stand in the order of falling weight."""

    kinds: np.ndarray  # users × width: each candidate's kind
    starts: np.ndarray  # users × (kinds + 1): where each kind begins in `values`
    values: np.ndarray  # users × width: the candidates' values, by kind and then best first
    weights: np.ndarray  # users × K: the attention at each rank; 0 if it is empty
    shares: np.ndarray  # users × K: the same as a part of the list's
    history: np.ndarray  # users × main groups, floored; all zeros without a history
    traffic: np.ndarray  # for each user
    value_weights: np.ndarray  # for each user: what a unit of value counts for in the aim
    kl_weights: np.ndarray  # for each user: what a nat of KL costs in the aim
    groups: np.ndarray  # kinds × slots: each kind's main groups, padded with -1
    parts: np.ndarray  # for each kind: the part of its exposure that each of its groups gets
    ranks: np.ndarray  # users × K: which rank of the list each place is
    examples: np.ndarray  # an item of each kind


class _WalkState(NamedTuple):
    """What a walk changes."""

    patterns: np.ndarray  # users × K: the kind at each rank
    spare: np.ndarray  # users × kinds: how many candidates are not in the list
    shown: np.ndarray  # users × main groups: each list's mix
    best: np.ndarray  # the most valuable `patterns` so far that keep to the limits
    gains: np.ndarray  # two numbers: what the walks have gained so far, and what they had gained at `best`


def anneal(limits: LimitSet, pricing: Pricing, lists: ListBatch) -> ListBatch:
    """The best lists within `limits` on a walk from everyone's `lists`, or else those at its end.

    `pricing` is where the prices start. With too many users, `lists` are returned as they are.
    """
    users, effects = limits.users, limits.maker.effects
    n_kinds, rows = len(effects.kind_groups), users.everyone[:, None]
    if len(users) > MAX_USERS or len(users) * n_kinds > MAX_CELLS:
        return lists
    kinds = effects.kinds(users.items)
    queued = np.argsort(kinds, axis=1, kind="stable")
    starts = np.array([row.searchsorted(np.arange(n_kinds + 1)) for row in kinds[rows, queued]])
    ranks = np.argsort(np.where(lists.columns == NO_ITEM, 0, -users.weights), axis=1, kind="stable")
    filled, patterns = lists.columns[rows, ranks] != NO_ITEM, lists.kinds[rows, ranks]
    weights = np.where(filled, users.weights[ranks], 0)
    main = Membership(effects.kind_groups, users.main.n_groups)
    spare, places = np.diff(starts), (np.nonzero(filled)[0], patterns[filled])
    np.subtract.at(spare, places, 1)
    shown = main.distribute(*places, weights[filled], len(users))
    state = _WalkState(patterns, spare, shown, patterns.copy(), np.array([0, -np.inf]))

    # The prices of rows without a bound are part of the aim, which is divided by their level.
    bounded = limits.by_row("bounded")
    in_aim = Pricing(np.where(bounded, 0, pricing.prices))
    level = limits.level(in_aim)
    value_weights, kl_weights = limits.maker.user_weights(in_aim.prices)
    terrain = _Terrain(
        kinds,
        starts,
        users.values[rows, queued],
        weights,
        weights / weights.sum(axis=1, keepdims=True),
        np.where(users.has_history[:, None], np.maximum(users.history.toarray(), KL_FLOOR), 0),
        users.traffic,
        value_weights / level,
        kl_weights / level,
        main.groups,
        main.shares,
        ranks,
        effects.examples,
    )
    pull = np.where(bounded, pricing.prices, 0) / level
    running = RunningSums.of(limits, lists)
    _cool(state, terrain, limits.maker.list_rules, running, pull, limits.level(pricing) / level)

    columns = lists.columns.copy()
    for user, pattern in enumerate(state.best if state.gains[1] > -np.inf else patterns):
        order = np.argsort(pattern[filled[user]], kind="stable")
        turns = np.arange(len(order)) - pattern[order].searchsorted(pattern[order])
        columns[user, ranks[user, order]] = queued[user, starts[user, pattern[order]] + turns]
    return limits.maker.describe(users.everyone, columns)


def _cool(
    state: _WalkState,
    terrain: _Terrain,
    rules: ListRules | None,
    running: RunningSums,
    first_pull: np.ndarray,
    level: float,
) -> None:
    """Walk from hot to cold, in as many rounds as there is time for. Each starts from `first_pull`."""
    (n_users, k), random = state.patterns.shape, np.random.default_rng(0)
    allowed = MOVES * 100 // (90 + k)
    moves = min(MOVES_PER_PAIR * (n_users * k) ** 2 + len(TEMPERATURES), allowed)
    rounds = min(allowed // moves, PERSISTENCE * n_users * k)
    # Many users start near the best, and there is no time to melt their lists.
    temperatures = TEMPERATURES * min(1, 10 / n_users) / k
    for done in range(rounds * PERSISTENCE):
        if done >= rounds and (state.gains[1] > -np.inf or rounds == 1):
            break
        pull = first_pull.copy()
        for temperature, stiffness in zip(temperatures, STIFFNESSES * level * k, strict=True):
            # A pull is the same as a penalty whose bounds are shifted.
            offsets, draws = pull / stiffness, random.random((moves // len(TEMPERATURES), 2))
            aims = running._replace(floors=running.floors + offsets, ceilings=running.ceilings + offsets)
            _walk(state, terrain, rules, aims, stiffness / 2, temperature, draws)
            shifted = running.sums - offsets
            slope = stiffness * (np.clip(shifted, running.floors, running.ceilings) - shifted)
            pull += LEARNING * (slope - pull)


@inlined
def _added_faults(
    patterns: np.ndarray,
    terrain: _Terrain,
    rules: ListRules,
    tally: np.ndarray,
    user: int,
    place: int,
    new: int,
    also: int,
) -> int:
    """The faults that a list gains if `place` gets the kind `new`, and the place `also` gets the old one."""
    old, faults = patterns[user, place], 0
    for step in range(4):  # count the list and take it away again, before and after the change
        for at in range(patterns.shape[1]):
            kind = patterns[user, at]
            if step >= 2 and at in (place, also):
                kind = new if at == place else old
            if terrain.weights[user, at] > 0:
                change = -1 if step % 2 else 1
                counted = count_item(rules, tally, terrain.examples[kind], terrain.ranks[user, at], change)
                if step in (1, 2):
                    faults += counted
    return faults


@kernel
def _walk(
    state: _WalkState,
    terrain: _Terrain,
    rules: ListRules | None,
    running: RunningSums,
    stiffness: float,
    temperature: float,
    draws: np.ndarray,
) -> None:
    """Try a move for each pair of `draws`: the first picks it, and the second decides on a loss.

    Of four moves, one gives a rank to another kind, one exchanges the kinds of two ranks of one list, and two
    do so between any lists. No move adds to a list's faults under the list `rules`.
    """
    patterns, spare, shown, best, gains = state
    kinds, starts, values, weights, shares, history, traffic, value_weights, kl_weights = terrain[:9]
    groups, parts = terrain.groups, terrain.parts
    sums, low, high, floors, ceilings, by_kind, by_value, by_kl = running
    n_users, k = patterns.shape

    def add(table: EffectTable, line: int, change: float) -> float:
        """Add the effect of a change to the sums. Returns by how much the penalty falls."""
        gain = 0.0
        for entry in range(table.starts[line], table.starts[line + 1]):
            row = table.rows[entry]
            was = outside(sums[row], floors[row], ceilings[row])
            sums[row] += change * table.amounts[entry]
            gain += stiffness * (was**2 - outside(sums[row], floors[row], ceilings[row]) ** 2)
        return gain

    def value_of(user: int, old: int, new: int) -> float:
        """The part of a list's value that two kinds give."""
        value, next_old, next_new = 0.0, starts[user, old], starts[user, new]
        for rank in range(k):
            is_old, is_new = patterns[user, rank] == old, patterns[user, rank] == new
            if (is_old or is_new) and weights[user, rank] > 0:
                value += weights[user, rank] * values[user, next_old if is_old else next_new]
                next_old, next_new = next_old + is_old, next_new + is_new
        return value

    if rules is not None:
        tally = new_tally(rules)
    accepted = True
    for move in range(len(draws)):
        if accepted and gains[0] > gains[1]:
            n_held = 0
            while n_held < len(sums) and low[n_held] <= sums[n_held] <= high[n_held]:
                n_held += 1
            if n_held == len(sums):
                gains[1] = gains[0]
                for cell in range(n_users * k):
                    best.flat[cell] = patterns.flat[cell]

        # `user` changes from the kind `old` to `new` at `rank`. In an exchange, `other` does the reverse at
        # `far`. Each choice takes the whole part of the draw, and leaves the fraction for the next.
        draw, is_exchange, accepted = draws[move, 0] * n_users * k, move % 4 > 0, False
        user, rank, draw = int(draw) // k, int(draw) % k, draw - int(draw)
        other = int(draw * n_users) if move % 4 > 1 else user
        draw = draw * n_users - int(draw * n_users)
        far = rank
        if is_exchange:  # ranks near each other move the least exposure, so half of the moves pick those
            far = int(draw * k) if move % 8 < 4 else rank + int(draw * 7) - 3
        if not 0 <= far < k or weights[user, rank] == 0 or weights[other, far] == 0:
            continue
        old, two_lists = patterns[user, rank], other != user
        new = patterns[other, far] if is_exchange else kinds[user, int(draw * draw * starts[user, -1])]
        lacks_new = (two_lists or not is_exchange) and spare[user, new] == 0
        if new == old or lacks_new or (two_lists and spare[other, old] == 0):
            continue
        if rules is not None:
            also = -1 if two_lists or not is_exchange else far
            if _added_faults(patterns, terrain, rules, tally, user, rank, new, also) > 0:
                continue
            if two_lists and _added_faults(patterns, terrain, rules, tally, other, far, old, -1) > 0:
                continue

        own_value, other_value = -value_of(user, old, new), -value_of(other, old, new) if two_lists else 0.0
        patterns[other, far], patterns[user, rank] = old, new
        own_value += value_of(user, old, new)
        if two_lists:
            other_value += value_of(other, old, new)

        own_kl = other_kl = gain = 0.0
        for direction in (1, -1):  # make the move, and undo it unless it is accepted
            for step in range(4 if is_exchange else 2):  # each list loses one kind and gains the other
                who, where = (user, rank) if step < 2 else (other, far)
                kind, sign = new if step % 2 else old, direction if 0 < step < 3 else -direction
                spare[who, kind] -= sign
                gain += add(by_kind, kind, sign * shares[who, where] * traffic[who])
                for slot in range(groups.shape[1]):
                    group = groups[kind, slot]
                    if group >= 0:
                        was = max(shown[who, group], KL_FLOOR)
                        shown[who, group] += sign * shares[who, where] * parts[kind]
                        if direction > 0:
                            more_kl = history[who, group] * np.log(was / max(shown[who, group], KL_FLOOR))
                            if who == user:
                                own_kl += more_kl
                            else:
                                other_kl += more_kl
            worth = 0.0
            for side in range(2 if two_lists else 1):
                who, value, kl = (other, other_value, other_kl) if side else (user, own_value, own_kl)
                worth += value_weights[who] * value - kl_weights[who] * kl
                gain += add(by_value, who, direction * value) + add(by_kl, who, direction * kl)
            if direction > 0 and gain + worth >= temperature * np.log(draws[move, 1]):
                accepted, gains[0] = True, gains[0] + worth
                break
        if not accepted:
            patterns[other, far], patterns[user, rank] = new, old
