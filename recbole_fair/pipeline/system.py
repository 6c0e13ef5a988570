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
    """The lists to make or to measure, one row each. It has `scores`, or else `served` lists.

    `histories`, `hidden` and `in_future` are set only where a rescorer will read them.

    Attributes:
        users: (rows,) each row's user.
        relevant: rows × items: the held-out items. Further columns stand for held-out ids that are no item.
        scores: the scores to make lists from.
        served: the lists that were served.
        arrival: (rows,) the order in which users come, if it is not that of the rows.
        request_ids: an id for each row but the unscored, if the served lists have ids.
        protocol: the split and the candidates, in words.
        gains: like `relevant`: what each hit earns in NDCG, if that is not always 1.
        counted: (rows,) a mask of the rows that count in accuracy even with nothing to find.
        n_unscored: so many last rows are users who got no list. They are measured, and never reranked.
        exposure_per_row: whether served lists count as they are, and are not scaled to count once each.
        guests: for each served list but the unscored, whether it has no user.
        segments: the groups of the lists in each column such as "day".
        log: beside scores, the lists that were served, with their clicks.
        clicks: what was fitted on that log.
        histories: each scored row's history at the time of its list.
        hidden: scored rows × items: what may not be shown.
        in_future: whether the held-out items came after the training items in time.
    """

    users: np.ndarray
    relevant: csr_array | None = None
    scores: Scores | None = None
    served: Slots | None = None
    arrival: np.ndarray | None = None
    request_ids: Any = None
    protocol: str = ""
    gains: csr_array | None = None
    counted: np.ndarray | None = None
    n_unscored: int = 0
    exposure_per_row: bool = False
    guests: np.ndarray | None = None
    segments: Mapping[str, Grouping] = field(default_factory=dict)
    log: ClickLog | None = None
    clicks: ClickCosting | None = None
    histories: Histories | None = None
    hidden: csr_array | None = None
    in_future: bool = False

    @property
    def n_relevant(self) -> np.ndarray:
        """(rows,): the number of held-out items of each."""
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
    """One recommender on one data set: what a trained model, a table of scores or a log is to the pipeline.

    Attributes:
        model: the model's name, or that of the file.
        dataset: the data set's name.
        reported: the split that the results are about.
        validation: the split on which methods are fitted and settings are chosen, if there is one.
        seed: the random seed.
        train: the training method.
        swept: the training options that set its rows apart.
        about: further fields of its rows, such as `checkpoint`.
        own_metrics: metrics of its whole ranking, which no changed list has.
        lowest_is_best: whether its scores were distances, and have been negated.
        keep_seen: whether its lists may show items of the user's history. Saved prices keep this.
        separators: by item column, the text between a cell's values. Saved prices keep this too.
    """

    model: str
    dataset: str
    reported: Split
    validation: Split | None = None
    seed: int = 0
    train: str = "base"
    swept: dict[str, Any] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    own_metrics: dict[str, float] = field(default_factory=dict)
    lowest_is_best: bool = False
    keep_seen: bool = False
    separators: Mapping[str, str] = field(default_factory=dict)

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of a row that say whose row it is."""
        return {"model": self.model, "dataset": self.dataset, "seed": self.seed, "train": self.train}
