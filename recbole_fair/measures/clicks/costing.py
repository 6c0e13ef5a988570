"""From a log to the change in clicks of any lists, or to the reason why the log cannot tell it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from recbole_fair.core.exposure import Membership
from recbole_fair.errors import option
from recbole_fair.measures.clicks.chance import (
    ClickChance,
    ScoredLists,
    SharedTerms,
    fit_aim,
    fit_shapes,
    group_terms,
    rank_terms,
    weigh_shapes,
)
from recbole_fair.measures.clicks.estimate import ClickJudge, ExpectedClicks, relative_change
from recbole_fair.measures.resampling import FOLDS

FEWEST_CLICKS = 100
# A change gets no number if half its interval is wider than the first, or if the part of it that no longer
# log would narrow is wider than the second. Both are shares of the clicks.
WIDEST_MARGIN, WIDEST_GUESS = 0.10, 0.03
MOST_UNKNOWN = 0.5
_AIMING_FOLDS = FOLDS // 4
_MOST_TANGLED = 0.1  # the weight of the shapes under which rank and score cannot be told apart


class ClickEstimate(BaseModel):
    """What some lists would get in clicks. Where the log cannot tell, there is a `reason` and no number.

    Attributes:
        clicks: The clicks per list.
        change: Their change from those of the scores' own lists, as a share of those.
        low: The lower end of that change's 95% interval.
        high: Its upper end.
        unknown: The share of the lists' entries that the log says nothing about: it never showed their item,
            or hardly ever a score so low or so high.
        unbiased: Whether logged propensities have removed any bias of the fitted chance.
        reason: Why there is no number, and what would help, in whole sentences.
        errors: How far `clicks` moves with each source of error. Two estimates of one run are paired by them.
    """

    clicks: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    unknown: float | None = None
    unbiased: bool = False
    reason: str = ""
    errors: list[float] = []

    def against(self, other: "ClickEstimate") -> tuple[float, float] | None:
        """The change from `other` of the same run, and half the width of its interval; None without numbers."""
        if self.clicks is None or other.clicks is None:
            return None
        return relative_change(self.clicks, self.errors, other.clicks, other.errors)


@dataclass(frozen=True, eq=False)
class ClickCosting:
    """All that is learnt from one log.

    Attributes:
        judge: Estimates the clicks of lists; None if the log cannot.
        reason: Why it cannot.
        aim: The chance that a reranker may maximise. It is fitted on other users than the `judge`.
    """

    judge: ClickJudge | None
    reason: str = ""
    aim: ClickChance | None = None

    @classmethod
    def of(
        cls,
        log: ScoredLists,
        folds: np.ndarray,
        memberships: Sequence[Membership],
        k: int,
        *,
        attention: np.ndarray | None = None,
        aims: bool = False,
    ) -> Self:
        """Fit on the `log`.

        Args:
            log: The logged lists, with their clicks. The users who have scores are numbered first.
            folds: (lists,) the fold of each one's user.
            memberships: The groups of items that the rules are about. There is at least one.
            k: The length of the lists that will be judged.
            attention: (k,) each rank's, as the user gave it. It is used only if the log cannot tell it.
            aims: Whether a reranker will aim at clicks. A quarter of the users are then set aside for it.
        """
        if log.clicks.sum() < FEWEST_CLICKS:
            return cls(None, _too_few(log))
        groups = group_terms(memberships, np.bincount(log.slots.items, minlength=len(memberships[0].groups)))
        unseen = np.flatnonzero(~np.isin(rank_terms(np.arange(k)), rank_terms(log.slots.ranks)))
        reason = _unseen_rank(int(unseen[0])) if len(unseen) else ""
        for given in [None] if attention is None else [None, attention]:
            if given is None and reason:
                continue
            if given is not None:
                log = ScoredLists(log.slots.where(log.slots.ranks < k), log.scales, log.users)
            shared, aim, judged = SharedTerms.of(log, groups, k, given), None, np.arange(len(folds))
            aside = folds < _AIMING_FOLDS
            clicks_aside = log.clicks[aside[log.slots.rows]].sum()
            if aims and FEWEST_CLICKS <= clicks_aside <= log.clicks.sum() / 2:
                aim = fit_aim(log.take(np.flatnonzero(aside)), shared)
                judged = judged if aim is None else np.flatnonzero(~aside)
            rest = log.take(judged)
            shapes = weigh_shapes(fit_shapes(rest, shared))
            if sum(weight for shape, weight in shapes.items() if shape.tangled) <= _MOST_TANGLED:
                return cls(ClickJudge.of(rest, folds[judged], shapes), aim=aim)
            reason = _tangled()
        return cls(None, reason)


def estimate_of(found: ExpectedClicks, own: ExpectedClicks, *, by_scores: bool = True) -> ClickEstimate:
    """The estimate for lists that are expected to get `found`, where the scores' own lists get `own`.

    `by_scores` says that the lists were chosen by those scores alone, and not by some further knowledge.
    """
    change, margin = relative_change(found.clicks, found.errors, own.clicks, own.errors)
    guess = relative_change(found.clicks, found.guesses, own.clicks, own.guesses)[1]
    explore = "Log some traffic that is served these lists, or lists drawn at random with their propensity."
    reason = ""
    if not by_scores and not found.unbiased:
        reason = f"The rescorer knows more than the scores, and the log cannot say what that is worth. {explore}"
    elif max(found.unknown, own.unknown) > MOST_UNKNOWN:
        reason = (
            f"The log says nothing about {max(found.unknown, own.unknown):.0%} of what would be shown. Check "
            f"that it was made with these scores. {explore}"
        )
    elif guess > WIDEST_GUESS:
        reason = f"The lists go too far from the scores that the log showed. {explore}"
    elif margin > WIDEST_MARGIN:
        reason = (
            f"The log has too few clicks on items like these: the interval would be ±{margin:.0%}. Give a "
            "longer log, or one that shows more of them."
        )
    if reason:
        return ClickEstimate(unknown=found.unknown, reason=reason)
    return ClickEstimate(
        clicks=found.clicks,
        change=change,
        low=change - margin,
        high=change + margin,
        unknown=found.unknown,
        unbiased=found.unbiased,
        errors=[float(f"{error:.5g}") for error in found.errors],
    )


def _too_few(log: ScoredLists) -> str:
    return f"The log has {log.clicks.sum():,.0f} clicks, and at least {FEWEST_CLICKS} are needed."


def _ask_for_weighting() -> str:
    return f"Give the attention that each rank gets, as in {option('weighting', '1,0.6,0.4,…')}"


def _unseen_rank(rank: int) -> str:
    shorter = f", or give {option('k', rank)}" if rank else ""
    return f"The log never shows rank {rank + 1}. {_ask_for_weighting()}{shorter}."


def _tangled() -> str:
    return (
        "In the log, an item's score follows from its rank, so the clicks that come from each cannot be told "
        f"apart. {_ask_for_weighting()}."
    )
