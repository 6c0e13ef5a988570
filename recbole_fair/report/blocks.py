"""Entries, gathered into blocks within which they may be compared."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_fair.core.grouping import FOCUS
from recbole_fair.errors import InputError
from recbole_fair.measures.measuring import LIKE_FAIRNESS
from recbole_fair.report.columns import ResultColumn, in_order
from recbole_fair.report.entries import Entry, best_of
from recbole_fair.results import Results, Row

SIDES = ["advantaged", "disadvantaged"]


@dataclass(eq=False)
class ResultBlock:
    """The methods that may be compared: they share the data, the model, the target and the user groups.

    Attributes:
        results: all that is stored.
        dataset: the data set's name.
        model: the model's name.
        target: the target's label, or nothing.
        user_groups: the labels of the user groupings.
        entries: the methods. Those that are held to the target or the rules come last.
        columns: all that are stored. `panels` picks those that are shown.
    """

    results: Results
    dataset: str
    model: str
    target: str
    user_groups: str
    entries: list[Entry]
    columns: list[ResultColumn]

    @property
    def kind(self) -> str:
        """The kind of the results: a run, a comparison or an audit."""
        return self.results.kind

    @property
    def subject(self) -> str:
        """What was measured, in a few words."""
        forms = {"run": "{} on {}", "audit": "Audit of {}", "compare": "Reranking {}"}
        return forms[self.kind].format(self.model, self.dataset)

    @property
    def title(self) -> str:
        """The subject, with the target and the user groups."""
        parts = {"target": self.target, "user groups": self.user_groups if self.groupings else ""}
        return "; ".join([self.subject, *(f"{name}: {text}" for name, text in parts.items() if text)])

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of every method and seed."""
        return [row for entry in self.entries for row in entry.rows.values()]

    @property
    def seeds(self) -> list[int]:
        """The seeds that any method has."""
        return sorted({row.seed for row in self.rows})

    @property
    def protocol(self) -> str:
        """The split and the candidates, in words."""
        return "; ".join(dict.fromkeys(row.protocol.rstrip(".") for row in self.rows))

    @property
    def minority(self) -> str:
        """The name of the group that E_m and COV_m are about."""
        return self.rows[0].minority

    @property
    def rules(self) -> list[str]:
        """The labels of the rules other than the target."""
        return list(dict.fromkeys(label for entry in self.entries for label in entry.rules))

    @property
    def demands(self) -> str:
        """What the lists are held to, in words."""
        demands = ["the target"] if self.target else []
        if self.rules:
            demands.append("the rules" if len(self.rules) > 1 else "the rule")
        return " and ".join(demands)

    @property
    def item_groups(self) -> str:
        """The label of the main grouping of items."""
        return self.results.grouping_of(self.dataset)[0]

    @property
    def focus(self) -> str:
        """What the item group `focus` holds, in words."""
        return self.results.grouping_of(self.dataset)[1]

    def describe(self, group: str) -> str:
        """An item group's name, with what it holds if the name does not say."""
        return f"“{group}”" + (f" ({self.focus})" if group == FOCUS and self.focus else "")

    @cached_property
    def groupings(self) -> dict[str, list[str]]:
        """The names of the user groups that are compared, by grouping. Format 1 had one, of two sides."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for row in self.rows:
            for means in row.user_means:
                found[means.grouping][means.group] = None
        if not found and any(column.facet for column in self.columns):
            return {self.user_groups: SIDES}
        return {label: list(names) for label, names in found.items()}

    @cached_property
    def all_groupings(self) -> dict[str, list[str]]:
        """Like `groupings`, but also where no metric compares the groups."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for size in self.results.groups:
            if size.dataset == self.dataset and f"; {size.side}; " in f"; {self.user_groups}; ":
                found[size.side][size.group] = None
        return self.groupings or {label: list(names) for label, names in found.items()}

    @property
    def main_grouping(self) -> str:
        """The one that adv., dis., UOF and ξ-UOF speak of: the first with an advantaged group, if any."""
        sided = (means.grouping for means in self.rows[0].user_means if means.advantaged)
        return next(sided, next(iter(self.groupings), ""))

    @cached_property
    def base(self) -> Entry | None:
        """The untouched lists or, for a checkpoint that another method trained, its own."""
        plain = [entry for entry in self.entries if entry.rescore == entry.rerank == "none"]
        return min(plain, key=lambda entry: entry.train != "base", default=None)

    @property
    def accuracy(self) -> ResultColumn | None:
        """The accuracy metric that sentences and figures speak of."""
        return next((c for c in self.columns if c.accuracy and c.shown and not c.facet), None)

    @property
    def fairness(self) -> ResultColumn | None:
        """The column by which methods count as equally fair, if it is stored."""
        return self.with_key(self.results.fairness_metrics.get(self.dataset, self.results.frontier_metric))

    def with_key(self, key: str) -> ResultColumn | None:
        """The column that is stored under `key`."""
        return next((column for column in self.columns if column.key == key), None)

    @cached_property
    def user_metrics(self) -> list[ResultColumn]:
        """One column for each metric by which user groups are compared, the leading one first."""
        first: dict[str, ResultColumn] = {}
        for column in (column for column in self.columns if column.facet and column.shown):
            first.setdefault(column.per_user_key, column)
        return list(first.values())

    def column(self, metric: str, facet: str = "", *, shown: bool = True) -> ResultColumn | None:
        """The metric at the largest K. With `shown=False`, one that is only stored will do."""
        return next(
            (c for c in self.columns if (c.metric, c.facet) == (metric, facet) and (c.shown or not shown)),
            None,
        )

    def facet(self, column: ResultColumn, facet: str) -> ResultColumn | None:
        """Another facet of the same metric, at the same K."""
        return next(
            (c for c in self.columns if (c.per_user_key, c.facet) == (column.per_user_key, facet)), None
        )

    @property
    def proposed(self) -> list[str]:
        """The methods that the user marked as their own."""
        return self.results.settings.get("fair", {}).get("proposed", [])

    @property
    def display_names(self) -> Mapping[str, str]:
        """What reports call each method, where that is not its own name."""
        return self.entries[0].display_names

    def unreranked(self, entry: Entry) -> Entry | None:
        """The method with the same scores as `entry` and no reranker. None if `entry` has no reranker."""
        if entry.rerank == "none":
            return None
        return next((o for o in self.entries if o.rerank == "none" and o.shares_scores_with(entry)), None)

    def baselines(self, entry: Entry) -> list[Entry]:
        """The rivals of the main step of `entry`, or else of its rescorer."""
        return self._baselines[entry]

    def like_baselines(self, entry: Entry) -> list[Entry]:
        """The baselines that are as fair as `entry`, if its main step trades accuracy for fairness; else all.

        Two methods are equally fair if both meet all that is asked, or have about the same `fairness`.
        """
        return self._like_baselines[entry]

    @cached_property
    def _baselines(self) -> dict[Entry, list[Entry]]:
        return {
            entry: self._rivals(entry, self._main_step(entry)) or self._rivals(entry, entry.rescore)
            for entry in self.entries
        }

    @cached_property
    def _like_baselines(self) -> dict[Entry, list[Entry]]:
        return {entry: self._as_fair_as(entry) for entry in self.entries}

    def _as_fair_as(self, entry: Entry) -> list[Entry]:
        step, fairness, baselines = self._main_step(entry), self.fairness, self.baselines(entry)
        fair = self.results.settings.get("fair", {})
        is_about_items = any(fair.get(key) for key in ("item_groups", "target", "rules", "frontier"))
        trades = step == entry.rerank or (step in self.proposed and is_about_items)
        if not (fairness and baselines and trades):
            return baselines
        values = np.array([other.mean(fairness) for other in self.entries])
        start = abs((self.base or entry).mean(fairness))
        leeway = LIKE_FAIRNESS * np.fmax(np.fmax.reduce(values) - np.fmin.reduce(values), start)
        return [
            other
            for other in baselines
            if (self.demands and entry.complies and other.complies)
            or abs(entry.mean(fairness) - other.mean(fairness)) <= leeway
        ]

    def best_baseline(self, entry: Entry, column: ResultColumn) -> Entry | None:
        """What `entry` is tested against in `column`. All but fairness is compared at like fairness only."""
        is_fairness = column.fairness or column is self.fairness
        return best_of(self.baselines(entry) if is_fairness else self.like_baselines(entry), column)

    def _main_step(self, entry: Entry) -> str:
        """Its proposed step, or else its last that has a tier."""
        return max(reversed(entry.steps), key=lambda step: (step in self.proposed, self.tier(step) > 0))

    def tier(self, *steps: str) -> int:
        """The highest tier among the methods `steps`."""
        return max(self.results.tiers.get(step, 0) for step in steps)

    def _rivals(self, entry: Entry, step: str) -> list[Entry]:
        """Those that have a lower tier in the place of this step. Empty if that is the base alone."""
        tier, others = self.tier(step), [other for other in self.entries if other.eligible]
        if step == entry.rerank:
            rivals = [o for o in others if self.tier(o.rerank) < tier and o.shares_scores_with(entry)]
            held = [other for other in rivals if other.aims]
            rivals = held if entry.aims and (held or step not in self.proposed) else rivals
            return [other for other in rivals if other.rerank != "none"]
        if entry.rerank == "none":
            rivals = [other for other in others if self.tier(*other.steps) < tier and not other.aims]
        else:
            rivals = [o for o in others if self.tier(o.train, o.rescore) < tier and o.rerank == entry.rerank]
        return [] if rivals == [self.base] else rivals

    def winners(self, column: ResultColumn) -> list[Entry]:
        """The best entries among those that met the target, and among those that do not aim at it."""
        winners = []
        for aims in False, True:
            field = [entry for entry in self.entries if entry.eligible and entry.aims == aims]
            if best := best_of(field, column):
                tied = [entry for entry in field if entry.mean(column) == best.mean(column)]
                winners += tied if len(tied) < len(field) else []
        return winners


def gather(results: Results) -> list[ResultBlock]:
    """The blocks of `results`, in the order of their first rows."""
    found: dict[tuple[str, str, str, str], dict[tuple[str, ...], Entry]] = defaultdict(dict)
    display_names = results.settings.get("fair", {}).get("names", {})
    for row in results.rows:
        entries = found[row.dataset, row.model, row.target, row.user_groups]
        entry = entries.setdefault(
            (row.train, row.rescore, row.rerank, row.variant), Entry(results.kind, {}, display_names)
        )
        if row.seed in entry.rows:
            raise InputError(
                f"The results hold '{entry.name}' twice for {row.model} on {row.dataset} with seed "
                f"{row.seed}. Remove one row, or tell them apart by `variant`."
            )
        entry.rows[row.seed] = row

    blocks = []
    for names, entries in found.items():
        stored = {
            key: None for entry in entries.values() for row in entry.rows.values() for key in row.metrics
        }
        keys = [key for key in results.metrics | stored if key in stored]
        columns = in_order(ResultColumn.of(key, results.metrics.get(key)) for key in keys)
        blocks.append(
            ResultBlock(results, *names, sorted(entries.values(), key=lambda entry: entry.aims), columns)
        )
    return blocks


def first_of_each_model(blocks: list[ResultBlock]) -> list[ResultBlock]:
    """The first of `blocks` for each model and data set, under which its curves were measured."""
    first: dict[tuple[str, str], ResultBlock] = {}
    for block in blocks:
        first.setdefault((block.model, block.dataset), block)
    return list(first.values())
