"""Splits a small text file into rows of fields, as people, spreadsheets and NumPy write them."""

import csv
import re
from typing import NamedTuple

from evhdr_ros.recordings.file_errors import InvalidDataError

COMMENT_PATTERN = re.compile(r"(#(?!N/A|[A-Z/0]+[!?])|%|//).*")  # a spreadsheet's #N/A and #DIV/0! are values
DECIMAL_COMMA_PATTERN = re.compile(r'"?[-+]?\d+,\d+([eE][-+]?\d+)?"?(\s|$)')
NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# A row that starts like this is data even if it is invalid, so it is never skipped as a title.
VALUE_PATTERN = re.compile(r"[-+\u2212]?(\.?\d|(nan|nat|n/?a|inf|infinity|null|none)$)|#", re.IGNORECASE)
CSV_HEADER_PATTERN = re.compile(r"[^;\t|]*,[^;\t|\s][^;\t|]*|[^;\t|\s]*(, [^;\t|\s]+)+")  # unlike prose with a comma
DELIMITERS = (";", "\t", "|", ",")


class TextRow(NamedTuple):
    line_number: int  # from 1
    text: str
    fields: list[str]

    def create_error(self, cause: str) -> InvalidDataError:
        """Return an error that names this row's line and quotes its text."""
        return InvalidDataError(f"line {self.line_number} {cause}: {self.text.strip()[:60]!r}")


class TextTable(NamedTuple):
    preamble: list[TextRow]  # the titles, headers and comments before the first data row, without comment markers
    rows: list[TextRow]


def parse_table(lines: list[tuple[int, str]], allow_decimal_comma: bool = False) -> TextTable:
    """Split numbered `lines` into a preamble and data rows. Blank rows and later comments are dropped.

    Fields are separated by the first of `DELIMITERS` in the line, or else by spaces. With `allow_decimal_comma`, a
    line such as `1,5` is one field, unless the preamble ends with a comma-separated header.
    """
    table = TextTable([], [])
    for line_number, line in lines:
        text = COMMENT_PATTERN.sub("", line)
        has_csv_header = bool(table.preamble) and bool(CSV_HEADER_PATTERN.fullmatch(table.preamble[-1].text.strip()))
        row = TextRow(line_number, line, _split_fields(text, allow_decimal_comma and not has_csv_header))
        is_blank = not any(row.fields) and text.strip() != '""'  # pandas writes a lone NaN as ""
        if not is_blank and (table.rows or _is_data_row(row, _select_delimiter(text))):
            table.rows.append(row)
        elif not is_blank:
            table.preamble.append(row)
        elif not table.rows and text != line:
            comment = line.strip().lstrip("#%/")
            table.preamble.append(TextRow(line_number, comment, _split_fields(comment, False)))
    if table.rows:
        _remove_empty_columns(table)
    return table


def is_number(field: str) -> bool:
    """Return whether `field` is a finite decimal number, with a decimal point or a decimal comma."""
    return bool(NUMBER_PATTERN.fullmatch(field))


def split_words(text: str) -> list[str]:
    """Return the lowercase words of a column name, such as ["pixel", "x"] for `pixel_x` and for `PixelX`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _select_delimiter(text: str) -> str:
    return next((delimiter for delimiter in DELIMITERS if delimiter in text), " ")


def _split_fields(text: str, allow_decimal_comma: bool) -> list[str]:
    text = text.replace("\xa0", " ").strip(" ")
    delimiter = _select_delimiter(text)
    if delimiter == "," and allow_decimal_comma and DECIMAL_COMMA_PATTERN.match(text):
        delimiter = " "
    if delimiter == " ":
        text = re.sub(r" +(?=[\[(])", "", text)  # `t [us]` is one column name
    return [field.strip() for field in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))] or [""]


def _is_data_row(row: TextRow, delimiter: str) -> bool:
    first_field = next(filter(None, row.fields), "0")
    # A title such as `Camera 2` has a number too, but no delimiter.
    has_number = delimiter != " " and any(map(is_number, row.fields))
    return has_number or bool(VALUE_PATTERN.match(first_field))


def _remove_empty_columns(table: TextTable) -> None:
    """Remove the columns that are empty in every data row, such as those around a spreadsheet's table."""
    column_count = len(table.rows[0].fields)
    for header in table.preamble:
        while len(header.fields) > column_count and not header.fields[-1]:
            header.fields.pop()
    headers = [header for header in table.preamble if len(header.fields) == column_count]
    for index in reversed(range(column_count)):
        is_empty = not any(any(row.fields[index : index + 1]) for row in table.rows)
        if is_empty and len(table.rows[0].fields) > 1:
            for row in (*headers, *table.rows):
                del row.fields[index : index + 1]
