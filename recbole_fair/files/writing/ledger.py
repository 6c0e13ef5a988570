"""Tells the files that we put at the top of an output folder from the user's own, by their content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from recbole_fair.files.writing.safely import write_text

LEDGER = Path("runs", ".shown")


def record(root: Path, contents: Iterable[bytes]) -> None:
    write_text(root / LEDGER, "\n".join(_recorded(root) | set(map(_digest, contents))))


def unrecorded(root: Path, names: Iterable[str]) -> list[Path]:
    """Those of these files that exist and are not ours."""
    ours, files = _recorded(root), (root / name for name in names)
    return [file for file in files if file.exists() and _digest(file.read_bytes()) not in ours]


def _recorded(root: Path) -> set[str]:
    return set((root / LEDGER).read_text().split()) if (root / LEDGER).exists() else set()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
