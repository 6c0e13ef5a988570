"""Sentences on what the methods and the rules change in clicks."""

from recbole_fair.core.verdicts import ROUNDING
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.click_costs import ClickChange, by_method, by_rule
from recbole_fair.report.words import change, listed

MOST_TOLD = 3


def size(one: ClickChange) -> str:
    """The change, such as "−3.1%"."""
    return "not known" if one.change is None else change(1, 1 + one.change)


def ends(one: ClickChange) -> str:
    """Its interval, such as "−4.0% to −2.2%"; empty if there is none."""
    if one.change is None:
        return ""
    return " to ".join(change(1, 1 + one.change + side * one.margin) for side in (-1, 1))


def in_clicks(block: ResultBlock) -> list[str]:
    """What the methods that do best change in clicks, whether one clearly leads, and each rule's part."""
    methods = by_method(block)
    methods = [one for one in methods if one.entry.aims and one.entry.eligible] or methods
    methods.sort(key=lambda one: (one.change is None, -(one.change or 0)))
    if not methods:
        return []
    best = methods[0]
    if best.change is None:
        untold = listed(one.entry.name for one in methods)
        return [f"The log cannot tell what {untold} would change in clicks. {best.reason}"]
    sentences = [_change_in_words(one, one.entry.name) for one in methods[:MOST_TOLD]]
    if leads := [lead for one in methods[1:] if (lead := best.estimate.against(one.estimate))]:
        is_clear = all(ahead > margin for ahead, margin in leads)
        sentences.append(
            f"{best.entry.name} gets the most clicks, {'' if is_clear else 'but not '}by more than the noise."
        )
    if best.estimate.unknown:
        sentences.append(
            f"The log says nothing about {best.estimate.unknown:.0%} of the recommendations that "
            f"{best.entry.name} makes, so their clicks are inferred from their scores and groups."
        )
    rules = sorted(
        (one for one in by_rule(block) if one.entry is best.entry), key=lambda one: one.change or 0
    )
    of_rules = [
        _change_in_words(one, f"Adding “{names.rule_in_words(block, one.rule)}”") for one in rules[:MOST_TOLD]
    ]
    return [" ".join(part) for part in (sentences, of_rules) if part]


def _change_in_words(one: ClickChange, subject: str) -> str:
    """A sentence on the change in clicks that `subject` makes."""
    if one.change is None:
        return f"{subject} changes the clicks by an amount that the log cannot tell."
    if abs(one.change) + one.margin < ROUNDING:
        return f"{subject} leaves the clicks as they are."
    remark = "" if one.sign else ", within the noise"
    return f"{subject} changes the clicks by an estimated {size(one)} (95% interval {ends(one)}{remark})."
