"""Named components and their validated options."""

from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from recbole_fair.errors import InputError, suggest

T = TypeVar("T")


class Options(BaseModel):
    """Base of every component's settings. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`; `where` is the dotted name under which the user wrote them."""
        if not isinstance(values, Mapping):
            raise InputError(f"{where} must be a block of keys and values, not {values!r}.")
        for key in values:
            if key not in cls.model_fields:
                hint = suggest(key, cls.model_fields) if cls.model_fields else "It takes no options."
                raise InputError(f"Unknown key '{where}.{key}'. {hint}")
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join([where, *map(str, first["loc"][:1])]).lstrip(".")
            cause = first["msg"].removeprefix("Value error, ")
            given = f" (got {first['input']!r})" if first["loc"] and first["type"] != "missing" else ""
            raise InputError(f"{key}: {cause}{given}.") from None


class Registry(dict[str, T], Generic[T]):
    """Components by name. A name that is missing raises an `InputError` that offers the nearest."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def __missing__(self, name: str) -> T:
        raise InputError(f"Unknown {self.kind} '{name}'. {suggest(name, self)}")

    def add(self, name: str, component: T) -> None:
        if name in self:
            raise InputError(f"A {self.kind} named '{name}' is already registered. Choose another name.")
        self[name] = component
