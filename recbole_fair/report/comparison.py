"""The statistics of one block: means, intervals and corrected tests."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from recbole_fair.measures import significance
from recbole_fair.measures.significance import Difference
from recbole_fair.report import per_user
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry, best_of, mean_of
from recbole_fair.report.per_user import Seeds
from recbole_fair.report.shares import Shares, main_shares, rule_shares
from recbole_fair.report.user_gaps import Breakdown, GapTester


@dataclass(eq=False)
class PairedTest:
    other: Entry
    difference: Difference
    by_seed: list[float]  # the differences between the stored values, which a mark must not contradict

    @property
    def seeds_agreeing(self) -> int:
        return significance.agreeing(self.by_seed, self.difference.mean)

    @property
    def sign(self) -> int:
        """1 if significantly larger than `other`, -1 if significantly smaller, else 0."""
        return self.difference.sign if 2 * self.seeds_agreeing > len(self.by_seed) else 0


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
    """A block, with all that the rows' files tell of it."""

    block: ResultBlock
    breakdowns: list[Breakdown]  # the leading metric first
    exposure: Shares | None
    rule_shares: list[Shares]
    estimates: dict[tuple[Entry, ResultColumn], Estimate] = field(default_factory=dict)
    kl_distributions: dict[Entry, np.ndarray] = field(default_factory=dict)
    activity_edges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    accuracy_by_activity: dict[Entry, np.ndarray] = field(default_factory=dict)

    @property
    def leading(self) -> list[Breakdown]:
        """Each grouping under the metric that users are first compared by."""
        return [one for one in self.breakdowns if one.column is self.breakdowns[0].column]

    def main_breakdown(self, column: ResultColumn) -> Breakdown | None:
        wanted = self.block.main_grouping, column.per_user_key
        return next((b for b in self.breakdowns if (b.grouping, b.column.per_user_key) == wanted), None)

    @property
    def tests(self) -> list[Difference]:
        """Those of means, which are one family. One counts once where the base is the best baseline."""
        found = (estimate for (_, column), estimate in self.estimates.items() if not column.is_gap)
        return list(dict.fromkeys(test.difference for one in found for test in one.tests.values()))


def compare(block: ResultBlock, folder: Path) -> Comparison:
    """Reads each per-user file once, and keeps in memory only those that others are tested against."""
    baselines = {entry: block.baselines(entry) for entry in block.entries}
    rivals = {(e, column): best_of(baselines[e], column) for e in block.entries for column in block.columns}
    winners = {column: block.winners(column) for column in block.columns}
    reader = per_user.UserReader(folder, block)
    kept = {entry: reader.read(entry) for entry in dict.fromkeys([block.base, *rivals.values()]) if entry}
    tester = GapTester(block, kept)
    breakdowns = [Breakdown(*grouping, c) for c in block.user_metrics for grouping in block.groupings.items()]
    comparison = Comparison(block, breakdowns, main_shares(block), rule_shares(block, folder))

    for entry in block.entries:
        seeds = kept.get(entry) or reader.read(entry)
        tester.turn_to(entry, seeds)
        for breakdown in comparison.breakdowns:
            tester.add(breakdown, entry)
        for column in block.columns:
            rival = rivals[entry, column]
            others = [
                o for o in dict.fromkeys([block.base, rival]) if o and o is not entry and column.direction
            ]
            if not column.is_gap:
                margin = _user_margin(seeds, column)
                found = {other: _paired(seeds, kept[other], column) for other in others}
            elif (main := comparison.main_breakdown(column)) and (standing := main.standings.get(entry)):
                own = standing.gap if column.facet == "uof" else standing.xi_uof
                margin = own.margin if own else np.nan
                found = {other: tester.change(main, column, entry, other) for other in others}
            else:
                margin, found = np.nan, {}
            tests: dict[Entry | None, PairedTest] = {
                other: PairedTest(other, difference, differences_by_seed(entry, other, column))
                for other, difference in found.items()
                if difference
            }
            comparison.estimates[entry, column] = Estimate(
                mean=entry.mean(column),
                seed_margin=significance.margin(entry.values(column)),
                user_margin=margin,
                best=entry in winners[column],
                against_base=tests.get(block.base),
                against_baseline=tests.get(rival),
            )
        _add_distributions(comparison, entry, list(seeds.values()))
    comparison.breakdowns = [breakdown for breakdown in comparison.breakdowns if breakdown.standings]
    _correct(comparison)
    return comparison


def _user_margin(seeds: Seeds, column: ResultColumn) -> float:
    files = [file for file in seeds.values() if column.per_user_key in file.metrics]
    sample = significance.by_user([file.of(column) for file in files], [file.owners.users for file in files])
    return significance.margin(sample)


def _paired(ours: Seeds, theirs: Seeds, column: ResultColumn) -> Difference | None:
    shared = [seed for seed in ours if seed in theirs and column.per_user_key in ours[seed].metrics]
    differences = [ours[seed].of(column) - theirs[seed].of(column) for seed in shared]
    sample = significance.by_user(differences, [ours[seed].owners.users for seed in shared])
    by_seed = [float(np.nanmean(seed)) for seed in differences if not np.isnan(seed).all()]
    return significance.paired_test(sample, by_seed)


def differences_by_seed(entry: Entry, other: Entry, column: ResultColumn) -> list[float]:
    ours, theirs = (
        np.array([mean_of([one.rows[seed].metrics.get(column.key)]) for seed in entry.seeds_with(other)])
        for one in (entry, other)
    )
    return (ours - theirs)[~np.isnan(ours - theirs)].tolist()


def _correct(comparison: Comparison) -> None:
    """Beside the means, each breakdown has two families: its gaps, and the changes of its single groups."""
    significance.correct(comparison.tests)
    for breakdown in comparison.breakdowns:
        standings = breakdown.standings
        gaps = [test for s in standings.values() for test in (s.gap, s.gap_change, s.xi_uof) if test]
        significance.correct(change for s in standings.values() for change in s.changes.values())
        for (entry, column), estimate in comparison.estimates.items():
            if entry not in standings or comparison.main_breakdown(column) is not breakdown:
                continue
            if column.is_gap:
                gaps += [test.difference for test in estimate.tests.values()]
            elif column.facet and estimate.against_base:  # so that the two tables cannot disagree
                standings[entry].changes[int(column.facet == "dis")] = estimate.against_base.difference
        significance.correct(gaps)


def activity_metric(block: ResultBlock) -> ResultColumn | None:
    return next(filter(None, (block.facet(column, "") for column in block.user_metrics)), block.accuracy)


def _add_distributions(comparison: Comparison, entry: Entry, seeds: list[per_user.UserValues]) -> None:
    block = comparison.block
    if (kl := block.column("c_kl")) and (shares := per_user.kl_distribution(seeds, kl)) is not None:
        comparison.kl_distributions[entry] = shares
    if accuracy := activity_metric(block):
        if not len(comparison.activity_edges):
            comparison.activity_edges = per_user.activity_edges(seeds)
        means = per_user.mean_by_activity(seeds, accuracy, comparison.activity_edges)
        if np.count_nonzero(~np.isnan(means)) > 1:
            comparison.accuracy_by_activity[entry] = means
