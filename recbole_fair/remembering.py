"""Keeping what was worked out from an object, so that the next point of a curve need not do it again."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_kept: WeakKeyDictionary[Any, dict[str, tuple[object, Any]]] = WeakKeyDictionary()


def remembered(source: object, name: str, settings: object, make: Callable[[], T]) -> T:
    """What `make` gives, or what it last gave under this `name` for `source` and equal `settings`.

    The result is dropped with `source`, so it must not refer to it.
    """
    kept = _kept.setdefault(source, {})
    last = kept.get(name)
    if last is None or last[0] != settings:
        last = kept[name] = settings, make()
    return last[1]
