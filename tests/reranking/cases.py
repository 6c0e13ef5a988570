"""Seeded inputs for `rerank`."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.core.scores import Batch, DenseScores, Scores
from recbole_fair.reranking.api import rerank
from recbole_fair.reranking.building import ScoredSplit, build_problem
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import solve

BUMPY = (0.3, 1, 0.2, 0.9, 0.5, 0.1, 0.7, 0.15, 0.4, 0.6)  # measured attention need not fall with the rank


@dataclass
class Case:
    scores: np.ndarray
    member: np.ndarray  # items × groups, 0 or 1
    history: np.ndarray
    target: np.ndarray

    @property
    def split(self):
        return self.member / self.member.sum(axis=1, keepdims=True)

    def rerank(self, method, k=10, **options):
        return rerank(self.scores, self.member, self.history, self.target, method, k, **options)

    def policy(self, k=10, weighting="log"):
        groups = Grouping.numbered(Membership.from_pairs(*np.nonzero(self.member), *self.member.shape))
        if isinstance(self.target, Bounds):
            target = Rule("target", groups, self.target.low, self.target.high)
        else:
            target = None if self.target is None else Rule.of_shares("target", groups, self.target)
        return Policy(groups, rank_weights(k, weighting)).with_target(target)

    def scored(self, scores=None, relevant=None, **audience):
        """`scores` is a source to use in place of the matrix, and `audience` holds `Audience`'s fields."""
        totals = self.history.sum(axis=1, keepdims=True)
        history = self.history / np.where(totals > 0, totals, 1)
        return ScoredSplit(
            scores or DenseScores(self.scores), Audience(history, **audience), relevant=relevant
        )

    def problem(self, method, k=10, *, split=None, validation=None, **options):
        """What `method` would be given."""
        reranker = rerankers[method]
        settings = reranker.options(**options)
        return build_problem(reranker, settings, self.policy(k), split or self.scored(), validation)

    def solve(self, method, k=10, *, split=None, validation=None, **options):
        """`rerank` by the way that runs take."""
        settings = rerankers[method].options(**options)
        return solve(method, settings, self.policy(k), split or self.scored(), validation)


@dataclass
class Batched(Scores):
    """A matrix a few rows at a time, as a model gives it. It counts the passes."""

    matrix: np.ndarray
    size: int
    items: np.ndarray | None = None
    passes: int = 0

    def __iter__(self):
        self.passes += 1
        for rows in np.array_split(np.arange(len(self.matrix)), -(-len(self.matrix) // self.size)):
            yield Batch(rows, self.matrix[rows], None if self.items is None else self.items[rows])


def user_groups(advantaged):
    """For `Audience.groupings`."""
    return (replace(Grouping.numbered(Membership.from_labels(advantaged, 2)), advantaged=1),)


def make_case(seed=0, users=40, items=60, groups=2, *, overlapping=False, awkward=False, skew=0.7):
    """The model favours group 0. An `awkward` case has ties, short rows and users without a history."""
    rng = np.random.default_rng(seed)
    member = np.eye(groups)[rng.permutation(items) % groups]
    if overlapping:
        member[np.arange(items), rng.integers(groups, size=items)] = 1
    scores = rng.normal(size=(users, items)) + skew * member[:, 0]
    counts = np.array([rng.multinomial(6, shares) for shares in rng.dirichlet(np.ones(groups), users)])
    history = counts / 6
    if awkward:
        scores = scores.round(1)
        scores[rng.random(scores.shape) < 0.3] = -np.inf
        scores[1], scores[2, 3:], history[3::7] = -np.inf, -np.inf, 0
    return Case(scores, member, history, np.full(groups, 1 / groups))
