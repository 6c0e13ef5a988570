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


def met_only_overall(block: ResultBlock) -> str:
    """For a log that meets all that is asked: how many slices miss something beyond the noise, if any do."""
    log = block.results.log
    missed = {id(one) for rule in sliced_rules(block) for one, judged in rule.slices if judged.beyond_noise}
    if log is None or not missed:
        return ""
    verb = "is" if len(sliced_rules(block)) == 1 else "are"
    return (
        f"{names.capitalised(block.demands)} {verb} met overall, but not in {len(missed):,} of "
        f"{len(log.slices):,} {slices_noun(log)}."
    )


def by_slice(block: ResultBlock) -> list[str]:
    """For the rules that slices miss: in how many, whether chance explains that, and else which is worst."""
    log, rules = block.results.log, sliced_rules(block)
    if log is None or not log.slices or not rules:
        return []
    missed = sorted((rule for rule in rules if rule.missed), key=lambda rule: not rule.n_beyond_noise)
    if not missed:
        slices = f"any of the {len(log.slices):,} {slices_noun(log)}"
        return [f"Nothing is missed in {slices if len(log.slices) > 1 else 'the one slice'}."]
    sentences = [_misses_in_words(block, log, rule) for rule in missed[:MOST_RULES]]
    if others := [f"“{rule.label}”" for rule in missed[MOST_RULES:]]:
        sentences.append(f"Also missed in some {slices_noun(log)}: {listed(others)}.")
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
            text += f", compared with {percent(share.exposure_share)} of the exposure"
    return [f"{text}."]


def _misses_in_words(block: ResultBlock, log: LogFindings, rule: SlicedRule) -> str:
    """Says in how many slices `rule` is missed and, if that is beyond the noise, which is the worst."""
    (worst, judged), whole = rule.missed[0], rule.whole.verdict
    slices = f"of {len(rule.slices):,} {slices_noun(log)}"
    if not rule.n_beyond_noise:
        # If the whole log clearly misses the rule, it is not by chance that its slices do.
        remark = "" if rule.whole.beyond_noise else ", but only within the noise"
        return f"“{rule.label}” is missed in {len(rule.missed):,} {slices}{remark}."
    subject = f"“{rule.label}” {'holds overall, but ' if whole.met else ''}is {status_in_words(False)}"
    value, interval = value_and_interval(judged)
    text = (
        f"{subject} beyond the noise in {rule.n_beyond_noise:,} {slices}. "
        f"{'The worst is' if rule.n_beyond_noise > 1 else 'It is'} {slice_name(log, worst)}, with {value} "
        f"({CONFIDENCE:.0%} interval {interval})."
    )
    if whole.groups > 1:
        makers = Counter(group for _, one in rule.missed for group in one.missed_by[: one.beyond_noise])
        groups = [f"“{names.rule_in_words(block, group)}”" for group, _ in makers.most_common(3)]
        text += f" It is missed {'most often ' if len(makers) > 3 else ''}by {listed(groups)}."
    if doubtful := len(rule.missed) - rule.n_beyond_noise:
        text += f" In {doubtful:,} more, the miss is within the noise."
    return text
