"""What a run says about its groups and its data before it starts."""

import numpy as np
from rich import box
from rich.table import Table

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.results import GroupSize

_MOST_SHOWN = 12


def group_sizes(study: Study, dataset: str, seed: int) -> list[GroupSize]:
    """Each group of `study` with its size and share of the training pairs, stored by `dataset` and `seed`."""
    history = study.known.history
    sides = [("items", study.item_groups, history.sum(axis=0, dtype=float))]
    sides += [(grouping.label, grouping, np.diff(history.indptr)) for grouping in study.user_groups]
    return [
        GroupSize(
            dataset=dataset, seed=seed, side=side, group=name, size=int(size),
            history_share=pairs / history.nnz if history.nnz else None,
        )
        for side, grouping, counts in sides
        for name, size, pairs in zip(
            grouping.names, grouping.sizes, grouping.membership.totals(counts, split=True), strict=True
        )
    ]  # fmt: skip


def groups_table(sizes: list[GroupSize], minority: str | None) -> Table:
    """The groups `sizes` for the terminal, with the one named `minority` marked."""
    table = Table("", "group", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("size", justify="right")
    has_history = sizes[0].history_share is not None
    if has_history:
        table.add_column("share of history", justify="right")
    for side in dict.fromkeys(size.side for size in sizes):
        groups = [size for size in sizes if size.side == side]
        marked = minority if side == "items" else None
        if len(groups) > _MOST_SHOWN:
            table.caption = f"The largest groups; results.json lists all {len(groups):,}."
            groups = sorted(groups, key=lambda size: (size.group != marked, -size.size))[:_MOST_SHOWN]
        for size in groups:
            name = f"{size.group} (minority)" if size.group == marked else size.group
            shares = [f"{size.history_share:.1%}"] if has_history else []
            table.add_row("items" if side == "items" else f"users, {side}", name, f"{size.size:,}", *shares)
    return table


def notes_on(study: Study, split: Split) -> list[str]:
    """What the user should know of how `study` treats the items, the methods and the users of `split`."""
    groups, policy, notes = study.item_groups, study.policy, []
    if UNLABELLED in groups.names:
        notes.append(f"Items without a label form the group {UNLABELLED}: {groups.sizes[-1]:,}.")
        if policy.target is not None and policy.target.divides:
            notes[-1] += (
                f" Unless the target names it, it keeps its {groups.catalogue_shares[-1]:.1%} share of the "
                "catalogue, and the other groups divide the rest."
            )
    deaf = [name for name in study.fair.rerankers if name != "none" and not rerankers[name].takes_rules]
    if policy.rules and deaf:
        notes.append(f"These do not aim at fair.rules, and are only judged by them: {', '.join(deaf)}.")
    fitted = [name for name in study.fair.rescorers if rescorers[name].needs_validation]
    fitted += [name for name in study.fair.rerankers if rerankers[name].validation != "unused"]
    if fitted and study.fair.block.report_on == "valid":
        notes.append(f"Fitted on the split that is measured, so a little flattered: {', '.join(fitted)}.")
    cold = np.count_nonzero(
        np.diff(study.known.history.indptr)[split.users[: len(split.users) - split.n_unscored]] == 0
    )
    if cold and study.known.counts.nnz:
        notes.append(f"{cold:,} lists are for users with no history, and are left out of C_KL.")
    return notes
