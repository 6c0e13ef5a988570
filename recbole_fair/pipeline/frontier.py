"""From accuracy to fairness: each method along its own knob."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from recbole_fair.core.policy import Policy
from recbole_fair.errors import InputError
from recbole_fair.files.writing.tables import write_table
from recbole_fair.measures.measuring import Measured
from recbole_fair.pipeline.assessment import Assessment, Rescored
from recbole_fair.pipeline.costs import for_any_target
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.pipeline.rows import defined, file_name
from recbole_fair.registry import Knob
from recbole_fair.reranking.problem import rerankers
from recbole_fair.results import FrontierPoint, Row
from recbole_fair.settings.fair import Variant

# The knob of a method that follows a target: how far from the model's exposure it is asked to go.
TARGET = "target"
_PARTS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0)
_FEWER_PARTS = (0.25, 0.5, 0.75, 1.0)


def knob_values(knob: Knob, variants: list[Variant]) -> list[float]:
    """The values that the user listed for the knob, or else the method's own."""
    listed = [variant.swept[knob.option] for variant in variants if knob.option in variant.swept]
    return list(dict.fromkeys(listed or knob.values))


def frontier(
    assessment: Assessment, chosen: dict[str, Variant], rows: dict[str, Row], methods: list[str], folder: Path
) -> Iterator[FrontierPoint]:
    """`rows` are those of the `chosen` variants."""
    fair, rescored = assessment.study.fair, assessment.rescored[0]
    for one in assessment.rescored:
        yield point(assessment, one, folder)
    for method in methods:
        reranker, variant = rerankers[method], chosen[method]
        settings: list[tuple[str, float | None, Variant]] = [("", None, variant)]
        if reranker.knob:
            option, values = reranker.knob.option, knob_values(reranker.knob, fair.rerankers[method])
            settings = [(option, value, variant.with_option(option, value)) for value in values]
        elif reranker.follows_target:
            parts = _PARTS if fair.block.frontier else _FEWER_PARTS
            settings = [(TARGET, part, for_any_target(variant)) for part in parts]
        with assessment.display.step(f"Frontier of {assessment.title(method)}") as update:
            for done, (knob, value, setting) in enumerate(settings):
                update(done, len(settings))
                if not fair.block.frontier and (knob, value, setting) == (TARGET, 1, variant):
                    # The whole target is the slowest to meet, and the row has met it.
                    about = {**assessment.system.identity, "rerank": method, "metrics": rows[method].metrics}
                    yield FrontierPoint(**about, knob=knob, value=value)
                    continue
                try:
                    yield point(assessment, rescored, folder, setting, knob, value)
                except InputError as error:
                    assessment.study.notes.add(f"The frontier has no point for {method} at {value}: {error}")


def point(
    assessment: Assessment,
    rescored: Rescored,
    folder: Path,
    variant: Variant = UNCHANGED,
    knob: str = "",
    value: float | None = None,
) -> FrontierPoint:
    """Every point is judged by the run's whole target, however much of it was asked for."""
    policy, stage = assessment.study.policy, rescored.stage

    def measured(stage: PreparedSplit, reference: Mapping[str, float]) -> Measured:
        asked = _part_way(stage, policy, value) if knob == TARGET and value is not None else policy
        lists = stage.rerank(variant, asked)
        return stage.measure(lists, assessment.choice.columns, reference, policy=policy)

    earlier = stage.validation if assessment.study.fair.block.frontier else None
    reported = measured(stage, assessment.reference)
    found = FrontierPoint(
        **assessment.system.identity,
        rescore=rescored.variant.method,
        rerank=variant.method,
        knob=knob,
        value=value,
        metrics=defined(reported.metrics),
        validation=defined(measured(earlier, assessment.valid_reference).metrics) if earlier else {},
    )
    if earlier:
        _write_accuracy(assessment, found, reported, folder)
    return found


def _write_accuracy(assessment: Assessment, found: FrontierPoint, reported: Measured, folder: Path) -> None:
    """Each user's, by which methods are tested at equal fairness."""
    number = len(list(folder.glob("frontier/*"))) + 1
    about = found.dataset, found.seed, found.train, found.rescore, found.rerank
    found.per_user = f"frontier/{file_name(f'{number:04d}', found.model, *about)}.parquet"
    user_ids = assessment.study.known.user_ids.take(assessment.system.reported.users)
    accuracy = {
        k: values for k, values in reported.per_user.items() if assessment.choice.describe(k).accuracy
    }
    write_table(folder / found.per_user, {"user_id": user_ids} | accuracy)


def _part_way(stage: PreparedSplit, policy: Policy, part: float) -> Policy:
    own = stage.rerank().reach
    rules = [rule if part == 1 else rule.part_way(rule.values(own), part) for rule in policy.all_rules]
    return replace(policy, all_rules=tuple(rules))
