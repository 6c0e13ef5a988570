"""Which candidates the rules call for, so that no rule is missed merely for want of them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from recbole_fair.core.exposure import NO_ITEM, Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Policy
from recbole_fair.core.rules import Rule
from recbole_fair.core.scores import BATCH_CELLS
from recbole_fair.remembering import remembered
from recbole_fair.reranking.building import without_masks
from recbole_fair.reranking.candidates import DEFAULT_TOP_N, needs_top_n
from recbole_fair.reranking.hit_chance import TOP
from recbole_fair.reranking.problem import Candidates, Problem, Wanted

MAX_QUEUES = 256  # groups, or combinations of groups, of which each user keeps the best K
MAX_CAPPED = 16  # groups of a cap in each list, for which those queues are worth their cost
DEPTH_FOR_CAPS = 4  # times K: the overall best that each user keeps, so that few need more
CHOICE = 3  # a group is offered this many times the ranks that it needs
LEAST_OFFERS = 8
CROWDING = 3  # a user gains at most this many times the mean number of further candidates, or 4 K
MEAN_OF = 256  # of a user's scores


class Entrants(NamedTuple):
    """New candidates. Every array has one entry for each.

    Attributes:
        rows: its row of the problem.
        items: its item.
        scores: its score.
    """

    rows: np.ndarray
    items: np.ndarray
    scores: np.ndarray


def distinct_rows(tables: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One example of each distinct row of the tables side by side, and each row's number among those."""
    examples, numbers = np.zeros(1, np.int64), np.zeros(len(tables[0]), np.int64)
    for column in np.hstack(tables).T:
        keys = numbers * (int(column.max()) + 2) + column + 1
        _, examples, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return examples, numbers.astype(np.int32)


def for_all_rules(options: Any, policy: Policy) -> Wanted:
    """The best K of each combination of groups, and the overall best if the combinations are too many."""
    queues, left_out = queues_for(policy)
    for_caps = max(DEPTH_FOR_CAPS * policy.k, TOP) if policy.list_rules else 0
    if left_out or (queues is not None and needs_top_n(queues, policy.k)):
        return Wanted(max(DEFAULT_TOP_N, 2 * policy.k, for_caps), queues)
    if for_caps:
        return Wanted(for_caps, queues)
    return Wanted(TOP if policy.k < TOP else 0, queues)  # the chance of a hit reads each user's best TOP


def may_lack_candidates(problem: Problem) -> bool:
    """Whether some prices could call for an item that `for_all_rules` has not kept."""
    if problem.is_complete:
        return False
    policy = problem.policy
    queues, left_out = queues_for(policy)
    return bool(left_out or policy.list_rules) or queues is None or needs_top_n(queues, policy.k)


def queues_for(policy: Policy) -> tuple[Membership | None, list[Grouping]]:
    """`_queues` for the main groups and those of the rules."""
    groupings = (rule.grouping for rule in policy.rules if _needs_queues(rule))
    return _queues(policy.groups, tuple(dict.fromkeys(one for one in groupings if one is not policy.groups)))


def _needs_queues(rule: Rule) -> bool:
    """Whether the rule may call for items of a group, however low they score."""
    if rule.per_list is None:
        return rule.on == "exposure"
    return rule.per_list.min > 0 or len(rule.grouping.names) <= MAX_CAPPED


@lru_cache(maxsize=16)  # candidates are kept by the identity of the membership
def _queues(main: Grouping, others: tuple[Grouping, ...]) -> tuple[Membership | None, list[Grouping]]:
    """The combinations of groups, and the groupings that are left out because there would be too many."""
    whole, few = main.membership, len(main.names) <= MAX_QUEUES
    queues, left_out = whole if few else None, [] if few else [main]
    # Overlapping main groups may have too many combinations already, so they stay as they are, side by side.
    beside = whole.groups if few and whole.overlapping else whole.groups[:, :0]
    tables = [whole.groups if few and not whole.overlapping else np.minimum(whole.groups[:, :1], 0)]
    for grouping in sorted(others, key=lambda grouping: len(grouping.names)):
        examples, labels = distinct_rows([*tables, grouping.membership.groups])
        if len(examples) > MAX_QUEUES:
            left_out.append(grouping)
            continue
        tables.append(grouping.membership.groups)
        sides = np.where(whole.labels >= 0, labels, -1), np.where(beside >= 0, beside + len(examples), -1)
        n_queues = len(examples) + (whole.n_groups if beside.size else 0)
        queues = Membership(np.column_stack(sides).astype(np.int32), n_queues)
    return queues, left_out


def widened(problem: Problem) -> Candidates:
    """The candidates, with the best users of each group or item that too few users have among theirs."""
    policy = problem.policy
    left_out = queues_for(policy)[1]
    rules = tuple(
        rule
        for rule in policy.all_rules
        if rule.on == "coverage" or (rule.on == "exposure" and rule.grouping in left_out)
    )
    if problem.is_complete or not rules:
        return problem.candidates
    # A curve solves for many targets under the same rules, and should not score again for each.
    wider = remembered(problem.candidates, "widened", rules, lambda: _widened_for(rules, problem))
    return wider or problem.candidates


def _widened_for(rules: tuple[Rule, ...], problem: Problem) -> Candidates | None:
    """The candidates with those that the `rules` call for, or None if they call for no more."""
    policy, candidates = problem.policy, problem.candidates
    for rule in rules:
        times = np.bincount(candidates.items.ravel() + 1, minlength=policy.n_items + 1)[1:]
        needs = _item_needs if rule.on == "coverage" else _group_needs
        groups, offers = needs(rule, times, len(candidates.items), policy.k)
        groups = np.where((offers[groups] > 0) & (problem.membership.labels >= 0), groups, -1)
        if groups.max() >= 0:
            candidates = _merged(candidates, _best_pairs(problem, groups, offers), policy.k)
    return None if candidates is problem.candidates else candidates


def _item_needs(rule: Rule, times: np.ndarray, n_users: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_group_needs`, for a rule on coverage: each item is a group of its own."""
    about = np.append(rule.low > 0, False)[rule.grouping.membership.groups].any(axis=1)
    # The more of all ranks the items need, the more often an item's first choices are taken.
    offers = int(LEAST_OFFERS * (1 + LEAST_OFFERS * min(about.sum() / (n_users * k), 1)))
    return np.arange(len(times)), np.where(about & (times < min(offers, n_users)), offers, 0)


def _group_needs(rule: Rule, times: np.ndarray, n_users: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's neediest group, and how many more offers to users each group needs.

    `times` is how many users have each item among their candidates. The items in no group form one more.
    """
    table, n_groups = rule.grouping.membership.groups.copy(), len(rule.low)
    table[table[:, 0] < 0, 0] = n_groups
    membership = Membership(table, n_groups + 1)
    supply = membership.totals(times, split=False)
    needed, high = np.append(rule.low, 0), np.minimum(np.append(rule.high, 1), membership.sizes / k)
    if np.minimum(high, supply / (CHOICE * n_users * k)).sum() < 1:
        # Ceilings hold back the popular groups, so the others must take up the rest.
        needed = np.maximum(needed, high / max(high.sum(), 1))
    offers = np.clip(np.ceil(CHOICE * needed * n_users * k), LEAST_OFFERS, membership.sizes * n_users)
    offers = np.append(np.where((needed > 0) & (supply < offers), offers, 0), 0).astype(np.int64)
    urgency = offers / np.append(np.maximum(membership.sizes, 1), 1)
    return table[np.arange(len(table)), urgency[table].argmax(axis=1)], offers


def _best_pairs(problem: Problem, groups: np.ndarray, offers: np.ndarray) -> list[np.ndarray]:
    """For each group g, the `offers[g]` pairs of a row and an item of g that suit each other best.

    A pair fits better the nearer its score is to the last of the user's own list. That distance is divided by
    the user's mean distance, so that users whose scores have different units compare fairly.
    Returns the rows, the items, the scores, and each pair's place from 0 to 1 in its group's order of choice.
    """
    top, random = problem.candidates.scores[:, : problem.k], np.random.default_rng(0)
    edges = top.min(axis=1, where=top > -np.inf, initial=np.finfo(top.dtype).max)
    groups, floors = np.append(groups, -1), np.append(np.full(len(offers), -np.inf), np.inf)
    by_row, by_item = (random.random(n, np.float32) for n in (len(top), len(groups)))
    # Tied items would all be offered to the same users. So scatter them, the more the more offers there are.
    scatter = np.float32(np.clip(offers.sum() / top.size, 0.002, 1))
    found: list[list[np.ndarray]] = []

    def prune() -> np.ndarray:
        """Keep each group's best pairs, and raise the fit that a new one needs. Returns their places."""
        fits, rows, items, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((-fits, groups[items]))
        own = groups[items[order]]
        turns = (_turns(own) + 1) / offers[own]
        floors[own[turns == 1]] = fits[order[turns == 1]]
        found[:] = [[array[order[turns <= 1]] for array in (fits, rows, items, scores)]]
        return turns[turns <= 1]

    for batch in problem.scores:
        whole = without_masks(batch)
        columns = np.flatnonzero(groups >= 0) if batch.items is None else np.arange(whole.shape[1])
        for part in np.array_split(np.arange(len(whole)), len(whole) * len(columns) // BATCH_CELLS + 1):
            rows, scores = batch.rows[part], whole[part[:, None], columns]
            items = columns if batch.items is None else batch.items[part]
            with np.errstate(over="ignore", invalid="ignore"):
                falls = edges[rows, None] - whole[part, :: whole.shape[1] // MEAN_OF + 1]
                below = (falls > 0) & (falls < np.inf)
                scales = below.sum(axis=1) / np.maximum(falls.sum(axis=1, where=below), 1e-30)
                fits = (scores - edges[rows, None]) * scales[:, None].astype(scores.dtype)
            fits -= scatter * np.abs(by_row[rows, None] - by_item[items])
            kept = np.nonzero(fits > floors[groups[items]])
            found.append([fits[kept], rows[kept[0]], np.broadcast_to(items, fits.shape)[kept], scores[kept]])
            if sum(len(pairs[0]) for pairs in found) > 2 * offers.sum():
                prune()
    turns = prune()
    return [*found[0][1:], turns]


def _merged(candidates: Candidates, pairs: list[np.ndarray], k: int) -> Candidates:
    """The candidates with the new ones among `pairs`. No user gains many times more than the others."""
    (rows, items, scores, turns), n_users = pairs, len(candidates.items)
    new = np.ones(len(rows), bool)
    for column in candidates.items.T:
        new &= column[rows] != items
    order = np.flatnonzero(new)[np.lexsort((turns[new], rows[new]))]
    order = order[_turns(rows[order]) < max(CROWDING * len(order) // n_users, 4 * k)]
    return with_entrants(candidates, Entrants(rows[order], items[order], scores[order]))


def with_entrants(candidates: Candidates, entrants: Entrants) -> Candidates:
    """The candidates with the `entrants` in their places. Those have the rank 0, as theirs is not known."""
    order, width = np.argsort(entrants.rows, kind="stable"), candidates.items.shape[1]
    rows = entrants.rows[order]
    changed, firsts = np.unique(rows, return_inverse=True)
    places = rows, np.count_nonzero(candidates.items[changed] != NO_ITEM, axis=1)[firsts] + _turns(rows)
    more = (0, 0), (0, int(places[1].max(initial=width - 1)) + 1 - width)
    items = np.pad(candidates.items, more, constant_values=NO_ITEM)
    scores, ranks = np.pad(candidates.scores, more, constant_values=-np.inf), np.pad(candidates.ranks, more)
    items[places], scores[places] = entrants.items[order], entrants.scores[order]
    ranked = changed[:, None], np.lexsort((items[changed], -scores[changed]))
    for array in (items, scores, ranks):
        array[changed] = array[ranked]
    return Candidates(items, scores, ranks)


def _turns(keys: np.ndarray) -> np.ndarray:
    """For sorted keys, how many equal ones come before each."""
    return np.arange(len(keys)) - keys.searchsorted(keys)
