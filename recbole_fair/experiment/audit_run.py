"""An audit: a run on the lists that were served, which are held in memory or, if they are many, streamed."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.experiment.table_run import TableRun
from recbole_fair.files.systems.served import AS_SERVED, open_served, read_served
from recbole_fair.files.systems.spark_log import first_rows, is_spark_frame
from recbole_fair.files.systems.streamed_log import StreamedLog
from recbole_fair.measures.metric import columns_for, metrics
from recbole_fair.pipeline.assessment import Assessment
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.recording import Recorder
from recbole_fair.pipeline.streamed_rows import adds_up, record_streamed, stand_in_split
from recbole_fair.pipeline.study import Study, make_studies
from recbole_fair.pipeline.system import Split
from recbole_fair.pipeline.tallying import TalliedLog
from recbole_fair.results import Results
from recbole_fair.settings.reading import ServedOptions

STREAMED_ABOVE = 10_000_000  # rows, which take about 1 GB in memory


class AuditRun(TableRun):
    """One audit. The arguments are those of `TableRun`, and the lists may also be a Spark DataFrame."""

    def __init__(self, tables: Mapping[str, Any], reading: ServedOptions, gathered: dict[str, Any]) -> None:
        self._stream, self._frame = reading.stream, None
        if is_spark_frame(tables["lists"]):
            if reading.stream is False:
                raise InputError(
                    "A Spark DataFrame is always streamed. Leave out stream=False, or collect it."
                )
            self._stream, self._frame = True, tables["lists"]
            tables = {**tables, "lists": first_rows(self._frame)}
        super().__init__(tables, reading, gathered)
        self._layout, self._reader = open_served(self.inputs, self.settings.fair, self.notes)

    def _prepare(self, display: Display) -> tuple[Results, Callable[[Path], object]]:
        return self._prepare_streamed(display) if self._streams() else super()._prepare(display)

    def _read(self) -> tuple[UsersAndItems, Split, None, int]:
        known, split, k = read_served(self.inputs, self._layout, self._reader, self.settings.topk, self.notes)
        return known, split, None, k

    def _record(
        self, results: Results, assessments: list[Assessment], folder: Path, display: Display
    ) -> None:
        """Add the rows, and then what the log's tallies say of its slices and clicks."""
        studies, prepared = [one.study for one in assessments], assessments[0].rescored[0].prepared
        with ThreadPoolExecutor(1) as worker:
            counting = worker.submit(TalliedLog.of, studies, prepared)
            super()._record(results, assessments, folder, display)
        counting.result().record(results, folder, self.inputs.by, self.inputs.where)

    def _prepare_streamed(self, display: Display) -> tuple[Results, Callable[[Path], object]]:
        """`_prepare` for a log of which only tallies are kept."""
        inputs, settings = self.inputs, self.settings

        def studies_of(known: UsersAndItems, notes: Notes, topk: list[int]) -> list[Study]:
            studies = make_studies(known, notes, settings.fair, topk, settings.keys.metrics or None)
            studies[0].check_auditable()
            return studies

        k = max(settings.topk, default=None)
        stream = StreamedLog(inputs, self._layout, self._reader, k, studies_of, self._frame)
        with display.step(f"Streaming {inputs.main.path}"):
            studies, log = stream.count(self.notes)
        system = self._system(stand_in_split(studies[0], log, AS_SERVED))
        results = self._empty_results(system, list(studies[0].topk))

        def record(folder: Path) -> None:
            record_streamed(Recorder(results, folder, display), studies, system, log)
            log.record(results, folder, inputs.by, inputs.where)

        return results, record

    def _streams(self) -> bool:
        """Whether to stream the log: when told to, or when it is large and nothing needs its lists."""
        need = self._need_of_lists()
        if self._stream is not None:
            if self._stream and need:
                raise InputError(
                    f"A log that is streamed keeps no lists, and {need} needs them. Leave it out."
                )
            return self._stream
        # A history gives C_KL by default, which is worth the memory for as long as the limit allows.
        fault = self._layout.table.size_fault(None if need or self.inputs.history else STREAMED_ABOVE)
        if fault and need:
            raise InputError(f"{fault} Without {need} it is streamed, and has no limit.")
        return bool(fault)

    def _need_of_lists(self) -> str:
        """In words, what was asked for that tallies cannot give. Empty if there is nothing."""
        if self.inputs.held_out:
            return option("held_out")
        if len(self.settings.topk) > 1:
            return f"a second value of {option('k')}"
        for column in columns_for([*self.settings.keys.metrics, *self.settings.fair.block.table], metrics):
            if not adds_up(column.metric):
                return f"the metric {column.metric.label}"
        return ""
