"""Fitting a log's clicks for a study."""

from dataclasses import replace

import numpy as np

from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.costing import ClickCosting
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.candidates import top_k
from recbole_fair.settings.fair import Variant


def aims_at_clicks(variant: Variant) -> bool:
    """Whether the reranker's options ask it to aim at hits, for which a log's clicks then stand."""
    return (
        getattr(variant.options, "aim", None) == "hits"
        and getattr(variant.options, "scale", "none") == "none"
    )


def with_clicks(study: Study, split: Split) -> Split:
    """`split` with what its log says about the clicks of any lists. The `study` gets notes on how."""
    assert split.log is not None
    own, policy, block = _own_lists(split, study.k), study.policy, study.fair.block
    groupings = [policy.groups, *(rule.grouping for rule in policy.rules if rule.on != "loss")]
    memberships = {one.membership.groups.tobytes(): one.membership for one in groupings}
    aiming = {
        method
        for method, variants in study.fair.rerankers.items()
        if any(aims_at_clicks(variant) for variant in variants)
    }
    costing = ClickCosting.of(
        split.log,
        own,
        list(memberships.values()),
        traffic=None if study.traffic is None else study.traffic[split.users[: len(own)]],
        attention=policy.weights if "weighting" in block.model_fields_set else None,
        aims=bool(aiming) and not block.save_for_serving,
    )
    study.notes.extend(costing.scored.notes)
    if costing.judge is None:
        study.notes.add(f"Clicks are not estimated. {costing.reason}")
        return replace(split, clicks=costing)
    if not costing.judge.best.shared.fits_ranks:
        study.notes.add("The log cannot tell the attention at each rank, so it is taken from the weighting.")
    for method in aiming:
        if block.save_for_serving:
            study.notes.add(
                f"{method} does not aim at clicks, since its prices are saved for a server's scores."
            )
        elif costing.aim is None:
            study.notes.add(
                f"{method} does not aim at clicks: the log has too few, or they do not rise with the score."
            )
        else:
            study.notes.add(
                f"{method} aims at clicks, as fitted on a quarter of the log's users. All methods are judged "
                "by a fit on the other users."
            )
    return replace(split, clicks=costing)


def _own_lists(split: Split, k: int) -> Slots:
    """The `k` best-scored items of each row that has scores."""
    assert split.scores is not None
    rows, lists = [], []
    for batch in split.scores:
        best = top_k(batch.scores, k, items=batch.items)
        rows.append(batch.rows)
        lists.append(Slots.of(best.items, best.scores))
    return Slots.concatenate(lists).take(np.argsort(np.concatenate(rows)))
