"""Serving that keeps the rules while scores, traffic and the catalogue change."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from recbole_fair.core.rules import Verdict
from recbole_fair.errors import InputError
from recbole_fair.serving.batch_loop import BatchArrays, BatchSetting, serve_requests
from recbole_fair.serving.json_files import write_json
from recbole_fair.serving.kernels import LEAST_SPREAD, LEVEL, N_DROPPED, SPREAD
from recbole_fair.serving.ledger import N_MARKS, Ledger
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.prices_file import PricesFile, digest_of
from recbole_fair.serving.request_batch import BatchLists, Placements, RequestBatch
from recbole_fair.serving.requests import Request, RequestMaker
from recbole_fair.serving.state_file import N_RECENT_SCORES, STATE_FORMAT, Account, StateFile, read_state
from recbole_fair.serving.steering import MEASURE_EVERY

logger = logging.getLogger("recbole_fair")

DEFAULT_WINDOW = 10_000
RENEW_EVERY = 48  # requests, between two corrections of the scores for drift
_COUNTS = ("short_lists", "dropped_scores", "unknown_candidates", "unknown_shown", "unplaced_users")


class Controller:
    """Serves requests from `prices`, and moves them so that the rules keep holding.

    Threads may share one, and it can be pickled.

    Args:
        prices: The fitted prices.
        carry_over: An earlier controller, or the path of its saved state, perhaps under other prices. Its
            totals go on, and what it owes to a group stays owed.
        window: How many of the latest requests `recent` judges. By default 10,000, or as carried over.
        adapt: With False, the prices stay as fitted, and the controller only counts and judges.

    Attributes:
        prices: The fitted prices, with the catalogue that is in force.
    """

    def __init__(
        self,
        prices: Prices,
        carry_over: "Controller | str | PathLike[str] | None" = None,
        *,
        window: int | None = None,
        adapt: bool = True,
    ) -> None:
        if not isinstance(prices, Prices):
            raise InputError(f"A Controller takes Prices, not {type(prices).__name__}. Use Prices.load.")
        if adapt and not prices.bounds_known:
            raise InputError(
                "These prices are of format 1, which holds no bounds for a Controller to keep. Fit them "
                "again, or give them your target with prices.with_target(target)."
            )
        if window is not None and not (isinstance(window, int | np.integer) and window >= N_MARKS):
            raise InputError(f"window must be a whole number of requests, {N_MARKS} or more; got {window!r}.")
        self.prices = self._given = prices
        self._ledger, self._lock, self._adapts = Ledger(prices), threading.RLock(), bool(adapt)
        self._requests, self._counts, self._window = 0, dict.fromkeys(_COUNTS, 0), DEFAULT_WINDOW
        fit = prices.fit_summary
        self._gain, self._shift = 1.0, 0.0
        self._recent_scores = np.tile([fit.score_level, fit.score_spread], (N_RECENT_SCORES, 1))
        if carry_over is not None:
            self._resume(_state_of(carry_over, prices))
        self._window = int(window or self._window)
        prices.warn_of_limits()

    def recommend(
        self,
        item_ids: Any,
        scores: Any,
        history: Any = None,
        key: str | int | None = None,
        *,
        k: int | None = None,
        shown: Any = None,
        user: Mapping[str, Any] | None = None,
        keep_seen: bool | None = None,
        traffic: float | None = None,
    ) -> list[Any]:
        """One request's list: some of `item_ids`, best first. It counts as served.

        Args:
            item_ids: (candidates,) their ids, which are compared as text. One that the catalogue lacks is
                served as an item without labels.
            scores: (candidates,) the model's scores. NaN, -inf or a mask such as -1e9 drops a candidate.
            history: The ids of the user's past items, the latest last.
            key: A user or request id. It lets identical requests fall on different sides of a tie.
            k: The length of the list. By default that of the fit.
            shown: The ids on this user's earlier pages, in order. None of them is shown again, and the
                ranks go on from theirs.
            user: The user's value in each of `prices.user_fields`, such as `{"country": "DE"}`.
            keep_seen: Whether items in `history` may be shown. By default only if they could in the fit.
            traffic: The user's weight, if the fit had such weights. The list still counts once.
        """
        request, positions = self._serve(
            lambda maker: maker.by_ids(item_ids, scores, history, key, k, shown, user, keep_seen, traffic)
        )
        return [request.ids[at] for at in positions.tolist()]

    def rerank(
        self,
        scores: Any,
        item_groups: Any,
        history: Any,
        key: str | int | None = None,
        *,
        history_length: int | None = None,
        user: Mapping[str, Any] | None = None,
        traffic: float | None = None,
    ) -> np.ndarray:
        """`Prices.rerank`, with the same arguments. The list counts as served, once, whatever `traffic`."""
        return self._serve(
            lambda maker: maker.by_groups(scores, item_groups, history, key, history_length, user, traffic)
        )[1]

    def serve_batch(self, batch: RequestBatch) -> BatchLists:
        """For streams: the lists that `recommend` would give each request of `batch` in turn."""
        with self._lock:
            maker, k = self.prices.ranker.requests, self.prices.k
            batch = batch.read_by(maker)
            placements, new_segments, n_unplaced = batch.placed(maker)
            if self._admit(new_segments):
                placements, _, n_unplaced = batch.placed(self.prices.ranker.requests)
            arrays = BatchArrays.of(batch.lifted(maker), k)
            self._serve_in_turn(arrays, placements)

            chosen = arrays.chosen_candidates()
            items, unknown = arrays.items[chosen], batch.items[batch.items >= batch.n_listed]
            self._counts["short_lists"] += int(np.count_nonzero(arrays.lengths < k))
            self._counts["dropped_scores"] += int(arrays.dropped.sum())
            if n_unplaced:
                self._count_unplaced(n_unplaced)
            if len(unknown):
                example = batch.other_ids[unknown[0] - batch.n_listed].as_py()
                self._count_unknown(example, len(unknown), int(np.count_nonzero(items >= batch.n_listed)))
        return BatchLists(arrays.lengths, items, batch.ids_of(items, maker.catalogue), arrays.scores[chosen])

    def update_items(self, items: Any, *, split: Mapping[str, str] | None = None) -> None:
        """Serve by today's catalogue from now on. Requests may go on while it is read.

        New items and groups come under their rules at once. If the table is refused, nothing changes.

        Args:
            items: A path or a DataFrame, with `item_id` and each column that a rule goes by.
            split: By column, the text that parts a cell's values, if it is not as in the fit.
        """
        prices = self.prices.with_items(items, split=split)
        prices.ranker  # noqa: B018 (built now, so that no request waits for it)
        with self._lock:
            self._go_on_with(prices, self._ledger.accounts(), moved=True)

    @property
    def requests(self) -> int:
        """How many requests got a list."""
        return self._requests

    @property
    def counts(self) -> dict[str, int]:
        """How often something was amiss.

        The keys are `short_lists` (empty ones too), `dropped_scores` (NaN), `unknown_candidates` (items that
        the catalogue lacks), `unknown_shown` (those of them that got a rank) and `unplaced_users` (requests
        without the history or the columns that the user's groups or segments go by).
        """
        return dict(self._counts)

    @property
    def exposure(self) -> np.ndarray:
        """(main groups,) each one's share of all that was served."""
        with self._lock:
            return self._ledger.main_shares()

    @property
    def rules(self) -> list[Verdict]:
        """The verdict on the target and on each rule but coverage, over all that was served."""
        with self._lock:
            return self._ledger.verdicts()

    @property
    def recent(self) -> list[Verdict]:
        """Like `rules`, over the latest `window` requests. That window moves on a tenth at a time."""
        with self._lock:
            return self._ledger.verdicts(recent=True)

    @property
    def shortfall(self) -> dict[str, float]:
        """For each rule that is missed so far: how far its worst group lies outside the bounds.

        For a rule within each list, it is the share of the lists that break it.
        """
        with self._lock:
            missed = [verdict for verdict in self._ledger.verdicts(served_only=True) if not verdict.met]
        return {one.rule.label: float(one.broken or one.rule.excess(one.values)[one.worst]) for one in missed}

    def save(self, path: str | PathLike[str]) -> None:
        """Write to `path` what it has served and learnt, as JSON. Requests may go on meanwhile."""
        write_json(path, STATE_FORMAT, self._state().model_dump(mode="json"))

    @classmethod
    def load(cls, path: str | PathLike[str], prices: Prices) -> Self:
        """Go on from the state at `path`: exactly under the same `prices`, or else as with `carry_over`."""
        return cls(prices, carry_over=path)

    @classmethod
    def combine(cls, workers: Iterable["Controller | str | PathLike[str]"], prices: Prices) -> Self:
        """A controller whose totals and debts are the sum of several, to give one verdict on all of them.

        Args:
            workers: Controllers, or the paths of their saved states. No list may be counted in two of them.
            prices: The prices whose rules are to be judged.
        """
        if isinstance(workers, str | PathLike):
            raise InputError("combine takes a list of controllers or of saved states, not one path.")
        states = [_state_of(worker, prices) for worker in workers]
        if not states:
            raise InputError("There is no controller or saved state to combine.")
        # Items are only ever added, so the worker that lists the most has seen the latest catalogue.
        states.sort(key=_number_of_updated_items, reverse=True)
        total = cls(prices)
        total._resume(states[0])
        segments = _segments_of([account for state in states for account in state.accounts])
        total._go_on_with(total.prices.with_segments(segments), total._ledger.accounts(), moved=True)
        for state in states[1:]:
            ledger = Ledger(total.prices)
            ledger.take_over(state.accounts, with_prices=False)
            total._ledger.add(ledger)
            total._add_counts(state)
        return total

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {"prices": self._given, "adapt": self._adapts, "state": self._state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        Controller.__init__(self, pickled["prices"], adapt=pickled["adapt"])
        self._resume(pickled["state"])

    def _serve(self, make_request: Callable[[RequestMaker], Request]) -> tuple[Request, np.ndarray]:
        """Make a request under the prices that are in force. Choose its list, count it and learn from it."""
        with self._lock:
            request = make_request(self.prices.ranker.requests)
            if request.placement.new_segments and self._admit(request.placement.new_segments):
                request.placement = self.prices.ranker.requests.place(request.history_length, request.user)
            prices, ledger, adapts = self.prices, self._ledger, self._adapts
            # A later page lacks the best scores, so it says nothing about their drift.
            measures = adapts and (self._requests + 1) % MEASURE_EVERY == 0 and not request.page.first
            positions = prices.ranker.rank(request, ledger.prices, self._gain, self._shift, measures)
            is_short = len(positions) < len(request.page.weights)
            if is_short or request.n_unknown or request.found[N_DROPPED] or request.placement.is_unplaced:
                self._count_faults(request, positions)
            if len(positions):
                if self._requests % (self._window // N_MARKS) == 0:
                    ledger.mark(ledger.totals())
                ledger.enter(request, positions, adapts)
                self._requests += 1
                if measures:
                    row = self._requests // MEASURE_EVERY % N_RECENT_SCORES
                    self._recent_scores[row] = request.found[LEVEL], request.found[SPREAD]
                if adapts and self._requests % RENEW_EVERY == 0:
                    self._follow_drift()
        return request, positions

    def _serve_in_turn(self, batch: BatchArrays, placements: Placements) -> None:
        """`_serve` for many requests. The compiled loop stops whenever a mark or a correction is due."""
        ranker, ledger, between_marks = self.prices.ranker, self._ledger, self._window // N_MARKS
        fixed = batch, placements, BatchSetting.of(ranker), ranker.constants, ledger.arrays, self._adapts
        request = fault = 0
        while request < len(batch.lengths):
            before = self._requests
            totals = ledger.totals() if before % between_marks == 0 else None
            stop = _next_multiple(before, between_marks)
            if self._adapts:
                stop = min(stop, _next_multiple(before, RENEW_EVERY))
            drift = self._gain, self._shift, self._recent_scores
            request, self._requests, fault = serve_requests(
                *fixed, *drift, request, bool(fault), before, stop
            )
            if self._requests > before:
                if totals is not None:
                    ledger.mark(totals)
                if self._adapts and self._requests % RENEW_EVERY == 0:
                    self._follow_drift()
            if fault:
                ranker.handle_fault(fault, batch.scores[batch.starts[request] : batch.starts[request + 1]])

    def _admit(self, new_segments: Sequence[tuple[str, str]]) -> bool:
        """Bring new groups of users and segments under their rules. Returns whether any found room."""
        prices = self.prices.with_segments(new_segments)
        if prices is self.prices:
            return False
        self._go_on_with(prices, self._ledger.accounts(), moved=True)
        return True

    def _go_on_with(self, prices: Prices, accounts: list[Account], *, moved: bool) -> None:
        """Serve from `prices`, with the books of `accounts`, and at the prices in those if `moved`."""
        prices = prices.with_segments(_segments_of(accounts))
        ledger = Ledger(prices)
        ledger.take_over(accounts, with_prices=moved)
        self.prices, self._ledger = prices, ledger

    def _count_faults(self, request: Request, positions: np.ndarray) -> None:
        """Add to `counts` what was amiss with `request`, whose list holds these `positions`."""
        self._counts["short_lists"] += len(positions) < len(request.page.weights)
        self._counts["dropped_scores"] += int(request.found[N_DROPPED])
        if request.placement.is_unplaced:
            self._count_unplaced(1)
        if request.n_unknown and request.numbers is not None:
            unknown = request.numbers >= len(self.prices.ranker.requests.catalogue.ids)
            n_shown = int(np.count_nonzero(unknown[positions]))
            self._count_unknown(request.ids[int(unknown.argmax())], request.n_unknown, n_shown)

    def _count_unplaced(self, n_requests: int) -> None:
        """Count requests whose users could not be placed, and warn of the first."""
        if not self._counts["unplaced_users"]:
            fields = ", ".join(self.prices.user_fields)
            logger.warning(
                "A request could not be put into the fit's groups of users or its segments, so their "
                "rules do not count it. Each request needs a history if the fit had histories%s.",
                f", and a `user` with: {fields}" if fields else "",
            )
        self._counts["unplaced_users"] += n_requests

    def _count_unknown(self, example: Any, n_candidates: int, n_shown: int) -> None:
        """Count candidates that the catalogue lacks, and warn of the first, whose id is `example`."""
        if not self._counts["unknown_candidates"]:
            logger.warning(
                "The catalogue lacks the item '%s'. Such items are served without labels, so no rule on "
                "a label holds for them until you give a catalogue that has them.",
                example,
            )
        self._counts["unknown_candidates"] += n_candidates
        self._counts["unknown_shown"] += n_shown

    def _follow_drift(self) -> None:
        """Bring scores back to the fit's level and spread, for which all of the prices were found."""
        fit, (levels, spreads) = self.prices.fit_summary, np.sort(self._recent_scores, axis=0).T
        spreads = spreads[(spreads > LEAST_SPREAD) & (spreads < np.inf)]
        if len(spreads) and fit.score_spread:
            self._gain = fit.score_spread / float(spreads[len(spreads) // 2])
        self._shift = fit.score_level - self._gain * float(levels[N_RECENT_SCORES // 2])

    def _state(self) -> StateFile:
        """All that it has served and learnt, as it is saved."""
        digest = self._given.digest
        with self._lock:
            return StateFile(
                prices_digest=digest,
                requests=self._requests,
                gain=self._gain,
                shift=self._shift,
                recent_scores=self._recent_scores.tolist(),
                window=self._window,
                counts=self._counts,
                accounts=self._ledger.accounts(),
                updated_prices=None if self.prices is self._given else self.prices,
            )

    def _resume(self, state: StateFile) -> None:
        """Take over the totals and debts of `state`. From the same fit, take its prices and catalogue too."""
        prices, updated = self._given, state.updated_prices
        same_fit = state.prices_digest == prices.digest
        if updated is not None and same_fit:
            prices = prices.changed({name: getattr(updated, name) for name in PricesFile.model_fields})
        elif updated is not None:
            same_fit = digest_of(updated) == prices.digest
        if same_fit and self._adapts:
            self._gain, self._shift, self._recent_scores[:] = state.gain, state.shift, state.recent_scores
        self._go_on_with(prices, state.accounts, moved=same_fit and self._adapts)
        self._window = state.window or self._window
        self._add_counts(state)

    def _add_counts(self, state: StateFile) -> None:
        self._requests += state.requests
        self._counts = {name: count + state.counts.get(name, 0) for name, count in self._counts.items()}


def _next_multiple(count: int, step: int) -> int:
    """The first multiple of `step` above `count`."""
    return (count // step + 1) * step


def _state_of(earlier: Controller | str | PathLike[str], prices: Prices) -> StateFile:
    """The state of a controller, or that in a file."""
    if isinstance(earlier, Controller):
        return earlier._state()
    if not isinstance(earlier, str | PathLike):
        raise InputError(f"Give a Controller or the path of its saved state, not {type(earlier).__name__}.")
    return read_state(earlier, prices)


def _segments_of(accounts: list[Account]) -> list[tuple[str, str]]:
    """The segments and groups of users that have an account, each with its rule's label."""
    return [(account.rule, account.segment) for account in accounts if account.segment is not None]


def _number_of_updated_items(state: StateFile) -> int:
    prices = state.updated_prices
    return len(prices.items.ids) if prices and prices.items else 0
