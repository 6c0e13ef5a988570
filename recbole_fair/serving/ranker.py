"""Prices as the arrays that the kernels take, and the way from a caller's request to a list."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np

from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.group_definitions import UNLABELLED, as_text
from recbole_fair.core.rules import Rule
from recbole_fair.core.scores import HIGHEST_MASK, MASK_DISTANCE, find_masks
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import NONE
from recbole_fair.reranking.hit_chance import LINKS
from recbole_fair.reranking.inputs import on_host
from recbole_fair.reranking.methods.optimal.limits.even_cost import LEAST_WEIGHT
from recbole_fair.reranking.methods.optimal.two_groups import MAX_RANKS, pattern_logs
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.serving.catalogue import Catalogue, as_list
from recbole_fair.serving.kernels import (
    BAD_GROUP,
    BAD_HISTORY,
    BAD_SCORE,
    DOUBTFUL_MASKS,
    SPREAD,
    gather,
    serve,
)
from recbole_fair.serving.stored import PricesFile, StoredUserGroups

_EMPTY, _NO_LOGS = np.empty(0), np.empty((0, 0, 0, 0))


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


@dataclass(slots=True)
class Request:
    """One request as the kernels take it. Its arrays are its own.

    Attributes:
        scores: (candidates,) with -inf for what may not be shown.
        table: (candidates, columns) their groups under all rules.
        history: (main groups,) the user's shares, or empty.
        history_length: The user's number of distinct past items, or NaN.
        salt: A hash of the request's key.
        page: The ranks to fill.
        layout: The rows of `Ranker.layout` that apply to this request.
        traffic: The list's weight in exposure, against the mean of the fit.
        user: The user's columns.
        user_places: For each grouping of users, the place of this user's group in `Ranker.prices`, or 0.
        new_segments: The rules' labels, each with this user's group under it, where the prices lack that.
        is_unplaced: Whether something is not given that the user's groups go by.
        ids: The candidates' ids, if they were given.
        numbers: Their rows in the catalogue.
        n_unknown: How many of them the catalogue lacks.
        n_dropped: How many had a score of NaN. Ranking the request sets it.
        found: Likewise, what the kernel found on the way. `kernels` names its entries.
    """

    scores: np.ndarray
    table: np.ndarray
    history: np.ndarray
    history_length: float
    salt: int
    page: Page
    layout: np.ndarray
    traffic: float
    user: Mapping[str, Any] | None = None
    user_places: Sequence[int] = ()
    new_segments: list[tuple[str, str]] = field(default_factory=list)
    is_unplaced: bool = False
    ids: Sequence[Any] = ()
    numbers: np.ndarray | None = None
    n_unknown: int = 0
    n_dropped: int = 0
    found: np.ndarray = field(default_factory=lambda: np.zeros(SPREAD + 1))


class Ranker:
    """Makes requests and ranks them. It never changes, so threads may share it.

    Args:
        fitted: The prices.
        rules: The same as `Rule` objects: the target, which may bound nothing, and then the others.

    Attributes:
        rules: As given.
        prices: The fitted prices of all rules' groups, in one array. The groups of users come last, each
            with the negative of what it adds to the weight on its users' values.
        places: For each rule, where its groups lie in `prices`.
        user_places: The same for each of `fitted.user_groups`.
        layout: The kernels' description of the rules.
        catalogue: The items by id, or None if the prices list none.
        link: The index into `LINKS` of the first step from a score to its value.
    """

    def __init__(self, fitted: PricesFile, rules: Sequence[Rule]) -> None:
        stored, chance = fitted.stored_rules, fitted.hit_chance
        self.rules, self._fitted = rules, fitted
        runs = [[0.0, *rule.prices] for rule in stored]
        self.user_places: list[slice] = []
        self._user_groups: list[tuple[StoredUserGroups, dict[str, int]]] = []
        for groups in fitted.user_groups:
            start = sum(map(len, runs))
            runs.append([-weight for weight in groups.weights])
            self.user_places.append(slice(start, start + len(groups.names)))
            self._user_groups.append((groups, {name: start + at for at, name in enumerate(groups.names)}))
        self.prices = np.concatenate(runs)
        self.places: list[slice] = []
        banned, layout, column, place = np.zeros(len(self.prices), bool), [], 0, 1
        for number, (rule, width) in enumerate(zip(rules, (rule.columns for rule in stored), strict=True)):
            places = slice(place, place + len(rule.low))
            if rule.on == "exposure":
                banned[places] = rule.high == 0
            layout.append(
                (number, column, column + width, place, len(rule.low), rule.divides, banned[places].any())
            )
            self.places.append(places)
            column, place = column + width, places.stop + 1
        self.layout, self._width, self._n_groups = np.array(layout, np.int64), column, len(fitted.prices)
        self.catalogue = Catalogue(fitted.items.ids, rules) if fitted.items else None
        self.link = LINKS.index(chance.link) if chance else 0

        self._every_pattern = self._n_groups == 2 and fitted.columns == 1 and fitted.kl_weight > 0
        self._usual_page = _page(fitted.weighting, fitted.k, 0, fitted.k, self._every_pattern)
        # The kernel applies the link itself, since the correction for drift lies between it and the map.
        unlinked = chance and chance.model_validate(chance.model_dump() | {"link": "identity"})
        self._constants = (
            banned,
            any(groups.rule for groups in fitted.user_groups),
            fitted.kl_weight,
            fitted.tie_width / self._usual_page.weights.sum(),
            fitted.scale == "range",
            self.link,
            unlinked.coefficients if unlinked else _EMPTY,
        )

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
        try:
            scores, table = _as_scores(scores), np.array(on_host(item_groups), order="C")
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
            raise self._wrong_width(table.shape[1])
        if history is not _EMPTY and history.shape != (self._n_groups,):
            raise InputError(f"history must have a share for each of the {self._n_groups} groups.")
        if length < 0 or length == np.inf:
            raise InputError(f"history_length is {length:g}. Give the user's number of past items.")
        table, weight = table.astype(np.int64, copy=False), self._relative(traffic)
        request = Request(scores, table, history, length, _salt(key), self._usual_page, self.layout, weight)
        return self.for_user(request, user)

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
        catalogue, fitted = self.listed(), self._fitted
        ids = as_list(item_ids, "item_ids")
        past = [] if history is None else as_list(history, "history")
        shown = [] if shown is None else as_list(shown, "shown")
        try:
            scores = _as_scores(scores)
        except (TypeError, ValueError):
            raise InputError("scores must be a list of numbers, one for each of item_ids.") from None
        if scores.shape != (len(ids),):
            raise InputError(f"There are {len(ids):,} item_ids, but scores has the shape {scores.shape}.")

        numbers = catalogue.numbers(ids, past, shown)
        table = np.empty((len(ids), self._width), np.int64)
        shares = np.zeros(self._n_groups) if fitted.kl_weight else _EMPTY
        keep_seen = fitted.keep_seen if keep_seen is None else bool(keep_seen)
        n_past, n_unknown = gather(
            numbers, scores, len(past), keep_seen, catalogue.table, self.layout, table, shares
        )
        length, page = np.nan if history is None else float(n_past), self._page(len(shown), k)
        request = Request(
            scores, table, shares, length, _salt(key), page, self.layout, self._relative(traffic)
        )
        request.ids, request.numbers, request.n_unknown = ids, numbers, n_unknown
        return self.for_user(request, user)

    def for_user(self, request: Request, user: Any) -> Request:
        """`request`, with its `user` placed in their groups."""
        if user is not None:
            request.user = user = self._split(user)
        if self._user_groups:
            places, request.new_segments = [], []
            for groups, place_of in self._user_groups:
                name = groups.group_of(request.history_length, user)
                places.append(0 if name is None else place_of.get(name, 0))
                if name is None:
                    request.is_unplaced |= bool(groups.rule) or any(groups.weights)
                elif groups.rule and name not in place_of and name != UNLABELLED:
                    request.new_segments.append((groups.rule, name))
            request.user_places = places
        return request

    def listed(self) -> Catalogue:
        """The catalogue. Prices without one are refused."""
        if self.catalogue is None:
            raise InputError(
                f"These prices list no items. Give a table of them, as {option('items')} or to update_items, "
                "or fit the prices with item_ids."
            )
        return self.catalogue

    def rank(
        self,
        request: Request,
        prices: np.ndarray,
        gain: float = 1.0,
        shift: float = 0.0,
        measures: bool = False,
    ) -> np.ndarray:
        """The positions of the request's list among its candidates, best first.

        Args:
            request: Afterwards its scores are -inf wherever a candidate could not be shown.
            prices: Like `self.prices`.
            gain: The factor that brings the scores back to the fit's spread.
            shift: What is then added to them.
            measures: Whether to find the level and the spread of the scores.
        """
        scores, page, masks_hidden = request.scores, request.page, False
        positions = np.empty(len(page.weights), np.int32)
        value_weight = 1.0
        for place in request.user_places:
            value_weight -= prices[place]
        while len(scores):
            length = serve(
                scores,
                request.table,
                request.history,
                request.salt,
                request.history_length,
                request.layout,
                page.weights,
                page.logs,
                positions,
                request.found,
                max(self._fitted.k, 2) if measures else 0,
                masks_hidden,
                prices,
                gain,
                shift,
                request.traffic,
                max(value_weight, LEAST_WEIGHT),
                *self._constants,
            )
            if length >= 0:
                return positions[:length]
            if length == DOUBTFUL_MASKS:
                _hide_masks(scores, self._fitted.fit_summary.score_level)
                masks_hidden = True
            elif length == BAD_SCORE and (missing := np.isnan(scores)).any():
                scores[missing], request.n_dropped = -np.inf, int(missing.sum())
            else:
                raise self._refusal(length)
        return positions[:0]

    def _split(self, user: Any) -> Mapping[str, Any]:
        """A user's columns, with each cell that the fit would have parted as a list."""
        if not hasattr(user, "keys"):
            raise InputError(f"user must be a dict, such as {{'country': 'DE'}}, not {type(user).__name__}.")
        for column, mark in self._fitted.separators.items():
            cells = [user[column]] if isinstance(user.get(column), str) else user.get(column)
            if mark != NONE and isinstance(cells, list | tuple):
                user = {**user, column: [part for cell in cells for part in as_text(cell).split(mark)]}
        return user

    def _page(self, first: int, k: Any) -> Page:
        fitted = self._fitted
        if k is None and not first:
            return self._usual_page
        try:
            length = fitted.k if k is None else index(k)
        except TypeError:
            length = 0
        if not 1 <= length <= MAX_K:
            raise InputError(f"k must be a whole number from 1 to {MAX_K:,}; got {k!r}.")
        return _page(fitted.weighting, fitted.k, first, length, self._every_pattern)

    def _relative(self, traffic: Any) -> float:
        """A user's traffic, against the mean of the fit."""
        if traffic is None:
            return 1.0
        if self._fitted.mean_traffic is None:
            raise InputError("These prices were fitted without traffic weights. Leave out `traffic`.")
        if not (isinstance(traffic, int | float | np.number) and 0 <= traffic < np.inf):
            raise InputError(f"traffic must be a finite number and not negative; got {traffic!r}.")
        return float(traffic) / self._fitted.mean_traffic

    def _wrong_width(self, given: int) -> InputError:
        main, *others = self._fitted.stored_rules
        parts = [f"{main.columns} for the main groups", *(f"{one.columns} for {one.label}" for one in others)]
        return InputError(
            f"item_groups needs {self._width} columns and has {given}: {', then '.join(parts)}. "
            "Prices.groups_of gives them."
        )

    def _refusal(self, fault: int) -> InputError:
        if fault == BAD_SCORE:
            return InputError("scores holds +inf. Give finite scores, and -inf for what may not be shown.")
        if fault == BAD_HISTORY:
            return InputError(
                "history must be shares that sum to 1, or all zeros for a user with no history."
            )
        rule = self._fitted.stored_rules[BAD_GROUP - fault]
        names = "group_names" if fault == BAD_GROUP else f"the group_names of the rule '{rule.label}'"
        message = f"item_groups must be indices from 0 to {len(rule.prices) - 1} into {names}, or -1."
        if rule.columns > 1:
            message += " Give an item's groups in rising order, and fill up with -1."
        return InputError(message)


def _as_scores(scores: Any) -> np.ndarray:
    """A copy, since the kernels write -inf into it."""
    if isinstance(scores, np.ma.MaskedArray):
        scores = np.ma.filled(scores.astype(float), -np.inf)
    return np.array(on_host(scores), float)


def _salt(key: Any) -> int:
    return 0 if key is None else zlib.crc32(str(key).encode())


def _hide_masks(scores: np.ndarray, usual: float) -> None:
    """Give -inf to the scores that are masks.

    A request that has no ordinary score is compared with the `usual` score of the fit. Scores that are all
    equal are taken for masks more readily than those that differ.
    """
    finite = scores[scores > -np.inf]
    if finite.max() <= HIGHEST_MASK:
        usual = max(abs(usual), 1 if finite.min() == finite.max() else MASK_DISTANCE)
        scores[find_masks(np.append(scores, usual))[:-1]] = -np.inf
    else:
        scores[find_masks(scores)] = -np.inf
