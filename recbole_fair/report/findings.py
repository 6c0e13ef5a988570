"""A few plain sentences on what was met, at what cost, and who gained."""

import numpy as np

from recbole_fair.core.verdicts import Conflict, RuleResult, bounds_in_words, percent
from recbole_fair.report import names, user_side
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.comparison import Comparison, PairedTest, activity_metric
from recbole_fair.report.entries import Entry, best_of
from recbole_fair.report.shares import Shares
from recbole_fair.report.who_pays import GroupChange, lost_most
from recbole_fair.report.words import change, listed, number, places_for


def findings(comparison: Comparison) -> list[str]:
    """All that there is to say of `comparison`, as short paragraphs."""
    block = comparison.block
    sentences = [*_starting_point(comparison), *_broken_rules(block)]
    if block.kind != "audit":
        sentences += [*_cost(comparison), *_misses(comparison), *conflicts(block), *_unobeyed(block)]
        sentences += [*_dearest_rule(comparison), *unlike_fairness(comparison)]
    sentences += user_findings(comparison)
    if infeasible := [entry for entry in block.entries if entry.infeasible and not entry.conflicts]:
        sentences.append(f"The constraints of {_names(infeasible)} could not be satisfied.")
    if oracles := [entry for entry in block.entries if entry.oracle]:
        sentences.append(
            f"Test labels are read by {_names(oracles)}: such numbers cannot be had in practice."
        )
    return sentences


def user_findings(comparison: Comparison, methods: int = 2) -> list[str]:
    """The gaps between groups of users, what up to so many `methods` did to them, and who lost most."""
    block = comparison.block
    told = (
        user_side.starting_gap(block, one) + user_side.what_happened(block, one, methods)
        for one in comparison.leading
    )
    gaps = [" ".join(sentences) for sentences in told if sentences]
    return [*user_side.why_item_by_item(block), *gaps, *who_lost_most(comparison)]


def who_lost_most(comparison: Comparison) -> list[str]:
    """Each grouping's group that lost most: under the leader, each proposed method and the harshest one."""
    block, accuracy = comparison.block, activity_metric(comparison.block)
    worst = {
        e: lost_most(changes) for e, changes in comparison.group_changes.items() if changes and not e.oracle
    }
    if not (worst and accuracy and block.base):
        return []
    told = [entry for entry in worst if entry is comparison.leader or set(entry.steps) & set(block.proposed)]
    harshest = min(worst, key=lambda entry: worst[entry][0].relative)
    if not told or worst[harshest][0].relative < 0:
        told.append(harshest)

    def group(one: GroupChange) -> str:
        size = change(one.before, one.before + one.change.mean)
        return f"{names.user_group(one.grouping, one.group)} ({size}, {user_side.verdict(one.change)})"

    sentences = []
    for entry in dict.fromkeys(told):
        if losers := [group(one) for one in worst[entry] if one.relative < 0]:
            sentence = f"those who lose most {accuracy.title} are {', and '.join(losers)}."
        else:
            least = group(worst[entry][0])
            sentence = f"no group of users loses {accuracy.title}. The least gain is for {least}."
        sentences.append(f"Under {entry.name}, {sentence}")
    return [" ".join(sentences)]


def unlike_fairness(comparison: Comparison) -> list[str]:
    """Why the accuracy of some methods is tested against no baseline."""
    block, fairness, sentences = comparison.block, comparison.block.fairness, []
    for entry in comparison.unlike_fairness:
        assert fairness is not None
        own, places = entry.mean(fairness), places_for(block, fairness)
        nearest = min(block.baselines(entry), key=lambda other: abs(other.mean(fairness) - own))
        sentences.append(
            f"No baseline is about as fair as {entry.name}, so its accuracy is tested against none: its "
            f"{fairness.title} is {number(own, places)}, and the nearest is {nearest.name} with "
            f"{number(nearest.mean(fairness), places)}."
        )
    if sentences and not block.results.settings.get("fair", {}).get("frontier"):
        sentences.append("Set fair.frontier to compare them at equal fairness.")
    return [" ".join(sentences)] if sentences else []


def conflicts(block: ResultBlock) -> list[str]:
    """A sentence for each rule that a reranker of `block` could not meet, or that stood in its way."""
    return [Conflict(**found).sentence(entry.name) for entry in block.entries for found in entry.conflicts]


def _unobeyed(block: ResultBlock) -> list[str]:
    """Which rerankers are only judged by the rules."""
    deaf = dict.fromkeys(entry.rerank for entry in block.entries if entry.first.obeys_rules is False)
    named = [block.display_names.get(rerank, rerank) for rerank in deaf]
    return [f"{listed(named)} cannot obey rules, which are only measured there."] if deaf else []


def _untouched(block: ResultBlock) -> str:
    """How a sentence about the untouched lists begins."""
    return "As served" if block.kind == "audit" else "Without reranking"


def _starting_point(comparison: Comparison) -> list[str]:
    """How the untouched lists spread their exposure, and how far that is from the target."""
    block, shares = comparison.block, comparison.exposure
    if not (block.base and shares):
        return []
    base, sentences = block.base, []
    minority = shares.names.index(block.minority) if block.minority in shares.names else 0
    has_minority = np.count_nonzero(shares.labelled) <= 2 or block.column("e_m")
    if has_minority:
        sentences.append(f"{_untouched(block)}, {_receives(block, shares, base, minority)}.")
    else:
        sentences.append(f"{_untouched(block)}, {_concentration(shares, base)}.")
    worst = int(shares.excess(base).argmax())
    if shares.excess(base)[worst] > max(shares.excess(base)[minority] if has_minority else 0, 0) + 1e-6:
        sentences.append(f"Furthest off target, {_receives(block, shares, base, worst)}.")
    if block.kind == "audit" and base.first.target_met is not None:
        sentences.append(f"The target is {'met' if base.first.target_met else 'missed'}.")
    return [" ".join(sentences)]


def _concentration(shares: Shares, entry: Entry) -> str:
    """Which of many groups get the most exposure under `entry`, and how many get none."""
    values = np.where(shares.labelled, np.nan_to_num(shares.values[entry]), np.nan)
    count, top = np.count_nonzero(shares.labelled), int(np.nanargmax(values))
    text = (
        f"“{shares.names[top]}” receives the most exposure of the {count:,} groups"
        f"{shares.label and f' by {shares.label}'}: {percent(values[top])}"
    )
    if count >= 20:
        few = min(count // 10, 20)
        text += f". The top {few} receive {percent(-np.sort(-values)[:few].sum())}"
    if unseen := np.count_nonzero(values == 0):
        text += f", and {unseen:,} {'group is' if unseen == 1 else 'groups are'} never shown"
    return text


def _broken_rules(block: ResultBlock) -> list[str]:
    """Which rules the untouched lists miss."""
    if not (block.base and block.rules):
        return []
    missed = [rule for rule in block.base.rules.values() if not rule.met]
    if not missed:
        return [f"{_untouched(block)}, {'every' if len(block.rules) > 1 else 'the'} rule is met."]
    more = f"; and so are {len(missed) - 3} more" if len(missed) > 3 else ""
    return [f"{_untouched(block)}, {'; '.join(map(_missed, missed[:3]))}{more}."]


def _missed(rule: RuleResult) -> str:
    """One missed rule, with its worst group if it has several."""
    if rule.groups == 1:
        return f"“{rule.rule}” is missed at {rule.reached}"
    count = f"{rule.groups_missed:,} of {rule.groups:,} groups"
    return f"“{rule.rule}” is missed by {count}, worst by “{rule.group}” at {rule.reached}"


def _cost(comparison: Comparison) -> list[str]:
    """Which methods meet the demands, and what that costs the most accurate, with and without retraining."""
    block = comparison.block
    held = [entry for entry in block.entries if entry.aims]
    met = [entry for entry in held if entry.eligible]
    if not met:
        return [f"No method met {block.demands} within its constraints."] if held else []
    sentences = [f"{_names(met)} {'meets' if len(met) == 1 else 'meet'} {block.demands}."]
    if not (block.base and block.accuracy):
        return sentences
    on_base = best_of([entry for entry in met if entry.shares_model_with(block.base)], block.accuracy)
    overall = best_of(met, block.accuracy)
    if on_base:
        way = "" if overall is on_base else " way without retraining"
        subject = f"The most accurate{way} is {on_base.name}" if len(met) > 1 else "The effect"
        sentences[0] += f" {subject}: {_gain_and_cost(comparison, on_base)}"
    if overall and overall is not on_base:
        effect = _gain_and_cost(comparison, overall)
        sentences.append(f"With retraining, the most accurate is {overall.name}: {effect}")
    return sentences


def _gain_and_cost(comparison: Comparison, entry: Entry) -> str:
    """What the demands cost `entry`. Any gain from its training or rescorer is told apart."""
    block = comparison.block
    base, accuracy = block.base, block.accuracy
    assert base and accuracy
    own = block.unreranked(entry) or base
    cost = "; ".join(
        _change(block, entry, own, column, comparison.demand_costs.get((entry, column)))
        for column in filter(None, [accuracy, block.column("c_kl")])
    )
    if own is base:
        return f"{cost}."
    gain = _change(block, own, base, accuracy, comparison.estimates[own, accuracy].against_base)
    net = _change(block, entry, base, accuracy, comparison.estimates[entry, accuracy].against_base)
    return (
        f"from {base.name} to {own.name}, {gain}. Meeting {block.demands} then costs that pipeline: {cost}. "
        f"Over both steps, {net}."
    )


def _dearest_rule(comparison: Comparison) -> list[str]:
    """The rule that costs the most accuracy, unless another may cost as much."""
    dearest, accuracy = comparison.dearest_rule, comparison.block.accuracy
    if not (dearest and accuracy):
        return []
    cost, other = dearest.cost, dearest.runner_up
    first, second = (change(one.without(accuracy), one.with_all(accuracy)) for one in (cost, other))
    effect = f"on top of the others, it changes {accuracy.title} under {cost.entry.name} by {first}"
    if dearest.lead and not dearest.lead.sign:
        return [
            f"No rule is clearly the dearest. “{cost.rule}” costs most: {effect}, which is within the "
            f"noise of the {second} of “{other.rule}”."
        ]
    return [f"The dearest rule is “{cost.rule}”: {effect}."]


def _misses(comparison: Comparison) -> list[str]:
    """Which methods miss the target or a rule that they are held to."""
    block, shares, sentences = comparison.block, comparison.exposure, []
    missed = [e for e in block.entries if any(row.target_met is False for row in e.rows.values())]
    if missed and shares:
        entry = max(missed, key=lambda entry: shares.excess(entry).max())
        worst = _receives(block, shares, entry, int(shares.excess(entry).argmax()))
        under = f", under {entry.name}" if len(missed) > 1 else ""
        sentences.append(f"The target is missed by {_names(missed)}. At worst{under}, {worst}.")
    for label in block.rules:
        if missed := [e for e in block.entries if e.aims and label in e.rules and not e.rules[label].met]:
            sentences.append(f"The rule “{label}” is missed by {_names(missed)}.")
    return [" ".join(sentences)] if sentences else []


def _change(
    block: ResultBlock, entry: Entry, other: Entry, column: ResultColumn, test: PairedTest | None
) -> str:
    """How `column` goes from `other` to `entry`, and whether `test` finds that significant."""
    before, after, places = other.mean(column), entry.mean(column), places_for(block, column)
    verdict = "not tested"
    if test:
        verdict = "significant" if test.sign else "not significant"
    return (
        f"{column.title} goes from {number(before, places)} to {number(after, places)} "
        f"({change(before, after)}, {verdict})"
    )


def _receives(block: ResultBlock, shares: Shares, entry: Entry, group: int) -> str:
    """One group's exposure under `entry`, beside its target."""
    low, high = shares.low[group], shares.high[group]
    share = percent(shares.values[entry][group], low, high)
    received = f"group {block.describe(shares.names[group])} receives {share} of the exposure"
    return (
        received if (low, high) == (0, 1) else f"{received}, against a target of {bounds_in_words(low, high)}"
    )


def _names(entries: list[Entry]) -> str:
    return listed(entry.name for entry in entries)
