"""Where an audited log's clicks went: by rank, by group of items and by group of users."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from recbole_fair.core.verdicts import percent
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.figure import Axis, Figure, Look, Series, side_by_side
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import UNDEFINED, decimals, number, shortened
from recbole_fair.results.log import GUESTS, SIGN_IN, ClickShare

MOST_DRAWN, MOST_LISTED = 10, 20
LEAD = (
    "A group whose share of the clicks is above its share of the exposure is clicked more than its places in "
    "the lists would suggest. The ± is a 95% interval over users."
)


def section(analysis: Analysis) -> Section:
    """A figure for the main groups of items, and a table for the ranks and for each grouping."""
    block, log = analysis.block, analysis.block.results.log
    items: list[Item] = []
    by_rank: list[Item] = []
    for (side, grouping), same in groupby(log.clicks if log else (), lambda one: (one.side, one.grouping)):
        shares = list(same)
        if side == "items":
            shares.sort(key=lambda share: -max(share.exposure_share, share.click_share or 0))
        if side == "items" and not items and shares[0].click_share is not None:
            items.append(_figure(block, shares[:MOST_DRAWN]))
        table = _table(block, side, grouping, shares)
        if side == "rank":
            by_rank.append(table)
        elif len(shares) > MOST_DRAWN:
            items.append(Folded(table.title, [replace(table, title="")]))
        else:
            items.append(table)
    if by_rank:
        items.append(Folded("Clicks by rank", by_rank))
    return Section("clicks", "Clicks", items, LEAD)


def group_label(block: ResultBlock, share: ClickShare) -> str:
    """The rank or the group of `share`, as a table has it."""
    if share.side == "users":
        return "guests" if share.group == GUESTS else names.user_group_label(share.grouping, share.group)
    if share.side == "items" and share.grouping == block.item_groups:
        return names.item_group_label(block, share.group)
    return names.rule_in_words(block, share.group)


def _table(block: ResultBlock, side: str, grouping: str, shares: list[ClickShare]) -> TextTable:
    """A row for each rank or group in `shares`, with its exposure and its clicks."""
    shown, places = shares[:MOST_LISTED], decimals(share.per_list for share in shares)
    rows: list[list[str | Cell]] = []
    for share in shown:
        per_list = Cell(number(share.per_list, places), number(share.margin, places) if share.margin else "")
        of_clicks = UNDEFINED if share.click_share is None else percent(share.click_share)
        label, n_lists = shortened(group_label(block, share)), f"{share.lists:,}" if share.lists else ""
        rows.append([label, percent(share.exposure_share), of_clicks, per_list, n_lists])
    if side == "users":
        title = "Guests and users" if grouping == SIGN_IN else f"Users by {names.user_grouping(grouping)}"
        header = ["Users", "Share of exposure", "Share of clicks", "Clicks per list of theirs", "Lists"]
    else:
        title = "" if side == "rank" else f"Items by {grouping}"
        first = "Rank" if side == "rank" else "Group"
        header = [first, "Share of exposure", "Share of clicks", "Clicks per list", "Lists with it"]
    note = (
        f"These are {len(shown)} of {len(shares):,}. clicks.csv has all." if len(shares) > len(shown) else ""
    )
    return TextTable(title, header, rows, note).without_empty_columns()


def _figure(block: ResultBlock, shares: list[ClickShare]) -> Figure:
    """Each group's share of the exposure, beside its share of the clicks."""
    values = {
        "of the exposure": np.array([share.exposure_share for share in shares]),
        "of the clicks": np.array([share.click_share for share in shares]),
    }
    series = [
        Series(name, x, side_by_side(len(shares), place, len(values)), "dots", Look.numbered(place))
        for place, (name, x) in enumerate(values.items())
    ]
    labels = Axis(labels=[shortened(group_label(block, share)) for share in shares])
    caption = "The groups with the largest shares come first."
    along = Axis("Share", percent=True, from_zero=True)
    return Figure(
        "clicks", "Share of the clicks, beside share of the exposure", caption, along, labels, series
    )
