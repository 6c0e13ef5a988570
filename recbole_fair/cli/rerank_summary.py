"""What `recbole-fair rerank` prints: the lists before and after."""

from pathlib import Path

import numpy as np
from rich import box
from rich.table import Column, Table

from recbole_fair.core.rules import Rule, Verdict
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.systems.reranking import Outcome
from recbole_fair.pipeline.console import plain_console
from recbole_fair.reranking.problem import rerankers

MAX_GROUP_ROWS = 50


def print_summary(outcome: Outcome, output: Path) -> None:
    console = plain_console()
    policy = outcome.after.policy
    groups = policy.groups
    console.out(
        f"{len(outcome.after.slots):,} users, {policy.n_items:,} items in {len(groups.names):,} groups. "
        f"The minority is '{shorten(groups.names[groups.minority or 0])}'."
    )
    for note in outcome.notes:
        console.out(f"Note: {note}")
    console.print(_exposure_table(outcome))
    if policy.rules:
        rules = _table("Rule (its worst group)", "Before", "After", "")
        for was, now in zip(outcome.before.rules, outcome.after.rules, strict=True):
            values = (f"{verdict.values[verdict.worst]:.4f}" for verdict in (was, now))
            rules.add_row(shorten(now.rule.label), *values, "met" if now.met else "MISSED")
        console.print(rules)
    measures = _table("Measure", "Before", "After", "Change")
    for name, (before, after) in outcome.measures.items():
        if not np.isnan(before):
            measures.add_row(name, f"{before:.4f}", f"{after:.4f}", f"{round(after - before, 4) + 0.0:+.4f}")
    console.print(measures)
    for line in _conclusions(outcome):
        console.out(line, style="bold")
    console.out(f"Wrote {output}.")


def _table(first: str, *others: str) -> Table:
    return Table(
        Column(first, overflow="fold"), *(Column(name, justify="right") for name in others), box=box.SIMPLE
    )


def _exposure_table(outcome: Outcome) -> Table:
    groups, target = outcome.after.policy.groups, outcome.after.policy.target
    before, after = outcome.before.exposure, outcome.after.exposure
    history = outcome.after.audience.history.sum(axis=0)
    history = history / max(history.sum(), 1)
    table = _table("Exposure", "Items", "History", *["Target"] * bool(target), "Before", "After")
    if len(after) > MAX_GROUP_ROWS:
        which = "are furthest from the target" if target else "get the most"
        table.caption = f"The {MAX_GROUP_ROWS} of {len(after):,} groups that {which}."
    for group in np.sort(
        np.argsort(-(target.excess(after) if target else after), kind="stable")[:MAX_GROUP_ROWS]
    ):
        table.add_row(
            shorten(groups.names[group]),
            f"{groups.sizes[group]:,}",
            f"{history[group]:.4f}" if history.any() else "-",
            *([wish(target, group)] if target else []),
            f"{before[group]:.4f}",
            f"{after[group]:.4f}",
        )
    return table


def wish(rule: Rule, group: int) -> str:
    low, high = rule.low[group], rule.high[group]
    if rule.divides:
        return f"{low:.4f}"
    return ", ".join([f">= {low:g}"] * bool(low > 0) + [f"<= {high:g}"] * bool(high < 1)) or "any"


def _conclusions(outcome: Outcome) -> list[str]:
    lists, name = outcome.after, outcome.method
    if lists.tradeoff is not None:
        name += f" (tradeoff {lists.tradeoff:.4g})"
    if missed := [_miss(outcome, verdict) for verdict in outcome.verdicts if not verdict.met]:
        return [f"{name} MISSED {line}" for line in missed]
    asked = " and ".join(["the target"] * bool(lists.policy.target) + ["every rule"] * bool(lists.rules))
    if asked and not lists.feasible:
        return [f"{name} met {asked}, but MISSED a constraint of its own, such as --max-c-kl."]
    return [f"{name} met {asked}." if asked else f"{name} follows no target."]


def _miss(outcome: Outcome, verdict: Verdict) -> str:
    rule, worst, reranker = verdict.rule, verdict.worst, rerankers[outcome.method]
    is_target = rule is outcome.after.policy.target
    aims = reranker.follows_target if is_target else reranker.takes_rules
    return (
        f"{'the target' if is_target else f'the rule {shorten(rule.label)}'}: "
        f"'{shorten(rule.grouping.names[worst])}' got {verdict.values[worst]:.4f}, for a target of "
        f"{wish(rule, worst)}. "
        + (
            "Give more candidates, or ask for less."
            if aims
            else "It does not aim at it; --method optimal does."
        )
    )
