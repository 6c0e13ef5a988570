"""Sentences on what changed from run A to run B."""

from math import isnan

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.measures.significance import Difference
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.changes import RuleChange
from recbole_fair.report.two_runs import ExposureMoves, MatchedMethod, ValueChange
from recbole_fair.report.words import UNDEFINED, change, decimals, listed, number, signed

MOST_TOLD = 3
_JUDGED = {"better": ", which is better", "worse": ", which is worse", "changed": ""}


def what_changed(block: ResultBlock, matches: list[MatchedMethod], moves: list[ExposureMoves]) -> list[str]:
    """The opening of the page: whether anything changed, and then the rules, the metrics and the groups."""
    tests = [test for match in matches for test in match.tests if test]
    tests += [test for one in moves for test in one.tests.values() if test]
    told = [
        *_rules_told(block, matches),
        *_metrics_told(block, matches),
        *_users_told(matches),
        *(sentence for one in moves[:MOST_TOLD] for sentence in _moves_told(one)),
    ]
    if not tests:
        return ["These runs hold too little to tell a change from noise.", *told]
    if not any(test.sign for test in tests):
        return ["Nothing that was tested changed by more than the noise.", *told]
    return told or ["Something changed by more than the noise. The tables below mark it."]


def under(match: MatchedMethod, matches: list[MatchedMethod]) -> str:
    """Words that say whose lists a sentence is about. Empty if `match` is the only one of the `matches`."""
    return f" under {match.name}" if len(matches) > 1 else ""


def outcome_of(shift: ValueChange) -> str:
    """Either "better", "worse" or "changed" for a significant change, and else empty."""
    if not (shift.test and shift.test.sign):
        return ""
    return {1: "better", 0: "changed", -1: "worse"}[shift.test.sign * shift.column.direction]


def in_points(moved: float, test: Difference | None) -> str:
    """The change of a share in percentage points, with the margin of its `test` if there is one."""
    if isnan(moved):
        return UNDEFINED
    return signed(100 * moved, 2) + (f" ± {100 * test.margin:.2f}" if test else "")


def _rules_told(block: ResultBlock, matches: list[MatchedMethod]) -> list[str]:
    """The rules whose verdict changed, then those whose value did, then those that both runs miss."""
    told: list[tuple[int, str]] = []
    for match in matches:
        for rule in match.rules:
            subject, (a, b) = (
                f"“{names.rule_in_words(block, rule.label)}”{under(match, matches)}",
                rule.verdicts,
            )
            if a is None or b is None:
                own, run, other = (a, "A", "B") if a else (b, "B", "A")
                assert own is not None
                told.append((3, f"{subject} is {own.status} in {run}. {other} cannot be checked against it."))
                continue
            if not all(rule.asked):
                subject += f", which only {'A' if rule.asked[0] else 'B'} asked for,"
            if a.met != b.met:
                told.append(
                    (0, f"{subject} was {a.status} in A, and is {b.status} in B. {_moved(block, rule)}")
                )
            elif rule.test and rule.test.sign:
                told.append(
                    (1, f"{subject} is {'met' if b.met else 'missed'} in both. {_moved(block, rule)}")
                )
            elif not b.met and (match.entries[1].aims or len(matches) == 1):
                told.append((2, f"{subject} is missed in both: {_verdict(a)} in A, and {_verdict(b)} in B."))
    if not told and (rules := [rule for match in matches for rule in match.rules]):
        all_met = all(verdict and verdict.met for rule in rules for verdict in rule.verdicts)
        return ["Both runs meet every rule." if all_met else "No rule changed its verdict."]
    sentences = [sentence for _, sentence in sorted(told, key=lambda one: one[0])]
    if len(sentences) > MOST_TOLD:
        sentences[MOST_TOLD - 1] += f" The table of rules has {len(sentences) - MOST_TOLD} more such."
    return sentences[:MOST_TOLD]


def _moved(block: ResultBlock, rule: RuleChange) -> str:
    """How the rule's value moved, and whether that is more than noise."""
    verdict = rule.verdicts[1]
    assert verdict is not None
    subject = "The share of lists that break it" if verdict.on == "list" else "Its value"
    if rule.group:
        subject = names.capitalised(names.item_group(block, rule.group))
    before, after = (percent(value, verdict.low, verdict.high) for value in rule.values)
    if rule.test is None:
        return f"{subject} went from {before} to {after}, which cannot be tested."
    side = "beyond" if rule.test.sign else "within"
    return f"{subject} went from {before} to {after}, which is {side} the noise."


def _verdict(rule: RuleResult) -> str:
    return f"by {rule.groups_missed:,} of {rule.groups:,}" if rule.groups > 1 else f"at {rule.reached}"


def _went(shift: ValueChange) -> str:
    """Such as "fell from 0.30 to 0.27 (−10.0%)"."""
    places, verb = decimals([shift.before, shift.after]), "rose" if shift.after > shift.before else "fell"
    ends = f"from {number(shift.before, places)} to {number(shift.after, places)}"
    return f"{verb} {ends} ({change(shift.before, shift.after)})"


def _metrics_told(block: ResultBlock, matches: list[MatchedMethod]) -> list[str]:
    """The metrics that changed beyond the noise, clicks and accuracy first."""
    moved = [(match, shift) for match in matches for shift in match.metrics if outcome_of(shift)]
    moved.sort(
        key=lambda one: (
            bool(one[1].column.facet),
            one[1].column.metric != "clicks",
            not one[1].column.accuracy,
        )
    )
    sentences = [
        f"{names.capitalised(names.metric(block, shift.column))}{under(match, matches)} {_went(shift)}"
        f"{_JUDGED[outcome_of(shift)]}."
        for match, shift in moved[:MOST_TOLD]
    ]
    if len(moved) > MOST_TOLD:
        sentences.append(f"The tables mark {len(moved) - MOST_TOLD} more.")
    lead = f"{len(moved)} metrics changed" if len(moved) > 1 else "One metric changed"
    return [" ".join([f"{lead} beyond the noise.", *sentences])] if sentences else []


def _users_told(matches: list[MatchedMethod]) -> list[str]:
    """The group of users whose accuracy changed most, of those where that is beyond the noise."""
    moved = [
        (match, label, shift)
        for match in matches
        for label, shifts in match.user_groups.items()
        for shift in shifts
        if outcome_of(shift) and shift.column.direction
    ]
    if not moved:
        return []
    match, label, shift = max(moved, key=lambda one: abs(one[2].after - one[2].before))
    users = names.user_group(label, shift.label)
    return [f"For {users}, {shift.column.title}{under(match, matches)} {_went(shift)}."]


def _moves_told(moves: ExposureMoves) -> list[str]:
    """The groups that gained and lost most, beyond the noise. Without tests, those that moved most."""
    told, is_tested = [], any(moves.tests.values())
    for verb, sign in ("gained", 1), ("lost", -1):
        moved = [name for name, by in moves.changes.items() if sign * by > 0 and name != UNLABELLED]
        if is_tested:
            moved = [name for name in moved if (test := moves.tests.get(name)) and test.sign]
        if moved:
            before, after = (percent(run.get(moved[0], 0)) for run in moves.by_run)
            group = names.item_group(moves.block, moved[0])
            told.append(f"{group} {verb} the most exposure ({before} to {after})")
    if not told:
        return []
    remark = "That is beyond the noise." if is_tested else "These runs hold too little to test that."
    if (more := sum(bool(test and test.sign) for test in moves.tests.values()) - len(told)) > 0:
        others = f"{more} more {names.plural(moves.noun) if more > 1 else moves.noun}"
        remark = f"That is beyond the noise, and so is the change for {others} in the table."
    return [f"{names.capitalised(listed(told))}. {remark}"]
