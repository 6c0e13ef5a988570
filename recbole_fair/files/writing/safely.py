"""Writes that leave either the old file or the new one, and temporary folders that clean up."""

import os
import shutil
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

_NO_LOCKS = (OSError, NotImplementedError)  # some network drives have none, and writing must work there too


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it there if the block succeeds.

    The writer holds a lock meanwhile, so that the next one can tell and delete what a killed process left.
    """
    from filelock import FileLock  # slow to import, and a server only reads

    path.parent.mkdir(parents=True, exist_ok=True)
    for lock_path in path.parent.glob(".????????.partial*.lock"):
        _remove_if_abandoned(lock_path)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    lock = FileLock(f"{partial}.lock")
    with suppress(*_NO_LOCKS):
        lock.acquire()
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _remove_if_abandoned(lock_path: Path) -> None:
    """Delete a partial file and its lock, unless its writer is alive and still holds the lock."""
    from filelock import FileLock, Timeout

    with suppress(Timeout, *_NO_LOCKS):
        with FileLock(lock_path, timeout=0):
            lock_path.with_suffix("").unlink(missing_ok=True)
        lock_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` in UTF-8, whole or not at all."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


class ScratchFolder:
    """A temporary folder that is deleted with the last reference to it. A pickle holds the files themselves.

    Args:
        files: The content of the files that it starts with, by their paths within it.
    """

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        self._path = mkdtemp(prefix="recbole-fair-")
        weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)
        for name, content in (files or {}).items():
            Path(self, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self, name).write_bytes(content)

    def __fspath__(self) -> str:
        return self._path

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        files = (path for path in Path(self).rglob("*") if path.is_file())
        return ScratchFolder, ({path.relative_to(self).as_posix(): path.read_bytes() for path in files},)
