"""An estimate of clicks, as results store it."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

STANDARD_ERRORS = 1.96  # in half a 95% interval

Errors = Sequence[float] | np.ndarray


def relative_change(
    clicks: float, errors: Errors, before: float, errors_before: Errors
) -> tuple[float, float]:
    """The change from `before` to `clicks` as a share of `before`, and half the width of its 95% interval."""
    ratio = clicks / before
    error = np.linalg.norm(np.asarray(errors) - ratio * np.asarray(errors_before)) / before
    return ratio - 1, STANDARD_ERRORS * float(error)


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
    errors: list[float] = Field(default=[], repr=False)

    def against(self, other: "ClickEstimate") -> tuple[float, float] | None:
        """The change from `other` of the same run, and half its interval; None without numbers."""
        if self.clicks is None or other.clicks is None:
            return None
        return relative_change(self.clicks, self.errors, other.clicks, other.errors)
