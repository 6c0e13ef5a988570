"""Saving what a row was made with, so that what was measured is what is served."""

from pathlib import Path

from recbole_fair.errors import InputError
from recbole_fair.pipeline.assessment import Assessment, Rescored
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked


def save_prices(assessment: Assessment, rescored: Rescored, lists: Reranked, path: Path) -> None:
    """Write to `path` the prices of `lists`, which `optimal` made from `rescored`, with its `lift` if any."""
    from recbole_fair.serving.lift import Lift  # only saving needs the serving kernels
    from recbole_fair.serving.prices import Prices

    if "parts" in lists.details:
        raise InputError(
            "Lists of very unequal length were reranked apart, each at its own prices, so there are no "
            "prices to save. Fit on users with about k candidates or more, or lower k."
        )
    if rescored.variant.method != "none" and rescored.fitted_lift is None:
        raise InputError(
            f"The prices are for the scores of '{rescored.variant.method}', which a server lacks, so they "
            "are not saved. Of the rescorers, only lift can be served."
        )
    Prices.from_result(
        lists,
        item_ids=assessment.study.known.item_ids,
        separators=assessment.system.separators,
        keep_seen=assessment.system.keep_seen,
        lowest_is_best=assessment.system.lowest_is_best,
        lift=None if rescored.fitted_lift is None else Lift.of(rescored.fitted_lift),
    ).save(path)


def save_for_serving(
    assessment: Assessment, rescored: Rescored, reranker: str, lists: Reranked, folder: Path, name: str
) -> dict[str, str]:
    """Save what can be served of a row, as `name` in the run's `folder`, and return the row's paths to it.

    That is the prices of a `reranker` that gives some, or else the `lift` of a row that has no reranker.
    """
    from recbole_fair.serving.lift import Lift

    if rerankers[reranker].gives_prices:
        if not (lists.complies or lists.misses_only_list_floors):
            assessment.study.notes.add(
                f"fair.save_for_serving, {name}: The prices are not saved, because their lists miss what "
                "was asked."
            )
            return {}
        try:
            save_prices(assessment, rescored, lists, folder / f"serving/{name}.json")
        except InputError as error:
            assessment.study.notes.add(f"fair.save_for_serving, {name}: {error}")
            return {}
        return {"prices": f"serving/{name}.json"}
    if reranker == "none" and rescored.fitted_lift is not None:
        Lift.of(rescored.fitted_lift).save(folder / f"serving/{name}.npz")
        return {"lift": f"serving/{name}.npz"}
    return {}
