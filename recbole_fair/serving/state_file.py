"""The file of a controller's state: its fields, and how its earlier format opens."""

import hashlib
from os import PathLike
from typing import Self

from pydantic import Field, model_validator

from recbole_fair.core.verdicts import Quantity
from recbole_fair.errors import InputError
from recbole_fair.registry import Options
from recbole_fair.serving.json_files import read_json
from recbole_fair.serving.prices_file import PricesFile, digest_of

STATE_FORMAT = 2
N_RECENT_SCORES = 96  # measurements from which a controller tells how the scores have drifted


class Account(Options):
    """What was served under one rule. Exposure is counted in lists, and each column has a number per group.

    Under a rule on users, each of their groups has an account. Its `lists` is then the accuracy that the
    model's own lists were expected to have, and `served` is how much of it was lost.
    """

    rule: str = Field(description="The rule's label.")
    grouping: str = Field(description="What its groups go by.")
    on: Quantity = Field("exposure", description="The quantity that it bounds.")
    segment: str | None = Field(None, description="The users whose lists it counts, if not all.")
    lists: float = Field(ge=0, description="How many lists were served under it.")
    groups: tuple[str, ...] = Field(description="The groups' names.")
    low: list[float] = Field(description="The floors in force.")
    high: list[float] = Field(description="The ceilings in force.")
    served: list[float] = Field(description="The exposure so far.")
    forgiven: list[float] = Field(description="What today's bounds would have asked before they applied.")
    debt: list[float] = Field(description="What is still to be made good; negative for too much.")
    waiting: list[float] = Field(description="The step of the price that is due, but could not help yet.")
    usual: list[float] = Field(description="For a group of users, the accuracy of its usual list.")
    idle: list[float] = Field(description="The lists since the group's debt was last worked out.")
    price: list[float] = Field(description="The prices as moved.")
    window: list[tuple[float, list[float]]] = Field(
        [], description="`lists` and `served` at regular points of the recent past, the oldest first."
    )

    @model_validator(mode="after")
    def _equally_long(self) -> Self:
        columns = [self.low, self.high, self.served, self.forgiven, self.debt, self.waiting, self.idle]
        columns += [self.usual, self.price, *(served for _, served in self.window)]
        if any(len(column) != len(self.groups) for column in columns):
            raise ValueError("its lists differ in length")
        return self


class _CommonState(Options):
    """The fields that both formats of the state have."""

    prices_digest: str = Field(description="Identifies the prices that the controller started from.")
    requests: int = Field(ge=0, lt=2**53, description="How many requests got a list.")
    gain: float = Field(gt=0, description="The factor that brings scores back to the fit's spread.")
    shift: float = Field(description="What is then added, to bring them back to its level.")
    recent_scores: list[tuple[float, float]] = Field(
        min_length=N_RECENT_SCORES,
        max_length=N_RECENT_SCORES,
        description="The level and the spread of recent requests' scores.",
    )


class StateFile(_CommonState):
    """The fields of a controller's state."""

    window: int | None = Field(None, ge=10, description="How many requests count as recent.")
    counts: dict[str, int] = Field({}, description="As `Controller.counts`.")
    accounts: list[Account] = Field(description="One for each rule.")
    updated_prices: PricesFile | None = Field(None, description="The prices, if serving has changed them.")


class _StateFormat1(_CommonState):
    """Each list has a number for each price, and an unused one before those of each rule."""

    moved_prices: list[float]
    served: list[float]
    debt: list[float]
    waiting: list[float]
    last_seen: list[float]


def read_state(path: str | PathLike[str], prices: PricesFile) -> StateFile:
    """The controller's state at `path`. Format 1 names no groups, so it opens only under its own `prices`."""
    names = {*StateFile.model_fields, *_StateFormat1.model_fields}
    version, fields = read_json(path, names, STATE_FORMAT, "state", "Controller.save")
    try:
        if version == STATE_FORMAT:
            return StateFile.parse(fields, "state")
        return _state_from_format_1(_StateFormat1.parse(fields, "state"), prices)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _state_from_format_1(old: _StateFormat1, prices: PricesFile) -> StateFile:
    """The state `old` in today's format. It is refused unless it was saved under these `prices`."""
    rules = prices.stored_rules
    described = [(rule.label, rule.group_names, rule.prices, rule.low, rule.high) for rule in rules]
    if old.prices_digest != hashlib.sha256(ascii(described).encode()).hexdigest():
        raise InputError(
            "it is of format 1, and was saved under other prices. Load it with those, and give that "
            "controller to the new one as carry_over."
        )
    accounts, start = [], 1
    for rule in rules:
        places = slice(start, start + len(rule.prices))
        start = places.stop + 1
        account = {name: getattr(old, name)[places] for name in ("served", "debt", "waiting")}
        account |= {"rule": rule.label, "on": rule.on, "grouping": rule.grouping, "groups": rule.group_names}
        account |= {"low": rule.low, "high": rule.high} | dict.fromkeys(
            ("forgiven", "usual"), [0.0] * len(rule.low)
        )
        account |= {"lists": old.requests, "idle": [old.requests - seen for seen in old.last_seen[places]]}
        accounts.append(account | {"price": old.moved_prices[places]})
    common = {name: getattr(old, name) for name in _CommonState.model_fields}
    return StateFile.parse(common | {"prices_digest": digest_of(prices), "accounts": accounts}, "state")
