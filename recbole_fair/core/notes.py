"""What a run tells its user beside the figures."""

from collections.abc import Iterable, Iterator


class Notes:
    """The sentences that a run has to say about one data set, each once, in the order in which they arose.

    Whoever opens the data set makes one, and hands it to the readers and to the `Study`. Those only add to
    it, and nothing is decided by what it holds. The `Recorder` prints the notes and stores them.

    Args:
        notes: The first sentences, if there are any.
    """

    def __init__(self, notes: Iterable[str] = ()) -> None:
        self._notes = dict.fromkeys(notes)

    def add(self, note: str) -> None:
        """Keep the sentence `note`, unless it has been said."""
        self._notes[note] = None

    def extend(self, notes: Iterable[str]) -> None:
        """Keep each of the sentences `notes` that has not been said."""
        self._notes.update(dict.fromkeys(notes))

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)
