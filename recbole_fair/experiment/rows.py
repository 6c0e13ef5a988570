"""From one trained model to its rows: score once, then rerank, measure and write for each reranker."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from recbole_fair.experiment.console import Display
from recbole_fair.experiment.plan import Job
from recbole_fair.experiment.store import Store, file_name
from recbole_fair.experiment.training import Trained
from recbole_fair.files.recommendations import write_recommendations
from recbole_fair.files.tables import write_table
from recbole_fair.plugin.data.splits import HeldOut
from recbole_fair.plugin.evaluation.measuring import Measured
from recbole_fair.plugin.evaluation.scoring import Scored
from recbole_fair.plugin.evaluation.valid_metric import ValidMetric
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.reranking.api import Reranked
from recbole_fair.reranking.problem import Bounds, as_bounds, rerankers
from recbole_fair.results import GroupExposure, Results, Row, Trial
from recbole_fair.settings.fair import Variant


class Assessment:
    """Making one scores the model, which all ranks do together. The rest is for rank 0."""

    def __init__(self, job: Job, scenario: Scenario, trained: Trained, display: Display) -> None:
        self.job, self.scenario, self.trained, self.display = job, scenario, trained, display
        self.record = trained.checkpoint.record
        self.held_out = job.held_out(scenario.splits)
        self.chosen: dict[str, Variant] = {}  # by reranker, for the first target
        started = time.perf_counter()
        self.scored = self._score(self.held_out)
        self.scoring_seconds = time.perf_counter() - started
        self.validation = (
            self._score(scenario.splits.valid).candidates if job.reranking_reads_validation else None
        )

    @cached_property
    def own_reference(self) -> dict[str, float]:
        """P_A, if this is the untouched backbone."""
        return self.scenario.measure(self.scored.top(self.scenario.k), self.held_out, None).reference

    def rerank(self, variant: Variant, target: np.ndarray | Bounds) -> Reranked:
        return self.scenario.rerank(variant, target, self.held_out, self.scored.candidates, self.validation)

    def add_rows(
        self,
        results: Results,
        store: Store,
        reference: Mapping[str, float],
        valid_reference: Mapping[str, float] | None,
    ) -> None:
        reference = {**reference, **self.job.fair.reference}
        for label, target in self.scenario.targets.items():
            for method, variants in self.job.fair.rerankers.items():
                with self.display.step(f"Reranking {self.job.model}/{self.record.train} with {method}"):
                    if self.job.fair.block.sweep == "select" and len(variants) > 1:
                        variants = [self._select(variants, target, valid_reference, results.trials)]
                    self.chosen.setdefault(method, variants[0])
                    for variant in variants:
                        results.rows.append(
                            self._row(variant, label, reference, store, len(results.rows) + 1)
                        )

    def _score(self, held_out: HeldOut) -> Scored:
        variants = [variant for variants in self.job.fair.rerankers.values() for variant in variants]
        with self.display.step(f"Scoring {self.job.model}/{self.record.train}") as update:
            return self.scenario.score(self.trained.model, held_out, variants, on_progress=update)

    def _select(
        self, variants: list[Variant], target: Any, reference: Mapping[str, float] | None, trials: list[Trial]
    ) -> Variant:
        """The best by `valid_metric` on the validation split, of those that meet their constraints."""
        scenario, valid = self.scenario, self.scenario.splits.valid
        assert self.validation is not None
        goal = ValidMetric.of(self.job.config)
        goal = (
            ValidMetric("ndcg", scenario.k)
            if goal.k is None
            else ValidMetric(goal.name, min(goal.k, scenario.k))
        )
        values, merits = [], []
        for variant in variants:
            reranked = scenario.rerank(variant, target, valid, self.validation, self.validation)
            measured = scenario.measure(
                reranked.items, valid, reference or {}, names=[goal.name], topk=[goal.k or 1]
            )
            values.append(goal.value(measured.metrics, scenario.wanted_exposure(target)))
            complies = reranked.target_met is not False and reranked.feasible
            merits.append((complies, goal.merit(values[-1])))
        best = variants[merits.index(max(merits))]
        self.display.say(
            f"{self.job.model}/{self.record.train} + {best.method}: validation chose {best.swept}"
        )
        common = {**self.job.identity, "train": self.record.train, "rerank": best.method, "metric": goal.key}
        trials += [
            Trial(**common, options=variant.swept, value=value, chosen=variant is best)
            for variant, value in zip(variants, values, strict=True)
        ]
        return best

    def _row(
        self, variant: Variant, label: str, reference: Mapping[str, float], store: Store, number: int
    ) -> Row:
        job, scenario, record = self.job, self.scenario, self.record
        started = time.perf_counter()
        reranked = self.rerank(variant, scenario.targets[label])
        seconds = {
            "train": record.seconds,
            "score": self.scoring_seconds,
            "rerank": time.perf_counter() - started,
        }
        mean_ranks = self.scored.mean_ranks if variant.method == "none" else None
        measured = scenario.measure(reranked.items, self.held_out, reference, mean_ranks=mean_ranks)

        reads_labels = rerankers[variant.method].reads_test_labels
        mark = "reads_test_labels" if reads_labels else ""
        name = (
            file_name(f"{number:03d}", job.model, job.dataset, job.seed, record.train, variant.method, mark)
            + ".csv"
        )
        self._write(reranked, measured, store, name)
        bounds, groups = as_bounds(scenario.targets[label]), scenario.item_groups
        swept = {}
        if job.fair.block.sweep == "all":
            of_training = {k: v for k, v in self.trained.swept.items() if k not in record.backbone_options}
            swept = {f"{record.train}.{k}" if k in variant.swept else k: v for k, v in of_training.items()}
            swept |= variant.swept
        return Row(
            **job.identity,
            train=record.train,
            rerank=variant.method,
            target=label,
            user_groups=scenario.user_split,
            variant=", ".join(f"{k}={v}" for k, v in swept.items()),
            protocol=scenario.splits.protocol(self.held_out.phase),
            metrics=defined(measured.metrics),
            exposure=[
                GroupExposure(group=group, exposure=share, low=low, high=high)
                for group, share, low, high in zip(
                    groups.names, reranked.exposure, bounds.low, bounds.high, strict=True
                )
            ],
            minority=groups.names[groups.minority],
            target_met=reranked.target_met,
            reads_test_labels=reads_labels,
            recommendations=f"lists/{name}",
            per_user=f"users/{name}",
            checkpoint=store.relative(self.trained.checkpoint.path),
            plans={
                kind: store.relative(self.trained.checkpoint.path.parents[1] / store.plans.name / file)
                for kind, file in record.plans.items()
            },
            backbone_options=record.backbone_options,
            train_options=record.train_options,
            rerank_options=variant.options.model_dump(mode="json"),
            details=reranked.details,
            validation=defined(record.validation),
            curves=record.curves,  # type: ignore[arg-type]
            seconds={stage: time for stage, time in seconds.items() if time is not None},
        )

    def _write(self, reranked: Reranked, measured: Measured, store: Store, name: str) -> None:
        splits, users = self.scenario.splits, self.held_out.users
        user_ids, labels = splits.user_ids[users], self.scenario.item_groups.item_labels()
        write_recommendations(
            store.run / "lists" / name, user_ids, reranked.items, reranked.scores, splits.item_ids, labels
        )
        about = {
            "user_id": user_ids,
            "user_group": np.where(self.scenario.advantaged[users], "advantaged", "disadvantaged"),
            "history_length": np.diff(splits.history.indptr)[users],
        }
        write_table(store.run / "users" / name, about | measured.per_user)


def defined(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {key: None if np.isnan(value) else value for key, value in metrics.items()}
