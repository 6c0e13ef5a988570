"""Named components and their validated options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from recbole_fair.errors import InputError, suggest

T = TypeVar("T")


class Options(BaseModel):
    """Base of every component's settings. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`, and refuse with one line for each key that is wrong.

        Args:
            values: The keys and values, as the user gave them.
            where: The dotted name under which the user wrote them, such as "fair.pct"; empty at the top.
        """
        if not isinstance(values, Mapping):
            raise InputError(f"{where} must be a block of keys and values, not {values!r}.")
        prefix = f"{where}." if where else ""
        wrong: dict[str, str] = {}
        for key in values:
            if key not in cls.model_fields:
                hint = suggest(key, cls.model_fields) if cls.model_fields else "It takes no options."
                wrong[key] = f"Unknown key '{prefix}{key}'. {hint}"
        has_unknown_keys = bool(wrong)
        try:
            options = cls.model_validate({key: values[key] for key in values if key not in wrong})
        except ValidationError as error:
            for fault in error.errors():
                cause = fault["msg"].removeprefix("Value error, ")
                if fault["loc"] and fault["type"] != "missing":
                    key = str(fault["loc"][0])
                    wrong.setdefault(key, f"{prefix}{key}: {cause} (got {fault['input']!r}).")
                elif not has_unknown_keys:  # what is lacking is otherwise just the misspelt key
                    key = ".".join([where, *map(str, fault["loc"][:1])]).lstrip(".")
                    wrong.setdefault(key, f"{key}: {cause}.")
        if wrong:
            raise InputError("\n".join(wrong.values()))
        return options


@dataclass(frozen=True)
class Knob:
    """The option that trades a method's accuracy for fairness.

    Attributes:
        option: the option's name.
        values: the values that a frontier tries.
        metric: the metric that a stronger setting improves, if that is not the fairness of exposure.
    """

    option: str
    values: tuple[float, ...]
    metric: str = ""


@dataclass(frozen=True, kw_only=True)
class Method:
    """What training methods, rescorers and rerankers all declare, so that no caller tests a name.

    Attributes:
        options: The class that validates the method's block of settings.
        knob: The option that a frontier sweeps, if there is one.
        tier: The method is tested against the best one of the lower tiers. Baselines are tier 0.
    """

    options: type[Options] = Options
    knob: Knob | None = None
    tier: int = 0


class Registry(dict[str, T], Generic[T]):
    """Components by name. A name that is missing raises an `InputError` that offers the nearest.

    Args:
        kind: What the components are called in messages, such as "reranker".
    """

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.built_in: set[str] = set()

    def __missing__(self, name: str) -> T:
        raise InputError(f"Unknown {self.kind} '{name}'. {suggest(name, self)}")

    def add(self, name: str, component: T, function: Callable[..., Any]) -> None:
        """Register `component` under `name`. The module of its `function` tells whether it is built in.

        Any name but a built-in one may be registered again, as by a notebook cell that is run twice.
        """
        if name in self.built_in:
            raise InputError(f"A {self.kind} named '{name}' is built in. Choose another name.")
        if getattr(function, "__module__", "").startswith("recbole_fair."):
            self.built_in.add(name)
        self[name] = component
