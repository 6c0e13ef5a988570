"""A few plain sentences on what was met, at what cost, and who gained."""

import numpy as np

from recbole_fair.core.verdicts import bounds_in_words, percent
from recbole_fair.report import rules, user_side
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import Entry, best_of
from recbole_fair.report.shares import Shares
from recbole_fair.report.words import change, listed, number, places_for


def findings(comparison: Comparison) -> list[str]:
    block = comparison.block
    sentences = [*_starting_point(comparison), *_broken_rules(block)]
    if block.kind != "audit":
        sentences += [
            *_cost(comparison),
            *_misses(comparison),
            *rules.conflicts(block),
            *rules.unobeyed(block),
        ]
        sentences += _dearest_rule(block)
    sentences += user_findings(comparison)
    if infeasible := [entry for entry in block.entries if entry.infeasible and not entry.conflicts]:
        sentences.append(f"The constraints of {_names(infeasible)} could not be satisfied.")
    if oracles := [entry for entry in block.entries if entry.oracle]:
        sentences.append(
            f"Test labels are read by {_names(oracles)}: such numbers cannot be had in practice."
        )
    return sentences


def user_findings(comparison: Comparison, methods: int = 2) -> list[str]:
    block = comparison.block
    told = (
        user_side.starting_gap(block, one) + user_side.what_happened(block, one, methods)
        for one in comparison.leading
    )
    return user_side.why_item_by_item(block) + [" ".join(sentences) for sentences in told if sentences]


def _untouched(block: ResultBlock) -> str:
    return "As served" if block.kind == "audit" else "Without reranking"


def _starting_point(comparison: Comparison) -> list[str]:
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
    values = np.where(shares.labelled, np.nan_to_num(shares.values[entry]), np.nan)
    count, top = np.count_nonzero(shares.labelled), int(np.nanargmax(values))
    text = (
        f"“{shares.names[top]}” receives the most exposure of the {count:,} groups"
        f"{shares.label and f' by {shares.label}'}: {percent(values[top])}"
    )
    if count >= 20:
        few = min(count // 10, 20)
        text += f". The top {few} receive {percent(-np.sort(-values)[:few].sum())}"
    unseen = np.count_nonzero(values == 0)
    return text + (
        f", and {unseen:,} {'group is' if unseen == 1 else 'groups are'} never shown" if unseen else ""
    )


def _broken_rules(block: ResultBlock) -> list[str]:
    if not (block.base and block.rules):
        return []
    missed = [rule for rule in block.base.rules.values() if not rule.met]
    if not missed:
        return [f"{_untouched(block)}, {'every' if len(block.rules) > 1 else 'the'} rule is met."]
    told = [
        f"“{rule.rule}” is missed"
        + (
            f" by {rule.groups_missed:,} of {rule.groups:,} groups, worst by “{rule.group}”"
            * (rule.groups > 1)
        )
        + f" at {rule.reached}"
        for rule in missed[:3]
    ]
    more = f"; and so are {len(missed) - 3} more" if len(missed) > 3 else ""
    return [f"{_untouched(block)}, {'; '.join(told)}{more}."]


def _cost(comparison: Comparison) -> list[str]:
    block = comparison.block
    held = [entry for entry in block.entries if entry.aims]
    met = [entry for entry in held if entry.eligible]
    if not met:
        return [f"No method met {block.demands} within its constraints."] if held else []
    sentences = [f"{_names(met)} {'meets' if len(met) == 1 else 'meet'} {block.demands}."]
    if not (block.base and block.accuracy):
        return sentences
    accuracy, base = block.accuracy, block.base
    columns = [column for column in (accuracy, block.column("c_kl")) if column]
    on_base = best_of([entry for entry in met if entry.shares_model_with(base)], accuracy)
    overall = best_of(met, accuracy)
    if on_base:
        way = " way without retraining" * (overall is not on_base)
        subject = f"The most accurate{way} is {on_base.name}" if len(met) > 1 else "The effect"
        sentences[0] += f" {subject}: {_changes(comparison, on_base, base, columns)}."
    if overall and overall is not on_base:
        changes = _changes(comparison, overall, base, columns)
        sentences.append(f"With retraining, the most accurate is {overall.name}: {changes}.")
    return sentences


def _dearest_rule(block: ResultBlock) -> list[str]:
    found, accuracy = rules.costs(block), block.accuracy
    if len(found) < 2 or not accuracy:
        return []
    cost = max(found, key=lambda cost: cost.without(accuracy) - cost.with_all(accuracy))
    if not cost.without(accuracy) > cost.with_all(accuracy):
        return []
    return [
        f"The dearest rule is “{cost.rule}”: on top of the others, it changes {accuracy.title} under "
        f"{cost.entry.name} by {change(cost.without(accuracy), cost.with_all(accuracy))}."
    ]


def _misses(comparison: Comparison) -> list[str]:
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


def _changes(comparison: Comparison, entry: Entry, base: Entry, columns: list[ResultColumn]) -> str:
    told = []
    for column in columns:
        before, after, places = base.mean(column), entry.mean(column), places_for(comparison.block, column)
        test = comparison.estimates[entry, column].against_base
        verdict = "not tested" if test is None else "significant" if test.sign else "not significant"
        told.append(
            f"{column.title} goes from {number(before, places)} to {number(after, places)} "
            f"({change(before, after)}, {verdict})"
        )
    return "; ".join(told)


def _receives(block: ResultBlock, shares: Shares, entry: Entry, group: int) -> str:
    low, high = shares.low[group], shares.high[group]
    share = percent(shares.values[entry][group], low, high)
    received = f"group {block.describe(shares.names[group])} receives {share} of the exposure"
    return (
        received if (low, high) == (0, 1) else f"{received}, against a target of {bounds_in_words(low, high)}"
    )


def _names(entries: list[Entry]) -> str:
    return listed(entry.name for entry in entries)
