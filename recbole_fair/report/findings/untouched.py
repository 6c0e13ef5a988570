"""Sentences on the untouched lists: which rules they miss, by which groups, and who gets the exposure."""

import numpy as np

from recbole_fair.core.verdicts import RuleResult, bounds_in_words, percent, status_in_words
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import Entry
from recbole_fair.report.shares import Shares
from recbole_fair.report.words import listed, number, places_for

MOST_RULES, MOST_NAMED = 4, 12  # missed rules that get a sentence, and groups that are named in one


def verdicts(comparison: Comparison) -> list[str]:
    """Whether the only set of lists meets what is asked of it, if anything, and which groups miss it."""
    block, entry = comparison.block, comparison.block.entries[0]
    demands = _demands(entry)
    missed = [demand for demand in demands if not demand.met]
    if not demands:
        return []
    if not missed:
        verb = "is" if len(demands) == 1 else "are"
        details = [_told(comparison, entry, demand) for demand in demands[:MOST_RULES]]
        return [f"{names.capitalised(block.demands)} {verb} met.", *details]

    sentences = []
    if len(demands) > 1:
        missed_rules = sum(not rule.met for rule in entry.rules.values())
        subjects = ["the target"] if len(missed) > missed_rules else []
        if missed_rules:
            several = len(entry.rules) > 1
            subjects.append(f"{missed_rules} of the {len(entry.rules)} rules" if several else "the rule")
        verb = "is" if len(missed) == 1 else "are"
        sentences.append(f"{names.capitalised(listed(subjects))} {verb} {status_in_words(False)}.")
    for demand in missed[:MOST_RULES]:
        told = [_told(comparison, entry, demand), *_offenders(comparison, entry, demand)]
        sentences += told if len(demands) == 1 else [" ".join(told)]
    if len(missed) > MOST_RULES:
        sentences.append(f"Also missed: {listed(f'“{demand.rule}”' for demand in missed[MOST_RULES:])}.")
    return sentences


def starting_point(comparison: Comparison) -> list[str]:
    """What the lists miss before any method is applied or, if nothing is asked, who gets the exposure."""
    base = comparison.block.base
    if not base:
        return []
    if not (demands := _demands(base)):
        return [_without_reranking(sentence) for sentence in spread(comparison)]
    missed = [demand for demand in demands if not demand.met]
    if not missed:
        return [f"Without reranking, the lists already meet {comparison.block.demands}."]
    told = [_told(comparison, base, demand) for demand in missed[:MOST_RULES]]
    if len(missed) > MOST_RULES:
        told.append(f"{len(missed) - MOST_RULES} more are missed too.")
    return [_without_reranking(" ".join(told))]


def spread(comparison: Comparison) -> list[str]:
    """Who gets the exposure in the untouched lists, unless a verdict says so already."""
    block, shares = comparison.block, comparison.exposure
    if not shares:
        return []
    main = block.item_groups, f"{block.item_groups} = {block.minority}"
    is_judged = block.target or any(rule.group in main for rule in shares.first.rules.values())
    if is_judged and len(shares.names) <= 2:
        return []
    if np.count_nonzero(shares.labelled) <= 2 and block.minority in shares.names:
        return [
            f"{names.capitalised(gets(block, shares, shares.first, shares.names.index(block.minority)))}."
        ]
    values = np.where(shares.labelled, np.nan_to_num(shares.values[shares.first]), np.nan)
    count, top = np.count_nonzero(shares.labelled), int(np.nanargmax(values))
    nouns = names.plural(names.item_field(block, shares.label))
    text = f"Of {count:,} {nouns}, “{shares.names[top]}” gets the most exposure: {percent(values[top])}"
    if count >= 20:
        few = min(count // 10, 20)
        text += f". The top {few} get {percent(-np.sort(-values)[:few].sum())}"
    if unseen := np.count_nonzero(values == 0):
        text += f", and {unseen:,} {'is' if unseen == 1 else 'are'} never shown"
    return [f"{text}."]


def accuracy(comparison: Comparison) -> list[str]:
    """The accuracy of the only set of lists, unless a sentence on groups of users gives it."""
    block, column = comparison.block, comparison.block.accuracy
    if not column or comparison.leading:
        return []
    value = number(block.entries[0].mean(column), places_for(block, column))
    return [f"{names.capitalised(names.metric(block, column))} is {value}."]


def gets(block: ResultBlock, shares: Shares, entry: Entry, group: int) -> str:
    """The exposure of one `group` of `shares` under `entry`, beside its target if it has one."""
    low, high, subject = shares.low[group], shares.high[group], names.item_group(block, shares.names[group])
    verb = "gets" if subject.startswith("“") else "get"
    text = f"{subject} {verb} {percent(shares.values[entry][group], low, high)} of the exposure"
    return text if (low, high) == (0, 1) else f"{text}, against a target of {bounds_in_words(low, high)}"


def _without_reranking(text: str) -> str:
    """`text` starts with a word of ours, a number or a quotation mark, so its first letter can be lowered."""
    return f"Without reranking, {text[:1].lower()}{text[1:]}"


def _demands(entry: Entry) -> list[RuleResult]:
    """The verdict on the target, in a seed that misses it if there is one, and then those on the rules."""
    targets = [row.target_rule for row in entry.rows.values() if row.target_rule]
    return [*sorted(targets, key=lambda target: target.met)[:1], *entry.rules.values()]


def _shares_under(comparison: Comparison, entry: Entry, demand: RuleResult) -> Shares | None:
    """Each group's exposure under the target or the rule `demand`, if that bounds exposure and is stored."""
    if demand.rule not in entry.rules:
        return comparison.exposure
    if demand.by:  # a group's value is then that of its worst segment, which the verdict names
        return None
    found = (shares for shares in comparison.rule_shares if shares.label == demand.rule)
    return next((shares for shares in found if shares.measure == "exposure" and entry in shares.values), None)


def _told(comparison: Comparison, entry: Entry, demand: RuleResult) -> str:
    """The verdict on `demand` in one sentence."""
    block, shares = comparison.block, _shares_under(comparison, entry, demand)
    is_target = demand.rule not in entry.rules
    if shares and is_target and (demand.met or demand.groups == 1 or len(shares.names) <= 2):
        shows_minority = demand.groups == 2 and block.minority in shares.names
        group = shares.names.index(block.minority if shows_minority else demand.group)
        return f"{names.capitalised(gets(block, shares, entry, group))}."
    if not shares or demand.met:
        return names.in_words(block, demand).sentence

    missed, values = shares.missed[entry], shares.values[entry]
    own = "their" if missed.sum() > 1 else "its"
    if is_target and np.all(shares.low[missed] == shares.high[missed]):
        where, bounds = f"off {own} target", shares.low[missed]
    elif np.all(values[missed] > shares.high[missed]):
        where, bounds = f"over {own} cap", shares.high[missed]
    elif np.all(values[missed] < shares.low[missed]):
        where, bounds = f"under {own} floor", shares.low[missed]
    else:
        where, bounds = f"outside {own} bounds", np.zeros(0)
    if len(set(bounds)) == 1:
        where += f" of {bounds_in_words(bounds[0], bounds[0])} of the exposure"
    nouns = names.plural(names.item_field(block, shares.label))
    return f"{missed.sum():,} of {demand.groups:,} {nouns} {'are' if missed.sum() > 1 else 'is'} {where}."


def _offenders(comparison: Comparison, entry: Entry, demand: RuleResult) -> list[str]:
    """The groups that miss `demand`, the furthest first. Empty if its verdict has named the only one."""
    shares = _shares_under(comparison, entry, demand)
    if not shares or demand.groups == 1 or (shares is comparison.exposure and len(shares.names) <= 2):
        return []
    groups = sorted(np.flatnonzero(shares.missed[entry]), key=lambda group: -shares.excess(entry)[group])
    named = [
        f"{shares.names[g]} ({percent(shares.values[entry][g], shares.low[g], shares.high[g])})"
        for g in groups
    ]
    return [f"{'They are' if len(named) > 1 else 'It is'} {listed(named, MOST_NAMED)}."] if named else []
