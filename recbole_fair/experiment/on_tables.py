"""`rf.audit` and `rf.compare`: any system's served lists or scores, from files or from tables in memory."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from recbole_fair.errors import InputError
from recbole_fair.experiment.audit_run import AuditRun
from recbole_fair.experiment.table_run import TableRun
from recbole_fair.results import Results
from recbole_fair.settings.reading import ReadingOptions, ScoredOptions, ServedOptions
from recbole_fair.settings.sources import assign, gather_settings
from recbole_fair.settings.values import listed

Function = TypeVar("Function", bound=Callable[..., Results])


def _documenting(options: type[ReadingOptions]) -> Callable[[Function], Function]:
    """Ends a docstring with each of the reading `options`, so that `help` shows what the flags' help does."""

    def document(function: Function) -> Function:
        lines = [
            textwrap.fill(
                f"{name}: {field.description}", 110, initial_indent=" " * 8, subsequent_indent=" " * 12
            )
            for name, field in options.model_fields.items()
        ]
        function.__doc__ = "\n".join([function.__doc__ or "", "    Reading options:", *lines])
        return function

    return document


@_documenting(ServedOptions)
def audit(
    lists: Any,
    items: Any,
    *,
    history: Any = None,
    held_out: Any = None,
    users: Any = None,
    group_column: str | None = None,
    fair: Mapping[str, Any] | None = None,
    output: str | PathLike[str] | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Sequence[str] | None = None,
    config_files: str | Sequence[str | Path] = (),
    **reading: Any,
) -> Results:
    """Measure the lists that a system served, exactly as they were, and judge them by the rules.

    Each table is a path, a DataFrame, or anything that Arrow makes a table of. The lists may also be a Spark
    DataFrame, which is counted where it lies.

    Args:
        lists: What was served: request_id, user_id, item_id, rank, and optionally timestamp and click. The
            user may be left out for guests, and the request if each user has one list.
        items: The whole catalogue: item_id, and columns of labels.
        history: Past interactions: user_id and item_id. They give popularity, activity and C_KL.
        held_out: Later interactions, which measure accuracy: user_id, item_id and optionally label.
        users: user_id and columns of labels, for the settings `user_groups` and `traffic`.
        group_column: The column of `items` with the main groups. By default "group" if there is one.
        fair: The `fair` block of settings, such as `{"rules": ["brand<=2%"]}`.
        output: A folder for the results and the report. A summary is printed only if it is given.
        k: How many ranks count, or several such numbers. By default all of them.
        metrics: The metrics' names. By default those that fit the tables.
        config_files: YAML files of settings. The other arguments win over them.
        **reading: How the tables are written, such as `columns`, `split` and `padding`, and which slices
            of the log are judged: `by` and `where`.

    Returns:
        Results with one row for each target. Its `complies` says whether every rule is met. `slices()`
        gives each rule with its interval in each slice, and `clicks()` says where the clicks went.
    """
    tables = {"lists": lists, "items": items, "history": history, "held_out": held_out, "users": users}
    gathered = _gathered(config_files, group_column, output, fair=fair, topk=k, metrics=metrics)
    return AuditRun(tables, ServedOptions.parse(_without_none(reading), ""), gathered).report()


@_documenting(ScoredOptions)
def compare(
    scores: Any,
    items: Any,
    *,
    history: Any = None,
    validation: Any = None,
    held_out: Any = None,
    log: Any = None,
    users: Any = None,
    group_column: str | None = None,
    fair: Mapping[str, Any] | None = None,
    output: str | PathLike[str] | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Sequence[str] | None = None,
    config_files: str | Sequence[str | Path] = (),
    **reading: Any,
) -> Results:
    """Rerank a system's scores with one method or several, and measure what each achieves and costs.

    The tables are given as paths, DataFrames or Arrow tables.

    Args:
        scores: The candidates: user_id, item_id and score, where higher is better.
        items: item_id and columns of labels, for every item in the catalogue.
        history: Past interactions, as user_id, item_id and optionally timestamp. They give each user's own
            mix of groups. Their items are not shown again.
        validation: Interactions on which methods are fitted and options are chosen: user_id and item_id.
            Keep their items in `scores`; they are hidden afterwards.
        held_out: Later interactions, as user_id and item_id. They measure accuracy, and change no list.
        log: Lists that were served from such scores: user_id, item_id, rank and click, and optionally
            request_id, score and propensity. Each row of the results then has the estimate `clicks@K`, and
            its change with an interval in `clicks`.
        users: user_id and columns of labels, by which users may be grouped or weighed.
        group_column: The column of `items` that the target refers to. By default "group" if there is one.
        fair: The `fair` block of settings, such as `{"target": "equal", "rerank": ["pct", "optimal"]}`.
            With a target or a rule, the reranker is `optimal` by default.
        output: A folder for the results and the report. Without one, nothing is printed or kept on disk.
        k: The length of a list (10 by default), or several lengths to measure the longest lists at.
        metrics: The names of the metrics to report. By default those that fit the tables.
        config_files: YAML files of settings, which the other arguments overrule.
        **reading: How the tables are written, such as `columns`, `split`, `padding` and `keep_seen`.

    Returns:
        Results with a row for the scores' own lists and one for each method. `lists` gives a row's lists.
    """
    tables = {"scores": scores, "items": items, "history": history, "validation": validation}
    tables |= {"held_out": held_out, "log": log, "users": users}
    gathered = _gathered(config_files, group_column, output, fair=fair, topk=k, metrics=metrics)
    return TableRun(tables, ScoredOptions.parse(_without_none(reading), ""), gathered).report()


def _without_none(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}


def _gathered(
    config_files: str | Sequence[str | Path], group_column: str | None, output: Any, **direct: Any
) -> dict[str, Any]:
    """The settings of the config files, under the Python arguments."""
    gathered = gather_settings(listed(config_files), _without_none(direct))
    if group_column is not None:
        own = (direct["fair"] or {}).get("item_groups") or {}
        if "field" in own:
            raise InputError("group_column and fair['item_groups'] both name the groups' column. Keep one.")
        assign(gathered, ["fair", "item_groups"], {"field": group_column, **own})
    if output is not None:
        gathered["output"] = str(output)
    return gathered
