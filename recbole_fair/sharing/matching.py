"""II-GOOT's two matchings of users, and the samples that paired users share."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from recbole_fair.errors import InputError
from recbole_fair.registry import Options
from recbole_fair.sharing.approximate import assign_approximately
from recbole_fair.sharing.assignment import BYTES_PER_PAIR, assign_by_sinkhorn, assign_exactly
from recbole_fair.sharing.similarity import (
    as_binary,
    as_disliked,
    as_mask,
    cosine_by_row,
    cosine_matrix,
    lengths,
    overlap_bound,
)

logger = logging.getLogger("recbole_fair")


class TransportOptions(Options):
    """How users are matched."""

    transport: Literal["exact", "sinkhorn"] = Field(
        default="exact",
        description="`exact` is the network simplex; `sinkhorn` is the paper's solver, rounded.",
    )
    epsilon: float = Field(
        default=0.01, ge=1e-6, le=1e3, description="`sinkhorn`: the weight of the entropy."
    )
    max_iterations: int = Field(
        default=1000, ge=1, le=1_000_000, description="`sinkhorn`: the most iterations at each value of ε."
    )
    max_memory_gb: float = Field(
        default=4.0, gt=0, description="`sinkhorn`: a problem that needs more is refused."
    )
    max_exact_pairs: int = Field(
        default=10_000_000,
        ge=0,
        description="`exact`: above this many overlapping pairs of users, the approximate route is taken.",
    )
    strongest_edges: int = Field(
        default=16,
        ge=1,
        le=1000,
        description="Approximate route: the partners that a user keeps from each search.",
    )
    search_visits: int = Field(
        default=50,
        ge=1,
        le=1_000_000,
        description="Approximate route: the users that a search looks at, per item of the history.",
    )


@dataclass(frozen=True, eq=False)
class Matching:
    """Who is matched with whom.

    Attributes:
        users: (matches,) the users who got a partner.
        partners: (matches,) each one's partner or centre.
        similarity: (matches,) the cosine of the two histories.
        exact: Whether the total similarity is known to be the greatest possible.
    """

    users: np.ndarray
    partners: np.ndarray
    similarity: np.ndarray
    exact: bool


def pair_users(history: csr_array, advantaged: np.ndarray, options: TransportOptions) -> Matching:
    """The intra stage: pair the less active half of the disadvantaged users with the more active half.

    With an odd count, one of the more active half stays unpaired. Users with no history take no part.

    Args:
        history: Users × items, with an entry for each training item.
        advantaged: (users,) true for each advantaged user.
        options: How the matching is solved.
    """
    history = as_binary(history)
    return _match(history, *_halves(history, advantaged), options)


def cluster_users(history: csr_array, advantaged: np.ndarray, options: TransportOptions) -> Matching:
    """The inter stage: an advantaged centre for each disadvantaged user, in clusters of even size.

    Users with no history take no part. The arguments are those of `pair_users`.
    """
    history = as_binary(history)
    return _match(history, *_members_and_centres(history, advantaged), options)


def check_pairing(history: csr_array, advantaged: np.ndarray, options: TransportOptions) -> None:
    """Refuse, in linear time, what `pair_users` would refuse for the same arguments."""
    history = as_binary(history)
    less_active, more_active = _halves(history, advantaged)
    _check_memory(history[less_active], history[more_active], options)


def check_clustering(history: csr_array, advantaged: np.ndarray, options: TransportOptions) -> None:
    """Refuse, in linear time, what `cluster_users` would refuse for the same arguments."""
    history = as_binary(history)
    members, centres = _members_and_centres(history, advantaged)
    _check_memory(history[members], history[centres], options)


def shared_samples(
    history: csr_array, pairs: Matching, weight: float, disliked: csr_array | None = None
) -> csr_array:
    """Users × items: `weight` on each item that a user lacks and their partner has, both ways.

    Partners with nothing in common share nothing.

    Args:
        history: Users × items, with an entry for each training item.
        pairs: What `pair_users` returned.
        weight: What a shared item is worth, in real interactions.
        disliked: Users × items, with an entry for each item that a user must not get.
    """
    history = as_binary(history)
    alike = pairs.similarity > 0
    ends = np.stack([pairs.users[alike], pairs.partners[alike]])
    lenders = csr_array(
        (np.ones(ends.size), (ends.ravel(), ends[::-1].ravel())), shape=(history.shape[0],) * 2
    )
    offered = as_binary(lenders @ history)
    is_new = offered > history + as_disliked(disliked, history)
    shared = is_new.astype(float) * weight
    shared.eliminate_zeros()
    return shared


def _groups(history: csr_array, advantaged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The disadvantaged and the advantaged users who have a history."""
    advantaged, active = as_mask(advantaged, history), lengths(history) > 0
    return np.flatnonzero(active & ~advantaged), np.flatnonzero(active & advantaged)


def _halves(history: csr_array, advantaged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The less active and the more active half of the disadvantaged users."""
    disadvantaged, _ = _groups(history, advantaged)
    if len(disadvantaged) < 2:
        raise InputError(
            "Pairing needs at least 2 disadvantaged users with a training history, and there are "
            f"{len(disadvantaged)}. Choose user_groups that leave more."
        )
    by_activity = disadvantaged[np.argsort(lengths(history)[disadvantaged], kind="stable")]
    half = len(by_activity) // 2
    return np.sort(by_activity[:half]), np.sort(by_activity[half:])


def _members_and_centres(history: csr_array, advantaged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The disadvantaged and the advantaged users, unless one of the groups is empty."""
    members, centres = _groups(history, advantaged)
    if not (len(members) and len(centres)):
        raise InputError(
            f"Clustering needs users in both groups, and {len(centres):,} of the "
            f"{len(members) + len(centres):,} with a training history are advantaged. "
            "Choose user_groups that split them."
        )
    return members, centres


def _check_memory(left: csr_array, right: csr_array, options: TransportOptions) -> None:
    """Refuse to match `left` with `right` by Sinkhorn if that may need more memory than is allowed."""
    if options.transport != "sinkhorn":
        return
    if (needed := overlap_bound(left, right) * BYTES_PER_PAIR / 1e9) > options.max_memory_gb:
        raise InputError(
            f"transport: sinkhorn on {left.shape[0]:,} × {right.shape[0]:,} users needs up to "
            f"{needed:.3g} GB, and max_memory_gb is {options.max_memory_gb:g}. "
            "Raise it, or use transport: exact."
        )


def _match(history: csr_array, users: np.ndarray, others: np.ndarray, options: TransportOptions) -> Matching:
    """Give each of `users` one of `others`, by the route that `options` and their number call for."""
    left, right = history[users], history[others]
    _check_memory(left, right, options)
    n_pairs = overlap_bound(left, right)
    exact = options.transport == "exact" and n_pairs <= options.max_exact_pairs
    if exact:
        chosen = assign_exactly(cosine_matrix(left, right))
    elif options.transport == "sinkhorn":
        chosen = assign_by_sinkhorn(cosine_matrix(left, right), options.epsilon, options.max_iterations)
    else:
        logger.info(
            "Matching approximately: up to %s pairs of users overlap, and max_exact_pairs is %s.",
            f"{n_pairs:,}",
            f"{options.max_exact_pairs:,}",
        )
        chosen = assign_approximately(left, right, options.strongest_edges, options.search_visits)
    return Matching(users, others[chosen], cosine_by_row(left, right[chosen]), exact)
