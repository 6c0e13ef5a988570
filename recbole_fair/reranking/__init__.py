"""Rerankers and what they need, on plain arrays. Importing a reranker's module registers it."""

from recbole_fair.reranking import boosting, calibrated, pct, plain, regexp, tfrom

__all__ = ["boosting", "calibrated", "pct", "plain", "regexp", "tfrom"]
