"""Loads RecBole's checkpoints through an allow-list, because a pickle can run any code."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from recbole.config import Config

from recbole_fair.errors import InputError

_NUMPY_ARRAYS = {"_reconstruct", "scalar"}
_ALLOWED = {
    "builtins": {"list", "dict", "set", "frozenset", "int", "float", "tuple"},
    "collections": {"OrderedDict", "defaultdict", "Counter"},
    "_codecs": {"encode"},
    "numpy": {"dtype", "ndarray", "matrix"},
    "numpy.core.multiarray": _NUMPY_ARRAYS,
    "numpy._core.multiarray": _NUMPY_ARRAYS,
    "recbole.config.configurator": {"Config"},
    "recbole.utils.enum_type": {"ModelType", "InputType", "EvaluatorType", "FeatureType", "FeatureSource"},
    "scipy.sparse._csr": {"csr_matrix"},
    "scipy.sparse._csc": {"csc_matrix"},
    "scipy.sparse._coo": {"coo_matrix"},
    "scipy.sparse._lil": {"lil_matrix"},
    "torch": {"device", "Size"},
    "torch._utils": {"_rebuild_tensor_v2", "_rebuild_parameter", "_rebuild_sparse_tensor"},
    "torch.serialization": {"_get_layout"},
}
# A Config holds its model's class and its YAML loader. Feature-based sequential models pickle a whole layer
# with its data set, beside that layer's weights.
_DISCARDED = ("yaml.loader", "recbole.model.", "recbole.data.", "torch.nn.modules.", "logging")


class Discarded:
    """Stands in for an object that a checkpoint holds and nothing needs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Imports only what is allowed. Any other name is noted in `strangers`, and never looked up."""

    strangers: list[str]

    def find_class(self, module: str, name: str) -> Any:
        if module == "__builtin__":  # pickle protocol 2, which RecBole's pretraining writes
            module = "builtins"
        if name in _ALLOWED.get(module, ()):
            return super().find_class(module, name)
        if not module.startswith(_DISCARDED):
            self.strangers.append(f"{module}.{name}")
        return Discarded


def load_allowed(path: str | Path, map_location: Any = "cpu", **_: Any) -> Any:
    """`torch.load` for a RecBole checkpoint."""
    if not Path(path).is_file():
        raise InputError(f"checkpoint: there is no file {path}.")
    strangers: list[str] = []
    unpickler = type("Unpickler", (_Unpickler,), {"strangers": strangers})
    try:
        # torch reads its older format with a plain unpickler, and hands TorchScript archives on unchecked.
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is a TorchScript program")
        allow_list = SimpleNamespace(__name__=__name__, Unpickler=unpickler)
        with Path(path).open("rb") as file:
            state = torch.load(file, map_location, pickle_module=allow_list, weights_only=False)
        config = state.get("config") if isinstance(state, dict) else None
        own_model = f".{config['model']}" if isinstance(config, Config) else ()  # a Config names its class
        if refused := [name for name in strangers if not name.endswith(own_model)]:
            raise pickle.UnpicklingError(f"it refers to {refused[0]}, which RecBole does not store")
    except Exception as error:
        raise InputError(f"checkpoint: {path} cannot be loaded as a RecBole checkpoint: {error}.") from None
    if isinstance(state, dict) and isinstance(others := state.get("other_parameter"), dict):
        state["other_parameter"] = {k: v for k, v in others.items() if not isinstance(v, Discarded)}
    return state
