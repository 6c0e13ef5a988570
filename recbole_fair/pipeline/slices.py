"""From an audit's tallies to each rule's value, interval and verdict in each slice of the log.

A miss is beyond noise if even the nearer end of its interval misses. For that the intervals are widened by
Bonferroni's method, over every bound of every group in every slice. Even with each share right at its bound,
the whole log then raises a false alarm in 2.5% of audits and the slices together in 1%. That leaves room
below 5% for what the limits only approximate.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.measures.share_intervals import (
    SampledShares,
    effective_users,
    jackknife_variance,
    ratio_without_each_fold,
)
from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.measures.tallies import (
    CLICKS,
    EXPOSURE,
    FILLED,
    LISTS,
    Cell,
    Tallies,
    TallyPlan,
    covered_without_each_fold,
)
from recbole_fair.results.log import MOST_NAMED, LogSlice, RuleInSlice

TAIL = (1 - CONFIDENCE) / 2
FALSE_ALARMS_IN_SLICES = 0.01


@dataclass(frozen=True, eq=False)
class SampledVerdict:
    """A rule's verdict on some lists, with the errors of its values.

    Attributes:
        verdict: the verdict.
        shares: each group's value. Under `by` there is one for each segment and group, segment by segment.
            For a rule in each list there is only one: the share of the lists that break it.
    """

    verdict: Verdict
    shares: SampledShares

    @property
    def n_bounds(self) -> int:
        """How many floors and ceilings chance might make the shares miss."""
        rule = self.verdict.rule
        if rule.per_list is not None:
            return 0
        n_segments = len(self.shares.values) // len(rule.low)
        return n_segments * int(np.count_nonzero(rule.low > 0) + np.count_nonzero(rule.high < 1))

    def stored(self, tail: float) -> RuleInSlice:
        """The verdict as results hold it. A group misses beyond noise if its limit at `tail` misses too."""
        verdict, rule = self.verdict, self.verdict.rule
        missing = np.flatnonzero(~verdict.met_by_group)
        missing = missing[np.argsort(-rule.excess(verdict.values)[missing].round(12), kind="stable")]
        if rule.per_list is None:
            is_real, (low, high) = self._beyond_noise(tail)[missing], self._interval()
        else:  # every list must keep such a rule, so no break is chance
            is_real, (low, high) = np.ones(len(missing), bool), self.shares.limits(np.array([0]), TAIL)
        named = np.append(missing[is_real], missing[~is_real])[:MOST_NAMED]
        return RuleInSlice(
            verdict=verdict.summary,
            low=low[0],
            high=high[0],
            beyond_noise=int(is_real.sum()),
            missed_by=[rule.grouping.names[group] for group in named],
        )

    @cached_property
    def _excess(self) -> np.ndarray:
        """(segments × groups,): how far each share is beyond what the rule tolerates."""
        rule = self.verdict.rule
        return (rule.excess(self.shares.values.reshape(-1, len(rule.low))) - rule.tolerance).ravel()

    def _beyond_noise(self, tail: float) -> np.ndarray:
        """A mask of the groups that miss, in some segment, even at their limit at `tail`."""
        rule, missing = self.verdict.rule, np.flatnonzero(self._excess > 0)
        groups, (low, high) = missing % len(rule.low), self.shares.limits(missing, tail)
        is_real = (high < (rule.low - rule.tolerance)[groups]) | (low > (rule.high + rule.tolerance)[groups])
        is_real |= rule.high[groups] == 0  # chance breaks no ban
        return np.bincount(groups[is_real], minlength=len(rule.low)) > 0

    def _interval(self) -> tuple[np.ndarray, np.ndarray]:
        """That of the worst share. The worst of many is partly so by luck, so it holds for all its rivals."""
        excess, reach = self._excess, 2 * np.sqrt(self.shares.variances)
        of_worst_group = np.arange(self.verdict.worst, len(excess), len(self.verdict.values))
        worst = of_worst_group[excess[of_worst_group].argmax()]
        n_rivals = np.count_nonzero(excess + reach > excess[worst] - reach[worst])
        return self.shares.limits(np.array([worst]), TAIL / max(int(n_rivals), 1))


def judge_slices(tallies: Tallies, plan: TallyPlan, by: Sequence[str], has_clicks: bool) -> list[LogSlice]:
    """The slices that the columns `by` make of the `tallies`, in sorted order. With none, the whole log.

    Args:
        tallies: the counts.
        plan: what was counted.
        by: some of the plan's `columns`.
        has_clicks: whether the log says what was clicked.
    """
    cells = _parted(tallies, plan, by, list(tallies.cells.values()))
    verdicts = {values: list(sampled_verdicts(tallies, plan, rows)) for values, rows in cells.items()}
    n_bounds = sum(one.n_bounds for some in verdicts.values() for one in some)
    tail = (FALSE_ALARMS_IN_SLICES if by else TAIL) / max(n_bounds, 1)
    slices = []
    for values, rows in cells.items():
        totals = tallies.by_cell["totals"][rows].sum(axis=0)
        rules = [sampled.stored(tail) for sampled in verdicts[values]]
        one = LogSlice(values=list(values), lists=int(totals[:, LISTS].sum()), rules=rules)
        if has_clicks:
            means, margins = means_with_margins(totals[:, [CLICKS]], totals[:, LISTS])
            one.clicks, one.clicks_margin = float(means[0]), margins[0]
        slices.append(one)
    return slices


def sampled_verdicts(tallies: Tallies, plan: TallyPlan, rows: list[int]) -> Iterator[SampledVerdict]:
    """The verdict of each rule of the `plan` on the cells `rows` of the `tallies`, if they show anything."""
    for rule in plan.rules:
        if rule.by is not None:
            segments = _parted(tallies, plan, [rule.by], rows)
            segments.pop((UNLABELLED,), None)
            found = {name: _shares(tallies, plan, rule, own) for (name,), own in segments.items()}
            if parts := {name: shares for name, shares in found.items() if shares}:
                values = np.array([shares.values for shares in parts.values()])
                verdict = Verdict.of_segments(rule, list(parts), values)
                yield SampledVerdict(verdict, SampledShares.joined(list(parts.values())))
        elif shares := _shares(tallies, plan, rule, rows):
            verdict = Verdict(rule, shares.values)
            if rule.per_list is not None:
                n_lists = tallies.by_cell["totals"][rows, :, FILLED].sum()
                by_group = _summed(tallies.by_cell[f"breaks {rule.label}"], rows) / n_lists
                verdict = Verdict(rule, by_group, broken=float(shares.values[0]))
            yield SampledVerdict(verdict, shares)


def means_with_margins(parts: np.ndarray, wholes: np.ndarray) -> tuple[np.ndarray, list[float | None]]:
    """The sums of `parts` (FOLDS, groups) over that of `wholes` (FOLDS,), and their intervals' half-widths.

    A half-width is None where the folds show no spread, as when nobody clicked.
    """
    variances, freedom = jackknife_variance(ratio_without_each_fold(parts, wholes))
    means = parts.sum(axis=0) / wholes.sum()
    margins = scipy.special.stdtrit(max(freedom, 1), 1 - TAIL) * np.sqrt(variances)
    return means, [margin if margin > 0 else None for margin in margins.tolist()]


def _shares(tallies: Tallies, plan: TallyPlan, rule: Rule, rows: list[int]) -> SampledShares | None:
    """The shares of `rule` in the cells `rows`, as one segment. None if nothing was shown there."""
    totals = tallies.by_cell["totals"][rows].sum(axis=0)
    wholes = totals[:, EXPOSURE if rule.on == "exposure" else FILLED]
    if not wholes.any():
        return None
    users = effective_users(wholes, totals[:, FILLED].sum())
    if rule.on == "coverage":
        shown = np.bitwise_or.reduce(tallies.by_cell["shown"][rows])
        covered = covered_without_each_fold(shown, rule.grouping.membership, wholes)
        return SampledShares.of(*covered, users).among(rule.grouping.sizes)
    if rule.on == "list":
        parts = _summed(tallies.by_cell[f"broken {rule.label}"], rows)[:, None]
    else:
        parts = _summed(tallies.by_cell["exposure"][:, :, plan.span(rule.grouping, rule.divides)], rows)
    return SampledShares.of(parts.sum(axis=0) / wholes.sum(), ratio_without_each_fold(parts, wholes), users)


def _summed(by_cell: np.ndarray, rows: list[int]) -> np.ndarray:
    """The sum of some `rows` of a large array, without the copy of them all that indexing would make."""
    total = np.zeros(by_cell.shape[1:])
    for row in rows:
        total += by_cell[row]
    return total


def _parted(tallies: Tallies, plan: TallyPlan, by: Sequence[str], rows: list[int]) -> dict[Cell, list[int]]:
    """The cells `rows`, parted by their values of the columns `by`, in sorted order."""
    cells, places = list(tallies.cells), [plan.columns.index(name) for name in by]
    parts = defaultdict(list)
    for row in rows:
        parts[tuple(cells[row][place] for place in places)].append(row)
    return {values: parts[values] for values in sorted(parts, key=_in_reading_order)}


def _in_reading_order(values: Cell) -> list[tuple[bool, float, str]]:
    """A sort key that puts 9 before 10, and a missing value last."""
    return [(value == UNLABELLED, len(value) if value.isdecimal() else np.inf, value) for value in values]
