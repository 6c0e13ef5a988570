"""What a range of targets would cost, measured on candidates that are already scored."""

import logging

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.experiment.rows import Assessment, defined
from recbole_fair.reranking.problem import rerankers
from recbole_fair.results import CostPoint

logger = logging.getLogger("recbole_fair")

# Lists × groups beyond which the curve would take longer than the run, and must be asked for.
_LARGEST_BY_DEFAULT = 500_000


def cost_curve(assessment: Assessment) -> list[CostPoint]:
    """Vary g_m's share. The other groups keep the proportions that the model gives them."""
    scenario, fair = assessment.scenario, assessment.job.fair
    groups = scenario.item_groups
    methods = [name for name in fair.rerankers if rerankers[name].follows_target]
    shares = fair.block.cost_curve
    if shares is None:
        if len(assessment.held_out) * len(groups.names) > _LARGEST_BY_DEFAULT:
            return []
        shares = [tenth / 5 / len(groups.names) for tenth in range(1, 10)]
        methods = [name for name in methods if name in ("pct", "optimal")] or methods[:1]

    others = assessment.rerank(fair.rerankers["none"][0], groups.catalogue_shares).exposure.copy()
    if others[groups.minority] == others.sum():
        others = groups.catalogue_shares
    others[groups.minority] = 0
    points = []
    with assessment.display.step("Measuring the cost curve") as update:
        for done, (method, share) in enumerate((method, share) for method in methods for share in shares):
            update(done, len(methods) * len(shares))
            target = others / others.sum() * (1 - share) + share * (np.arange(len(others)) == groups.minority)
            try:
                reranked = assessment.rerank(fair.rerankers[method][0], target)
            except InputError as error:
                logger.warning("The cost curve has no point for %s at %.3g: %s", method, share, error)
                continue
            measured = scenario.measure(
                reranked.items, assessment.held_out, assessment.own_reference | fair.reference
            )
            met = bool(reranked.target_met)
            point = CostPoint(
                **assessment.job.identity,
                rerank=method,
                share=share,
                target_met=met,
                metrics=defined(measured.metrics),
            )
            points.append(point)
    return points
