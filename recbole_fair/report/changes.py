"""Tests of what changed from run A to run B in a rule, a group's exposure or a metric of the catalogue.

They leave out one fold of users at a time (see `measures.resampling`). A user is in the same fold in both
runs, so the users that the runs share are paired. A group that is picked for its large value or change could
have been any of its kind, so its p-value is multiplied by their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from recbole_fair.core.verdicts import RuleResult
from recbole_fair.measures.resampling import pseudo_values
from recbole_fair.measures.significance import CONFIDENCE, ROUNDING, Difference, normal_test, paired_test
from recbole_fair.report.folded_lists import FoldedLists, FoldedVerdict

_FEWEST_FOLDS = 5
_SIZE_EFFECT = 0.2  # the share of a change's margin that may come from the runs' different sizes

Runs = tuple[list[FoldedLists], list[FoldedLists]]  # one method in A and in B, in each seed
Folded = tuple[float, np.ndarray]  # a value, and (FOLDS,) the same with each fold left out or else NaN


def folded_change(
    before: Sequence[Folded], after: Sequence[Folded], sizes: Sequence[float], *, is_mean: bool = False
) -> Difference | None:
    """The test of the mean over the seeds `after`, less that `before`. None if it cannot be made.

    `sizes` are the runs' numbers of lists. Coverage and inequality depend on those even if nothing else
    changes, so such a number is not tested where that would matter. One that `is_mean` over lists does not.
    """
    values, pulls, filled = [], [], []
    for seeds in before, after:
        own, left_out = np.array([one[0] for one in seeds]), np.array([one[1] for one in seeds], dtype=float)
        filled.append(~np.isnan(left_out).all(axis=0))
        values.append(own)
        pulls.append(np.nan_to_num(left_out - own[:, None]).mean(axis=0))
    change = values[1].mean() - values[0].mean()
    if min(map(np.count_nonzero, filled)) < _FEWEST_FOLDS or not np.isfinite(change):
        return None
    test = paired_test(
        pseudo_values(change, np.where(filled[0] | filled[1], pulls[1] - pulls[0], np.nan).tolist())
    )
    if test is None:
        return None
    if np.isnan(test.margin):  # no fold changes it, which says nothing of its variance
        return replace(test, margin=0.0) if test.p == 1 else None
    if unseen := _unseen_variance([one.mean() for one in values], pulls, sizes):
        test = _with_more_variance(test, unseen)
    # The sum of the pulls is how the value moves with the logarithm of the number of users.
    by_size = max(abs(pull.sum()) for pull in pulls) * abs(np.log(sizes[1] / sizes[0]))
    if change and not is_mean and not by_size <= _SIZE_EFFECT * test.margin:
        return None
    paired = len(values[0]) == len(values[1]) > 1
    return replace(test, by_seed=(values[1] - values[0]).tolist() if paired else ())


def _unseen_variance(values: Sequence[float], pulls: Sequence[np.ndarray], sizes: Sequence[float]) -> float:
    """What the folds miss of the variance of a change in a share, if nothing really changed.

    A rare share varies in proportion to itself. So where the smaller run has few cases or none by chance, its
    folds agree too well. It is given the variance that it would have at the larger run's share, less what
    the larger run's folds overstate in turn. Each argument has an entry for A and one for B.
    """
    small, large = np.argsort(sizes)
    spreads = [value * (1 - value) for value in values]
    if not (sizes[small] < sizes[large] and 0 <= spreads[small] < spreads[large]):
        return 0.0
    variances, ratio = [float(pull @ pull) for pull in pulls], sizes[large] / sizes[small]
    expected = variances[large] * ratio
    if spreads[small] > ROUNDING:
        expected = min(expected, variances[small] * spreads[large] / spreads[small])
    return max(expected - variances[small], 0.0) * (1 - 1 / ratio)


def _with_more_variance(test: Difference, variance: float) -> Difference:
    """`test`, if its estimate has this `variance` beyond what it knows of."""
    freedom = test.users - 1
    quantile = scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2)
    error = np.sqrt((test.margin / quantile) ** 2 + variance)
    p = 2 * scipy.special.stdtr(freedom, -abs(test.mean) / error)
    return replace(test, margin=float(quantile * error), p=max(float(p), test.p))


def sizes_of(runs: Runs) -> list[float]:
    """The number of lists in each run."""
    return [seeds[0].n_lists for seeds in runs]


def picked_from(test: Difference | None, count: float) -> Difference | None:
    """`test` with its p corrected for a group that was picked from `count` groups."""
    return test and replace(test, p=min(test.p * count, 1.0))


def _of_group(seeds: Sequence[FoldedVerdict], name: str) -> list[Folded]:
    """The value of the group `name` in each of the `seeds`. One that a run lacks gets nothing there."""
    return [
        (one.values[one.names.index(name)], one.left_out[:, one.names.index(name)])
        if name in one.names
        else (0.0, 0 * one.left_out[:, 0])
        for one in seeds
    ]


def group_changes(
    runs: Runs, label: str | None, names: Sequence[str], of: int
) -> dict[str, Difference | None]:
    """The tests of the exposure of the groups `names`, which moved most `of` so many.

    They are groups of the rule `label`, or the main groups if that is None.
    """
    judged = [
        [one.main_groups() if label is None else _judged(one, label, one) for one in run] for run in runs
    ]
    before, after = ([one for one in seeds if one] for seeds in judged)
    if not (all(judged[0]) and all(judged[1])):
        return {}
    tests = {
        name: folded_change(_of_group(before, name), _of_group(after, name), sizes_of(runs), is_mean=True)
        for name in names
    }
    return {name: picked_from(test, of / len(names)) for name, test in tests.items()}


@dataclass(frozen=True, eq=False)
class RuleChange:
    """One rule of either run, in both.

    Attributes:
        label: The rule's.
        verdicts: In A and in B. One is None if that run neither had the rule nor can be checked against it.
        asked: Whether A and whether B had the rule.
        group: For a rule over several groups, the one that is tested: the worst in B or, if only A misses the
            rule, in A.
        values: What is tested, in A and in B.
        test: Of the change between those, if one can be made.
    """

    label: str
    verdicts: tuple[RuleResult | None, RuleResult | None]
    asked: tuple[bool, bool]
    group: str = ""
    values: tuple[float, float] = (np.nan, np.nan)
    test: Difference | None = None


def rule_changes(runs: Runs) -> list[RuleChange]:
    """The target and each rule of either run."""
    first, second = (_own_verdicts(seeds) for seeds in runs)
    return [_rule_change(runs, label, (first.get(label), second.get(label))) for label in first | second]


def _own_verdicts(seeds: list[FoldedLists]) -> dict[str, RuleResult]:
    """The stored verdicts by label, each from a seed that misses the rule if there is one."""
    verdicts = [one for lists in seeds for one in (lists.row.target_rule, *lists.row.rules) if one]
    return {one.rule: one for one in [*verdicts, *(one for one in verdicts if not one.met)]}


def _judged(lists: FoldedLists, label: str, owner: FoldedLists) -> FoldedVerdict | None:
    """The verdict on `lists` under the rule `label` of `owner`. None if that cannot be told."""
    rule = owner.rule(label)
    return None if rule is None else lists.judged(rule, owner)


def _rule_change(runs: Runs, label: str, own: tuple[RuleResult | None, RuleResult | None]) -> RuleChange:
    """The verdicts of both `runs` on the rule `label`, and the test of its change.

    `own` has each run's stored verdict. A run that has none is judged by the other run's rule.
    """
    judged: list[list[FoldedVerdict]] = []
    verdicts = []
    for seeds, others, stored in zip(runs, runs[::-1], own, strict=True):
        found = [
            (_judged(lists, label, lists) if stored else None) or _judged(lists, label, others[0])
            for lists in seeds
        ]
        judged.append([one for one in found if one] if all(found) else [])
        checked = min((one.verdict.summary for one in judged[-1]), key=lambda one: one.met, default=None)
        verdicts.append(stored or checked)
    before, after = verdicts
    change = RuleChange(label, (before, after), (own[0] is not None, own[1] is not None))
    if before is None or after is None:
        return change
    worst = before if after.met and not before.met else after
    by_group = worst.groups > 1 and worst.on != "list"
    if not all(judged):
        test = _from_intervals(runs, label) if all(change.asked) else None
        count = max(after.segments or 1, 1) * (after.groups if by_group else 1)
        return replace(change, values=(before.value, after.value), test=picked_from(test, count))

    def tested(seeds: list[FoldedVerdict]) -> list[Folded]:
        if by_group:
            return _of_group(seeds, worst.group)
        return _of_group(seeds, seeds[0].names[0 if worst.on == "list" else seeds[0].verdict.worst])

    first, second = map(tested, judged)
    test = folded_change(first, second, sizes_of(runs), is_mean=worst.on != "coverage")
    values = float(np.mean([one[0] for one in first])), float(np.mean([one[0] for one in second]))
    if by_group:
        return replace(change, group=worst.group, values=values, test=picked_from(test, worst.groups))
    return replace(change, values=values, test=test)


def _from_intervals(runs: Runs, label: str) -> Difference | None:
    """A test from the intervals that two audits store. It pairs no users, so it errs on the safe side."""
    logs = [seeds[0].results.log for seeds in runs]
    found = [one for log in logs if log for one in log.whole.rules if one.verdict.rule == label]
    if len(found) != 2:
        return None
    change = found[1].verdict.value - found[0].verdict.value
    lower, higher = found if change > 0 else found[::-1]
    margin = float(np.hypot(lower.high - lower.verdict.value, higher.verdict.value - higher.low))
    return normal_test(change, margin)
