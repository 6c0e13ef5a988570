"""`recbole_fair.run`: from settings to stored results."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.experiment.comparison import Comparison
from recbole_fair.experiment.console import Display
from recbole_fair.experiment.overview import unused_settings
from recbole_fair.experiment.plan import Job, check_jobs, plan_jobs
from recbole_fair.experiment.saved import check_saved
from recbole_fair.experiment.store import RESULTS, Store
from recbole_fair.experiment.training import Trained
from recbole_fair.plugin import keys, ranks
from recbole_fair.plugin.checkpoint_settings import settings_for
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.results import Results
from recbole_fair.settings.recbole_block import listed
from recbole_fair.settings.sources import gather_settings

DEFAULT_OUTPUT = "fair_output"
_LIBRARIES = ("recbole-fair", "recbole", "torch", "numpy", "scipy", "pandas", "POT", "numba")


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

    With `checkpoint`, the saved model is evaluated and nothing is trained. Paths in the results are relative
    to `output`. Under `torchrun`, every rank calls this and gets the same results.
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
    config = jobs[0].config

    ranks.join_job(config["device"])
    first = ranks.rank() == 0
    display = Display(quiet=quiet or not first, animate=config["show_progress"])
    with display.step("Reading the data"):
        scenarios = check_jobs(jobs, as_stock=saved is not None and saved.record.read_by_recbole)
    if saved:
        trained = Trained(jobs[0], scenarios[0], config, saved, {})
        notes += check_saved(trained, scenarios)
    else:
        notes += unused_settings(jobs[0])

    store = ranks.from_first(Store.open(root) if first else None)
    assert store is not None
    comparison = Comparison(_empty_results(jobs), store, display)
    with display.logging_to(store.run / "run.log", config["state"] or "info") if first else nullcontext():
        for note in notes:
            comparison.note(note)
        for job in jobs:
            if job is not jobs[0]:
                with display.step("Reading the data"):
                    scenarios = job.load()
            if saved:
                comparison.assess_saved(trained, scenarios)
            else:
                comparison.train_and_assess(job, scenarios)
        results = comparison.results
        if first:
            results.complete = True
            results = store.publish(results, display.console)
            display.say(f"Results: {root / RESULTS}\nReport:  {root / 'report.html'}")
    return ranks.from_first(results)


def _path(settings: dict[str, Any], key: str) -> Path | None:
    value = settings.pop(key, None)
    if not isinstance(value, str | Path | None):
        raise InputError(f"{key}: expected one path, not {value!r}.")
    return Path(value).expanduser() if value else None


def _empty_results(jobs: list[Job]) -> Results:
    settings = {"fair": jobs[0].fair.resolved()}
    for job in reversed(jobs):
        resolved = job.config.final_config_dict
        settings[f"{job.dataset}/{job.model}"] = {
            k: v for k, v in resolved.items() if k not in keys.DERIVED | {"fair"}
        }
    return Results(
        complete=False,
        k=max(jobs[0].config["topk"]),
        focus=jobs[0].fair.item_grouping.focus,
        settings=json.loads(json.dumps(settings, default=str)),
        versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    )
