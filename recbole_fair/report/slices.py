"""An audit's slices as the page and the terminal tell of them: one rule at a time, across the slices."""

import re
from dataclasses import dataclass

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.verdicts import percent
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.results.log import LogFindings, LogSlice, RuleInSlice

_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?")


@dataclass(frozen=True, eq=False)
class SlicedRule:
    """One rule, or the target, in the whole log and in each slice to which it applies.

    Attributes:
        label: The rule, in words.
        whole: Its verdict on the whole log.
        slices: Each slice with its verdict there, in the slices' order.
    """

    label: str
    whole: RuleInSlice
    slices: list[tuple[LogSlice, RuleInSlice]]

    @property
    def missed(self) -> list[tuple[LogSlice, RuleInSlice]]:
        """The slices that miss the rule: first those beyond the noise, and the furthest first."""
        missed = [(one, rule) for one, rule in self.slices if not rule.verdict.met]
        return sorted(missed, key=lambda pair: (not pair[1].beyond_noise, -distance(pair[1])))

    @property
    def n_beyond_noise(self) -> int:
        """In how many slices it is missed by more than chance explains."""
        return sum(rule.beyond_noise > 0 for _, rule in self.slices)


def sliced_rules(block: ResultBlock) -> list[SlicedRule]:
    """What is asked of the audited lists in `block`, in the order of what their slices reveal.

    A rule that holds overall and is missed in a slice comes first, and then those missed most often.
    """
    log, found = block.results.log, []
    for whole in log.whole.rules if log else ():
        assert log is not None
        label = whole.verdict.rule
        if label in (block.target, *block.rules):
            own = [(one, rule) for one in log.slices for rule in one.rules if rule.verdict.rule == label]
            words = names.rule_in_words(block, label)
            found.append(SlicedRule(words if label in block.rules else f"the target {words}", whole, own))

    def news(rule: SlicedRule) -> tuple[bool, int, int]:
        return rule.whole.verdict.met and rule.n_beyond_noise > 0, rule.n_beyond_noise, len(rule.missed)

    return sorted(found, key=news, reverse=True)


def distance(rule: RuleInSlice) -> float:
    """How far the worst group is outside its bounds, or minus the room that it has left."""
    verdict = rule.verdict
    return verdict.low - verdict.value if is_at_floor(rule) else verdict.value - verdict.high


def is_at_floor(rule: RuleInSlice) -> bool:
    """Whether the bound that the worst group misses, or is nearest to, is its floor."""
    verdict = rule.verdict
    return verdict.low > 0 and (verdict.high == 1 or verdict.value < (verdict.low + verdict.high) / 2)


def time_column(log: LogFindings) -> int | None:
    """The place in `by` of the first column whose values are dates, as those of day, week and month are."""
    for place in range(len(log.by)):
        if all(_DATE.fullmatch(one.values[place]) for one in log.slices):
            return place
    return None


def slices_noun(log: LogFindings) -> str:
    """What the slices are called together, such as "days"."""
    return names.plural(log.by[0]) if len(log.by) == 1 else "slices"


def slice_name(log: LogFindings, one: LogSlice) -> str:
    """Such as "2024-01-31, home"."""
    pairs = zip(log.by, one.values, strict=True)
    return ", ".join(f"no {column}" if value == UNLABELLED else value for column, value in pairs)


def value_and_interval(rule: RuleInSlice) -> tuple[str, str]:
    """The rule's value and its interval, as percentages."""
    verdict = rule.verdict
    return percent(verdict.value, verdict.low, verdict.high), f"{percent(rule.low)} to {percent(rule.high)}"
