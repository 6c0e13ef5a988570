"""Puts the page of one run together."""

from collections.abc import Sequence
from dataclasses import replace

from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Chapter, Document, Section
from recbole_fair.report.figure import Figure
from recbole_fair.report.findings import findings, in_one_line
from recbole_fair.report.sections import SECTIONS
from recbole_fair.report.sections.protocol import appendix
from recbole_fair.results import Results


def outline(results: Results, analyses: Sequence[Analysis], warnings: Sequence[str]) -> Document:
    """The page of `results`: the `warnings`, a chapter for each of `analyses`, and the protocol."""
    blocks = [analysis.block for analysis in analyses]
    subjects = list(dict.fromkeys(block.subject for block in blocks))
    if len(subjects) > 1:
        models = ", ".join(dict.fromkeys(block.model for block in blocks))
        datasets = ", ".join(dict.fromkeys(block.dataset for block in blocks))
        subjects = [f"{models} on {datasets}"]
    title = subjects[0] if subjects else "No results"
    return Document(
        title, _protocol(blocks), warnings, list(map(_chapter, analyses)), appendix(results, blocks)
    )


def _protocol(blocks: Sequence[ResultBlock]) -> str:
    """How the lists were judged, if that is the same for all `blocks`."""
    if len({block.protocol for block in blocks}) != 1:
        return ""
    block, results = blocks[0], blocks[0].results
    if results.log:
        return f"{results.log.whole.lists:,} lists as they were served, down to rank {results.k}."
    if block.kind == "compare":
        return f"Lists of {results.k} {names.items_noun(block)}, chosen from {block.protocol}."
    return f"{names.capitalised(block.protocol)}."


def _chapter(analysis: Analysis) -> Chapter:
    """The sections that bear the answer out come first, and give their first figure to the opening."""
    found = findings(analysis)
    by_anchor = {one.anchor: one for one in (section(analysis) for section in SECTIONS)}
    sections = [by_anchor[anchor] for anchor in dict.fromkeys([*found.topics, *by_anchor])]
    figure = next((item for one in sections for item in one.items if isinstance(item, Figure)), None)
    sections = [replace(one, items=[item for item in one.items if item is not figure]) for one in sections]
    further = Section("findings", "Further findings", found.further, folded=True)
    in_order = sorted([further, *sections], key=lambda one: one.folded)
    return Chapter(
        names.title(analysis.block), found.answer, figure, in_order, in_one_line(analysis, found.answer)
    )
