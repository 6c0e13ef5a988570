"""The one exception for a user's mistake, and help with wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause and the remedy."""


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists some when none is near."""
    by_lower = {option.lower(): option for option in known}
    if near := get_close_matches(str(name).lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[near[0]]}'?"
    options = sorted(by_lower.values())
    return f"Choose from: {', '.join(options[:15])}{', ...' if len(options) > 15 else '.'}"
