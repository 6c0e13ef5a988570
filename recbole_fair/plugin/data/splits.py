"""A data set's three splits as arrays. What is hidden from a user depends on the earlier splits alone."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import ModelType, init_seed
from scipy.sparse import csr_array

from recbole_fair.core.histories import Histories
from recbole_fair.core.users_and_items import Events
from recbole_fair.errors import InputError
from recbole_fair.plugin.data.dataset import load_dataset
from recbole_fair.plugin.data.held_out_negatives import draw_negatives
from recbole_fair.plugin.data.interactions import Interactions
from recbole_fair.plugin.data.list_histories import sequence_histories
from recbole_fair.plugin.data.splitting import take
from recbole_fair.sparse import pairs_matrix

Phase = Literal["valid", "test"]
_ROUNDED_SHARES = 2  # in points: a split that is nearer than this to the shares asked for is named by them


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The validation or test split. A row is one list: one per user, or per target for a sequential model.

    The matrices are rows × items, in RecBole's numbering. An interaction with the label 0 is no target.

    Attributes:
        phase: Which of the two it is.
        dataset: RecBole's data set for it.
        users: Each list's user, of shape (lists,).
        relevant: The held-out items.
        hidden: The items that may not be shown, since an earlier split has them.
        sampled: The items to rank. None if all are ranked.
    """

    phase: Phase
    dataset: Any
    users: np.ndarray
    relevant: csr_array
    hidden: csr_array
    sampled: csr_array | None

    def __len__(self) -> int:
        return len(self.users)

    @property
    def repeats(self) -> int:
        """How many held-out pairs are hidden, because an earlier split has them too."""
        return int(self.relevant.multiply(self.hidden).count_nonzero())

    def inputs(self, rows: slice) -> Interaction:
        """What the model is given in order to score the lists in `rows`."""
        if self.dataset.config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            return self.dataset[rows]
        return self.dataset.join(Interaction({self.dataset.uid_field: torch.from_numpy(self.users[rows])}))


@dataclass(frozen=True, eq=False)
class Splits:
    """RecBole's data sets for one run.

    Attributes:
        config: RecBole's config.
        dataset: The whole data set.
        train: The training part.
        parts: The validation and test parts.
        every_row_is_a_hit: Whether labels are ignored, as in RecBole's own ranking metrics.
    """

    config: Any
    dataset: Any
    train: Any
    parts: dict[Phase, Any]
    every_row_is_a_hit: bool = False

    @classmethod
    def load(cls, config: Any, as_stock: bool = False) -> "Splits":
        """The split that RecBole's own script makes for `config`. See `load_dataset` on `as_stock`."""
        init_seed(config["seed"], config["reproducibility"])
        dataset = load_dataset(config, as_stock=as_stock)
        train, valid, test = dataset.build()
        return cls(config, dataset, train, {"valid": valid, "test": test})

    @property
    def user_ids(self) -> np.ndarray:
        """Each user's id as text. The first is padding."""
        return self.train.field2id_token[self.train.uid_field]

    @property
    def item_ids(self) -> np.ndarray:
        """Each item's id as text. The first is padding."""
        return self.train.field2id_token[self.train.iid_field]

    @property
    def is_sequential(self) -> bool:
        """Whether the model predicts a next item, and so gets one list for each held-out row."""
        return self.config["MODEL_TYPE"] == ModelType.SEQUENTIAL

    @cached_property
    def _training(self) -> Interactions:
        return Interactions.of_training(self.train)

    @cached_property
    def counts(self) -> csr_array:
        """Training interactions, users × items. They include the items that only appear inside a sequence."""
        users, items = self._training.users, self._training.items
        shape = (self.train.user_num, self.train.item_num)
        return csr_array((np.ones(len(users), dtype=np.float32), (users, items)), shape=shape)

    @cached_property
    def history(self) -> csr_array:
        """Each user's distinct training items."""
        return self.counts.sign()

    @cached_property
    def disliked(self) -> csr_array | None:
        """The training items that no row labels above 0; None where there are no labels."""
        if (liked := self._training.liked()) is None:
            return None
        users, items = self._training.users[liked], self._training.items[liked]
        return (self.history > pairs_matrix(users, items, self.history.shape)).astype(np.float32)

    def events(self) -> Events:
        """The liked training interactions. Where the files give sequences, a time is a place in them."""
        return self._training.events()

    def label_notes(self) -> list[str]:
        """A sentence for each held-out split that has rows with the label 0."""
        liked = {phase: Interactions.of_rows(part).liked() for phase, part in self.parts.items()}
        return [
            f"{np.count_nonzero(~rows):,} of {len(rows):,} {phase} rows have the "
            f"{self.config['LABEL_FIELD']} 0, and count as no hit."
            for phase, rows in liked.items()
            if rows is not None and not rows.all()
        ]

    @cached_property
    def digest(self) -> str:
        """A hash that changes with any id, and with any pair in any split."""
        digest = hashlib.sha256("\n".join([*self.user_ids, *self.item_ids]).encode())
        if getattr(self.train, "aliased_here", False):  # 0.1.0 trained on other sequences, with these pairs
            digest.update(b"aliased")
        for part in (self.train, *self.parts.values()):
            users, items = _users_and_items(part)
            digest.update(b"|" + np.sort(users * len(self.item_ids) + items).tobytes())
        return digest.hexdigest()

    @cached_property
    def valid(self) -> HeldOut:
        """The validation split."""
        return self._held_out("valid")

    @cached_property
    def test(self) -> HeldOut:
        """The test split."""
        return self._held_out("test")

    @cached_property
    def without_seen(self) -> dict[Phase, HeldOut]:
        """Both splits with each list's earlier items hidden, even where `repeatable` allows them."""
        if not self.config["repeatable"]:
            return {"valid": self.valid, "test": self.test}
        return {phase: self._held_out(phase, hide_seen=True) for phase in self.parts}

    @cached_property
    def validation_in_future(self) -> bool:
        """Whether each user's validation items came after their training items in time."""
        return self._split_by_time or self.events().precede(self._held_out_events("valid"))

    @cached_property
    def validation_in_history(self) -> bool:
        """Whether each user's validation items came between their training items and their test items."""
        if self._split_by_time:
            return True
        return self.validation_in_future and self._held_out_events("valid").precede(
            self._held_out_events("test")
        )

    @cached_property
    def histories(self) -> dict[Phase, Histories]:
        """For each list of both splits, the items that its user had liked when it was asked for."""
        if self.is_sequential:
            return {phase: self._sequences(phase, only_liked=True) for phase in self.parts}
        training = before_test = self.events()
        if self.validation_in_history:
            before_test = training.followed_by(self._held_out_events("valid"))
        return {
            "valid": Histories.of_users(training, self.train.user_num).take(self.valid.users),
            "test": Histories.of_users(before_test, self.train.user_num).take(self.test.users),
        }

    def protocol(self, phase: Phase, *, as_asked: bool = False, hide_seen: bool = False) -> str:
        """The split and the candidates of `phase`, in words.

        `as_asked` gives the settings' shares. `hide_seen` describes the lists of `without_seen`.
        """
        arguments = self.config["eval_args"]
        ((kind, setting),) = arguments["split"].items()
        order = "random" if arguments["order"] == "RO" else "time-ordered"
        if self.config["benchmark_filename"]:
            split = "split as given"
        elif kind == "LS":
            split = f"{order} leave-one-out"
        else:
            scope = "per-user" if kind == "RS" and arguments["group_by"] == "user" else "global"
            asked = 100 * np.array(setting) / sum(setting)
            sizes = np.array([len(part) for part in (self.train, *self.parts.values())])
            made = 100 * sizes / sizes.sum()
            asked_text, made_text = "/".join(f"{x:.3g}" for x in asked), "/".join(f"{x:.0f}" for x in made)
            if as_asked:
                split = f"{order} {scope} {asked_text} split"
            elif kind == "TS":  # it sorts by time whatever the order, and only its test part is cut globally
                split = f"time-ordered {made_text} split, with one date before all test rows"
            elif np.abs(made - asked).max() < _ROUNDED_SHARES:
                split = f"{order} {scope} {asked_text} split"
            else:  # a short history still gives one item to each held-out part
                split = f"{order} {scope} {asked_text} split ({made_text} of the rows)"
        mode = arguments["mode"][phase]
        drawn = "uniform" if mode.startswith("uni") else "popularity"
        ranked = "all items ranked" if mode == "full" else f"{mode[3:]} {drawn} negatives per held-out item"
        seen = ", seen items allowed" if self.config["repeatable"] and not hide_seen else ""
        return f"{split}, {ranked}{seen}{', VALIDATION split' if phase == 'valid' else ''}"

    @property
    def _split_by_time(self) -> bool:
        """Whether the settings alone show that the parts follow one another in time."""
        arguments = self.config["eval_args"]
        if self.config["benchmark_filename"]:
            return self.is_sequential
        return arguments["order"] == "TO"

    def _held_out_events(self, phase: Phase) -> Events:
        return Interactions.of_rows(self.parts[phase]).events()

    def _rows_with_lists(self, phase: Phase) -> np.ndarray | None:
        """A mask of the part's rows that are targets, or None if all are."""
        liked = Interactions.of_rows(self.parts[phase]).liked()
        return None if liked is None or liked.all() or self.every_row_is_a_hit else liked

    def _sequences(self, phase: Phase, only_liked: bool) -> Histories:
        """For a sequential model, the items before each list's target."""
        parts = [self.train, self.parts["valid"]]
        if phase == "test":
            parts.append(self.parts["test"])
        liked = [Interactions.of_rows(part).liked() if only_liked else None for part in parts]
        histories, rows = sequence_histories(parts, liked), self._rows_with_lists(phase)
        return histories if rows is None else histories.take(rows)

    def _held_out(self, phase: Phase, hide_seen: bool = False) -> HeldOut:
        """The split `phase` as arrays. With `hide_seen`, earlier items are hidden even if they may repeat."""
        part, liked = self.parts[phase], self._rows_with_lists(phase)
        if liked is not None:
            if phase == "test" and not liked.any():
                raise InputError(
                    f"Every test row has the {self.config['LABEL_FIELD']} 0, so no list could have a hit. "
                    "Give test rows that the users liked, or check LABEL_FIELD and threshold."
                )
            part = part.copy(take(part.inter_feat, np.flatnonzero(liked)))
        row_users, items = _users_and_items(part)
        if self.is_sequential:
            users, rows = row_users, np.arange(len(row_users))
        else:
            users, rows = np.unique(row_users, return_inverse=True)
        relevant = pairs_matrix(rows, items, (len(users), self.train.item_num))

        hidden = csr_array(relevant.shape, dtype=bool)
        if hide_seen and self.is_sequential:
            hidden = pairs_matrix(*self._sequences(phase, only_liked=False).pairs(), relevant.shape)
        elif hide_seen or not self.config["repeatable"]:
            seen = self.history.astype(bool)
            if phase == "test":
                seen = seen + pairs_matrix(*_users_and_items(self.parts["valid"]), seen.shape)
            hidden = seen[users]

        sampled = None
        if (mode := self.config["eval_args"]["mode"][phase]) != "full":
            odds = (
                self.counts.sum(axis=0, dtype=float) if mode.startswith("pop") else np.ones(relevant.shape[1])
            )
            odds[0] = 0
            rng = np.random.default_rng([self.config["seed"], ("valid", "test").index(phase)])
            wanted = np.minimum(int(mode[3:]) * np.diff(relevant.indptr).astype(np.int64), len(odds))
            sampled = draw_negatives(hidden + relevant, wanted, odds, rng) + (relevant > hidden)
        return HeldOut(phase, part, users, relevant, hidden, sampled)


def _users_and_items(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    return dataset.inter_feat[dataset.uid_field].numpy(), dataset.inter_feat[dataset.iid_field].numpy()
