"""Tells the user's own keys from mistakes: a near miss, a key of an older RecBole, or a misplaced one."""

import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from recbole_fair.errors import InputError, suggest
from recbole_fair.plugin.code_digest import own_code
from recbole_fair.plugin.models import RECBOLE, recbole_keys, zoo_ancestor
from recbole_fair.plugin.training import training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.settings.fair import FairBlock
from recbole_fair.settings.recbole_block import BLOCKS
from recbole_fair.settings.values import parse_yaml

LAUNCHER_KEYS = {"nproc", "world_size", "ip", "port", "offset", "group_offset", "local_rank"}
_OUR_KEYS = {"fair", "fast", "fused_optimizer", "csr_graph", "encoding", "model", "dataset"}
_ARGUMENTS = {"output", "checkpoint", "config_files"}
_LONG_NAME = 7  # a key that resembles a shorter setting of another model is likely the user's own


def _each(keys: str, hint: str) -> dict[str, str]:
    """The same `hint` for each of the `keys`, which have spaces between them."""
    return dict.fromkeys(keys.split(), hint)


_EVAL_ARGS = "eval_args: {split: {RS: [0.8, 0.1, 0.1]}, order: RO, group_by: user, mode: full}"
_REPLACED = {
    **_each("eval_setting group_by_user split_ratio leave_one_num eval_neg_sample_args", _EVAL_ARGS),
    **_each(
        "neg_sampling training_neg_sample_num training_neg_sample_distribution",
        "train_neg_sample_args: {distribution: uniform, sample_num: 1}",
    ),
    **_each("min_user_inter_num max_user_inter_num", 'user_inter_num_interval: "[5,inf)"'),
    **_each("min_item_inter_num max_item_inter_num", 'item_inter_num_interval: "[5,inf)"'),
    **_each("lowest_val highest_val equal_val not_equal_val", 'val_interval: {rating: "[3,inf)"}'),
    **_each("fields_in_same_space", "alias_of_item_id: [item_id_list]"),
    **_each("drop_filter_field drop_preload_weight", "unused_col: {inter: [rating]}"),
}
_HINTS = {
    **{key: f"It is from an older RecBole. Write it like `{new}`." for key, new in _REPLACED.items()},
    **_each("real_time_process fill_nan draw_loss_pic", "It is from an older RecBole. Remove it."),
    **_each(" ".join(LAUNCHER_KEYS), "Start several processes with `torchrun --nproc-per-node=N` instead."),
    "params_file": "List the values to try in fair.backbone, like `{tune: {learning_rate: [0.01, 0.001]}}`.",
    **_each(
        "config config_file config_files", "Give files with --config_files (in Python, config_file_list=...)."
    ),
}
_OTHER_NAMES = {"lr": "learning_rate", "batch_size": "train_batch_size", "embedding_dim": "embedding_size"}
_OTHER_NAMES |= _each("num_epochs max_epochs", "epochs")
_PARENTS = {
    **{key: block for block, options in BLOCKS.items() for key in options.model_fields},
    **_each("RS LS TS", "eval_args.split"),
    **_each("inter user item kg link", "load_col"),
    **_each("field contains at_least tail", "fair.item_groups"),
    **_each("top advantaged", "fair.user_groups"),
    **_each("tune", "fair.backbone"),
}


def unread_keys(settings: Mapping[str, Any], model_class: type | None = None) -> list[str]:
    """The keys that are neither RecBole's nor ours, and that the code of a user's own model does not name."""
    known = (recbole_keys() | _OUR_KEYS) - _HINTS.keys()
    code = own_code(model_class) if model_class else ""
    return [key for key in settings if key not in known and (key in LAUNCHER_KEYS or repr(key) not in code)]


def without_idle_launcher(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` without the keys of RecBole's launcher, if those ask for just one process."""
    alone = settings.get("nproc", 1) == 1 and settings.get("world_size", -1) in (-1, 1)
    return {key: value for key, value in settings.items() if not (alone and key in LAUNCHER_KEYS)}


def refuse_wrong_keys(
    settings: Mapping[str, Any], model_class: type | None, flags: Collection[str] = ()
) -> None:
    """Refuse every key that is misspelt, outdated or misplaced, in one message.

    Args:
        settings: What the user gave.
        model_class: The model whose own keys are known too, if there is one.
        flags: The keys that were only typed as flags. These are never taken for the user's own.
    """
    settings = without_idle_launcher(settings)
    hints = {key: _hint(key, settings, model_class) for key in unread_keys(settings, model_class)}
    for key in hints.keys() & flags:
        hints[key] = (
            hints[key] or f"{suggest(key, _keys_of(model_class))} Keys of your own go in a config file."
        )
    blocks = {block: [*options.model_fields] for block, options in BLOCKS.items()}
    for block, known in (blocks | {"fair": [*FairBlock.model_fields, *_methods()]}).items():
        for key in settings[block] if isinstance(settings.get(block), Mapping) else ():
            if key not in known:
                outside = f"It is a key of its own: take it out of `{block}`."
                hint = outside if key in _keys_of(model_class) else suggest(key, known)
                hints[f"{block}.{key}"] = _HINTS.get(key) or _placing(key, settings, block) or hint
    if mistakes := [f"Unknown key '{key}'. {hint}" for key, hint in hints.items() if hint]:
        raise InputError("\n".join(mistakes))


def _hint(key: str, settings: Mapping[str, Any], model_class: type | None) -> str:
    """What to do about an unread key. Empty if it looks like one of the user's own."""
    if key == "neg_sampling" and settings[key] is None:
        return ""  # as RecBole's older examples have it for models that sample nothing
    if hint := _HINTS.get(key) or _placing(str(key).strip(), settings):
        return hint
    inner = settings[key].keys() if isinstance(settings[key], Mapping) else set()
    if "fair" in str(key).lower() and inner & FairBlock.model_fields.keys():
        return "Did you mean 'fair'?"
    others = {name for name in recbole_keys() if len(name) >= _LONG_NAME}
    ours = FairBlock.model_fields.keys() - {"names"}  # `name` is a common key of the user's own
    for names in (_keys_of(model_class), _HINTS.keys() | ours, others):
        if near := _OTHER_NAMES.get(key) or _nearest(key, names - LAUNCHER_KEYS):
            more = _HINTS.get(near, "") if near not in _keys_of(model_class) else ""
            name = f"fair.{near}" if near in FairBlock.model_fields else near
            return f"Did you mean '{name}'? {more}".rstrip()
    return ""


def _methods() -> dict[str, Any]:
    return {**training_methods, **rescorers, **rerankers}


def _placing(key: str, settings: Mapping[str, Any], now_in: str = "") -> str:
    """A sentence on the block that `key` belongs in. Empty if there is none, or it is `now_in` that one."""
    methods = _methods()
    used = set(re.findall(r"\w+", str(settings.get("fair")))) & methods.keys()
    parents = {
        option: f"fair.{name}" for name in sorted(used) for option in methods[name].options.model_fields
    }
    in_fair = dict.fromkeys([*FairBlock.model_fields, *used], "fair")
    parent = (dict.fromkeys(methods, "fair") | parents | _PARENTS | in_fair).get(key)
    if parent is None or parent == now_in:
        return ""
    indent = f"indent it with spaces under `{parent.rpartition('.')[2]}:`"
    return f"It belongs in the `{parent}` block: {indent}, or set {parent}.{key}."


def _nearest(key: str, names: Collection[str]) -> str | None:
    """The one of `names` that `key` may be a slip for."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", str(name).lower())

    def likeness(name: str) -> float:
        typed, real = letters(key), letters(name)
        if real in typed and len(typed) > len(real) + 1:  # as in my_learning_rate
            return 0
        swapped = any(typed == real[:i] + real[i + 1] + real[i] + real[i + 2 :] for i in range(len(real) - 1))
        ratio = SequenceMatcher(None, typed, real).ratio()
        return max(ratio, 0.9) if swapped else ratio

    best = max(sorted(names), key=likeness)
    return best if likeness(best) >= 0.85 else None


def _keys_of(model_class: type | None) -> set[str]:
    """The keys that every model reads, and those that this one does."""
    return recbole_defaults(model_class).keys() | _OUR_KEYS | _ARGUMENTS


@cache
def recbole_defaults(model_class: type | None) -> dict[str, Any]:
    """RecBole's defaults for every model, with those of `model_class` if it is or extends one of the zoo."""
    files = ["overall", "dataset/sample"]
    if model_class and (ancestor := zoo_ancestor(model_class)):
        files.append(f"model/{ancestor.__name__}")
    defaults: dict[str, Any] = {}
    for file in files:
        path = RECBOLE / "properties" / f"{file}.yaml"
        if path.is_file():
            defaults |= parse_yaml(path.read_text(encoding="utf-8")) or {}
    return defaults
