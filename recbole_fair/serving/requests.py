"""From the arguments that a caller gives to one request as the kernels take it."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.group_definitions import UNLABELLED, as_text
from recbole_fair.core.user_placement import values_of
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import NONE
from recbole_fair.reranking.inputs import on_host
from recbole_fair.reranking.methods.optimal.two_groups import MAX_RANKS, pattern_logs
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.serving.catalogue import Catalogue, as_list
from recbole_fair.serving.kernels import CLOCK, FIRST_PRICE, N_FOUND, gather
from recbole_fair.serving.layout import PriceLayout
from recbole_fair.serving.prices_file import PricesFile

if TYPE_CHECKING:
    from recbole_fair.serving.lift import Lift

_EMPTY, _NO_LOGS = np.empty(0), np.empty((0, 0, 0, 0))
_NO_ROWS, _NO_COUNTERS = np.empty((0, 0), np.int64), np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Page:
    """The ranks that one request fills.

    Attributes:
        first: How many ranks came before, on earlier pages.
        weights: (ranks,) their attention, scaled to add up to that of a fitted list. A price then counts
            as much against a score as it did in the fit, on a page of any length.
        logs: `pattern_logs` of the weights, or empty if not every pattern of groups is to be tried.
        size: What the whole page counts for in exposure, in lists.
    """

    first: int
    weights: np.ndarray
    logs: np.ndarray
    size: float

    @lru_cache(maxsize=2048)  # noqa: B019 (pages are few, and cached themselves)
    def attention(self, length: int) -> tuple[float, np.ndarray, np.ndarray]:
        """`size`, `shares` and `most`, as `steer` takes them, for a list that fills `length` of the ranks."""
        weights = self.weights[:length]
        shares = weights / weights.sum()
        size = self.size * float(weights.sum() / self.weights.sum()) if self.first else 1.0
        return size, shares, np.append(0, np.sort(shares)[::-1].cumsum())


@lru_cache(maxsize=256)
def _page(weighting: Weighting, fitted_k: int, first: int, k: int, every_pattern: bool) -> Page:
    """The `k` ranks after the `first`. Past the end of measured attention, each is like the last measured."""
    if isinstance(weighting, str):
        weights = rank_weights(first + k, weighting)[first:]
    else:
        weights = np.array(weighting).take(np.arange(first, first + k), mode="clip")
    size = float(weights.sum() / rank_weights(fitted_k, weighting).sum())
    weights = weights / size
    if first:
        return Page(first, weights, _NO_LOGS, size)
    logs = pattern_logs(tuple(weights)) if every_pattern and k <= MAX_RANKS else _NO_LOGS
    return Page(first, weights, logs, 1.0)


class Placement(NamedTuple):
    """Where one user stands among the prices.

    Attributes:
        layout: `PriceLayout.rows`, with the prices of this user's segments.
        user_places: For each grouping of users, the place of the user's group among the prices, or -1.
        new_segments: The user's groups and segments that the prices lack, each after its rule's label.
        lacks_details: Whether something is not given that the user's groups or segments go by.
    """

    layout: np.ndarray
    user_places: np.ndarray
    new_segments: Sequence[tuple[str, str]] = ()
    lacks_details: bool = False

    @property
    def is_unplaced(self) -> bool:
        """Whether some rule or weight cannot be applied to this user."""
        return self.lacks_details or bool(self.new_segments)


@dataclass(slots=True)
class Request:
    """One request as the kernels take it.

    Attributes:
        scores: (candidates,) with -inf for what may not be shown. It is the request's own array.
        table: (candidates, columns) their groups under all rules.
        history: (main groups,) the user's shares, or empty.
        history_length: The user's number of distinct past items, or NaN.
        page: The ranks to fill.
        shown_table: (earlier ranks, columns) the groups of the items on earlier pages.
        salt: A hash of the request's key.
        traffic: The list's weight in exposure, against the mean of the fit.
        user: The user's columns.
        placement: Where the user stands among the prices.
        ids: The candidates' ids, if they were given.
        numbers: Their rows in the catalogue.
        n_unknown: How many of the candidates the catalogue lacks.
        found: What the kernel found while it ranked the request. `kernels` names its entries.
        broken: Its first `found[N_BROKEN]` entries are the counters of the list rules that the list breaks.
    """

    scores: np.ndarray
    table: np.ndarray
    history: np.ndarray
    history_length: float
    page: Page
    shown_table: np.ndarray = field(default_factory=lambda: _NO_ROWS)
    salt: int = 0
    traffic: float = 1.0
    user: Mapping[str, Any] | None = None
    placement: Placement = field(init=False)
    ids: Sequence[Any] = ()
    numbers: np.ndarray | None = None
    n_unknown: int = 0
    found: np.ndarray = field(default_factory=lambda: np.zeros(N_FOUND))
    broken: np.ndarray = field(default_factory=lambda: _NO_COUNTERS)


class RequestMaker:
    """Checks a caller's arguments, looks up the items, places the user and applies `lift`.

    Args:
        fitted: The prices.
        layout: Where their groups lie.
        lift: What rescores the candidates, if anything does.

    Attributes:
        lift: As given.
        n_shares: The number of a user's shares that a history gives: one for each main group, or none.
        usual_page: A first page of the fit's length.
    """

    def __init__(self, fitted: PricesFile, layout: PriceLayout, lift: "Lift | None") -> None:
        self._fitted, self._layout, self.lift = fitted, layout, lift
        self._width, self._n_groups = layout.width, len(fitted.prices)
        self._catalogue = Catalogue(fitted.items, layout.rules) if fitted.items else None
        self.n_shares = self._n_groups if fitted.kl_weight else 0
        self._every_pattern = self._n_groups == 2 and fitted.columns == 1 and fitted.kl_weight > 0
        self.usual_page = _page(fitted.weighting, fitted.k, 0, fitted.k, self._every_pattern)
        self._user_groups = [
            (groups, {name: place for place, name in enumerate(groups.names, places.start)})
            for groups, places in zip(fitted.user_groups, layout.user_places, strict=True)
        ]
        self._segmented = [
            (row, rule.label, rule.by, {name: run for name, run in runs.items() if name is not None})
            for row, (rule, runs) in enumerate(zip(layout.rules, layout.runs, strict=True))
            if rule.by is not None
        ]
        self._everyone = Placement(layout.rows, np.empty(0, np.int64))

    @property
    def catalogue(self) -> Catalogue:
        """The items by id. Prices that list none are refused."""
        if self._catalogue is None:
            raise InputError(
                f"These prices list no items. Give a table of them, as {option('items')} or to update_items, "
                "or fit the prices with item_ids."
            )
        return self._catalogue

    @cached_property
    def numbers_in_lift(self) -> np.ndarray:
        """(items,): for each item of the catalogue, `lift`'s number for it, or -1."""
        assert self.lift is not None
        return self.lift.numbers_of(self.catalogue.ids)

    @cached_property
    def numbers_from_lift(self) -> np.ndarray:
        """For each item that `lift` knows, its number in the catalogue."""
        assert self.lift is not None
        return self.catalogue.numbers(self.lift.item_ids)

    def by_groups(
        self,
        scores: Any,
        item_groups: Any,
        history: Any,
        key: Any,
        history_length: Any,
        user: Any,
        traffic: Any,
    ) -> Request:
        """The request that the arguments of `Prices.rerank` describe."""
        if self.lift is not None:
            raise InputError(
                "These prices are for scores that `lift` has rescored, and that needs the items' ids. Use "
                "`recommend`, or give lifted scores to prices.with_lift(None)."
            )
        try:
            scores, table = self.as_scores(scores), np.array(on_host(item_groups), order="C")
            history = _EMPTY if history is None else np.array(on_host(history), float)
            length = np.nan if history_length is None else float(history_length)
        except (TypeError, ValueError):
            raise InputError(
                "scores, item_groups and history must each be a list of numbers, and history_length a number."
            ) from None
        if scores.ndim != 1 or table.ndim > 2 or scores.shape != table.shape[:1]:
            raise InputError(
                f"scores and item_groups must each have one entry per candidate, but their shapes are "
                f"{scores.shape} and {table.shape}."
            )
        table = table[:, None] if table.ndim == 1 else table
        if len(table) and table.dtype.kind not in "iub":
            raise InputError(f"item_groups must be whole numbers that index group_names, not {table.dtype}.")
        if len(table) and table.shape[1] != self._width:
            raise self._wrong_width_error(table.shape[1])
        if history is not _EMPTY and history.shape != (self._n_groups,):
            raise InputError(f"history must have a share for each of the {self._n_groups} groups.")
        if length < 0 or length == np.inf:
            raise InputError(f"history_length is {length:g}. Give the user's number of past items.")
        request = Request(scores, table.astype(np.int64, copy=False), history, length, self.usual_page)
        return self._completed(request, key, None if user is None else self.split(user), traffic)

    def by_ids(
        self,
        item_ids: Any,
        scores: Any,
        history: Any,
        key: Any,
        k: Any = None,
        shown: Any = None,
        user: Any = None,
        keep_seen: bool | None = None,
        traffic: Any = None,
    ) -> Request:
        """The request that the arguments of `Controller.recommend` describe."""
        ids = as_list(item_ids, "item_ids")
        past = None if history is None else as_list(history, "history")
        shown = [] if shown is None else as_list(shown, "shown")
        user = None if user is None else self.split(user)
        try:
            scores = self.as_scores(scores)
        except (TypeError, ValueError):
            raise InputError("scores must be a list of numbers, one for each of item_ids.") from None
        if scores.shape != (len(ids),):
            raise InputError(f"There are {len(ids):,} item_ids, but scores has the shape {scores.shape}.")
        keep_seen = self._fitted.keep_seen if keep_seen is None else bool(keep_seen)
        page = self._page(len(shown), k)
        request = self._looked_up(ids, scores, past, shown if self.lift is None else [], keep_seen, page)
        if self.lift is not None:
            # As in the fit, `lift` finds the seen items hidden. Earlier pages have no say in its scores.
            n_unknown, (ids, scores) = (
                request.n_unknown,
                self._lifted(self.lift, ids, scores, past, key, user),
            )
            request = self._looked_up(ids, scores, past, shown, keep_seen, page)
            request.n_unknown = n_unknown  # what `lift` adds is not the caller's fault
        return self._completed(request, key, user, traffic)

    def place(self, history_length: float, user: Mapping[str, Any] | None) -> Placement:
        """Where a user stands who has so many distinct past items, or NaN, and the columns `user`."""
        if not (self._user_groups or self._segmented):
            return self._everyone
        places, new_segments, lacks_details = [], [], False
        for groups, place_of in self._user_groups:
            name = groups.group_of(history_length, user)
            places.append(-1 if name is None else place_of.get(name, -1))
            if name is None:
                lacks_details |= bool(groups.rule) or any(groups.weights)
            elif groups.rule and name not in place_of and name != UNLABELLED:
                new_segments.append((groups.rule, name))
        layout = self._layout.rows.copy() if self._segmented else self._layout.rows
        for row, label, column, runs in self._segmented:
            if user is None or column not in user:
                lacks_details = True
            elif segment := "|".join(values_of(user[column], runs)):
                if segment in runs:
                    layout[row, CLOCK], layout[row, FIRST_PRICE] = (
                        runs[segment].clock,
                        runs[segment].places.start,
                    )
                else:
                    new_segments.append((label, segment))
        return Placement(layout, np.array(places, np.int64), new_segments, lacks_details)

    def _looked_up(
        self,
        ids: list[Any],
        scores: np.ndarray,
        past: list[Any] | None,
        shown: list[Any],
        keep_seen: bool,
        page: Page,
    ) -> Request:
        """The request with its items' groups. What may not be shown gets -inf in `scores` itself."""
        catalogue = self.catalogue
        numbers = catalogue.numbers([*ids, *(past or ()), *shown])
        numbers, earlier = numbers[: len(ids)], numbers[len(ids) :]
        table = np.empty((len(ids), self._width), np.int64)
        shares = np.zeros(self.n_shares)
        n_past, n_unknown = gather(
            numbers,
            earlier,
            scores,
            len(past or ()),
            keep_seen,
            catalogue.table,
            self._layout.rows,
            table,
            shares,
        )
        request = Request(scores, table, shares, np.nan if past is None else float(n_past), page)
        request.ids, request.numbers, request.n_unknown = ids, numbers, n_unknown
        if shown:
            request.shown_table = catalogue.groups(earlier[-len(shown) :])
        return request

    def _lifted(
        self,
        lift: "Lift",
        ids: list[Any],
        scores: np.ndarray,
        past: list[Any] | None,
        key: Any,
        user: Mapping[str, Any] | None,
    ) -> tuple[list[Any], np.ndarray]:
        """The candidates and their scores after `lift`. It may add items, but none that is not on offer."""
        with_added, lifted = lift.apply(ids, scores, past, user_id=key, user=user)
        lifted, added = np.array(lifted, float), with_added[len(ids) :]
        if added:
            lifted[len(ids) :][~self.catalogue.on_offer(self.catalogue.numbers(added))] = -np.inf
            if ids and isinstance(ids[0], int):  # its own ids are text
                added = [int(item) if item.isdecimal() and item == str(int(item)) else item for item in added]
        return ids + added, lifted

    def _completed(self, request: Request, key: Any, user: Mapping[str, Any] | None, traffic: Any) -> Request:
        """`request` with all that does not depend on its items."""
        request.user, request.placement = user, self.place(request.history_length, user)
        if key is not None:
            request.salt = zlib.crc32(str(key).encode())
        if traffic is not None:
            request.traffic = self._relative(traffic)
        if self._layout.list_rules is not None:
            request.broken = np.empty(self._layout.most_broken(len(request.page.weights)), np.int32)
        return request

    def as_scores(self, scores: Any) -> np.ndarray:
        """The scores with the highest as the best. They are a copy, since the kernels write -inf into it."""
        values = np.array(on_host(scores), float)
        if self._fitted.lowest_is_best:
            values = np.where(values == -np.inf, values, -values)
        if isinstance(scores, np.ma.MaskedArray):
            values[np.ma.getmaskarray(scores)] = -np.inf
        return values

    def split(self, user: Any) -> Mapping[str, Any]:
        """A user's columns, with each cell that the fit would have parted as a list."""
        if not hasattr(user, "keys"):
            raise InputError(f"user must be a dict, such as {{'country': 'DE'}}, not {type(user).__name__}.")
        for column, mark in self._fitted.separators.items():
            cells = [user[column]] if isinstance(user.get(column), str) else user.get(column)
            if mark != NONE and isinstance(cells, list | tuple):
                user = {**user, column: [part for cell in cells for part in as_text(cell).split(mark)]}
        return user

    def _page(self, first: int, k: Any) -> Page:
        """The `k` ranks from the rank `first` on. By default `k` is that of the fit."""
        fitted = self._fitted
        if k is None and not first:
            return self.usual_page
        try:
            length = fitted.k if k is None else index(k)
        except TypeError:
            length = 0
        if not 1 <= length <= MAX_K:
            raise InputError(f"k must be a whole number from 1 to {MAX_K:,}; got {k!r}.")
        return _page(fitted.weighting, fitted.k, first, length, self._every_pattern)

    def _relative(self, traffic: Any) -> float:
        """A user's traffic, against the mean of the fit."""
        if self._fitted.mean_traffic is None:
            raise InputError("These prices were fitted without traffic weights. Leave out `traffic`.")
        if not (isinstance(traffic, int | float | np.number) and 0 <= traffic < np.inf):
            raise InputError(f"traffic must be a finite number and not negative; got {traffic!r}.")
        return float(traffic) / self._fitted.mean_traffic

    def _wrong_width_error(self, given: int) -> InputError:
        main, *others = self._fitted.stored_rules
        parts = [f"{main.columns} for the main groups", *(f"{one.columns} for {one.label}" for one in others)]
        return InputError(
            f"item_groups needs {self._width} columns and has {given}: {', then '.join(parts)}. "
            "Prices.groups_of gives them."
        )
