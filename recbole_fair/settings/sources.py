"""Gathers settings from YAML files, then from values that the caller gives directly."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from recbole_fair.errors import InputError, suggest
from recbole_fair.settings.values import MAX_BYTES, listed, parse_value, parse_yaml

DEFAULT_OUTPUT = "fair_output"

# Each of these states one rule, so a later source replaces it whole. A method's options are merged.
_RULES = {"item_groups", "user_groups", "target", "reference"}

# RecBole reads null as a value of its own for these keys: no sampling, every column, no such field.
_TAKE_NULL = {"train_neg_sample_args", "neg_sampling", "distribution", "group_by", "load_col"}
_TAKE_NULL |= {"normalize_all", "RATING_FIELD", "TIME_FIELD", "LABEL_FIELD"}
# For these, null is the default, and also takes back what a checkpoint was trained with.
_TAKE_NULL |= {"item_groups", "minority", "target", "rules", "traffic"}
# The top-level blocks whose inner keys have defaults. Any other may be the user's own, and stays as written.
_BLOCKS = ("fair", "eval_args", "train_neg_sample_args", "clip_grad_norm", "load_col", "unload_col")


def shipped_configs() -> dict[str, Path]:
    """The config files that are installed with the package, by name."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def read_config(name: str | Path) -> dict[str, Any]:
    """The settings in a YAML file, or in the shipped config of that name."""
    path = Path(name)
    if not path.is_file():
        shipped = shipped_configs()
        if path.stem not in shipped or path.parent.as_posix() not in (".", "configs"):
            raise InputError(
                f"config_files: there is no file '{name}', nor a shipped config of that name. "
                f"{suggest(path.stem, shipped)}"
            )
        path = shipped[path.stem]
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES:,} bytes")
        settings = parse_yaml(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = (
            "Use spaces, not tabs."
            if "'\\t'" in str(error.problem)
            else "Check the indentation, start a title or a remark with #, and quote intervals."
        )
        raise InputError(f"{path}, line {line}, is not valid YAML: {error.problem}. {hint}") from None
    except (yaml.YAMLError, InputError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    if not isinstance(settings, dict | None):
        raise InputError(f"{path} must hold `key: value` lines, with a space after each colon.")
    return settings or {}


def gather_settings(files: Sequence[str | Path], direct: Mapping[str, Any]) -> dict[str, Any]:
    """One nested dict of settings. A key that is left empty is taken out, so that it has its default.

    Args:
        files: YAML files, or the names of shipped configs. Later ones win.
        direct: Settings from flags or from Python, which win over all files. A key may be dotted, and a
            value that is text is read like a flag's.
    """
    settings: dict[str, Any] = {}
    for file in files:
        _overlay(settings, read_config(file))
    direct = {
        key: parse_value(key, value) if isinstance(value, str) else value for key, value in direct.items()
    }
    direct = {key: str(value) if isinstance(value, Path) else value for key, value in direct.items()}
    _remove_overruled(settings.get("fair"), direct)
    _overlay(settings, copy.deepcopy(direct))
    for key in ("checkpoint", "output"):
        if isinstance(settings.get(key), str) and not settings[key].strip():
            raise InputError(f"{key}: the path is empty. Give one, or remove the setting.")
    return {
        key: _without_empty_keys(value) if key in _BLOCKS else value
        for key, value in settings.items()
        if value is not None or key in _TAKE_NULL
    }


def assign(settings: dict[str, Any], path: Sequence[str], value: Any) -> None:
    """Put `value` into the nested `settings` under the keys in `path`, making any block that is missing."""
    for name in path[:-1]:
        if not isinstance(settings.get(name), dict):
            settings[name] = {}
        settings = settings[name]
    settings[path[-1]] = value


def _overlay(settings: dict[str, Any], newer: Mapping[str, Any]) -> None:
    """As in RecBole, a key replaces the earlier one; but `fair` is merged, and dotted keys reach inside."""
    for key, value in sorted(newer.items(), key=lambda entry: entry[0].count(".")):
        if key == "fair" and isinstance(value, Mapping | None):
            for name, inner in (value or {}).items():
                if isinstance(inner, Mapping) and inner and name not in _RULES:
                    for option, choice in inner.items():
                        assign(settings, ["fair", name, option], choice)
                else:
                    assign(settings, ["fair", *name.split(".")], inner)
        else:
            assign(settings, key.split("."), value)


def _without_empty_keys(value: Any) -> Any:
    """`value` without the keys that are null, at any depth."""
    if isinstance(value, list):
        return [_without_empty_keys(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    # The keys of a target are groups, and a null under `datasets` takes back a setting that others share.
    return {
        key: inner if key in ("target", "shares", "datasets") else _without_empty_keys(inner)
        for key, inner in value.items()
        if inner is not None or key in _TAKE_NULL
    }


def _remove_overruled(fair: Any, direct: Mapping[str, Any]) -> None:
    """Take out of a file's `fair.seeds` and `fair.backbone` what `direct` sets, as direct settings win."""
    if not isinstance(fair, dict):
        return
    if "seed" in direct:
        fair.pop("seeds", None)
    for rule in listed(fair.get("backbone")):
        if not isinstance(rule, dict):
            continue
        for block in (rule.get("set"), rule.get("tune")):
            if isinstance(block, dict):
                for key in direct.keys() & block.keys():
                    del block[key]
