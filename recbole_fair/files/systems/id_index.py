"""Finding ids among many known ones, block after block."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.pipeline.prepared import id_hashes

_MOST_IN_A_TABLE = 20_000_000
_PLAIN_NUMBER = r"^(0|[1-9]\d{0,17})$"


class IdIndex:
    """Numbers ids by their places among `ids`, which are distinct text.

    Arrow's `index_in` would hash all of those again for every block. Text is compared by a 64-bit hash.
    """

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    def numbers(self, cells: pa.Array) -> np.ndarray:
        """The number of each of `cells`, which may be of any type and are compared as text, or else -1."""
        if pa.types.is_dictionary(cells.type) and not cells.null_count and len(cells.dictionary) < len(cells):
            return self.numbers(cells.dictionary).take(cells.indices.to_numpy())
        if pa.types.is_integer(cells.type) and not cells.null_count and self._by_value is not None:
            values = cells.to_numpy()
            if values.min(initial=0) >= -1 and values.max(initial=0) < len(self._by_value) - 1:
                return self._by_value.take(values)
        return self._by_hash.get_indexer(id_hashes(cells)).astype(np.int32)

    @cached_property
    def _by_hash(self) -> Any:
        import pandas as pd

        return pd.Index(id_hashes(self.ids))

    @cached_property
    def _by_value(self) -> np.ndarray | None:
        """The number of the id 0, 1, 2 and on, and last that of -1. None if the ids are too large."""
        is_number = pc.match_substring_regex(self.ids, _PLAIN_NUMBER).to_numpy(zero_copy_only=False)
        values = self.ids.filter(is_number).cast(pa.int64()).to_numpy()
        if values.max(initial=0) > _MOST_IN_A_TABLE:
            return None
        table = np.full(values.max(initial=0) + 2, -1, np.int32)
        table[values], table[-1] = np.flatnonzero(is_number), pc.index(self.ids, "-1").as_py()
        return table
