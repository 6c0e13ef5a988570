"""Where each rule's groups lie in the flat arrays that the kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recbole_fair.core.rules import Rule
from recbole_fair.reranking.methods.optimal.list_rules import ListRules
from recbole_fair.serving.prices_file import PricesFile


class PriceRun(NamedTuple):
    """The prices of one rule's groups for some of the requests.

    Attributes:
        clock: The number of the counter of those requests.
        places: Where the prices lie. The place before them stands for "no group", and holds 0.
    """

    clock: int
    places: slice


class PriceLayout:
    """All prices in one array, and what the kernels need to find their way in it.

    Args:
        fitted: The prices.
        rules: Their `all_rules`.

    Attributes:
        rules: As given.
        prices: (places,) the fitted prices. A group of users has the negative of what it adds to the
            weight on its users' values.
        banned: (places,) a mask of the groups that are never shown.
        runs: For each rule, its run by segment. Requests that are in no segment have the one under None.
        user_places: For each of `fitted.user_groups`, where its groups lie.
        n_clocks: The number of runs.
        rows: (rules, columns that `kernels` names) the layout for a request that is in no segment.
        width: The number of columns in a request's table.
        list_rules: The rules within each list, or None. Their counters are by place, not by item.
        counter_of_place: (places,) each group's counter in `list_rules`, or -1.
        counter_places: (counters, 2) each counter's group's place, and its rule's place for "no group".
    """

    def __init__(self, fitted: PricesFile, rules: Sequence[Rule]) -> None:
        self.rules, self.n_clocks, self.width = rules, 0, 0
        self.runs: list[dict[str | None, PriceRun]] = []
        prices: list[Any] = []
        banned, rows, n_places = list[Any](), [], 0
        for rule, stored in zip(rules, fitted.stored_rules, strict=True):
            bans = rule.banned
            runs = {}
            for segment, own in stored.prices_by_segment().items():
                runs[segment] = PriceRun(self.n_clocks, slice(n_places + 1, n_places + 1 + len(own)))
                prices += [[0.0], own]
                banned += [[False], bans]
                self.n_clocks, n_places = self.n_clocks + 1, n_places + 1 + len(own)
            columns = self.width, self.width + stored.columns
            flags = rule.divides, bans.any(), rule.on == "list"
            rows.append((runs[None].clock, *columns, runs[None].places.start, len(bans), *flags))
            self.runs.append(runs)
            self.width += stored.columns
        self.user_places = []
        for groups in fitted.user_groups:
            self.user_places.append(slice(n_places, n_places + len(groups.names)))
            prices.append([-weight for weight in groups.weights])
            banned.append([False] * len(groups.names))
            n_places += len(groups.names)
        self.prices, self.banned = np.concatenate(prices), np.concatenate(banned).astype(bool)
        self.rows = np.array(rows, np.int64)

        self.list_rules, self.counter_of_place = ListRules.of(rules), np.full(n_places, -1, np.int32)
        self.counter_places = np.empty((0, 2), np.int64)
        if self.list_rules is not None:
            starts = np.array([runs[None].places.start for runs in self.runs])[self.list_rules.rule]
            self.counter_places = np.column_stack([starts + self.list_rules.group, starts - 1])
            self.counter_of_place[self.counter_places[:, 0]] = np.arange(len(starts))
            # Requests bring their own groups, which may overlap even where the listed items' do not.
            overlapping = np.array([stored.columns > 1 for stored in fitted.stored_rules])
            no_items = self.list_rules.counters[:0].copy()
            self.list_rules = self.list_rules._replace(counters=no_items, overlapping=overlapping)

    def most_broken(self, n_ranks: int) -> int:
        """The most counters of `list_rules` that a page of `n_ranks` ranks can break."""
        return 0 if self.list_rules is None else n_ranks * self.width + len(self.list_rules.floors)
