"""The recommendations file: one row per user and rank."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recbole_fair.files.reading.source import Source
from recbole_fair.files.writing.tables import BATCH_ROWS, write_batches

if TYPE_CHECKING:
    import pandas as pd

    from recbole_fair.core.slots import Slots

_TEXT = pa.dictionary(pa.int32(), pa.string())  # Parquet is written three times as fast from codes
SCHEMA = pa.schema(
    {
        "user_id": _TEXT,
        "rank": pa.int32(),
        "item_id": _TEXT,
        "score": pa.float64(),
        "group": _TEXT,
    }
)


def write_lists(
    path: Path, slots: "Slots", user_ids: Any, item_ids: Any, item_labels: Any, request_ids: Any = None
) -> list[str]:
    """Write the lists, and return what should be announced.

    Args:
        path: The file. Its suffix chooses CSV, TSV or Parquet.
        slots: The lists, with an entry for each item that is shown.
        user_ids: Each list's user, of shape (lists,).
        item_ids: Each item's id, of shape (items,).
        item_labels: Each item's group as text, of shape (items,).
        request_ids: Each list's request, of shape (lists,), if the lists have ids.
    """
    users, items, labels = map(_as_text, (user_ids, item_ids, item_labels))
    items, labels = items.dictionary_encode(), labels.dictionary_encode()
    requests = [] if request_ids is None else [_as_text(request_ids)]
    schema = SCHEMA.append(pa.field("request_id", _TEXT)) if requests else SCHEMA

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(slots.items), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            rows, shown = slots.rows[part], slots.items[part]
            scores = (
                pa.nulls(len(rows))
                if slots.scores is None
                else pa.array(slots.scores[part], from_pandas=True)
            )
            columns = [
                _of_rows(users, rows, may_repeat=bool(requests)),
                pa.array(slots.ranks[part].astype(np.int32) + 1),
                _taken(items, shown),
                scores.cast(pa.float64()),
                _taken(labels, shown),
                *(_of_rows(ids, rows, may_repeat=False) for ids in requests),
            ]
            yield pa.record_batch(columns, schema=schema)

    return write_batches(path, schema, batches())


def read_lists(path: Path) -> "pd.DataFrame":
    """What `write_lists` wrote to `path`, with the ids as the text that they were."""
    source = Source(path)
    header = source.header_with(SCHEMA.names)
    numbers = {name: header.position(name) for name in ("rank", "score")}
    text = {name: at for at, name in enumerate(header.names) if name not in numbers}
    batches = [batch for batch, _ in source.batches(header, text, numbers)]
    table = pa.Table.from_batches(batches).select(header.names) if batches else SCHEMA.empty_table()
    return table.to_pandas().astype({"rank": int})


def _taken(coded: pa.Array, index: np.ndarray) -> pa.Array:
    """`coded[index]`. Where it has more values than rows, those that no row uses are dropped."""
    taken = coded.take(index)
    return taken if len(coded.dictionary) <= len(index) else taken.dictionary_decode().dictionary_encode()


def _of_rows(ids: pa.Array, rows: np.ndarray, *, may_repeat: bool) -> pa.Array:
    """`ids[rows]` as coded text, for `rows` in rising order. Ids that repeat unmerged only cost time."""
    ids, rows = ids[rows[0] : rows[-1] + 1], rows - rows[0]
    return ids.dictionary_encode().take(rows) if may_repeat else pa.DictionaryArray.from_arrays(rows, ids)


def _as_text(values: Any) -> pa.Array:
    if not isinstance(values, pa.Array):
        values = pa.array(values.tolist() if isinstance(values, np.ndarray) else values)
    return values.cast(pa.string())
