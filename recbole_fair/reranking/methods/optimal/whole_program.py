"""A small problem as one integer program, for when the searches find no lists that keep its rules.

Prices and annealing can fail where a few users hold most of the traffic, or where values span many powers of
ten. An integer program either finds such lists or, mostly at once, shows that there are none.
"""

import numpy as np
import scipy
from scipy.sparse import csr_array, diags_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch

MAX_CHOICES = 10_000  # users × candidates × ranks
MAX_NODES = 300  # unlike a limit on time, it gives the same lists on every machine
MAX_SECONDS = 60  # for each search, as one node can take any time. The nodes usually run out within 10.
FIRST_EFFORT = 3_000_000  # nodes × choices, in the search for any lists at all
VALUE_GAP = 0.02  # of the value above the user's least candidate
MARGIN = 2e-6  # inside each bound, as HiGHS allows itself a miss of 1e-6

Rows = tuple[csr_array, np.ndarray, np.ndarray]  # constraints × choices, and their floors and ceilings


def program_lists(limits: LimitSet, like: ListBatch) -> ListBatch | None:
    """Valuable lists within the rules of `limits`, or None if none are found or the problem is too large.

    Each is as long as its user's list in `like`, and keeps the list rules as well as that one.
    """
    users = limits.users
    if users.counts @ like.lengths > MAX_CHOICES:
        return None
    is_choice = (users.items != NO_ITEM)[:, :, None] & (like.columns != NO_ITEM)[:, None, :]
    user, column, rank = choices = np.nonzero(is_choice)
    parts = [
        (_sums_by(user * users.k + rank), 1, 1),
        (_sums_by(user * users.items.shape[1] + column), 0, 1),
        _rule_rows(limits, like, *choices),
    ]
    if limits.maker.list_rules is not None:
        parts.append(_list_rule_rows(limits, like, *choices))
    least = users.values[users.everyone, users.counts - 1].astype(float)
    values = users.weights[rank] * (users.values[user, column] - least[user])

    def solved(costs: np.ndarray, nodes: int) -> np.ndarray | None:
        options = {"node_limit": nodes, "time_limit": MAX_SECONDS, "mip_rel_gap": VALUE_GAP}
        return scipy.optimize.milp(costs, constraints=parts, integrality=1, bounds=(0, 1), options=options).x

    # The search is many times quicker without the values, so that one finds out whether there are any lists.
    if (any_choices := solved(np.zeros(len(user)), FIRST_EFFORT // len(user))) is None:
        return None
    valuable = solved(-values / (values.max() or 1), MAX_NODES)
    columns, taken = (
        np.full_like(like.columns, NO_ITEM),
        (any_choices if valuable is None else valuable) > 0.5,
    )
    columns[user[taken], rank[taken]] = column[taken]
    return limits.maker.describe(users.everyone, columns)


def _sums_by(keys: np.ndarray) -> csr_array:
    """A row for each distinct key, which adds up the choices that have it."""
    rows = np.unique(keys, return_inverse=True)[1]
    return csr_array((np.ones(len(keys)), (rows, np.arange(len(keys)))))


def _rule_rows(
    limits: LimitSet, like: ListBatch, user: np.ndarray, column: np.ndarray, rank: np.ndarray
) -> Rows:
    """The rules' rows, in sums over the users as `LimitSet.totals` starts from."""
    users, effects = limits.users, limits.maker.effects
    attention = np.append(0, users.weights.cumsum())[like.lengths]
    exposure = users.traffic[user] * users.weights[rank] / attention[user]
    by_exposure = diags_array(exposure) @ effects.by_kind[effects.kinds(users.items)[user, column]]
    by_value = effects.by_value.matrix(effects.by_kind.shape[1])[user]
    table = csr_array(
        (by_exposure + diags_array(users.weights[rank] * users.values[user, column]) @ by_value).T
    )

    # A row's total is what the choices add, plus a constant that the lists `like` reveal.
    counts, room = limits.by_row("counts"), limits.by_row("room")
    constant = limits.totals(like).by_row * counts - table @ (like.columns[user, rank] == column)
    low, high = (limits.by_row("low") - room) * counts, (limits.by_row("high") + room) * counts
    margins = np.where((high - low > 2 * MARGIN) & (high > 0), MARGIN, 0)
    kept = np.flatnonzero(limits.by_row("is_rule"))
    return table[kept], (low - constant + margins)[kept], (high - constant - margins)[kept]


def _list_rule_rows(
    limits: LimitSet, like: ListBatch, user: np.ndarray, column: np.ndarray, rank: np.ndarray
) -> Rows:
    """A row for each user and each counter that one of their candidates adds to."""
    rules = limits.maker.list_rules
    assert rules is not None
    counters = rules.counters[limits.users.items[user, column]]
    choice, slot = np.nonzero((counters >= 0) & (rank[:, None] < rules.within[counters]))
    pairs, rows = np.unique(user[choice] * len(rules.most) + counters[choice, slot], return_inverse=True)
    table = csr_array((np.ones(len(rows)), (rows, choice)), shape=(len(pairs), len(user)))
    held, counter = table @ (like.columns[user, rank] == column), pairs % len(rules.most)
    return table, np.minimum(rules.least[counter], held), rules.most[counter]
