"""Pairs, clusters and borrowed samples: computed once for an input, and saved for people to read."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.users_and_items import Events
from recbole_fair.files.writing.safely import replacing
from recbole_fair.files.writing.tables import write_table
from recbole_fair.plugin.code_digest import TRAINING_SOURCE_HASH
from recbole_fair.plugin.ranks import from_first, rank
from recbole_fair.plugin.training.methods import TrainingContext
from recbole_fair.registry import Options
from recbole_fair.sharing import (
    BorrowingOptions,
    Matching,
    TransportOptions,
    borrow_samples,
    check_clustering,
    check_pairing,
    cluster_users,
    pair_users,
    shared_samples,
)

FORMAT = 1
logger = logging.getLogger("recbole_fair")

Arrays = dict[str, np.ndarray]
OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(eq=False)
class Planner:
    """Decides who shares what, through `recbole_fair.sharing`, and answers in RecBole's numbering.

    Attributes:
        context: The training data. Its padding is taken off, since `sharing` knows none.
        files: The readable file of each plan that was made so far, by kind.
    """

    context: TrainingContext
    files: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.history = csr_array(self.context.liked[1:, 1:]).sorted_indices()
        self.disliked = csr_array((self.context.history - self.context.liked)[1:, 1:]).sorted_indices()
        self.advantaged = self.context.advantaged[1:]
        self.user_ids = np.asarray(self.context.user_ids, dtype=object)[1:]
        self.item_ids = np.asarray(self.context.item_ids, dtype=object)[1:]

    def shared(self, options: TransportOptions, weight: float) -> csr_array:
        """Users × items: the items of each user's partner, paired by `options`, each with this `weight`."""
        pairs = self._matching("pairs", "partner_id", pair_users, options)
        return self._padded(self._entries(shared_samples(self.history, pairs, weight, self.disliked)))

    def centres(self, options: TransportOptions) -> np.ndarray:
        """Each user's centre under `options`, of shape (users,). 0 means none."""
        clusters = self._matching("clusters", "centre_id", cluster_users, options)
        centres = np.zeros(len(self.context.advantaged), dtype=np.int64)
        centres[clusters.users + 1] = clusters.partners + 1
        return centres

    def borrowed(self, options: BorrowingOptions) -> csr_array:
        """Users × items: the weights of the samples that each user borrows."""
        options = _only(BorrowingOptions, options)

        def table(plan: Arrays) -> Arrays:
            users, items = self.user_ids[plan["users"]], self.item_ids[plan["items"]]
            return {"user_id": users, "item_id": items, "weight": plan["weights"]}

        def compute() -> Arrays:
            loans = borrow_samples(self.history, self.advantaged, options, self.disliked, events)
            return self._entries(loans)

        events = self._timed_events()
        further = [] if events is None else list(vars(events).values())
        return self._padded(self._plan("borrowed", options, compute, table, further))

    def _timed_events(self) -> Events | None:
        """The liked interactions without padding and in a fixed order, if they have times."""
        events = self.context.events() if self.context.events else None
        if events is None or events.times is None:
            return None
        return Events(events.users - 1, events.items - 1, events.times)

    def _matching(
        self, kind: str, partner_column: str, match: Callable[..., Matching], options: TransportOptions
    ) -> Matching:
        """Each user's partner by `match`, from a stored plan if there is one."""
        options = _only(TransportOptions, options)

        def table(plan: Arrays) -> Arrays:
            users, partners = self.user_ids[plan["users"]], self.user_ids[plan["partners"]]
            return {"user_id": users, partner_column: partners, "similarity": plan["similarity"]}

        plan = self._plan(kind, options, lambda: vars(match(self.history, self.advantaged, options)), table)
        route = "the best possible" if plan["exact"] else "approximate"
        logger.info("%s: mean similarity %.4f (%s)", kind, plan["similarity"].mean(), route)
        return Matching(plan["users"], plan["partners"], plan["similarity"], bool(plan["exact"]))

    def _plan(
        self,
        kind: str,
        options: Options,
        compute: Callable[[], Arrays],
        table: Callable[[Arrays], Arrays],
        further: Sequence[np.ndarray] = (),
    ) -> Arrays:
        """Rank 0 loads or computes the plan, and hands it to the others.

        `table` makes its readable form. `further` are inputs, beside the history, on which it depends.
        """
        if self.context.plan_folder is None:
            return from_first(compute() if rank() == 0 else {})
        readable = Path(self.context.plan_folder, f"{kind}-{self._digest(options, further)}.csv")
        self.files[kind] = readable
        stored = readable.with_suffix(".npz")
        if rank() > 0:
            return from_first({})
        if (plan := _read(stored)) is None:
            plan = compute()
            with replacing(stored) as partial:
                np.savez(partial, **plan)  # type: ignore[arg-type]
        if not readable.exists():
            for note in write_table(readable, table(plan)):
                logger.warning(note)
        return from_first(plan)

    def _digest(self, options: Options, further: Sequence[np.ndarray]) -> str:
        """A hash of all that a plan depends on."""
        described = (FORMAT, TRAINING_SOURCE_HASH, options.model_dump(), self.history.shape)
        digest = hashlib.sha256(repr((described, self.user_ids.tolist(), self.item_ids.tolist())).encode())
        liked, disliked = self.history, self.disliked
        for values in (liked.indptr, liked.indices, disliked.indptr, disliked.indices, self.advantaged):
            digest.update(values.astype(np.int64).data)
        for values in further:
            digest.update(values.tobytes())
        return digest.hexdigest()[:16]

    @staticmethod
    def _entries(weights: csr_array) -> Arrays:
        entries = csr_array(weights).sorted_indices().tocoo()
        return {"users": entries.row, "items": entries.col, "weights": entries.data}

    def _padded(self, entries: Arrays) -> csr_array:
        """A plan's entries as users × items, in RecBole's numbering."""
        places = (entries["users"] + 1, entries["items"] + 1)
        return csr_array((entries["weights"], places), shape=self.context.history.shape)


def _read(path: Path) -> Arrays | None:
    """A stored plan, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except FileNotFoundError:
        return None
    except Exception:  # each layer of the format has errors of its own
        logger.warning("%s is damaged, so the plan is made again.", path)
        return None


def check_pairs(options: TransportOptions, context: TrainingContext) -> None:
    """Refuse, before any training, `options` with which the users of `context` cannot be paired."""
    check_pairing(context.liked[1:, 1:], context.advantaged[1:], options)


def check_centres(options: TransportOptions, context: TrainingContext) -> None:
    """Refuse, before any training, `options` with which the users of `context` cannot be clustered."""
    check_clustering(context.liked[1:, 1:], context.advantaged[1:], options)


def _only(kind: type[OptionsT], options: Options) -> OptionsT:
    """The options that decide a plan, so that a sweep over the others shares it."""
    return kind(**{name: getattr(options, name) for name in kind.model_fields})
