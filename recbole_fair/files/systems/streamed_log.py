"""A log of any size, counted in bounded memory.

Three things are known only once all rows have been seen: the rank at the top, whether each list is one row,
and which items the catalogue lacks. They are guessed from the first rows, and if the pass then proves a guess
wrong, it is made again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import CLICK
from recbole_fair.files.systems.contradictions import say_request_column
from recbole_fair.files.systems.id_index import IdIndex
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.log import MOST_REPEATED, say_guests, say_kept
from recbole_fair.files.systems.log_layout import LogLayout
from recbole_fair.files.systems.log_scan import LogScanner, ScannedLog
from recbole_fair.files.systems.ranks import counts_rows_alone, top_rank
from recbole_fair.files.systems.reader import UsersAndItemsReader
from recbole_fair.files.systems.request_columns import nothing_matches, say_unseen
from recbole_fair.files.systems.served import say_beyond
from recbole_fair.files.systems.spark_log import scan_frame
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.tallying import TalliedLog, plan_for
from recbole_fair.reranking.problem import MAX_K

MakeStudies = Callable[[UsersAndItems, Notes, list[int]], list[Study]]


@dataclass(frozen=True)
class _PassAssumptions:
    """What a pass assumes. The fields are named as in `LogScanner`, `TallyPlan` and `ScannedLog`."""

    first_rank: int | str
    per_row: bool
    unknown: frozenset[str] = frozenset()
    is_scattered: bool = False


class StreamedLog:
    """Counts a log without holding it.

    Args:
        inputs: The tables, and what they mean.
        layout: How the log is read.
        reader: Reads the tables beside it.
        k: How many ranks count, or None for all.
        make_studies: Gives the studies, from the users and items, a collector of notes, and the cut-offs.
        frame: The log, if it is a Spark DataFrame. `inputs.main` then holds its first rows.
    """

    def __init__(
        self,
        inputs: Inputs,
        layout: LogLayout,
        reader: UsersAndItemsReader,
        k: int | None,
        make_studies: MakeStudies,
        frame: Any = None,
    ) -> None:
        self._inputs, self._layout, self._reader, self._frame = inputs, layout, reader, frame
        self._k, self._make_studies, self._path = k, make_studies, inputs.main.path
        self._studies: list[Study] = []
        self._unknown: frozenset[str] = frozenset()  # the ids beside the catalogue's that `_studies` know

    def count(self, notes: Notes) -> tuple[list[Study], TalliedLog]:
        """Read the log. Returns its studies and its tallies. `notes` takes what the user should know."""
        layout, given = self._layout, self._inputs
        first_rank, is_by_row = layout.first_rank(given), not layout.keys and not layout.table.nested
        per_row = given.exposure_per == "row" if given.exposure_per else is_by_row
        guess = _PassAssumptions(1 if first_rank is None else first_rank, per_row)

        scanner = self._scanner(guess, None)
        scan = scanner.scan(islice(layout.table.batches(as_stored=True), 1))
        if first_rank is None:
            guess = replace(guess, first_rank=scan.shapes.lowest)
        guess = replace(guess, unknown=frozenset(scan.unknown), is_scattered=scan.is_scattered)
        while True:
            scanner = self._scanner(guess, scan)
            scan, found_notes = self._scan(scanner, guess), Notes()
            found = self._checked(guess, scan, found_notes)
            if found == guess:
                break
            guess = found

        notes.extend([*found_notes, *layout.table.source.notes, *self._notes_on(scan)])
        notes.extend(self._studies[0].notes)
        k = self._k or scan.shapes.highest + 1 - (1 if guess.first_rank == 1 else 0)
        studies = [replace(study.cut_to(k), notes=notes) for study in self._studies]
        plan = replace(scanner.plan, weights=scanner.plan.weights[:k])
        has_clicks = CLICK in layout.table.columns
        return studies, TalliedLog(plan, scan.tallies, studies[0].known.item_ids, has_clicks, streamed=True)

    def _scanner(self, guess: _PassAssumptions, earlier: ScannedLog | None) -> LogScanner:
        """The scanner for `guess`. The `earlier` pass says which items were shown, to check their ids."""
        reader, layout = self._reader, self._layout
        if earlier is None or guess.unknown != self._unknown:
            shown = pa.array(sorted(guess.unknown), pa.string())
            if earlier is not None:
                items = self._studies[0].known.item_ids.filter(earlier.tallies.shown > 0)
                shown = pa.concat_arrays([shown, items]).unique()
            reader.notes, self._unknown = Notes(), guess.unknown
            known = reader.read_beside_stream(shown, trec_ties=layout.table.header.trec)
            self._studies = self._make_studies(known, reader.notes, [self._k or MAX_K])
        study = self._studies[0]
        padding = [reader.padding, pa.array([""] if layout.table.nested else [], pa.string())]
        traffic = None
        if study.traffic is not None:
            traffic = np.full(len(study.traffic), np.nan)
            traffic[reader.listed_users] = study.traffic[reader.listed_users]
        return LogScanner(
            layout,
            plan_for(self._studies, layout.segments, per_row=guess.per_row),
            IdIndex(pa.concat_arrays([study.known.item_ids, *padding]).unique()),
            IdIndex(study.known.user_ids),
            traffic,
            guess.first_rank,
            self._inputs.first_rank,
            lowest_score_first=self._inputs.best_score == "lowest",
            has_cut_off=self._k is not None,
        )

    def _scan(self, scanner: LogScanner, guess: _PassAssumptions) -> ScannedLog:
        """One pass over all rows."""
        if self._frame is not None:
            return scan_frame(self._frame, scanner)
        try:
            return scanner.scan(self._layout.table.batches(as_stored=True), regroup=guess.is_scattered)
        except OSError as error:
            raise InputError(
                f"{self._path}: the temporary files for sorting it cannot be written ({error.strerror}). Set "
                "TMPDIR to a folder with room for them, or sort the log by request."
            ) from None

    def _checked(self, guess: _PassAssumptions, scan: ScannedLog, notes: Notes) -> _PassAssumptions:
        """What the `scan` under `guess` proves. The log is refused if it has no lists, or ambiguous ones."""
        layout, given, counts = self._layout, self._inputs, scan.counts
        if not counts["rows"]:
            raise InputError(f"{self._path} has a header and no rows.")
        if not counts["kept"]:
            raise InputError(nothing_matches(self._path, layout.where, scan.seen))
        guess = replace(guess, unknown=guess.unknown | scan.unknown)
        if scan.is_scattered and self._frame is None:
            return replace(guess, is_scattered=True)
        if layout.first_rank(given) is None:
            guess = replace(guess, first_rank=top_rank(self._path, scan.shapes, notes))
        per_row = counts_rows_alone(self._path, scan.shapes, given.exposure_per, 1, notes)
        return replace(guess, per_row=per_row)

    def _notes_on(self, scan: ScannedLog) -> Notes:
        """What the user should know of the last `scan`, unless its counts show that the log was misread."""
        layout, path, counts, notes = self._layout, self._path, scan.counts, Notes()
        if not counts["entries"]:
            raise InputError(f"{path} holds nothing but padding. Check its items.")
        if counts["repeated"] > MOST_REPEATED * counts["entries"]:
            raise InputError(f"{path}: users have the same items again and again. {say_request_column()}")
        if not scan.tallies.sums["rank exposure"].any() and counts["beyond"] < counts["entries"]:
            raise InputError("fair.traffic is 0 for every user who has a list.")
        if layout.where:
            notes.add(say_kept(path, layout, counts["kept"], counts["rows"]))
            notes.extend(say_unseen(path, layout.where, scan.seen))
        if counts["guests"]:
            notes.add(say_guests(path, counts["guests"]))
        if counts["padding"]:
            notes.add(f"{path}: entries that are padding, not items: {counts['padding']:,}.")
        if counts["beyond"]:
            notes.add(say_beyond(self._inputs, self._k or MAX_K, counts["beyond"], counts["entries"]))
        if counts["strangers"]:
            tables = " or ".join(str(one.path) for one in (self._inputs.users, self._inputs.history) if one)
            if counts["strangers"] + counts["guests"] == counts["lists"]:
                raise InputError(
                    f"No user of {path} is in {tables}. Ids are compared as text, so write them the same way."
                )
            notes.add(f"Lists whose user is not in {tables}: {counts['strangers']:,}.")
        return notes
