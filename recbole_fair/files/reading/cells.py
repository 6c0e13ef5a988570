"""Columns of any type as text or as numbers, and text that a spreadsheet must not run."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import JOINER, is_list, lengths_of, regrouped

# What pandas, and so RecBole, takes for a missing value. Here that holds only where a number is due.
MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
PENDING_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """A text column as its distinct `values`, in order of first appearance, and each row's index in them."""

    codes: np.ndarray
    values: pa.Array

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]].as_py()

    def take(self, rows: np.ndarray) -> "CodedColumn":
        used = pa.array(self.codes[rows]).dictionary_encode()
        return CodedColumn(used.indices.to_numpy(), self.values.take(used.dictionary))

    def first_row(self, chosen: np.ndarray) -> int:
        """The first row whose value is `chosen`, a mask over `values`."""
        return int(chosen[self.codes].argmax())

    def positions_in(self, known: pa.Array) -> np.ndarray:
        """Each distinct value's index in `known`, or -1."""
        return pc.index_in(self.values, known).fill_null(-1).to_numpy()


class BadCell(Exception):
    """Its message follows the column's name. Whoever reads the file adds the place."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices).fill_null("")
    if is_list(column.type):
        column = pc.binary_join(regrouped(as_text(column.flatten()), lengths_of(column)), JOINER)
    elif pa.types.is_floating(column.type):
        # Whole-number ids turn into floats in a data frame that once held a missing one.
        values = column.to_numpy(zero_copy_only=False)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        column = pc.if_else(whole, digits, pa.array(values, from_pandas=True).cast(pa.string()))
    elif pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


def check_exact(ids: pa.Array) -> None:
    """A long id that has become a float has lost digits, and may have merged with another."""
    if pa.types.is_floating(ids.type):
        values = ids.to_numpy(zero_copy_only=False)
        if (rounded := np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
            row = int(rounded.argmax())
            raise BadCell(row, f"holds {values[row]:g}, a float that has lost digits. Store ids as text.")


def as_numbers(column: pa.Array, decimal_comma: bool, comma_remedy: str) -> np.ndarray:
    """NaN where a value is missing."""
    if (
        pa.types.is_integer(column.type)
        or pa.types.is_floating(column.type)
        or pa.types.is_boolean(column.type)
    ):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    written = cells = as_text(column)
    if decimal_comma:
        # A point may then group thousands, so it must not pass for a decimal mark.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if (parsed := _cast(cells, pa.float64())) is not None:
        return parsed
    cells = pc.if_else(pc.is_in(written, pa.array(MISSING)), None, pc.replace_substring(cells, "−", "-"))
    if (parsed := _cast(cells, pa.float64())) is not None:
        return parsed
    row = _first_failure(cells, pa.float64())
    value = written[row].as_py().replace(JOINER, ", ")
    if decimal_comma:
        remedy = "With --decimal-comma, write it like 1234,5."
    elif re.fullmatch(r"[-+]?[\d.,' ]*,[\d.]+([eE][-+]?\d+)?", value):
        remedy = f"The comma may mark decimals or thousands. Write it like 1234.5{comma_remedy}."
    else:
        remedy = "Write it like 1234.5, or remove the row."
    raise BadCell(row, f"holds '{shorten(value)}', which is not a number. {remedy}")


def as_times(cells: pa.Array) -> np.ndarray:
    """Numbers as they are, and ISO 8601 dates as seconds since 1970."""
    kinds = (pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
    kind = next((kind for kind in kinds if _cast(cells[:1], kind) is not None), kinds[0])
    if (times := _cast(cells, kind)) is None:
        row = _first_failure(cells, kind)
        raise BadCell(
            row,
            f"holds '{shorten(cells[row].as_py())}'. Write all times as numbers, or all like 2024-01-31 or "
            "2024-01-31 18:05:00, where day and month cannot be confused.",
        )
    return times if kind == kinds[0] else times.astype(np.int64) / 10**9


def _cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    try:
        return cells.cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _first_failure(cells: pa.Array, kind: pa.DataType) -> int:
    """Arrow does not say which cell it failed on."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(cells[low:middle], kind) is None else (middle, high)
    return low


class ColumnCoder:
    """Codes a text column as its blocks arrive, so that a value that repeats is held once."""

    def __init__(self, *, unguard: bool) -> None:
        self._unguard = unguard
        self._pending: list[pa.Array] = []
        self._values: list[pa.Array] = []  # they may repeat
        self._n_values = 0
        self._blocks: list[tuple[int, np.ndarray]] = []  # each block's codes, and the value that 0 stands for

    def add(self, column: pa.Array) -> None:
        if pa.types.is_dictionary(column.type):
            used = column.indices.dictionary_encode("encode")
            self._flush()
            self._keep([used.indices.to_numpy()], column.dictionary.take(used.dictionary))
            return
        column = column if pa.types.is_integer(column.type) else as_text(column)
        if 4 * len(pc.run_end_encode(column[:1000]).values) < len(column[:1000]):
            # A user's rows mostly stand together, and comparing neighbours is quicker than hashing.
            runs = pc.run_end_encode(column)
            lengths = np.diff(runs.run_ends.to_numpy(), prepend=0)
            self._flush()
            self._keep([np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)], runs.values)
            return
        if self._pending and (
            column.type != self._pending[0].type or sum(part.nbytes for part in self._pending) > PENDING_BYTES
        ):
            self._flush()
        self._pending.append(column)

    def finish(self) -> CodedColumn:
        self._flush()
        parts = [unguarded(part) if self._unguard else part for part in self._values]
        merged = pa.concat_arrays([pa.array([], pa.string()), *parts]).dictionary_encode()
        places, row = merged.indices.to_numpy(), 0
        codes = np.empty(sum(len(block) for _, block in self._blocks), np.int32)
        for first, block in self._blocks:
            places[first:].take(block, out=codes[row : row + len(block)], mode="clip")
            row += len(block)
        self._values, self._blocks, self._n_values = [], [], 0
        return CodedColumn(codes, merged.dictionary)

    def _keep(self, blocks: list[np.ndarray], values: pa.Array) -> None:
        self._blocks += [(self._n_values, block) for block in blocks]
        self._values.append(as_text(values))
        self._n_values += len(values)

    def _flush(self) -> None:
        if self._pending:
            chunks = pa.chunked_array(self._pending).dictionary_encode("encode").chunks
            self._keep([chunk.indices.to_numpy() for chunk in chunks], chunks[-1].dictionary)
            self._pending = []


# A sign or @ before a plain word or number calls nothing, so ids such as -5, -x_Y and @ann are left alone.
# Apostrophes in front count too: otherwise an id that begins with one could not be told from a guarded one.
_LEAD = r"'*[\s\pZ]*"
_FORMULA = _LEAD + r"(?:=|[-+@](?s:.*)(?:[^\pL\pN_.@+-]|[^eE]\+))"


def is_formula(cells: pa.Array) -> pa.Array:
    # Arrow compiles a pattern on every call, which for all of Unicode's letters takes milliseconds.
    suspects = pc.match_substring_regex(cells, f"^{_LEAD}[-+@=]")
    return pc.match_substring_regex(cells, f"^{_FORMULA}") if pc.any(suspects).as_py() else suspects


def guarded(cells: pa.Array) -> pa.Array:
    """An apostrophe goes before each formula."""
    return pc.if_else(is_formula(cells), pc.binary_join_element_wise("'", cells, ""), cells)


def unguarded(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.if_else(
        pc.match_substring_regex(cells, f"^'{_FORMULA}"), pc.utf8_slice_codeunits(cells, 1), cells
    )
