"""Everything that RecBole needs in order to run on today's torch, NumPy and SciPy."""

import copy
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import recbole.trainer.trainer
import torch
import yaml
from recbole.config import Config
from recbole.evaluator import Collector
from recbole.model.abstract_recommender import AbstractRecommender
from scipy.sparse import dok_matrix
from torch.utils.tensorboard import SummaryWriter

from recbole_fair.plugin.unpickling import load_allowed, load_numbers


@cache
def install() -> None:
    """Mend RecBole in this process. Nothing here changes a number that it computes."""
    _restore_numpy_aliases()
    Config.compatibility_settings = lambda _: None
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = _update_dok
    Collector.get_data_struct = _get_data_struct
    _guard_loading(recbole.trainer.trainer.__name__)
    AbstractRecommender.__init__ = _mending_its_class(AbstractRecommender.__init__)
    for category in (FutureWarning, UserWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category, module=r"recbole\.")


def _guard_loading(module_name: str) -> None:
    """Send one RecBole module's `torch.load` calls through the allow-list.

    torch's own safeguard rejects the pickled Config, and stays on for the rest of the process.
    """
    module = sys.modules[module_name]
    if getattr(module, "torch", None) is torch:
        vars(module)["torch"] = _WithSafeLoad(torch, load_allowed)


def _mending_its_class(constructor: Callable[..., None]) -> Callable[..., None]:
    """A model's constructor that first mends the model's classes.

    That cannot be done sooner, since RecBole imports a model on demand, nor later, since a model may load
    pretrained files while it is built.
    """

    @wraps(constructor)
    def construct(model: Any, *arguments: Any, **options: Any) -> None:
        for ancestor in type(model).__mro__:
            if ancestor.__module__.startswith("recbole."):
                _mend_model(ancestor)
        constructor(model, *arguments, **options)

    return construct


@cache
def _mend_model(model_class: Any) -> None:
    """Patch the few models of the zoo that load files unsafely, or that fail on new users."""
    _guard_loading(model_class.__module__)
    if model_class.__name__ == "LDiffRec":  # it allows pickles in item_emb.npy
        vars(sys.modules[model_class.__module__])["np"] = _WithSafeLoad(np, load_numbers)
    if model_class.__name__ == "RippleNet":
        model_class.forward = _padding_new_users(model_class.forward)
        model_class.full_sort_predict = _padding_new_users(model_class.full_sort_predict)


def _padding_new_users(score: Callable[..., Any]) -> Callable[..., Any]:
    """RippleNet's scoring, which now pads a user who has no training items instead of failing."""

    @wraps(score)
    def padded(model: Any, interaction: Any) -> Any:
        for user in interaction[model.USER_ID].unique().tolist():
            if not model.ripple_set.get(user):
                nothing = torch.zeros(model.n_memory, dtype=torch.long, device=model.device)
                model.ripple_set[user] = [(nothing,) * 3] * model.n_hop
        return score(model, interaction)

    return padded


@contextmanager
def tensorboard_in(folder: Path | None) -> Iterator[None]:
    """A trainer made in this block writes TensorBoard events to `folder` (or nowhere), not to the cwd."""
    writer = SummaryWriter(str(folder)) if folder else _NoWriter()
    with mock.patch.object(recbole.trainer.trainer, "get_tensorboard", lambda _: writer):
        yield


class QuietConfig(Config):
    """A Config that reads only what it is given: it ignores `sys.argv`, and passes nothing to `eval`."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _update_internal_config_dict(self, file: str) -> dict[str, Any] | None:
        defaults = copy.deepcopy(_defaults_in(file, self.yaml_loader))
        self.internal_config_dict.update(defaults or {})
        return defaults

    def _init_device(self) -> None:
        # RecBole's own would hide all GPUs but the first, and can only start NCCL.
        self.final_config_dict.update(single_spec=True, local_rank=0)
        if "gpu_id" in self.external_config_dict:
            ids = self.external_config_dict["gpu_id"]
            visible = ",".join(map(str, ids)) if isinstance(ids, list | tuple) else str(ids)
            os.environ["CUDA_VISIBLE_DEVICES"] = self.final_config_dict["gpu_id"] = visible


@cache
def _defaults_in(file: str, loader: Any) -> dict[str, Any] | None:
    """One of RecBole's own files. A study makes hundreds of Configs, and RecBole parses them for each."""
    return yaml.load(Path(file).read_text(encoding="utf-8"), loader)


class _WithSafeLoad:
    """A library with another `load`."""

    def __init__(self, library: Any, load: Callable[..., Any]) -> None:
        self._library, self.load = library, load

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)


class _NoWriter:
    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


def _restore_numpy_aliases() -> None:
    aliases = {"bool": np.bool_, "int": np.int_, "long": np.int_, "float": np.float64}
    aliases |= {"complex": np.complex128, "object": np.object_, "str": np.str_, "unicode": np.str_}
    for name, kind in aliases.items():
        vars(np).setdefault(name, kind)  # NumPy 2 has `bool` and `long` again


def _update_dok(matrix: dok_matrix, entries: dict[tuple[int, int], float]) -> None:
    """SciPy's former `dok_matrix._update`, which RecBole's graph models call."""
    rows, columns = np.array(list(entries)).reshape(-1, 2).T
    matrix[rows, columns] = list(entries.values())


def _get_data_struct(collector: Collector) -> Any:
    """The collector's data, on the CPU. RecBole 1.2.1's own method fails on plain numbers."""
    kept = collector.data_struct._data_dict
    handed = copy.copy(collector.data_struct)
    handed._data_dict = {key: value.cpu() if torch.is_tensor(value) else value for key, value in kept.items()}
    for key in [key for key in kept if key.startswith("rec.") or key == "data.label"]:
        del kept[key]
    return handed
