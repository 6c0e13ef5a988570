"""Simulated shops whose true chance of a click is known, and the logs that they leave."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

K, N_ITEMS = 10, 45
INDIE = np.arange(N_ITEMS) < N_ITEMS // 3
FALLING = 1 / np.log2(np.arange(2, K + 2))
NOT_FALLING = np.array([0.6, 1.0, 0.9, 0.4, 0.3, 0.7, 0.6, 0.3, 0.3, 0.6])


def _exponential(appeal: np.ndarray) -> np.ndarray:
    return 0.08 * np.exp(0.6 * appeal)


@dataclass(frozen=True)
class World:
    """How people click, and how the system scores and logs.

    Attributes:
        chance: From an item's true appeal to its chance of a click at a rank that gets all the attention.
        attention: (K,) each rank's.
        underrated: How much more appeal the indie items have than their scores say.
        hidden: The spread of the appeal that the scores know nothing of: half is the item's, half the pair's.
        stops: The chance that a user leaves after a click.
        scores: What the system makes of the appeal that it knows.
        explores: Whether the log shows random items, with their propensity, and not the best-scored.
    """

    chance: Callable[[np.ndarray], np.ndarray] = _exponential
    attention: tuple[float, ...] = tuple(FALLING)
    underrated: float = 0.0
    hidden: float = 0.0
    stops: float = 0.0
    scores: Callable[[np.ndarray, np.random.Generator], np.ndarray] = lambda known, random: known
    explores: bool = False


def _scaled_by_user(known: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shape = len(known), 1
    return known * random.lognormal(0, 0.7, shape) + random.normal(0, 2, shape)


def _saturating(appeal: np.ndarray) -> np.ndarray:
    return 0.3 / (1 + np.exp(1 - 1.5 * appeal))


WORLDS = {
    "rank alone": World(chance=lambda appeal: np.full(appeal.shape, 0.17)),
    "rank and score": World(),
    "an underrated group": World(underrated=0.8),
    "attention that is not falling": World(attention=tuple(NOT_FALLING)),
    "clicks that saturate in the score": World(chance=_saturating),
    "clicks that stop rising at a cap": World(chance=lambda appeal: np.minimum(0.1 * np.exp(appeal), 0.25)),
    "a chance that is linear in the score": World(chance=lambda appeal: (0.05 + 0.09 * appeal).clip(0.005)),
    "users who leave after a click": World(stops=1.0),
    "scores whose scale differs by user": World(scores=_scaled_by_user),
    "scores that are probabilities": World(scores=lambda known, random: 1 / (1 + np.exp(2 - 2 * known))),
    "appeal that the scores miss": World(hidden=0.5),
    "all four hard cases at once": World(_saturating, tuple(NOT_FALLING), 0.8, scores=_scaled_by_user),
    "random lists with propensities": World(chance=_saturating, explores=True),
    "scores that are only ranks": World(scores=lambda known, random: known.argsort().argsort() * 1.0),
}


class Shop:
    """One draw of a `World` with `n_users` users, each of whom has one list in the log.

    Attributes:
        scores: (users, items), the system's.
        chances: (users, items), the true chance of a click at a rank that gets all the attention.
        shown: (users, K), the logged lists.
        clicks: (users, K), theirs.
    """

    def __init__(self, world: World, n_users: int, seed: int | list[int]) -> None:
        random = np.random.default_rng(seed)
        known = random.normal(size=(n_users, N_ITEMS)) - 1.3 * INDIE
        hidden = random.normal(size=known.shape) + random.normal(size=N_ITEMS)
        self.world, self.scores = world, world.scores(known, random)
        self.chances = world.chance(known + world.underrated * INDIE + world.hidden * hidden / 2**0.5)
        order = random.random(known.shape) if world.explores else -self.scores
        self.shown = np.argsort(order, axis=1)[:, :K]
        self.clicks = random.random(self.shown.shape) < self._at_ranks(self.shown)
        leaves = self.clicks & (random.random(self.shown.shape) < world.stops)
        self.clicks &= leaves.cumsum(axis=1) - leaves == 0

    def true_clicks(self, lists: np.ndarray) -> float:
        """The clicks per list that `lists` (users, K) get in the long run."""
        chances = self._at_ranks(lists)
        stays = np.cumprod(1 - self.world.stops * chances, axis=1)
        return float((chances[:, 0] + (chances[:, 1:] * stays[:, :-1]).sum(axis=1)).mean())

    def tables(self) -> dict[str, pd.DataFrame]:
        """The arguments `scores`, `items` and `log` of `rf.compare`."""
        users, items = np.indices(self.scores.shape).reshape(2, -1)
        logged, ranks = np.indices(self.shown.shape).reshape(2, -1)
        log = pd.DataFrame({"user_id": logged, "item_id": self.shown.ravel(), "rank": ranks + 1})
        log["click"] = self.clicks.ravel().astype(int)
        if self.world.explores:
            log["propensity"] = 1 / N_ITEMS
        return {
            "scores": pd.DataFrame({"user_id": users, "item_id": items, "score": self.scores.ravel()}),
            "items": pd.DataFrame({"item_id": range(N_ITEMS), "group": np.where(INDIE, "indie", "major")}),
            "log": log,
        }

    def matrix(self, lists: pd.DataFrame) -> np.ndarray:
        """(users, K): the items of `lists`, as `Results.lists` gives them."""
        matrix = np.empty_like(self.shown)
        matrix[lists["user_id"].astype(int), lists["rank"] - 1] = lists["item_id"].astype(int)
        return matrix

    def _at_ranks(self, lists: np.ndarray) -> np.ndarray:
        return np.minimum(np.take_along_axis(self.chances, lists, axis=1) * self.world.attention, 1)
