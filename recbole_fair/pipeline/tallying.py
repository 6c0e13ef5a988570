"""An audit's tallies: what is counted for its studies, and what the results keep of the counts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.measures.tallies import CLICKS, EXPOSURE, LISTS, ListBlock, Tallies, TallyPlan
from recbole_fair.pipeline.prepared import PreparedSplit
from recbole_fair.pipeline.slices import judge_slices, means_with_margins
from recbole_fair.pipeline.study import Study
from recbole_fair.results import Results
from recbole_fair.results.log import GUESTS, SIGN_IN, ClickShare, LogFindings
from recbole_fair.results.tallies import StoredTallies, kept_rules

TALLIES = "tallies.npz"


def plan_for(studies: Sequence[Study], columns: Sequence[str], *, per_row: bool) -> TallyPlan:
    """What to count for the `studies` of one log.

    Args:
        studies: they differ only in how users are grouped.
        columns: those by which the lists are parted, for slices or for a rule.
        per_row: whether each entry counts by its rank alone.
    """
    study = studies[0]
    targets = [policy.target for policy in study.policies if policy.target]
    user_groups = {grouping.label: grouping for one in studies for grouping in one.user_groups}
    everyone = Membership.from_labels(np.zeros(len(study.known.user_ids), np.int32), 1)
    user_groups[SIGN_IN] = Grouping(SIGN_IN, ("signed in",), everyone)
    rules = [*targets, *study.policy.rules]
    return TallyPlan(
        study.policy.weights, per_row, study.item_groups, rules, columns, [*user_groups.values()]
    )


@dataclass(frozen=True, eq=False)
class TalliedLog:
    """A log that has been counted, in memory or in a stream.

    Attributes:
        plan: what was counted.
        tallies: the counts.
        item_ids: (items,) as text, in an Arrow array.
        has_clicks: whether the log says what was clicked.
        streamed: whether the tallies are all that is left of the lists.
    """

    plan: TallyPlan
    tallies: Tallies
    item_ids: Any
    has_clicks: bool
    streamed: bool = False

    @classmethod
    def of(cls, studies: Sequence[Study], prepared: PreparedSplit) -> Self:
        """Count the served lists of `prepared`, which are in memory, for the `studies`."""
        split, traffic = prepared.split, studies[0].traffic
        assert split.served is not None and split.guests is not None
        listed = np.arange(len(split.guests))
        users = split.users[listed]
        block = ListBlock(
            split.served.take(listed) if split.n_unscored else split.served,
            prepared.folds[listed],
            list(split.segments.values()),
            np.where(split.guests, -1, users),
            None if traffic is None else traffic[users],
        )
        plan = plan_for(studies, list(split.segments), per_row=split.exposure_per_row)
        tallies = Tallies(plan)
        tallies.add(block, plan)
        return cls(plan, tallies, studies[0].known.item_ids, split.served.clicks is not None)

    @property
    def totals(self) -> np.ndarray:
        """(FOLDS, 4): what is summed for each list, over the whole log."""
        return self.tallies.by_cell["totals"].sum(axis=0)

    def record(
        self, results: Results, folder: Path, by: Sequence[str], where: Mapping[str, Sequence[str]]
    ) -> None:
        """Add the slices and the clicks to `results`, and write the tallies into `folder` for their rows.

        `by` are the columns that slice the log, and `where` is the filter that its rows have passed.
        """
        tallies, plan, by = self.tallies, self.plan, list(dict.fromkeys(by))
        results.log = LogFindings(
            by=by,
            where={name: list(values) for name, values in where.items()},
            streamed=self.streamed,
            whole=judge_slices(tallies, plan, [], self.has_clicks)[0],
            slices=judge_slices(tallies, plan, by, self.has_clicks) if by else [],
            clicks=list(self._click_shares()) if self.has_clicks else [],
        )
        clicks = self.totals[:, CLICKS] if self.has_clicks else np.empty(0)
        rules = kept_rules(plan.rules)
        counts = tallies.sums["item exposure"], tallies.shown, self.totals[:, LISTS], clicks
        StoredTallies(self.item_ids.to_pylist(), *counts, plan.groups, rules).save(folder / TALLIES)
        for row in results.rows:
            row.tallies = TALLIES

    def _click_shares(self) -> Iterator[ClickShare]:
        """The clicks at each rank, on each group of items, and by each group of users."""
        sums, plan, lists = self.tallies.sums, self.plan, self.totals[:, LISTS]
        ranks = [str(rank) for rank in range(1, len(plan.weights) + 1)]
        by_rank = sums["rank entries"], sums["rank exposure"], sums["rank clicks"][:, : len(ranks)], lists
        yield from self._shares("rank", "rank", ranks, *by_rank)

        exposure = self.tallies.by_cell["exposure"].sum(axis=(0, 1))
        for grouping, span in self._item_groupings():
            by_group = None, exposure[span], sums["group clicks"][:, span], lists
            yield from self._shares("items", grouping.label, grouping.names, *by_group)

        for number, grouping in enumerate(plan.user_groups):
            if grouping.label == SIGN_IN and not sums[f"users {number}"][:, :, LISTS].sum(axis=0).all():
                continue
            for group, name in enumerate([*grouping.names, GUESTS]):
                own = sums[f"users {number}"][:, group]
                if own[:, LISTS].any():
                    of_group = own[:, [LISTS]].sum(axis=0), own[:, [EXPOSURE]].sum(axis=0), own[:, [CLICKS]]
                    yield from self._shares("users", grouping.label, [name], *of_group, own[:, LISTS])

    def _item_groupings(self) -> list[tuple[Grouping, slice]]:
        """The main grouping and the other ones of the rules on exposure, each with its place in the sums."""
        plan = self.plan
        found = {plan.groups.label: (plan.groups, plan.span(plan.groups, True))}
        for rule in plan.rules:
            if rule.on == "exposure":
                found.setdefault(rule.grouping.label, (rule.grouping, plan.span(rule.grouping, rule.divides)))
        return list(found.values())

    def _shares(
        self,
        side: Any,
        label: str,
        names: Sequence[str],
        shown: np.ndarray | None,
        exposure: np.ndarray,
        clicks: np.ndarray,
        lists: np.ndarray,
    ) -> Iterator[ClickShare]:
        """One for each of `names`. `clicks` is (FOLDS, names), `lists` (FOLDS,), and the others (names,)."""
        all_exposure, all_clicks = self.totals[:, [EXPOSURE, CLICKS]].sum(axis=0)
        per_list, margins = means_with_margins(clicks, lists)
        for group, (name, count) in enumerate(zip(names, clicks.sum(axis=0), strict=True)):
            yield ClickShare(
                side=side,
                grouping=label,
                group=name,
                lists=None if shown is None else shown[group],
                clicks=count,
                per_list=per_list[group],
                margin=margins[group],
                click_share=count / all_clicks if all_clicks else None,
                exposure_share=exposure[group] / all_exposure,
            )
