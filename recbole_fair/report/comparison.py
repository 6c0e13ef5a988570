"""The statistics of one block: means, intervals and corrected tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from recbole_fair.core.verdicts import RuleResult
from recbole_fair.measures import resampling, significance
from recbole_fair.measures.significance import Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.click_costs import click_difference
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry, best_of, mean_of
from recbole_fair.report.per_user import Seeds, UserReader, shared_seeds, values_of
from recbole_fair.report.rule_costs import DearestRule, RuleCost, tested_costs
from recbole_fair.report.shares import Shares, main_shares, rule_shares
from recbole_fair.report.user_gaps import Breakdown, GapTester
from recbole_fair.report.who_pays import GroupChange, GroupChanges, HistoryBins
from recbole_fair.results import Row

# Per-user KL spans orders of magnitude, up to 13.8 under the floor of 1e-6.
KL_EDGES = np.array([float(f"{m}e{e}") for e in range(-4, 1) for m in (1, 1.5, 2, 3, 5, 7)] + [10, 15])
ACTIVITY_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.95)  # finer towards the most active users


@dataclass(eq=False)
class PairedTest:
    """One method against another, in one column.

    Attributes:
        other: the other method.
        difference: this method's value less the other's.
        by_seed: the differences between the stored values, which a mark must not contradict.
    """

    other: Entry
    difference: Difference
    by_seed: list[float]

    @property
    def seeds_agreeing(self) -> int:
        """In how many seeds the stored values differ in the direction of the estimate."""
        return significance.agreeing(self.by_seed, self.difference.mean)

    @property
    def sign(self) -> int:
        """1 if significantly larger than `other`, -1 if significantly smaller, else 0."""
        return self.difference.sign if 2 * self.seeds_agreeing > len(self.by_seed) else 0


@dataclass(eq=False)
class Estimate:
    """One method's value in one column, or under one rule.

    Attributes:
        mean: over the seeds.
        seed_margin: half the width of its interval over seeds; NaN for one seed.
        user_margin: half the width of its interval over users; NaN if that is not known.
        best: whether it is the best of its section of the table.
        against_base: the test against the untouched lists.
        against_baseline: the test against the best baseline.
        resampled: it describes the whole catalogue, so its interval and tests come from resampling users.
    """

    mean: float
    seed_margin: float
    user_margin: float
    best: bool = False
    against_base: PairedTest | None = None
    against_baseline: PairedTest | None = None
    resampled: bool = False

    @property
    def tests(self) -> dict[str, PairedTest]:
        """The tests that were made, by what they are against."""
        both = {"base": self.against_base, "best baseline": self.against_baseline}
        return {role: test for role, test in both.items() if test}


@dataclass(eq=False)
class Comparison:
    """A block, with all that the rows' files tell of it.

    Attributes:
        block: the methods that are compared.
        breakdowns: the user groups under each metric and grouping, the leading metric first.
        exposure: what the main item groups get.
        rule_shares: what the groups of each rule over many groups get.
        estimates: for each method and column.
        rule_estimates: for each method and rule's label, the value of the rule's worst group.
        demand_costs: for each reranked method, in accuracy and C_KL: its test against the same scores
            without reranking. That is what the target and the rules cost it.
        leader: the most accurate eligible method, of those that are held to the demands if there are any.
        against_leader: each other such method's accuracy, tested against the leader's.
        group_changes: for each method but the base, what it does to each group of users.
        rule_costs: what each rule costs.
        dearest_rule: which of several costs the most.
        kl_distributions: for each method, (KL_EDGES,) the share of its lists whose KL is at most that.
        activity_edges: (bins,) the least history length in each bin of users.
        accuracy_by_activity: for each method, (bins,) its accuracy.
        activity_margins: for each method, (bins,) half the width of that accuracy's interval.
        activity_change_margins: the same for its change from the base, paired user by user.
    """

    block: ResultBlock
    breakdowns: list[Breakdown]
    exposure: Shares | None
    rule_shares: list[Shares]
    estimates: dict[tuple[Entry, ResultColumn], Estimate] = field(default_factory=dict)
    rule_estimates: dict[tuple[Entry, str], Estimate] = field(default_factory=dict)
    demand_costs: dict[tuple[Entry, ResultColumn], PairedTest] = field(default_factory=dict)
    leader: Entry | None = None
    against_leader: dict[Entry, PairedTest] = field(default_factory=dict)
    group_changes: dict[Entry, list[GroupChange]] = field(default_factory=dict)
    rule_costs: list[RuleCost] = field(default_factory=list)
    dearest_rule: DearestRule | None = None
    kl_distributions: dict[Entry, np.ndarray] = field(default_factory=dict)
    activity_edges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    accuracy_by_activity: dict[Entry, np.ndarray] = field(default_factory=dict)
    activity_margins: dict[Entry, np.ndarray] = field(default_factory=dict)
    activity_change_margins: dict[Entry, np.ndarray] = field(default_factory=dict)

    @property
    def leading(self) -> list[Breakdown]:
        """Each grouping under the metric that users are first compared by."""
        return [one for one in self.breakdowns if one.column is self.breakdowns[0].column]

    def main_breakdown(self, column: ResultColumn) -> Breakdown | None:
        """The main grouping of users, under the metric beneath `column`."""
        wanted = self.block.main_grouping, column.per_user_key
        return next((b for b in self.breakdowns if (b.grouping, b.column.per_user_key) == wanted), None)

    @property
    def tests(self) -> list[Difference]:
        """Those of means, which are one family. One counts once where the base is the best baseline."""
        found = (one for (_, column), one in self.estimates.items() if not (column.is_gap or one.resampled))
        return list(dict.fromkeys(test.difference for one in found for test in one.tests.values()))

    @property
    def unlike_fairness(self) -> list[Entry]:
        """The methods that have baselines, but none as fair as they are, so that accuracy is not tested."""
        block = self.block
        return [
            entry for entry in block.entries if block.baselines(entry) and not block.like_baselines(entry)
        ]


def compare(block: ResultBlock, folder: Path) -> Comparison:
    """All statistics of `block`, whose paths start at `folder`."""
    comparer = _Comparer(block, folder)
    for entry in block.entries:
        comparer.add(entry)
    return comparer.finished()


def activity_metric(block: ResultBlock) -> ResultColumn | None:
    """The accuracy over all users by which groups of them are compared in `block`."""
    return next(filter(None, (block.facet(column, "") for column in block.user_metrics)), block.accuracy)


def differences_by_seed(entry: Entry, other: Entry, column: ResultColumn) -> list[float]:
    """The stored `column` of `entry` less that of `other`, in each seed in which both have a value."""
    pairs = ((entry.rows[seed].metrics, other.rows[seed].metrics) for seed in entry.seeds_with(other))
    differences = (
        mean_of([ours.get(column.key)]) - mean_of([theirs.get(column.key)]) for ours, theirs in pairs
    )
    return [difference for difference in differences if not np.isnan(difference)]


class _Comparer:
    """Fills a `Comparison` one method at a time. Only files that others are tested against stay in memory."""

    def __init__(self, block: ResultBlock, folder: Path) -> None:
        self.block, self.reader = block, UserReader(folder, block)
        self.rivals = {
            (e, column): block.best_baseline(e, column) for e in block.entries for column in block.columns
        }
        self.winners = {column: block.winners(column) for column in block.columns}
        eligible = [entry for entry in block.entries if entry.eligible]
        self.contenders = [entry for entry in eligible if entry.aims] or eligible
        leader = best_of(self.contenders, block.accuracy) if block.accuracy else None

        needed = [block.base, leader, *self.rivals.values(), *map(block.unreranked, block.entries)]
        self.kept = {entry: self.reader.read(entry.rows) for entry in dict.fromkeys(needed) if entry}
        self.gaps = GapTester(block, self.reader, self.kept)
        self.by_users = activity_metric(block)
        self.group_changes = GroupChanges(self.reader, self.by_users) if self.by_users else None
        self.bins: HistoryBins | None = None
        breakdowns = [
            Breakdown(*one, column) for column in block.user_metrics for one in block.groupings.items()
        ]
        self.found = Comparison(
            block, breakdowns, main_shares(block), rule_shares(block, folder), leader=leader
        )

    def add(self, entry: Entry) -> None:
        """Estimate and test all that is about one method."""
        block, found = self.block, self.found
        files = self.kept.get(entry) or self.reader.read(entry.rows)
        self.gaps.turn_to(entry, files)
        for breakdown in found.breakdowns:
            self.gaps.add(breakdown, entry)
        for column in block.columns:
            found.estimates[entry, column] = self._estimate(entry, files, column)
        for label in entry.rules:
            found.rule_estimates[entry, label] = self._rule_estimate(entry, files, label)
        self._add_costs(entry, files)
        self._add_distributions(entry, files)

    def finished(self) -> Comparison:
        """The comparison, with each family of tests corrected."""
        found = self.found
        found.breakdowns = [breakdown for breakdown in found.breakdowns if breakdown.standings]
        found.rule_costs, found.dearest_rule = tested_costs(self.block, self.reader, self.group_changes)
        resampled = [
            one for one in [*found.estimates.values(), *found.rule_estimates.values()] if one.resampled
        ]
        significance.correct(found.tests)
        significance.correct(test.difference for one in resampled for test in one.tests.values())
        significance.correct(test.difference for test in found.against_leader.values())
        significance.correct(
            t.difference for t in found.demand_costs.values() if t.other is not self.block.base
        )
        for breakdown in found.breakdowns:
            self._correct_breakdown(breakdown)
        return found

    def _estimate(self, entry: Entry, files: Seeds, column: ResultColumn) -> Estimate:
        """The method's cell in one column."""
        base, rival = self.block.base, self.rivals[entry, column]
        others = [o for o in dict.fromkeys([base, rival]) if o and o is not entry] if column.direction else []
        is_resampled = all(column.key in row.resampled for row in entry.rows.values())
        margin, differences = np.nan, dict[Entry, Difference | None]()
        if column.is_gap:
            if (main := self.found.main_breakdown(column)) and (standing := main.standings.get(entry)):
                own = standing.gap if column.facet == "uof" else standing.xi_uof
                margin = own.margin if own else np.nan
                differences = {other: self.gaps.change(main, column, entry, other) for other in others}
        elif column.key == f"clicks@{self.block.results.k}" and entry.first.clicks:
            differences = {other: click_difference(entry, other) for other in others}
        elif is_resampled:
            ours = _pseudo_values(entry, column.key, lambda row: row.metrics[column.key])
            margin = resampling.margin(ours)
            for other in others:
                theirs = _pseudo_values(other, column.key, lambda row: row.metrics[column.key])
                differences[other] = _counting_users(resampling.test(ours, theirs), files)
        elif all(column.per_user_key in file.metrics for file in files.values()):
            margin = self.reader.mean(files, column).margins[0]
            differences = {other: self.reader.test(files, self.kept[other], column) for other in others}

        tests: dict[Entry | None, PairedTest] = {
            other: PairedTest(other, difference, differences_by_seed(entry, other, column))
            for other, difference in differences.items()
            if difference
        }
        return Estimate(
            mean=entry.mean(column),
            seed_margin=significance.margin(entry.values(column)),
            user_margin=float(margin),
            best=entry in self.winners[column],
            against_base=tests.get(base),
            against_baseline=tests.get(rival),
            resampled=is_resampled,
        )

    def _rule_estimate(self, entry: Entry, files: Seeds, label: str) -> Estimate:
        """The value of one rule's worst group, tested against the base's if both face the same bound."""
        base, key = self.block.base, resampling.rule_key(label)

        def verdicts(one: Entry) -> list[RuleResult]:
            return [rule for row in one.rows.values() for rule in row.rules if rule.rule == label]

        def value(row: Row) -> float:
            return next(rule.value for rule in row.rules if rule.rule == label)

        values, ours = np.array([rule.value for rule in verdicts(entry)]), _pseudo_values(entry, key, value)
        estimate = Estimate(
            mean_of(values), significance.margin(values), resampling.margin(ours), resampled=True
        )
        if (
            base
            and base is not entry
            and len(set(map(_nearest_bound, verdicts(entry) + verdicts(base)))) == 1
        ):
            difference = _counting_users(resampling.test(ours, _pseudo_values(base, key, value)), files)
            if difference:
                estimate.against_base = PairedTest(base, difference, list(difference.by_seed))
        return estimate

    def _add_costs(self, entry: Entry, files: Seeds) -> None:
        """Test the method against its own unreranked lists, against the leader, and in each user group."""
        block, found = self.block, self.found

        def against(other: Entry, column: ResultColumn) -> PairedTest | None:
            difference = self.reader.test(files, self.kept[other], column)
            if difference is None:
                return None
            return PairedTest(other, difference, differences_by_seed(entry, other, column))

        if own := block.unreranked(entry):
            for column in filter(None, [block.accuracy, block.column("c_kl")]):
                test = (
                    found.estimates[entry, column].against_base if own is block.base else against(own, column)
                )
                if test:
                    found.demand_costs[entry, column] = test
        if found.leader and block.accuracy and entry in self.contenders and entry is not found.leader:
            test = against(found.leader, block.accuracy)
            found.against_leader |= {entry: test} if test else {}
        if self.group_changes and block.base and entry is not block.base:
            found.group_changes[entry] = self.group_changes.between(files, self.kept[block.base])

    def _add_distributions(self, entry: Entry, files: Seeds) -> None:
        """What the figures of per-user KL and of accuracy by activity draw."""
        base, found = self.block.base, self.found
        if kl := self.block.column("c_kl"):
            values = values_of(files, kl)
            if len(values := np.sort(values[~np.isnan(values)])):
                found.kl_distributions[entry] = np.searchsorted(values, KL_EDGES, side="right") / len(values)
        if not self.by_users:
            return
        self.bins = self.bins or HistoryBins(files, ACTIVITY_QUANTILES)
        found.activity_edges, means = self.bins.edges, self.bins.means(files, self.by_users)
        if np.count_nonzero(means.users) < 2:
            return
        found.accuracy_by_activity[entry], found.activity_margins[entry] = means.means, means.margins
        if base and entry.seeds_with(base):
            after, before = (
                self.bins.means(one, self.by_users) for one in shared_seeds(files, self.kept[base])
            )
            found.activity_change_margins[entry] = (after - before).margins

    def _correct_breakdown(self, breakdown: Breakdown) -> None:
        """A breakdown has two families of tests: its gaps, and the changes of its single groups."""
        standings = breakdown.standings
        gaps = [test for s in standings.values() for test in (s.gap, s.gap_change, s.xi_uof)]
        significance.correct(change for s in standings.values() for change in s.changes.values())
        significance.correct(standing.reversal for standing in standings.values())
        for (entry, column), estimate in self.found.estimates.items():
            if entry not in standings or self.found.main_breakdown(column) is not breakdown:
                continue
            if column.is_gap:
                gaps += [test.difference for test in estimate.tests.values()]
            elif column.facet in ("adv", "dis") and estimate.against_base:
                # The main table has tested this change too, and the two must not disagree.
                standings[entry].changes[int(column.facet == "dis")] = estimate.against_base.difference
        significance.correct(gaps)


def _pseudo_values(entry: Entry, key: str, value: Callable[[Row], float | None]) -> dict[int, np.ndarray]:
    """By seed, the pseudo-values of the resampled number `key`, whose measured `value` is read from a row."""
    return {
        seed: resampling.pseudo_values(mean_of([value(row)]), row.resampled[key])
        for seed, row in entry.rows.items()
        if key in row.resampled
    }


def _counting_users(test: Difference | None, files: Seeds) -> Difference | None:
    """A test over folds, with the number of users in `files` in place of the number of folds."""
    users = np.concatenate([file.owners.users for file in files.values()])
    return replace(test, users=int(np.count_nonzero(np.bincount(users)))) if test else None


def _nearest_bound(rule: RuleResult) -> tuple[str, float]:
    """The bound that the rule's worst group misses, or is nearest to."""
    below = rule.low - rule.value if rule.low > 0 else -np.inf
    above = rule.value - rule.high if rule.high < 1 else -np.inf
    return ("floor", rule.low) if below > above else ("ceiling", rule.high)
