"""Rows of scores and of history, in any order and number, served user by user."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.rules import Verdict
from recbole_fair.core.slots import Reach
from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import as_times, label_values
from recbole_fair.files.reading.columns import ITEM, LABEL, RANK, SCORE, TIME, USER
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import split_cells
from recbole_fair.serving.controller import Controller
from recbole_fair.serving.shuffling import hashes, whole_users

SEEN = "seen"  # the column that is true in a row of history
SLOTS_PER_BATCH = 1 << 18  # of the lists that are handed on at a time
SCHEMA = pa.schema(
    {USER: pa.string(), RANK: pa.int32(), ITEM: pa.string(), SCORE: pa.float64(), "group": pa.string()}
)


class Stream:
    """Makes one request of each user's rows, and gives it to a controller.

    Args:
        server: It makes the lists, counts them and judges them. Its prices must list their items.
        keep_seen: Whether items from a user's history may be shown, even if they could not in the fit.

    Attributes:
        server: As given.
        event_columns: The optional columns of a history that the prices have a use for. `lift` reads items in
            the order of their times, or else of their rows, and leaves out those with a label of 0.
        n_users: The users so far who had a score.
        n_with_history: How many of them had a known item in their history.
        n_with_labels: How many had a value in any of the prices' `user_fields`.
        n_candidates: The rows of scores so far.
        n_unknown_seen: The rows of history whose item the catalogue lacks.
    """

    def __init__(self, server: Controller, *, keep_seen: bool) -> None:
        if server.prices.mean_traffic is not None:
            raise InputError(
                "These prices were fitted with traffic weights, but a stream counts each user once. Fit them "
                "without."
            )
        self.server, self._keep_seen = server, keep_seen or server.prices.keep_seen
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
        """Some rows, checked, in the form that `lists` takes.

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
        columns = {USER: users, ITEM: items, SCORE: scores, SEEN: seen}
        for name in self.event_columns:
            columns[name] = np.full(len(users), np.nan)
            if name in events:
                given = np.flatnonzero(seen & ~_empty(events[name]))
                try:
                    columns[name][given] = _event_numbers(name, events[name].take(given))
                except BadCell as bad:
                    raise InputError(f"{place(int(given[bad.row]))}: '{name}' {bad}") from None
        for number, field in enumerate(self._fields):  # by number, as a user's column may have any name
            columns[str(number)] = labels.get(field, pa.nulls(len(users), pa.string()))
        return pa.record_batch(columns)

    def lists(self, rows: Iterable[pa.RecordBatch], folder: Path | None = None) -> Iterator[pa.RecordBatch]:
        """The lists for all `rows`, in `SCHEMA`. Rows beyond the limit of memory wait in `folder`."""
        for table in whole_users(rows, folder):
            yield from self._lists_of_whole_users(table)

    def _lists_of_whole_users(self, table: pa.Table) -> Iterator[pa.RecordBatch]:
        """Serve each user in `table`, which holds all of their rows."""
        users = table[USER].combine_chunks().dictionary_encode()
        labels = {field: _by_user(users, table[str(at)], field) for at, field in enumerate(self._fields)}
        if table[ITEM].null_count:
            has_item = table[ITEM].is_valid().combine_chunks()
            users, table = users.filter(has_item), table.filter(has_item)
        item_ids, items, known = self._in_catalogue_order(table[ITEM])
        rows, scores, seen = users.indices.to_numpy(), table[SCORE].to_numpy(), table[SEEN].to_numpy()
        self.n_candidates += int(np.count_nonzero(~seen))
        self.n_unknown_seen += int(np.count_nonzero(seen & ~known[items]))

        # Candidates go in the catalogue's order, so that the order of the rows decides no tie.
        scored, past = np.flatnonzero(~seen), np.flatnonzero(seen)
        pairs = rows.astype(np.int64) * len(item_ids) + items
        scored = scored[np.argsort(pairs[scored])]
        if self.event_columns:
            disliked = table[LABEL].to_numpy() <= 0
            if not self._keep_seen:  # they are no part of the history, but were seen all the same
                scores = np.where(np.isin(pairs, pairs[seen & disliked]), -np.inf, scores)
            past = past[~disliked[past]]
            past = past[np.argsort(table[TIME].to_numpy()[past], kind="stable")]
        past = past[np.argsort(rows[past], kind="stable")]
        if (repeated := np.diff(pairs[scored]) == 0).any():
            row = scored[repeated.argmax()]
            raise InputError(
                f"User '{shorten(users[row].as_py())}' has two scores for item "
                f"'{shorten(item_ids[items[row]])}'. Keep one row for each pair."
            )
        edges = np.arange(len(users.dictionary) + 1)
        starts, past_starts = np.searchsorted(rows[scored], edges), np.searchsorted(rows[past], edges)
        candidates, history, scores = item_ids[items[scored]], item_ids[items[past]], scores[scored]

        # A controller's lists depend on the order of the users, so the input must not set that either.
        listed = np.flatnonzero(np.diff(starts))
        listed = listed[np.argsort(hashes(users.dictionary)[listed], kind="stable")]
        self.n_users += len(listed)
        self.n_with_history += int(np.count_nonzero(np.isin(listed, rows[past[known[items[past]]]])))
        step = max(SLOTS_PER_BATCH // self.server.prices.k, 1)
        for first in range(0, len(listed), step):
            some, served = listed[first : first + step], []
            keys = users.dictionary.take(some)
            for user, key in zip(some.tolist(), keys.to_pylist(), strict=True):
                own, own_past = slice(*starts[user : user + 2]), slice(*past_starts[user : user + 2])
                request = candidates[own].tolist(), scores[own], history[own_past].tolist(), key
                columns = {field: values[user] for field, values in labels.items()}
                self.n_with_labels += any(columns.values())
                served.append(
                    self.server.recommend_with_scores(*request, user=columns, keep_seen=self._keep_seen)
                )
            yield self._as_batch(keys, served)

    def _in_catalogue_order(self, column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct ids of `column`, each row's index into them, and a mask of those that are known.

        Unknown ids come last, sorted as text.
        """
        coded = column.combine_chunks().dictionary_encode()
        ids, n_known = coded.dictionary.to_numpy(False), len(self._catalogue.ids)
        numbers = self._catalogue.numbers(ids.tolist()).clip(max=n_known)
        keys = pa.table({"number": numbers, "id": coded.dictionary})
        order = pc.sort_indices(keys, [("number", "ascending"), ("id", "ascending")]).to_numpy()
        return ids[order], np.argsort(order)[coded.indices.to_numpy()], numbers[order] < n_known

    def _as_batch(self, users: pa.Array, served: list[tuple[list[str], np.ndarray]]) -> pa.RecordBatch:
        """The lists of `users` in long form. Their items are noted as shown."""
        lengths = np.array([len(ids) for ids, _ in served])
        ids = [item for own, _ in served for item in own]
        numbers = self._catalogue.numbers(ids).clip(max=len(self._catalogue.ids))
        self._shown[numbers] = True
        ranks = np.arange(len(ids)) - np.repeat(lengths.cumsum() - lengths, lengths) + 1
        columns = [
            users.take(np.repeat(np.arange(len(users)), lengths)),
            ranks.astype(np.int32),
            pa.array(ids, pa.string()),
            np.concatenate([scores for _, scores in served]),
            self._labels.take(numbers),
        ]
        return pa.record_batch(columns, schema=SCHEMA)


def _event_numbers(name: str, cells: pa.Array) -> np.ndarray:
    """The text `cells` of the column TIME or LABEL as numbers."""
    if name == TIME:
        return as_times(cells)
    values = label_values(cells)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise BadCell(row, f"holds '{shorten(cells[row].as_py())}'. Write 1 for a hit, and 0 for none.")
    return values


def _by_user(users: pa.DictionaryArray, column: pa.ChunkedArray, field: str) -> list[tuple[str, ...]]:
    """Each distinct user's values in `column`. Any of a user's rows may give them, but all that do agree."""
    cells = column.combine_chunks()
    given = pc.not_equal(cells, "").fill_null(False)
    coded, rows = cells.filter(given).dictionary_encode(), users.indices.filter(given).to_numpy()
    codes = np.full(len(users.dictionary), -1)
    codes[rows] = coded.indices.to_numpy()
    if (differs := codes[rows] != coded.indices.to_numpy()).any():
        user = users.dictionary[rows[differs.argmax()]].as_py()
        raise InputError(f"User '{shorten(user)}' has two values of '{field}'. Give each user one.")
    values = [*split_cells(coded.dictionary.to_pylist()), ()]
    return [values[code] for code in codes.tolist()]


def _label_of(names: tuple[str, ...], group: int) -> str:
    return names[group] if group >= 0 else UNLABELLED


def _empty(cells: pa.Array) -> np.ndarray:
    return pc.equal(cells, "").fill_null(False).to_numpy(False)
