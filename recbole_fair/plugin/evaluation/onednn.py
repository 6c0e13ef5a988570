"""Sends the product that scores a catalogue to oneDNN. torch uses MKL, which is slow on AMD processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PRODUCTS = {torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__}


class OneDnnProducts(TorchFunctionMode):
    """Inside this block, `users @ items.T` on the CPU goes to oneDNN. It has no gradient."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _PRODUCTS and not kwargs and all(map(_is_plain_matrix, args)) and _has_onednn():
            users, items = args[0], args[1].T
            if items.is_contiguous():
                return torch.ops.mkldnn._linear_pointwise(users.contiguous(), items, None, "none", [], "")
        return func(*args, **(kwargs or {}))


def _is_plain_matrix(value: Tensor) -> bool:
    return value.is_cpu and value.layout == torch.strided and value.dtype == torch.float32 and value.ndim == 2


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
