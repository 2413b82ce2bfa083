"""Detects the separator, the columns, the time unit and the sensor size of a text file from its first lines."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.readers.column_roles import ROLES, find_named_columns, infer_columns, parse_column_name
from evhdr_ros.recordings.sensor_size import Size
from evhdr_ros.recordings.units import UNIT_PATTERNS, parse_time_unit

SEPARATORS = ";\t|, "  # a space stands for any run of blanks
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")
COMMENT = re.compile(r"(#|%|//).*")
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|SPILL|VALUE)!)")
GROUPED_INTEGER, MIN_GROUPED_TIMES = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+"), 50
POLARITY_WORDS = {"true": 1, "false": 0, "on": 1, "off": 0, "+": 1, "-": 0}
SAMPLE_ROW_COUNT = 1000
MAX_PARSED_LINE_LENGTH = 10_000
# Such as "timestamps are in ms" or "time unit: us", but not "exposure time in ms" or "time (s): 12".
UNIT_STATEMENT = re.compile(
    r"(?<!exposure[ _])(?<![^\W_])(?:ts?|times?|time ?stamps?|units?)"
    r"(?:[\s:=(\[_,\"-]+(?:is|are|in|as|of|units?|column|values|given|stored|measured|expressed|integer|float|unix))*"
    rf"[\s:=(\[_,/\"-]+({'|'.join(UNIT_PATTERNS.values())})\b(?![\s)\]]*[:=]\s*\d)",
    re.IGNORECASE,
)


class TextLayout(NamedTuple):
    header_line_count: int  # lines before the first event
    separator: str
    column_indices: list[int]  # of t, x, y and p
    field_count: int
    time_unit: str | None  # if the header states it
    has_decimal_times: bool
    largest_time: float  # the largest magnitude among the first rows, as stored
    allows_fractional_coordinates: bool
    size: Size | None


def detect_layout(lines: list[str], column_names: str | None) -> TextLayout | None:
    """Return the layout of a file that starts with `lines`, or None if they hold no event rows.

    `column_names`, such as `x,y,p,t`, overrides the header. Raises `InvalidDataError` if the columns are ambiguous.
    """
    header_line_count, separator = next(_find_event_rows(lines), (len(lines), ""))
    header, body = lines[:header_line_count], lines[header_line_count:]
    _reject_invalid_rows(header, separator)
    if not separator:
        return None
    rows = [split_fields(line, separator) for line in body[:: len(body) // SAMPLE_ROW_COUNT + 1]]
    field_count = len(rows[0])
    rows = [row for row in rows if len(row) == field_count and _is_event_row(row)]
    values = np.array([[_parse_field(field) for field in row] for row in rows])
    names = split_fields(column_names, ",") if column_names else _find_column_names(header, separator, field_count)
    indices = find_named_columns(names, field_count) if names else infer_columns(values)
    time_index, x_index, y_index, _ = indices
    coordinates = [row[column_index] for row in rows for column_index in (x_index, y_index)]
    _reject_thousands_separators([row[time_index] for row in rows])
    time_unit = parse_column_name(names[time_index]).time_unit if names else None
    return TextLayout(
        header_line_count,
        separator,
        indices,
        field_count,
        time_unit or _find_stated_unit(header, separator, time_index),
        has_decimal_times=any(not row[time_index].lstrip("+-").isdigit() for row in rows),
        largest_time=float(np.abs(np.nan_to_num(values[:, time_index])).max()),
        allows_fractional_coordinates=_has_decimal_marks(coordinates),
        size=_find_stated_size(header),
    )


def is_ignorable_line(line: str, separator: str) -> bool:
    """Return whether `line`, among the events, is a comment or a header that concatenating files has repeated."""
    content = line.lstrip(SEPARATORS + '"')
    if SPREADSHEET_ERROR.match(content):
        return False
    return content.startswith("#") or _is_header_line(line, separator)


def _is_header_line(line: str, separator: str) -> bool:
    """Return whether `line` names the columns t, x, y and p."""
    return any(_get_roles(names) >= set(ROLES) for names in _split_names(line, separator))


def split_fields(line: str, separator: str) -> list[str]:
    """Return the fields of `line`, without comments, quotes and trailing empty fields."""
    line = COMMENT.sub("", line).replace("\0", "?").strip("\n")[:MAX_PARSED_LINE_LENGTH]
    if separator == " ":
        return line.replace('"', " ").split()
    fields = [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _find_event_rows(lines: list[str]) -> Iterator[tuple[int, str]]:
    for line_index, line in enumerate(lines):
        for separator in SEPARATORS:
            if _is_event_row(split_fields(line, separator)):
                yield line_index, separator


def _parse_field(field: str) -> float:
    return float(field.replace(",", ".")) if NUMBER.fullmatch(field) else POLARITY_WORDS.get(field.lower(), np.nan)


def _is_event_row(fields: list[str]) -> bool:
    number_count = sum(not np.isnan(_parse_field(field)) for field in fields)
    is_mostly_numeric = 2 * number_count >= sum(map(bool, fields))
    return number_count >= len(ROLES) and is_mostly_numeric and not set(fields) <= POLARITY_WORDS.keys()


def _has_decimal_marks(coordinates: list[str]) -> bool:
    """Return whether a coordinate has a mark that cannot be a thousands separator, as that of `1.234` may be."""
    return any(re.search("[.,eE]", field) and not re.fullmatch(r"[1-4][.,]\d{3}", field) for field in coordinates)


def _reject_thousands_separators(times: list[str]) -> None:
    """Raise if integer times such as `999` are followed only by times such as `1.000`."""
    grouped = [field for field in times if not field.isdigit()]
    if MIN_GROUPED_TIMES <= len(grouped) < len(times) and all(GROUPED_INTEGER.fullmatch(field) for field in grouped):
        raise InvalidDataError(f"times such as {grouped[0]!r} have a thousands separator; save the file without it")


def _reject_invalid_rows(header: list[str], separator: str) -> None:
    """Raise if a line of `header` is a first event with an invalid field, which would otherwise pass as a title."""
    follows_names = False
    for line_number, line in enumerate(header, 1):
        number_count = max(
            sum(bool(NUMBER.fullmatch(field)) for field in split_fields(line, candidate))
            for candidate in separator or SEPARATORS
        )
        resembles_event = number_count >= 3 and len(split_fields(line, separator or " ")) - number_count <= 1
        resembles_event = resembles_event or bool(SPREADSHEET_ERROR.match(line.lstrip(' "')))
        if (resembles_event and separator) or (follows_names and number_count >= 2 and not _find_stated_size([line])):
            raise InvalidDataError(f"line {line_number} is not an event: {line.strip()[:60]!r}")
        follows_names = follows_names or _is_header_line(line, separator or " ")


def _split_names(line: str, separator: str) -> list[list[str]]:
    """Return `line` split by each possible separator, `separator` first. A header need not use that of the rows."""
    if line.strip()[:1] in "#%/\ufeff":
        line = re.sub(r"^[\s#%/\ufeff]*((columns?|format|fields)\s*(:|=|is\b|are\b))?", "", line, flags=re.IGNORECASE)
    # "polarity (0=off, 1=on)" is one name.
    line = re.sub(r" *[(\[][^()\[\]]{0,40}[)\]]", _join_annotation, line[:MAX_PARSED_LINE_LENGTH])
    return [split_fields(line, candidate) for candidate in (separator, *SEPARATORS)]


def _join_annotation(match: re.Match[str]) -> str:
    is_name_list = len(_get_roles(re.split(r"\W+", match[0])) & set(ROLES)) == len(ROLES)  # as in "(t, x, y, p)"
    return match[0] if is_name_list else re.sub(f"[{SEPARATORS}]", "_", match[0].strip())


def _get_roles(names: list[str]) -> set[str]:
    return {role for name in names if (role := parse_column_name(name).role)}


def _find_column_names(header: list[str], separator: str, field_count: int) -> list[str]:
    """Return the names in the last line that has some. An incomplete set is returned too, to be rejected."""
    for line in reversed(header):
        splits = _split_names(line, separator)
        names = max(splits, key=lambda names: (len(_get_roles(names)), len(names) == field_count))
        role_count, is_comment = len(_get_roles(names)), COMMENT.match(line.strip())
        if (role_count > 1 and len(names) == field_count) or (role_count >= len(ROLES) and not is_comment):
            return names
    return []


def _find_stated_unit(header: list[str], separator: str, time_index: int) -> str | None:
    """Return the unit in a row of units under the names, or else the only one that a comment or title states."""
    cells = split_fields(header[-1], separator)[time_index : time_index + 1] if header else []
    if cells and (unit := parse_time_unit(cells[0].strip("()[]"))):
        return unit
    units = {parse_time_unit(word) for line in header for word in UNIT_STATEMENT.findall(line[:MAX_PARSED_LINE_LENGTH])}
    return units.pop() if len(units) == 1 else None


def _find_stated_size(header: list[str]) -> Size | None:
    text = "".join(header).lower()
    width, height = (re.search(rf"\b{side}\W+(\d{{1,9}})", text) for side in ("width", "height"))
    if width and height:
        return int(width[1]), int(height[1])
    pair = re.search(r'^[ \t"]*(\d{1,9})[ \t,;|x"]+(\d{1,9})[ \t,;|"]*$', text, re.MULTILINE)
    pair = pair or re.search(r"(?:geometry|resolution|size|sensor)\W+(\d{1,9}) ?[x,] ?(\d{1,9})", text)
    return (int(pair[1]), int(pair[2])) if pair else None
