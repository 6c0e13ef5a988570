"""One request, checked and reranked at given prices in compiled code.

A request's `table` has a row for each candidate, and a run of columns for each rule: the candidate's groups
under that rule, filled up with -1. The prices of all rules lie in one array, where each rule's run is led by
a 0 that stands for "no group". The `layout` has a row for each rule, which says where its runs lie. The
first rule is the one on the main groups.
"""

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.core.scores import HIGHEST_MASK, MASK_DISTANCE
from recbole_fair.reranking.hit_chance import TOP, linked, request_chances
from recbole_fair.reranking.inputs import SUM_TOLERANCE
from recbole_fair.reranking.methods.optimal.limits.even_cost import LEAST_WEIGHT
from recbole_fair.reranking.methods.optimal.list_rules import ListRules, broken_counters, keep_list_rules
from recbole_fair.reranking.methods.optimal.lists import best_list

# The columns of the layout. CLOCK says which counter counts the rule's lists. The last three are flags.
CLOCK, FIRST_COLUMN, END_COLUMN, FIRST_PRICE, N_GROUPS, DIVIDES, BANS, PER_LIST = range(8)
# What `serve` returns in place of a length. A bad group is BAD_GROUP less the rule's row in the layout.
BAD_SCORE, BAD_HISTORY, DOUBTFUL_MASKS, BAD_GROUP = -1, -2, -3, -4
# What it finds on the way: the accuracy that the model's own list and the chosen one are expected to have,
# the last of the best scores, how far above that their middle lies, how many caps and floors it breaks, and
# how many scores were NaN.
OWN, KEPT, LEVEL, SPREAD, N_BROKEN, N_DROPPED = range(N_FOUND := 6)
EXACT_PART = 2.0**-40  # multiples of it add up without rounding, and so in any order to the same sum
LEAST_SPREAD = 1e-150  # dividing by less could overflow
BANDS = 128  # into which `_shortlist` divides the range of the scores
FEW_GROUPS = 8


@kernel
def gather(
    numbers: np.ndarray,
    earlier: np.ndarray,
    scores: np.ndarray,
    n_past: int,
    keep_seen: bool,
    item_table: np.ndarray,
    layout: np.ndarray,
    table: np.ndarray,
    history: np.ndarray,
) -> tuple[int, int]:
    """Turn a request by item numbers into one by groups. What may not be shown gets the score -inf.

    Args:
        numbers: The candidates' items.
        earlier: The user's `n_past` past items, and then those already shown.
        scores: (candidates,) changed in place. Of an item that comes twice, only the best score stays.
        n_past: The length of the history, which may repeat items.
        keep_seen: Whether past items may be shown.
        item_table: (items + 1, columns) each item's groups. The last row is for any higher number.
        layout: The rules' runs.
        table: (candidates, columns) receives the candidates' groups.
        history: Zeros, which receive each main group's share of the past items. Empty if not wanted.

    Returns:
        The number of distinct past items, and the number of unknown candidates.
    """
    size, n_candidates, unknown = 16, len(scores), len(item_table) - 1
    while size < 3 * (len(numbers) + len(earlier)):
        size *= 2
    # A hash table by item: its best candidate, or -1, and whether it was counted as a past item.
    keys, owners, counted = np.full(size, -1, np.int32), np.full(size, -1, np.int32), np.zeros(size, np.bool_)
    n_unknown = n_distinct = 0
    for candidate in range(n_candidates):
        row = np.uint64(min(numbers[candidate], unknown))
        n_unknown += numbers[candidate] >= unknown
        for column in range(table.shape[1]):
            table[candidate, column] = item_table[row, column]
        slot = _slot(keys, numbers[candidate])
        rival = owners[slot]
        if rival < 0:
            owners[slot] = candidate
        elif scores[candidate] > scores[rival] or np.isnan(scores[rival]):
            scores[rival], owners[slot] = -np.inf, candidate
        else:
            scores[candidate] = -np.inf

    total = 0.0
    for at in range(len(earlier)):
        slot, is_past = _slot(keys, earlier[at]), at < n_past
        if owners[slot] >= 0 and not (is_past and keep_seen):
            scores[owners[slot]] = -np.inf
        if is_past and not counted[slot]:
            counted[slot] = True
            n_distinct += 1
            item = min(earlier[at], unknown)
            n_groups = count_groups(item_table, item, 0, layout[0, END_COLUMN]) if len(history) else 0
            for column in range(n_groups):
                history[item_table[item, column]] += np.rint(1 / n_groups / EXACT_PART) * EXACT_PART
            total += n_groups > 0
    if total > 0:
        for group in range(len(history)):
            history[group] /= total
    return n_distinct, n_unknown


@inlined
def _slot(keys: np.ndarray, number: int) -> np.uint64:
    """The place of `number` in the hash table `keys`. It is entered if it is not there yet."""
    last = np.uint64(len(keys) - 1)
    slot = (np.uint64(number) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & last
    while keys[slot] >= 0 and keys[slot] != number:
        slot = (slot + np.uint64(1)) & last
    keys[slot] = number
    return slot


@kernel
def serve(
    scores: np.ndarray,
    table: np.ndarray,
    shown_table: np.ndarray,
    history: np.ndarray,
    salt: int,
    history_length: float,
    layout: np.ndarray,
    weights: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
    found: np.ndarray,
    broken: np.ndarray,
    drift_depth: int,
    masks_hidden: bool,
    prices: np.ndarray,
    gain: float,
    shift: float,
    traffic: float,
    user_places: np.ndarray,
    banned: np.ndarray,
    tracks_loss: bool,
    kl_weight: float,
    tie_width: float,
    by_range: bool,
    link: int,
    coefficients: np.ndarray,
    list_rules: ListRules | None,
    counter_of_place: np.ndarray,
) -> int:
    """Choose one list. Returns its length, or else one of the negative codes above.

    A score goes through `link`, is corrected by `gain` and `shift`, and then goes through the map to hits.

    Args:
        scores: (candidates,) changed in place: NaN, masks and banned items get -inf.
        table: (candidates, columns) their groups.
        shown_table: (earlier ranks, columns) the groups of the items on earlier pages.
        history: (main groups,) the user's shares, or empty.
        salt: From the request's key. With the scores and the history, it decides how ties fall.
        history_length: The number of past items, or NaN.
        layout: The rules' runs.
        weights: (ranks,) the attention at each rank to fill.
        logs: `pattern_logs` of the weights, or empty if not every pattern of groups is to be tried.
        out: (ranks,) receives the chosen candidates' positions.
        found: Receives the entries that are named above, as far as they are asked for.
        broken: Receives the counters of `list_rules` that the list breaks.
        drift_depth: How many of the best scores LEVEL and SPREAD describe. With 0 they are not found.
        masks_hidden: Whether the caller has dealt with masks, after a first call gave DOUBTFUL_MASKS.
        prices: Each group's price.
        gain: The factor that brings the scores back to the fit's spread.
        shift: What is then added.
        traffic: The weight of this list in exposure, against the mean.
        user_places: The places of the user's groups among `prices`, or -1. They set how much values count.
        banned: Like `prices`: whether the group may never be shown.
        tracks_loss: Whether to find OWN and KEPT.
        kl_weight: What a nat of KL costs.
        tie_width: The most by which the hash moves a candidate's worth.
        by_range: Whether to divide the scores by the range of the best, in place of `gain`.
        link: The index into `LINKS`.
        coefficients: Those of the map to hits, or empty for none.
        list_rules: The rules within each list, without their `counters`.
        counter_of_place: Like `prices`: the group's counter in `list_rules`, or -1.
    """
    fault = _check(table, history, layout)
    if fault:
        return fault
    n_usable = _count_usable(scores, masks_hidden, found)
    if n_usable <= 0:
        return n_usable
    draw = _hash(scores, history, salt)
    kept = _shortlist(scores, table, layout[0, N_GROUPS], max(len(weights), TOP, drift_depth))
    given, own_length = scores[kept], min(n_usable, len(weights))
    if drift_depth:
        best = linked(best_scores(given, drift_depth), link)
        found[LEVEL], found[SPREAD] = best[-1], best[(len(best) - 1) // 2] - best[-1]
    if by_range:
        best = best_scores(given, own_length)
        spread = best[0] - best[-1]
        gain, shift = 1 / spread if spread > LEAST_SPREAD else 1.0, 0.0
    values = linked(given, link)
    for at in range(len(kept)):
        values[at] = gain * values[at] + shift
    if len(coefficients):
        values = request_chances(values, coefficients, history_length)

    # As in the fit, banned items are part of the model's own list, and have had their say in the values.
    length = min(n_usable - _hide_banned(scores, table, layout, banned), len(weights))
    if not length:
        return 0
    worth, total, value_weight = np.empty(len(kept)), 0.0, 1.0
    for place in user_places:
        value_weight -= prices[place] if place >= 0 else 0.0
    value_weight = max(value_weight, LEAST_WEIGHT)
    for at in range(len(kept)):
        worth[at] = value_weight * values[at] if scores[np.uint64(kept[at])] > -np.inf else -np.inf
    for rank in range(length):
        total += weights[rank]
    _add_prices(worth, kept, table, layout, prices, traffic / total, draw, tie_width)

    groups, shares = _kl_groups(table, kept, history, layout, kl_weight)
    if len(logs) and len(shares) == 2:
        positions = best_list(worth, groups, shares, kl_weight, weights, logs)
    else:
        positions = best_list(worth, groups, shares, kl_weight, weights, None)
    if list_rules is not None:
        rules = _with_counters(list_rules, table, kept, shown_table, layout, counter_of_place)
        items = np.arange(len(kept) + len(shown_table)).astype(np.int32)
        shown = items[len(kept) :]
        positions = keep_list_rules(positions, worth, items, shown, rules, groups, shares, kl_weight, weights)
        counters = broken_counters(positions, shown, rules)
        found[N_BROKEN] = len(counters)
        for at in range(len(counters)):
            broken[at] = counters[at]
    for rank in range(len(positions)):
        out[rank] = kept[positions[rank]]
    if tracks_loss:
        _note_accuracy(values if by_range or len(coefficients) else given, positions, weights, found)
    return len(positions)


@kernel
def _with_counters(
    rules: ListRules,
    table: np.ndarray,
    kept: np.ndarray,
    shown_table: np.ndarray,
    layout: np.ndarray,
    counter_of_place: np.ndarray,
) -> ListRules:
    """`rules` for one request, whose items are the `kept` candidates and then those already shown."""
    n_items, width = len(kept) + len(shown_table), 0
    for rule in range(len(layout)):
        if layout[rule, PER_LIST]:
            width += layout[rule, END_COLUMN] - layout[rule, FIRST_COLUMN]
    counters, filled = np.full((n_items + 1, width), -1, np.int32), np.zeros(n_items, np.uint32)
    for rule in range(len(layout)):
        if layout[rule, PER_LIST]:
            for column in range(layout[rule, FIRST_COLUMN], layout[rule, END_COLUMN]):
                for item in range(n_items):
                    is_shown = item >= len(kept)
                    group = shown_table[item - len(kept), column] if is_shown else table[kept[item], column]
                    counter = counter_of_place[np.uint64(layout[rule, FIRST_PRICE] + group)]
                    counters[item, filled[item]] = counter
                    filled[item] += counter >= 0
    return ListRules(counters, *rules[1:])


@kernel
def _note_accuracy(values: np.ndarray, positions: np.ndarray, weights: np.ndarray, found: np.ndarray) -> None:
    """Write OWN and KEPT to `found`: Σ weight × value of the best `values`, and of those at `positions`."""
    best = best_scores(values, len(weights))
    found[OWN] = found[KEPT] = 0.0
    for rank in range(len(best)):
        found[OWN] += weights[rank] * best[rank]
    for rank in range(len(positions)):
        found[KEPT] += weights[rank] * values[positions[rank]]


@kernel
def _kl_groups(
    table: np.ndarray, kept: np.ndarray, history: np.ndarray, layout: np.ndarray, kl_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `kept` candidates' main groups and the user's shares, as `best_list` takes them.

    Candidates without a main group form one more, which is in no history. Without KL, all are one group.
    """
    if kl_weight == 0:
        return np.zeros((len(kept), 1), np.int32), np.zeros(1)
    n_groups, n_columns, any_without = layout[0, N_GROUPS], layout[0, END_COLUMN], False
    groups = np.empty((len(kept), n_columns), np.int32)
    for column in range(n_columns):
        for at in range(len(kept)):
            groups[at, column] = table[np.uint64(kept[at]), column]
    for at in range(len(kept)):
        if groups[at, 0] < 0:
            groups[at, 0], any_without = n_groups, True
    shares = np.zeros(n_groups + 1 if any_without else n_groups)
    for group in range(len(history)):
        shares[group] = history[group]
    return groups, shares


@kernel
def _add_prices(
    worth: np.ndarray,
    kept: np.ndarray,
    table: np.ndarray,
    layout: np.ndarray,
    prices: np.ndarray,
    factor: float,
    draw: np.uint64,
    tie_width: float,
) -> None:
    """Add to the `worth` of each `kept` candidate its groups' prices, times `factor`.

    As in the fit, candidates with the same groups also move by one random amount, which parts ties.
    """
    kinds = np.zeros(len(kept), np.uint64)
    for rule in range(len(layout)):
        if layout[rule, PER_LIST]:
            continue
        first, end = layout[rule, FIRST_COLUMN], layout[rule, END_COLUMN]
        place, splits = layout[rule, FIRST_PRICE], layout[rule, DIVIDES] and end - first > 1
        for column in range(first, end):
            for at in range(len(kept)):
                group = table[np.uint64(kept[at]), column]
                price = prices[np.uint64(place + group)]
                if splits and group >= 0:
                    price /= count_groups(table, kept[at], first, end)
                worth[at] += price * factor
                kinds[at] = kinds[at] * np.uint64(1_000_003) + np.uint64(group + 1)
    for at in range(len(kept)):
        worth[at] += np.int64(_mixed(draw + kinds[at])) * (tie_width / 2.0**63)


@kernel
def _hash(scores: np.ndarray, history: np.ndarray, salt: int) -> np.uint64:
    """A random number that follows from the request, whatever the order of its candidates."""
    state, score_bits = np.uint64(salt), scores.view(np.uint64)
    for candidate in range(len(scores)):
        state += score_bits[candidate]
    for bits in history.view(np.uint64):
        if bits:
            state = _mixed(state ^ bits)
    return _mixed(state)


@kernel
def _check(table: np.ndarray, history: np.ndarray, layout: np.ndarray) -> int:
    """The code of what is wrong with the groups or the history, or 0."""
    for rule in range(len(layout)):
        first, n_groups, n_bad = layout[rule, FIRST_COLUMN], layout[rule, N_GROUPS], 0
        for candidate in range(len(table)):
            n_bad += (table[candidate, first] < -1) | (table[candidate, first] >= n_groups)
        for column in range(first + 1, layout[rule, END_COLUMN]):
            for candidate in range(len(table)):
                group = table[candidate, column]
                n_bad += not (group == -1 or 0 <= table[candidate, column - 1] < group < n_groups)
        if n_bad:
            return BAD_GROUP - rule
    total = 0.0
    for share in history:
        total += share if share >= 0 else np.nan
    return 0 if total == 0 or abs(total - 1) <= SUM_TOLERANCE else BAD_HISTORY


@kernel
def _count_usable(scores: np.ndarray, masks_hidden: bool, found: np.ndarray) -> int:
    """The number of scores that may be shown, or a negative code. NaN and plain masks become -inf."""
    n_bad = n_finite = n_usual = 0
    for candidate in range(len(scores)):
        n_bad += not scores[candidate] < np.inf
        n_finite += scores[candidate] > -np.inf
        n_usual += scores[candidate] > HIGHEST_MASK
    if n_bad:
        for candidate in range(len(scores)):
            if scores[candidate] == np.inf:
                return BAD_SCORE
            if np.isnan(scores[candidate]):
                scores[candidate] = -np.inf
        found[N_DROPPED] = n_bad
    if n_usual == n_finite or masks_hidden:
        return n_finite
    # Scores that lie far beyond every other are masks to `find_masks` too. It decides the other cases.
    widest, nearest = 0.0, np.inf
    for score in scores:
        if score > HIGHEST_MASK:
            widest = max(widest, abs(score))
        else:
            nearest = min(nearest, -score)
    if not n_usual or nearest < MASK_DISTANCE * widest:
        return DOUBTFUL_MASKS
    for candidate in range(len(scores)):
        if scores[candidate] <= HIGHEST_MASK:
            scores[candidate] = -np.inf
    return n_usual


@kernel
def _hide_banned(scores: np.ndarray, table: np.ndarray, layout: np.ndarray, banned: np.ndarray) -> int:
    """Give -inf to the candidates in a banned group. Returns how many were usable until then."""
    n_hidden = 0
    for rule in range(len(layout)):
        if layout[rule, BANS]:
            place = layout[rule, FIRST_PRICE]
            for column in range(layout[rule, FIRST_COLUMN], layout[rule, END_COLUMN]):
                for candidate in range(len(scores)):
                    if banned[np.uint64(place + table[candidate, column])] and scores[candidate] > -np.inf:
                        scores[candidate] = -np.inf
                        n_hidden += 1
    return n_hidden


@kernel
def _shortlist(scores: np.ndarray, table: np.ndarray, n_groups: int, depth: int) -> np.ndarray:
    """The positions of the candidates that some price could bring into a list, and perhaps of others.

    Where the main groups are few and the only ones, that is each group's best `depth`. They come in bands
    of falling score, which leaves later sorting little to do. Ties keep their order.
    """
    if table.shape[1] > 1 or n_groups > FEW_GROUPS or 2 * n_groups * depth > len(scores):
        return np.arange(len(scores))
    highest, lowest = -np.inf, np.inf
    for score in scores:
        highest, lowest = max(highest, score), min(lowest, score if score > -np.inf else np.inf)
    if not LEAST_SPREAD < highest - lowest < np.inf:
        return np.arange(len(scores))
    bands, per_score = np.empty(len(scores), np.uint32), (BANDS - 1) / (highest - lowest)
    # Row 0 counts the candidates without a group, and the last band those that may not be shown.
    counts = np.zeros((n_groups + 1, BANDS + 1), np.int32)
    for candidate in range(len(scores)):
        bands[candidate] = np.int32(min((highest - scores[candidate]) * per_score, BANDS))
    for candidate in range(len(scores)):
        counts[np.uint64(table[candidate, 0] + 1), bands[candidate]] += 1

    ends, starts = np.zeros(n_groups + 1, np.uint32), np.zeros(BANDS + 2, np.uint32)
    for row in range(n_groups + 1):
        band = taken = 0
        while band < BANDS and taken < depth:
            taken += counts[row, band]
            starts[band + 1] += counts[row, band]
            band += 1
        ends[row] = band
    for band in range(BANDS):
        starts[band + 1] += starts[band]
    # Each candidate is written down, and kept by moving on. An `if` would often be mispredicted here.
    chosen, n_chosen = np.empty(len(scores) + 1, np.uint32), 0
    for candidate in range(len(scores)):
        chosen[n_chosen] = candidate
        n_chosen += bands[candidate] < ends[np.uint64(table[candidate, 0] + 1)]
    kept = np.empty(n_chosen, np.int64)
    for candidate in chosen[:n_chosen]:
        kept[starts[bands[candidate]]] = candidate
        starts[bands[candidate]] += 1
    return kept


@kernel
def best_scores(scores: np.ndarray, depth: int) -> np.ndarray:
    """The highest `depth` of the `scores` that may be shown, in falling order."""
    best, count = np.full(depth, -np.inf), 0
    for score in scores:
        if score > best[depth - 1]:
            hole = min(count, depth - 1)
            while hole > 0 and best[hole - 1] < score:
                best[hole] = best[hole - 1]
                hole -= 1
            best[hole] = score
            count += 1
    return best[: min(count, depth)]


@inlined
def count_groups(table: np.ndarray, row: int, first: int, end: int) -> int:
    """How many groups a `row` of `table` has in the columns from `first` up to `end`."""
    count = 0
    for column in range(first, end):
        count += table[row, column] >= 0
    return count


@inlined
def _mixed(state: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
