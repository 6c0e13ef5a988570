"""Verdicts as results store them, and the words in which every command and page gives them."""

from math import isnan
from typing import Literal

from pydantic import BaseModel

from recbole_fair.core.per_list import PerList

ROUNDING = 1e-9  # a difference this small is floating point's, and misses no bound

Quantity = Literal["exposure", "coverage", "loss", "list"]


def percent(share: float, low: float = 0, high: float = 1) -> str:
    """`share` as a percentage, with enough decimals to tell it from `low` or `high` if it misses one."""
    if isnan(share):
        return "–"
    places = 1
    if 0 < share < 0.03:
        places = 2 if share >= 0.001 else 3
    bound = min(max(share, low), high)
    misses = low < high and abs(share - bound) > ROUNDING  # an exact share is met within a tolerance
    while misses and places < 5 and f"{share:.{places}%}" == f"{bound:.{places}%}":
        places += 1
    return f"{share:.{places}%}"


def lists_in_words(share: float) -> str:
    """A share of the lists that is above 0, such as "31.0% of the lists"."""
    return f"{percent(share) if share >= 1e-5 else 'under 0.001%'} of the lists"


def bounds_in_words(low: float, high: float) -> str:
    """One group's floor and ceiling, such as "at least 20%"."""
    floor, ceiling = f"{low * 100:.4g}%", f"{high * 100:.4g}%"
    if low == high:
        return floor
    if low > 0:
        return f"from {floor} to {ceiling}" if high < 1 else f"at least {floor}"
    return f"at most {ceiling}" if high < 1 else "any share"


def plural(field: str) -> str:
    """What the values of a column are called together: "brands", "release years", "values of maker_id"."""
    words = field.split("_")
    is_noun = all(word.isascii() and word.isalpha() for word in words)
    if not is_noun or words[0] in ("is", "has") or words[-1].lower() == "id":
        return f"values of {field}"
    field = " ".join(words)
    if field.endswith(("ss", "us", "x", "ch", "sh")):
        return field + "es"
    if field.endswith("s"):
        return field
    if field.endswith("y") and not field.endswith(("ay", "ey", "oy", "uy")):
        return field[:-1] + "ies"
    return field + "s"


def status_in_words(met: bool) -> str:
    """The verdict on one group, or on a whole rule."""
    return "met" if met else "MISSED"


class RuleResult(BaseModel):
    """One rule in one set of lists, by its worst group.

    Attributes:
        rule: the rule's label.
        value: what the worst group reached; for a rule on each list, the share of the lists that break it.
        met: whether every group is within its bounds.
        on: the quantity that the rule bounds.
        group: the name of the group that misses by most, or else is nearest to a bound.
        low: that group's floor.
        high: that group's ceiling.
        groups: how many groups the rule bounds.
        groups_missed: how many of them are outside their bounds.
        held_out: for a rule on users, the share of its NDCG on held-out data that the worst group lost.
        held_out_margin: half the width of its 95% interval.
        per_list: what a rule on each list asks for.
        by: the column within each of whose values, or segments, the rule holds.
        segment: the segment in which the worst group has its `value`.
        segments: how many segments have lists.
        segments_missed: in how many of them some group is outside its bounds.
    """

    rule: str
    value: float
    met: bool
    on: Quantity = "exposure"
    group: str
    low: float
    high: float
    groups: int
    groups_missed: int
    held_out: float | None = None
    held_out_margin: float | None = None
    per_list: PerList | None = None
    by: str | None = None
    segment: str | None = None
    segments: int = 0
    segments_missed: int = 0

    @property
    def status(self) -> str:
        """Either "met", "MISSED", or for several groups a count such as "MISSED by 11 of 2,078"."""
        if self.segments_missed:
            count = f"{self.segments_missed:,} of {self.segments:,} {plural(self.by or 'segment')}"
            return f"{status_in_words(False)} in {count}"
        if self.met or self.groups == 1 or self.per_list is not None:
            return status_in_words(self.met)
        return f"{status_in_words(False)} by {self.groups_missed:,} of {self.groups:,}"

    @property
    def reached(self) -> str:
        """The worst group's value, such as "4.9%"."""
        if self.per_list is not None:
            return "no list breaks it" if self.met else f"{lists_in_words(self.value)} break it"
        return percent(self.value, self.low, self.high)

    @property
    def wanted(self) -> str:
        """The worst group's bounds, such as "at least 20%"."""
        return bounds_in_words(self.low, self.high) if self.per_list is None else self.per_list.in_words

    @property
    def where(self) -> str:
        """The worst group, and under `by` its segment, such as "indie, where country is DE"."""
        return self.group if self.segment is None else f"{self.group}, where {self.by} is {self.segment}"

    @property
    def on_held_out(self) -> str:
        """The worst group's loss on held-out data, such as "3.1% (1.2% to 5.0%)"; empty if there is none."""
        if self.held_out is None:
            return ""
        if not self.held_out_margin:
            return f"{self.held_out:.1%}"
        low, high = self.held_out - self.held_out_margin, min(self.held_out + self.held_out_margin, 1)
        return f"{self.held_out:.1%} ({low:.1%} to {high:.1%})"

    @property
    def sentence(self) -> str:
        """The whole verdict: the rule, whether it is met, and what its worst group gets and should get."""
        if self.per_list is not None:
            most = "" if self.met or self.groups == 1 else f", most often with “{self.group}”"
            return f"“{self.rule}” is {self.status}: {self.reached}{most}."
        gets = {
            "exposure": f"gets {self.reached} of the exposure",
            "coverage": f"has {self.reached} of its items shown",
            "loss": f"is expected to lose {self.reached} of its accuracy",
        }[self.on]
        if self.segment is not None:
            gets += f" where {self.by} is “{self.segment}”"
        text = f"“{self.rule}” is {self.status}: “{self.group}” {gets}, and the rule asks for {self.wanted}."
        return f"{text} On held-out data it lost {self.on_held_out}." if self.on_held_out else text


class Conflict(BaseModel):
    """A rule that a reranker missed, or met at the expense of one that it missed.

    Attributes:
        rule: the rule's label.
        reached: what its worst group reached.
        met: whether the lists meet it. If so, it stands in the way of another rule.
        alone: what the worst group reaches when this is the only rule.
        met_alone: whether the rule is then met; None if that was not recorded.
        on: the quantity that the rule bounds.
        too_few_candidates: the catalogue has the items to meet the rules, but the scores do not offer them.
    """

    rule: str
    reached: float
    met: bool = False
    alone: float
    met_alone: bool | None = None
    on: Quantity = "exposure"
    too_few_candidates: bool = False

    def sentence(self, method: str) -> str:
        """The conflict in words, for the reranker named `method`."""
        if self.met:
            return f"{method} meets “{self.rule}”, which stands in the way of another rule."
        reached = f"it reaches {percent(self.reached)}"
        if self.on == "list":
            reached = f"{lists_in_words(self.reached)} break it"
        if self.too_few_candidates:
            return (
                f"{method} cannot meet “{self.rule}”: {reached}, because the scores offer too few "
                "candidates. The catalogue has the items that the rules need, so score more of them for each "
                "list."
            )
        cause = {True: ", so the rules conflict", False: ", so the rule is out of reach", None: ""}
        return (
            f"{method} cannot meet “{self.rule}”: {reached}, and "
            f"{percent(self.alone)} with no other rule{cause[self.met_alone]}."
        )
