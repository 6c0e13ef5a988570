"""What the training methods logged in each epoch, apart from the model's own loss."""

import numpy as np

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Section
from recbole_fair.report.figure import Axis, Figure, Series
from recbole_fair.report.sections.series import look_of, series_name

# By the key in `Row.curves`: a title and a caption.
CURVES = {
    "inter_loss": ("Inter loss", "The squared distance of disadvantaged users from their centres."),
    "advantaged_weight": (
        "Weight of advantaged users",
        "The weight that the loss gives the advantaged users.",
    ),
}


def section(analysis: Analysis) -> Section:
    """A figure for each of `CURVES` that some method logged."""
    block, figures = analysis.block, []
    for key, (title, caption) in CURVES.items():
        if lines := _lines(block, key):
            per_seed = " There is one line for each seed." if len(block.seeds) > 1 else ""
            y = Axis(title, from_zero=True)
            figures.append(Figure(f"training-{key}", title, caption + per_seed, Axis("Epoch"), y, lines))
    return Section("training", "Training", figures, folded=True)


def _lines(block: ResultBlock, key: str) -> list[Series]:
    """One for each trained model, however many rows were made from it."""
    lines: dict[str, Series] = {}
    for entry in block.entries:
        for row in entry.rows.values():
            if row.curves.get(key) and row.checkpoint not in lines:
                values = np.array(row.curves[key], dtype=float)
                epochs, notes = np.arange(1, len(values) + 1), [f"seed {row.seed}"] * len(values)
                look = look_of(block, entry)
                lines[row.checkpoint] = Series(
                    series_name(block, entry), epochs, values, look=look, notes=notes
                )
    return list(lines.values())
