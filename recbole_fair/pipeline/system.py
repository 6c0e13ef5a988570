"""What a source gives the pipeline: a RecBole model, a table of scores, or lists that were served."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Scores
from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.costing import ClickCosting
from recbole_fair.measures.clicks.log import ClickLog
from recbole_fair.rescoring.rescorer import ValidationLists


@dataclass(frozen=True, eq=False)
class Split:
    """The lists to make or to measure, one row each. It has `scores`, or else `served` lists."""

    users: np.ndarray  # each row's user
    relevant: csr_array | None = None  # rows × items, and further columns for held-out ids that are no item
    scores: Scores | None = None
    served: Slots | None = None
    arrival: np.ndarray | None = None  # the order in which users come, if not that of the rows
    request_ids: Any = None  # one for each row but the unscored, if the served lists have ids
    protocol: str = ""  # the split and the candidates, in words
    gains: csr_array | None = None  # like `relevant`: what each hit earns in NDCG, if that is not always 1
    counted: np.ndarray | None = None  # a mask of rows that count in accuracy even with nothing to find
    n_unscored: int = 0  # so many last rows are users who got no list: they are measured, and never reranked
    exposure_per_row: bool = False  # served lists are not scaled to count once each
    guests: np.ndarray | None = None  # for each served list but the unscored, whether it has no user
    segments: Mapping[str, Grouping] = field(default_factory=dict)  # those lists, by a column such as "day"
    log: ClickLog | None = None  # beside scores: lists that were served, with their clicks
    clicks: ClickCosting | None = None  # what was fitted on that log
    # These three are set only where a rescorer will read them.
    histories: Histories | None = None  # each scored row's history at the time of its list
    hidden: csr_array | None = None  # scored rows × items: what may not be shown
    in_future: bool = False  # the held-out items came after the training items in time

    @property
    def n_relevant(self) -> np.ndarray:
        return np.zeros(len(self.users), int) if self.relevant is None else np.diff(self.relevant.indptr)

    @property
    def judged(self) -> np.ndarray:
        """A mask of the rows that count in accuracy."""
        return self.n_relevant > 0 if self.counted is None else self.counted | (self.n_relevant > 0)

    def for_rescorer(self) -> ValidationLists:
        """This split, which is for validation, as a rescorer is given it."""
        assert self.scores is not None and self.relevant is not None and self.histories is not None
        return ValidationLists(
            self.scores, self.users, self.relevant, self.histories, self.hidden, self.in_future
        )

    def with_unlisted(self, users: np.ndarray) -> Self:
        """This split, which has no labels yet, followed by an empty row for each of the `users`."""
        if not len(users):
            return self
        later = np.arange(len(self.users), len(self.users) + len(users))
        return replace(
            self,
            users=np.append(self.users, users),
            served=None if self.served is None else self.served.with_empty_lists(len(users)),
            arrival=None if self.arrival is None else np.append(self.arrival, later),
            n_unscored=len(users),
        )


@dataclass(frozen=True, eq=False)
class System:
    model: str
    dataset: str
    reported: Split
    validation: Split | None = None
    seed: int = 0
    train: str = "base"
    swept: dict[str, Any] = field(default_factory=dict)  # the training options that set its rows apart
    about: dict[str, Any] = field(default_factory=dict)  # further fields of its rows, such as `checkpoint`
    own_metrics: dict[str, float] = field(default_factory=dict)  # of its whole ranking, so of no changed list
    # Saved prices keep these three, so that a server reads scores and items, and hides items, as the run did.
    lowest_is_best: bool = False  # its scores were distances, and have been negated
    keep_seen: bool = False  # its lists may show items of the user's history
    separators: Mapping[str, str] = field(default_factory=dict)  # between a cell's values, by item column

    @property
    def identity(self) -> dict[str, Any]:
        return {"model": self.model, "dataset": self.dataset, "seed": self.seed, "train": self.train}
