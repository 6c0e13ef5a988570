"""What a run says about its groups and its data before it starts."""

import numpy as np

from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.results import GroupSize

_MOST_SHOWN = 4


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


def groups_in_words(sizes: list[GroupSize], focus: str, minority: str | None) -> list[str]:
    """A line for each grouping in `sizes`, with its largest groups and the names that settings use for them.

    `focus` says what the item group of that name holds, and `minority` names an item group to list always.
    """
    lines = []
    for side in dict.fromkeys(size.side for size in sizes):
        groups = [size for size in sizes if size.side == side]
        marked = minority if side == "items" else None
        if len(groups) > _MOST_SHOWN:
            groups.sort(key=lambda size: (size.group != marked, -size.size))
        told = [_group_in_words(size, focus) for size in groups[:_MOST_SHOWN]]
        if len(groups) > len(told):
            told.append(f"{len(groups) - len(told):,} more")
        users = "Users" if side.startswith("top ") else f"Users by {side}"
        lines.append(f"{'Items' if side == 'items' else users}: {'; '.join(told)}.")
    return lines


def _group_in_words(size: GroupSize, focus: str) -> str:
    """Such as "2,626 in 'Makeup' with 20.9% of the history". A name that we gave the group is explained."""
    meanings = {}
    if size.side == "items" and focus:
        meanings = {FOCUS: focus, OTHER: "the rest"}
    elif size.side.startswith("top "):
        meanings = {"advantaged": f"the most active {size.side.removeprefix('top ')}"}
        meanings["disadvantaged"] = "the rest"
    group = f"{size.size:,} in '{size.group}'"
    if size.group in meanings:
        group = f"{meanings[size.group]} ({group})"
    return group if size.history_share is None else f"{group} with {size.history_share:.1%} of the history"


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
