"""The streaming step on Arrow batches, and on Spark through `mapInArrow`. PySpark is imported on use."""

import logging
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
_ORDER = "row_of_the_history"


def rerank_batches(
    batches: Iterable[pa.RecordBatch],
    prices: Prices | Controller,
    *,
    keep_seen: bool = False,
    adapt: bool | None = None,
    partitioned_by_user: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Each user's list (user_id, rank, item_id, score, group), in bounded memory.

    Args:
        batches: user_id, item_id and score, in any order. Rows with a true `seen` are the user's history.
            Any row may give its user's value in the prices' `user_fields`, and one with nothing else needs
            no item_id. For `lift`, history goes by `timestamp`, or else by the order of its rows.
        prices: they must list their items. Give a `Controller` to ask it for its verdicts afterwards.
        keep_seen: allow items from the history, even if the fit did not.
        adapt: by default, `Prices` move on the way so that the rules hold. With False they stay as fitted.
        partitioned_by_user: a Spark task cannot see whether another has rows of the same users, so it needs
            your word that none has. `rerank_spark` takes care of that.
    """
    spark = sys.modules.get("pyspark")
    is_spark_task = bool(spark and spark.TaskContext.get())
    if is_spark_task and not partitioned_by_user:
        raise InputError(
            "A user whose rows lie in two partitions would get two wrong lists. Use rerank_spark, or "
            "repartition by user_id and pass partitioned_by_user=True."
        )
    stream = Stream(prices, keep_seen=keep_seen, adapt=adapt)
    # A controller may serve more than this stream, and a Spark task has only a part of the lists.
    return _lists(stream, batches, judges=isinstance(prices, Prices) and not is_spark_task)


def rerank_spark(
    scores: Any,
    prices: Prices,
    history: Any = None,
    users: Any = None,
    *,
    keep_seen: bool = False,
    adapt: bool | None = None,
) -> Any:
    """`rerank_batches` on Spark. Returns a DataFrame of the lists.

    Args:
        scores: a DataFrame with user_id, item_id and score.
        prices: they must list their items. `with_items` gives them today's.
        history: a DataFrame with user_id and item_id, and for `lift` also timestamp.
        users: a DataFrame with user_id, and those of the prices' `user_fields` that `scores` lacks.
        keep_seen: allow items from the history, even if the fit did not.
        adapt: by default, each partition moves the prices so that the rules hold in it. With False they stay
            as fitted, and the lists do not depend on the partitions.
    """
    from pyspark.sql.functions import lit, monotonically_increasing_id

    if not isinstance(prices, Prices):
        raise InputError("Spark's workers share no state. Give rerank_spark the Prices themselves.")
    stream = Stream(prices, keep_seen=keep_seen, adapt=adapt)  # refuse here what every worker would
    if history is None and prices.needs_history:
        raise InputError("These prices were fitted with users' histories. Give `history`.")
    in_scores = [field for field in prices.user_fields if field in scores.columns]
    in_users = [field for field in prices.user_fields if field not in in_scores]
    if in_users and users is None:
        raise InputError(f"These prices go by each user's '{in_users[0]}'. Give `users`, with that column.")

    rows = _spark_rows(scores, "scores", [USER, ITEM], [SCORE, *in_scores])
    rows = rows.withColumn(SCORE, rows[SCORE].cast("double")).withColumn(SEEN, lit(False))
    if history is not None:
        events = [name for name in stream.event_columns if name in history.columns]
        past = _spark_rows(history, "history", [USER, ITEM], events).withColumn(SEEN, lit(True))
        if stream.event_columns:
            past = past.withColumn(_ORDER, monotonically_increasing_id())
        rows = rows.unionByName(past, allowMissingColumns=True)
    if in_users:
        rows = rows.unionByName(_spark_rows(users, "users", [USER], in_users), allowMissingColumns=True)
    rows = rows.repartition(USER)
    if _ORDER in rows.columns:  # a shuffle loses the order of the rows, which decides between equal times
        rows = rows.sortWithinPartitions(_ORDER)
    step = partial(rerank_batches, prices=prices, keep_seen=keep_seen, adapt=adapt, partitioned_by_user=True)
    return rows.mapInArrow(step, SPARK_SCHEMA)


def _spark_rows(frame: Any, name: str, ids: list[str], others: list[str]) -> Any:
    """The columns `ids` of a Spark DataFrame as text, and the `others` as they are."""
    _require_columns(frame.columns, [*ids, *others], name)
    if {dict(frame.dtypes)[column] for column in ids} & {"float", "double"}:
        raise InputError(f"The ids in {name} are floats. Cast them to whole numbers or to text.")
    return frame.select(*(frame[column].cast("string") for column in ids), *(f"`{one}`" for one in others))


def _lists(stream: Stream, batches: Iterable[pa.RecordBatch], *, judges: bool) -> Iterator[pa.RecordBatch]:
    """The lists for a caller's batches. Warns of what those lacked, and if it `judges`, of missed rules."""
    yield from stream.lists(stream.requests(_rows(stream, batch) for batch in batches))
    if stream.server.prices.needs_history and stream.n_users and not stream.n_with_history:
        logger.warning("These prices were fitted with users' histories, but no user had rows marked 'seen'.")
    if (fields := stream.server.prices.user_fields) and stream.n_users and not stream.n_with_labels:
        logger.warning("These prices go by each user's '%s', but no row had a value for it.", fields[0])
    if judges and stream.server.requests:
        for verdict in stream.verdicts:
            if not verdict.met:
                logger.warning(verdict.summary.sentence)


def _rows(stream: Stream, batch: pa.RecordBatch) -> pa.RecordBatch:
    """A caller's batch as the stream's rows."""
    if not isinstance(batch, pa.RecordBatch):
        raise InputError(
            f"Give Arrow record batches, as Table.to_batches() does, not {type(batch).__name__}."
        )
    names = batch.schema.names
    labels = {field: as_text(batch[field]) for field in stream.server.prices.user_fields if field in names}
    if labels and SCORE not in names and ITEM not in names:
        batch = batch.append_column(ITEM, pa.nulls(len(batch)))
        _require_columns(names, [USER], "A batch")
    else:
        _require_columns(names, [USER, ITEM, SEEN if SEEN in names else SCORE], "A batch")
    users, items = _column(batch, USER), _column(batch, ITEM)
    scores, seen = _column(batch, SCORE), _column(batch, SEEN)
    if labels:  # a row with no item, no score and no `seen` only describes its user
        has_nothing = pc.equal(items, "").to_numpy(False) & np.isnan(scores) & np.isnan(seen)
        # With None in place of the nulls, older pyarrow garbles a slice of a column.
        items = pc.if_else(has_nothing, pa.nulls(len(items), items.type), items)
    events = {name: as_text(batch[name]) for name in stream.event_columns if name in names}
    return stream.rows(users, items, scores, seen > 0, lambda row: f"User '{users[row]}'", labels, events)


def _column(batch: pa.RecordBatch, name: str) -> Any:
    """A column of ids as text, or another as floats. One that `batch` lacks is all NaN."""
    if name not in batch.schema.names:
        return np.full(len(batch), np.nan)
    if is_list(batch[name].type):
        raise InputError(f"'{name}' holds lists. Give one row for each user and item.")
    try:
        if name not in (USER, ITEM):
            return as_numbers(batch[name])
        check_exact(batch[name])
        return as_text(batch[name])
    except BadCell as bad:
        raise InputError(f"'{name}' {bad}") from None


def _require_columns(present: list[str], needed: list[str], subject: str) -> None:
    if missing := [name for name in needed if name not in present]:
        raise InputError(f"{subject} has no column '{missing[0]}'. Name the columns {', '.join(needed)}.")
