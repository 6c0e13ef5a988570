"""Goes through the jobs: trains or loads each model, and hands it to the pipeline."""

import gc
from dataclasses import dataclass, replace
from typing import Any

from recbole_fair.experiment.plan import Attempt, Job
from recbole_fair.experiment.saved import stored_reference
from recbole_fair.experiment.store import Store
from recbole_fair.experiment.training import Trained, obtain
from recbole_fair.pipeline.assessment import Assessment, References
from recbole_fair.pipeline.column_choice import choose_columns
from recbole_fair.pipeline.frontier import knob_values, point
from recbole_fair.pipeline.recording import Recorder
from recbole_fair.pipeline.rows import defined
from recbole_fair.pipeline.system import System
from recbole_fair.plugin import ranks
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.plugin.training import training_methods
from recbole_fair.results import Trial


@dataclass
class Runner:
    recorder: Recorder
    store: Store

    def train_and_assess(self, job: Job, scenarios: list[Scenario]) -> None:
        self._introduce(job, scenarios)
        for scenario in scenarios:
            base = None
            for method in job.fair.trainings:
                for contest in job.contests(method):
                    best = self._best(job, scenario, contest, base or References())
                    references = self._assess(best, None if method == "base" else base)
                    base = references if method == "base" else base
                if job.fair.block.frontier and method != "base" and scenario is scenarios[0]:
                    assert base is not None
                    self._sweep(job, scenario, next(a for a in contest if a.swept == best.swept), base)

    def assess_saved(self, saved: Trained, scenarios: list[Scenario]) -> None:
        job, record = saved.job, saved.checkpoint.record
        self._introduce(job, scenarios)
        for scenario in scenarios:
            stored = References({}, stored_reference(record, job, scenario))
            self._assess(replace(saved, scenario=scenario), None if record.train == "base" else stored)

    def _introduce(self, job: Job, scenarios: list[Scenario]) -> None:
        splits = scenarios[0].splits
        users, items = (len(ids) - 1 for ids in (splits.user_ids, splits.item_ids))
        split = scenarios[0].split(job.held_out(splits))
        self.recorder.display.say(
            f"{job.model} on {job.dataset}, seed {job.seed}: {users:,} users, {items:,} items; "
            + split.protocol
        )
        held_out, valid_repeats = job.held_out(splits), splits.valid.repeats
        if valid_repeats or held_out.repeats:
            in_test = f" and {held_out.repeats:,} test" if held_out.phase == "test" else ""
            scenarios[0].study.notes.add(
                f"{valid_repeats:,} validation{in_test} pairs repeat an earlier split. They stay hidden "
                "and count as misses; rm_dup_inter: first removes them."
            )
        self.recorder.introduce([scenario.study for scenario in scenarios], split, job.dataset, job.seed)

    def _best(self, job: Job, scenario: Scenario, contest: list[Attempt], base: References) -> Trained:
        method, display = contest[0].variant.method, self.recorder.display
        goal = scenario.study.goal.for_method(method)
        best, scores = None, []
        for attempt in contest:
            trained = obtain(job, scenario, attempt, base, self.store, display)
            scores.append(trained.checkpoint.record.valid_score)
            if best is None or goal.merit(scores[-1]) > goal.merit(best.checkpoint.record.valid_score):
                best = trained
            if len(contest) > 1:
                trained.release()
        assert best is not None
        if len(contest) > 1:
            display.say(f"{job.model}/{method}: validation chose {best.swept}")
            common: dict[str, Any] = {**job.identity, "train": method, "rerank": "none", "metric": goal.key}
            self.recorder.results.trials += [
                Trial(**common, options=attempt.swept, value=score, chosen=attempt.swept == best.swept)
                for attempt, score in zip(contest, scores, strict=True)
            ]
        return best

    def _assess(self, trained: Trained, base: References | None) -> References:
        """Add the model's rows, and return its references. The model is let go, to make room for the next."""
        scenario = trained.scenario
        assessment = Assessment(scenario.study, self._system(trained), self.recorder.display, base)
        # Validation has a P_A of its own, which costs a pass and matters only if it decides something.
        decides = base is None and scenario.study.goal.needs_reference and len(scenario.splits.valid)
        valid = scenario.validate(trained.model, None).reference if decides else {}
        references = References({**assessment.valid_reference, **valid}, assessment.reference)
        if ranks.rank() == 0:
            self.recorder.add(assessment)
        del assessment
        trained.release()
        gc.collect()
        return references

    def _sweep(self, job: Job, scenario: Scenario, chosen: Attempt, base: References) -> None:
        """A training method's frontier takes one training for each value of its knob."""
        variant, display = chosen.variant, self.recorder.display
        knob = training_methods[variant.method].knob
        plain = replace(job.fair, rescorers={"none": job.fair.rescorers["none"]}, rerankers={})
        study = replace(scenario.study, fair=plain)
        for value in knob_values(knob, job.fair.trainings[variant.method]) if knob else [None]:
            attempt = replace(chosen, variant=variant.with_option(knob.option, value)) if knob else chosen
            trained = obtain(job, scenario, attempt, base, self.store, display)
            assessment = Assessment(study, self._system(trained), display, base)
            if ranks.rank() == 0:
                setting: dict[str, Any] = {"knob": knob.option if knob else "", "value": value}
                found = point(assessment, assessment.rescored[0], self.recorder.folder, **setting)
                self.recorder.results.frontier.append(found)
            del assessment
            trained.release()

    def _system(self, trained: Trained) -> System:
        job, scenario, record, store = trained.job, trained.scenario, trained.checkpoint.record, self.store
        held_out, valid = job.held_out(scenario.splits), scenario.splits.valid
        reported = scenario.split(held_out, trained.model)
        validation = (
            reported if held_out is valid else scenario.split(valid, trained.model) if len(valid) else None
        )
        plans = trained.checkpoint.path.resolve().parent.parent / store.plans.name
        about = {
            "checkpoint": store.relative(trained.checkpoint.path),
            "plans": {kind: store.relative(plans / file) for kind, file in record.plans.items()},
            "backbone_options": record.backbone_options,
            "train_options": record.train_options,
            "validation": defined(record.validation),
            "curves": record.curves,
            "seconds": {} if record.seconds is None else {"train": record.seconds},
        }
        return System(
            **job.identity,
            train=record.train,
            reported=reported,
            validation=validation,
            swept={key: value for key, value in trained.swept.items() if key not in record.backbone_options},
            about=about,
            own_metrics=scenario.own_metrics(reported, choose_columns(scenario.study, reported).columns),
        )
