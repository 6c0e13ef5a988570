"""The page's sections of figures and tables. One that has nothing to show is left out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from recbole_fair.report import figures, rules, user_side
from recbole_fair.report.blocks import ResultBlock, first_of_each_model
from recbole_fair.report.cells import why_item_by_item
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.cost import CostCurve, frontier_figure, frontier_table
from recbole_fair.report.equal_fairness import EqualFairness
from recbole_fair.report.exposure import exposure_figures, exposure_table
from recbole_fair.report.frontier import Frontier
from recbole_fair.report.level_tables import as_table
from recbole_fair.report.plots import Figure
from recbole_fair.report.words import Table

MOST_GROUPS = 10


@dataclass(frozen=True)
class Part:
    """What one block contributes to a section."""

    title: str
    items: list[Figure | Table]
    folded: list[Table] = field(default_factory=list)  # shown on a click
    download: str = ""  # a file beside the page
    block: ResultBlock | None = None  # what its figures' files are named after


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    lead: str
    parts: list[Part]


def sections(comparisons: list[Comparison], levels: list[EqualFairness]) -> list[Section]:
    models = first_of_each_model([comparison.block for comparison in comparisons])

    def drawn(draw: Callable[[Comparison], list[Figure]]) -> Iterable[Part]:
        return (Part(c.block.title, [*draw(c)], block=c.block) for c in comparisons)

    why = list(dict.fromkeys(sentence for c in comparisons for sentence in why_item_by_item(c.block)))
    found = [
        ("rules", "Rules", "A rule over many groups is judged by its worst.", map(_rules, comparisons)),
        ("exposure", "Exposure", _EXPOSURE, map(_exposure, comparisons)),
        ("cost", "What a target costs", _COST, map(_cost, models)),
        ("frontier", "Accuracy against fairness", _FRONTIER, (_frontier(m, levels) for m in models)),
        ("users", "User groups", " ".join(why), map(_users, comparisons)),
        ("activity", "User activity", _ACTIVITY, drawn(figures.activity)),
        ("calibration", "Calibration", _CALIBRATION, drawn(figures.kl_distribution)),
        ("training", "Training", "Logged apart from the model's own loss.", drawn(figures.training)),
    ]  # fmt: skip
    filled = (
        Section(anchor, title, lead, [p for p in parts if p.items]) for anchor, title, lead, parts in found
    )
    return [section for section in filled if section.parts]


_EXPOSURE = "A group's exposure is its share of the attention in all lists."
_COST = (
    "The first seed's lists, reranked to a range of shares for the minority group. Under exact shares the "
    "other groups keep their proportions, and under bounds the share is a floor and the others are free."
)
_FRONTIER = "Each method is run at several settings of its own, or asked to go only part of the way."
_ACTIVITY = "Users are binned at the 20th, 40th, 60th, 80th, 90th and 95th percentile of history length."
_CALIBRATION = (
    "C_KL is a mean. This shows whether all lists stray a little from their users' interests, or some a lot."
)


def _rules(comparison: Comparison) -> Part:
    block, main = comparison.block, comparison.exposure
    items: list[Figure | Table] = [*filter(None, [rules.rules_table(block), rules.costs_table(block)])]
    drawn = [main] if main else []
    for shares in comparison.rule_shares:
        items += exposure_figures(
            block, shares, lorenz=not any(shares.has_groups_of(other) for other in drawn)
        )
        drawn += [shares] * (shares.measure == "exposure")
    return Part(block.title, items, download="groups.csv" * bool(comparison.rule_shares), block=block)


def _exposure(comparison: Comparison) -> Part:
    block, shares = comparison.block, comparison.exposure
    if not shares:
        return Part(block.title, [])
    table = exposure_table(block, shares, MOST_GROUPS)
    items: list[Figure | Table] = [*exposure_figures(block, shares), *filter(None, [table])]
    return Part(block.title, items, download="groups.csv" * bool(table), block=block)


def _cost(block: ResultBlock) -> Part:
    curve = CostCurve.of(block)
    items: list[Figure | Table] = [*curve.figures(), curve.table()] if curve.points and curve.columns else []
    return Part(block.subject, items, block=block)


def _frontier(block: ResultBlock, levels: list[EqualFairness]) -> Part:
    frontier = Frontier.of(block)
    if not frontier:
        return Part(block.subject, [])
    tables = [as_table(table) for table in levels if table.frontier.block is block]
    items: list[Figure | Table] = [frontier_figure(frontier), *tables]
    return Part(block.subject, items, [frontier_table(frontier)], "equal_fairness.csv" * bool(tables), block)


def _users(comparison: Comparison) -> Part:
    block, leading = comparison.block, comparison.leading
    items = [
        item
        for one in leading
        for item in (user_side.gap_table(block, one), user_side.gap_figure(block, one))
    ]
    further = [user_side.gap_table(block, one) for one in comparison.breakdowns if one not in leading]
    return Part(block.title, items, further, "gaps.csv", block)
