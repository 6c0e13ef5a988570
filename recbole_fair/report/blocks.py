"""Entries, gathered into blocks within which they may be compared."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from recbole_fair.core.grouping import FOCUS
from recbole_fair.errors import InputError
from recbole_fair.report.columns import ResultColumn, in_order
from recbole_fair.report.entries import Entry, best_of
from recbole_fair.results import Results, Row

SIDES = ["advantaged", "disadvantaged"]


@dataclass(eq=False)
class ResultBlock:
    """The entries that share data, model, target and user groups. Those held to the target are last."""

    results: Results
    dataset: str
    model: str
    target: str
    user_groups: str
    entries: list[Entry]
    columns: list[ResultColumn]  # all that are stored; `panels` picks those that are shown

    @property
    def kind(self) -> str:
        return self.results.kind

    @property
    def subject(self) -> str:
        forms = {"run": "{} on {}", "audit": "Audit of {}", "compare": "Reranking {}"}
        return forms[self.kind].format(self.model, self.dataset)

    @property
    def title(self) -> str:
        parts = {"target": self.target, "user groups": self.user_groups if self.groupings else ""}
        return "; ".join([self.subject, *(f"{name}: {text}" for name, text in parts.items() if text)])

    @cached_property
    def rows(self) -> list[Row]:
        return [row for entry in self.entries for row in entry.rows.values()]

    @property
    def seeds(self) -> list[int]:
        return sorted({row.seed for row in self.rows})

    @property
    def protocol(self) -> str:
        return "; ".join(dict.fromkeys(row.protocol.rstrip(".") for row in self.rows))

    @property
    def minority(self) -> str:
        return self.rows[0].minority

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(label for entry in self.entries for label in entry.rules))

    @property
    def demands(self) -> str:
        """What the lists are held to, in words."""
        rules = ["the rules" if len(self.rules) > 1 else "the rule"] * bool(self.rules)
        return " and ".join(["the target"] * bool(self.target) + rules)

    @property
    def item_groups(self) -> str:
        return self.results.grouping_of(self.dataset)[0]

    @property
    def focus(self) -> str:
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

    @property
    def main_grouping(self) -> str:
        """The one that adv., dis., UOF and ξ-UOF speak of: the first with an advantaged group, if any."""
        sided = (label for label, g in self.groupings.items() if g in (SIDES, [g[0], f"not {g[0]}"]))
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
            (c for c in self.columns if (c.metric, c.facet) == (metric, facet) and c.shown >= shown), None
        )

    def facet(self, column: ResultColumn, facet: str) -> ResultColumn | None:
        """Another facet of the same metric, at the same K."""
        return next(
            (c for c in self.columns if (c.per_user_key, c.facet) == (column.per_user_key, facet)), None
        )

    @property
    def proposed(self) -> list[str]:
        return self.results.settings.get("fair", {}).get("proposed", [])

    def baselines(self, entry: Entry) -> list[Entry]:
        """The rivals of its proposed step, or else of its last that has a tier, or else of its rescorer."""
        step = max(reversed(entry.steps), key=lambda step: (step in self.proposed, self.tier(step) > 0))
        return self._rivals(entry, step) or self._rivals(entry, entry.rescore)

    def tier(self, *steps: str) -> int:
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
    found: dict[tuple[str, str, str, str], dict[tuple[str, ...], Entry]] = defaultdict(dict)
    for row in results.rows:
        entries = found[row.dataset, row.model, row.target, row.user_groups]
        entry = entries.setdefault((row.train, row.rescore, row.rerank, row.variant), Entry(results.kind, {}))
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
    """Curves and the rules' costs are measured once for each model, under its first target."""
    first: dict[tuple[str, str], ResultBlock] = {}
    for block in blocks:
        first.setdefault((block.model, block.dataset), block)
    return list(first.values())
