"""Puts the page of one run together."""

from collections.abc import Sequence
from dataclasses import replace

from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Chapter, Document, Section
from recbole_fair.report.figure import Figure
from recbole_fair.report.findings import findings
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
    protocols = {block.protocol for block in blocks}
    return f"{names.capitalised(protocols.pop())}." if len(protocols) == 1 else ""


def _chapter(analysis: Analysis) -> Chapter:
    """The section that bears the answer out comes first, and gives its first figure to the opening."""
    found = findings(analysis)
    sections = sorted((section(analysis) for section in SECTIONS), key=lambda one: one.anchor != found.topic)
    figure = next((item for one in sections for item in one.items if isinstance(item, Figure)), None)
    sections = [replace(one, items=[item for item in one.items if item is not figure]) for one in sections]
    further = Section("findings", "Further findings", found.further, folded=True)
    in_order = sorted([further, *sections], key=lambda one: one.folded)
    return Chapter(names.title(analysis.block), found.answer, figure, in_order)
