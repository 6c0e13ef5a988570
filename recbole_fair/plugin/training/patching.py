"""Changes to one object that last for a block, so that no class and no saved model keeps them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overriding(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
