"""Turning many ids into numbers at once.

A dictionary takes longer for a request's ids than all of the ranking does. Here they are joined into one
text, and a kernel looks each up in a hash table.
"""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.compiled import kernel
from recbole_fair.core.group_definitions import as_text
from recbole_fair.errors import InputError

_EMPTY = -1
_ZERO, _MINUS = np.uint64(ord("0")), ord("-")
_LONGEST_NUMBER = 21  # in bytes, with its sign and the separator
_SEPARATOR, _ESCAPED = "\0", "\ud800"  # the latter is in no valid text, and stands in for the former in an id


class IdNumbers:
    """Numbers the distinct `ids` in their order. Ids are compared as text."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._text = _joined(ids)
        (self._starts, hashes), self._slots = _split(self._text), _empty_table(len(ids))
        _find(self._text, self._starts, hashes, self._text, self._starts, self._slots, True)

    def of(self, ids: Sequence[Any] | pa.StringArray) -> np.ndarray:
        """The number of each of `ids`. Each distinct unknown one gets its own, beyond those of the known."""
        text = _joined_column(ids) if isinstance(ids, pa.StringArray) else _joined(ids)
        return _look_up(text, self._text, self._starts, self._slots)


def _joined_column(ids: pa.StringArray) -> bytes:
    """`_joined` for a column without nulls. It makes no Python object for each id."""
    (text,) = pc.binary_join(pa.ListArray.from_arrays([0, len(ids)], ids), _SEPARATOR)
    joined = text.as_buffer().to_pybytes() + _SEPARATOR.encode()
    n_separators = len(joined) - np.count_nonzero(np.frombuffer(joined, np.uint8))
    return joined if n_separators == len(ids) else _joined(ids.to_pylist())


def _joined(ids: Sequence[Any]) -> bytes:
    """The ids as text, each followed by the separator."""
    if not len(ids):
        return b""
    if isinstance(ids[0], int | np.integer):
        with suppress(TypeError, OverflowError):  # some other id is text, or too long a number
            return _in_digits(np.frombuffer(array("q", ids), np.int64)).tobytes()
    try:
        text = _SEPARATOR.join(ids)
    except TypeError:
        kinds = set(map(type, ids))
        if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
            raise InputError("Each item id must be text or a whole number.") from None
        ids = list(map(str if kinds <= {int, str} else as_text, ids))
        text = _SEPARATOR.join(ids)
    if text.count(_SEPARATOR) >= len(ids):
        text = _SEPARATOR.join(one.replace(_SEPARATOR, _ESCAPED) for one in ids)
    return (text + _SEPARATOR).encode(errors="surrogatepass")


@kernel
def _in_digits(numbers: np.ndarray) -> np.ndarray:
    """The bytes that `_joined` gives for whole `numbers`. Python takes ten times as long to write them."""
    text, ten = np.zeros(len(numbers) * _LONGEST_NUMBER, np.uint8), np.uint64(10)
    at = len(text)  # it is written backwards, since the last digit is found first
    for number in numbers[::-1]:
        rest, at = np.uint64(abs(number)), at - 2
        while rest >= ten:
            text[at], rest, at = _ZERO + rest % ten, rest // ten, at - 1
        text[at] = _ZERO + rest
        if number < 0:
            at -= 1
            text[at] = _MINUS
    return text[at:]


@kernel
def _look_up(text: bytes, known: bytes, known_starts: np.ndarray, known_slots: np.ndarray) -> np.ndarray:
    """The number of each id in `text`. An unknown one gets the count of the known, plus its first place."""
    starts, hashes = _split(text)
    numbers = _find(text, starts, hashes, known, known_starts, known_slots, False)
    if len(numbers) and numbers.min() == _EMPTY:
        first_places = _find(text, starts, hashes, text, starts, _empty_table(len(numbers)), True)
        for at in range(len(numbers)):
            if numbers[at] == _EMPTY:
                numbers[at] = len(known_starts) - 1 + first_places[at]
    return numbers


@kernel
def _split(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where each id of a joined `text` starts, and last its length; and a hash of each id."""
    codes, n_ids = np.frombuffer(text, np.uint8), 0
    for place in range(len(codes)):
        n_ids += codes[place] == 0
    starts, hashes = np.zeros(n_ids + 1, np.uint64), np.empty(n_ids, np.uint32)
    at = np.uint64(0)
    for number in range(n_ids):
        state = np.uint64(0)
        while codes[at]:
            state = state * np.uint64(257) + codes[at]
            at += np.uint64(1)
        at += np.uint64(1)
        starts[number + 1], hashes[number] = at, state * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return starts, hashes


@kernel
def _empty_table(n_ids: int) -> np.ndarray:
    """A hash table whose size is a power of two, and of which at least three quarters will stay empty."""
    size = 4
    while size < 4 * n_ids:
        size *= 2
    return np.full(size, _EMPTY, np.int32)


@kernel
def _find(
    text: bytes,
    starts: np.ndarray,
    hashes: np.ndarray,
    keys: bytes,
    key_starts: np.ndarray,
    slots: np.ndarray,
    enters: bool,
) -> np.ndarray:
    """For each id of `text`, its number among those of `keys`, or _EMPTY.

    Args:
        text: The joined ids to look for.
        starts: As `_split` gives them for `text`.
        hashes: Likewise.
        keys: The joined ids that the table is for.
        key_starts: As `_split` gives them for `keys`.
        slots: The hash table, which holds numbers.
        enters: Whether an id that is not found is entered under its own number. `keys` is then `text`.
    """
    codes, key_codes = np.frombuffer(text, np.uint8), np.frombuffer(keys, np.uint8)
    numbers, last, one = np.empty(len(hashes), np.int32), np.uint64(len(slots) - 1), np.uint64(1)
    for at in range(len(hashes)):
        start, length, slot = starts[at], starts[at + 1] - starts[at], hashes[at] & last
        while slots[slot] != _EMPTY:
            key = np.uint64(slots[slot])
            other, n_alike = key_starts[key], np.uint64(0)
            # Each id ends with the separator, so one of another length differs before its end.
            while n_alike < length and codes[start + n_alike] == key_codes[other + n_alike]:
                n_alike += one
            if n_alike == length:
                break
            slot = (slot + one) & last
        if enters and slots[slot] == _EMPTY:
            slots[slot] = at
        numbers[at] = slots[slot]
    return numbers
