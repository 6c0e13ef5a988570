"""Training negatives, by rejection tests on whole arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from recbole_fair.compiled import kernel
from recbole_fair.errors import InputError


class NegativeSampler:
    """Stands in for RecBole's training sampler, and under `uniform` makes the same draws as it does.

    A negative is never one of the user's training items or, if `repeatable`, just never the row's target.

    Args:
        config: RecBole's config.
        dataset: The training split.
    """

    def __init__(self, config: Any, dataset: Any) -> None:
        users, items = (dataset.inter_feat[name].numpy() for name in (dataset.uid_field, dataset.iid_field))
        self.item_num, self.repeatable = dataset.item_num, config["repeatable"]
        self.drawable = np.arange(self.item_num) > 0
        self.cumulative = None
        if config["train_neg_sample_args"]["distribution"] == "popularity":
            counts = np.bincount(items, minlength=self.item_num).astype(float)
            self.drawable = counts > 0
            weights = np.zeros(self.item_num)
            weights[self.drawable] = counts[self.drawable] ** config["train_neg_sample_args"]["alpha"]
            self.cumulative = weights.cumsum()
        if self.repeatable:
            if self.drawable.sum() < 2:
                raise InputError("Negative sampling needs at least two items. Use a larger data set.")
            return
        shape = (dataset.user_num, self.item_num)
        seen = csr_array((np.ones(len(users), dtype=bool), (users, items)), shape=shape)
        if (user := exhausted_user(seen, self.drawable)) is not None:
            raise InputError(
                f"User '{dataset.id2token(dataset.uid_field, user)}' has every item that could be drawn as "
                "a training negative. Leave such users out with `user_inter_num_interval`."
            )
        self.is_seen = pair_test(seen)

    def sample_by_user_ids(self, user_ids: np.ndarray, item_ids: np.ndarray, num: int) -> torch.Tensor:
        """`num` negatives for each row of `user_ids` and `item_ids`, as `num` blocks one after another."""
        users, targets = np.tile(user_ids, num), np.tile(item_ids, num)

        def rejected(rows: np.ndarray, drawn: np.ndarray) -> np.ndarray:
            return drawn == targets[rows] if self.repeatable else self.is_seen(users[rows], drawn)

        return torch.from_numpy(redraw(self._draw(users), self._draw, rejected))

    def _draw(self, rows: np.ndarray) -> np.ndarray:
        # NumPy's global generator, as in RecBole.
        if self.cumulative is None:
            return np.random.randint(1, self.item_num, len(rows), dtype=np.int64)
        return self.cumulative.searchsorted(np.random.random(len(rows)) * self.cumulative[-1], side="right")


class SparingSampler:
    """Any training `sampler`, changed to spare what each user has `borrowed` (users × items)."""

    def __init__(self, sampler: Any, borrowed: csr_array) -> None:
        self.sampler, self.is_borrowed = sampler, pair_test(borrowed)

    def sample_by_user_ids(self, user_ids: np.ndarray, item_ids: np.ndarray, num: int) -> torch.Tensor:
        """As the wrapped sampler, but a negative that its user has borrowed is drawn again."""
        users, targets = np.tile(user_ids, num), np.tile(item_ids, num)
        negatives = redraw(
            self.sampler.sample_by_user_ids(user_ids, item_ids, num).numpy(),
            lambda rows: self.sampler.sample_by_user_ids(users[rows], targets[rows], 1).numpy(),
            lambda rows, drawn: self.is_borrowed(users[rows], drawn),
        )
        return torch.from_numpy(negatives)


class CandidateJudge:
    """The model, for RecBole's dynamic sampling, which picks by its scores among candidates on the CPU."""

    def __init__(self, model: Any, config: Any) -> None:
        self.eval, self.train, self.device, self._model = model.eval, model.train, config["device"], model

    @torch.no_grad()
    def predict(self, candidates: Any) -> torch.Tensor:
        """The model's score for each row of `candidates`, on the CPU."""
        return self._model.predict(candidates).cpu()


def check_dynamic_sampling(config: Any) -> None:
    """Refuse a `config` that asks for dynamic negatives without a number of candidates."""
    sampling = config["train_neg_sample_args"]
    count = sampling["candidate_num"]
    if sampling["dynamic"] and not (isinstance(count, int) and count > 0):
        raise InputError(
            "train_neg_sample_args: `dynamic` keeps the hardest of several candidates for each negative. "
            f"Set candidate_num to how many, such as 5, not {count!r}."
        )


def pair_test(matrix: csr_array) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """(rows, columns) -> whether `matrix` is above 0 there. SciPy's indexing costs ten times as much."""
    entries = (matrix > 0).sorted_indices()
    return partial(_are_entries, entries.indptr.astype(np.int64), entries.indices.astype(np.int32))


@kernel
def _are_entries(
    starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(rows), np.bool_)
    for pair in range(len(rows)):
        first, size = starts[rows[pair]], starts[rows[pair] + 1] - starts[rows[pair]]
        while size > 1:  # a binary search with no branch to mispredict
            half = size >> 1
            first += half * (entries[np.uint64(first + half)] <= columns[pair])
            size -= half
        found[pair] = size > 0 and entries[first] == columns[pair]
    return found


def redraw(
    values: np.ndarray,
    draw: Callable[[np.ndarray], np.ndarray],
    rejected: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Replace, in place, the values that `rejected(rows, values)` marks by `draw(rows)` until none is."""
    rows = np.arange(len(values))
    while len(rows := rows[rejected(rows, values[rows])]):
        values[rows] = draw(rows)
    return values


def exhausted_user(excluded: csr_array, drawable: np.ndarray, needed: int = 1) -> int | None:
    """A user who has too few items left to draw, for whom rejection would never end, or None.

    Args:
        excluded: Users × items, above 0 for what a user may not get.
        drawable: A mask of the items that can be drawn at all, of shape (items,).
        needed: How many items each user must have left.
    """
    left = drawable.sum() - excluded.astype(bool) @ drawable.astype(np.int32)
    return int(left.argmin()) if left.min() < needed else None
