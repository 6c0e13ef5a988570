"""The stored results of a run: the format of `results.json`, and how older formats are read."""

from recbole_fair.core.verdicts import RuleResult
from recbole_fair.results.records import (
    FORMAT,
    TARGET_KNOB,
    GroupExposure,
    GroupSize,
    Identity,
    MetricInfo,
    Results,
    Row,
    SweepPoint,
    Trial,
    UserGroupMeans,
    Values,
)

__all__ = [
    "FORMAT",
    "TARGET_KNOB",
    "GroupExposure",
    "GroupSize",
    "Identity",
    "MetricInfo",
    "Results",
    "Row",
    "RuleResult",
    "SweepPoint",
    "Trial",
    "UserGroupMeans",
    "Values",
]
