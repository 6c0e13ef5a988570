"""The JSON files of serving: prices, and a controller's state."""

import json
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import TypeVar

from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text
from recbole_fair.registry import Options

Content = TypeVar("Content", bound=Options)


def save(path: str | PathLike[str], content: Options, version: int) -> None:
    """One line for each field, as some hold a number for every item."""
    fields = {"format": version, **content.model_dump(mode="json")}
    lines = (f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields.items())
    write_text(Path(path), "{\n" + ",\n".join(lines) + "\n}\n")


def load(
    path: str | PathLike[str], model: type[Content], versions: Collection[int], what: str, writer: str
) -> Content:
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the {what} in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give a file from {writer}.") from None
    if not isinstance(content, dict) or "format" not in content or not content.keys() & model.model_fields:
        raise InputError(f"{path} holds no {what}. Give a file from {writer}.")
    if (found := content.pop("format")) not in versions:
        raise InputError(
            f"{path} has format {found!r}, but this version reads up to {max(versions)}. Upgrade it."
        )
    try:
        return model.parse(content, what)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
