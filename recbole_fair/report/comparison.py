"""The statistics of one block: means, intervals and corrected paired tests."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from recbole_fair.measures import significance
from recbole_fair.report import users
from recbole_fair.report.blocks import Block, Entry, best_of
from recbole_fair.report.columns import Column

Seeds = dict[int, users.UserValues]


@dataclass(eq=False)
class PairedTest:
    other: Entry
    difference: significance.Difference
    seeds: int
    seeds_agreeing: int  # in which the difference has the sign of its mean
    adjusted_p: float = 1.0

    @property
    def sign(self) -> int:
        """1 if significantly larger than `other`, -1 if significantly smaller, else 0."""
        significant = self.adjusted_p <= significance.FALSE_DISCOVERY_RATE
        return int(np.sign(self.difference.mean)) if significant else 0


@dataclass(eq=False)
class Estimate:
    mean: float
    seed_margin: float
    user_margin: float
    best: bool
    against_base: PairedTest | None
    against_baseline: PairedTest | None

    @property
    def tests(self) -> dict[str, PairedTest]:
        both = {"base": self.against_base, "best baseline": self.against_baseline}
        return {role: test for role, test in both.items() if test}


@dataclass(eq=False)
class Comparison:
    block: Block
    estimates: dict[tuple[Entry, Column], Estimate] = field(default_factory=dict)
    kl_distributions: dict[Entry, np.ndarray] = field(default_factory=dict)
    activity_edges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    accuracy_by_activity: dict[Entry, np.ndarray] = field(default_factory=dict)

    @property
    def tests(self) -> list[PairedTest]:
        """The family that is corrected together. A test counts once where the base is the best baseline."""
        return list(dict.fromkeys(t for estimate in self.estimates.values() for t in estimate.tests.values()))


def compare(block: Block, folder: Path) -> Comparison:
    """Reads each per-user file once, and keeps in memory only those that others are tested against."""
    baselines = {entry: block.baselines(entry) for entry in block.entries}
    rivals = {(e, column): best_of(baselines[e], column) for e in block.entries for column in block.columns}
    winners = {column: block.winners(column) for column in block.columns}
    reader = users.UserReader(folder, block)
    kept = {entry: reader.read(entry) for entry in dict.fromkeys([block.base, *rivals.values()]) if entry}

    comparison = Comparison(block)
    for entry in block.entries:
        seeds = kept.get(entry) or reader.read(entry)
        for column in block.columns:
            rival = rivals[entry, column]
            others = {other for other in (block.base, rival) if other and other is not entry}
            tests: dict[Entry | None, PairedTest | None] = {
                other: _test(seeds, other, kept[other], column) for other in others if column.direction
            }
            sample = significance.by_user(
                [seed.of(column) for seed in seeds.values()], [seed.users for seed in seeds.values()]
            )
            comparison.estimates[entry, column] = Estimate(
                mean=entry.mean(column),
                seed_margin=significance.margin(entry.values(column)),
                user_margin=significance.margin(sample),
                best=entry in winners[column],
                against_base=tests.get(block.base),
                against_baseline=tests.get(rival),
            )
        _add_distributions(comparison, entry, list(seeds.values()))

    family = comparison.tests
    for test, p in zip(family, significance.adjust([test.difference.p for test in family]), strict=True):
        test.adjusted_p = p
    return comparison


def _test(ours: Seeds, other: Entry, theirs: Seeds, column: Column) -> PairedTest | None:
    shared = [seed for seed in ours if seed in theirs]
    differences = [ours[seed].of(column) - theirs[seed].of(column) for seed in shared]
    found = significance.paired_test(significance.by_user(differences, [ours[seed].users for seed in shared]))
    if found is None:
        return None
    agreeing = sum(np.sign(np.nansum(seed)) == np.sign(found.mean) for seed in differences)
    return PairedTest(other, found, len(shared), int(agreeing))


def _add_distributions(comparison: Comparison, entry: Entry, seeds: list[users.UserValues]) -> None:
    block = comparison.block
    if (kl := block.column("c_kl")) and (shares := users.kl_distribution(seeds, kl)) is not None:
        comparison.kl_distributions[entry] = shares
    if block.accuracy:
        if not len(comparison.activity_edges):
            comparison.activity_edges = users.activity_edges(seeds)
        means = users.mean_by_activity(seeds, block.accuracy, comparison.activity_edges)
        if not np.isnan(means).all():
            comparison.accuracy_by_activity[entry] = means
