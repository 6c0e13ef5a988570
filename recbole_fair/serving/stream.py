"""Rows of scores and of history, in any order and number, served user by user."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.histories import Histories
from recbole_fair.core.rules import Verdict
from recbole_fair.core.slots import Reach
from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import as_times, label_values, marks_only_hits
from recbole_fair.files.reading.columns import ITEM, LABEL, RANK, SCORE, TIME, USER
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import split_cells
from recbole_fair.serving.controller import Controller
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.request_batch import BatchLists, RequestBatch
from recbole_fair.serving.shuffling import hashes, whole_users

SEEN = "seen"  # the column that is true in a row of history
_UNKNOWN_ID = "unknown id"  # the column that holds the id of an item that the catalogue lacks
SLOTS_PER_BATCH = 1 << 18  # of the lists that are handed on at a time
SCHEMA = pa.schema(
    {USER: pa.string(), RANK: pa.int32(), ITEM: pa.string(), SCORE: pa.float64(), "group": pa.string()}
)


class Stream:
    """Makes one request of each user's rows, and gives it to a controller.

    Args:
        server: Prices that list their items, or a controller of such prices.
        keep_seen: Whether items from a user's history may be shown, even if they could not in the fit.
        adapt: For prices, whether they move on the way. By default they do, if they hold bounds.

    Attributes:
        server: The controller, which makes the lists, counts them and judges them.
        event_columns: The optional columns of a history that the prices have a use for. `lift` reads items in
            the order of their times, or else of their rows, and leaves out those with a label of 0.
        n_users: The users so far who had a score.
        n_with_history: How many of them had a known item in their history.
        n_with_labels: How many had a value in any of the prices' `user_fields`.
        n_candidates: The rows of scores so far.
        n_unknown_seen: The rows of history whose item the catalogue lacks.
    """

    def __init__(self, server: Prices | Controller, *, keep_seen: bool, adapt: bool | None) -> None:
        if isinstance(server, Prices):
            server = Controller(server, adapt=server.bounds_known if adapt is None else adapt)
        elif not isinstance(server, Controller):
            raise InputError(f"Give Prices or a Controller, not {type(server).__name__}. Use Prices.load.")
        elif adapt is not None:
            raise InputError(
                "A Controller has its own `adapt`. Give it there, or give the Prices themselves."
            )
        if server.prices.mean_traffic is not None:
            raise InputError(
                "These prices were fitted with traffic weights, but a stream counts each user once. Fit them "
                "without."
            )
        self.server, self._keep_seen = server, bool(keep_seen or server.prices.keep_seen)
        self._catalogue, self._rules = server.prices.ranker.requests.catalogue, server.prices.all_rules
        self.event_columns = [] if server.prices.lift is None else [TIME, LABEL]
        self._fields = server.prices.user_fields
        main = self._rules[0].grouping
        self._labels = pa.array([*main.member_labels, _label_of(main.names, self._catalogue.table[-1, 0])])
        self._shown = np.zeros(len(self._labels), bool)  # by item, and last for any unknown one
        self.n_users = self.n_with_history = self.n_with_labels = self.n_candidates = self.n_unknown_seen = 0

    @property
    def verdicts(self) -> list[Verdict]:
        """The controller's verdicts, and those on the coverage of this stream's lists."""
        reach = Reach(np.zeros(len(self._shown) - 1), self._shown[:-1])
        return [*self.server.rules, *(rule.judge(reach) for rule in self._rules if rule.on == "coverage")]

    def rows(
        self,
        users: pa.Array,
        items: pa.Array,
        scores: np.ndarray,
        seen: np.ndarray,
        place: Callable[[int], str],
        labels: Mapping[str, pa.Array],
        events: Mapping[str, pa.Array],
    ) -> pa.RecordBatch:
        """Some rows, checked, in the form that `requests` takes.

        Args:
            users: (rows,) their ids, as text.
            items: (rows,) likewise, but null in a row that only describes its user.
            scores: (rows,) with NaN for none.
            seen: (rows,) a mask of the rows that are history.
            place: Says where a row stands, for a message.
            labels: For some of the prices' `user_fields`, (rows,) the user's value as text.
            events: For some of `event_columns`, (rows,) its cells as text. They are read in rows of history.
        """
        faults = {
            "the user or the item is empty. Fill it in or remove the row.": _empty(users) | _empty(items),
            "the score is infinite. Give a finite one.": ~seen & (scores == np.inf),
        }
        for message, where in faults.items():
            if where.any():
                raise InputError(f"{place(int(where.argmax()))}: {message}")
        columns = {USER: users, **self._item_columns(items), SCORE: scores, SEEN: seen}
        for name in self.event_columns:
            columns[name] = np.full(len(users), 1.0 if name == LABEL and name not in events else np.nan)
            if name in events:
                given = np.flatnonzero(seen & ~_empty(events[name]))
                try:
                    columns[name][given] = _event_numbers(name, events[name].take(given))
                except BadCell as bad:
                    raise InputError(f"{place(int(given[bad.row]))}: '{name}' {bad}") from None
        for number, field in enumerate(self._fields):  # by number, as a user's column may have any name
            columns[str(number)] = labels.get(field, pa.nulls(len(users), pa.string()))
        return pa.record_batch(columns)

    def requests(self, rows: Iterable[pa.RecordBatch], folder: Path | None = None) -> Iterator[RequestBatch]:
        """A request for each user with a score in `rows`. Rows that outgrow memory wait in `folder`."""
        return map(self._requests_in, whole_users(rows, folder))

    def lists(self, batches: Iterable[RequestBatch]) -> Iterator[pa.RecordBatch]:
        """The lists for the `batches` that `requests` gives, in `SCHEMA`."""
        step = max(SLOTS_PER_BATCH // self.server.prices.k, 1)
        for requests in batches:
            for first in range(0, len(requests), step):
                some = requests.take(first, first + step)
                yield self._in_long_form(some.keys, self.server.serve_batch(some))

    def _item_columns(self, items: pa.Array) -> dict[str, Any]:
        """The `items` by their numbers, which are quicker to move than ids. A null gets -1."""
        n_listed = len(self._catalogue.ids)
        numbers = self._catalogue.numbers(items.fill_null("")).clip(max=n_listed)
        if items.null_count:
            numbers[items.is_null().to_numpy(False)] = NO_ITEM
        is_unknown, unknown_ids = numbers == n_listed, pa.nulls(len(items), items.type)
        if is_unknown.any():  # with None in place of the nulls, older pyarrow garbles a slice of a column
            unknown_ids = pc.if_else(is_unknown, items, unknown_ids)
        return {ITEM: numbers, _UNKNOWN_ID: unknown_ids}

    def _requests_in(self, table: pa.Table) -> RequestBatch:
        """A request for each user who has a score in `table`, which holds all of their rows."""
        users = table[USER].combine_chunks().dictionary_encode()
        owners, n_users, n_listed = users.indices.to_numpy(), len(users.dictionary), len(self._catalogue.ids)
        items, unknown_ids = self._numbered_items(table)
        scores, seen = table[SCORE].to_numpy(), table[SEEN].to_numpy()
        scored, past = np.flatnonzero(~seen & (items != NO_ITEM)), np.flatnonzero(seen & (items != NO_ITEM))
        self.n_candidates += len(scored)
        self.n_unknown_seen += int(np.count_nonzero(items[past] >= n_listed))
        if self.event_columns:
            if not self._keep_seen:  # as in the fit, `lift` finds the seen items hidden
                pairs = owners.astype(np.int64) * (n_listed + len(unknown_ids)) + items
                scores = np.where(np.isin(pairs, pairs[past]), -np.inf, scores)
            labels = table[LABEL].to_numpy()[past]
            if not marks_only_hits(labels[~np.isnan(labels)]):  # then a row without a label counts as liked
                labels = np.nan_to_num(labels, nan=1)
            past = past[labels > 0]
            past = past[np.argsort(table[TIME].to_numpy()[past], kind="stable")]

        # A controller's lists depend on the order of the users, so the order of the rows must not set it.
        salts, counts = hashes(users.dictionary), np.bincount(owners[scored], minlength=n_users)
        keys = pa.table({"no_score": counts == 0, "salt": salts, "id": users.dictionary})
        in_turn = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
        turns = np.argsort(in_turn).astype(np.int32)[owners]
        listed = in_turn[: np.count_nonzero(counts)]
        # Candidates go in the catalogue's order, so that the order of the rows decides no tie either.
        scored, _ = _sorted_by(items, n_listed + len(unknown_ids), scored)
        scored, starts = _sorted_by(turns, n_users, scored)
        past, past_starts = _sorted_by(turns, n_users, past)
        columns, column_codes = self._columns_of(users, table)

        requests = RequestBatch(
            keys=users.dictionary.take(listed),
            salts=salts[listed],
            starts=starts[: len(listed) + 1],
            items=items[scored],
            scores=scores[scored],
            past=Histories(items[past], past_starts[: len(listed)], past_starts[1 : len(listed) + 1]),
            n_listed=n_listed,
            other_ids=unknown_ids,
            columns=columns,
            column_codes=column_codes[listed],
            keep_seen=self._keep_seen,
        )
        self._refuse_repeats(requests)
        has_history = np.bincount(owners[past[items[past] < n_listed]], minlength=n_users) > 0
        has_labels = np.array([any(values.values()) for values in columns])[column_codes]
        self.n_users += len(listed)
        self.n_with_history += int(np.count_nonzero(has_history[listed]))
        self.n_with_labels += int(np.count_nonzero(has_labels[listed]))
        return requests

    def _numbered_items(self, table: pa.Table) -> tuple[np.ndarray, pa.Array]:
        """Each row's item, and the unknown ids. Those are sorted as text, and numbered after the known."""
        items, unknown = table[ITEM].to_numpy().copy(), table[_UNKNOWN_ID].drop_null()
        ids = unknown.unique().sort()
        items[items == len(self._catalogue.ids)] += pc.index_in(unknown, ids).to_numpy()
        return items, ids

    def _columns_of(
        self, users: pa.DictionaryArray, table: pa.Table
    ) -> tuple[list[dict[str, Any]], np.ndarray]:
        """The distinct values of a request's `user` in `table`, and each distinct user's index into them."""
        columns, codes = [dict[str, Any]()], np.zeros(len(users.dictionary), np.int64)
        for number, field in enumerate(self._fields):
            values, value_codes = _by_user(users, table[str(number)], field)
            pairs, codes = np.unique(codes * len(values) + value_codes, return_inverse=True)
            columns = [
                columns[pair // len(values)] | {field: values[pair % len(values)]} for pair in pairs.tolist()
            ]
        return columns, codes

    def _refuse_repeats(self, requests: RequestBatch) -> None:
        """Refuse two scores for one user and item. Each request's candidates must be sorted."""
        is_repeat = requests.items[1:] == requests.items[:-1]
        is_repeat[requests.starts[1:-1] - 1] = False
        if is_repeat.any():
            row = is_repeat.argmax()
            user = requests.keys[np.searchsorted(requests.starts, row, "right") - 1]
            (item,) = requests.ids_of(requests.items[[row]], self._catalogue)
            raise InputError(
                f"User '{shorten(user.as_py())}' has two scores for item '{shorten(item.as_py())}'. Keep one "
                "row for each pair."
            )

    def _in_long_form(self, users: pa.Array, lists: BatchLists) -> pa.RecordBatch:
        """The `lists` of `users`, in `SCHEMA`. Their items are noted as shown."""
        lengths, items = lists.lengths, lists.items.clip(max=len(self._catalogue.ids))
        self._shown[items] = True
        ranks = np.arange(len(items)) - np.repeat(lengths.cumsum() - lengths, lengths) + 1
        owners = users.take(np.repeat(np.arange(len(users)), lengths))
        columns = [owners, ranks.astype(np.int32), lists.ids, lists.scores, self._labels.take(items)]
        return pa.record_batch(columns, schema=SCHEMA)


@kernel
def _sorted_by(keys: np.ndarray, n_keys: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `rows` in a stable order of their `keys`, and (n_keys + 1,) where those of each key start.

    It is a counting sort, which NumPy has only for keys of 16 bits.
    """
    starts, ordered = np.zeros(n_keys + 2, np.int64), np.empty(len(rows), np.int64)
    own_keys = np.empty(len(rows), np.uint32)
    for at in range(len(rows)):
        own_keys[at] = keys[rows[at]]
    for key in own_keys:
        starts[key + 2] += 1
    for at in range(1, len(starts)):
        starts[at] += starts[at - 1]
    for at in range(len(rows)):  # each key's start moves on to its end, which is the start of the next
        ordered[starts[own_keys[at] + 1]] = rows[at]
        starts[own_keys[at] + 1] += 1
    return ordered, starts[:-1]


def _event_numbers(name: str, cells: pa.Array) -> np.ndarray:
    """The text `cells` of the column TIME or LABEL as numbers."""
    if name == TIME:
        return as_times(cells)
    values = label_values(cells)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise BadCell(row, f"holds '{shorten(cells[row].as_py())}'. Write 1 for a hit, and 0 for none.")
    return values


def _by_user(
    users: pa.DictionaryArray, column: pa.ChunkedArray, field: str
) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The distinct values in `column`, and each distinct user's index into them. The last value is empty.

    Any of a user's rows may give their value, but all that do must agree.
    """
    cells = column.combine_chunks()
    given = pc.not_equal(cells, "").fill_null(False)
    coded, rows = cells.filter(given).dictionary_encode(), users.indices.filter(given).to_numpy()
    codes = np.full(len(users.dictionary), len(coded.dictionary))
    codes[rows] = coded.indices.to_numpy()
    if (differs := codes[rows] != coded.indices.to_numpy()).any():
        user = users.dictionary[rows[differs.argmax()]].as_py()
        raise InputError(f"User '{shorten(user)}' has two values of '{field}'. Give each user one.")
    return [*split_cells(coded.dictionary.to_pylist()), ()], codes


def _label_of(names: tuple[str, ...], group: int) -> str:
    return names[group] if group >= 0 else UNLABELLED


def _empty(cells: pa.Array) -> np.ndarray:
    return pc.equal(cells, "").fill_null(False).to_numpy(False)
