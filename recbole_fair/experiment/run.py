"""`recbole_fair.run`: from settings to stored results."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.experiment.checkpoint_checks import check_saved
from recbole_fair.experiment.plan import ModelJob, check_jobs, plan_jobs
from recbole_fair.experiment.runner import ModelRunner
from recbole_fair.experiment.store import Store
from recbole_fair.experiment.training import TrainedModel
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.recording import RESULTS, Recorder, tiers, versions
from recbole_fair.plugin import keys, ranks
from recbole_fair.plugin.checkpoint_settings import settings_for
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.plugin.config import unread_keys_note
from recbole_fair.plugin.training import training_methods
from recbole_fair.results import Results
from recbole_fair.settings.fair import FairBlock, FairSettings, parse_fair
from recbole_fair.settings.sources import DEFAULT_OUTPUT, gather_settings
from recbole_fair.settings.values import listed


def run(
    model: str | type | Sequence[str | type] | None = None,
    dataset: str | Sequence[str] | None = None,
    config_file_list: Sequence[str | Path] | str | Path | None = None,
    config_dict: Mapping[str, Any] | None = None,
    output: str | Path | None = None,
    *,
    checkpoint: str | Path | None = None,
    quiet: bool = False,
) -> Results:
    """Train, rerank and measure what the settings name, and store everything under `output`.

    Under `torchrun`, every rank calls this and gets the same results.

    Args:
        model: The name of one of RecBole's models, a model class of your own, or several. By default BPR.
        dataset: The name of a folder in the setting `data_path`, or several. By default ml-100k.
        config_file_list: YAML files of settings, or the names of shipped configs such as "demo". Later ones
            win.
        config_dict: Settings that win over the files: RecBole's own, and the block "fair". A dotted key
            changes one entry, as in `{"epochs": 20, "fair.rerank": ["pct"]}`.
        output: The folder for the models, the results and the report. By default "fair_output". A model
            that is stored there is not trained again.
        checkpoint: A saved model, which is then reranked and measured without any training.
        quiet: Whether to print nothing. The run's log is written either way.

    Returns:
        Results with a row for each model, data set, seed and method. Their paths are relative to `output`.
    """
    arguments = {"model": model, "dataset": dataset, "output": output, "checkpoint": checkpoint}
    direct = {**(config_dict or {}), **{key: value for key, value in arguments.items() if value is not None}}
    settings = gather_settings(listed(config_file_list), direct)
    root = _path(settings, "output") or Path(DEFAULT_OUTPUT)
    saved = Checkpoint.load(path) if (path := _path(settings, "checkpoint")) else None
    notes = []
    if saved:
        settings = settings_for(saved, settings)
        if isinstance(settings["fair"], dict):
            dropped = [key for key in ("train", "backbone") if settings["fair"].pop(key, None)]
            notes = [
                f"fair.{key} is not used: a checkpoint is evaluated as it was trained." for key in dropped
            ]
    jobs = plan_jobs(settings)
    config, fair = jobs[0].config, parse_fair(settings.get("fair"), training_methods)
    notes += [
        f"fair.datasets.{name} is not used: the run has no such data set."
        for name in fair.block.datasets
        if all(job.dataset != name for job in jobs)
    ]

    ranks.join_job(config["device"])
    first = ranks.rank() == 0
    display = Display(quiet=quiet or not first, animate=config["show_progress"])
    with display.step("Reading the data"):
        scenarios = check_jobs(jobs, as_stock=saved is not None and saved.record.read_by_recbole)
    if saved:
        trained = TrainedModel(jobs[0], scenarios[0], config, saved, {})
        notes += check_saved(trained, scenarios)
    else:
        notes += _unused_settings(jobs[0])
    notes += _data_notes(jobs) + unread_keys_note(job.config for job in jobs)

    store = ranks.from_first(Store.open(root) if first else None)
    assert store is not None
    recorder = Recorder(_empty_results(fair, jobs), store.run, display)
    runner = ModelRunner(recorder, store)
    with display.logging_to(store.run / "run.log", config["state"] or "info") if first else nullcontext():
        for note in notes:
            recorder.note(note)
        for job in jobs:
            if job is not jobs[0]:
                with display.step("Reading the data"):
                    scenarios = job.load()
            if saved:
                runner.assess_saved(trained, scenarios)
            else:
                runner.train_and_assess(job, scenarios)
        results = recorder.results
        if first:
            results.complete = True
            results = store.publish(results, display.console)
            display.say(f"Results: {root / RESULTS}\nReport:  {root / 'report.html'}")
    return ranks.from_first(results)


def _path(settings: dict[str, Any], key: str) -> Path | None:
    """Take `key` out of `settings`, as a path."""
    value = settings.pop(key, None)
    if not isinstance(value, str | Path | None):
        raise InputError(f"{key}: expected one path, not {value!r}.")
    return Path(value).expanduser() if value else None


def _data_notes(jobs: list[ModelJob]) -> list[str]:
    """A note for each job whose data set is not in the user's `data_path`."""
    return [
        f"{job.settings['data_path']} has no folder ml-100k, so RecBole's own copy is used."
        for job in jobs
        if "data_path" in job.settings and not Path(job.settings["data_path"], job.dataset).is_dir()
    ]


def _unused_settings(job: ModelJob) -> list[str]:
    """Settings that are valid, and have no effect on this run."""
    known = {*FairBlock.model_fields, *job.fair.trainings, *job.fair.rescorers, *job.fair.rerankers}
    notes = [
        f"fair.{name} is not used: none of fair.train, fair.rescore and fair.rerank names {name}."
        for name in job.settings.get("fair") or ()
        if name not in known
    ]
    return notes + [
        f"{key} is not used: models are stored under the output folder, and data is always read afresh."
        for key in ("checkpoint_dir", "save_dataset", "save_dataloaders")
        if job.settings.get(key)
    ]


def _empty_results(fair: FairSettings, jobs: list[ModelJob]) -> Results:
    """Results that hold the settings and the versions, and no rows yet."""
    settings = {"fair": fair.resolved()}
    for job in reversed(jobs):
        resolved = job.config.final_config_dict
        settings[f"{job.dataset}/{job.model}"] = {
            k: v for k, v in resolved.items() if k not in keys.DERIVED | {"fair"}
        }
    return Results(
        complete=False,
        k=max(jobs[0].config["topk"]),
        tiers=tiers(jobs[0].fair, training_methods),
        settings=json.loads(json.dumps(settings, default=str)),
        versions=versions("recbole", "torch", "POT"),
    )
