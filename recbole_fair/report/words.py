"""Numbers and lists of names as text. Verdicts and shares are worded in `core.verdicts`."""

from collections.abc import Iterable
from math import ceil, isnan, log10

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


def with_margin(text: str, margin: float, places: int) -> str:
    """`text` ± `margin`, which has `places` decimals and is left out if it is NaN."""
    return text if isnan(margin) else f"{text} ±{number(margin, places)}"


def change(before: float, after: float) -> str:
    """From `before` to `after`: in per cent, unless there is nothing to be relative to."""
    if isnan(after - before) or not before:
        return signed(after - before)
    return f"{after / before - 1:+z.1%}".replace("-", "−")


def p_value(p: float) -> str:
    """`p` with no more digits than matter."""
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """`names` as "a, b and c". If there are more than `most`, the last are only counted."""
    names = list(names)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def shortened(label: str, most: int = 48) -> str:
    """`label`, cut to `most` characters."""
    return label if len(label) <= most else label[: most - 1] + "…"
