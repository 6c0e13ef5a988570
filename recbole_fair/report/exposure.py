"""Each group's exposure beside its target, as text."""

from recbole_fair.report.blocks import Block, off_target
from recbole_fair.report.cells import UNDEFINED, percent
from recbole_fair.report.findings import wanted

MOST_GROUPS = 50


def exposure_table(block: Block) -> list[list[str]]:
    """A header and a line per group, for the base model's lists. Empty for two groups, where E_m tells all.

    The groups that start furthest from their target come first.
    """
    base = block.base
    if base is None or len(base.exposure) <= 2:
        return []
    entries = [base, *(e for e in block.entries if e is not base and e.aims and e.shares_model_with(base))]
    shares = sorted(base.exposure.values(), key=off_target, reverse=True)
    lines = [
        [share.group, wanted(share)]
        + [
            percent(e.exposure[share.group].exposure) if share.group in e.exposure else UNDEFINED
            for e in entries
        ]
        for share in shares[:MOST_GROUPS]
    ]
    title = "Group" if len(shares) <= MOST_GROUPS else f"Group ({MOST_GROUPS} of {len(shares):,})"
    return [[title, "Target", *(entry.name for entry in entries)], *lines]
