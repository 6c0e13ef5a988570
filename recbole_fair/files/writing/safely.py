"""Writes that leave either the old file or the new one, and temporary folders that clean up."""

import os
import shutil
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it there if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


class ScratchFolder:
    """It is deleted with the last reference to it. A pickle holds the files themselves."""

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
