"""The `--target` flag: `equal`, `high=0.3,low=0.7`, `high>=30%` or `{high: {min: 0.3}}`."""

import re
from decimal import Decimal

from recbole_fair.errors import InputError
from recbole_fair.groups import TargetSpec
from recbole_fair.settings.fair import FairBlock
from recbole_fair.settings.values import parse_value

_WISH = re.compile(r"\s*(.+?)\s*(>=|<=|≥|≤|=|:)\s*(\d*\.?\d+)\s*(%?)\s*(?:[,;]|$)")
_SIDES = {
    ">=": ("min",),
    "≥": ("min",),
    "<=": ("max",),
    "≤": ("max",),
    "=": ("min", "max"),
    ":": ("min", "max"),
}


def parse_target(text: str) -> TargetSpec:
    text = text.strip()
    if text.lower() in ("equal", "avg_equal"):
        return text.lower()
    if text.startswith("{") and isinstance(written := parse_value("--target", text), dict):
        try:
            return FairBlock.parse({"target": written}, "--target").target[0]
        except InputError:
            raise _not_understood(text) from None

    limits: dict[str, dict[str, float]] = {}
    position, exact = 0, True
    while position < len(text) or not limits:
        if not (wish := _WISH.match(text, position)):
            raise _not_understood(text)
        name, sign, number, percent = wish.groups()
        for side in _SIDES[sign]:
            if side in limits.setdefault(name, {}):
                raise InputError(f"--target gives '{name}' twice. Keep one.")
            limits[name][side] = float(Decimal(number) / (100 if percent else 1))
        position, exact = wish.end(), exact and len(_SIDES[sign]) == 2
    return {name: sides["min"] for name, sides in limits.items()} if exact else limits


def _not_understood(text: str) -> InputError:
    return InputError(
        f"--target: '{text}' is not a target. Write equal, avg_equal, shares like high=0.3,low=0.7, or "
        "bounds like 'high>=0.3' (in quotes, or the shell takes the >)."
    )
