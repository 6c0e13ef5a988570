"""Boosting: rank by score + α, with one α per group."""

from functools import partial

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.registry import Options
from recbole_fair.reranking.greedy import BONUS, greedy_lists
from recbole_fair.reranking.problem import Problem, Selection, register_reranker
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.tuning import LEAST_RELEVANCE, NEAR, Tuner, score_scale

MAX_STEPS = 300
PATIENCE = 60  # the search stops after this many steps without progress
SAMPLE_SIZE = 1000  # lists on which the first, rough search runs


class BoostingOptions(Options):
    """`fair.boosting`."""

    alpha: float | None = Field(
        None, description="α, added to the minority group's scores. By default it is tuned to the target."
    )


@register_reranker("boosting", options=BoostingOptions, tunes="alpha", personalised=False)
def boosting(problem: Problem, options: BoostingOptions) -> Selection:
    """Add the given α to the minority's scores, or tune one α for each group to the target."""
    queues = Queues.of(problem)
    if options.alpha is None:
        alphas = _tuned_alphas(problem, queues)
    else:
        alphas = options.alpha * _minority_only(problem)
    details = {"alphas": alphas.tolist(), "tuned": options.alpha is None}
    if len(alphas) == 2 or options.alpha is not None:
        details["alpha"] = float(alphas[problem.minority])
    return Selection(_boosted_lists(problem, queues, alphas), details)


def _boosted_lists(problem: Problem, queues: Queues, alphas: np.ndarray) -> np.ndarray:
    return greedy_lists(problem, queues, BONUS, alphas, score_weight=1, gain_weight=1)


def _minority_only(problem: Problem) -> np.ndarray:
    """1 for the minority group, and 0 for the others."""
    return (np.arange(problem.membership.n_groups) == problem.minority).astype(float)


def _tuned_alphas(problem: Problem, queues: Queues) -> np.ndarray:
    """The α of each group that comes nearest to the target, and of those keeps the most score."""
    n_groups, scale = problem.membership.n_groups, score_scale(queues.scores)
    largest = _largest_useful_alpha(queues, scale)
    tuner = Tuner(problem, queues, partial(_boosted_lists, problem, queues))
    error = tuner.attempt(np.zeros(n_groups)).error
    if n_groups == 2:  # exposure rises with α, so its sign is known
        direction = -np.sign(error[problem.minority]) * _minority_only(problem)
        tuner.search(lambda x: direction * min(scale * np.exp(-x), largest))
    else:
        steps = np.full(n_groups, scale / 10)
        every = len(queues.items) // SAMPLE_SIZE
        if every >= 4:  # most of the way is found on a sample
            sample = queues.sample(every)
            rough = Tuner(problem, sample, partial(_boosted_lists, problem, sample))
            rough.attempt(np.zeros(n_groups))
            _balance(rough, steps, largest)
            tuner.attempt(rough.nearest.setting)
            steps /= 20
        _balance(tuner, steps, largest)
        nearest = tuner.nearest.setting
        # Smaller αs may come just as near, and keep more score.
        tuner.search(lambda x: nearest / (1 + np.exp(x - 5)), span=4)
    return tuner.best.setting + 0.0  # turns -0.0 into 0.0


def _largest_useful_alpha(queues: Queues, scale: float) -> float:
    """An α that lifts any item above all others, but is not so large that rounding loses the scores."""
    highest = float(queues.scores[:, 0].max())
    lowest = float(queues.scores.min(where=queues.items != NO_ITEM, initial=np.inf))
    above_all = 2 * (highest - lowest) if highest > lowest else 1.0
    return min(above_all, scale / LEAST_RELEVANCE)


def _balance(tuner: Tuner, steps: np.ndarray, largest: float) -> None:
    """Move each α against its group's error, by a step that grows until the error changes sign (Rprop).

    The errors are the gradient of a convex function of α, the dual. Using only their signs makes the
    descent indifferent to the scale of the scores, and to the plateaus where a group is in no list at all.
    """
    last = tuner.attempts[-1]
    previous = np.zeros(len(steps))
    least_error, least_dual, last_gain = np.inf, np.inf, 0
    for step in range(MAX_STEPS):
        error, dual = np.abs(last.error).sum(), last.relevance + last.setting @ last.error
        if error < least_error or dual < least_dual:
            least_error, least_dual, last_gain = min(error, least_error), min(dual, least_dual), step
        if (last.met and last.distance < NEAR / 5) or step - last_gain > PATIENCE:
            return
        signs = np.sign(last.error)
        kept_sign, changed_sign = signs * previous > 0, signs * previous < 0
        growth = 1.3 if dual == least_dual else 1.1  # steps grow more slowly after an overshoot
        steps = np.minimum(steps * np.select([kept_sign, changed_sign], [growth, 0.5], 1), largest)
        previous = np.where(changed_sign, 0, signs)
        alphas = last.setting - steps * signs
        last = tuner.attempt(alphas - np.median(alphas))
