"""The streaming step on Arrow batches, and on Spark through `mapInArrow`. PySpark is imported on use."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import as_numbers, as_text, check_exact
from recbole_fair.files.reading.columns import ITEM, SCORE, USER
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.list_cells import is_list
from recbole_fair.serving.controller import Controller
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.stream import SEEN, Stream

logger = logging.getLogger("recbole_fair")

SPARK_SCHEMA = "user_id string, rank int, item_id string, score double, group string"


def rerank_batches(
    batches: Iterable[pa.RecordBatch],
    prices: Prices | Controller,
    *,
    keep_seen: bool = False,
    partitioned_by_user: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Each user's list (user_id, rank, item_id, score, group), in bounded memory.

    Args:
        batches: user_id, item_id and score, in any order. Rows with a true `seen` are the user's history.
        prices: they must list their items. A `Controller` moves them as it goes.
        keep_seen: allow items from the history, even if the fit did not.
        partitioned_by_user: a Spark task cannot see whether another has rows of the same users, so it needs
            your word that none has. `rerank_spark` takes care of that.
    """
    spark = sys.modules.get("pyspark")
    if spark and spark.TaskContext.get() and not partitioned_by_user:
        raise InputError(
            "A user whose rows lie in two partitions would get two wrong lists. Use rerank_spark, or "
            "repartition by user_id and pass partitioned_by_user=True."
        )
    stream = _stream(prices, keep_seen)
    return _lists(stream, batches)


def rerank_spark(scores: Any, prices: Prices, history: Any = None, *, keep_seen: bool = False) -> Any:
    """`rerank_batches` on Spark. Returns a DataFrame of the lists.

    Args:
        scores: a DataFrame with user_id, item_id and score.
        prices: they must list their items. `with_items` gives them today's.
        history: a DataFrame with user_id and item_id.
        keep_seen: allow items from the history, even if the fit did not.
    """
    from pyspark.sql.functions import col, lit

    if not isinstance(prices, Prices):
        raise InputError("Spark's workers share no state. Give rerank_spark the Prices themselves.")
    _stream(prices, keep_seen)  # refuse here what every worker would
    if history is None and prices.needs_history:
        raise InputError("These prices were fitted with users' histories. Give `history`.")

    def id_columns(frame: Any, name: str, others: list[str]) -> list[Any]:
        _require_columns(frame.columns, [USER, ITEM, *others], name)
        if {dict(frame.dtypes)[column] for column in (USER, ITEM)} & {"float", "double"}:
            raise InputError(f"The ids in {name} are floats. Cast them to whole numbers or to text.")
        return [col(column).cast("string") for column in (USER, ITEM)]

    rows = scores.select(
        *id_columns(scores, "scores", [SCORE]), col(SCORE).cast("double"), lit(False).alias(SEEN)
    )
    if history is not None:
        rows = rows.union(
            history.select(*id_columns(history, "history", []), lit(None).cast("double"), lit(True))
        )
    return rows.repartition(USER).mapInArrow(
        lambda batches: rerank_batches(batches, prices, keep_seen=keep_seen, partitioned_by_user=True),
        SPARK_SCHEMA,
    )


def _stream(server: Prices | Controller, keep_seen: bool) -> Stream:
    if not isinstance(server, Prices | Controller):
        raise InputError(f"Give Prices or a Controller, not {type(server).__name__}. Use Prices.load.")
    controller = Controller(server, adapt=False) if isinstance(server, Prices) else server
    return Stream(controller, keep_seen=keep_seen)


def _lists(stream: Stream, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The lists for a caller's batches, and then a warning if they lacked what the fit had."""
    yield from stream.lists(_rows(stream, batch) for batch in batches)
    if stream.server.prices.needs_history and stream.n_users and not stream.n_with_history:
        logger.warning("These prices were fitted with users' histories, but no user had rows marked 'seen'.")


def _rows(stream: Stream, batch: pa.RecordBatch) -> pa.RecordBatch:
    """A caller's batch as the stream's rows."""
    if not isinstance(batch, pa.RecordBatch):
        raise InputError(
            f"Give Arrow record batches, as Table.to_batches() does, not {type(batch).__name__}."
        )
    _require_columns(
        batch.schema.names, [USER, ITEM, SEEN if SEEN in batch.schema.names else SCORE], "A batch"
    )
    columns = dict.fromkeys([SEEN, SCORE], np.full(len(batch), np.nan))
    for name in {USER, ITEM, SCORE, SEEN} & set(batch.schema.names):
        if is_list(batch[name].type):
            raise InputError(f"'{name}' holds lists. Give one row for each user and item.")
        try:
            if name in (USER, ITEM):
                check_exact(batch[name])
            columns[name] = as_text(batch[name]) if name in (USER, ITEM) else as_numbers(batch[name])
        except BadCell as bad:
            raise InputError(f"'{name}' {bad}") from None
    users = columns[USER]
    return stream.rows(
        users, columns[ITEM], columns[SCORE], columns[SEEN] > 0, lambda row: f"User '{users[row]}'"
    )


def _require_columns(present: list[str], needed: list[str], subject: str) -> None:
    if missing := [name for name in needed if name not in present]:
        raise InputError(f"{subject} has no column '{missing[0]}'. Name the columns {', '.join(needed)}.")
