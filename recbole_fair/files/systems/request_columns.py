"""What a log says about each request beside its items, such as its day, surface or country.

An audit is sliced and filtered by such columns, and a rule may hold within each of their values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.errors import InputError, option, suggest
from recbole_fair.files.reading.cells import CodedColumn, as_text, as_times, simplified
from recbole_fair.files.reading.columns import TIME, USER
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.files.systems.id_index import IdIndex
from recbole_fair.files.systems.layout import TableLayout

PERIODS = ("day", "week", "month")
_VALUES_OFFERED, _MOST_UNSEEN_NAMED = 1000, 3
_MIDNIGHT = r"^(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?(Z|[-+]\d\d:?\d\d)?$"
_MOST_SERIAL_DAYS = 100_000  # times that are all below this count days, as a spreadsheet does, or events
_SECONDS_PER_DAY = 86_400
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LAST_DAY = np.datetime64("2200-01-01").astype(int)


class RequestColumns:
    """Finds each of some names among the log's columns, the periods of its times, or the users' columns.

    Args:
        layout: How the log's lists are read.
        names: The names that are wanted.
        users: The table of users, if there is one.

    Attributes:
        layout: The given layout, which now also reads what the names need.
        roles: For each name, the role in `layout` that its values come from.
    """

    def __init__(self, layout: TableLayout, names: Sequence[str], users: LabelTable | None) -> None:
        self.layout, self.roles = layout, dict[str, str]()
        self._users: dict[str, tuple[IdIndex, CodedColumn]] = {}  # by name: the users' ids, and their values
        for name in dict.fromkeys(names):
            if (position := layout.header.find([name])) is not None:
                self._add_column(name, f"request's {len(self.roles)}", position)
            elif name.lower() in PERIODS:
                self._add_column(name, TIME, _time_position(layout, name))
            elif users and USER in layout.columns and users.header.find([name]) is not None:
                self.roles[name] = USER
                labels = ["|".join(sorted(values)) for values in users.labels(name)]
                self._users[name] = IdIndex(users.ids), coded_text(pa.array([*labels, ""]))
            else:
                known = [*layout.header.names, *PERIODS, *(users.header.names if users else ())]
                tables = f"{layout.source.path}, nor has {users.source.path}" if users else layout.source.path
                raise InputError(f"There is no column '{name}' in {tables}. {suggest(name, known)}")

    @property
    def uses(self) -> dict[str, str]:
        """By role, what a column serves as, for `TableLayout.describe`."""
        uses = {role: "a label of the request" for role in self.roles.values() if role not in (TIME, USER)}
        return uses | {TIME: "time (in UTC, if a zone is written)"}

    def values(self, name: str, cells: pa.Array) -> CodedColumn:
        """The values of `name` in some rows, from their `cells` in its role. Raises `BadCell` for a time."""
        if self.roles[name] == TIME:
            return _periods(self._days_of_times(cells), name.lower())
        if name in self._users:
            index, by_user = self._users[name]
            coded = by_user.take(index.numbers(cells))  # the last value, an empty one, is that of user -1
        else:
            coded = coded_text(cells)
            plain = _without_midnight(coded.values).dictionary_encode()
            coded = CodedColumn(plain.indices.to_numpy()[coded.codes], plain.dictionary)
        return CodedColumn(coded.codes, pc.if_else(pc.equal(coded.values, ""), UNLABELLED, coded.values))

    def in_one_type(self, role: str, cells: pa.Array) -> pa.Array:
        """The `cells` of `role` in one type however they are stored, and with the same `values`."""
        if role == TIME:
            return pa.array(self._days_of_times(cells) * _SECONDS_PER_DAY, pa.timestamp("s"))
        return as_text(cells)

    def is_own_column(self, name: str) -> bool:
        """Whether `name` is a column of the log, and so might differ between the rows of one list."""
        return self.roles[name] not in (TIME, USER)

    def varying(self, name: str) -> str:
        """The sentences that refuse a column `name` whose value changes within a list."""
        return (
            f"'{name}' differs between the rows of one list, so the list is in no single slice. To audit the "
            f"rows that have one of its values, give {option('where', {name: 'VALUE'})}."
        )

    def _days_of_times(self, times: pa.Array) -> np.ndarray:
        """The day of each of the `times`. If they are the log's own days, they keep their zone."""
        if self.layout.columns[TIME] != self.layout.header.find(["day"]):
            return _days(times)
        coded = coded_text(times)
        return _days(_without_midnight(coded.values).take(coded.codes))

    def _add_column(self, name: str, role: str, position: int) -> None:
        """Also read the column `name`, which is at `position`, under `role`."""
        # The column may have another role too, as a time that tells a user's requests apart does.
        self.roles[name] = role
        self.layout = replace(self.layout, columns={**self.layout.columns, role: position})


def is_wanted(values: CodedColumn, wanted: Sequence[str], seen: set[str]) -> np.ndarray:
    """A mask of the rows of `values` that have one of the `wanted` ones. An empty one stands for none.

    `seen` gets the wanted values that occur, and some others to suggest.
    """
    names = pa.array([name or UNLABELLED for name in wanted], pa.string())
    positions = values.positions_in(names)
    seen.update(wanted[position] for position in positions[positions >= 0])
    if len(seen) < _VALUES_OFFERED:
        seen.update(values.values[:_VALUES_OFFERED].to_pylist())
    return (positions >= 0)[values.codes]


def say_unseen(path: object, where: Mapping[str, Sequence[str]], seen: Mapping[str, set[str]]) -> list[str]:
    """Sentences on each value of the filter `where` that no row of `path` has. `is_wanted` filled `seen`."""
    return [
        f"{path}: no row has '{shorten(value)}' as its {name}. {suggest(value, seen[name])}"
        for name, wanted in where.items()
        for value in [value for value in wanted if value not in seen[name]][:_MOST_UNSEEN_NAMED]
    ]


def nothing_matches(path: object, where: Mapping[str, Sequence[str]], seen: Mapping[str, set[str]]) -> str:
    """The refusal of a filter `where` that keeps no row of `path`. `is_wanted` filled `seen`."""
    unmet = {name: wanted for name, wanted in where.items() if seen[name].isdisjoint(wanted)}
    if unmet:
        return say_unseen(path, unmet, seen)[0]
    return f"{path}: no row meets all the conditions of {option('where')}. Leave one out."


def coded_text(cells: pa.Array) -> CodedColumn:
    """`cells` of any type as text. Only the distinct ones are spelt out."""
    cells = simplified(cells)
    if pa.types.is_dictionary(cells.type):
        used = cells.indices.dictionary_encode("encode")
        distinct = cells.dictionary.take(used.dictionary)
    else:
        used = (cells if pa.types.is_integer(cells.type) else as_text(cells)).dictionary_encode("encode")
        distinct = used.dictionary
    merged = as_text(distinct).dictionary_encode()  # a missing cell and an empty one are the same
    return CodedColumn(merged.indices.to_numpy()[used.indices.to_numpy()], merged.dictionary)


def _without_midnight(texts: pa.Array) -> pa.Array:
    """`texts`, with the date alone for a time at midnight. That is how pandas keeps a column of days."""
    return pc.replace_substring_regex(texts, _MIDNIGHT, r"\1")


def _time_position(layout: TableLayout, period: str) -> int:
    """Where the times are. A column of days serves for weeks and months too."""
    position = layout.find(TIME)
    if position is None:
        position = layout.header.find(["day"])
    if position is None:
        raise InputError(
            f"{layout.source.path}: '{period}' needs the time of each request, and no column is called "
            f"'{TIME}'. Give {option('columns', {TIME: 'NAME'})}."
        )
    return position


def _days(times: pa.Array) -> np.ndarray:
    """The day of each of the `times`, counted from 1970. A time with a zone is taken in UTC."""
    kind = times.type
    if pa.types.is_timestamp(kind) and not times.null_count:
        return times.cast(pa.int64()).to_numpy() // (_SECONDS_PER_DAY * _UNITS_PER_SECOND[kind.unit])
    if pa.types.is_integer(kind) and not times.null_count:
        return _days_of_numbers(times.to_numpy())
    text = as_text(times)
    if (empty := pc.equal(text, "").to_numpy(zero_copy_only=False)).any():
        raise BadCell(int(empty.argmax()), "is empty. Fill it in or remove the row.")
    numbers = as_times(text)
    is_date = "-" in text[0].as_py()[1:]
    return (numbers // _SECONDS_PER_DAY).astype(np.int64) if is_date else _days_of_numbers(numbers)


def units_per_second(times: np.ndarray) -> np.ndarray:
    """For each of the Unix `times`, 1 if it is in seconds, 1000 if in milliseconds, and so on.

    A number's size tells its unit: seconds stay below 10^11 until the year 5138, and milliseconds passed that
    in 1973. Micro- and nanoseconds follow in steps of a thousand.
    """
    return 1000 ** np.searchsorted([10**11, 10**14, 10**17], times, side="right")


def _days_of_numbers(numbers: np.ndarray) -> np.ndarray:
    """The days of Unix times, or of dates such as 20240131."""
    days = numbers // (_SECONDS_PER_DAY * units_per_second(numbers))
    is_time = (numbers >= 0) & (days < _LAST_DAY)
    if not is_time.all() or numbers.max() < _MOST_SERIAL_DAYS or _are_dates_with_hours(numbers):
        row = int(is_time.argmin())
        raise BadCell(row, f"holds {numbers[row]}, which is no Unix time. Write it like 2024-01-31 18:05:00.")
    days = days.astype(np.int64)
    if (is_date := (numbers > 1900_00_00) & (numbers < 2200_00_00)).any():
        digits = pa.array(numbers[is_date].astype(np.int64)).cast(pa.string())
        dates = pc.strptime(digits, "%Y%m%d", "s", error_is_null=True)
        if not dates.null_count:
            days[is_date] = dates.cast(pa.int64()).to_numpy() // _SECONDS_PER_DAY
    return days


def _are_dates_with_hours(numbers: np.ndarray) -> bool:
    """Whether all `numbers` are like 2024013118 or 202401311805, which would be read as 2034 and 1976."""
    for after_date in 100, 100_00:
        if numbers.min() >= 2000_00_00 * after_date and numbers.max() < 2100_00_00 * after_date:
            hours = pa.array(numbers.astype(np.int64) * 100 // after_date).unique().cast(pa.string())
            return not pc.strptime(hours, "%Y%m%d%H", "s", error_is_null=True).null_count
    return False


def _periods(days: np.ndarray, period: str) -> CodedColumn:
    """Each day's `period` by name: 2024-01-31, its week's Monday, or 2024-01."""
    if period == "week":
        days = days - (days + 3) % 7  # day 0 was a Thursday
    starts = days.astype("datetime64[D]").astype("datetime64[M]" if period == "month" else "datetime64[D]")
    coded = pa.array(starts.view(np.int64)).dictionary_encode()
    names = coded.dictionary.to_numpy().view(starts.dtype).astype(str)
    return CodedColumn(coded.indices.to_numpy(), pa.array(names.tolist(), pa.string()))
