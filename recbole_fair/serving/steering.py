"""Counting a served list, and moving the prices after it.

Each price takes a step of dual ascent, towards a share that also repays what was missed. Only the groups
that had a candidate are touched. Each then catches up on the lists that it sat out.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.serving.kernels import (
    CLOCK,
    DIVIDES,
    END_COLUMN,
    FIRST_COLUMN,
    FIRST_PRICE,
    PER_LIST,
    count_groups,
)

# The columns of the entries, which have a row for each price. `state_file.Account` explains the first ones.
# LAST_SEEN is the rule's clock when the group was last touched, and SHARE its part of the list at hand.
SERVED, DEBT, WAITING, LOW, HIGH, FORGIVEN, USUAL, LAST_SEEN, SHARE = range(9)
# The columns of the tally, which every candidate touches. It is kept small, so that it stays in the cache.
# A group is WATCHED if it has a price or a floor, or is in the list at hand. Of others nothing can be due.
N_CANDIDATES, WATCHED = range(2)

NO_CEILING = 2.0  # the HIGH of a group that has no bounds: above any share
STEP = 0.02  # of a price's size, for each list's worth of exposure missed; more for a small group
SMALLEST_SIZE = 1e-3  # a smaller share gets no larger steps
PATIENCE = 500  # requests over which a debt is repaid; more for a small group
MOST_REPAID = 0.015  # by how much a share may pass its bound meanwhile; for a small one, a quarter of it
MOST_WAITING = 0.5  # of the steps that could not help, so that an outage ends without a burst
HIGHEST_PRICE = 1e6  # in units
USUAL_LISTS = 200  # over about so many, the accuracy of a user group's usual list is averaged
LOSS_PACE = 4.0  # a user group's weight takes larger steps, since it is moved only by its own users
MOST_WEIGHT = 100  # on a user group's values, in multiples of the fitted weight
MEASURE_EVERY = 3  # requests, between two whose scores are measured to tell their drift


class LedgerArrays(NamedTuple):
    """What the kernels below read and change. Their docstrings explain each field."""

    unit: float
    prices: np.ndarray
    clocks: np.ndarray
    entries: np.ndarray
    tally: np.ndarray
    counter_places: np.ndarray
    loss_clocks: np.ndarray
    fitted_prices: np.ndarray


@kernel
def steer(
    scores: np.ndarray,
    table: np.ndarray,
    layout: np.ndarray,
    positions: np.ndarray,
    size: float,
    shares: np.ndarray,
    most: np.ndarray,
    unit: float,
    prices: np.ndarray,
    clocks: np.ndarray,
    entries: np.ndarray,
    tally: np.ndarray,
) -> None:
    """Enter one list in `clocks` and `entries`, and move `prices`.

    Args:
        scores: (candidates,) with -inf for those that could not be shown.
        table: (candidates, columns) their groups.
        layout: The rules that apply to this list.
        positions: (ranks,) the candidates that were shown.
        size: What the list counts for: 1, or less for a later page.
        shares: (ranks,) each rank's share of the list's attention.
        most: (ranks + 1,) the greatest share that so many items can get.
        unit: A price that moves exposure by a good part. With 0, no price moves.
        prices: (prices,) each group's price.
        clocks: The lists served under each rule, or in each of its segments.
        entries: (prices, columns above) each group's bounds and standing.
        tally: (prices, columns above) N_CANDIDATES is 0 between calls.
    """
    length, touched = len(positions), np.empty(table.size + 1, np.uint64)
    n_usable = 0
    for candidate in range(len(scores)):
        n_usable += scores[candidate] > -np.inf
    for rule in range(len(layout)):
        first, end = layout[rule, FIRST_COLUMN], layout[rule, END_COLUMN]
        start, before = layout[rule, FIRST_PRICE], clocks[layout[rule, CLOCK]]
        if layout[rule, PER_LIST]:  # it has no prices, and counts each page as a list
            clocks[layout[rule, CLOCK]] = before + 1
            continue
        clocks[layout[rule, CLOCK]] = before + size
        for rank in range(length):
            count = count_groups(table, positions[rank], first, end)
            for column in range(first, first + count):
                row = start + table[positions[rank], column]
                entries[row, SHARE] += shares[rank] / count if layout[rule, DIVIDES] else shares[rank]
                tally[row, WATCHED] = True
        n_touched, any_at_0 = 0, False
        for column in range(first, end):
            for candidate in range(len(scores)):
                if scores[candidate] > -np.inf and (column == first or table[candidate, column] >= 0):
                    place = np.uint64(start + table[candidate, column])
                    if tally[place, WATCHED]:
                        touched[n_touched] = place
                        n_touched += tally[place, N_CANDIDATES] == 0  # it stays only the first time
                        tally[place, N_CANDIDATES] += 1
                    else:
                        any_at_0 = True
        lowest, highest = (0.0, 0.0) if any_at_0 else (np.inf, -np.inf)
        for place in touched[:n_touched]:
            lowest, highest = min(lowest, prices[place]), max(highest, prices[place])

        for place in touched[:n_touched]:
            price, count = prices[place], tally[place, N_CANDIDATES]
            share, low, high = entries[place, SHARE], entries[place, LOW], entries[place, HIGH]
            debt, step, entries[place, SHARE] = entries[place, DEBT], entries[place, WAITING], 0.0
            debt, step = _after(before - entries[place, LAST_SEEN], 0.0, debt, step, price, low, high)
            debt, step = _after(size, size * share, debt, step, price, low, high)
            # A price stays where moving it could not have changed this list. Otherwise it would run off.
            got_all_it_could = share >= most[min(count, length)] - 1e-9 or 0 < price <= lowest
            had_to_be_shown = share <= 1 - most[min(n_usable - count, length)] + 1e-9 or highest <= price < 0
            if (got_all_it_could and step > 0 and price >= 0) or (
                had_to_be_shown and step < 0 and price <= 0
            ):
                entries[place, WAITING] = step
            elif unit > 0:
                entries[place, WAITING], prices[place] = 0.0, _moved(price, step, unit, low == high > 0)
            entries[place, DEBT], entries[place, LAST_SEEN] = debt, before + size
            entries[place, SERVED] += size * share
            tally[place, N_CANDIDATES], tally[place, WATCHED] = 0, prices[place] != 0 or low > 0


@kernel
def count_broken(counters: np.ndarray, counter_places: np.ndarray, entries: np.ndarray) -> None:
    """Count one list that breaks some list rules: once for each group, and once for each rule.

    Args:
        counters: The counters that it breaks.
        counter_places: (counters, 2) for each counter, the rows in `entries` of its group and of its rule.
        entries: As in `steer`.
    """
    for at in range(len(counters)):
        of_group, of_rule = counter_places[counters[at], 0], counter_places[counters[at], 1]
        entries[of_group, SERVED] += 1
        is_first = True
        for earlier in range(at):
            is_first &= counter_places[counters[earlier], 1] != of_rule
        entries[of_rule, SERVED] += is_first


@kernel
def steer_losses(
    user_places: np.ndarray,
    own: float,
    kept: float,
    adapts: bool,
    loss_clocks: np.ndarray,
    fitted_prices: np.ndarray,
    prices: np.ndarray,
    clocks: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Enter what one list cost its user, in each of their groups under a rule, and move those weights.

    A loss is kept like a share under a ceiling: the group's clock counts its `own` accuracy, what it lost
    is SERVED, and its price is the negative of what it adds to the weight.

    Args:
        user_places: The rows of the user's groups in `prices` and `entries`, or -1.
        own: The accuracy that the model's own list is expected to have.
        kept: That of the served one.
        adapts: Whether the weights move.
        loss_clocks: Like `prices`: the index into `clocks` of a group of users under a rule, or -1.
        fitted_prices: The `prices` before any moved.
        prices: As in `steer`.
        clocks: Likewise.
        entries: Likewise.
    """
    if not own > 0:  # a share of it would mean nothing
        return
    lost = own - kept
    for place in user_places:
        if place < 0 or loss_clocks[place] < 0:
            continue
        clocks[loss_clocks[place]] += own
        entries[place, SERVED] += lost
        usual = entries[place, USUAL] or own
        usual = entries[place, USUAL] = usual + (own - usual) / USUAL_LISTS
        price, debt, high = prices[place], entries[place, DEBT], entries[place, HIGH]
        entries[place, DEBT], step = _after(own / usual, lost / usual, debt, 0.0, price, 0.0, high)
        if adapts:
            step = min(max(LOSS_PACE * step, -MOST_WAITING), MOST_WAITING)
            # The weight is limited, so that a rule that is out of reach does not undo all the others.
            lowest = MOST_WEIGHT * (fitted_prices[place] - 1)
            prices[place] = min(max(_moved(price, step, 1.0, False), lowest), 0.0)


@inlined
def _after(
    lists: float, served: float, debt: float, step: float, price: float, low: float, high: float
) -> tuple[float, float]:
    """A group's debt, and the step that its price is due, once some more `lists` have `served` it so much.

    Serving more than the floor, or less than the ceiling, pays off a debt but builds up no credit.
    """
    root = np.sqrt(max(high if price < 0 or low == 0 else low, SMALLEST_SIZE))
    limit = min(MOST_REPAID, (low if debt > 0 else high) / 4)
    repaid = min(max(debt * root / PATIENCE, -limit), limit)
    debt = max(debt + lists * low - served, 0.0) + min(debt + lists * high - served, 0.0)
    to_floor = step + STEP / root * (lists * (low + repaid) - served)
    to_ceiling = step + STEP / root * (lists * (high + repaid) - served)
    if price > 0:
        step = to_floor
    elif price < 0:
        step = to_ceiling
    else:
        step = max(to_floor, 0.0) + min(to_ceiling, 0.0)
    return debt, min(max(step, -MOST_WAITING), MOST_WAITING)


@inlined
def _moved(price: float, step: float, unit: float, exact: bool) -> float:
    """The price after a step. It stops at 0 on its way to the other sign, unless the share is `exact`.

    `unit` + |price| grows or shrinks by about e^step, so a price of any size is soon reached.
    """
    growth = abs(step) if price == 0 else step * np.sign(price)
    moved = price + (unit + abs(price)) * 2 * step / (2 - growth)
    if moved * price < 0 and not exact:
        return 0.0
    return min(max(moved, -HIGHEST_PRICE * unit), HIGHEST_PRICE * unit)
