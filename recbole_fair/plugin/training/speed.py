"""Faster training steps. Those that round differently from RecBole's are off unless the config asks."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch

from recbole_fair.errors import InputError
from recbole_fair.plugin.training import graph, pairs

KEYS = ("fast", "fused_optimizer", "csr_graph")
LONG_TRAINING = 20.0  # seconds
LARGE_OPTIMIZER_SHARE = 0.25
SMALL_MODEL = 1 << 19  # weights
SMALL_BATCH = 1 << 15  # torch splits no shorter vector between threads, so one thread rounds alike


def check_speed_settings(config: Any) -> None:
    """Refuse values of `fast`, `fused_optimizer` and `csr_graph` in `config` that cannot work."""
    for key in KEYS:
        if not isinstance(config[key], bool | None):
            raise InputError(f"{key} must be true or false, not {config[key]!r}.")
    if config["fused_optimizer"] and not _is_adam(config):
        raise InputError(f"fused_optimizer needs `learner` adam or adamw, not '{config['learner']}'.")


def _is_adam(config: Any) -> bool:
    return config["learner"].lower() in ("adam", "adamw")


class Shortcuts:
    """The faster steps for one `config` and `model`, and the time that training has taken.

    `fast` turns on whichever of `fused_optimizer` and `csr_graph` fits and is not set itself.
    """

    def __init__(self, config: Any, model: Any) -> None:
        check_speed_settings(config)
        self.config, self.model, self.can_fuse = config, model, _is_adam(config)
        self.seconds = self.optimizer_seconds = self._step_started = 0.0

    def optimizer(self, plain: torch.optim.Optimizer) -> torch.optim.Optimizer:
        """The fused form of the `plain` optimizer if that is asked for, and otherwise itself, timed."""
        if self.can_fuse and self._asks_for("fused_optimizer"):
            kind: Any = type(plain)
            return kind([{**group, "fused": True} for group in plain.param_groups], fused=True)
        plain.register_step_pre_hook(self._start_clock)
        plain.register_step_post_hook(self._stop_clock)
        return plain

    def methods(self, shares_forward: bool) -> dict[str, Callable[..., Any]]:
        """What replaces the model's own for an epoch. `shares_forward`: another loss reuses its `forward`."""
        if pairs.has_plain_pairs(self.model):
            return {"calculate_loss": partial(pairs.bpr_loss, self.model)}
        if not (self._asks_for("csr_graph") and graph.has_plain_propagation(self.model)):
            return {}
        if graph.has_plain_loss(self.model) and not shares_forward:
            return {"calculate_loss": self._graph.calculate_loss}
        return {"forward": self._graph.forward}

    def choose_threads(self, stack: ExitStack) -> None:
        """Use one thread for a small BPR until `stack` is closed. A second would not speed it up."""
        weights, rows = sum(map(torch.numel, self.model.parameters())), self.config["train_batch_size"]
        if pairs.has_plain_pairs(self.model) and weights < SMALL_MODEL and rows < SMALL_BATCH:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)

    def note(self) -> str | None:
        """Advice after a long training that `fast` would have shortened."""
        unset = {key for key in KEYS if self.config[key] is None}
        if "fast" not in unset or self.config["device"].type != "cpu" or self.seconds < LONG_TRAINING:
            return None
        slow_optimizer = self.can_fuse and self.optimizer_seconds > LARGE_OPTIMIZER_SHARE * self.seconds
        helps = {"fused_optimizer": slow_optimizer, "csr_graph": graph.has_plain_propagation(self.model)}
        if not any(helps[key] for key in unset - {"fast"}):
            return None
        return (
            f"`fast: true` would train {type(self.model).__name__} faster here. It rounds differently, so "
            "the weights would no longer equal RecBole's to the last digit."
        )

    @cached_property
    def _graph(self) -> graph.CompressedGraph:
        return graph.CompressedGraph(self.model)

    def _asks_for(self, key: str) -> bool:
        return bool(self.config["fast"] if self.config[key] is None else self.config[key])

    def _start_clock(self, *_: Any) -> None:
        self._step_started = time.perf_counter()

    def _stop_clock(self, *_: Any) -> None:
        self.optimizer_seconds += time.perf_counter() - self._step_started
