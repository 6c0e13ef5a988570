"""Accuracy by item group: how often each group's items reach the users who went on to choose them."""

from collections import Counter, defaultdict

from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.document import Section
from recbole_fair.report.entries import Entry, mean_of
from recbole_fair.report.sections.series import featured
from recbole_fair.report.table import TextTable
from recbole_fair.report.words import number, shortened

MOST_GROUPS = 20
LEAD = (
    "More exposure helps a group only if it reaches the right users. Each cell says how often an item of "
    "the group was in a user's list, of all the times that a user later chose such an item."
)


def section(analysis: Analysis) -> Section:
    """A row for each of the groups that users chose most, and a column for each method."""
    block, tables = analysis.block, []
    held_out = Counter({group.group: group.held_out for group in block.rows[0].exposure if group.held_out})
    if held_out:
        recalls = {entry: _recalls(entry) for entry in block.entries}
        entries, left_out = featured(block, recalls)
        rows = [
            [
                shortened(names.item_group_label(block, group)),
                f"{count:,}",
                *(number(mean_of(recalls[entry][group]), 4) for entry in entries),
            ]
            for group, count in held_out.most_common(MOST_GROUPS)
        ]
        note = f"groups.csv has all groups, and the same with hits weighted by rank.{left_out}"
        tables.append(TextTable("", ["Group", "Held out", *(e.flagged_name for e in entries)], rows, note))
    return Section("item-accuracy", "Accuracy by item group", tables, LEAD, folded=True)


def _recalls(entry: Entry) -> dict[str, list[float | None]]:
    """Each group's recall in each seed."""
    found = defaultdict(list)
    for row in entry.rows.values():
        for group in row.exposure:
            found[group.group].append(group.recall)
    return found
