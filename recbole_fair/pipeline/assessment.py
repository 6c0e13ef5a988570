"""One system under each rescorer: fitted and scored once, with every choice made on the validation split."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from recbole_fair.core.policy import Policy
from recbole_fair.pipeline.column_choice import ColumnChoice, choose_columns
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.pipeline.selection import wanted_exposure
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split, System
from recbole_fair.reranking.solving import Reranked
from recbole_fair.rescoring.stage import Rescoring, RescoringContext, Validation, rescorers
from recbole_fair.results import Trial
from recbole_fair.settings.fair import Variant


@dataclass(frozen=True)
class References:
    """P_A, what ξ-UOF measures against, from the untouched backbone."""

    valid: Mapping[str, float] | None = None
    reported: Mapping[str, float] | None = None


@dataclass(frozen=True, eq=False)
class Rescored:
    variant: Variant
    stage: PreparedSplit
    details: dict[str, object]
    seconds: dict[str, float] = field(default_factory=dict)


class Assessment:
    """Making one scores the system, which all processes do together. The rest is for the first alone.

    `base` is None if this system is the untouched backbone.
    """

    def __init__(
        self, study: Study, system: System, display: Display, base: References | None = None
    ) -> None:
        self.study, self.system, self.display, self.base = study, system, display, base
        self.choice: ColumnChoice = choose_columns(study, system.reported)
        self.trials: list[Trial] = []
        self.goal = study.goal.for_lists(study.k)
        self.rescored: list[Rescored] = []
        for variants in study.fair.rescorers.values():
            tried = [self._rescore(variant) for variant in variants]
            if self._selects(variants):
                settings = [(one.stage, UNCHANGED, study.policy) for one in tried]
                tried = [tried[self._select(variants, "rescore", {}, settings)]]
            self.rescored += tried

    @cached_property
    def reference(self) -> dict[str, float]:
        own = (
            self.rescored[0].stage.reference(self.choice.columns) if self.base is None else self.base.reported
        )
        return {**(own or {}), **self.study.fair.reference}

    @cached_property
    def valid_reference(self) -> Mapping[str, float]:
        stage = self.rescored[0].stage.validation
        if self.base is not None:
            return self.base.valid or {}
        return stage.reference(self.choice.columns) if stage else {}

    def choose(self, rescored: Rescored, variants: list[Variant], policy: Policy) -> list[Variant]:
        """The reranker's variants that get a row."""
        if not self._selects(variants):
            return variants
        about = {"rescore": rescored.variant.method}
        return [
            variants[self._select(variants, "rerank", about, [(rescored.stage, v, policy) for v in variants])]
        ]

    def title(self, *methods: str) -> str:
        return " + ".join([f"{self.system.model}/{self.system.train}", *(m for m in methods if m != "none")])

    def _selects(self, variants: Sequence[Variant]) -> bool:
        return len(variants) > 1 and self.study.fair.block.sweep == "select"

    def _rescore(self, variant: Variant) -> Rescored:
        study, system, started = self.study, self.system, time.perf_counter()
        with self.display.step(f"Scoring {self.title(variant.method)}"):
            rescoring = fit_rescorer(study, variant, system.validation, system.seed)
            fitted = time.perf_counter()
            rerankings = [one for variants in study.fair.rerankers.values() for one in variants]
            validation = system.validation if study.fair.reads_validation else None
            stage = prepare(
                study, system.reported, validation, rerankings, rescoring, self.choice.needs_ranking
            )
        seconds = {"score": time.perf_counter() - fitted} | (
            {"rescore": fitted - started} if rescoring else {}
        )
        return Rescored(variant, stage, rescoring.details if rescoring else {}, seconds)

    def _select(
        self,
        variants: list[Variant],
        kind: str,
        about: dict[str, str],
        settings: list[tuple[PreparedSplit, Variant, Policy]],
    ) -> int:
        """Which is best by the goal on the validation split, of those that meet target and rules."""
        values, merits, goal = [], [], self.goal
        for stage, reranker, policy in settings:
            assert stage.validation is not None
            reranked = stage.validation.rerank(reranker, policy)
            columns = self.study.columns([goal.name])
            measured = stage.validation.measure(reranked, columns, self.valid_reference, topk=[goal.k or 1])
            values.append(goal.value(measured.metrics, wanted_exposure(reranked.policy)))
            meets_rules = reranker is UNCHANGED or all(verdict.met for verdict in reranked.rules)
            merits.append((complies(reranked), meets_rules, goal.merit(values[-1])))
        place = merits.index(max(merits))
        best = variants[place]
        self.display.say(f"{self.title(*about.values(), best.method)}: validation chose {best.swept}")
        common: dict[str, Any] = {
            **self.system.identity,
            "rerank": "none",
            **about,
            kind: best.method,
            "metric": goal.key,
        }
        self.trials += [
            Trial(**common, options=variant.swept, value=value, chosen=variant is best)
            for variant, value in zip(variants, values, strict=True)
        ]
        return place


def complies(reranked: Reranked) -> bool:
    return reranked.target_met is not False and reranked.feasible


def fit_rescorer(study: Study, variant: Variant, validation: Split | None, seed: int) -> Rescoring | None:
    if variant.method == "none":
        return None
    rescorer, given = rescorers[variant.method], None
    if rescorer.needs_validation and validation is not None:
        assert validation.scores is not None and validation.relevant is not None
        given = Validation(validation.scores, validation.users, validation.relevant)
    return rescorer.fit(RescoringContext(study.known, study.user_groups, given, seed), variant.options)


def prepare(
    study: Study,
    split: Split,
    validation: Split | None,
    rerankings: Sequence[Variant],
    rescoring: Rescoring | None,
    ranked: bool,
) -> PreparedSplit:
    earlier = None
    if validation is not None:
        earlier = PreparedSplit(study, validation, rerankings, rescoring=rescoring, ranked=ranked)
        earlier.validation = earlier
    if split is validation and earlier is not None:
        return earlier
    return PreparedSplit(study, split, rerankings, rescoring=rescoring, validation=earlier, ranked=ranked)
