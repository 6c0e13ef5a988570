"""What a run shows and logs. Only rank 0 does either."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

logger = logging.getLogger("recbole_fair")

Update = Callable[..., None]


class LenientStream:
    """An output stream that drops what is written after its reader has gone, as with `| head`.

    A run's files matter more than its printed lines, so a closed pipe must not stop the run.

    Args:
        stream: `sys.stdout` or `sys.stderr`.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._surviving_a_closed_pipe():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving_a_closed_pipe():
            self._stream.flush()

    @contextmanager
    def _surviving_a_closed_pipe(self) -> Iterator[None]:
        """If the reader has gone, send all further output nowhere, so that the run goes on."""
        try:
            yield
        except BrokenPipeError:
            # Python flushes the stream once more at exit, and would then end with status 120.
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def plain_console(quiet: bool = False) -> Console:
    """Users' text is never read as markup, and a stream that lacks a character, as cp1252 may, shows `?`."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="replace")
    stream: Any = sys.stdout and LenientStream(sys.stdout)
    return Console(file=stream, quiet=quiet, markup=False, emoji=False, highlight=False)


class Display:
    """What a run shows in the terminal.

    Args:
        quiet: show nothing.
        animate: show the progress of long steps.
    """

    def __init__(self, quiet: bool, animate: bool) -> None:
        self.console = plain_console(quiet)
        self.animate = animate

    def say(self, message: str) -> None:
        """Print `message` and log it."""
        logger.info(message)
        self.console.print(message, soft_wrap=True)

    @contextmanager
    def step(self, title: str) -> Iterator[Update]:
        """Show that a long step is running. The callable takes `completed`, `total` and `status`."""
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=15),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
        )
        live = self.animate and self.console.is_terminal
        with Progress(
            *columns, console=self.console, transient=True, disable=not live, refresh_per_second=4
        ) as bar:
            task = bar.add_task(title, total=None, status="")
            last_line = bar.get_time()

            def update(completed: int, total: int | None = None, status: str = "") -> None:
                nonlocal last_line
                bar.update(task, completed=completed, total=total, status=status)
                if self.animate and not live and bar.get_time() - last_line > 30:
                    last_line = bar.get_time()
                    self.console.print(f"{title}: {status or f'{completed:,} of {total:,}'}", soft_wrap=True)

            yield update

    @contextmanager
    def logging_to(self, path: Path, level: str) -> Iterator[None]:
        """Send RecBole's log and ours to `path`, and warnings to the terminal as well."""
        root = logging.getLogger()
        to_file = logging.FileHandler(path, encoding="utf-8")
        to_file.setFormatter(_Plain("%(asctime)s %(levelname)s %(message)s"))
        to_terminal = _ToConsole(self.console)
        earlier_level = root.level
        root.setLevel(level.upper())
        root.addHandler(to_file)
        root.addHandler(to_terminal)
        try:
            yield
        finally:
            root.removeHandler(to_file)
            root.removeHandler(to_terminal)
            root.setLevel(earlier_level)
            to_file.close()


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return Text.from_ansi(super().format(record)).plain


class _ToConsole(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.WARNING)
        self.console = console
        self.setFormatter(_Plain("Warning: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(self.format(record), soft_wrap=True)
