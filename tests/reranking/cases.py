"""Seeded inputs for `rerank`."""

from dataclasses import dataclass

import numpy as np

from recbole_fair.reranking.api import rerank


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
