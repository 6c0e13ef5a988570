"""How often an audit reports a miss as beyond noise when the system keeps its rule exactly.

python benchmarks/slice_alarms.py [--audits 1000]

In each world, every group's true share is at its bound on every day, which is the worst case. Users have
tastes of their own and return on several days, so their requests are not independent. The goal is an alarm in
at most 5% of the audits. "covered" is the share of the slices' 95% intervals that hold the true value, and
"found" is how often one day is reported on which the first group's share is moved by a third.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.core.slots import Slots
from recbole_fair.measures.resampling import FOLDS
from recbole_fair.measures.tallies import ListBlock, Tallies, TallyPlan
from recbole_fair.pipeline.slices import judge_slices
from recbole_fair.results.log import LogSlice

K = 10


@dataclass(frozen=True)
class World:
    """A system and its users.

    Attributes:
        name: What sets it apart.
        lists: How many lists a day has, on average.
        days: The number of slices.
        share: Each bounded group's true share, which is also its bound.
        groups: How many groups are bounded.
        is_floor: Whether the bound is a floor, and not a ceiling.
        alike: How like each other the users' tastes are. Near 0, a user sees one group or none of it.
        activity: The spread of the logarithm of the users' activity.
    """

    name: str
    lists: int = 1000
    days: int = 14
    share: float = 0.2
    groups: int = 1
    is_floor: bool = True
    alike: float = 3.0
    activity: float = 1.0


WORLDS = [
    World("a floor of 20%"),
    World("one slice", days=1),
    World("a ceiling of 20%", is_floor=False),
    World("20 lists a day", lists=20, days=30),
    World("4 lists a day", lists=4, days=30),
    World("a floor of 2% that few users make", share=0.02, alike=0.3),
    World("a ceiling of 2% that few users make", share=0.02, alike=0.3, is_floor=False),
    World("a few users make most requests", activity=2.5),
    World("200 ceilings", share=0.004, groups=200, alike=50, is_floor=False),
    World("200 floors", share=0.004, groups=200, alike=50),
]


def audited(world: World, rng: np.random.Generator, moved: float = 0) -> list[LogSlice]:
    """The slices of one simulated log, and last the whole of it. Item g is group g; the last is unbounded.

    On the first day, the first group's share is `moved` by that part of itself, away from its bound.
    """
    n_lists, n_users = world.lists * world.days, max(world.lists * world.days // 5, 2)
    means = np.append(np.full(world.groups, world.share), 1 - world.groups * world.share)
    tastes = rng.dirichlet(world.alike * means, n_users).cumsum(axis=1)
    activity = rng.lognormal(0, world.activity, n_users)
    users, days = rng.choice(n_users, n_lists, p=activity / activity.sum()), np.arange(n_lists) % world.days
    draws = rng.random((n_lists, K)) + users[:, None]
    items = np.searchsorted((tastes + np.arange(n_users)[:, None]).ravel(), draws) - users[:, None] * len(
        means
    )
    items = items.clip(0, world.groups)
    changed = (days == 0)[:, None] & (
        rng.random(items.shape) < (moved if world.is_floor else moved * world.share / (1 - world.share))
    )
    items[changed & (items == 0 if world.is_floor else True)] = world.groups if world.is_floor else 0

    groups = Grouping.numbered(Membership.from_labels(np.arange(len(means)), len(means)))
    low, high = np.zeros(len(means)), np.ones(len(means))
    (low if world.is_floor else high)[:-1] = world.share
    plan = TallyPlan(rank_weights(K), False, groups, [Rule("rule", groups, low, high)], ["day"], [])
    by_day = Grouping.numbered(Membership.from_labels(days, world.days))
    tallies = Tallies(plan)
    tallies.add(ListBlock(Slots.of(items), rng.integers(FOLDS, size=n_users)[users], [by_day], users), plan)
    return [*judge_slices(tallies, plan, ["day"], False), *judge_slices(tallies, plan, [], False)]


def rates(world: World, n_audits: int) -> tuple[float, float]:
    """The share of `n_audits` with a false alarm, and that of all their intervals which hold the truth."""
    rng = np.random.default_rng(0)
    audits = [[one.rules[0] for one in audited(world, rng)] for _ in range(n_audits)]
    alarms = np.mean([any(rule.beyond_noise for rule in rules) for rules in audits])
    return alarms, np.mean([rule.low <= world.share <= rule.high for rules in audits for rule in rules])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=1000)
    n_audits, rng = parser.parse_args().audits, np.random.default_rng(1)
    print(f"{'world':40}{'alarms':>8}{'covered':>9}{'found':>7}")
    for world in WORLDS:
        alarms, covered = rates(world, n_audits)
        found = np.mean(
            [audited(world, rng, 1 / 3)[0].rules[0].beyond_noise > 0 for _ in range(n_audits // 10)]
        )
        print(f"{world.name:40}{alarms:8.1%}{covered:9.1%}{found:7.0%}", flush=True)


if __name__ == "__main__":
    main()
