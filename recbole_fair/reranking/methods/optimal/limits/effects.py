"""What a list adds to the rows of all limits, in the tables that the kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack, kron

from recbole_fair.compiled import inlined
from recbole_fair.reranking.methods.optimal.limits.limit import Limit
from recbole_fair.reranking.methods.optimal.list_rules import ListRules
from recbole_fair.reranking.methods.optimal.rule_candidates import distinct_rows
from recbole_fair.reranking.methods.optimal.users import UserCandidates


class EffectTable(NamedTuple):
    """A sparse matrix as kernels take it. A line is a kind of item or a user, and a column is a limit's row.

    Attributes:
        starts: line j has the entries from `starts[j]` up to `starts[j + 1]`.
        rows: each entry's row among those of all limits.
        amounts: what a unit of the line's quantity adds to that row.
    """

    starts: np.ndarray
    rows: np.ndarray
    amounts: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array) -> "EffectTable":
        """The same matrix, in the types that the kernels are compiled for."""
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(float))

    def matrix(self, n_rows: int) -> csr_array:
        """The inverse of `of`, for limits that have `n_rows` rows in all."""
        return csr_array((self.amounts, self.rows, self.starts), shape=(len(self.starts) - 1, n_rows))

    def times(self, prices: np.ndarray) -> np.ndarray:
        """`earnings` for every line."""
        return self.matrix(len(prices)) @ prices


@inlined
def earnings(table: EffectTable, line: int, prices: np.ndarray) -> float:
    """What a unit of one line's quantity earns at `prices`, which has a number for each row."""
    total = 0.0
    for entry in range(table.starts[line], table.starts[line + 1]):
        total += table.amounts[entry] * prices[table.rows[entry]]
    return total


@dataclass(frozen=True, eq=False)
class Effects:
    """The limits' tables side by side. Items are of one kind if KL and every rule count them alike.

    Under rules with `by`, an item counts differently for users of different segments. The kinds then repeat
    for each combination of segments.

    Attributes:
        kind_of_item: each item's kind, for the users whose `first_kind` is 0.
        first_kind: for each user, what to add to `kind_of_item`.
        examples: an item of each kind.
        kind_groups: kinds × slots, the main groups of each kind, padded with -1.
        by_kind: kinds × rows, what a unit of exposure adds.
        by_value: users × rows, what a unit of a list's value adds.
        by_kl: users × rows, what a nat of a list's KL adds.
    """

    kind_of_item: np.ndarray
    first_kind: np.ndarray
    examples: np.ndarray
    kind_groups: np.ndarray
    by_kind: csr_array
    by_value: EffectTable
    by_kl: EffectTable

    @classmethod
    def of(cls, limits: Sequence[Limit], users: UserCandidates, list_rules: ListRules | None) -> Self:
        """The effects on `limits`, in that order, of lists of `users` that keep `list_rules`."""
        main, n_users = users.main, len(users)

        def side_by_side(tables: list[csr_array | None], n_lines: int) -> csr_array:
            blocks = [
                csr_array((n_lines, len(limit))) if table is None else table
                for table, limit in zip(tables, limits, strict=True)
            ]
            return csr_array(hstack(blocks, format="csr"))

        # Columns that are no item come last, or RecBole's padding would change the numbers that break ties.
        classes = [main.groups[:, :1] < 0, main.groups, *(limit.item_classes() for limit in limits)]
        if list_rules is not None:
            classes.append(list_rules.counters[:-1])
        examples, kind_of_item = distinct_rows(classes)
        typical_users, class_of_user = distinct_rows([limit.user_classes() for limit in limits])

        def by_kind(limit: Limit) -> csr_array | None:
            if (by_item := limit.by_item()) is None:
                return None
            return csr_array(kron(limit.by_segment()[typical_users], by_item[examples], format="csr"))

        tables, first_kind = [by_kind(limit) for limit in limits], class_of_user * np.int32(len(examples))
        examples = np.tile(examples, len(typical_users))
        return cls(
            kind_of_item,
            first_kind,
            examples,
            main.groups[examples],
            side_by_side(tables, len(examples)),
            EffectTable.of(side_by_side([limit.by_value() for limit in limits], n_users)),
            EffectTable.of(side_by_side([limit.by_kl() for limit in limits], n_users)),
        )

    @cached_property
    def n_item_kinds(self) -> int:
        """The number of kinds for any one user."""
        return int(self.kind_of_item.max()) + 1

    def kinds(self, items: np.ndarray) -> np.ndarray:
        """The kinds of `items`, which has a row for each user. The padding -1 gets the number of kinds."""
        return np.where(items >= 0, self.kind_of_item[items] + self.first_kind[:, None], len(self.examples))

    @cached_property
    def rows_by_kind(self) -> csr_array:
        """`by_kind` transposed, for quick sums."""
        return self.by_kind.T.tocsr()
