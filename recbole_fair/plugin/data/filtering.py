"""RecBole's data filters with the same results, on arrays, and with their settings checked."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from recbole.data.dataset import Dataset
from recbole.utils import FeatureType

from recbole_fair.errors import InputError, suggest

Interval = tuple[str, float, float, str]  # RecBole's form: left bracket, low, high, right bracket
_EVERY_COUNT = [("[", 0, np.inf, ")")]


def parse_intervals(written: Any, key: str) -> list[Interval] | None:
    """The intervals that are `written` like "[5,inf)", with `;` between them, for the setting `key`."""
    if written is None:
        return None
    intervals = []
    for part in str(written).split(";"):
        match = re.fullmatch(r"\s*([\[(])([^,]+),([^,]+)([\])])\s*", part)
        try:
            low, high = (float(end.strip("' ")) for end in match.group(2, 3)) if match else (np.nan, np.nan)
        except ValueError:
            low = high = np.nan
        if not match or not low <= high:
            raise InputError(f'{key}: \'{written}\' is not an interval. Write it like "[5,inf)" or "(0,3]".')
        intervals.append((match[1], low, high, match[4]))
    return intervals


class _CountedSide(NamedTuple):
    """The users, or the items, while they are filtered by their number of interactions.

    Attributes:
        intervals: The numbers of interactions that are allowed.
        features: The table of their features, if one is loaded.
        listed: The index of each id in that table.
        used: The index of each interaction's id, of shape (interactions,).
        banned: A mask of the ids that have been dropped so far.
    """

    intervals: list[Interval]
    features: pd.DataFrame | None
    listed: np.ndarray
    used: np.ndarray
    banned: np.ndarray


class Filtering(Dataset):
    """A data set that filters as RecBole does, but on arrays, and says what it dropped."""

    inter_feat: Any
    notes: list[str]
    item2entity: dict[str, str]

    def _data_filtering(self) -> None:
        """RecBole's filters, with a note on what they kept. Filters that keep nothing are refused."""
        before = len(self.inter_feat)
        super()._data_filtering()
        if self.inter_feat.empty:
            raise _nothing_left_error()
        if len(self.inter_feat) < before:
            self.notes.append(f"Filtering kept {len(self.inter_feat):,} of {before:,} interactions.")

    def _filter_nan_user_or_item(self) -> None:
        """Empty ids were refused when the files were read."""

    def _filter_by_field_value(self) -> None:
        """RecBole's filter by `val_interval`, with that setting checked."""
        for field, allowed in (self.config["val_interval"] or {}).items():
            key = f"val_interval.{field}"
            if field not in self.field2type:
                raise InputError(f"{key}: load_col loads no such field. {suggest(field, self.field2type)}")
            kind = self.field2type[field]
            if kind not in (FeatureType.FLOAT, FeatureType.TOKEN):
                raise InputError(f"{key}: only token and float fields can be filtered, not a {kind.value}.")
            if kind == FeatureType.TOKEN and not isinstance(allowed, list | tuple | set):
                raise InputError(
                    f"{key}: '{field}' is a token field, so list the values to keep, like [a, b]."
                )
            for features in self.field2feats(field):
                if kind == FeatureType.FLOAT:
                    kept = self._within_intervals(features[field].to_numpy(), parse_intervals(allowed, key))
                else:
                    kept = features[field].isin([str(value) for value in allowed]).to_numpy()
                features.drop(features.index[~kept], inplace=True)

    def _filter_by_inter_num(self) -> None:
        """Drop users and items with too few or too many interactions, again and again until none is left."""
        sides = []
        for kind, field in (("user", self.uid_field), ("item", self.iid_field)):
            key = f"{kind}_inter_num_interval"
            intervals = parse_intervals(self.config[key], key)
            if field is not None and intervals is not None and intervals != _EVERY_COUNT:
                features = getattr(self, f"{kind}_feat")
                listed = features[field].to_numpy() if features is not None else np.empty(0, object)
                used, distinct = pd.factorize(self.inter_feat[field].array)
                codes, ids = pd.factorize(np.concatenate([np.asarray(distinct, dtype=object), listed]))
                banned = np.zeros(len(ids), dtype=bool)
                sides.append(_CountedSide(intervals, features, codes[len(distinct) :], used, banned))

        rows = np.arange(len(self.inter_feat))
        while sides:
            dropped = np.zeros(len(rows), dtype=bool)
            for intervals, _, listed, used, banned in sides:
                left = used[rows]
                counts = np.bincount(left, minlength=len(banned))
                banned |= (counts > 0) & ~self._within_intervals(counts, intervals)
                banned[listed] |= counts[listed] < intervals[0][1]
                dropped |= banned[left]
            if not dropped.any():
                break
            rows = rows[~dropped]
        if len(rows) < len(self.inter_feat):
            self.inter_feat = self.inter_feat.take(rows)
        for side in sides:
            if side.features is not None:
                side.features.drop(side.features.index[side.banned[side.listed]], inplace=True)

    def _reset_index(self) -> None:
        if any(getattr(self, name).empty for name in self.feat_name_list):
            raise _nothing_left_error()
        super()._reset_index()

    def _filter_kg_by_triple_num(self) -> None:
        for key in ("entity_kg_num_interval", "relation_kg_num_interval"):
            parse_intervals(self.config[key], key)
        super()._filter_kg_by_triple_num()

    def _drop_dead_links(self) -> None:
        """Forget the links of items and entities that were filtered out."""
        items, entities = self._get_rec_item_token(), self._get_entity_token()
        self.item2entity = {i: e for i, e in self.item2entity.items() if i in items and e in entities}
        self.entity2item = {entity: item for item, entity in self.item2entity.items()}
        for item, entity in self.item2entity.items():
            if (other := self.entity2item[entity]) != item:
                raise InputError(
                    f"{self.dataset_name}.link gives the items '{item}' and '{other}' the same entity, "
                    f"'{entity}'. RecBole needs one entity for each item."
                )

    def _filter_link(self) -> None:
        """RecBole's filter of items that have no entity, with a note on how many are lost."""
        before = self.inter_feat[self.iid_field].nunique()
        self._drop_dead_links()
        super()._filter_link()
        self._reset_index()
        if lost := before - self.inter_feat[self.iid_field].nunique():
            self.notes.append(
                f"{lost:,} of {before:,} items have no entity in the knowledge graph. As in RecBole, "
                "a knowledge-based model does not see their interactions."
            )


def _nothing_left_error() -> InputError:
    return InputError(
        "No interactions are left after filtering. Loosen val_interval, user_inter_num_interval or "
        "item_inter_num_interval."
    )
