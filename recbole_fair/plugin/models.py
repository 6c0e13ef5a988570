"""Finding RecBole's models by name, and the settings that they read."""

import re
from functools import cache
from pathlib import Path

import recbole
import torch
import yaml
from recbole.utils import get_model

from recbole_fair.errors import InputError, suggest
from recbole_fair.plugin import workarounds

RECBOLE = Path(recbole.__file__).parent
_NAMES_IN_PAPERS = {"mf": "BPR", "bprmf": "BPR", "vaecf": "MultiVAE", "ncf": "NeuMF"}
_SETTING_READ = re.compile(r"""config(?:_dict)?(?:\[|\.get\()\s*["'](\w+)["']""")


@cache
def model_names() -> list[str]:
    """The whole zoo. Each model is the class that is named like its file."""
    return sorted(
        name
        for file in RECBOLE.glob("model/*_recommender/*.py")
        for name in re.findall(r"^class (\w+)", file.read_text(encoding="utf-8"), re.MULTILINE)
        if name.lower() == file.stem
    )


def find_model(model: str | type) -> type:
    """The class of a `model`, which is given as one of RecBole's names or as a class already."""
    workarounds.install()
    if isinstance(model, str):
        if model not in model_names():
            known_as = _NAMES_IN_PAPERS.get(model.lower())
            hint = f"RecBole calls it '{known_as}'." if known_as else suggest(model, model_names())
            raise InputError(f"model: RecBole has no model '{model}'. {hint}")
        try:
            # Importing RecBole's sequential models turns on torch's slow anomaly detection for good.
            with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
                model_class: type = get_model(model)
        except ImportError as error:
            raise InputError(f"model: {model} needs the package '{error.name}'. Install it.") from None
    elif isinstance(model, type):
        model_class = model
    else:
        raise InputError(f"model: expected a model's name or class, not {model!r}.")
    return model_class


def zoo_ancestor(model_class: type) -> type | None:
    """The RecBole model that `model_class` is or extends. Defaults, loader and trainer go by its name."""
    in_zoo = (c for c in model_class.__mro__ if c.__module__.startswith("recbole."))
    return next((ancestor for ancestor in in_zoo if ancestor.__name__ in model_names()), None)


@cache
def recbole_keys() -> frozenset[str]:
    """Every setting that RecBole gives a default or reads."""
    keys = {
        key
        for file in RECBOLE.rglob("*.py")
        for key in _SETTING_READ.findall(file.read_text(encoding="utf-8"))
    }
    for file in RECBOLE.glob("properties/**/*.yaml"):
        if "url" not in file.stem:
            keys.update(yaml.safe_load(file.read_text(encoding="utf-8")) or ())
    return frozenset(keys)
