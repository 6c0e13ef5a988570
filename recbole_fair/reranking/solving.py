"""Running a reranker on its problem, and judging the lists."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_fair.core.exposure import NO_ITEM, defined_mean, sparse_kl
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import ROUNDING, Verdict
from recbole_fair.core.slots import ListAccuracy, Reach, Slots
from recbole_fair.errors import InputError, option
from recbole_fair.registry import Options
from recbole_fair.reranking.building import ScoredSplit, build_problem
from recbole_fair.reranking.candidates import group_quota
from recbole_fair.reranking.expected_accuracy import check_measurable, expected_accuracy
from recbole_fair.reranking.fit import OptimalFit
from recbole_fair.reranking.hit_chance import TOP, HitChance
from recbole_fair.reranking.personal_targets import SolverOptions
from recbole_fair.reranking.problem import (
    MAX_GROUPS,
    Candidates,
    Problem,
    Selection,
    Wanted,
    check_k,
    rerankers,
)


@dataclass(frozen=True, eq=False)
class Reranked:
    """The lists, and what they achieve.

    Attributes:
        slots: the lists in long form. `items` and `scores` give them as matrices.
        policy: the groups, the attention by rank, and the rules that the lists are judged by.
        audience: whom the lists are for.
        aims: whether the reranker aimed at the target.
        details: what the reranker chose or found, as plain JSON values.
        fit: the details of `optimal` as a typed result; None for other rerankers.
        accuracy: what each list is expected to give. It is there only if a rule limits users' loss.
    """

    slots: Slots
    policy: Policy
    audience: Audience
    aims: bool
    details: dict[str, Any]
    fit: OptimalFit | None = None
    accuracy: ListAccuracy | None = None

    @cached_property
    def items(self) -> np.ndarray:
        """Users × K, with -1 at the end of a short list."""
        return self.slots.matrix(self.policy.k)

    @cached_property
    def scores(self) -> np.ndarray:
        """The items' original scores, with -inf at the end of a short list."""
        return self.slots.matrix(self.policy.k, self.slots.scores, -np.inf)

    @cached_property
    def reach(self) -> Reach:
        """What the lists together give each item."""
        reach = self.slots.reach(
            self.policy.weights, self.policy.n_items, self.audience.traffic, self.audience.segments
        )
        return replace(reach, accuracy=self.accuracy)

    @cached_property
    def exposure(self) -> np.ndarray:
        """The share that each group received, counted as the target counts it."""
        target = self.policy.target
        split = target is None or target.divides
        return self.policy.groups.membership.totals(self.reach.exposure, split=split)

    @cached_property
    def c_kl(self) -> float:
        """The mean KL of a list from its user's history. NaN if no user has both a history and a list."""
        shown = self.policy.groups.membership.mix(
            self.slots.attention(self.policy.weights, self.policy.n_items)
        )
        return defined_mean(sparse_kl(self.audience.history, shown))

    @property
    def target_met(self) -> bool | None:
        """Whether the target is met. None if there is no target, or the reranker ignores it."""
        target = self.policy.target
        return target.met(self.exposure) if self.aims and target is not None else None

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """One for each rule, the target first, whether or not the reranker aimed at it."""
        return [rule.judge(self.reach) for rule in self.policy.all_rules]

    @property
    def rules(self) -> list[Verdict]:
        """The verdicts of the rules other than the target."""
        return [verdict for verdict in self.verdicts if not verdict.rule.is_target]

    @property
    def complies(self) -> bool:
        """Whether the lists meet the target, every rule, and the reranker's own constraints."""
        return self.feasible and all(verdict.met for verdict in self.verdicts)

    @property
    def misses_only_list_floors(self) -> bool:
        """Whether all that `optimal` missed are floors in lists whose candidates cannot meet them.

        Such a floor has no price, so the prices are still right, and a server counts such lists too.
        """
        if self.fit is None:
            return False
        if self.fit.max_c_kl is not None and self.c_kl > self.fit.max_c_kl + ROUNDING:
            return False
        return {verdict.rule.on for verdict in self.verdicts if not verdict.met} == {"list"}

    @property
    def tradeoff(self) -> float | None:
        """λ, as given or tuned."""
        return self.details.get("tradeoff")

    @property
    def prices(self) -> np.ndarray | None:
        """`optimal`'s price for each group's exposure."""
        return None if self.fit is None else np.array(self.fit.prices)

    @property
    def gap(self) -> float | None:
        """The reranker's bound on its distance from the optimum. `optimal` and `ufr` give one."""
        return self.details.get("gap")

    @property
    def feasible(self) -> bool:
        """False if the reranker missed a constraint of its own, such as `max_c_kl`."""
        return bool(self.details.get("feasible", True))


def check_reranker(
    method: str, options: Options, policy: Policy, audience: Audience, validates: bool
) -> None:
    """Refuse what `method` cannot do, before any work is spent. `validates` says if there is such a split."""
    reranker, membership, target = rerankers[method], policy.groups.membership, policy.target
    check_k(policy.k)
    by_group = reranker.wants(options, policy).groups is not None
    if by_group and membership.n_groups > MAX_GROUPS + 1:  # unlabelled items may add a group
        raise InputError(
            f"There are {membership.n_groups:,} groups; the limit is {MAX_GROUPS:,}. Merge some, or bound "
            "them in a rule."
        )
    if target is not None and not target.divides and reranker.follows_target and not reranker.takes_bounds:
        raise InputError(
            f"'{method}' needs exact shares, but the target gives bounds (min, max). Give shares, or use "
            "'optimal'."
        )
    if membership.overlapping and not reranker.takes_overlapping_groups:
        able = [n for n, r in rerankers.items() if r.takes_overlapping_groups and not r.needs_advantaged]
        own = " If yours can, register it with takes_overlapping_groups=True."
        raise InputError(
            f"'{method}' needs one group per item, but some items are in several. Form two groups with "
            f"item_groups' `contains`, or use one of: {', '.join(sorted(set(able) - {'none'}))}."
            + ("" if method in rerankers.built_in else own)
        )
    if reranker.validation == "required" and not validates:
        raise InputError(
            f"'{method}' is fitted on validation data. Give eval_args.split a validation part, or give "
            f"{option('validation')}."
        )
    if reranker.needs_advantaged and audience.advantaged is None:
        raise InputError(f"'{method}' needs user groups. Use it in a run or in `compare`, with a history.")
    if reranker.check is not None:
        reranker.check(options, policy, audience)


def solve(
    method: str,
    options: Options,
    policy: Policy,
    split: ScoredSplit,
    validation: ScoredSplit | None = None,
    *,
    wants_details: bool = True,
) -> Reranked:
    """The lists that `method` makes for `split` under `policy`, with the `validation` split if it uses one.

    With no target, a method that can only follow a target keeps the model's own lists. Without
    `wants_details`, it may skip the details that cost time, such as `optimal`'s gap.
    """
    check_reranker(method, options, policy, split.audience, validation is not None)
    if lacks_target(method, policy):
        return solve("none", Options(), policy, split, validation)
    reranker = rerankers[method]
    problem = build_problem(reranker, options, policy, split, validation)
    problem = replace(problem, wants_details=wants_details)
    selection = _in_order(problem, method, options) if reranker.in_order else reranker.run(problem, options)
    columns, candidates = np.asarray(selection.columns), selection.candidates or problem.candidates
    may_cut_lists = any(rule.on == "list" or rule.banned.any() for rule in policy.all_rules)
    _check_columns(columns, candidates, policy.k, method, reranker.takes_rules and may_cut_lists)

    chosen, details = Slots.of(columns), dict(selection.details)
    places = chosen.rows, chosen.items
    slots = Slots(chosen.starts, chosen.ranks, candidates.items[places], candidates.scores[places])
    groups = reranker.wants(options, policy).groups
    if reranker.follows_target and groups is not None and (quota := group_quota(groups, policy.k)) < policy.k:
        details["candidates_per_group"] = quota
    accuracy = None
    if policy.loss_rules:
        accuracy = _accuracy(replace(selection, candidates=candidates), policy, split, validation)
    return Reranked(slots, policy, split.audience, reranker.follows_target, details, selection.fit, accuracy)


def _accuracy(
    selection: Selection, policy: Policy, split: ScoredSplit, validation: ScoredSplit | None
) -> ListAccuracy:
    """The selection's expected accuracy. Every reranker is judged by the measure that `optimal` uses."""
    assert selection.candidates is not None
    chance = None
    if selection.fit is not None:
        chance = selection.fit.hit_chance
    elif validation is not None:
        optimal = rerankers["optimal"]
        labelled = validation.labelled(optimal.wants(optimal.options(), policy), policy.k)
        chance = HitChance.fit(labelled, compares_users=True)
    check_measurable(policy, chance, split.signed)
    best = split.candidates(Wanted(TOP), policy.k) if chance is not None and policy.k < TOP else None
    columns = np.asarray(selection.columns)
    return expected_accuracy(selection.candidates, columns, best, chance, split.audience, policy.weights)


def lacks_target(method: str, policy: Policy) -> bool:
    """Whether `method` can only follow a target, and `policy` has none."""
    return policy.target is None and rerankers[method].follows_target and not rerankers[method].takes_rules


def ignored_inputs(method: str, options: Options, policy: Policy, audience: Audience) -> list[str]:
    """What was given and has no effect on this method."""
    reranker, messages = rerankers[method], []
    given = audience.personal_targets is not None
    if given and reranker.follows_target and not reranker.personalised:
        messages.append(f"'{method}' uses only the mean of the personal targets.")
    if audience.user_weights is not None:
        if not reranker.personalised:
            messages.append(f"'{method}' weighs all users alike, so user_weights has no effect on it.")
        elif isinstance(options, SolverOptions) and (given or options.solver == "global"):
            cause = "was given personal targets" if given else "uses the solver 'global'"
            messages.append(f"'{method}' {cause}, so user_weights has no effect on it.")
    if lacks_target(method, policy):
        messages.append(f"'{method}' follows a target and no other rule. Without one, it changes no list.")
    return messages


def _in_order(problem: Problem, method: str, options: Options) -> Selection:
    """Run `method` on the rows in the order of their arrival, and put its lists back in the rows' order."""
    order = problem.audience.arrival
    if order is None:
        return rerankers[method].run(problem, options)
    rows = np.argsort(order, kind="stable")
    arriving = replace(
        problem, candidates=problem.candidates.take(rows), audience=problem.audience.take(rows)
    )
    selection = rerankers[method].run(arriving, options)
    return replace(selection, columns=np.asarray(selection.columns)[np.argsort(rows)])


def _check_columns(columns: np.ndarray, candidates: Candidates, k: int, method: str, capped: bool) -> None:
    """Refuse an answer that is not distinct candidates for each row. If `capped`, it may be short."""
    expected = (len(candidates.items), k)
    if columns.shape != expected or columns.dtype.kind not in "iu":
        raise InputError(
            f"Reranker '{method}' must return integer columns of shape {expected}, not {columns.dtype} of "
            f"shape {columns.shape}."
        )
    available = np.count_nonzero(candidates.items != NO_ITEM, axis=1)[:, None]
    due = np.arange(k) < (np.count_nonzero(columns != NO_ITEM, axis=1)[:, None] if capped else available)
    ordered = np.sort(columns, axis=1)
    faults = {
        "a column that is no candidate": (columns < NO_ITEM) | (columns >= available),
        "the same column twice": (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != NO_ITEM),
        "an empty rank though candidates were left": due & (columns == NO_ITEM),
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"Reranker '{method}' returned {fault}, in row {where.any(axis=1).argmax()}.")
