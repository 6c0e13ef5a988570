"""The decorators for all of the package's compiled code.

A compiled kernel holds a copy of every kernel that it calls and every constant that it reads, but Numba
checks only the kernel's own file before it reuses one from disk. Our cache also checks those others.
"""

import hashlib
import inspect
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.runtime import rtsys

logger = logging.getLogger(__name__)

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and keep it on disk if a folder can be written. It frees the GIL."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    _file_digest(inspect.getfile(function))  # now, as an upgrade may replace the file before the first call
    compiled._cache = _DiskCaches(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """Compile `function` into its callers. In a hot loop, a real call would count references to arrays."""
    _file_digest(inspect.getfile(function))
    return numba.njit(function, inline="always", **_OPTIONS)


def borrowing(function: Callable[..., Any]) -> Any:
    """Compile a helper of kernels that creates no array. It cannot be called from Python.

    Numba then counts no references to its arguments, which for a tuple of arrays would take longer than a
    small function does. Unlike an `inlined` function or a closure, it is compiled once for all of its calls.
    """
    _file_digest(inspect.getfile(function))
    return numba.njit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _CalleeAwareCache(FunctionCache):
    """Numba's cache on disk, with all that went into a kernel as part of its key."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        ingredients = sorted({repr(_OPTIONS), *_ingredients(self._py_func, set())})
        digest = hashlib.sha256("\n".join(ingredients).encode()).hexdigest()
        return super()._index_key(signature, codegen), digest

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The stored kernel. Numba would first load its whole compiler, though only its runtime is needed."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _ReadOnlyLocating(CompileResultCacheImpl):
    """Finds `NUMBA_CACHE_DIR`, or else the package's own folder, without asking that it can be written."""

    _locator_classes = [
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in CompileResultCacheImpl._locator_classes[:2]
    ]


class _ReadOnlyCache(_CalleeAwareCache):
    _impl_class = _ReadOnlyLocating


class _DiskCaches(NullCache):
    """The first cache that can be written, if there is one, and behind it one that may only be read.

    Numba alone ignores a cache that it cannot write, such as the one in a container image.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _writable(self) -> Any:
        """Made on first use, since Numba tries the folder out by writing a file."""
        try:
            return _CalleeAwareCache(self._function)
        except RuntimeError:  # Numba found no folder
            return NullCache()

    @property
    def cache_path(self) -> str | None:
        return self._writable.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = self._writable.load_overload(signature, context)
        if found is None:
            with suppress(RuntimeError, OSError):
                return _ReadOnlyCache(self._function).load_overload(signature, context)
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._writable.save_overload(signature, compiled)


def _ingredients(function: Any, visited: set[Any]) -> Iterator[str]:
    """The digest of each file whose code `function` can reach, and the value of each constant it reads."""
    if function in visited:
        return
    visited.add(function)
    yield _file_digest(inspect.getfile(function))
    names, values = set(_global_names(function.__code__)), function.__globals__
    modules = [values[name] for name in names if isinstance(values.get(name), ModuleType)]
    for namespace in [values, *(vars(module) for module in modules if _is_ours(module.__name__))]:
        for name in names & namespace.keys():
            value = namespace[name]
            if isinstance(value, int | float | str | tuple | np.generic):
                yield f"{function.__name__}: {name} = {value!r}"
            elif isinstance(value, np.ndarray):
                yield f"{function.__name__}: {name} = {value.tolist()}"
            elif _is_ours(getattr(value, "__module__", None)):
                if inspect.isclass(value):
                    yield _file_digest(inspect.getfile(value))
                elif inspect.isfunction(callee := inspect.unwrap(value)):
                    yield from _ingredients(callee, visited)


def _global_names(code: CodeType) -> Iterator[str]:
    """The names that `code` and the functions defined in it look up, attributes included."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


@cache
def _file_digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # imported from a zip file, which Numba checks as a whole
        return path


def _is_ours(module_name: str | None) -> bool:
    """Functions that `exec` made, such as a jitclass's constructor, have None as their module."""
    return isinstance(module_name, str) and module_name.startswith(f"{__package__}.")


class _Announcement(event.Listener):
    """Explains the wait, once. It hears all compilations in the process, the host program's too."""

    made = False

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if self.made or not _is_ours(getattr(dispatcher.py_func, "__module__", None)):
            return
        self.made = True
        later = (
            "Later runs skip this."
            if dispatcher.stats.cache_path
            else "Set NUMBA_CACHE_DIR to a folder that can be written, and later runs skip this."
        )
        logger.warning("Compiling for first use, which takes some seconds. %s", later)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcement())

_compiling = event.TimingListener()
event.register("numba:compiler_lock", _compiling)


def working_clock() -> float:
    """Seconds on a clock that stops while kernels are compiled or loaded, which is no method's own cost."""
    return time.perf_counter() - (_compiling.duration if _compiling.done else 0)
