"""Puts the page of one run together."""

from collections.abc import Sequence

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.document import Chapter, Document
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
    return Document(title, "", warnings, list(map(_chapter, analyses)), appendix(results, blocks))


def _chapter(analysis: Analysis) -> Chapter:
    sections = [section(analysis) for section in SECTIONS]
    return Chapter(analysis.block.title, findings(analysis.comparison), None, sections)
