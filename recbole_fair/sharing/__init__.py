"""Who learns from whom: pairs and clusters of similar users, and the samples that they share or borrow."""

from recbole_fair.sharing.borrowing import BorrowingOptions, borrow_samples
from recbole_fair.sharing.matching import (
    Matching,
    TransportOptions,
    check_clustering,
    check_pairing,
    cluster_users,
    pair_users,
    shared_samples,
)

__all__ = [
    "BorrowingOptions",
    "Matching",
    "TransportOptions",
    "borrow_samples",
    "check_clustering",
    "check_pairing",
    "cluster_users",
    "pair_users",
    "shared_samples",
]
