"""`rf.Lift`: a fitted `lift` that takes item ids, one request at a time, and its file."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.group_definitions import as_text
from recbole_fair.core.histories import Histories
from recbole_fair.core.user_placement import UserPlacement
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import replacing
from recbole_fair.registry import Options
from recbole_fair.reranking.inputs import on_host
from recbole_fair.rescoring.blend import Blend
from recbole_fair.rescoring.lift import FittedLift
from recbole_fair.rescoring.lift_model import LiftModel
from recbole_fair.serving.catalogue import as_list
from recbole_fair.sharing.chances import ItemChances

FORMAT = 1
_DESCRIPTION = "description"  # the array of the file that holds its JSON


class LiftedUsers(Options):
    """Who is lifted, where not everybody is."""

    groups: list[tuple[UserPlacement, list[str]]] = Field(description="Groupings, and their lifted groups.")
    inside: list[str] = Field(repr=False, description="The ids of the fit's users who are in those groups.")
    outside: list[str] = Field(repr=False, description="The ids of its other users.")

    @classmethod
    def of(cls, fitted: FittedLift) -> Self:
        """The users of `fitted`, which names groups."""
        ids, lengths = pa.array(fitted.known.user_ids), np.diff(fitted.known.history.indptr)
        groups = [
            (UserPlacement.of(grouping, lengths), [grouping.names[number] for number in numbers])
            for grouping, numbers in fitted.groups
        ]
        inside, outside = (ids.filter(mask).to_pylist() for mask in (fitted.lifted, ~fitted.lifted))
        return cls(groups=groups, inside=inside, outside=outside)

    @property
    def fields(self) -> list[str]:
        """The columns of the users' table that the groups go by."""
        return [field for placement, _ in self.groups for field in placement.fields]

    def include(self, user_id: Any, history: np.ndarray, user: Mapping[str, Any] | None) -> bool:
        """Whether a request is lifted. `history` holds item numbers; the rest is as for `Lift.rescore`."""
        if user_id is not None and (known := self._by_id.get(as_text(user_id))) is not None:
            return known
        length = len(set(history.tolist()))
        return any(placement.group_of(length, user) in names for placement, names in self.groups)

    @cached_property
    def _by_id(self) -> dict[str, bool]:
        return dict.fromkeys(self.outside, False) | dict.fromkeys(self.inside, True)


class LiftDescription(Options):
    """All of a `Lift` but its arrays."""

    item_ids: tuple[str, ...] = Field(
        repr=False, description="Each item's id, in the order of their numbers."
    )
    blend: Blend = Field(description="How a model's score is weighed in.")
    candidates: int = Field(ge=0, le=1000, description="The most candidates that `apply` adds.")
    users: LiftedUsers | None = Field(description="Who is lifted. None for everybody.")


class Lift:
    """Rescores a user's candidates from the items that this user took before.

    Make one with `fit` or `load`. It never changes, so threads may share it, and it can be pickled.

    Args:
        chances: The item–item tables, and how a history is read through them.
        description: The items' ids, the weight of a model's score, and who is lifted.
    """

    def __init__(self, chances: ItemChances, description: LiftDescription) -> None:
        self._description = description
        self._model = LiftModel(chances, description.blend, description.candidates)
        self._alone = LiftModel(chances, Blend())
        ids = description.item_ids
        self._numbers: dict[Any, int] = {item: number for number, item in enumerate(ids)}
        # An id that is given as a whole number is then found without being turned into text.
        self._numbers |= {int(item): number for number, item in enumerate(ids) if _is_plain_number(item)}

    @classmethod
    def fit(
        cls,
        history: Any,
        scores: Any = None,
        validation: Any = None,
        *,
        groups: str | None = None,
        candidates: int = 0,
        users: Any = None,
        user_groups: Any = None,
        seed: int = 0,
        **reading: Any,
    ) -> "Lift":
        """Learn from past interactions. Each table is a path, a DataFrame or an Arrow table.

        Args:
            history: user_id, item_id and, optionally, timestamp. Without timestamps it cannot know what
                follows what, and the order of a request's history has no effect.
            scores: A model's scores, as user_id, item_id and score. With `validation`, they decide how much
                such a score counts. Without them it counts for nothing.
            validation: user_id, item_id and, optionally, timestamp: interactions that neither `history` nor
                the model has seen. Keep their items in `scores`.
            groups: The user groups to lift, by name and with commas between them. By default, all users.
            candidates: How many items of its own `apply` adds to a request's candidates.
            users: user_id and columns of labels, if `user_groups` needs them.
            user_groups: How users are grouped, as in `fair.user_groups`. By default `{"top": 0.05}`.
            seed: Chooses the items that are hidden while it learns.
            **reading: How the tables are written, as for `compare`: `columns`, `keep_seen` and so on.
        """
        from recbole_fair.experiment.lift_on_tables import fit_on_tables  # a server never needs it

        tables = {"scores": scores, "history": history, "validation": validation, "users": users}
        options = {"groups": groups, "candidates": candidates}
        return cls.of(fit_on_tables(tables, options, user_groups, seed, reading))

    @classmethod
    def of(cls, fitted: FittedLift) -> Self:
        """The `lift` that a run has `fitted`."""
        description = LiftDescription(
            item_ids=pa.array(fitted.known.item_ids).to_pylist(),
            blend=fitted.model.blend,
            candidates=fitted.model.n_added,
            users=LiftedUsers.of(fitted) if fitted.groups else None,
        )
        return cls(fitted.model.chances, description)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The `Lift` that `save` wrote to `path`. The file holds data only, so loading it runs no code."""
        try:
            with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                fields = json.loads(archive[_DESCRIPTION].tobytes())
                if (found := fields.pop("format")) != FORMAT:
                    raise InputError(f"it has format {found!r}, and this version reads {FORMAT}. Upgrade it.")
                description = LiftDescription.parse(fields, "lift")
                return cls(ItemChances.from_arrays(archive, len(description.item_ids)), description)
        except OSError as error:
            raise InputError(f"Cannot read the lift in {path}: {error.strerror or error}.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (
            zipfile.BadZipFile,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            EOFError,
            MemoryError,
        ):
            raise InputError(f"{path} holds no lift, or is damaged. Give a file from Lift.save.") from None

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to `path`, as NumPy's .npz. A reader sees the old file or the new one, never a part."""
        text = json.dumps({"format": FORMAT, **self._description.model_dump(mode="json")})
        arrays = {_DESCRIPTION: np.frombuffer(text.encode(), np.uint8), **self._model.chances.arrays()}
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    @property
    def item_ids(self) -> tuple[str, ...]:
        """The ids of the items that it knows."""
        return self._description.item_ids

    @property
    def user_fields(self) -> list[str]:
        """The keys that it reads in a request's `user`."""
        return [] if self._description.users is None else self._description.users.fields

    def rescore(
        self,
        item_ids: Sequence[Any],
        scores: Any,
        past_item_ids: Sequence[Any] | None,
        *,
        user_id: Any = None,
        user: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """The lifted score of each of one user's candidates. Higher is better.

        Args:
            item_ids: The candidates. An id is text or a whole number. One that it does not know is scored
                like an item that nobody has taken yet.
            scores: The model's score for each. -inf, NaN, and a huge number that masks or pins an item stay
                as they are. With None, the result is the logarithm of the chance that each is taken.
            past_item_ids: The user's history, with the latest item last. Unknown ids are skipped.
            user_id: Only if it lifts named groups: a user of the fit stays in the group that they had there.
            user: Only if those groups go by columns of the users' table: a new user's values in them.
                A new user whose values are not given is not lifted.
        """
        items, given, history = self._request(as_list(item_ids, "item_ids"), scores, past_item_ids)
        if scores is not None and not self._lifts(user_id, history, user):
            return given[0].copy()
        return (self._alone if scores is None else self._model).rescore(history, items, given)[0]

    def apply(
        self,
        item_ids: Sequence[Any],
        scores: Any,
        past_item_ids: Sequence[Any] | None,
        *,
        user_id: Any = None,
        user: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], np.ndarray]:
        """The candidates and their lifted scores, with its own after them if it was fitted with `candidates`.

        The arguments are those of `rescore`. It adds no item of the history and none of `item_ids`, so give
        an item that must not be shown the score -inf. The ids that it adds are text.
        """
        ids, model = as_list(item_ids, "item_ids"), self._model
        if not model.n_added:
            return ids, self.rescore(ids, scores, past_item_ids, user_id=user_id, user=user)
        items, given, history = self._request(ids, scores, past_item_ids)
        if scores is not None and not self._lifts(user_id, history, user):
            return ids, given[0].copy()
        items, given = model.add_candidates(history, items, given)
        lifted = (self._alone if scores is None else model).rescore(history, items, given, len(ids))[0]
        added = [self.item_ids[item] for item in items[0, len(ids) :].tolist() if item != NO_ITEM]
        return ids + added, lifted[: len(ids) + len(added)]

    def apply_to_rows(
        self,
        items: np.ndarray,
        scores: np.ndarray,
        histories: Histories,
        user_ids: Sequence[Any],
        users: Sequence[Mapping[str, Any] | None],
    ) -> tuple[np.ndarray, np.ndarray]:
        """`apply` for many requests, on the numbers that `numbers_of` gives.

        Args:
            items: (requests, candidates) with -1 for an unknown item, and for a gap.
            scores: Like `items`, with -inf in a gap.
            histories: Each request's known past items.
            user_ids: Each one's `user_id`.
            users: Each one's `user`.

        Returns:
            The items that it adds, as (requests, added) with -1 for none, and the lifted scores, as
            (requests, candidates + added).
        """
        model, width = self._model, items.shape[1]
        if model.n_added:
            items, scores = model.add_candidates(histories, items, scores)
        added, lifted = items[:, width:], model.rescore(histories, items, scores, width)
        if self._description.users is not None:
            for row, (user_id, user) in enumerate(zip(user_ids, users, strict=True)):
                if not self._description.users.include(user_id, histories[row], user):
                    added[row], lifted[row] = NO_ITEM, scores[row]
        return added, lifted

    def __repr__(self) -> str:
        return f"Lift({len(self.item_ids):,} items, {len(self._model.chances.links.targets):,} links)"

    def _request(self, ids: list[Any], scores: Any, past: Any) -> tuple[np.ndarray, np.ndarray, Histories]:
        """The candidates' numbers and their scores, each as one row, and the history."""
        try:
            given = np.zeros(len(ids)) if scores is None else np.ascontiguousarray(on_host(scores), float)
        except (TypeError, ValueError):
            raise InputError("scores must be a list of numbers, one for each of item_ids, or None.") from None
        if given.shape != (len(ids),):
            raise InputError(f"There are {len(ids):,} item_ids, but scores has the shape {given.shape}.")
        taken = self.numbers_of([] if past is None else as_list(past, "past_item_ids"))
        taken = taken[taken != NO_ITEM]
        bounds = np.array([0, len(taken)], np.int64)
        return self.numbers_of(ids)[None], given[None], Histories(taken, bounds[:1], bounds[1:])

    def numbers_of(self, ids: Sequence[Any]) -> np.ndarray:
        """The index into `item_ids` of each of `ids`, or -1."""
        try:
            numbers = np.fromiter(map(self._numbers.get, ids, repeat(NO_ITEM)), np.int32, len(ids))
        except TypeError:
            raise InputError("Each item id must be text or a whole number.") from None
        if ids and isinstance(ids[0], bytes):
            return self.numbers_of(list(map(as_text, ids)))
        return numbers

    def _lifts(self, user_id: Any, history: Histories, user: Mapping[str, Any] | None) -> bool:
        users = self._description.users
        return users is None or users.include(user_id, history.items, user)


def _is_plain_number(text: str) -> bool:
    """Whether `text` is how Python writes some whole number, as "7" is and "007" is not."""
    return text.removeprefix("-").isdecimal() and len(text) < 40 and str(int(text)) == text
