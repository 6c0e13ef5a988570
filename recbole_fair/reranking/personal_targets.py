"""Personal targets q̂_u whose mean, by traffic, is the overall target q̂ (PCT, section 4.1)."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.errors import InputError
from recbole_fair.registry import Options
from recbole_fair.reranking.kl_solver import kl_targets
from recbole_fair.reranking.problem import Problem

Solver = Literal["kl", "lp", "global"]
SOLVER_HELP = "Personal targets: `kl` (least miscalibration), `lp` (the paper's Eq. 6) or `global` (none)."


class SolverOptions(Options):
    solver: Solver = Field("kl", description=SOLVER_HELP)
    chunk_size: int | None = Field(None, ge=1, description="`lp`: solve random chunks of at most this size.")
    seed: int = Field(0, ge=0, description="`lp`: the seed that deals users into chunks.")

    @model_validator(mode="after")
    def _chunks_need_lp(self) -> Self:
        if self.chunk_size is not None and self.solver != "lp":
            raise ValueError("`chunk_size` applies to the solver `lp` only")
        return self


def check_solver(options: SolverOptions, policy: Policy, audience: Audience) -> None:
    """The linear program can be infeasible, and needs no scores to say so."""
    if options.solver == "lp" and policy.target is not None and audience.personal_targets is None:
        history = csr_array(audience.history).toarray()
        solve_targets(history, policy.target.low, None, options, audience.traffic)


def problem_targets(problem: Problem, options: SolverOptions) -> np.ndarray:
    """The caller's personal targets, or else the solver's. Users without a list take no part."""
    if problem.audience.personal_targets is not None:
        return problem.audience.personal_targets
    served = problem.candidates.items[:, :1] != NO_ITEM
    history = problem.history if served.all() else problem.history * served
    return solve_targets(
        history, problem.shares, problem.audience.user_weights, options, problem.audience.traffic
    )


def solve_targets(
    history: np.ndarray,
    target: np.ndarray,
    user_weights: np.ndarray | None,
    options: SolverOptions,
    traffic: np.ndarray | None = None,
) -> np.ndarray:
    """q̂_u, users × groups. A user with no history gets q̂, and one with no traffic their own history.

    Args:
        history: users × groups: each user's own mix, p_u.
        target: (groups,) the overall target q̂.
        user_weights: (users,) w_u, if the users do not all count alike.
        options: which solver to use.
        traffic: (users,) how much each user's list counts in exposure, if not all count alike.
    """
    targets = np.tile(target, (len(history), 1))
    if options.solver == "global":
        return targets
    traffic, known = np.ones(len(history)) if traffic is None else traffic, history.any(axis=1)
    targets[known & (traffic == 0)] = history[known & (traffic == 0)]
    users = np.flatnonzero(known & (traffic > 0))
    if not len(users):
        return targets
    weights = np.ones(len(history)) if user_weights is None else user_weights
    chunks = [users]
    if options.chunk_size is not None:
        shuffled = np.random.default_rng(options.seed).permutation(users)
        chunks = np.array_split(shuffled, -(-len(users) // options.chunk_size))
    solver = kl_targets if options.solver == "kl" else lp_targets
    for chunk in chunks:
        counts = traffic[chunk] / traffic[chunk].mean()
        # A user who counts as several spreads their weight over them.
        targets[chunk] = solver(history[chunk], target, weights[chunk] / counts, counts)
    return targets


def lp_targets(
    history: np.ndarray, target: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Eqs. 4 to 7: q̂_u = p_u − γ_u·g, with the least Σ w_u·γ_u. Each row stands for `counts` users.

    The constraint only fixes Σ γ_u, so the program is a fractional knapsack: the lightest users take their
    whole step l_u, and those at the last weight needed share the rest evenly.
    """
    # This is g, scaled so that the steps must average 1.
    direction = np.average(history, axis=0, weights=counts) - target
    moving = np.abs(direction) > 1e-12
    if not moving.any():
        return history.copy()
    limits = ((history[:, moving] - (direction[moving] < 0)) / direction[moving]).min(axis=1).clip(min=0)
    needed, room = len(history), counts * limits
    if room.sum() < needed * (1 - 1e-9):
        raise InputError(
            "Solver 'lp' is infeasible here: moving every user along one direction covers only "
            f"{np.floor(1000 * room.sum() / needed) / 10:g}% of the way to the target. Use solver 'kl', "
            "which always has a solution."
        )
    order = np.argsort(weights, kind="stable")
    last_weight = weights[order[np.searchsorted(np.cumsum(room[order])[:-1], needed)]]
    steps = np.where(weights < last_weight, limits, 0)
    tied = weights == last_weight
    steps[tied] = _spread_evenly(needed - steps @ counts, limits[tied], counts[tied])
    return (history - steps[:, None] * direction * moving).clip(0, 1)


def _spread_evenly(total: float, limits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """min(limit, level) for each, at the level where they sum to `total`."""
    order = np.argsort(limits)
    room = (counts * limits)[order]
    levels = (total - (np.cumsum(room) - room)) / np.cumsum(counts[order][::-1])[::-1]
    return np.minimum(limits, levels.max())
