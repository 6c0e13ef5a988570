"""The outline of a page: chapters of sections, which hold text, tables and figures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from recbole_fair.report.figure import Figure
from recbole_fair.report.table import TextTable


@dataclass(frozen=True)
class Folded:
    """What is rarely wanted, and is shown on a click.

    Attributes:
        summary: The words to click on.
        items: What is then shown. With none, the fold is left out.
        printed: Whether it is unfolded on paper. Very long listings are not.
    """

    summary: str
    items: Sequence["Item"]
    printed: bool = True


@dataclass(frozen=True)
class Listing:
    """`text` whose lines and spaces are kept, such as YAML."""

    text: str


@dataclass(frozen=True)
class Note:
    """`text` in small type, such as the legend of the tables above it."""

    text: str


# Words that an answer cannot do without, and what the page says of them below it.
_TERMS = {
    "exposure": "Exposure is a share of the lists' attention, in which a higher rank counts for more.",
    "the noise": "A difference is within the noise if chance could explain it. It may still be real.",
}

Item = str | Note | TextTable | Figure | Folded | Listing  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    """One topic of a page.

    Attributes:
        anchor: What a link to it ends in.
        title: Its heading.
        items: What it shows. With none, the section is left out.
        lead: A sentence or two that introduce the items.
        folded: Whether it is shown only on a click.
    """

    anchor: str
    title: str
    items: Sequence[Item]
    lead: str = ""
    folded: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing to show, not even in a fold."""
        return all(isinstance(item, Folded) and not item.items for item in self.items)


@dataclass(frozen=True)
class Chapter:
    """All that a page says of one comparison.

    Attributes:
        title: What is compared. It is shown if the page has several chapters.
        answer: What was found, in a few sentences, the chief one first.
        figure: The figure that stands beside the answer.
        sections: The detail.
        gist: The answer in one line. It is shown if the page has several chapters.
    """

    title: str
    answer: Sequence[str]
    figure: Figure | None
    sections: Sequence[Section]
    gist: str

    @property
    def terms(self) -> str:
        """What the answer's technical words mean."""
        return " ".join(meaning for term, meaning in _TERMS.items() if term in " ".join(self.answer))

    @property
    def figures(self) -> list[Figure]:
        """Every figure of the chapter, from the top."""
        opening = [self.figure] if self.figure else []
        return [*opening, *_figures_in(item for section in self.sections for item in section.items)]


@dataclass(frozen=True)
class Document:
    """A whole page.

    Attributes:
        title: Its heading.
        subtitle: A line below that.
        warnings: What the reader must know before anything else.
        chapters: One for each comparison.
        appendix: Sections that hold for all chapters.
    """

    title: str
    subtitle: str
    warnings: Sequence[str]
    chapters: Sequence[Chapter]
    appendix: Sequence[Section] = ()

    @property
    def figures(self) -> list[Figure]:
        """Every figure of the page, from the top."""
        return [figure for chapter in self.chapters for figure in chapter.figures]


def _figures_in(items: Iterable[Item]) -> Iterator[Figure]:
    for item in items:
        if isinstance(item, Figure):
            yield item
        elif isinstance(item, Folded):
            yield from _figures_in(item.items)
