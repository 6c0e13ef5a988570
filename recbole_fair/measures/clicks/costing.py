"""From a log to the change in clicks of any lists, or to the reason why the log cannot tell it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from recbole_fair.core.click_estimate import ClickEstimate, relative_change
from recbole_fair.core.exposure import Membership
from recbole_fair.core.scores import Batch
from recbole_fair.core.slots import Slots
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
from recbole_fair.measures.clicks.estimate import ClickJudge, ExpectedClicks
from recbole_fair.measures.clicks.log import ClickLog, ScoredLog, scores_of
from recbole_fair.measures.resampling import FOLDS

FEWEST_CLICKS = 100
# A change gets no number if half its interval is wider than the first, or if most of it comes from guessing
# the shape and that part is wider than the second. Both are shares of the clicks.
WIDEST_MARGIN, WIDEST_GUESS = 0.20, 0.04
MOST_UNKNOWN, MOST_IN_UNSEEN_GROUPS = 0.5, 0.03  # shares of the lists' entries
_AIMING_FOLDS = FOLDS // 4
_MOST_TANGLED = 0.1  # the weight of the shapes under which rank and score cannot be told apart


@dataclass(frozen=True, eq=False)
class ClickCosting:
    """All that is learnt from one log, about lists for the users who have scores.

    Attributes:
        log: The log, and those users' scores.
        scored: The log's entries that have a score.
        own: The best-scored lists, from which every change is measured.
        traffic: (users,) how much each one's list counts. They sum to 1.
        judge: Estimates the clicks of lists; None if the log cannot.
        reason: Why it cannot.
        aim: The chance that a reranker may maximise. It is fitted on other users than the `judge`.
    """

    log: ClickLog
    scored: ScoredLog
    own: Slots
    traffic: np.ndarray
    judge: ClickJudge | None = None
    reason: str = ""
    aim: ClickChance | None = None
    _of_own: dict[int, ExpectedClicks] = field(default_factory=dict, init=False)  # by the length of the lists

    @classmethod
    def of(
        cls,
        log: ClickLog,
        own: Slots,
        memberships: Sequence[Membership],
        *,
        traffic: np.ndarray | None = None,
        attention: np.ndarray | None = None,
        aims: bool = False,
    ) -> "ClickCosting":
        """Fit on the `log`.

        Args:
            log: The logged lists, and the scores.
            own: The best-scored list of each user who has scores, with those scores.
            memberships: The groups of items that the rules are about.
            traffic: (users,) how much each one's list counts. By default they count alike.
            attention: Each rank's, as the user gave it. It is used only if the log cannot tell it.
            aims: Whether a reranker will aim at clicks. A quarter of the users are then set aside for it.
        """
        scored, k = ScoredLog.of(log, own), int(own.ranks.max()) + 1
        traffic = np.ones(len(own)) if traffic is None or not traffic.any() else traffic
        unfitted, lists = cls(log, scored, own, traffic / traffic.sum()), scored.lists
        if scored.reason or lists.clicks.sum() < FEWEST_CLICKS:
            return replace(unfitted, reason=scored.reason or _too_few_clicks_reason(lists))
        groups = group_terms(memberships, np.bincount(lists.slots.items, minlength=log.scores.shape[1]))
        unseen = np.flatnonzero(~np.isin(rank_terms(np.arange(k)), rank_terms(lists.slots.ranks)))
        judge, aim = None, None
        if not len(unseen):
            judge, aim = _fit(
                lists, log.folds, partial(SharedTerms.of, groups=groups, k=k, attention=None), aims
            )
        if judge is None and attention is not None:
            lists = replace(lists, slots=lists.slots.where(lists.slots.ranks < k))
            if lists.clicks.sum() >= FEWEST_CLICKS:
                judge, aim = _fit(
                    lists, log.folds, partial(SharedTerms.of, groups=groups, k=k, attention=attention), aims
                )
        if judge is None:
            return replace(
                unfitted, reason=_unseen_rank_reason(int(unseen[0])) if len(unseen) else _tangled_reason()
            )
        return replace(unfitted, judge=judge, aim=aim)

    def with_scores(self, slots: Slots) -> Slots:
        """The lists `slots`, one for each user in order, with the table's scores in place of any others."""
        return replace(slots, scores=scores_of(self.log.scores, slots.rows, slots.items))

    def estimate(self, slots: Slots, k: int, *, by_scores: bool = True) -> ClickEstimate:
        """What the first `k` ranks of the lists `slots` would get. Lists beyond the users' are not read.

        `by_scores` says that the lists were chosen by the table's scores, and not by some further knowledge.
        """
        if self.judge is None:
            return ClickEstimate(reason=self.reason)
        if k not in self._of_own:
            self._of_own[k] = self.judge.expect(self._first_ranks(self.own, k), self.traffic, None)
        lists, own = self._first_ranks(slots.take(np.arange(len(self.own))), k), self._of_own[k]
        if lists.slots.scores is None or not len(lists.slots.items) or np.isinf(lists.slots.scores).any():
            return ClickEstimate(reason="The lists are empty, or hold items that have no score.")
        return _estimate_of(self.judge.expect(lists, self.traffic, own), own, by_scores)

    def appeal(self, users: np.ndarray, batch: Batch) -> np.ndarray:
        """What a reranker that aims at clicks gets for the scores of `batch`, whose rows index `users`."""
        assert self.aim is not None and batch.items is not None
        appeal = np.full(batch.scores.shape, -np.inf)
        at = np.nonzero(batch.scores > -np.inf)
        appeal[at] = self.aim.appeal(
            batch.scores[at], batch.items[at], users[batch.rows[at[0]]], self.scored.scales
        )
        return appeal

    def _first_ranks(self, slots: Slots, k: int) -> ScoredLists:
        """The first `k` ranks of the lists `slots`, with their scores."""
        return ScoredLists(
            self.with_scores(slots.where(slots.ranks < k)), self.scored.scales, np.arange(len(slots))
        )


def _fit(
    log: ScoredLists, folds: np.ndarray, terms_for: Callable[[ScoredLists], SharedTerms], aims: bool
) -> tuple[ClickJudge | None, ClickChance | None]:
    """The judge, unless rank and score cannot be told apart, and an aim if that is wanted and can be had."""
    aside, aim = folds < _AIMING_FOLDS, None
    if aims and FEWEST_CLICKS <= log.clicks[aside[log.slots.rows]].sum() <= log.clicks.sum() / 2:
        for_aim = log.take(np.flatnonzero(aside))
        aim = fit_aim(for_aim, terms_for(for_aim))
    if aim is not None:
        log, folds = log.take(np.flatnonzero(~aside)), folds[~aside]
    shapes = weigh_shapes(fit_shapes(log, terms_for(log)))
    if sum(weight for shape, weight in shapes.items() if shape.tangled) > _MOST_TANGLED:
        return None, None
    return ClickJudge.of(log, folds, shapes), aim


def _estimate_of(found: ExpectedClicks, own: ExpectedClicks, by_scores: bool) -> ClickEstimate:
    """The estimate for lists that are expected to get `found`, where the scores' own lists get `own`."""
    change, margin = relative_change(found.clicks, found.errors, own.clicks, own.errors)
    guess = relative_change(found.clicks, found.guesses, own.clicks, own.guesses)[1]
    explore = "Log some traffic that is served these lists, or lists drawn at random with their propensity."
    reason = ""
    if not by_scores and not found.unbiased:
        reason = (
            f"The rescorer knows more than the scores, and the log cannot say what that is worth. {explore}"
        )
    elif max(found.unknown, own.unknown) > MOST_UNKNOWN:
        reason = (
            f"The log says nothing about {max(found.unknown, own.unknown):.0%} of what would be shown. Check "
            f"that it was made with these scores. {explore}"
        )
    elif found.in_unseen_groups - own.in_unseen_groups > MOST_IN_UNSEEN_GROUPS:
        reason = (
            f"The lists give {found.in_unseen_groups:.0%} of their entries to groups that the log hardly "
            f"ever showed, so nobody knows how well the scores rate those. {explore}"
        )
    elif guess > max(WIDEST_GUESS, margin / 2**0.5):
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


def _too_few_clicks_reason(log: ScoredLists) -> str:
    return f"The log has {log.clicks.sum():,.0f} clicks, and at least {FEWEST_CLICKS} are needed."


def _ask_for_weighting() -> str:
    return (
        "Give the attention that each rank gets, as in --weighting 1,0.6,0.4 "
        "(in Python, fair={'weighting': [1, 0.6, 0.4]})"
    )


def _unseen_rank_reason(rank: int) -> str:
    shorter = f", or give {option('k', rank)}" if rank else ""
    return f"The log never shows rank {rank + 1}. {_ask_for_weighting()}{shorter}."


def _tangled_reason() -> str:
    return (
        "In the log, an item's score follows from its rank, so the clicks that come from each cannot be told "
        f"apart. {_ask_for_weighting()}."
    )
