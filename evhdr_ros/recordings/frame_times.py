"""Parses a frame-times file."""

import re
from decimal import Decimal

from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.text_table import TextRow, TextTable, is_number, parse_table, split_words
from evhdr_ros.recordings.units import UNIT_EXPONENTS, parse_time_unit

TIME_WORDS = frozenset({"t", "ts", "time", "times", "timestamp", "timestamps", "stamp", "stamps"})
DEFAULT_UNIT_NS = 10**9
MAX_TIME_NS = 1 << 62


def parse_frame_times(text: str) -> list[int]:
    """Return the ascending times in `text`, in nanoseconds. Raises `InvalidDataError`, which names the line.

    A header may name the time column and its unit. Otherwise the first column holds seconds. Other columns are ignored.
    """
    table = parse_table(list(enumerate(text.splitlines(), 1)), allow_decimal_comma=True)
    if not table.rows:
        raise InvalidDataError("it contains no times; give one time in seconds per row")
    column_index, unit_ns = _select_time_column(table)
    times: list[int] = []
    for row in table.rows:
        if column_index >= len(row.fields) or not is_number(row.fields[column_index]):
            raise row.create_error(f"has no finite time in column {column_index + 1}")
        time_ns = round(_parse_decimal(row.fields[column_index]) * unit_ns)
        if abs(time_ns) >= MAX_TIME_NS:
            raise row.create_error("is too large for a time in seconds; name the unit in a header, such as t [ns]")
        if times and time_ns < times[-1]:
            raise row.create_error("goes back in time; sort the times")
        times.append(time_ns)
    return times


def _select_time_column(table: TextTable) -> tuple[int, int]:
    """Return the index of the time column, and the nanoseconds in its unit."""
    first_row = table.rows[0]
    if sum(map(is_number, first_row.fields)) > 1 or not is_number(first_row.fields[0]):
        for header in reversed(table.preamble):
            if (column_index := _find_named_column(header, first_row)) is not None:
                return column_index, _find_stated_unit(table, column_index)
        _check_first_column(table.rows)
    elif len(table.rows) > 2 and all(row.text.startswith(f"{index},") for index, row in enumerate(table.rows)):
        raise first_row.create_error("has either a decimal comma or a frame index; use a decimal point, or a header")
    return 0, _find_stated_unit(table, 0)


def _find_named_column(header: TextRow, first_row: TextRow) -> int | None:
    if len(header.fields) != len(first_row.fields):
        return None
    names = [split_words(field) for field in header.fields]
    candidates = [index for index, words in enumerate(names) if TIME_WORDS.intersection(words)]
    if len(candidates) > 1:  # prefer `timestamp` to `exposure_time`
        candidates = [
            index for index in candidates if all(word in TIME_WORDS or _find_unit(word) for word in names[index])
        ]
        if len(candidates) != 1:
            raise header.create_error("names several time columns; keep one")
    return candidates[0] if candidates else None


def _check_first_column(rows: list[TextRow]) -> None:
    """Refuse a first column that may be a frame index, and a list of times on one line."""
    if sum(map(is_number, rows[0].fields)) < 2:
        return
    is_integer_column = all(
        row.fields and is_number(row.fields[0]) and (value := _parse_decimal(row.fields[0])) == value.to_integral()
        for row in rows
    )
    if is_integer_column or len(rows) == 1:
        raise rows[0].create_error("has several numbers, and any may be the time; add a header that names it t")


def _find_stated_unit(table: TextTable, column_index: int) -> int:
    """Return the unit that the preamble gives for the time column, as in `t_us` or `# times in ms`, or else seconds."""
    for row in reversed(table.preamble):
        words = split_words(row.text)
        is_header = len(row.fields) == len(table.rows[0].fields) and "in" not in row.fields
        if is_header and (unit_ns := _find_unit(row.fields[column_index])):
            return unit_ns
        if not is_header and TIME_WORDS.intersection(words) and (unit_ns := _find_unit(row.text)):
            return unit_ns
    return DEFAULT_UNIT_NS


def _find_unit(text: str) -> int | None:
    words = split_words(re.sub(r"\d\s*[^\W\d]+|'s\b", "", text))  # `5 ms` is a quantity, not the column's unit
    return next((10 ** UNIT_EXPONENTS[unit] for unit in map(parse_time_unit, words) if unit), None)


def _parse_decimal(field: str) -> Decimal:
    return Decimal(field.replace(",", "."))
