"""Columns of any type as text or as numbers, and text that a spreadsheet must not run."""

import re
from dataclasses import dataclass
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.files.reading.formats import SPREADSHEET_DIGITS, BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import JOINER, is_list, lengths_of, regrouped

# What pandas, and so RecBole, takes for a missing value. Here that holds only where a number is due.
MISSING = (
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
PENDING_BYTES = 1 << 24  # how much text waits to be coded in one go
_LOWEST_OF_LENGTH = np.array([0, 0, *10 ** np.arange(1, 18, dtype=np.int64)])  # by a number's digits
_UUID_STORAGE = pa.binary(16)
_SPAN = "{} months {} days {} nanoseconds"
_NUMPY_SCALAR = r"^(?:np|numpy)\.\w+\((.*)\)$"
# Such as 1.23457E+18, 1.2E18, 1e+18 or 12345678901234568.0. Ids such as 1e3 and 12e45 are left alone.
_LONG_FLOAT = r"^-?(?:\d\.\d+[eE]\+?\d\d|\d[eE]\+\d\d|(?:9\d{15}|\d{17,})\.0+)$"
_UNLIKELY_ZEROS = 6  # random digits are all zeros once in a million
_HIT_WORDS = ("true", "t", "yes", "y", "positive", "pos", "relevant", "like", "liked", "click", "clicked")
_MISS_WORDS = (
    *("false", "f", "no", "n", "negative", "neg", "irrelevant", "not relevant", "dislike", "disliked"),
    *("no click", "not clicked", "impression", "shown", "skip", "skipped", "ignored"),
)
_LABEL_NUMBER = r"^[-+]?(\d*[.,]?\d+|\d+\.)([eE][-+]?\d+)?$"


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """A text column in which a value that repeats is held once. `column[3]` is the text of a row.

    Attributes:
        codes: Each row's index in `values`, of shape (rows,).
        values: The distinct strings, in the order of their first rows.
    """

    codes: np.ndarray
    values: pa.Array

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes[row]].as_py()

    def take(self, rows: np.ndarray) -> "CodedColumn":
        """The column of `rows`, which are indices or a mask. Values that they lack are dropped."""
        used = pa.array(self.codes[rows]).dictionary_encode()
        return CodedColumn(used.indices.to_numpy(), self.values.take(used.dictionary))

    def first_row(self, chosen: np.ndarray) -> int:
        """The first row whose value is `chosen`, a mask over `values`."""
        return int(chosen[self.codes].argmax())

    def positions_in(self, known: pa.Array) -> np.ndarray:
        """Each distinct value's index in `known`, or -1."""
        return positions(self.values, known)


def first_rows_of(codes: np.ndarray) -> np.ndarray:
    """The first row of each of the `codes`, of which a new one must be higher than all before it."""
    highest = codes if (codes[1:] >= codes[:-1]).all() else np.maximum.accumulate(codes)
    return np.append(0, np.flatnonzero(highest[1:] != highest[:-1]) + 1)[: len(codes)]


def positions(ids: pa.Array, known: pa.Array) -> np.ndarray:
    """The first index in `known` of each of the `ids`, or -1. Both are text."""
    if 4 * len(ids) < len(known):  # to look an id up costs far less than to put it into a table
        wanted = np.flatnonzero(pc.is_in(known, ids).to_numpy(zero_copy_only=False))
        return np.append(wanted, -1).astype(np.int32)[pc.index_in(ids, known.take(wanted)).fill_null(-1)]
    return pc.index_in(ids, known).fill_null(-1).to_numpy()


def simplified(column: pa.Array) -> pa.Array:
    """The `column` in a type that all of Arrow's functions take.

    Polars' views become plain text and lists. UUIDs, intervals and periods become the text that they print.
    """
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = simplified(column.dictionary)
        if values.type == kind.value_type:
            return column
        return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), as_text(values))
    if is_list(kind):
        return regrouped(simplified(column.flatten()), lengths_of(column))
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name.startswith("pandas."):
            printed = pa.array(map(str, column.to_pandas()), pa.string())
            return pc.if_else(column.storage.is_valid(), printed, None)
        return simplified(column.storage)
    if kind == _UUID_STORAGE:
        coded = column.dictionary_encode()
        uuids = [str(UUID(bytes=value)) for value in coded.dictionary.to_pylist()]
        return pa.DictionaryArray.from_arrays(coded.indices, pa.array(uuids, pa.string()))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        try:
            return column.cast(pa.string())
        except pa.ArrowNotImplementedError:  # pyarrow 17
            return pa.array(column.to_pylist(), pa.string())
    if pa.types.is_interval(kind):
        return pa.array([span and _SPAN.format(*span) for span in column.to_pylist()], pa.string())
    return column


def as_text(column: pa.Array) -> pa.Array:
    """The `column` as strings. A missing value is empty, and `JOINER` stands between a list's values."""
    column = simplified(column)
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


def is_text(kind: pa.DataType) -> bool:
    """Whether a column of this `kind` holds strings, coded or not."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def check_exact(ids: pa.Array) -> None:
    """Raise `BadCell` if any of the `ids` was rounded as a number, since it may have merged with another."""
    if is_list(ids.type) and (several := lengths_of(ids) > 1).any():
        raise BadCell(int(several.argmax()), "holds a list, where one id is due. Write all rows alike.")
    if pa.types.is_floating(ids.type):
        values = ids.to_numpy(zero_copy_only=False)
        rounded = np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if rounded.any():
            row = int(rounded.argmax())
            raise BadCell(row, f"holds {values[row]:g}, a float that has lost digits. Store ids as text.")
    elif is_text(ids.type) and len(ids):
        cells = as_text(ids.dictionary if pa.types.is_dictionary(ids.type) else ids)
        if found := _written_as_float(cells):
            fault = "a float that has lost digits"
        elif found := _cut_by_spreadsheet(cells):
            fault = "which ends in zeros after 15 digits, like each long id near it: it has lost digits"
        else:
            return
        row = pc.index(as_text(ids), found).as_py()
        if row >= 0:  # a coded column may list a value that no row has
            raise BadCell(
                row,
                f"holds '{found}', {fault}. A spreadsheet rounds long numbers, so different ids may now be "
                "the same. Export the table again with its ids as text. If these are the true ids, put a "
                "letter before each.",
            )


def _written_as_float(cells: pa.Array) -> str | None:
    """The first cell such as 1.23457E+18, if there is one."""
    _, offsets, text = cells.buffers()  # a slice has those of its whole column
    start, end = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]].tolist()
    characters = text[start:end].to_pybytes()
    if b"." not in characters and b"+" not in characters:  # far quicker than the pattern
        return None
    found = cells.filter(pc.match_substring_regex(cells, _LONG_FLOAT))
    return found[0].as_py() if len(found) else None


def _cut_by_spreadsheet(cells: pa.Array) -> str | None:
    """The first whole number of over 15 digits, if all of them go on with more zeros than chance gives."""
    lengths = pc.binary_length(cells)
    if not len(cells) or pc.max(lengths).as_py() <= SPREADSHEET_DIGITS:
        return None
    long = cells.filter(pc.and_(pc.greater(lengths, SPREADSHEET_DIGITS), pc.ascii_is_decimal(cells)))
    if not pc.all(pc.ends_with(long, "0")).as_py():
        return None
    tails = "".join(value[SPREADSHEET_DIGITS:] for value in long.unique().to_pylist())
    return long[0].as_py() if set(tails) == {"0"} and len(tails) >= _UNLIKELY_ZEROS else None


def as_numbers(column: pa.Array, decimal_comma: bool = False, comma_option: str = "") -> np.ndarray:
    """A column as floats, with NaN where a value is missing. Raises `BadCell` for other text.

    Args:
        column: Numbers, or text that spells them.
        decimal_comma: Whether the text has a comma as its decimal mark.
        comma_option: How the user can set `decimal_comma`, for messages. Empty if they cannot.
    """
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    written = cells = as_text(column)
    if decimal_comma:
        # A point may then group thousands, so it must not pass for a decimal mark.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if (parsed := _cast(cells, pa.float64())) is not None:
        return parsed
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), _NUMPY_SCALAR, r"\1")
    cells = pc.if_else(pc.is_in(written, pa.array(MISSING)), None, cells)
    if (parsed := _cast(cells, pa.float64())) is not None:
        return parsed
    row = _first_failure(cells, pa.float64())
    value = written[row].as_py().replace(JOINER, ", ")
    if decimal_comma:
        remedy = f"With {comma_option}, write it like 1234,5."
    elif re.fullmatch(r"[-+]?[\d.,' ]*,[\d.]+([eE][-+]?\d+)?", value):
        remedy = "The comma may mark decimals or thousands. Write it like 1234.5"
        remedy += f", or give {comma_option}." if comma_option else "."
    else:
        remedy = "Write it like 1234.5, or remove the row."
    raise BadCell(row, f"holds '{shorten(value)}', which is not a number. {remedy}")


def label_values(cells: pa.Array) -> np.ndarray:
    """Each of the text `cells` as a label: its number, 1 or 0 for a word such as yes or no, and else NaN."""
    words = pc.replace_substring(pc.utf8_lower(cells), "_", " ")
    for number, spellings in ("1", _HIT_WORDS), ("0", _MISS_WORDS):
        cells = pc.if_else(pc.is_in(words, pa.array(spellings)), number, cells)
    numbers = pc.if_else(
        pc.match_substring_regex(cells, _LABEL_NUMBER), pc.replace_substring(cells, ",", "."), None
    )
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def marks_only_hits(labels: np.ndarray) -> bool:
    """Whether the `labels` of a column's filled cells are all 1, so that an empty cell is a miss."""
    return len(labels) > 0 and bool((labels == 1).all())


def as_times(cells: pa.Array) -> np.ndarray:
    """Text `cells` as floats: numbers as they are, and ISO 8601 dates as seconds since 1970."""
    if len(cells) and str(cells[0].as_py()).endswith(" UTC"):  # as BigQuery exports them
        cells = pc.replace_substring(cells, " UTC", "Z")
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
    """The cells in this type, or None if one does not fit it."""
    try:
        return cells.cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _first_failure(cells: pa.Array, kind: pa.DataType) -> int:
    """The first row that does not fit the type. Arrow does not name it, so it is found by halving."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(cells[low:middle], kind) is None else (middle, high)
    return low


class ColumnCoder:
    """Codes a text column as its blocks arrive, so that a value that repeats is held once.

    Args:
        unguard: Whether to remove the apostrophe that `guarded` puts before a formula.
    """

    def __init__(self, *, unguard: bool) -> None:
        self._unguard = unguard
        self._pending: list[pa.Array] = []
        self._values: list[pa.Array] = []  # they may repeat
        self._n_values = 0
        self._blocks: list[tuple[int, np.ndarray]] = []  # each block's codes, and the value that 0 stands for

    def add(self, column: pa.Array) -> None:
        """Take the next rows of the `column`."""
        if pa.types.is_dictionary(column.type):
            used = column.indices.dictionary_encode("encode")
            self._flush()
            self._keep([used.indices.to_numpy()], column.dictionary.take(used.dictionary))
            return
        column = column if pa.types.is_integer(column.type) else as_text(column)
        if _comes_in_runs(column):
            # A user's rows mostly stand together, and comparing neighbours is quicker than hashing.
            runs = pc.run_end_encode(column)
            lengths = np.diff(runs.run_ends.to_numpy(), prepend=0)
            codes = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
            self._flush()
            self._keep([codes], _as_integers_if_exact(runs.values))
            return
        column = _as_integers_if_exact(column)
        if self._pending and (
            column.type != self._pending[0].type or sum(part.nbytes for part in self._pending) > PENDING_BYTES
        ):
            self._flush()
        self._pending.append(column)

    def finish(self) -> CodedColumn:
        """The whole column. The coder is empty afterwards."""
        self._flush()
        (places, values), row = self._merged_values(), 0
        codes = np.empty(sum(len(block) for _, block in self._blocks), np.int32)
        for first, block in self._blocks:
            places[first:].take(block, out=codes[row : row + len(block)], mode="clip")
            row += len(block)
        self._values, self._blocks, self._n_values = [], [], 0
        return CodedColumn(codes, values)

    def _merged_values(self) -> tuple[np.ndarray, pa.Array]:
        """The code of each value that was kept, and the distinct values as text."""
        parts, kinds = self._values, {part.type for part in self._values}
        if len(kinds) != 1 or not pa.types.is_integer(*kinds) or any(part.null_count for part in parts):
            parts = [unguarded(as_text(part)) if self._unguard else as_text(part) for part in parts]
        values = pa.concat_arrays(parts or [pa.array([], pa.string())])
        if pc.all(pc.less_equal(values[:-1], values[1:])).as_py():  # sorted ids need no hashing
            is_new = np.append(True, pc.not_equal(values[:-1], values[1:]).to_numpy(zero_copy_only=False))
            return is_new.cumsum(dtype=np.int32) - 1, as_text(values.filter(is_new))
        merged = values.dictionary_encode()
        return merged.indices.to_numpy(), as_text(merged.dictionary)

    def _keep(self, blocks: list[np.ndarray], values: pa.Array) -> None:
        """Store blocks of codes that are indices in `values`."""
        self._blocks += [(self._n_values, block) for block in blocks]
        self._values.append(values)
        self._n_values += len(values)

    def _flush(self) -> None:
        """Code the columns that wait."""
        if self._pending:
            chunks = pa.chunked_array(self._pending).dictionary_encode("encode").chunks
            self._keep([chunk.indices.to_numpy() for chunk in chunks], chunks[-1].dictionary)
            self._pending = []


def _as_integers_if_exact(cells: pa.Array) -> pa.Array:
    """Text `cells` as integers if they would be written just so again. Those are hashed thrice as fast."""
    if not is_text(cells.type) or not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return cells
    lengths = pc.binary_length(cells).to_numpy()
    if lengths.max() >= len(_LOWEST_OF_LENGTH):
        return cells
    numbers = cells.cast(pa.int64())
    has_leading_zeros = (numbers.to_numpy() < _LOWEST_OF_LENGTH.take(lengths)).any()
    return cells if has_leading_zeros else numbers


def _comes_in_runs(column: pa.Array) -> bool:
    """Whether, in the first rows, a value mostly repeats more than four times in a row."""
    head = column[:1000]
    return 4 * len(pc.run_end_encode(head).values) < len(head)


# A sign or @ before a plain word or number calls nothing, so ids such as -5, -x_Y and @ann are left alone.
# Apostrophes in front count too: otherwise an id that begins with one could not be told from a guarded one.
_LEAD = r"'*[\s\pZ]*"
_FORMULA = _LEAD + r"(?:=|[-+@](?s:.*)(?:[^\pL\pN_.@+-]|[^eE]\+))"


def is_formula(cells: pa.Array) -> pa.Array:
    """A mask of the text `cells` that a spreadsheet would run."""
    # Arrow compiles a pattern on every call, which for all of Unicode's letters takes milliseconds.
    suspects = pc.match_substring_regex(cells, f"^{_LEAD}[-+@=]")
    return pc.match_substring_regex(cells, f"^{_FORMULA}") if pc.any(suspects).as_py() else suspects


def guarded(cells: pa.Array) -> pa.Array:
    """The text `cells`, with an apostrophe before each formula."""
    return pc.if_else(is_formula(cells), pc.binary_join_element_wise("'", cells, ""), cells)


def unguarded(cells: pa.Array) -> pa.Array:
    """The text `cells` without the apostrophes that `guarded` adds."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.if_else(
        pc.match_substring_regex(cells, f"^'{_FORMULA}"), pc.utf8_slice_codeunits(cells, 1), cells
    )
