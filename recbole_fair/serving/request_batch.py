"""Many requests as flat arrays, which one compiled loop serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import HIGHEST_MASK
from recbole_fair.serving.catalogue import Catalogue
from recbole_fair.serving.requests import RequestMaker

LIFTED_AT_ONCE = 1 << 17  # candidates, counting the gaps where a request has fewer than the longest


class Placements(NamedTuple):
    """Where the users of a batch stand among the prices. Users who stand alike share a row.

    Attributes:
        rows: (requests,) each one's row in the other arrays.
        layouts: (rows, rules, columns) as `Placement.layout`.
        user_places: (rows, groupings of users) as `Placement.user_places`.
    """

    rows: np.ndarray
    layouts: np.ndarray
    user_places: np.ndarray


class BatchLists(NamedTuple):
    """The lists of a batch, one after another, each with its best item first.

    Attributes:
        lengths: (requests,) the number of items in each list.
        items: (slots,) their numbers in the catalogue. Those that it lacks have higher ones.
        ids: (slots,) their ids.
        scores: (slots,) their scores, after `lift` if there is one.
    """

    lengths: np.ndarray
    items: np.ndarray
    ids: pa.Array
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class RequestBatch:
    """Requests for a first page of the usual length. Each has a history, and at least one candidate.

    Attributes:
        keys: (requests,) the users' ids.
        salts: (requests,) the CRC-32 of each id.
        starts: (requests + 1,) where each request's candidates start in `items` and `scores`.
        items: (candidates,) their numbers. The first `n_listed` numbers are those of the catalogue.
        scores: (candidates,) the model's scores.
        past: Each user's past items, numbered in the same way.
        n_listed: How many of the catalogue's items were known when these were numbered.
        other_ids: The ids of the numbers from `n_listed` on.
        columns: The distinct values of a request's `user`.
        column_codes: (requests,) each one's index into `columns`.
        keep_seen: Whether past items may be shown.
    """

    keys: pa.Array
    salts: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    past: Histories
    n_listed: int
    other_ids: pa.Array
    columns: Sequence[Mapping[str, Any]]
    column_codes: np.ndarray
    keep_seen: bool

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, first: int, end: int) -> Self:
        """The requests from `first` up to `end`, which may lie past the last."""
        starts, some = self.starts[first : end + 1], slice(first, end)
        candidates = slice(starts[0], starts[-1])
        return replace(
            self,
            keys=self.keys[some],
            salts=self.salts[some],
            starts=starts - starts[0],
            items=self.items[candidates],
            scores=self.scores[candidates],
            past=self.past.take(some),
            column_codes=self.column_codes[some],
        )

    def read_by(self, maker: RequestMaker) -> Self:
        """The requests as `maker` reads a single one's arguments, with scores that serving may change.

        They are numbered by its catalogue, which may have gained items since they were made.
        """
        read = replace(
            self, scores=maker.as_scores(self.scores), columns=list(map(maker.split, self.columns))
        )
        n_listed = len(maker.catalogue.ids)
        if n_listed == self.n_listed:
            return read
        numbers = np.append(np.arange(self.n_listed, dtype=np.int32), maker.catalogue.numbers(self.other_ids))
        past = replace(self.past, items=numbers[self.past.items])
        return replace(read, items=numbers[self.items], past=past, n_listed=n_listed)

    def ids_of(self, items: np.ndarray, catalogue: Catalogue) -> pa.Array:
        """The ids of the numbers `items`. The batch must be numbered by this `catalogue`."""
        if items.max(initial=0) < self.n_listed:
            return catalogue.id_array.take(items)
        return pa.concat_arrays([catalogue.id_array, self.other_ids]).take(items)

    def placed(self, maker: RequestMaker) -> tuple[Placements, list[tuple[str, str]], int]:
        """Where `maker` places the users, the segments that its prices lack, and how many it cannot place."""
        past = self.past
        lengths = _count_distinct(past.items, past.starts, past.ends, self.n_listed + len(self.other_ids))
        pairs = lengths * len(self.columns) + self.column_codes
        _, examples, rows = np.unique(pairs, return_index=True, return_inverse=True)
        places = [
            maker.place(float(lengths[user]), self.columns[self.column_codes[user]]) for user in examples
        ]
        # In the order in which they come, as there may not be room for all.
        new_segments = [segment for row in np.argsort(examples) for segment in places[row].new_segments]
        is_unplaced = np.array([place.is_unplaced for place in places])
        layouts = np.array([place.layout for place in places])
        placements = Placements(rows, layouts, np.array([place.user_places for place in places]))
        return placements, list(dict.fromkeys(new_segments)), int(is_unplaced[rows].sum())

    def lifted(self, maker: RequestMaker) -> Self:
        """The requests after the `lift` of `maker`, if it has one. That may add candidates.

        Past items that may not be shown must have a score of -inf already.
        """
        if maker.lift is None:
            return self
        known = np.append(maker.numbers_in_lift, maker.lift.numbers_of(self.other_ids.to_pylist()))
        # A request's own scores decide what is a mask, so requests that may hold one are lifted singly.
        may_hold_masks = (np.abs(self.scores[np.isfinite(self.scores)]) >= -HIGHEST_MASK).any()
        step = 1 if may_hold_masks else max(LIFTED_AT_ONCE // int(np.diff(self.starts).max()), 1)
        parts = [
            self.take(first, first + step)._lift_together(maker, known) for first in range(0, len(self), step)
        ]
        counts, items, scores = map(np.concatenate, zip(*parts, strict=True))
        return replace(self, starts=np.append(0, counts.cumsum()), items=items, scores=scores)

    def _lift_together(
        self, maker: RequestMaker, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each request's number of candidates after `lift`, and all their items and scores.

        `known` has `lift`'s own number for each of ours, or -1.
        """
        assert maker.lift is not None
        counts = np.diff(self.starts)
        is_given = np.arange(counts.max()) < counts[:, None]
        items, scores = np.full(is_given.shape, NO_ITEM, np.int32), np.full(is_given.shape, -np.inf)
        items[is_given], scores[is_given] = self.items, self.scores
        users, taken = self.past.pairs()
        taken = known[taken]
        lengths = np.bincount(users[taken != NO_ITEM], minlength=len(self))
        added, lifted = maker.lift.apply_to_rows(
            np.where(is_given, known[items], NO_ITEM),
            scores,
            Histories.of_lengths(taken[taken != NO_ITEM], lengths),
            self.keys.to_pylist(),
            [self.columns[code] for code in self.column_codes.tolist()],
        )
        numbers = maker.numbers_from_lift[added]
        lifted[:, counts.max() :][~maker.catalogue.on_offer(numbers)] = -np.inf
        numbers[numbers >= self.n_listed] = len(known)  # a number that no other item has
        is_candidate = np.hstack([is_given, added != NO_ITEM])
        return is_candidate.sum(axis=1), np.hstack([items, numbers])[is_candidate], lifted[is_candidate]


@kernel
def _count_distinct(items: np.ndarray, starts: np.ndarray, ends: np.ndarray, n_items: int) -> np.ndarray:
    """For each run of `items`, how many different ones it holds. All are below `n_items`."""
    counts, last_run = np.zeros(len(starts), np.int64), np.full(n_items, -1, np.int32)
    for run in range(len(starts)):
        for at in range(starts[run], ends[run]):
            counts[run] += last_run[items[at]] != run
            last_run[items[at]] = run
    return counts
