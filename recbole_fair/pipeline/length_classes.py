"""Keeping memory in step with a table's rows, though rerankers work on rectangles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import ROUNDING, Rule
from recbole_fair.core.scores import Scores, SparseScores
from recbole_fair.core.slots import ListAccuracy, Slots
from recbole_fair.reranking.solving import Reranked

ALWAYS_FITS = 20_000_000  # cells


@dataclass(frozen=True, eq=False)
class LengthClass:
    """Lists that are reranked together, as one rectangle.

    Attributes:
        rows: (lists of the class,) their indices in the split.
        scores: their scores.
        k: the length of their lists, which is less than K if none has K candidates.
        widest: the most candidates that a list may keep, if memory sets a limit.
    """

    rows: np.ndarray
    scores: Scores
    k: int
    widest: int | None = None


def length_classes(scores: Scores, n_rows: int, k: int) -> list[LengthClass]:
    """The `n_rows` lists of `scores`, of length `k`, in classes.

    There is one class, unless a rectangle of lists × `k` would be far larger than the table. Lists of like
    length then form a class each, the shortest first.
    """
    if not isinstance(scores, SparseScores):
        return [LengthClass(np.arange(n_rows), scores, k)]
    lengths, cells = np.diff(scores.matrix.indptr), max(ALWAYS_FITS, 2 * scores.matrix.nnz)
    if n_rows * k <= cells:
        return [LengthClass(np.arange(n_rows), scores, k, cells // n_rows)]
    classes = np.ceil(np.log2(lengths.clip(1, k)) / 2)
    return [
        LengthClass(
            rows, SparseScores(scores.matrix[rows]), int(lengths[rows].max().clip(1, k)), cells // len(rows)
        )
        for rows in (np.flatnonzero(classes == one) for one in np.unique(classes))
    ]


def what_is_left(
    policy: Policy, k: int, done: Sequence[Reranked] = (), everyone: Audience | None = None
) -> Policy:
    """`policy` for the next class of lists, of length `k`, which makes up for what earlier ones missed.

    `done` holds the earlier classes' lists, and `everyone` is the audience of all classes together.
    """
    policy = policy if k == policy.k else replace(policy, weights=policy.weights[:k])
    if not done or everyone is None:
        return policy

    def weight(audience: Audience, counted: np.ndarray) -> float:
        return float(counted.sum() if audience.traffic is None else audience.traffic @ counted)

    served = [weight(one.audience, one.slots.lengths > 0) for one in done]
    left = weight(everyone, np.ones(len(everyone))) - sum(
        weight(o.audience, np.ones(len(o.audience))) for o in done
    )

    def remainder(rule: Rule) -> Rule:
        if rule.on != "exposure" or rule.by is not None or left <= 0:
            return rule
        given = sum(share * rule.values(one.reach) for share, one in zip(served, done, strict=True))
        low, high = (
            ((left + sum(served)) * side - given).clip(0, left) / left for side in (rule.low, rule.high)
        )
        if rule.divides:
            return replace(rule, low=low / low.sum(), high=low / low.sum())
        return replace(rule, low=low, high=np.where(rule.high < 1, high, 1))

    return replace(policy, all_rules=tuple(map(remainder, policy.all_rules)))


def joined(
    parts: Sequence[LengthClass],
    done: Sequence[Reranked],
    policy: Policy,
    everyone: Audience,
    takes_rules: bool,
) -> Reranked:
    """The lists `done` of the classes `parts` as one set, for `everyone` and under `policy`.

    A class may miss what the whole meets, so a reranker that `takes_rules` is judged again on the whole.
    """
    order = np.argsort(np.concatenate([part.rows for part in parts]))
    slots = Slots.concatenate([one.slots for one in done]).take(order)
    whole = Reranked(slots, policy, everyone, done[-1].aims, {"parts": [one.details for one in done]})
    if accuracies := [one.accuracy for one in done if one.accuracy is not None]:
        columns = (np.concatenate(column)[order] for column in zip(*accuracies, strict=True))
        whole = replace(whole, accuracy=ListAccuracy(*columns))
    feasible = all(one.feasible for one in done)
    if takes_rules:
        budgets = [one.fit.max_c_kl for one in done if one.fit and one.fit.max_c_kl is not None]
        feasible = not (budgets and whole.c_kl > max(budgets) + ROUNDING) and all(
            rule.judge(whole.reach).met for rule in policy.all_rules
        )
    whole.details["feasible"] = feasible
    return whole
