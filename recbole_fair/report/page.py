"""report.html: one file that holds its own script, styles and data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from recbole_fair.report import cells, figures
from recbole_fair.report.blocks import ORACLE_MARK, method_label
from recbole_fair.report.columns import headline, panels
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.cost import CostCurve
from recbole_fair.report.exposure import exposure_table
from recbole_fair.report.findings import findings
from recbole_fair.report.plots import Figure
from recbole_fair.results import Results

LONGEST_LIST = 12  # a longer list of details, such as a price for each of 1,000 groups, is cut


@dataclass(frozen=True)
class Part:
    """What one comparison contributes to a section."""

    title: str
    figures: list[Figure]
    table: list[list[str]] = field(default_factory=list)


def as_html(results: Results, comparisons: list[Comparison], warnings: list[str]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {"lines": cells.lines, "legend": cells.legend, "findings": findings}
    environment.globals |= {"headline": headline, "panels": panels, "method_label": method_label}
    environment.filters |= {"number": cells.number, "yaml": _yaml, "options": _options}

    def parts(draw: Callable[[Comparison], list[Figure]]) -> list[Part]:
        return [Part(comparison.block.title, draw(comparison)) for comparison in comparisons]

    by_model = {(c.block.model, c.block.dataset): c.block for c in reversed(comparisons)}
    curves = [CostCurve.of(block, results.cost_curve) for block in reversed(by_model.values())]
    return environment.get_template("report.html.j2").render(
        results=results,
        comparisons=comparisons,
        warnings=warnings,
        oracle_mark=ORACLE_MARK,
        exposure=[Part(c.block.title, figures.exposure(c), exposure_table(c.block)) for c in comparisons],
        cost=[Part(f"{c.block.model} on {c.block.dataset}", c.figures(), c.table()) for c in curves],
        calibration=parts(figures.kl_distribution),
        activity=parts(figures.activity),
        training=parts(figures.training),
        plotly=get_plotlyjs(),
    )


def _yaml(settings: Any) -> str:
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False, default_flow_style=None, width=100)


def _options(value: Any) -> str:
    """Options or details on one line."""
    if isinstance(value, dict | list):
        shown = (
            [f"{key}={_nested(item)}" for key, item in value.items()]
            if isinstance(value, dict)
            else [_nested(item) for item in value]
        )
        return ", ".join(shown)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _nested(value: Any) -> str:
    if not isinstance(value, dict | list):
        return _options(value)
    return f"[{_options(value)}]" if len(value) <= LONGEST_LIST else f"[{len(value)} values in results.json]"
