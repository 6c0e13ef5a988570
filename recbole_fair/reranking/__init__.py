"""Rerankers and what they need, on plain arrays. Importing a reranker's module registers it."""

from recbole_fair.reranking import boosting, calibrated, optimal, pct, plain, regexp, tfrom, ufr

__all__ = ["boosting", "calibrated", "optimal", "pct", "plain", "regexp", "tfrom", "ufr"]
