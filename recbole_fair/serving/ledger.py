"""A controller's books: what each group was served, what it is owed, and its price as moved."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.serving.kernels import KEPT, N_BROKEN, OWN
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.requests import Request
from recbole_fair.serving.state_file import Account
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
    LedgerArrays,
    count_broken,
    steer,
    steer_losses,
)

N_MARKS = 10  # the recent window moves on in so many steps
NO_SEGMENT = "not given"  # in a verdict, for the lists that are in no segment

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
        names: The groups' names.
        low: Their floors.
        high: Their ceilings.
        places: Their rows in the ledger.
    """

    rule: Rule
    segment: str | None
    names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray
    places: slice


def _books_of(fitted: Prices) -> dict[int, _Book]:
    """By clock. A rule has a book for all lists, or for each segment, or for each group of users."""
    layout, books = fitted.ranker.layout, {}
    for rule, runs in zip(layout.rules, layout.runs, strict=True):
        names = rule.grouping.names
        for segment, (clock, places) in runs.items():
            if rule.on == "list":  # the place of "no group" counts the lists that break it for any group
                low, high, with_any = np.append(0, rule.low), np.append(0, rule.high), places.start - 1
                books[clock] = _Book(rule, None, ("", *names), low, high, slice(with_any, places.stop))
            elif rule.by is not None and segment is None:  # these lists are counted, and not steered
                books[clock] = _Book(rule, None, names, np.zeros(len(names)), np.ones(len(names)), places)
            elif rule.on == "exposure":
                books[clock] = _Book(rule, segment, names, rule.low, rule.high, places)
    clocks = count(layout.n_clocks)
    for loss_rule, places in zip(fitted.loss_rules, layout.user_places, strict=True):
        if loss_rule is not None:
            for group, name in enumerate(loss_rule.grouping.names):
                low, high, place = loss_rule.low[[group]], loss_rule.high[[group]], places.start + group
                books[next(clocks)] = _Book(loss_rule, name, (name,), low, high, slice(place, place + 1))
    return books


class Ledger:
    """The books under one set of rules and groups. `accounts` and `take_over` carry them to another, by name.

    Args:
        fitted: The rules, and the prices to start from.

    Attributes:
        prices: Like `PriceLayout.prices`, as moved.
        arrays: Those prices and the books, for the kernels.
    """

    def __init__(self, fitted: Prices) -> None:
        self._layout = layout = fitted.ranker.layout
        self.prices, self._books = layout.prices.copy(), _books_of(fitted)
        self._rules = [rule for rule in (*layout.rules, *fitted.loss_rules) if rule and rule.on != "coverage"]
        self._clocks = np.zeros(max(layout.n_clocks, max(self._books) + 1))
        self._entries = np.zeros((len(self.prices), SHARE + 1))
        self._entries[:, HIGH] = NO_CEILING
        for _, _, _, low, high, places in self._books.values():
            self._entries[places, LOW] = low
            self._entries[places, HIGH] = np.where((low > 0) | (high < 1), high, NO_CEILING)
        loss_clocks = np.full(len(self.prices), -1)
        for clock, book in self._books.items():
            if book.rule.on == "loss":
                loss_clocks[book.places] = clock
        self._tracks_loss = any(fitted.loss_rules)
        self._tally = np.zeros((len(self.prices), WATCHED + 1), np.int32)
        self._watch()
        self._marks: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=N_MARKS)  # past clocks and SERVED
        # By clock: the rows of groups that were served and that these rules lack. They may come back.
        self._absent: dict[int, dict[str, np.ndarray]] = {}
        self.arrays = LedgerArrays(
            unit=fitted.fit_summary.price_unit + fitted.kl_weight,
            prices=self.prices,
            clocks=self._clocks,
            entries=self._entries,
            tally=self._tally,
            counter_places=layout.counter_places,
            loss_clocks=loss_clocks,
            fitted_prices=layout.prices,
        )

    def enter(self, request: Request, positions: np.ndarray, adapts: bool) -> None:
        """Count the list at `positions` of `request`, and move the prices if it `adapts`."""
        books, found, page = self.arrays, request.found, request.page
        steer(
            request.scores,
            request.table,
            request.placement.layout,
            positions,
            *page.attention(len(positions)),
            books.unit if adapts else 0.0,
            books.prices,
            books.clocks,
            books.entries,
            books.tally,
        )
        if found[N_BROKEN]:
            count_broken(request.broken[: int(found[N_BROKEN])], books.counter_places, books.entries)
        if self._tracks_loss:
            steer_losses(
                request.placement.user_places,
                page.size * found[OWN],
                page.size * found[KEPT],
                adapts,
                books.loss_clocks,
                books.fitted_prices,
                books.prices,
                books.clocks,
                books.entries,
            )

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of the clocks, and of what each group was served."""
        return self._clocks.copy(), self._entries[:, SERVED].copy()

    def mark(self, totals: tuple[np.ndarray, np.ndarray]) -> None:
        """Note some `totals`. The recent window begins at the oldest of the last `N_MARKS` marks."""
        self._marks.append(totals)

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
        forgiven = np.zeros(len(served)) if recent else self._entries[:, FORGIVEN]
        verdicts = []
        for rule in self._rules:
            books = {clock: book for clock, book in self._books.items() if book.rule is rule}
            if rule.by is not None:
                books = _judged_segments(books, clocks)
            if rule.bounded.any() and (clocks[list(books)].any() or not served_only):
                values, credits = (
                    np.array([column[book.places] / (clocks[clock] or 1) for clock, book in books.items()])
                    for column in (served, forgiven)
                )
                segments = [book.segment or NO_SEGMENT for book in books.values()]
                verdicts.append(_verdict(rule, segments, values, credits))
        return verdicts

    def accounts(self) -> list[Account]:
        """The books in a form that names its rules and groups, and shares nothing with this ledger."""
        accounts = []
        for clock, (rule, segment, names, _, _, places) in self._books.items():
            absent, lists = self._absent.get(clock, {}), self._clocks[clock]
            away = np.reshape(list(absent.values()), (len(absent), SHARE + 1))
            entries = np.vstack([self._entries[places], away])
            account = Account(
                rule=rule.label,
                grouping=rule.grouping.label,
                on=rule.on,
                segment=segment,
                lists=lists,
                groups=(*names, *absent),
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
            self.mark(self.totals())
        spare = defaultdict[tuple[bool, str, str, str | None], list[Account]](list)
        for account in accounts:
            spare[account.rule == "target", account.on, account.grouping, account.segment].append(account)
        waiting = dict(self._books)
        for any_label in (False, True):
            for clock, (rule, segment, *_) in list(waiting.items()):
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

    def _open(self, clock: int, account: Account, with_prices: bool) -> None:
        """Fill the book of this `clock` from `account`."""
        _, _, names, low, high, places = self._books[clock]
        earlier = np.zeros((len(account.groups), SHARE + 1))
        for name, column in (_COLUMNS | {"high": HIGH}).items():
            earlier[:, column] = getattr(account, name)
        earlier[:, LAST_SEEN] = account.lists - np.array(account.idle)
        row_of = {name: row for row, name in enumerate(names)}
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


def _judged_segments(books: dict[int, _Book], clocks: np.ndarray) -> dict[int, _Book]:
    """Those of a rule's `books` whose segments have lists, or else that of the lists in no segment.

    Otherwise a server that is never told the segments would call the rule met, whatever it shows.
    """
    in_segments = {clock: book for clock, book in books.items() if book.segment is not None and clocks[clock]}
    return in_segments or {clock: book for clock, book in books.items() if book.segment is None}


def _missing(served: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """What each group would need to come within its bounds; negative if it had too much."""
    return np.clip(served, least, most) - served


def _verdict(rule: Rule, segments: list[str], values: np.ndarray, forgiven: np.ndarray) -> Verdict:
    """The verdict on `rule`. `values` and the `forgiven` shares have a row for each of its books."""
    if rule.on == "list":
        return Verdict(rule, values[0, 1:], broken=values[0, 0])
    if rule.by is not None:  # the segments share their bounds, so what is forgiven counts as served
        return Verdict.of_segments(rule, segments, values + forgiven)
    return Verdict(_eased(rule, forgiven.ravel()) if forgiven.any() else rule, values.ravel())


def _eased(rule: Rule, forgiven: np.ndarray) -> Rule:
    """`rule` with each floor lowered by a positive `forgiven` share, or ceiling raised by a negative one."""
    exact = rule.low == rule.high
    low = np.where(exact | (forgiven > 0), rule.low - forgiven, rule.low)
    high = np.where(exact | (forgiven < 0), rule.high - forgiven, rule.high)
    return replace(rule, low=low.clip(0, 1), high=high.clip(0, 1))
