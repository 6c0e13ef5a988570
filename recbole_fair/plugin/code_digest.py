"""A stored model or plan is reused only while the code that made it stays the same.

Our own code counts by a hash of its source files. A user's code may live in a notebook, where it has no
file, or in a script that also holds the settings of the run. So it counts as Python has compiled it, with
the helpers and constants that it names.
"""

import dis
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from recbole_fair.registry import Registry

_TRAINING_SOURCES = ("plugin/training/*.py", "sharing/*.py", "core/*.py", "sparse.py")
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NOT_THE_USERS = {"recbole", "recbole_fair", "torch", "builtins"}


def _hash_of_sources(package: Path) -> str:
    digest = hashlib.sha256()
    for pattern in _TRAINING_SOURCES:
        for file in sorted(package.glob(pattern)):
            digest.update(file.read_bytes())
    return digest.hexdigest()


# Taken on import, so that it is of the code that runs. An install from git changes it without a new version.
TRAINING_SOURCE_HASH = _hash_of_sources(Path(__file__).parents[1])


def own_code(*components: Any) -> str:
    """The user's classes and functions among the `components`, with their helpers and constants, as text.

    Comments and docstrings are left out. Of RecBole's code, ours and any library's, only names are given.
    """
    packages = {_package(component) for component in components} - _NOT_THE_USERS
    return "\n".join(_describe(components, packages, set()))


def _describe(value: Any, packages: set[str], seen: set[int]) -> Iterator[str]:
    """Lines that change whenever the value does. `packages` are the user's, even if they are installed."""
    parts: Any = ()
    if isinstance(value, str | bytes | int | float | slice | None):
        yield repr(value)
    elif isinstance(value, type | FunctionType | ModuleType):
        yield value.__name__
        if id(value) not in seen and _is_users(value, packages):
            seen.add(id(value))
            parts = _contents(value)
    else:
        parts = _parts(value)
    for part in parts:
        yield from _describe(part, packages, seen)


def _contents(value: type | FunctionType | ModuleType) -> list[Any]:
    """What a function runs and names, or what a class or a module defines."""
    if isinstance(value, FunctionType):
        scope = value.__globals__
        named = {name: scope[name] for name in sorted(_global_names(value.__code__) & scope.keys())}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, named, closure]
    members = {
        name: member
        for name, member in vars(value).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }
    return [getattr(value, "__bases__", ()), members]


def _parts(value: Any) -> list[Any]:
    """What a container, compiled code or a wrapper of a function holds. Other objects are state, not code."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [] if isinstance(value, Registry) else list(value.items())
    if isinstance(value, CodeType):
        # Constants count by value and not by number, since a docstring takes a place among them.
        steps = [
            (step.opname, value.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval)
            for step in dis.get_instructions(value)
            if step.opname != "NOP"
        ]
        return [steps, value.co_varnames, value.co_exceptiontable]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, cached_property):
        return [value.func]
    if is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return [type(value), getattr(value, "__dict__", {})]
    return [getattr(value, name) for name in ("fget", "__func__", "__wrapped__") if hasattr(value, name)]


def _is_users(value: Any, packages: set[str]) -> bool:
    """Whether the value comes from one of these packages, or from a file outside the installed libraries."""
    if _package(value) in packages:
        return True
    file = getattr(inspect.getmodule(value), "__file__", None)
    return (
        _package(value) not in _NOT_THE_USERS and file is not None and not file.startswith(_LIBRARY_FOLDERS)
    )


def _global_names(code: CodeType) -> set[str]:
    """The global names that this code, or a function within it, reads."""
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    return name.partition(".")[0]
