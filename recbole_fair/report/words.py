"""Numbers and lists of names as text. Verdicts and shares are worded in `core.verdicts`."""

from collections.abc import Iterable
from math import ceil, isnan, log10

from recbole_fair.measures.significance import CONFIDENCE, FALSE_DISCOVERY_RATE, Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn

UNDEFINED = "–"


def decimals(values: Iterable[float]) -> int:
    """The decimals for `values` that stand together: four digits of the largest, or two if it is near 0."""
    largest = max((abs(value) for value in values if not isnan(value)), default=0)
    size = ceil(log10(largest)) - 1 if largest else -1
    return max(3 - size, 0) if size >= 0 else min(max(4, 1 - size), 6)


def places_for(block: ResultBlock, column: ResultColumn) -> int:
    """The decimals of `column`. They are the same for every method, and for a metric's groups and gaps."""
    facets = [other for other in block.columns if other.per_user_key == column.per_user_key]
    return decimals(entry.mean(facet) for entry in block.entries for facet in facets)


def number(value: float, places: int | None = None) -> str:
    """`value` with `places` decimals, by default as many as it needs. NaN is a dash."""
    if isnan(value):
        return UNDEFINED
    return f"{value:z.{decimals([value]) if places is None else places}f}"


def signed(value: float, places: int | None = None) -> str:
    """The same with its sign, unless it rounds to 0."""
    text = number(value, places)
    return text.replace("-", "−") if isnan(value) or float(text) <= 0 else f"+{text}"


def change(before: float, after: float) -> str:
    """From `before` to `after`: in per cent, unless there is nothing to be relative to."""
    if isnan(after - before) or not before:
        return signed(after - before)
    return f"{after / before - 1:+z.1%}".replace("-", "−")


def interval(before: float, difference: Difference | None) -> str:
    """The interval of `difference`, in per cent of `before`. Empty if it has none."""
    if difference is None or isnan(difference.margin):
        return ""
    ends = difference.mean - difference.margin, difference.mean + difference.margin
    return " to ".join(change(before, before + end) for end in ends)


def noise(difference: Difference) -> str:
    """Whether `difference` is significant, in plain words."""
    if difference.sign:
        return "beyond the noise"
    if difference.adjusted_p <= FALSE_DISCOVERY_RATE:
        return "not the same in every seed"
    if difference.p <= FALSE_DISCOVERY_RATE:
        return "within the noise of so many tests"
    return "within the noise"


def tested_change(before: float, after: float, difference: Difference | None) -> str:
    """The change from `before` to `after`, with the interval of its test `difference` if there is one.

    A change that is not significant says so.
    """
    remarks = [f"{CONFIDENCE:.0%} interval {ends}"] if (ends := interval(before, difference)) else []
    if difference and not difference.sign:
        remarks.append(noise(difference))
    return f"{change(before, after)} ({', '.join(remarks)})" if remarks else change(before, after)


def p_value(p: float) -> str:
    """`p` with no more digits than matter."""
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def listed(names: Iterable[str], most: int = 4, joint: str = "and") -> str:
    """`names` as "a, b and c", with `joint` before the last. Of over `most`, some are only counted."""
    names = list(names)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def shortened(label: str, most: int = 48) -> str:
    """`label`, cut to `most` characters."""
    return label if len(label) <= most else label[: most - 1] + "…"
