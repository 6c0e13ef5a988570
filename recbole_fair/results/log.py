"""What `results.json` holds of an audited log: its slices, and its clicks."""

from typing import Any, Literal

from pydantic import BaseModel

from recbole_fair.core.verdicts import RuleResult

GUESTS = "(guests)"  # the group, in every grouping of users, of the lists that have no user
SIGN_IN = "sign-in"  # the grouping that only tells guests from users, if a log has both
MOST_NAMED = 10


class RuleInSlice(BaseModel):
    """One rule in one slice of a log.

    Attributes:
        verdict: the verdict there, by the worst group.
        low: the lower end of the 95% interval of the verdict's value.
        high: its upper end.
        beyond_noise: how many groups miss their bounds by more than chance explains.
        missed_by: up to `MOST_NAMED` of the groups that miss: first those beyond noise, and the worst first.
    """

    verdict: RuleResult
    low: float
    high: float
    beyond_noise: int = 0
    missed_by: list[str] = []


class LogSlice(BaseModel):
    """The lists that have the same values in some columns.

    Attributes:
        values: those values, in the order of `LogFindings.by`. The whole log has none.
        lists: how many lists there are.
        clicks: the clicks per list; None if the log has no clicks.
        clicks_margin: half the width of their 95% interval; None if it cannot be told.
        rules: each rule that applies to some list here, the targets first.
    """

    values: list[str] = []
    lists: int
    clicks: float | None = None
    clicks_margin: float | None = None
    rules: list[RuleInSlice] = []


class ClickShare(BaseModel):
    """The clicks at one rank, on one group of items, or by one group of users.

    Attributes:
        side: which of the three this is.
        grouping: the label of the grouping, such as "brand"; "rank" for a rank.
        group: the group's name, or the rank from 1.
        lists: how many lists have an item at this rank, or went to these users; None for items.
        clicks: how many clicks there were.
        per_list: the clicks per list: over all lists or, for users, over their own.
        margin: half the width of the 95% interval of `per_list`; None if it cannot be told.
        click_share: its share of all clicks; None if there are none.
        exposure_share: its share of all exposure.
    """

    side: Literal["rank", "items", "users"]
    grouping: str
    group: str
    lists: int | None
    clicks: float
    per_list: float
    margin: float | None
    click_share: float | None
    exposure_share: float


class LogFindings(BaseModel):
    """What an audit's tallies say.

    Attributes:
        by: the columns by which the log is sliced.
        where: the values that a row had to have to be audited, by column.
        streamed: whether the log was streamed, so that no list and no value per list was kept.
        whole: all the lists together.
        slices: one for each combination of values that occurs, in sorted order.
        clicks: where the clicks went; empty if the log has none.
    """

    by: list[str] = []
    where: dict[str, list[str]] = {}
    streamed: bool = False
    whole: LogSlice
    slices: list[LogSlice] = []
    clicks: list[ClickShare] = []

    def slice_records(self, k: int) -> list[list[Any]]:
        """The table of `Results.slices`, with its header as the first line. `k` is how many ranks count."""
        lines = []
        for one in self.slices or [self.whole]:
            totals: dict[str, float] = {"lists": one.lists}
            if one.clicks is not None:
                totals[f"clicks@{k}"] = one.clicks
            for about_rule in [_rule_columns(rule) for rule in one.rules] or [dict.fromkeys(_RULE_COLUMNS)]:
                lines.append([*one.values, *about_rule.values(), *totals.values()])
        own = [*_RULE_COLUMNS, *totals]
        by = [f"{name} (slice)" if name in own else name for name in self.by]
        return [[*by, *own], *lines]


_RULE_COLUMNS = (
    *("rule", "value", "low", "high", "met", "beyond_noise"),
    *("worst_group", "floor", "ceiling", "groups_missed", "missed_by"),
)


def _rule_columns(rule: RuleInSlice) -> dict[str, object]:
    """One line of `results.slices()` for `rule`, without the columns that name its slice."""
    verdict = rule.verdict
    judged = verdict.rule, verdict.value, rule.low, rule.high, verdict.met, rule.beyond_noise > 0
    groups = verdict.group, verdict.low, verdict.high, verdict.groups_missed, ", ".join(rule.missed_by)
    return dict(zip(_RULE_COLUMNS, (*judged, *groups), strict=True))
