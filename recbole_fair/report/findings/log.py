"""Sentences on an audited log: in which slices its rules are missed, and what was clicked."""

from collections import Counter

from recbole_fair.core.verdicts import percent, status_in_words
from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.slices import SlicedRule, slice_name, sliced_rules, slices_noun, value_and_interval
from recbole_fair.report.words import decimals, listed, number
from recbole_fair.results.log import LogFindings

MOST_RULES = 3


def scope(block: ResultBlock) -> list[str]:
    """Which part of the log was audited, if not all of it."""
    log = block.results.log
    if log is None or not log.where:
        return []
    conditions = [f"{name} is {listed(values, joint='or')}" for name, values in log.where.items()]
    return [f"This is about the {log.whole.lists:,} lists whose {listed(conditions)}."]


def doubtful_misses(block: ResultBlock) -> list[str]:
    """The misses of the whole log that chance could explain."""
    rules = [rule for rule in sliced_rules(block) if not (rule.whole.verdict.met or rule.whole.beyond_noise)]
    if not rules:
        return []
    if len(rules) > 1:
        return [f"The misses of {listed(f'“{rule.label}”' for rule in rules)} are within the noise."]
    value, interval = value_and_interval(rules[0].whole)
    return [
        f"The miss of “{rules[0].label}” is within the noise: {value}, with a {CONFIDENCE:.0%} interval of "
        f"{interval}."
    ]


def by_slice(block: ResultBlock) -> list[str]:
    """For the rules that slices miss beyond the noise: how many do, the worst, and through which groups."""
    log, rules = block.results.log, sliced_rules(block)
    if log is None or not log.slices or not rules:
        return []
    real = [rule for rule in rules if rule.n_beyond_noise]
    sentences = [_misses_in_words(block, log, rule) for rule in real[:MOST_RULES]]
    if len(real) > MOST_RULES:
        sentences.append(
            f"Also missed beyond the noise: {listed(f'“{r.label}”' for r in real[MOST_RULES:])}."
        )
    n_doubtful = sum(len(rule.missed) - rule.n_beyond_noise for rule in rules)
    slices = f"the {len(log.slices):,} {slices_noun(log)}" if len(log.slices) > 1 else "the one slice"
    if n_doubtful:
        misses = f"{n_doubtful:,} {'more ' if real else ''}{'miss' if n_doubtful == 1 else 'misses'}"
        verb = "is" if n_doubtful == 1 else "are"
        ending = "" if real else ", and none is beyond it"
        sentences.append(f"Among {slices}, {misses} {verb} within the noise{ending}.")
    elif not real:
        sentences.append(f"Nothing is missed in any of {slices}.")
    return sentences


def clicks(comparison: Comparison) -> list[str]:
    """The clicks per list and, where one group of items stands out, its share of them."""
    block, log = comparison.block, comparison.block.results.log
    if log is None or log.whole.clicks is None:
        return []
    mean, margin = log.whole.clicks, log.whole.clicks_margin
    if not mean:
        return [f"None of the {log.whole.lists:,} lists got a click."]
    for (_, column), estimate in comparison.estimates.items():
        if column.key == f"clicks@{block.results.k}" and estimate.user_margin > 0:
            margin = estimate.user_margin  # as in the table, where the lists were kept
    places = decimals([mean])
    text = f"The {log.whole.lists:,} lists got {number(mean, places)} clicks each"
    if margin:
        ends = f"{number(max(mean - margin, 0), places)} to {number(mean + margin, places)}"
        text += f" ({CONFIDENCE:.0%} interval {ends})"
    main = [share for share in log.clicks if (share.side, share.grouping) == ("items", block.item_groups)]
    for share in main if len(main) <= 3 else ():
        if share.group == block.minority:
            group = names.item_group(block, share.group)
            text += f". Of the clicks, {percent(share.click_share or 0)} went to {group}"
            text += f", with {percent(share.exposure_share)} of the exposure"
    return [f"{text}."]


def _misses_in_words(block: ResultBlock, log: LogFindings, rule: SlicedRule) -> str:
    """Says in how many slices `rule` is missed beyond the noise, and which is the worst."""
    (worst, judged), whole = rule.missed[0], rule.whole.verdict
    subject = f"“{rule.label}” {'holds overall, but ' if whole.met else ''}is {status_in_words(False)}"
    value, interval = value_and_interval(judged)
    text = (
        f"{subject} beyond the noise in {rule.n_beyond_noise:,} of {len(rule.slices):,} {slices_noun(log)}. "
        f"{'The worst is' if rule.n_beyond_noise > 1 else 'It is'} {slice_name(log, worst)}, with {value} "
        f"({CONFIDENCE:.0%} interval {interval})."
    )
    if whole.groups == 1:
        return text
    makers = Counter(group for _, one in rule.missed for group in one.missed_by[: one.beyond_noise])
    groups = [f"“{names.rule_in_words(block, group)}”" for group, _ in makers.most_common(3)]
    return f"{text} It is missed {'most often ' if len(makers) > 3 else ''}by {listed(groups)}."
