"""A split's rows as single interactions, with the labels and times that its files give them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from recbole.utils import ModelType

from recbole_fair.core.users_and_items import Events


@dataclass(frozen=True, eq=False)
class Interactions:
    """Each row's user and item, followed by the items that only stand inside the rows' sequences.

    Attributes:
        part: RecBole's data set for the split.
        users: Each interaction's user, of shape (interactions,).
        items: Each interaction's item, of the same shape.
        file_rows: The row in the files, for those that have one. None for a data set that RecBole alone read.
        sequence_times: Each interaction's time, if some were taken from sequences.
    """

    part: Any
    users: np.ndarray
    items: np.ndarray
    file_rows: np.ndarray | None
    sequence_times: np.ndarray | None = None

    @classmethod
    def of_rows(cls, part: Any) -> "Interactions":
        """One interaction for each row of the split `part`."""
        users, items = (part.inter_feat[field].numpy() for field in (part.uid_field, part.iid_field))
        return cls(part, users, items, getattr(part, "file_rows", None))

    @classmethod
    def of_training(cls, part: Any) -> "Interactions":
        """All that a model learns from in `part`: its rows, and the items inside their sequences."""
        rows, config = cls.of_rows(part), part.config
        if config["MODEL_TYPE"] != ModelType.SEQUENTIAL:
            return rows
        if rows.file_rows is None:
            return rows._with_stock_sequences()
        if part.sequence_column:
            return rows._with_sequences(part.given_sequences)
        firsts = part.first_interactions
        users, _, file_rows = firsts
        if config["benchmark_filename"]:
            trained = file_rows < part.file_size_list[0]
        else:
            trained = np.isin(users, rows.users)
        return cls(part, *np.hstack([[rows.users, rows.items, rows.file_rows], firsts[:, trained]]))

    def liked(self) -> np.ndarray | None:
        """False where the label is 0 or less; None where there are no labels."""
        config = self.part.config
        if config["threshold"] and self.file_rows is not None:
            ((field, least),) = config["threshold"].items()
            mean = np.nanmean(self.part.numbers_in_files(field))  # as RecBole fills a gap
            return np.logical_not(self._numbers(field, mean) < least)
        labels = self._numbers(config["LABEL_FIELD"])
        return None if labels is None else ~(labels <= 0)

    def times(self) -> np.ndarray | None:
        """Each interaction's time, or None unless all have one."""
        times = self._numbers(self.part.time_field) if self.sequence_times is None else self.sequence_times
        return None if times is None or np.isnan(times).any() else times

    def events(self) -> Events:
        """Those that were liked. They come in the files' order, which so decides among equal times."""
        events, liked = Events(self.users, self.items, self.times()), self.liked()
        order = np.arange(len(self.users))
        if self.file_rows is not None and len(self.file_rows) == len(order):
            order = np.argsort(self.file_rows)
        return events.where(order if liked is None else order[liked[order]])

    def _numbers(self, field: str, gap: float = np.nan) -> Any:
        """A field's value for each interaction, with `gap` where a row has none. None without the field.

        It is read from the files, since a loaded field is rounded and may be rescaled.
        """
        if self.file_rows is None:
            if field not in self.part.inter_feat:
                return None
            values = self.part.inter_feat[field].numpy()
            values = values if values.ndim == 1 else values[:, 0]
        elif (numbers := self.part.numbers_in_files(field)) is None:
            return None
        else:
            values = np.nan_to_num(numbers[self.file_rows], nan=gap)
        return np.append(values, np.full(len(self.users) - len(values), np.nan))

    def _with_stock_sequences(self) -> "Interactions":
        """Adds the items that RecBole's own data set keeps only inside sequences."""
        part, suffix = self.part, self.part.config["LIST_SUFFIX"]
        sequences = part.inter_feat[part.iid_field + suffix].numpy()
        if part.config["benchmark_filename"]:
            return self._with_sequences(sequences)
        users, opening = np.unique(self.users, return_index=True)
        if (times := self.times()) is not None:
            earlier = part.inter_feat[part.time_field + suffix].numpy()[opening]
            times = np.append(times, earlier.reshape(len(users), -1)[:, 0])
        items = np.append(self.items, sequences[opening, 0])
        return Interactions(part, np.append(self.users, users), items, None, times)

    def _with_sequences(self, sequences: np.ndarray) -> "Interactions":
        """Adds the items of the rows' sequences. The times become places in each user's order.

        A user's rows repeat one another, so an item that is no row's target counts once.
        """
        times = self.times()
        lengths = np.count_nonzero(sequences, axis=1)
        order = np.lexsort((lengths, self.users) if times is None else (lengths, times, self.users))
        # One entry for each item of each sequence and for each target, by user and in order.
        cells = np.column_stack([sequences, self.items])[order]
        rows, columns = cells.nonzero()
        users, items = self.users[order][rows], cells[rows, columns]
        pairs, is_target = users * self.part.item_num + items, columns == sequences.shape[1]
        # Of the entries within sequences, keep a pair's first if it opens the user's history or is no target.
        first = np.unique(pairs, return_index=True)[1]
        opens = np.diff(users, prepend=-1)[first] != 0
        inside = first[~is_target[first] & (opens | ~np.isin(pairs[first], pairs[is_target]))]
        chosen = np.append(np.flatnonzero(is_target)[order.argsort()], inside)
        ranked = np.sort(chosen)
        places = ranked.searchsorted(chosen) - users[ranked].searchsorted(users[chosen])
        return Interactions(self.part, users[chosen], items[chosen], self.file_rows, places.astype(float))
