"""Sentences on which method to use, what that gains and costs, and which methods fall short."""

from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.click_costs import by_method
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.comparison import Comparison, PairedTest, activity_metric
from recbole_fair.report.entries import Entry
from recbole_fair.report.findings.untouched import gets
from recbole_fair.report.who_pays import lost_most
from recbole_fair.report.words import change, listed, noise, number, places_for, tested_change

MOST_RULES = 3  # whose cost gets a sentence


def as_good_as_the_leader(comparison: Comparison) -> list[Entry]:
    """The most accurate method that does what is asked, and every other that no test tells from it."""
    leader, accuracy = comparison.leader, comparison.block.accuracy
    if not (leader and accuracy):
        return []
    tied = {entry for entry, test in comparison.against_leader.items() if not test.sign}
    # The main table tests some of these pairs too, under a stricter correction, and must not disagree.
    in_table = comparison.estimates[leader, accuracy].tests.values()
    tied |= {test.other for test in in_table if not test.sign and test.other in comparison.against_leader}
    return [entry for entry in comparison.block.entries if entry is leader or entry in tied]


def recommended(comparison: Comparison) -> list[Entry]:
    """Of those as good as the leader, the ones that take least work: no retraining, then fewest steps.

    The most accurate comes first, and is the one that further sentences tell of.
    """

    def work(entry: Entry) -> tuple[bool, int]:
        return entry.train != "base", sum(step != "none" for step in entry.steps)

    tied, accuracy = as_good_as_the_leader(comparison), comparison.block.accuracy
    easiest = [entry for entry in tied if work(entry) == min(map(work, tied))]
    return sorted(easiest, key=lambda entry: -entry.mean(accuracy)) if accuracy else easiest


def which_method(comparison: Comparison) -> list[str]:
    """The method to use, and why."""
    block, chosen = comparison.block, recommended(comparison)
    held = [entry for entry in block.entries if entry.aims]
    met = [entry for entry in held if entry.eligible]
    if held and not met:
        return _none_meets(block, held)
    if met and (len(met) == 1 or not comparison.against_leader):
        verb = "meets" if len(met) == 1 else "meet"
        return [f"{_names(met)} {verb} {block.demands}{_at_a_cost(comparison, met)}."]
    if not comparison.against_leader:
        return []

    rivals = f"method that meets {block.demands}" if met else "method"
    others = [entry for entry in as_good_as_the_leader(comparison) if entry not in chosen]
    if chosen == [block.base] and not met:
        return [f"No method is more accurate than {chosen[0].name} by more than the noise."]
    if len(chosen) > 1:
        either = listed((f"“{entry.name}”" for entry in chosen), joint="or")
        return [f"Use {either}. They differ only by noise, and no {rivals} is clearly more accurate."]
    if not others:
        return [f"Use {chosen[0].name}. It is clearly the most accurate {rivals}."]
    needs_retraining = chosen[0].train == "base" and all(entry.train != "base" for entry in others)
    return [
        f"Use {chosen[0].name}. No {rivals} is clearly more accurate.",
        f"{_names(others)} {'is' if len(others) == 1 else 'are'} about as accurate, but "
        + ("only after retraining." if needs_retraining else "with more work."),
    ]


def _none_meets(block: ResultBlock, held: list[Entry]) -> list[str]:
    """That none of the methods `held` to the demands may be used, and why if some do meet them."""
    over_budget = [entry for entry in held if entry.infeasible and not entry.misses]
    if not over_budget:
        return [f"No method meets {block.demands}."]
    sentences = [f"No method meets {block.demands} within its own constraints."]
    for entry in over_budget:
        if (budget := entry.first.details.get("max_c_kl")) is not None:
            sentences.append(f"The budget for C_KL of {budget:.4g} is MISSED by {entry.name}.")
    return sentences


def _at_a_cost(comparison: Comparison, met: list[Entry]) -> str:
    """The end of a sentence on the only method that meets the demands: what that costs, if it is known."""
    block = comparison.block
    for clicks in by_method(block):
        if met == [clicks.entry] and clicks.change is not None and not block.accuracy:
            size = change(1, 1 + clicks.change)
            if clicks.sign < 0:
                return f", at a cost of about {size.removeprefix('−')} of the clicks"
            return (
                f". Clicks change by about {size}, which is {'beyond' if clicks.sign else 'within'} the noise"
            )
    test = comparison.demand_costs.get((met[0], block.accuracy)) if block.accuracy and len(met) == 1 else None
    if not (test and block.accuracy):
        return ""
    size = change(test.other.mean(block.accuracy), met[0].mean(block.accuracy))
    if test.sign < 0:
        return f", at a cost of {size.removeprefix('−')} in accuracy"
    return f". Accuracy changes by {size}, which is {noise(test.difference)}"


def in_one_line(comparison: Comparison) -> str:
    """The accuracy of the method to use, by which models can be told apart. Empty if none is recommended."""
    block, chosen = comparison.block, recommended(comparison)
    if not (chosen and block.accuracy):
        return ""
    value = number(chosen[0].mean(block.accuracy), places_for(block, block.accuracy))
    return f"Under {chosen[0].name}, {names.metric(block, block.accuracy)} is {value}."


def gain_and_cost(comparison: Comparison) -> list[str]:
    """What the recommended method gains by its training or rescorer and, apart, what the demands cost it."""
    block, accuracy, base = comparison.block, comparison.block.accuracy, comparison.block.base
    chosen = [entry for entry in recommended(comparison) if entry is not base]
    if not (chosen and accuracy and base):
        return []
    entry = chosen[0]
    own, metric = block.unreranked(entry), names.metric(block, accuracy)

    def from_base(one: Entry) -> str:
        estimate = comparison.estimates.get((one, accuracy))
        return _moves(block, base, one, accuracy, estimate.against_base if estimate else None)

    if not (own and entry.aims):
        return [f"Under {entry.name}, {metric} goes {from_base(entry)}."]
    cost = _moves(block, own, entry, accuracy, comparison.demand_costs.get((entry, accuracy)))
    if own is base:
        return [f"Under {entry.name}, {metric} goes {cost}."]
    return [
        f"First, {own.name} takes {metric} {from_base(own)}.",
        f"Meeting {block.demands} with {entry.name} then takes it {cost}. Together that is "
        f"{change(base.mean(accuracy), entry.mean(accuracy))} against {base.name}.",
    ]


def rule_costs(comparison: Comparison) -> list[str]:
    """What each of several rules costs and who pays, and whether one is clearly the dearest."""
    block, accuracy, by_users = comparison.block, comparison.block.accuracy, activity_metric(comparison.block)
    costs = comparison.rule_costs
    if any(cost.entry is comparison.leader for cost in costs):
        costs = [cost for cost in costs if cost.entry is comparison.leader]
    if len(costs) < 2 or not (accuracy and by_users):
        return []
    costs = sorted(costs, key=lambda cost: cost.with_all(accuracy) - cost.without(accuracy))
    sentences = []
    payers = {cost: lost_most([one for one in cost.by_user_group if one.change.sign < 0]) for cost in costs}
    for cost in costs[:MOST_RULES]:
        if cost.with_all(accuracy) == cost.without(accuracy):
            sentences.append(f"“{names.rule_in_words(block, cost.rule)}” costs nothing on top of the others.")
            continue
        size = tested_change(cost.without(accuracy), cost.with_all(accuracy), cost.change)
        text = f"“{names.rule_in_words(block, cost.rule)}” changes accuracy by {size}."
        if payers[cost]:
            payer = payers[cost][0]
            loss = change(payer.before, payer.before + payer.change.mean)
            text += f" {names.capitalised(names.user_group(payer.grouping, payer.group))} pay most ({loss})."
        elif cost.by_user_group and any(payers.values()):
            text += " No group of users clearly pays for it."
        sentences.append(text)
    dearest, remarks = comparison.dearest_rule, []
    if dearest and dearest.lead and dearest.lead.sign and dearest.cost is costs[0]:
        sentences[0] += " It is clearly the dearest rule."
    elif dearest and dearest.lead:
        remarks.append("The rules' costs differ by no more than the noise.")
    if costs[0].by_user_group and not any(payers.values()):
        remarks.append("No group of users clearly pays for any single rule.")
    return [*sentences, " ".join(remarks)] if remarks else sentences


def misses(comparison: Comparison) -> list[str]:
    """Which methods miss the target or a rule that they are held to, and why if that is known."""
    block, shares, sentences = comparison.block, comparison.exposure, []
    missed = [e for e in block.entries if any(row.target_met is False for row in e.rows.values())]
    if missed and shares:
        entry = max(missed, key=lambda entry: shares.excess(entry).max())
        worst = gets(block, shares, entry, int(shares.excess(entry).argmax()))
        under = f", under {entry.name}" if len(missed) > 1 else ""
        sentences.append(f"The target is missed by {_names(missed)}. At worst{under}, {worst}.")
    for label in block.rules:
        if missed := [e for e in block.entries if e.aims and label in e.rules and not e.rules[label].met]:
            sentences.append(f"The rule “{names.rule_in_words(block, label)}” is missed by {_names(missed)}.")
    for entry in block.entries:
        sentences += [conflict.sentence(entry.name) for conflict in entry.conflicts]
    return [" ".join(sentences)] if sentences else []


def caveats(comparison: Comparison) -> list[str]:
    """The methods whose numbers must not be taken at their face."""
    block, sentences = comparison.block, []
    if deaf := dict.fromkeys(entry.rerank for entry in block.entries if entry.first.obeys_rules is False):
        named = listed(block.display_names.get(rerank, rerank) for rerank in deaf)
        sentences.append(f"{named} cannot obey rules, which are only measured there.")
    if infeasible := [entry for entry in block.entries if entry.infeasible and not entry.conflicts]:
        sentences.append(f"The constraints of {_names(infeasible)} could not be satisfied.")
    if oracles := [entry for entry in block.entries if entry.oracle]:
        sentences.append(
            f"Test labels are read by {_names(oracles)}: such numbers cannot be had in practice."
        )
    return sentences


def _moves(
    block: ResultBlock, before: Entry, after: Entry, column: ResultColumn, test: PairedTest | None
) -> str:
    """Such as "from 0.30 to 0.27: −10.0% (95% interval −12.1% to −7.9%)"."""
    first, second, places = before.mean(column), after.mean(column), places_for(block, column)
    size = tested_change(first, second, test.difference if test else None)
    return f"from {number(first, places)} to {number(second, places)}: {size}"


def _names(entries: list[Entry]) -> str:
    return listed(entry.name for entry in entries)
