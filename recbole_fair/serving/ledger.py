"""A controller's books: what each group was served, what it is owed, and its price as moved."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.serving.kernels import KEPT, OWN
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.ranker import Page, Request
from recbole_fair.serving.steering import (
    DEBT,
    FORGIVEN,
    HIGH,
    LAST_SEEN,
    LOW,
    NO_CEILING,
    SERVED,
    SHARE,
    USUAL,
    WAITING,
    WATCHED,
    steer,
    steer_loss,
)
from recbole_fair.serving.stored import Account

N_MARKS = 10  # the recent window moves on in so many steps
MOST_WEIGHT = 100  # on a user group's values, in multiples of the fitted weight

_COLUMNS = {
    "served": SERVED,
    "debt": DEBT,
    "waiting": WAITING,
    "forgiven": FORGIVEN,
    "usual": USUAL,
    "low": LOW,
}


class _Book(NamedTuple):
    """The groups of one rule that are counted against the same clock.

    Attributes:
        rule: The rule.
        segment: The users whose lists the clock counts, if not all.
        groups: Which of the rule's groups these are.
        places: Their rows in the ledger.
    """

    rule: Rule
    segment: str | None
    groups: slice
    places: slice


class Ledger:
    """The books under one set of rules and groups. `accounts` and `take_over` carry them to another, by name.

    Args:
        fitted: The rules, and the prices to start from.

    Attributes:
        prices: Like `fitted.ranker.prices`, as moved.
    """

    def __init__(self, fitted: Prices) -> None:
        ranker, self._fitted = fitted.ranker, fitted
        self.prices = ranker.prices.copy()
        # By the index of their clock. A rule on items has one book, and a rule on users one for each group.
        self._books: dict[int, _Book] = {}
        self._judged: list[tuple[Rule, slice]] = []
        for number, (rule, places) in enumerate(zip(ranker.rules, ranker.places, strict=True)):
            if rule.on == "exposure":
                self._books[number] = _Book(rule, None, slice(None), places)
                self._judged.append((rule, places))
        n_clocks, self._loss_clocks = len(ranker.rules), dict[int, int]()  # the latter by place
        for loss_rule, places in zip(fitted.loss_rules, ranker.user_places, strict=True):
            if loss_rule is not None:
                self._judged.append((loss_rule, places))
                for group, name in enumerate(loss_rule.grouping.names):
                    place = places.start + group
                    self._books[n_clocks] = _Book(
                        loss_rule, name, slice(group, group + 1), slice(place, place + 1)
                    )
                    self._loss_clocks[place], n_clocks = n_clocks, n_clocks + 1

        self._clocks, self._clock_of = np.zeros(n_clocks), np.zeros(len(self.prices), int)
        for clock, book in self._books.items():
            self._clock_of[book.places] = clock
        self._entries = np.zeros((len(self.prices), SHARE + 1))
        self._entries[:, HIGH] = NO_CEILING
        for rule, places in self._judged:
            self._entries[places, LOW] = rule.low
            self._entries[places, HIGH] = np.where(rule.bounded, rule.high, NO_CEILING)
        self._tally = np.zeros((len(self.prices), WATCHED + 1), np.int32)
        self._watch()
        self._marks: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=N_MARKS)  # past clocks and SERVED
        # By clock: the rows of groups that were served and that these rules lack. They may come back.
        self._absent: dict[int, dict[str, np.ndarray]] = {}
        self._unit = fitted.fit_summary.price_unit + fitted.kl_weight

    def enter(self, request: Request, positions: np.ndarray, adapts: bool) -> None:
        """Count the list at `positions` of `request`, and move the prices if it `adapts`."""
        steer(
            request.scores,
            request.table,
            request.layout,
            positions,
            *_attention(request.page, len(positions)),
            self._unit if adapts else 0.0,
            self.prices,
            self._clocks,
            self._entries,
            self._tally,
        )
        if self._loss_clocks:
            self._enter_loss(request, adapts)

    def mark(self) -> None:
        """Note the totals as they are. The recent window begins at the oldest of the last `N_MARKS` marks."""
        self._marks.append((self._clocks.copy(), self._entries[:, SERVED].copy()))

    def main_shares(self) -> np.ndarray:
        """Each main group's share of all that was served."""
        return self._entries[self._books[0].places, SERVED] / (self._clocks[0] or 1)

    def verdicts(self, *, recent: bool = False, served_only: bool = False) -> list[Verdict]:
        """One for each rule that bounds a group: on all lists, or on the `recent` ones.

        With `served_only`, rules under which no such list was served are left out.
        """
        clocks, served = self._clocks, self._entries[:, SERVED]
        if recent and self._marks:
            clocks, served = clocks - self._marks[0][0], served - self._marks[0][1]
        verdicts = []
        for rule, places in self._judged:
            lists = clocks[self._clock_of[places]]
            if rule.bounded.any() and (lists.any() or not served_only):
                lists[lists == 0] = 1
                if not recent and (forgiven := self._entries[places, FORGIVEN]).any():
                    rule = _eased(rule, forgiven / lists)
                verdicts.append(Verdict(rule, served[places] / lists))
        return verdicts

    def accounts(self) -> list[Account]:
        """The books in a form that names its rules and groups, and shares nothing with this ledger."""
        accounts = []
        for clock, (rule, segment, groups, places) in self._books.items():
            absent, lists = self._absent.get(clock, {}), self._clocks[clock]
            away = np.reshape(list(absent.values()), (len(absent), SHARE + 1))
            entries = np.vstack([self._entries[places], away])
            account = Account(
                rule=rule.label,
                grouping=rule.grouping.label,
                on=rule.on,
                segment=segment,
                lists=lists,
                groups=(*rule.grouping.names[groups], *absent),
                high=entries[:, HIGH].clip(max=1).tolist(),
                idle=(lists - entries[:, LAST_SEEN]).tolist(),
                price=self.prices[places].tolist() + [0.0] * len(absent),
                window=[
                    (clocks[clock], np.append(served[places], away[:, SERVED]).tolist())
                    for clocks, served in self._marks
                ],
                **{name: entries[:, column].tolist() for name, column in _COLUMNS.items()},
            )
            accounts.append(account)
        return accounts

    def take_over(self, accounts: Sequence[Account], *, with_prices: bool) -> None:
        """Start this new ledger from the `accounts` of an earlier one, and perhaps from its prices too.

        A rule goes on with the account of the same label and groups. One whose bounds have changed, and
        with them its label, goes on with a spare account of those groups.
        """
        for _ in range(min(max((len(account.window) for account in accounts), default=0), N_MARKS)):
            self.mark()
        spare = defaultdict[tuple[bool, str, str, str | None], list[Account]](list)
        for account in accounts:
            spare[account.rule == "target", account.on, account.grouping, account.segment].append(account)
        waiting = dict(self._books)
        for any_label in (False, True):
            for clock, (rule, segment, _, _) in list(waiting.items()):
                alike = spare[rule.label == "target", rule.on, rule.grouping.label, segment]
                if found := next((one for one in alike if any_label or one.rule == rule.label), None):
                    self._open(clock, found, with_prices)
                    alike.remove(found)
                    del waiting[clock]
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

    def _enter_loss(self, request: Request, adapts: bool) -> None:
        """Count what the list cost its user, in each of their groups that is under a rule."""
        fitted, scale = self._fitted, request.page.size
        own, kept = scale * request.found[OWN], scale * request.found[KEPT]
        if not own > 0:  # a share of it would mean nothing
            return
        for place in request.user_places:
            if (clock := self._loss_clocks.get(place)) is not None:
                lowest = MOST_WEIGHT * (fitted.ranker.prices[place] - 1)
                steer_loss(
                    place, clock, own, own - kept, adapts, lowest, self.prices, self._clocks, self._entries
                )

    def _open(self, clock: int, account: Account, with_prices: bool) -> None:
        """Fill the book of this `clock` from `account`."""
        rule, _, groups, places = self._books[clock]
        low, high = rule.low[groups], rule.high[groups]
        earlier = np.zeros((len(account.groups), SHARE + 1))
        for name, column in (_COLUMNS | {"high": HIGH}).items():
            earlier[:, column] = getattr(account, name)
        earlier[:, LAST_SEEN] = account.lists - np.array(account.idle)
        row_of = {name: row for row, name in enumerate(rule.grouping.names[groups])}
        rows = np.array([row_of.get(name, -1) for name in account.groups], dtype=int)
        found, rows = rows >= 0, rows[rows >= 0]
        absent = np.flatnonzero(~found & (earlier[:, SERVED] > 0))
        earlier[absent, LOW] = 0  # without items, a group falls no further behind
        self._absent[clock] = {account.groups[row]: earlier[row] for row in absent}

        self._clocks[clock], entries = account.lists, self._entries[places]
        for column in (SERVED, DEBT, FORGIVEN, LAST_SEEN):
            entries[rows, column] = earlier[found, column]
        if with_prices:
            entries[rows, WAITING], entries[rows, USUAL] = earlier[found, WAITING], earlier[found, USUAL]
            self.prices[places][rows] = np.array(account.price)[found]
        for (clocks, served), (lists, then) in zip(self._marks, account.window, strict=False):
            clocks[clock], served[places][rows] = lists, np.array(then)[found]

        old_low, old_high = np.zeros(len(entries)), np.ones(len(entries))  # of a group that is new
        old_low[rows], old_high[rows] = earlier[found, LOW], earlier[found, HIGH]
        changed = (old_low != low) | (old_high != high)
        # New bounds apply from now on. The past counts as a miss only as far as it was one under both.
        served, lists = entries[:, SERVED], account.lists
        was_missed = _missing(served + entries[:, FORGIVEN], old_low * lists, old_high * lists)
        is_missed = _missing(served, low * lists, high * lists)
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
