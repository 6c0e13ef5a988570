"""Writing and reading the JSON files of serving, each of which states its format."""

import json
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text


def write_json(path: str | PathLike[str], version: int, fields: Mapping[str, Any]) -> None:
    """Write `fields` as format `version`, one to a line, since some hold a number for every item."""
    content = {"format": version, **fields}
    lines = (f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in content.items())
    write_text(Path(path), "{\n" + ",\n".join(lines) + "\n}\n")


def read_json(
    path: str | PathLike[str], names: Collection[str], newest: int, what: str, writer: str
) -> tuple[int, dict[str, Any]]:
    """The format and the fields of a file that should hold `what`: some of `names`, written by `writer`."""
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the {what} in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give a file from {writer}.") from None
    if not isinstance(content, dict) or "format" not in content or content.keys().isdisjoint(names):
        raise InputError(f"{path} holds no {what}. Give a file from {writer}.")
    version = content.pop("format")
    if version not in range(1, newest + 1):
        raise InputError(f"{path} has format {version!r}, but this version reads up to {newest}. Upgrade it.")
    return version, content
