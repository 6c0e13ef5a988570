"""A few plain sentences on what was met, and at what cost."""

from math import isnan

from recbole_fair.report.blocks import Block, Entry, best_of, off_target
from recbole_fair.report.cells import number, percent
from recbole_fair.report.columns import Column
from recbole_fair.report.comparison import Comparison
from recbole_fair.results import GroupExposure

MOST_NAMED = 4


def findings(comparison: Comparison) -> list[str]:
    block = comparison.block
    oracles = [entry for entry in block.entries if entry.oracle]
    infeasible = [entry for entry in block.entries if entry.infeasible]
    sentences = [*_starting_point(block), *_cost(comparison), *_misses(block), *_user_side(comparison)]
    if infeasible:
        sentences.append(f"The constraints of {_names(infeasible)} could not be satisfied.")
    if oracles:
        sentences.append(
            f"Test labels are read by {_names(oracles)}: such numbers cannot be had in practice."
        )
    return sentences


def wanted(share: GroupExposure) -> str:
    if share.low == share.high:
        return percent(share.low)
    if share.high >= 1:
        return f"at least {percent(share.low)}" if share.low else "any share"
    return f"{percent(share.low)} to {percent(share.high)}" if share.low else f"at most {percent(share.high)}"


def _starting_point(block: Block) -> list[str]:
    if not block.base or not (shares := block.base.exposure):
        return []
    share = shares.get(block.minority) or next(iter(shares.values()))
    sentence = f"Without reranking, {_receives(share)}."
    worst = max(shares.values(), key=off_target)
    if off_target(worst) > off_target(share) + 1e-6:
        sentence += f" Furthest off of the {len(shares)} groups, {_receives(worst)}."
    return [sentence]


def _cost(comparison: Comparison) -> list[str]:
    block = comparison.block
    met = [entry for entry in block.entries if entry.aims and entry.eligible]
    if not met:
        tried = any(entry.aims for entry in block.entries)
        return [
            "No method met the target within its constraints."
            if tried
            else "No method in this run aims at the target."
        ]
    if not (block.base and block.accuracy):
        return [f"The target is met by {_names(met)}."]
    accuracy, base = block.accuracy, block.base
    columns = [column for column in (accuracy, block.column("c_kl")) if column]
    on_base = best_of([entry for entry in met if entry.shares_model_with(base)], accuracy)
    overall = best_of(met, accuracy)
    sentences = [f"The target is met by {_names(met)}."]
    if on_base:
        subject = (
            f"The most accurate way without retraining is {on_base.name}" if len(met) > 1 else "The effect"
        )
        sentences[0] += f" {subject}: {_changes(comparison, on_base, columns)}."
    if overall and overall is not on_base:
        sentences.append(
            f"With retraining, the most accurate way to meet it is {overall.name}: "
            f"{_changes(comparison, overall, columns)}."
        )
    return sentences


def _misses(block: Block) -> list[str]:
    missed = [entry for entry in block.entries if entry.misses]
    if not missed:
        return []
    sentence = f"The target is missed by {_names(missed)}."
    shares = [
        (entry, share)
        for entry in missed
        for row in entry.rows.values()
        for share in row.exposure
        if row.target_met is False
    ]
    if shares:
        entry, share = max(shares, key=lambda found: off_target(found[1]))
        sentence += f" At worst{f', under {entry.name}' if len(missed) > 1 else ''}, {_receives(share)}."
    return [sentence]


def _user_side(comparison: Comparison) -> list[str]:
    block = comparison.block
    if not (block.base and block.accuracy):
        return []
    low, high = block.column(block.accuracy.name, "dis"), block.column(block.accuracy.name, "adv")
    if not (low and high):
        return []
    methods = [
        entry
        for entry in block.entries
        if entry is not block.base and entry.eligible and entry.rerank in ("none", "ufr")
        if not isnan(entry.mean(low))
    ]
    methods.sort(key=lambda entry: -entry.mean(low))
    gap = (
        f"Under {block.base.name}, {low.metric_title} is {number(block.base.mean(high))} for advantaged "
        f"users and {number(block.base.mean(low))} for disadvantaged users."
    )
    lead = f"Of {len(methods)} methods on the user side, these two serve the disadvantaged best. "
    effects = " ".join(
        f"{entry.name} changes it by {_change(comparison, entry, low)} for the disadvantaged and by "
        f"{_change(comparison, entry, high)} for the advantaged."
        for entry in methods[:2]
    )
    return [f"{gap} {lead if len(methods) > 2 else ''}{effects}".strip()]


def _changes(comparison: Comparison, entry: Entry, columns: list[Column]) -> str:
    base = comparison.block.base
    assert base is not None
    return "; ".join(
        f"{column.title} goes from {number(base.mean(column))} to {number(entry.mean(column))} "
        f"({change(base.mean(column), entry.mean(column))}, {_verdict(comparison, entry, column)})"
        for column in columns
    )


def _change(comparison: Comparison, entry: Entry, column: Column) -> str:
    base = comparison.block.base
    assert base is not None
    return f"{change(base.mean(column), entry.mean(column))} ({_verdict(comparison, entry, column)})"


def _verdict(comparison: Comparison, entry: Entry, column: Column) -> str:
    test = comparison.estimates[entry, column].against_base
    return "not tested" if test is None else "significant" if test.sign else "not significant"


def change(before: float, after: float) -> str:
    """Relative, unless there is nothing to be relative to."""
    if isnan(after - before):
        return number(after - before)
    return (f"{after / before - 1:+z.1%}" if before else f"{after:+z.4f}").replace("-", "−")


def _receives(share: GroupExposure) -> str:
    received = f"group “{share.group}” receives {percent(share.exposure)} of the exposure"
    return (
        received if (share.low, share.high) == (0, 1) else f"{received}, against a target of {wanted(share)}"
    )


def _names(entries: list[Entry]) -> str:
    names = [entry.name for entry in entries]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
