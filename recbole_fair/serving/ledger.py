"""A controller's books: what each group was served, what it is owed, and its price as moved."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.serving.ranker import Page, Ranker, Request
from recbole_fair.serving.steering import (
    DEBT,
    FORGIVEN,
    HIGH,
    LAST_SEEN,
    LOW,
    NO_CEILING,
    SERVED,
    SHARE,
    WAITING,
    WATCHED,
    steer,
)
from recbole_fair.serving.stored import Account

N_MARKS = 10  # the recent window moves on in so many steps

_COLUMNS = {"served": SERVED, "debt": DEBT, "waiting": WAITING, "forgiven": FORGIVEN, "low": LOW}


class Ledger:
    """The books under one set of rules and groups. `accounts` and `take_over` carry them to another, by name.

    Args:
        ranker: The rules, and the prices to start from.

    Attributes:
        prices: Like `ranker.prices`, as moved.
    """

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self.prices = ranker, ranker.prices.copy()
        self._clocks = np.zeros(len(ranker.rules))
        self._entries = np.zeros((len(self.prices), SHARE + 1))
        self._entries[:, HIGH] = NO_CEILING
        self._kept = [number for number, rule in enumerate(ranker.rules) if rule.on == "exposure"]
        for number in self._kept:
            rule, entries = ranker.rules[number], self._entries[ranker.places[number]]
            entries[:, LOW], entries[:, HIGH] = rule.low, np.where(rule.bounded, rule.high, NO_CEILING)
        self._tally = np.zeros((len(self.prices), WATCHED + 1), np.int32)
        self._watch()
        self._marks: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=N_MARKS)  # past clocks and SERVED
        # By rule: the rows of groups that were served and that these rules lack. They may come back.
        self._absent: dict[int, dict[str, np.ndarray]] = {}

    def enter(self, request: Request, positions: np.ndarray, unit: float) -> None:
        """Count the list at `positions` of `request`, and move the prices in steps of about `unit`."""
        steer(
            request.scores,
            request.table,
            request.layout,
            positions,
            *_attention(request.page, len(positions)),
            unit,
            self.prices,
            self._clocks,
            self._entries,
            self._tally,
        )

    def mark(self) -> None:
        """Note the totals as they are. The recent window begins at the oldest of the last `N_MARKS` marks."""
        self._marks.append((self._clocks.copy(), self._entries[:, SERVED].copy()))

    def shares(self, number: int) -> np.ndarray:
        """Each group's share of all that was served under the rule with this `number`."""
        return self._entries[self._ranker.places[number], SERVED] / (self._clocks[number] or 1)

    def verdicts(self, *, recent: bool = False, served_only: bool = False) -> list[Verdict]:
        """One for each rule that bounds a group: on all lists, or on the `recent` ones.

        With `served_only`, rules under which no such list was served are left out.
        """
        clocks, served = self._clocks, self._entries[:, SERVED]
        if recent and self._marks:
            clocks, served = clocks - self._marks[0][0], served - self._marks[0][1]
        verdicts = []
        for number in self._kept:
            rule, places, lists = self._ranker.rules[number], self._ranker.places[number], clocks[number]
            if rule.bounded.any() and (lists or not served_only):
                if not recent and (forgiven := self._entries[places, FORGIVEN]).any():
                    rule = _eased(rule, forgiven / lists)
                verdicts.append(Verdict(rule, served[places] / (lists or 1)))
        return verdicts

    def accounts(self) -> list[Account]:
        """The books in a form that names its rules and groups, and shares nothing with this ledger."""
        accounts = []
        for number in self._kept:
            rule, places = self._ranker.rules[number], self._ranker.places[number]
            absent, lists = self._absent.get(number, {}), self._clocks[number]
            away = np.reshape(list(absent.values()), (len(absent), SHARE + 1))
            entries = np.vstack([self._entries[places], away])
            account = Account(
                rule=rule.label,
                grouping=rule.grouping.label,
                lists=lists,
                groups=(*rule.grouping.names, *absent),
                high=entries[:, HIGH].clip(max=1).tolist(),
                idle=(lists - entries[:, LAST_SEEN]).tolist(),
                price=self.prices[places].tolist() + [0.0] * len(absent),
                window=[
                    (clocks[number], np.append(served[places], away[:, SERVED]).tolist())
                    for clocks, served in self._marks
                ],
                **{name: entries[:, column].tolist() for name, column in _COLUMNS.items()},
            )
            accounts.append(account)
        return accounts

    def take_over(self, accounts: Sequence[Account], *, with_prices: bool) -> None:
        """Start this new ledger from the `accounts` of an earlier one, and perhaps from its prices too.

        A rule goes on with the account of the same label and grouping. One whose bounds have changed, and
        with them its label, goes on with a spare account of its grouping.
        """
        for _ in range(min(max((len(account.window) for account in accounts), default=0), N_MARKS)):
            self.mark()
        spare, waiting = list(accounts), list(self._kept)
        for same_label in (True, False):
            for number in list(waiting):
                rule = self._ranker.rules[number]
                for at, account in enumerate(spare):
                    if same_label:
                        fits = account.rule == rule.label
                    else:
                        fits = not rule.is_target and account.rule != "target"
                    if fits and account.grouping == rule.grouping.label:
                        self._open(number, spare.pop(at), with_prices)
                        waiting.remove(number)
                        break
        self._watch()

    def add(self, other: "Ledger") -> None:
        """Add the books of `other`, which has the same rules and groups. The prices stay this ledger's."""
        for column in (SERVED, DEBT, FORGIVEN, LAST_SEEN):
            self._entries[:, column] += other._entries[:, column]
        self._clocks += other._clocks
        oldest = [ledger._marks[0] for ledger in (self, other) if ledger._marks]
        self._marks.clear()
        if oldest:
            clocks, served = zip(*oldest, strict=True)
            self._marks.append((np.sum(clocks, axis=0), np.sum(served, axis=0)))

    def _watch(self) -> None:
        """Tell the kernel which groups it must look at even when they are not shown."""
        self._tally[:, WATCHED] = (self.prices != 0) | (self._entries[:, LOW] > 0)

    def _open(self, number: int, account: Account, with_prices: bool) -> None:
        """Fill the books of the rule with this `number` from `account`."""
        rule, places = self._ranker.rules[number], self._ranker.places[number]
        earlier = np.zeros((len(account.groups), SHARE + 1))
        for name, column in (_COLUMNS | {"high": HIGH}).items():
            earlier[:, column] = getattr(account, name)
        earlier[:, LAST_SEEN] = account.lists - np.array(account.idle)
        row_of = {name: row for row, name in enumerate(rule.grouping.names)}
        rows = np.array([row_of.get(name, -1) for name in account.groups], dtype=int)
        found, rows = rows >= 0, rows[rows >= 0]
        absent = np.flatnonzero(~found & (earlier[:, SERVED] > 0))
        earlier[absent, LOW] = 0  # without items, a group falls no further behind
        self._absent[number] = {account.groups[row]: earlier[row] for row in absent}

        self._clocks[number], entries = account.lists, self._entries[places]
        for column in (SERVED, DEBT, FORGIVEN, LAST_SEEN):
            entries[rows, column] = earlier[found, column]
        if with_prices:
            entries[rows, WAITING] = earlier[found, WAITING]
            self.prices[places][rows] = np.array(account.price)[found]
        for (clocks, served), (lists, then) in zip(self._marks, account.window, strict=False):
            clocks[number], served[places][rows] = lists, np.array(then)[found]

        old_low, old_high = np.zeros(len(entries)), np.ones(len(entries))  # of a group that is new
        old_low[rows], old_high[rows] = earlier[found, LOW], earlier[found, HIGH]
        changed = (old_low != rule.low) | (old_high != rule.high)
        # New bounds apply from now on. The past counts as a miss only as far as it was one under both.
        served, lists = entries[:, SERVED], account.lists
        was_missed = _missing(served + entries[:, FORGIVEN], old_low * lists, old_high * lists)
        is_missed = _missing(served, rule.low * lists, rule.high * lists)
        still_missed = np.clip(was_missed, np.minimum(is_missed, 0), np.maximum(is_missed, 0))
        entries[changed, FORGIVEN] = (is_missed - still_missed)[changed]
        entries[changed, LAST_SEEN] = lists


def _missing(served: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """What each group would need to come within its bounds; negative if it had too much."""
    return np.clip(served, least, most) - served


def _eased(rule: Rule, forgiven: np.ndarray) -> Rule:
    """`rule` with each floor lowered by a positive `forgiven` share, or ceiling raised by a negative one."""
    exact = rule.low == rule.high
    low = np.where(exact | (forgiven > 0), rule.low - forgiven, rule.low)
    high = np.where(exact | (forgiven < 0), rule.high - forgiven, rule.high)
    return replace(rule, low=low.clip(0, 1), high=high.clip(0, 1))


@lru_cache(maxsize=1024)
def _attention(page: Page, length: int) -> tuple[float, np.ndarray, np.ndarray]:
    """`size`, `shares` and `most`, as `steer` takes them, for a list that fills `length` ranks of `page`."""
    weights = page.weights[:length]
    shares = weights / weights.sum()
    size = page.size * float(weights.sum() / page.weights.sum()) if page.first else 1.0
    return size, shares, np.append(0, np.sort(shares)[::-1].cumsum())
