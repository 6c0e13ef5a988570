"""Goes through the jobs: trains or loads each model, and collects its rows."""

from dataclasses import dataclass
from typing import Any

from recbole_fair.experiment.console import Display
from recbole_fair.experiment.cost_curve import cost_curve
from recbole_fair.experiment.overview import group_sizes, groups_table, notes_on
from recbole_fair.experiment.plan import Attempt, Job
from recbole_fair.experiment.rows import Assessment
from recbole_fair.experiment.saved import stored_reference
from recbole_fair.experiment.store import RESULTS, Store
from recbole_fair.experiment.training import References, Trained, obtain
from recbole_fair.plugin import ranks
from recbole_fair.plugin.evaluation.measuring import smaller_is_better
from recbole_fair.plugin.evaluation.valid_metric import ValidMetric
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.results import Results, Trial


@dataclass
class Comparison:
    results: Results
    store: Store
    display: Display

    def train_and_assess(self, job: Job, scenarios: list[Scenario]) -> None:
        self._introduce(job, scenarios)
        for scenario in scenarios:
            base = References()
            for method in job.fair.trainings:
                for contest in job.contests(method):
                    assessment = Assessment(
                        job, scenario, self._best(job, scenario, contest, base), self.display
                    )
                    if method == "base":
                        base = self._references(assessment)
                    self._add(assessment, base)

    def assess_saved(self, saved: Trained, scenarios: list[Scenario]) -> None:
        job, record = saved.job, saved.checkpoint.record
        self._introduce(job, scenarios)
        for scenario in scenarios:
            assessment = Assessment(job, scenario, saved, self.display)
            stored = References({}, stored_reference(record, job, scenario))
            self._add(assessment, self._references(assessment) if record.train == "base" else stored)

    def note(self, note: str) -> None:
        if note not in self.results.notes:
            self.results.notes.append(note)
            self.display.say(note)

    def _introduce(self, job: Job, scenarios: list[Scenario]) -> None:
        splits, groups = scenarios[0].splits, scenarios[0].item_groups
        users, items = (len(ids) - 1 for ids in (splits.user_ids, splits.item_ids))
        protocol = splits.protocol(job.fair.block.report_on)
        self.display.say(
            f"{job.model} on {job.dataset}, seed {job.seed}: {users:,} users, {items:,} items; {protocol}"
        )
        sizes = group_sizes(job, scenarios)
        known = {(size.dataset, size.seed) for size in self.results.groups}
        if job.dataset not in {dataset for dataset, _ in known}:
            self.display.console.print(groups_table(sizes, groups.names[groups.minority]))
        if (job.dataset, job.seed) not in known:
            self.results.groups += sizes
        for note in notes_on(job, scenarios[0]):
            self.note(note)

    def _best(self, job: Job, scenario: Scenario, contest: list[Attempt], base: References) -> Trained:
        method = contest[0].variant.method
        goal = ValidMetric.of(job.config).for_method(method)
        best, scores = None, []
        for attempt in contest:
            trained = obtain(job, scenario, attempt, base, self.store, self.display)
            scores.append(trained.checkpoint.record.valid_score)
            if best is None or goal.merit(scores[-1]) > goal.merit(best.checkpoint.record.valid_score):
                best = trained
        assert best is not None
        if len(contest) > 1:
            self.display.say(f"{job.model}/{method}: validation chose {best.swept}")
        common: dict[str, Any] = {**job.identity, "train": method, "rerank": "none", "metric": goal.key}
        self.results.trials += [
            Trial(**common, options=attempt.swept, value=score, chosen=attempt.swept == best.swept)
            for attempt, score in zip(contest, scores, strict=True)
            if len(contest) > 1
        ]
        return best

    def _references(self, base: Assessment) -> References:
        """Validation has a P_A of its own, which costs a pass and matters only if it decides something."""
        decides = ValidMetric.of(base.job.config).needs_reference and len(base.scenario.splits.valid)
        valid = base.scenario.validate(base.trained.model, None).reference if decides else {}
        return References(valid, base.own_reference)

    def _add(self, assessment: Assessment, base: References) -> None:
        if ranks.rank() != 0:
            return
        results, job = self.results, assessment.job
        is_first = not any((row.model, row.dataset) == (job.model, job.dataset) for row in results.rows)
        assessment.add_rows(results, self.store, base.reported or {}, base.valid)
        if is_first:
            results.cost_curve += cost_curve(assessment, self.note)
        results.smaller_is_better = sorted(
            {key for row in results.rows for key in row.metrics if smaller_is_better(key)}
        )
        results.save(self.store.run / RESULTS)
