"""The uncertainty of a number that describes all lists together, such as a Gini index or a rule's value.

This is the grouped jackknife. The users are dealt into folds, and the number is computed again with each fold
left out. Those values are turned into one pseudo-value for each fold, which the clustered test treats as it
treats a user.

The bootstrap does not suit these numbers. A sample drawn with replacement holds only 63% of the users, so it
covers fewer items and is less equal than the lists that it is meant to resemble. Here only the spread of the
values is used, and the estimate stays the measured one. That spread errs on the large side (Efron and Stein,
1981).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.core.rules import Verdict
from recbole_fair.core.slots import Reach
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.measuring import Measured
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.measures.significance import ROUNDING, Difference, GroupedLists, paired_test

FOLDS = 32
# A metric that reads the lists themselves is computed anew for each fold, which is slow beyond so many slots.
MOST_SLOTS_TO_COPY = 500_000


def folds_of(hashes: np.ndarray) -> np.ndarray:
    """(users,): each user's fold, from the `hashes` of the ids, so that it is the same in every run."""
    return ((hashes >> np.uint64(40)) % np.uint64(FOLDS)).astype(np.int64)


@kernel
def hashes_of(text: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(users,): 64 bits for each id. An empty one has 0.

    Args:
        text: (bytes,) the ids in UTF-8, one after another.
        offsets: (users + 1,) where each id starts in `text`.
    """
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for user in range(len(hashes)):
        state = np.uint64(0)
        for place in range(offsets[user], offsets[user + 1]):
            state = _with_byte(state, text[place])
        hashes[user] = state
    return hashes


@kernel
def hashes_of_numbers(numbers: np.ndarray) -> np.ndarray:
    """`hashes_of` the ids that are the digits of `numbers`, which are unsigned, without writing them."""
    hashes, digits, ten = np.empty(len(numbers), np.uint64), np.empty(20, np.uint8), np.uint64(10)
    for user in range(len(numbers)):
        rest, count = numbers[user], 0
        while rest or not count:
            digits[count], rest, count = rest % ten, rest // ten, count + 1
        state = np.uint64(0)
        for place in range(count - 1, -1, -1):
            state = _with_byte(state, digits[place] + ord("0"))
        hashes[user] = state
    return hashes


@inlined
def _with_byte(state: np.uint64, byte: int) -> np.uint64:
    """The hash of an id that has one more `byte`."""
    state = (state + np.uint64(byte) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(29))


def rule_key(label: str) -> str:
    """The name under which the resampled values of the rule `label` are kept."""
    return f"rule: {label}"


def without_each_fold(
    lists: Lists,
    folds: np.ndarray,
    columns: Sequence[MetricColumn],
    measured: Measured,
    verdicts: Sequence[Verdict] = (),
) -> dict[str, np.ndarray]:
    """(FOLDS,) for each number that has no value per list: its value with each fold left out.

    A fold that holds no list has NaN.

    Args:
        lists: the lists.
        folds: (lists,) the fold of each list's user.
        columns: what was measured.
        measured: the results, whose keys name the metrics and the lengths.
        verdicts: the rules. Each one's worst group is followed, under the name that `rule_key` gives.
    """
    found: dict[str, np.ndarray] = {}
    if np.count_nonzero(np.bincount(folds)) < 2:
        return found
    for k in range(1, lists.k + 1):
        keys = {column.metric: f"{column.key}@{k}" for column in columns if not column.facet}
        can_copy = len(lists.slots.items) <= MOST_SLOTS_TO_COPY
        pooled = {
            metric: key
            for metric, key in keys.items()
            if np.isfinite(measured.metrics.get(key, np.nan))
            and key not in measured.per_user
            and "clicks" not in metric.needs  # an estimate of clicks has errors of its own
            and (metric.of_reach or can_copy)
        }
        rules = [v for v in verdicts if k == lists.k and v.rule.is_of_reach]
        if not (pooled or rules):
            continue
        prefix = lists.prefix(k)
        for fold, reach in _reaches(prefix, folds):
            if all(metric.of_reach for metric in pooled):
                rest = replace(prefix, known_reach=reach)
            else:
                rest = replace(prefix.take(np.flatnonzero(folds != fold)), known_reach=reach)
            values = {rule_key(v.rule.label): v.rule.values(reach)[v.worst] for v in rules}
            for metric, key in pooled.items():
                value = metric.function(rest)
                values[key] = value[key] if isinstance(value, Mapping) else value
            for key, value in values.items():
                found.setdefault(key, np.full(FOLDS, np.nan))[fold] = value
    return found


def pseudo_values(value: float, left_out: Sequence[float | None]) -> np.ndarray:
    """(FOLDS,): values whose mean is `value`, and whose standard error is the jackknife's.

    `left_out` has the value without each fold, and None or NaN for a fold that holds no list.
    """
    values = np.array(left_out, dtype=float)
    count = np.count_nonzero(~np.isnan(values))
    return value + (count - 1) * (np.nanmean(values) - values) if count else values


def margin(by_seed: Mapping[int, np.ndarray]) -> float:
    """Half the width of the interval over users, from the pseudo-values `by_seed`.

    It is NaN if there are none, and if no fold changes the number: an MMF of 0 is no certain 0.
    """
    if not by_seed:
        return np.nan
    half_width = float(_folds(len(by_seed)).means(np.concatenate(list(by_seed.values()))).margins[0])
    return half_width if half_width > ROUNDING else np.nan


def test(ours: Mapping[int, np.ndarray], theirs: Mapping[int, np.ndarray]) -> Difference | None:
    """The paired test of two methods' pseudo-values, over the seeds of both. None if it cannot be made.

    A difference that no fold changes says nothing of its own variance. One item more or less in a coverage
    can be luck all the same, so such a difference is not tested.
    """
    differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    if not differences:
        return None
    found = paired_test(np.concatenate(differences), _folds(len(differences)))
    return None if found is None or np.isnan(found.margin) else found


def _folds(n_seeds: int) -> GroupedLists:
    """The folds as the units of a test. Each holds the same users in every seed."""
    return GroupedLists([np.arange(FOLDS)] * n_seeds)


def _reaches(lists: Lists, folds: np.ndarray) -> Iterator[tuple[int, Reach]]:
    """Each fold that holds a list, and the reach of all other lists. The slots are read only once."""
    slots, n_items, traffic = lists.slots, lists.policy.n_items, lists.audience.traffic
    served, sums = slots.lengths > 0, np.zeros((FOLDS, n_items))
    counted = np.where(served, 1.0 if traffic is None else traffic, 0)
    totals = np.where(served, slots.attention_on(lists.weights, np.ones(n_items)), 1)
    slots.spread(lists.weights, counted / totals, folds, sums)
    shown = exposed = sums > 0
    total, folds_exposing = sums.sum(axis=0), exposed.sum(axis=0)
    silent = served & (counted == 0)  # a list without traffic gives no exposure, but still shows its items
    if silent.any():
        shown, entries = exposed.copy(), silent[slots.rows]
        shown[folds[slots.rows[entries]], slots.items[entries]] = True
    folds_showing = shown.sum(axis=0)
    for fold in np.flatnonzero(np.bincount(folds)).tolist():
        rest = np.where(folds_exposing > exposed[fold], total - sums[fold], 0).clip(min=0)
        yield fold, Reach(rest / (rest.sum() or 1), folds_showing > shown[fold])
