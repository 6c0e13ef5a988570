"""Reranking straight from arrays."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.core.scores import DenseScores
from recbole_fair.errors import InputError
from recbole_fair.registry import Options
from recbole_fair.reranking import inputs
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.candidates import as_scores
from recbole_fair.reranking.pandas_labels import LabelOrder, by_number
from recbole_fair.reranking.personal_targets import SolverOptions, solve_targets
from recbole_fair.reranking.problem import check_k, rerankers
from recbole_fair.reranking.solving import Reranked, check_reranker, ignored_inputs, solve

logger = logging.getLogger("recbole_fair")


def rerank(
    scores: Any,
    item_groups: Any,
    history: Any,
    target: Any,
    method: str = "pct",
    k: int = 10,
    *,
    rules: Sequence[Rule] = (),
    traffic: Any = None,
    validation: tuple[Any, Any] | None = None,
    history_length: Any = None,
    user_groups: Any = None,
    tradeoff: float | None = None,
    max_c_kl: float | str | None = None,
    user_weights: Any = None,
    weighting: Weighting | Sequence[float] = "log",
    top_n: int | None = None,
    minority: int | None = None,
    **options: Any,
) -> Reranked:
    """Each user's list of `k` items, chosen by `method` so that the groups' exposure meets `target`.

    Args:
        scores: users × items, an array or a torch tensor, with -inf or a mask for what may not be shown.
        item_groups: one integer per item, or an items × groups matrix of 0 and 1.
        history: users × groups. A row is a distribution, or all zeros for a user with no history.
        target: one distribution, users × groups for personal targets, or `Bounds` for `optimal`. None will
            do with `rules`, and for a method that ignores the target.
        method: the name of a registered reranker.
        k: the length of a list.
        rules: further rules, from `rule`.
        traffic: how much each user's list counts in exposure.
        validation: the same users' scores at an earlier time, and a users × items matrix of what they chose.
        history_length: each user's number of past items, which helps to tell the chance of a hit. `optimal`
            spreads its cost evenly over the quartiles of these.
        user_groups: one label for each user, such as a country. `optimal` spreads its cost over these too.
        tradeoff: λ, the weight of relevance. Left out, it is tuned to the target.
        max_c_kl: `optimal`'s budget for C_KL.
        user_weights: how much each user's calibration counts.
        weighting: the attention by rank: `log` for 1/log2(rank + 1), `uniform`, or one number per rank.
        top_n: how many of the overall best are candidates too.
        minority: the group that `boosting`'s `alpha` applies to; by default the smallest.
        options: the method's other options, such as `solver`.

    Pandas inputs are matched by their labels. A missed target is logged, and shows in `target_met`.
    """
    reranker, k = rerankers[method], inputs.as_count(k, "k")
    top_n = None if top_n is None else inputs.as_count(top_n, "top_n")
    if top_n is not None and "top_n" in reranker.options.model_fields:
        options, top_n = options | {"top_n": top_n}, None
    settings = _options(method, options, tradeoff, max_c_kl)
    check_k(k)
    history, item_groups = by_number(history, 1), by_number(item_groups, 1)
    labels = LabelOrder.of(scores, history, item_groups)
    scores, history = as_scores(scores), inputs.as_history(labels.by_user(history, "history"))
    n_users, n_groups = history.shape
    if len(scores) != n_users:
        raise InputError(f"scores has {len(scores):,} rows and history {n_users:,}. Give each one per user.")
    if minority is not None and inputs.as_count(minority, "minority") >= n_groups:
        raise InputError(f"minority is {minority}, but the groups are numbered from 0 to {n_groups - 1}.")
    if target is None and reranker.follows_target and not (rules and reranker.takes_rules):
        raise InputError(f"'{method}' needs a target. Give one share per group.")
    groups = Grouping.numbered(inputs.as_membership(labels.item_groups(item_groups), n_groups), minority)
    rules = tuple(labels.rule(rule) for rule in rules)
    for one in rules:
        if one.on == "loss" and (n_labels := len(one.grouping.membership.groups)) != n_users:
            raise InputError(f"scores has {n_users:,} rows, but '{one.label}' has {n_labels:,} users.")
    for grouping in (groups, *(rule.grouping for rule in rules if rule.on != "loss")):
        if len(grouping.membership.groups) != scores.shape[1]:
            given = "item_groups" if grouping is groups else "a rule"
            raise InputError(
                f"scores has {scores.shape[1]:,} columns, but {given} has "
                f"{len(grouping.membership.groups):,} items. Give one column per item."
            )
    target = (
        None
        if target is None
        else inputs.as_target(labels.target(target), history, groups.membership.overlapping)
    )
    lengths, traffic, user_weights = (
        inputs.as_weights(labels.by_user(given, name), n_users, name)
        for name, given in {
            "history_length": history_length,
            "traffic": traffic,
            "user_weights": user_weights,
        }.items()
    )
    rules, segments = inputs.named_segments(rules, labels, n_users)
    audience = Audience(history, lengths, traffic, user_weights, segments=segments)
    if user_groups is not None:
        grouping = inputs.as_user_groups(labels.by_user(user_groups, "user_groups"), "user_groups")
        if len(grouping.membership.groups) != n_users:
            raise InputError(f"user_groups must be one label for each of the {n_users:,} users.")
        audience = replace(audience, groupings=(grouping,))

    policy = Policy(groups, rank_weights(k, weighting), rules)  # type: ignore[arg-type]
    policy = policy.with_target(_as_rule(target, groups))
    for one in policy.list_rules:
        one.check_room(k)
    check_reranker(method, settings, policy, audience, validation is not None)
    split = ScoredSplit(DenseScores(scores), audience, top_n=top_n)
    if isinstance(target, np.ndarray) and target.ndim == 2:
        served = split.candidates(reranker.wants(settings, policy), k).items[:, 0] >= 0
        policy = policy.with_target(_as_rule(_mean(target, served, audience.traffic), groups))
        split.audience = replace(audience, personal_targets=target)
    earlier = None
    if validation is not None:
        then, chosen = inputs.as_validation(validation, labels, scores.shape)
        earlier = ScoredSplit(DenseScores(then), audience, relevant=chosen, top_n=top_n)

    for message in ignored_inputs(method, settings, policy, split.audience):
        logger.warning(message)
    result = solve(method, settings, policy, split, earlier)
    if result.fit is not None and result.fit.cost_note:
        expects_even = "cost" in options or user_groups is not None or history_length is not None
        logger.log(logging.WARNING if expects_even else logging.INFO, result.fit.cost_note)
    _log_misses(result, method, split.n_masked)
    return result


def rule(
    item_groups: Any = None,
    *,
    min: Any = 0,
    max: Any = 1,
    coverage: Any = None,
    per_list: Mapping[str, int] | None = None,
    by: Any = None,
    users: Any = None,
    max_loss: Any = None,
    label: str = "",
) -> Rule:
    """A rule for `rerank`: on groups of items, over all lists or in each, or on the loss of users.

    Each limit is one number for all groups, or one for each.

    Args:
        item_groups: a mask of the items that the rule is about, or one integer per item (-1 for none), or an
            items × groups matrix of 0 and 1.
        min: the least share of exposure.
        max: the greatest share of exposure.
        coverage: the least share of a group's items that is shown to somebody.
        per_list: in place of those, how many items of each group every single list holds: `min`, `max` or
            both. With `within`, only so many first ranks count, as in `{"min": 1, "within": 3}`.
        by: one label per user, such as a country. `min` and `max` then hold among the users of each label.
            A user with -1, None or NaN has none.
        users: in place of `item_groups`, a mask of the users that the rule is about, or one label per user.
            Groups are in the sorted order of their labels. A user with -1, None or NaN is in none.
        max_loss: with `users`, the greatest share of its expected accuracy that a group may lose.
        label: the rule's name in results.
    """
    if users is None and max_loss is None:
        on_groups = inputs.as_rule(item_groups, min, max, coverage, label)
        if per_list is not None:
            return inputs.as_list_rule(on_groups, per_list, label)
        return on_groups if by is None else inputs.as_segment_rule(on_groups, by)
    on_items = any(given is not None for given in (item_groups, coverage, per_list, by))
    on_items = on_items or bool(np.any(min) or np.any(np.not_equal(max, 1)))
    if on_items or users is None or max_loss is None:
        raise InputError("rule: a rule on users takes `users` and `max_loss`, and nothing about items.")
    return inputs.as_loss_rule(users, max_loss, label)


def personal_targets(
    history: Any,
    target: Any,
    *,
    solver: str = "kl",
    user_weights: Any = None,
    traffic: Any = None,
    **options: Any,
) -> np.ndarray:
    """A target for each user (users × groups), near their history, whose mean over users is `target`.

    Args:
        history: users × groups. A user with no history (a row of zeros) gets `target` itself.
        target: one share for each group.
        solver: `kl`, `lp` or `global`.
        user_weights: one number for each user. A user with a greater weight is moved less.
        traffic: how much each user counts in the mean.
        options: for `lp`, its `chunk_size` and `seed`.
    """
    settings = SolverOptions.parse({"solver": solver, **options}, "personal_targets")
    labels = LabelOrder.of(None, history)
    history = inputs.as_history(history)
    target = inputs.as_target(labels.target(target), history)
    if isinstance(target, Bounds) or target.ndim != 1:
        raise InputError("personal_targets needs one exact share per group as its target.")
    weights = inputs.as_weights(labels.by_user(user_weights, "user_weights"), len(history), "user_weights")
    traffic = inputs.as_weights(labels.by_user(traffic, "traffic"), len(history), "traffic")
    return solve_targets(history, target, weights, settings, traffic)


def _mean(personal: np.ndarray, served: np.ndarray, traffic: np.ndarray | None) -> np.ndarray:
    """The mean of the `personal` targets of the users who are `served` a list."""
    counts = np.where(served, 1.0 if traffic is None else traffic, 0)
    return np.average(personal, axis=0, weights=counts if counts.any() else None)


def _as_rule(target: np.ndarray | Bounds | None, groups: Grouping) -> Rule | None:
    """The caller's `target` as a rule on `groups`. Personal targets count by their mean."""
    if isinstance(target, Bounds):
        return Rule.of_bounds("target", groups, target.low, target.high)
    return None if target is None else Rule.of_shares("target", groups, np.atleast_2d(target).mean(axis=0))


def _options(method: str, given: dict[str, Any], tradeoff: float | None, max_c_kl: Any) -> Options:
    """The method's options, from those `given` by keyword and the two that `rerank` names."""
    model = rerankers[method].options
    if tradeoff is not None and "tradeoff" not in model.model_fields:
        logger.warning("'%s' has no λ, so tradeoff=%s has no effect.", method, tradeoff)
        tradeoff = None
    if max_c_kl is not None and "max_c_kl" not in model.model_fields:
        raise InputError(f"'{method}' cannot keep to max_c_kl. Leave it out, or use method='optimal'.")
    named = {"tradeoff": tradeoff, "max_c_kl": max_c_kl}
    return model.parse(given | {key: value for key, value in named.items() if value is not None}, method)


def _log_misses(result: Reranked, method: str, n_masked: int) -> None:
    """Warn of masked scores, and of each rule or constraint that the lists miss."""
    if n_masked:
        logger.warning("Scores far below all others, taken as masks and never shown: %s.", f"{n_masked:,}")
    if result.fit is not None and result.fit.short_note:
        logger.warning(result.fit.short_note)
    missed = [verdict for verdict in (result.verdicts if result.aims else result.rules) if not verdict.met]
    for verdict in missed:
        what = "the target" if verdict.rule.is_target else "a rule"
        logger.warning("'%s' missed %s. %s", method, what, verdict.summary.sentence)
    for conflict in result.fit.conflicts if result.fit else ():
        if conflict.too_few_candidates:
            logger.warning(conflict.sentence(f"'{method}'"))
    if not result.feasible and not missed:
        logger.warning("'%s' missed one of its constraints: see the result's details.", method)
