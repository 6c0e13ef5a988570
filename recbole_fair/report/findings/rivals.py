"""Sentences on how a proposed method, or else our own, fares against the best baseline."""

from dataclasses import dataclass, replace

from recbole_fair.measures.significance import Difference
from recbole_fair.report import names
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import Entry
from recbole_fair.report.equal_fairness import EqualFairness, Level
from recbole_fair.report.frontier import Curve
from recbole_fair.report.sections.series import curve_name, is_proposed
from recbole_fair.report.words import listed, number, places_for, tested_change

MOST_TOLD = 2  # proposed methods that get a sentence


@dataclass(frozen=True, eq=False)
class HeadToHead:
    """Our method against the best baseline, at one level of fairness.

    Attributes:
        level: The level.
        rival: The most accurate baseline there.
        lead: Our accuracy less the rival's.
    """

    level: Level
    rival: Curve
    lead: Difference


def duels(table: EqualFairness) -> list[HeadToHead]:
    """One for each level of `table` at which our method was tested against a baseline, the fairest last."""
    found = []
    for level in table.levels:
        rival = table.best(level, baselines=True)
        if rival and (test := level.standings[rival].against_ours):
            lead = replace(test, mean=-test.mean, by_seed=[-one for one in test.by_seed])
            found.append(HeadToHead(level, rival, lead))
    return found


def at_equal_fairness(table: EqualFairness | None) -> list[str]:
    """At how many levels our method wins and loses, and by how much at the fairest. Empty without a test."""
    if not (table and table.ours and (found := duels(table))):
        return []
    frontier, ours = table.frontier, table.ours
    block, accuracy, fairness = frontier.block, frontier.accuracy, frontier.fairness
    signs = [duel.lead.sign * accuracy.direction for duel in found]
    unreached = sum(
        ours not in level.standings and bool(table.best(level, baselines=True)) for level in table.levels
    )
    total = len(found) + unreached
    outcomes = {1: "beats {}", 0: "is within the noise of {}", -1: "loses to {}"}
    told: list[str] = []
    for sign, outcome in outcomes.items():
        if count := signs.count(sign):
            levels = f"{count}" if told else f"{count} of {total} level{'s' if total > 1 else ''}"
            told.append(f"{outcome.format('it' if told else 'the best baseline')} at {levels}")
    if unreached:
        told.append(f"does not reach the other {'level' if unreached == 1 else f'{unreached} levels'}")

    last, places = found[-1], places_for(block, accuracy)
    own, theirs = (last.level.standings[curve].accuracy for curve in (ours, last.rival))
    detail = (
        f"At the fairest of these levels, {names.metric(block, fairness)} is "
        f"{number(last.level.value, table.places)}. There its {names.metric(block, accuracy)} is "
        f"{number(own, places)}, and that of the best baseline, {last.rival.name}, is "
        f"{number(theirs, places)}. That is a difference of {tested_change(theirs, own, last.lead)}."
    )
    if absent := [curve.name for curve in table.methods if curve not in last.level.standings]:
        detail += f" That level is out of reach for {listed(absent)}."
    for level in table.levels:
        rival = table.best(level, baselines=True)
        value = f"a {fairness.title} of {number(level.value, table.places)}"
        if rival and ours not in level.standings:
            detail += f" It does not reach {value}, which {rival.name} does."
        elif ours in level.standings and not rival:
            detail += f" No baseline reaches {value}, which it does."
    return [f"At equal fairness, {curve_name(block, ours)} {listed(told)}.", detail]


def against_best_baseline(comparison: Comparison) -> list[str]:
    """The accuracy of each proposed method, as it was run, against that of the best baseline."""
    block, accuracy = comparison.block, comparison.block.accuracy
    proposed = [entry for entry in block.entries if is_proposed(block, entry)][:MOST_TOLD]
    if not accuracy:
        return []
    places, sentences = places_for(block, accuracy), []
    for entry in proposed:
        estimate = comparison.estimates[entry, accuracy]
        if entry in comparison.unlike_fairness:
            sentences.append(_no_like_baseline(comparison, entry))
        elif test := estimate.against_baseline or estimate.against_base:
            role = "the best baseline" if estimate.against_baseline else "the untouched lists"
            verb = {1: "is more accurate than", 0: "is within the noise of", -1: "is less accurate than"}[
                test.sign
            ]
            own, theirs = entry.mean(accuracy), test.other.mean(accuracy)
            sentences += [
                f"{entry.flagged_name} (proposed) {verb} {role}, {test.other.name}.",
                f"Its {names.metric(block, accuracy)} is {number(own, places)} against "
                f"{number(theirs, places)}: {tested_change(theirs, own, test.difference)}.",
            ]
    return [*sentences[:1], *filter(None, [" ".join(sentences[1:])])]


def unlike_fairness(comparison: Comparison) -> list[str]:
    """Why the accuracy of some methods is tested against no baseline."""
    return [_no_like_baseline(comparison, entry) for entry in comparison.unlike_fairness]


def _no_like_baseline(comparison: Comparison, entry: Entry) -> str:
    """Says that no baseline is about as fair as `entry`, and names the nearest."""
    block, fairness = comparison.block, comparison.block.fairness
    assert fairness is not None
    own, places = entry.mean(fairness), places_for(block, fairness)
    nearest = min(block.baselines(entry), key=lambda other: abs(other.mean(fairness) - own))
    text = (
        f"No baseline is about as fair as {entry.name}, so its row's accuracy is tested against none: its "
        f"{fairness.title} is {number(own, places)}, and the nearest is {nearest.name} with "
        f"{number(nearest.mean(fairness), places)}."
    )
    if not block.results.settings.get("fair", {}).get("frontier"):
        text += " Set fair.frontier to compare them at equal fairness."
    return text
