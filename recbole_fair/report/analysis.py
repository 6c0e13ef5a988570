"""All that is worked out for a report, before any of it is put into words, tables or figures."""

from dataclasses import dataclass
from pathlib import Path

from recbole_fair.report.blocks import ResultBlock, first_of_each_model, gather
from recbole_fair.report.comparison import Comparison, compare
from recbole_fair.report.equal_fairness import EqualFairness
from recbole_fair.report.frontier import Frontier
from recbole_fair.report.shares import main_shares, rule_shares
from recbole_fair.results import Results


@dataclass(frozen=True, eq=False)
class Analysis:
    """What is known of one block. Every section of the report is a function of this.

    Attributes:
        comparison: The block's means, intervals and tests.
        has_curves: Whether this is its model's first block, under which the curves were measured.
        frontier: Accuracy against fairness, if that was measured.
        equal_fairness: The methods at equal fairness, if the frontier allows that.
    """

    comparison: Comparison
    has_curves: bool
    frontier: Frontier | None
    equal_fairness: EqualFairness | None

    @property
    def block(self) -> ResultBlock:
        """The methods that are compared."""
        return self.comparison.block


def analyse(results: Results, folder: Path) -> list[Analysis]:
    """An analysis for each block of `results`, whose paths start at `folder`.

    Rows that have no per-user file, as those of `rerank` do not, get their means but no tests.
    """
    blocks, found = gather(results), []
    first = first_of_each_model(blocks)
    for block in blocks:
        if all(row.per_user for row in block.rows):
            comparison = compare(block, folder)
        else:
            comparison = Comparison(block, [], main_shares(block), rule_shares(block, folder))
        frontier = Frontier.of(block) if block in first else None
        levels = EqualFairness.of(frontier, folder) if frontier else None
        found.append(Analysis(comparison, block in first, frontier, levels))
    return found
