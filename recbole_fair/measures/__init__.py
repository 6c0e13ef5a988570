"""Metrics of lists, gaps between groups of users and significance, on plain arrays."""

from recbole_fair.measures import definitions  # noqa: F401  (importing them registers them)
