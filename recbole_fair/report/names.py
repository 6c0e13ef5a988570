"""Groups in the user's own words: "brands", "the least popular 80% of films", "the most active 5% of users".

Results store short labels, such as "tail 80%" and "top 5%", which are keys in the CSV files. Only this module
knows how to read them.
"""

import re

from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED
from recbole_fair.core.verdicts import RuleResult, plural
from recbole_fair.report.blocks import SIDES, ResultBlock
from recbole_fair.report.columns import ResultColumn

_TAIL = re.compile(r"tail ([\d.]+)%")
_TOP = re.compile(r"top ([\d.]+)%")
_EACH = re.compile(r"(?:each|users by) (.+?)(?: [≥≤]|:).*")
_CONTAINS = re.compile(r"the items whose (.+?) contains (.+)")
_FACET_HEADINGS = {"worst": "Worst-served users", "uof": "Gap between users", "xi_uof": "Shortfall"}


def capitalised(text: str) -> str:
    """`text` as the start of a sentence. Only its first letter changes."""
    return text[:1].upper() + text[1:]


def title(block: ResultBlock) -> str:
    """The subject of `block`, with its target and its user groups where other blocks have others."""
    rows = [row for row in block.results.rows if (row.model, row.dataset) == (block.model, block.dataset)]
    parts = [block.subject]
    if any(row.target != block.target for row in rows):
        parts.append(f"target: {block.target}")
    if any(row.user_groups != block.user_groups for row in rows):
        parts.append(f"user groups: {block.user_groups}")
    return "; ".join(parts)


def items_noun(block: ResultBlock) -> str:
    """What the user calls the items, such as "films"."""
    return block.results.settings.get("fair", {}).get("items_are") or "items"


def item_group(block: ResultBlock, name: str) -> str:
    """The item group `name`, as a sentence has it. A name from the user's own table is quoted."""
    noun = items_noun(block)
    if tail := _TAIL.fullmatch(block.item_groups if name == FOCUS else name):
        return f"the least popular {tail[1]}% of {noun}"
    if name == FOCUS and (contains := _CONTAINS.fullmatch(block.focus)):
        return f"the {noun} with {contains[1]} = {contains[2]}"
    if name == FOCUS and block.focus:
        return block.focus.replace("the items", f"the {noun}", 1)
    if name == OTHER and block.focus:
        return f"the other {noun}"
    return f"the unlabelled {noun}" if name == UNLABELLED else f"“{name}”"


def item_group_label(block: ResultBlock, name: str) -> str:
    """The same, as a table or an axis has it."""
    described = item_group(block, name)
    return name if described == f"“{name}”" else described.removeprefix("the ")


def item_field(block: ResultBlock, label: str) -> str:
    """The column whose values are the groups of the main grouping or rule `label`; else "group"."""
    if each := _EACH.fullmatch(label):
        return each[1]
    return label if label and label == block.item_groups and not block.focus else "group"


def rule_in_words(block: ResultBlock, label: str) -> str:
    """The rule `label`, with a tail spelt out."""
    if tail := _TAIL.match(label):
        return item_group_label(block, tail[0]) + label[tail.end() :]
    return label


def in_words(block: ResultBlock, verdict: RuleResult) -> RuleResult:
    """`verdict`, with a tail spelt out in the rule's label and in the group's name."""
    spelt = {"rule": rule_in_words(block, verdict.rule), "group": rule_in_words(block, verdict.group)}
    return verdict.model_copy(update=spelt)


def plain_heading(block: ResultBlock, column: ResultColumn, *, short: bool = False) -> str:
    """What `column` is, in a few plain words. If `short`, a tail of the items is named without its noun."""
    if column.facet in ("adv", "dis"):
        grouping = block.main_grouping
        groups = block.groupings[grouping]
        name = groups[column.facet == "dis"] if len(groups) == 2 else column.short_title
        return capitalised(user_group_label(grouping, name))
    if column.facet:
        return _FACET_HEADINGS[column.facet]
    if column.metric == "clicks" and block.kind == "compare":
        return "Estimated clicks per list"
    field = item_field(block, block.item_groups)
    heading = column.heading.replace("groups", "item groups" if field == "group" else plural(field))
    minority = item_group(block, block.minority)
    if short:
        minority = minority.removesuffix(f" of {items_noun(block)}")
    return heading.replace("the minority", minority)


def metric(block: ResultBlock, column: ResultColumn) -> str:
    """`column` as a sentence has it, such as "accuracy (NDCG@10)"."""
    if column.facet or not column.heading:
        return column.title
    plain = "accuracy" if column is block.accuracy else plain_heading(block, column)
    return f"{plain[:1].lower()}{plain[1:]} ({column.title})"


def user_grouping(label: str) -> str:
    """What the user grouping `label` goes by, such as "activity" or "country"."""
    return "activity" if _TOP.fullmatch(label) else label.partition(" = ")[0]


def user_group(grouping: str, name: str) -> str:
    """The group `name` of the user grouping `grouping`, as a sentence has it."""
    if top := _TOP.fullmatch(grouping):
        share = float(top[1])
        if name == "advantaged":
            return f"the most active {share:g}% of users"
        return f"the other {100 - share:g}% of users"
    field = user_grouping(grouping)
    if name == UNLABELLED:
        return f"users with no {field}"
    if grouping == "activity":
        return f"users with a history of {name}"
    if " by " in field:  # crossed columns
        return f"users in the group “{name}” of {field}"
    return f"users whose {field} is “{name}”"


def user_group_label(grouping: str, name: str) -> str:
    """The same, as a table or an axis has it."""
    if _TOP.fullmatch(grouping) and name in SIDES:
        return user_group(grouping, name).removeprefix("the ").removesuffix(" of users")
    return name
