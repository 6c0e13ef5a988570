"""Hashes of the code that shapes a trained model, so that an edit is never answered with a stale one."""

import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, str(_PACKAGE))
_HOSTS = {"recbole", "recbole_fair", "torch", "builtins"}


@cache
def methods_digest() -> str:
    """Our own training methods. An install from git changes them without a new version number."""
    files = [*_PACKAGE.glob("sharing/*.py"), *_PACKAGE.glob("plugin/training/*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def own_code(component: Any) -> str:
    """A user's class or function, with the helpers and constants that it uses; empty for ours and RecBole's.

    It reads compiled code, so it works in a notebook too, and ignores the rest of the user's script.
    """
    if component.__module__.split(".")[0] in _HOSTS:
        return ""
    return "\n".join(_describe(component, component.__module__, set()))


def _describe(value: Any, home: str, seen: set[int]) -> Iterator[str]:
    value = getattr(value, "__func__", None) or getattr(value, "fget", None) or value  # methods, properties
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, list | tuple | dict):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _describe(part, home, seen)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_names, value.co_consts), home, seen)
    elif isinstance(value, type | FunctionType | ModuleType) and id(value) not in seen:
        seen.add(id(value))
        yield value.__name__
        if _is_own(value, home):
            yield from _describe(_contents(value), home, seen)


def _contents(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return Path(str(value.__file__)).read_bytes()
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if k != "__firstlineno__"}
    used = {
        name: value.__globals__[name] for name in sorted(_names(value.__code__) & value.__globals__.keys())
    }
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, value.__kwdefaults__, used, closure


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _is_own(value: Any, home: str) -> bool:
    file = getattr(inspect.getmodule(value), "__file__", None)
    is_own_file = file is not None and not file.startswith(_LIBRARIES)
    return is_own_file or getattr(value, "__module__", "").split(".")[0] == home.split(".")[0]
