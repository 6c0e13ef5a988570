"""Tells the files that we wrote from the user's own, and from those that the user has changed since.

Each folder that we write to has a ledger, with a line for each file: the hash of its content, and its name.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from recbole_fair.files.writing.safely import replacing, write_text

LEDGER = ".written"
_LEDGER_OF_0_2 = Path("runs", ".shown")  # output folders of release 0.2.0 list bare hashes there


def write_recorded(root: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, which are contents by their paths from `root`, and record them as ours."""
    entries: dict[Path, set[str]] = defaultdict(set)
    for name, content in files.items():
        entries[(root / name).parent].add(_entry(root / name, content))
    # Recorded first, so that a run which is killed halfway leaves no file that looks like the user's.
    for folder, added in entries.items():
        write_text(folder / LEDGER, "\n".join(sorted(_lines(folder / LEDGER) | added)))
    for name, content in files.items():
        with replacing(root / name) as partial:
            partial.write_bytes(content)


def users_files(root: Path, files: Mapping[str, bytes]) -> list[Path]:
    """The user's own files whose content would be lost by `write_recorded(root, files)`."""
    paths = [root / name for name in files]
    ours = _lines(root / _LEDGER_OF_0_2)
    recorded = {folder: _lines(folder / LEDGER) for folder in {path.parent for path in paths}}
    found = []
    for path, new_content in zip(paths, files.values(), strict=True):
        if not path.is_file():
            continue
        content = path.read_bytes()
        is_ours = _entry(path, content) in recorded[path.parent] or _digest(content) in ours
        if not is_ours and content != new_content:
            found.append(path)
    return found


def remove_recorded(folder: Path) -> None:
    """Remove our files from `folder`. What the user has changed or added stays."""
    recorded = _lines(folder / LEDGER)
    if not recorded:
        return
    for path in folder.iterdir():
        if path.is_file() and _entry(path, path.read_bytes()) in recorded:
            path.unlink()
    (folder / LEDGER).unlink()


def _lines(ledger: Path) -> set[str]:
    return set(ledger.read_text(encoding="utf-8").splitlines()) if ledger.is_file() else set()


def _entry(path: Path, content: bytes) -> str:
    return f"{_digest(content)} {path.name}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
