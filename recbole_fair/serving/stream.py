"""Rows of scores and of history, in any order and number, reranked user by user."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.rules import Verdict
from recbole_fair.core.slots import Reach, Slots
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, RANK, SCORE, USER
from recbole_fair.files.reading.header import shorten
from recbole_fair.serving.controller import Controller
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.rules import Catalogue
from recbole_fair.serving.shuffling import hashes, whole_users

CELLS = 1 << 20  # of lists, or of histories, that are made at a time
SCHEMA = pa.schema(
    {USER: pa.string(), RANK: pa.int32(), ITEM: pa.string(), SCORE: pa.float64(), "group": pa.string()}
)


class Stream:
    """It also counts what it has served."""

    def __init__(self, server: Prices | Controller, catalogue: Catalogue, *, keep_seen: bool) -> None:
        self.server, self.catalogue, self.keep_seen = server, catalogue, keep_seen
        self.prices = prices = server if isinstance(server, Prices) else server.prices
        if prices.mean_traffic is not None:
            raise InputError(
                "These prices were fitted with traffic weights, but a stream counts each user once. Fit them "
                "without."
            )
        runs = zip(prices.ranker.rules, prices.ranker.columns, strict=True)
        self._rules = [rule.as_rule(catalogue.table[:, columns]) for rule, columns in runs]
        self._ids, self._labels = pa.array(catalogue.ids), pa.array(self._rules[0].grouping.member_labels)
        self._exposure = np.zeros(len(catalogue.ids))
        self.n_users = self.n_lists = self.n_short = self.n_with_history = self.n_unknown_seen = 0

    @property
    def verdicts(self) -> list[Verdict]:
        reach = Reach(self._exposure / max(self.n_lists, 1), self._exposure > 0)
        return [rule.judge(reach) for rule in self._rules if rule.bounded.any()]

    def rows(
        self,
        users: pa.Array,
        items: pa.Array,
        scores: np.ndarray,
        seen: np.ndarray,
        place: Callable[[int], str],
    ) -> pa.RecordBatch:
        """Checked, with items as numbers. The rows of the mask `seen` are history, and get the score NaN."""
        coded = items.dictionary_encode()
        numbers = self.catalogue.find(coded.dictionary.to_numpy(False))[coded.indices.to_numpy()]
        faults = {
            "the user or the item is empty. Fill it in or remove the row.": _empty(users) | _empty(items),
            "the score is missing or infinite. Give a finite one.": ~(seen | (scores < np.inf)),
            "the groups of item '{}' are not known. List it among the items, and fit again.": ~seen
            & (numbers < 0),
        }
        for message, where in faults.items():
            if where.any():
                row = int(where.argmax())
                raise InputError(f"{place(row)}: {message.format(shorten(items[row].as_py()))}")
        batch = pa.record_batch([users, numbers, np.where(seen, np.nan, scores)], [USER, ITEM, SCORE])
        self.n_unknown_seen += (unknown := int(np.count_nonzero(numbers < 0)))
        return batch.filter(numbers >= 0) if unknown else batch

    def lists(self, rows: Iterable[pa.RecordBatch], folder: Path | None = None) -> Iterator[pa.RecordBatch]:
        for table in whole_users(rows, folder):
            users = table[USER].combine_chunks().dictionary_encode()
            yield from self._rerank(users.dictionary, *self._matrices(users, table))

    def _matrices(self, users: pa.DictionaryArray, table: pa.Table) -> tuple[csr_array, csr_array]:
        """The scores and the history. Items go in the catalogue's order, so the rows' order has no effect."""
        shape = len(users.dictionary), len(self._ids)
        rows, items, values = users.indices.to_numpy(), table[ITEM].to_numpy(), table[SCORE].to_numpy()
        seen = np.isnan(values)
        history = csr_array((np.ones(np.count_nonzero(seen)), (rows[seen], items[seen])), shape).sign()
        pairs = rows[~seen].astype(np.int64) * shape[1] + items[~seen]
        order = np.argsort(pairs, kind="stable")
        pairs, values = pairs[order], values[~seen][order]
        if (repeated := pairs[1:] == pairs[:-1]).any():
            user, item = divmod(int(pairs[repeated.argmax()]), shape[1])
            raise InputError(
                f"User '{shorten(users.dictionary[user].as_py())}' has two scores for item "
                f"'{shorten(self.catalogue.ids[item])}'. Keep one row for each pair."
            )
        if len(pairs) and not self.keep_seen:
            past = rows[seen].astype(np.int64) * shape[1] + items[seen]
            found = np.minimum(np.searchsorted(pairs, past), len(pairs) - 1)
            values[found[pairs[found] == past]] = -np.inf
        starts = np.searchsorted(pairs, np.arange(shape[0] + 1) * shape[1])
        return csr_array((values, pairs % shape[1], starts), shape), history

    def _rerank(self, users: pa.Array, scores: csr_array, history: csr_array) -> Iterator[pa.RecordBatch]:
        prices, table, rerank = self.prices, self.catalogue.table, self.server.rerank
        lengths, listed = np.diff(history.indptr), np.flatnonzero(np.diff(scores.indptr))
        if isinstance(self.server, Controller):  # its lists depend on the order, so the input must not set it
            listed = listed[np.argsort(hashes(users)[listed], kind="stable")]
        mixes = self._rules[0].grouping.membership.mix(history) if prices.kl_weight else None
        self.n_users += len(listed)
        self.n_with_history += int(np.count_nonzero(lengths[listed]))
        step = max(CELLS // (prices.k + len(prices.prices)), 1)
        for first in range(0, len(listed), step):
            rows = listed[first : first + step]
            places = np.full((len(rows), prices.k), NO_ITEM)
            shares = [None] * len(rows) if mixes is None else mixes[rows].toarray()
            spans = (part.tolist() for part in (scores.indptr[rows], scores.indptr[rows + 1], lengths[rows]))
            for out, key, mix, start, end, length in zip(
                places, users.take(rows).to_pylist(), shares, *spans, strict=True
            ):
                groups = table.take(scores.indices[start:end], axis=0)
                positions = rerank(scores.data[start:end], groups, mix, key, history_length=length)
                out[: len(positions)] = positions + start
            chosen = Slots.of(places)
            slots = Slots(
                chosen.starts, chosen.ranks, scores.indices[chosen.items], scores.data[chosen.items]
            )
            self._count(slots)
            columns = [
                users.take(rows[slots.rows]),
                slots.ranks + 1,
                self._ids.take(slots.items),
                slots.scores,
            ]
            yield pa.record_batch([*columns, self._labels.take(slots.items)], schema=SCHEMA)

    def _count(self, slots: Slots) -> None:
        n_lists = int(np.count_nonzero(slots.lengths))
        self._exposure += slots.reach(self.prices.ranker.weights, len(self._exposure)).exposure * n_lists
        self.n_lists += n_lists
        self.n_short += int(np.count_nonzero(slots.lengths < self.prices.k))


def _empty(cells: pa.Array) -> np.ndarray:
    return pc.equal(cells, "").to_numpy(False)
