"""What a run says about its data before it trains."""

from pathlib import Path

from rich import box
from rich.table import Table

from recbole_fair.experiment.plan import Job
from recbole_fair.groups import UNLABELLED
from recbole_fair.plugin.scenario import Scenario
from recbole_fair.reranking.problem import Bounds
from recbole_fair.results import GroupSize
from recbole_fair.settings.fair import FairBlock

_MOST_SHOWN = 60


def group_sizes(job: Job, scenarios: list[Scenario]) -> list[GroupSize]:
    """Each group's size, and its share of the distinct training pairs."""
    groups, history = scenarios[0].item_groups, scenarios[0].splits.history
    shares = groups.membership.distribute(0 * history.indices, history.indices, 1.0, 1)[0]
    entries = [("items", *entry) for entry in zip(groups.names, groups.sizes, shares, strict=True)]
    for scenario in scenarios:
        count = scenario.advantaged.sum()
        share = history[scenario.advantaged].nnz / history.nnz
        entries.append((scenario.user_split, "advantaged", count, share))
        entries.append((scenario.user_split, "disadvantaged", history.shape[0] - 1 - count, 1 - share))
    return [
        GroupSize(
            dataset=job.dataset, seed=job.seed, side=side, group=name, size=int(size), history_share=share
        )
        for side, name, size, share in entries
    ]


def groups_table(sizes: list[GroupSize], minority: str) -> Table:
    table = Table("", "group", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("size", justify="right")
    table.add_column("share of history", justify="right")
    items = [size for size in sizes if size.side == "items"]
    for position, size in enumerate(sizes):
        is_minority = size.side == "items" and size.group == minority
        if _MOST_SHOWN <= position < len(items) and not is_minority and size.group != UNLABELLED:
            continue
        side = "items" if size.side == "items" else f"users, {size.side}"
        name = f"{size.group} (minority)" if is_minority else size.group
        table.add_row(side, name, f"{size.size:,}", f"{size.history_share:.1%}")
    if len(items) > _MOST_SHOWN:
        table.caption = f"results.json lists all {len(items):,} item groups."
    return table


def notes_on(job: Job, scenario: Scenario) -> list[str]:
    splits, groups = scenario.splits, scenario.item_groups
    notes = list(splits.dataset.notes)
    if "data_path" in job.settings and not Path(job.settings["data_path"], job.dataset).is_dir():
        notes.append(f"{job.settings['data_path']} has no folder ml-100k, so RecBole's own copy is used.")
    if UNLABELLED in groups.names:
        notes.append(
            f"Items without a label form the group {UNLABELLED}. "
            f"Unless the target names it, it keeps its {groups.catalogue_shares[-1]:.1%} share of the "
            "catalogue, and the other groups divide the rest."
        )
    unlimited = any(v.options.model_dump()["max_c_kl"] is None for v in job.fair.rerankers.get("optimal", ()))
    if unlimited and any(isinstance(target, Bounds) for target in scenario.targets.values()):
        notes.append(
            "Under bounds, optimal keeps the most score and may fill some users' lists with one group. "
            "fair.optimal.max_c_kl keeps lists near their users' interests."
        )
    held_out = job.held_out(splits)
    valid_repeats = splits.valid.repeats
    if valid_repeats or held_out.repeats:
        counts = f"{valid_repeats:,} validation" + (
            f" and {held_out.repeats:,} test" if held_out.phase == "test" else ""
        )
        notes.append(
            f"{counts} pairs repeat an earlier split. They stay hidden and count as misses; "
            "rm_dup_inter: first removes them."
        )
    if cold := int((~scenario.history[held_out.users].any(axis=1)).sum()):
        notes.append(f"{cold:,} lists are for users with no training history, and are left out of C_KL.")
    return [f"{job.dataset}: {note}" for note in notes]


def unused_settings(job: Job) -> list[str]:
    """Settings that are valid, and have no effect on this run."""
    known = {*FairBlock.model_fields, *job.fair.trainings, *job.fair.rerankers}
    notes = [
        f"fair.{name} is not used: neither fair.train nor fair.rerank names {name}."
        for name in job.settings.get("fair") or ()
        if name not in known
    ]
    return notes + [
        f"{key} is not used: models are stored under the output folder, and data is always read afresh."
        for key in ("checkpoint_dir", "save_dataset", "save_dataloaders")
        if job.settings.get(key)
    ]
