"""`rf.Prices`: what `optimal` has fitted, as a caller saves it, changes it and serves from it."""

import logging
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, USUAL
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.files.reading.source import Source
from recbole_fair.reranking import api
from recbole_fair.reranking.inputs import as_target
from recbole_fair.reranking.pandas_labels import LabelOrder
from recbole_fair.reranking.solving import Reranked
from recbole_fair.serving.catalogue import CatalogueUpdate, as_list
from recbole_fair.serving.json_files import write_json
from recbole_fair.serving.price_fields import bounds_fields, fields_after_update, fields_of_fit
from recbole_fair.serving.prices_file import (
    PRICES_FORMAT,
    PricesFile,
    StoredLift,
    StoredUserGroups,
    digest_of,
    file_hash,
    read_prices,
)
from recbole_fair.serving.ranker import Ranker

if TYPE_CHECKING:
    from recbole_fair.serving.lift import Lift

logger = logging.getLogger("recbole_fair")


class Prices(PricesFile):
    """All that is needed to rerank one request as a fitted `optimal` would. It never changes.

    Get them from `fit`, `from_result` or `load`. Their attributes are the fields of the file, which
    `PricesFile` describes. To keep the rules while traffic drifts, serve them through a `Controller`.
    """

    lift: Any = Field(None, exclude=True, description="The `Lift` that rescores each request first, or None.")

    @classmethod
    def fit(
        cls,
        scores: Any,
        item_groups: Any,
        history: Any,
        target: Any,
        k: int = 10,
        group_names: Sequence[str] | None = None,
        item_ids: Iterable[Any] | None = None,
        **options: Any,
    ) -> Self:
        """Run `optimal` on users like those to be served, and keep its prices.

        Args:
            scores: (users, items), with -inf for what may not be shown.
            item_groups: (items,) each one's main group, or (items, groups) of 0 and 1.
            history: (users, groups) each user's shares, or all zeros for a user with no history.
            target: One share for each main group, or `Bounds`. None will do with `rules`.
            k: The length of a list.
            group_names: A name for each main group. By default their numbers.
            item_ids: (items,) each one's id. They are needed to serve by id.
            options: Any other argument of `rerank`, such as `rules`, `validation` or `max_c_kl`.
        """
        fitted = api.rerank(scores, item_groups, history, target, "optimal", k, **options)
        return cls.from_result(fitted, group_names, item_ids)

    @classmethod
    def from_result(
        cls,
        result: Reranked,
        group_names: Sequence[str] | None = None,
        item_ids: Iterable[Any] | None = None,
        *,
        separators: Mapping[str, str] | None = None,
        keep_seen: bool = False,
        lowest_is_best: bool = False,
        lift: "Lift | None" = None,
    ) -> Self:
        """The prices of lists that `optimal` has made.

        A fit that missed a rule is refused, unless it is a floor that some lists' candidates cannot meet.

        Args:
            result: What `rerank` returned.
            group_names: A name for each main group, in place of those in `result`.
            item_ids: (items,) each one's id. They are needed to serve by id.
            separators: By column of the items' table, the text that parted the values in a cell.
            keep_seen: Whether the fit could show items from a user's history.
            lowest_is_best: Whether the fit had the model's scores negated. Requests then are too.
            lift: What had rescored the scores of the fit. Requests then go through it too.
        """
        reading = {
            "separators": dict(separators or {}),
            "keep_seen": keep_seen,
            "lowest_is_best": lowest_is_best,
        }
        prices = cls.parse(fields_of_fit(result, group_names, item_ids) | reading | {"lift": lift}, "prices")
        prices.warn_of_limits()
        return prices

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The prices that `save` wrote to `path`, in this or any earlier release."""
        fields = read_prices(path)
        try:
            if (beside := fields.pop("lift", None)) is not None:
                fields["lift"] = _load_lift(Path(path).parent, StoredLift.parse(beside, "prices.lift"))
            return cls.parse(fields, "prices")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the prices to `path`, as JSON. A reader sees the old file or the new one, never a part.

        Their `lift`, if they have one, is written first. That of prices.json is prices.lift.npz.
        """
        fields = self.model_dump(mode="json")
        if self.lift is not None:
            self.lift.save(beside := lift_path(path))
            fields["lift"] = StoredLift(file=beside.name, sha256=file_hash(beside)).model_dump()
        write_json(path, PRICES_FORMAT, fields)

    @cached_property
    def all_rules(self) -> tuple[Rule, ...]:
        """The rules on items, with the listed items' groups. The first is the target, which may be empty."""
        rules, first = [], 0
        for number, rule in enumerate(self.stored_rules):
            if self.items:
                table = np.array(self.items.groups[first : first + rule.columns], np.int32).T.copy()
            else:  # two items without a group stand in, so that no bound counts as an exact share
                table = np.full((2, rule.columns), -1, np.int32)
            first += rule.columns
            membership = Membership(table, len(rule.prices))
            groups = Grouping(rule.grouping, rule.group_names, membership, definition=rule.definition)
            same = {name: getattr(rule, name) for name in ("on", "divides", "formula", "per_list", "by")}
            low, high = np.array(rule.low), np.array(rule.high)
            rules.append(Rule(rule.label, groups, low, high, is_target=number == 0, **same))
        return tuple(rules)

    @cached_property
    def loss_rules(self) -> tuple[Rule | None, ...]:
        """For each of `user_groups`, the rule on what its groups may lose, or None."""
        rules: list[Rule | None] = []
        for groups in self.user_groups:
            nobody = Membership(np.empty((0, 1), np.int32), len(groups.names))
            grouping = Grouping(groups.grouping, tuple(groups.names), nobody, definition=groups.definition)
            low, high = np.zeros(len(groups.names)), np.array(groups.max_loss)
            rules.append(Rule(groups.rule, grouping, low, high, "loss") if groups.rule else None)
        return tuple(rules)

    @cached_property
    def ranker(self) -> Ranker:
        """The prices in the form that serves requests."""
        return Ranker(self, self.all_rules, self.lift)

    @cached_property
    def digest(self) -> str:
        """A hash by which a saved state recognises these prices."""
        return digest_of(self)

    @property
    def needs_history(self) -> bool:
        """Whether users' histories had a say in the fitted lists."""
        by_activity = any(groups.longest for groups in self._groups_that_matter)
        by_length = self.hit_chance and self.hit_chance.length
        return bool(self.kl_weight or by_length or by_activity or self.lift)

    @property
    def user_fields(self) -> list[str]:
        """What a request's `user` should hold: the columns that the weights and the rules go by."""
        fields = [field for groups in self._groups_that_matter for field in groups.fields]
        fields += [rule.by for rule in self.rules if rule.by is not None]
        return list(dict.fromkeys(fields + (self.lift.user_fields if self.lift else [])))

    @property
    def _groups_that_matter(self) -> list[StoredUserGroups]:
        return [groups for groups in self.user_groups if groups.rule or any(groups.weights)]

    def warn_of_limits(self) -> None:
        """Log a warning for each thing that the fit was asked for and that serving does not keep."""
        for rule in self.rules:
            if rule.on == "coverage":
                logger.warning("Coverage has no price, so serving does not keep '%s'.", rule.label)
        if self.max_c_kl is not None:
            logger.warning(
                "Serving keeps the fit's weight on C_KL, and not its budget of %g. C_KL stays near the fit's "
                "while the users are like the fit's. Audit the served lists to check it.",
                self.max_c_kl,
            )

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """These prices with other values in the fields that `changes` names."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.parse(fields | dict(changes), "prices")

    def with_target(self, target: Any) -> Self:
        """The same prices, for a `Controller` to move towards `target`: one share per group, or `Bounds`."""
        target = LabelOrder(None, None, None).target(target)
        target = as_target(target, np.empty((0, len(self.prices))), self.columns > 1)
        groups = Grouping.numbered(Membership.from_labels(np.arange(len(self.prices)), len(self.prices)))
        if not isinstance(target, Bounds):
            rule = Rule.of_shares("target", groups, target)
        elif self.columns > 1:
            rule = Rule.of_bounds("target", groups, target.low, target.high)
        else:
            rule = Rule.of_bounds("target", groups, target.low, target.high).tightened()
        return self.changed({"target": bounds_fields(rule), "bounds_known": True})

    def with_lift(self, lift: "Lift | None") -> Self:
        """The same prices behind another `lift`, such as one that has learnt from later days, or none."""
        return self.changed({"lift": lift})

    def with_segments(self, segments: Iterable[tuple[str, str]]) -> Self:
        """These prices with segments and groups of users that the fit never saw, at a price of 0.

        Each of `segments` is a rule's label and a name. It is added unless the rule has it or is full, or
        bounds its groups of users one by one. If none is added, the result is these very prices.
        """
        rules, user_groups = list(self.rules), list(self.user_groups)
        for label, name in segments:
            rules = [rule.with_segment(name) if rule.label == label else rule for rule in rules]
            user_groups = [one.with_group(name) if one.rule == label else one for one in user_groups]
        if all(map(operator.is_, [*rules, *user_groups], [*self.rules, *self.user_groups])):
            return self
        return self.changed({"rules": rules, "user_groups": user_groups})

    def with_items(self, items: Any, *, split: Mapping[str, str] | None = None) -> Self:
        """The same prices, with every rule on the groups that today's catalogue gives.

        New groups start at a price of 0, under the bounds that the rule sets for each group. Items that the
        catalogue no longer lists keep their last groups.

        Args:
            items: A path or a DataFrame, with `item_id` and each column that a rule goes by.
            split: By column, the text that parts a cell's values, if it is not as in the fit.
        """
        if isinstance(items, str | PathLike):
            source = Source(Path(items).expanduser(), spellings=USUAL)
        else:
            source = Source(Path("items"), spellings=USUAL, data=items)
        notes = Notes()
        prices, _ = self.with_table(source, split or {}, notes)
        for note in notes:
            logger.info(note)
        return prices

    def with_table(
        self, source: Source, split: Mapping[str, str], notes: Notes, group_column: str | None = None
    ) -> tuple[Self, CatalogueUpdate]:
        """`with_items` for the commands. Also returns the update, which can say what it read.

        Args:
            source: Today's catalogue.
            split: As in `with_items`.
            notes: Takes what the user should be told.
            group_column: The column that holds the main groups' names, if it is not the fit's.
        """
        separators = self.separators | dict(split)
        table = LabelTable(source, ITEM, separators, notes)
        update = CatalogueUpdate(table, self.items.ids if self.items else (), notes)
        fields = fields_after_update(self, self.all_rules, update, group_column)
        return self.changed(fields | {"separators": separators}), update

    def groups_of(self, item_ids: Iterable[Any]) -> np.ndarray:
        """(items, columns): the `item_groups` that `rerank` takes for `item_ids`, compared as text.

        An item that the prices do not list counts as unlabelled.
        """
        catalogue = self.ranker.requests.catalogue
        return catalogue.groups(catalogue.numbers(as_list(item_ids, "item_ids")))

    def recommend(
        self,
        item_ids: Any,
        scores: Any,
        history: Any = None,
        key: str | int | None = None,
        *,
        k: int | None = None,
        shown: Any = None,
        user: Mapping[str, Any] | None = None,
        keep_seen: bool | None = None,
        traffic: float | None = None,
    ) -> list[Any]:
        """`Controller.recommend`, with the same arguments, at fixed prices. Nothing is counted."""
        self._require_traffic(traffic)
        ranker = self.ranker
        request = ranker.requests.by_ids(item_ids, scores, history, key, k, shown, user, keep_seen, traffic)
        return [request.ids[at] for at in ranker.rank(request, ranker.layout.prices).tolist()]

    def rerank(
        self,
        scores: Any,
        item_groups: Any,
        history: Any,
        key: str | int | None = None,
        *,
        history_length: int | None = None,
        user: Mapping[str, Any] | None = None,
        traffic: float | None = None,
    ) -> np.ndarray:
        """The positions in `scores` of one request's list, best first: K, or all that may be shown.

        Args:
            scores: (candidates,) with -inf, NaN or a mask for what may not be shown.
            item_groups: (candidates,) each one's index into `group_names`, or -1 for none. With further
                rules or overlapping groups it is (candidates, columns), as `groups_of` gives it.
            history: (main groups,) the user's shares. All zeros or None if they have no history.
            key: A user or request id. It lets identical requests fall on different sides of a tie.
            history_length: The user's number of past items, which helps to tell the chance of a hit.
            user: The user's value in each of `user_fields`, such as `{"country": "DE"}`.
            traffic: The user's weight, if the fit had such weights.
        """
        self._require_traffic(traffic)
        ranker = self.ranker
        request = ranker.requests.by_groups(scores, item_groups, history, key, history_length, user, traffic)
        return ranker.rank(request, ranker.layout.prices)

    def _require_traffic(self, traffic: float | None) -> None:
        if traffic is None and self.mean_traffic is not None:
            raise InputError(
                "These prices were fitted with traffic weights. Give the user's, or use a Controller."
            )


def lift_path(prices_path: str | PathLike[str]) -> Path:
    """Where `Prices.save` writes the `Lift` of the prices that it writes to `prices_path`."""
    return Path(prices_path).with_suffix(".lift.npz")


def _load_lift(folder: Path, beside: StoredLift) -> "Lift":
    """The `lift` that was saved in `folder` beside the prices. Another file in its place is refused."""
    from recbole_fair.serving.lift import Lift  # prices without one need not import it

    path = folder / beside.file
    if not path.is_file():
        raise InputError(f"these prices need their lift, {path}, which is missing. Copy the two together.")
    lift = Lift.load(path)
    if file_hash(path) != beside.sha256:
        raise InputError(f"{path} is not the lift that these prices were saved with. Copy the two together.")
    return lift
