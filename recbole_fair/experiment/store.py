"""The output folder. Each run has a folder of its own, and trained models are shared between runs."""

import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from rich.console import Console

from recbole_fair.errors import InputError
from recbole_fair.files.writing import ledger
from recbole_fair.pipeline.recording import RESULTS
from recbole_fair.report import write_report
from recbole_fair.report.formats.figure_files import FOLDER
from recbole_fair.results import Results

logger = logging.getLogger("recbole_fair")

# Figures for a paper take seconds: little beside a training, but more than an audit or a comparison.
DRAWN_KINDS = {"run"}


@dataclass(frozen=True)
class Store:
    """One run's place in the output folder.

    Attributes:
        root: The output folder.
        run: The run's own folder inside it, such as `runs/003`.
    """

    root: Path
    run: Path

    @classmethod
    def open(cls, root: Path) -> "Store":
        """Claim the next run in `root`. Making the folder is the claim, so two runs cannot get the same."""
        try:
            (root / "runs").mkdir(parents=True, exist_ok=True)
            taken = [int(run.name) for run in (root / "runs").iterdir() if run.name.isdecimal()]
            for number in itertools.count(max(taken, default=0) + 1):
                run = root / "runs" / f"{number:03d}"
                try:
                    run.mkdir()
                    break
                except FileExistsError:
                    continue
        except OSError as error:
            raise InputError(
                f"output: cannot write to {root} ({error.strerror}). Choose another folder."
            ) from None
        return cls(root, run)

    @property
    def models(self) -> Path:
        """The folder of the checkpoints."""
        return self.root / "models"

    @property
    def plans(self) -> Path:
        """The folder that records whom training methods paired, and what was borrowed."""
        return self.root / "plans"

    def relative(self, path: Path) -> str:
        """`path` as the run's own results file refers to it."""
        return Path(os.path.relpath(path.resolve(), self.run.resolve())).as_posix()

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Wait until no other run in this folder holds the lock `name`, and hold it."""
        with FileLock(self.root / ".locks" / f"{name}.lock"):
            yield

    def publish(self, results: Results, console: Console) -> Results:
        """Store the finished `results` with their report, and print the summary to `console`.

        Copies go to the top of the output folder, and earlier runs keep their files. Returns the results
        with their paths relative to that top.
        """
        results.save(self.run / RESULTS)
        here = self.run.relative_to(self.root)
        shown = results.with_paths(lambda path: Path(os.path.normpath(here / path)).as_posix())
        written = write_report(self.run / RESULTS, console, figures=results.kind in DRAWN_KINDS)
        files = {file.relative_to(self.run).as_posix(): file.read_bytes() for file in written}
        with self.lock(RESULTS):
            ledger.remove_recorded(self.root / FOLDER)
            self._show({RESULTS: shown.model_dump_json(indent=1).encode(), **files})
        return shown.found_in(self.root.absolute())

    def _show(self, files: dict[str, bytes]) -> None:
        """Replace the files at the top. One that no run wrote has no other copy, and is kept."""
        for path in ledger.users_files(self.root, files):
            kept = shutil.copy2(path, self.run / f"replaced-{path.name}")
            logger.warning("%s was not from an earlier run. It is now %s.", path, kept)
        ledger.write_recorded(self.root, files)
