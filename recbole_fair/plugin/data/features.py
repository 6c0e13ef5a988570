"""Refuses the settings that name a field which the model would fail to find, or could not rank by."""

from difflib import get_close_matches
from typing import Any

from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_fair.errors import InputError, suggest
from recbole_fair.plugin.data.atomic_reading import given_by_user, inter_files, open_atomic

_FLOATS = (FeatureType.FLOAT, FeatureType.FLOAT_SEQ)
_ALIASES = tuple(f"alias_of_{name}_id" for name in ("user", "item", "entity", "relation"))


def check_features(dataset: Any) -> None:
    """Refuse settings that name a field which the `dataset`, whose files were just read, cannot give."""
    config, kinds = dataset.config, dataset.field2type
    for key in ("numerical_features", *_ALIASES):
        for field in config[key] or ():
            _require(dataset, key, field)
            if (kinds[field] in _FLOATS) != (key == "numerical_features"):
                raise InputError(f"{key}: '{field}' is a {kinds[field].value} field. Remove it from here.")
    for field in config["threshold"] or ():
        _require(dataset, "threshold", field)
    if not config["threshold"]:
        _refuse_misspelt_label(config)
    for suffix in config["unused_col"] or ():
        if getattr(dataset, f"{suffix}_feat", None) is None:
            raise InputError(f"unused_col.{suffix}: load_col loads no such file. Remove this entry.")

    defaults = config.internal_config_dict  # a shared config may hold these keys for another model
    if "selected_features" in defaults:
        if not config["selected_features"]:
            raise InputError(f"selected_features: {config['model']} needs at least one field of the items.")
        for field in config["selected_features"]:
            _require(dataset, "selected_features", field, FeatureSource.ITEM)
            if kinds[field] in _FLOATS and field not in config["numerical_features"]:
                raise InputError(
                    f"selected_features: '{field}' is a number. List it in numerical_features too."
                )
    if "item_attribute" in defaults:
        _require(dataset, "item_attribute", config["item_attribute"], FeatureSource.ITEM)
    if "inter_matrix_type" in defaults and config["inter_matrix_type"] == "rating":
        _require(dataset, "inter_matrix_type", config["RATING_FIELD"], FeatureSource.INTERACTION)
    for field in {"GRU4RecKG": ["ent_id"], "KSR": ["ent_id", "rel_id"]}.get(config["model"], ()):
        if field not in (config["preload_weight"] or ()):
            raise InputError(
                f"preload_weight: {config['model']} needs vectors for '{field}'. Name them here."
            )
    if config["MODEL_TYPE"] == ModelType.CONTEXT and not config["double_tower"]:
        _refuse_context(dataset)


def _require(dataset: Any, key: str, field: str, source: FeatureSource | None = None) -> None:
    """Refuse the setting `key` unless its field is loaded. `source` is where the model looks for it."""
    # Without a source, `fields` would leave out the files of additional_feat_suffix.
    loaded = dataset.fields(source=[source]) if source else list(dataset.field2type)
    suffix = source.value if source else ""
    if field in loaded and field not in (dataset.config["unused_col"] or {}).get(suffix, ()):
        return
    place = f"load_col.{suffix}" if source else "load_col"
    raise InputError(
        f"{key}: {dataset.config['model']} needs the field '{field}', which is not loaded. Add it to "
        f"{place}, or name another. {suggest(field, loaded) if loaded else ''}".rstrip()
    )


def _refuse_misspelt_label(config: Any) -> None:
    """Refuse a LABEL_FIELD that nearly matches a column. Shared configs often name one that a file lacks."""
    label, file = given_by_user(config, "LABEL_FIELD"), open_atomic(config, inter_files(config)[-1])
    if label and not file.has(label) and (near := get_close_matches(label, file.fields, 1, 0.85)):
        raise InputError(
            f"LABEL_FIELD: {file.source.path.name} has no '{label}', so every row would be a hit. "
            f"Did you mean '{near[0]}'?"
        )


def _refuse_context(dataset: Any) -> None:
    """Refuse features of single interactions, which the items to be ranked do not have."""
    config = dataset.config
    not_features = {config["LABEL_FIELD"], *(config["threshold"] or ())}
    not_features |= set((config["unused_col"] or {}).get("inter", ()))
    per_row = [
        f"'{field}'"
        for field in dataset.fields(source=[FeatureSource.INTERACTION])
        if field not in not_features
        and (dataset.field2type[field] not in _FLOATS or field in config["numerical_features"])
    ]
    if per_row:
        raise InputError(
            f"load_col.inter: {config['model']} would learn from {', '.join(per_row)}, which only an "
            "interaction has, so the items to be ranked lack it. Leave it out, or move it to the .item or "
            ".user file."
        )
