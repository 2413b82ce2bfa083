"""Parses rows of text into events. Times are parsed as decimals, not as floats, so they keep every nanosecond."""
# ruff: noqa: SIM109  (Numba compiles `in` to a loop)

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.jit import index, kernel

Text = NDArray[np.uint8]
NEWLINE, TAB, SPACE, QUOTE, PLUS, COMMA, MINUS, DOT, ZERO, HASH, PERCENT, SLASH = b'\n\t "+,-.0#%/'
LOWER_CASE, E, F, O, T = 0x20, *b"efot"  # noqa: E741
INVALID = -(1 << 63)
TIME, X, Y, POLARITY = range(4)  # roles of fields
MAX_EXPONENT = 18
POWERS = 10 ** np.arange(MAX_EXPONENT + 1, dtype=np.int64)


@kernel
def parse_rows(
    text: Text,
    offset: int,
    separator: int,
    roles: NDArray[np.int8],
    time_exponent: int,
    allows_fractions: bool,
    ts: NDArray,
    xs: NDArray,
    ys: NDArray,
    ps: NDArray,
) -> tuple[int, int]:
    """Parse from `offset`. Returns the event count, and the offset of the first invalid row or of the end.

    `text` ends with a newline. `roles` has 0 to 3 for the fields that hold t, x, y and p, and -1 for the others.
    Times are multiplied by 10^`time_exponent`. With `allows_fractions`, coordinates are truncated toward zero.
    """
    count, row = 0, np.empty(4, np.int64)
    while offset < len(text):
        start, field_index, parsed_count, is_blank = offset, 0, 0, True
        while True:
            offset, is_quoted = _skip_padding(text, offset, separator)
            if _is_row_end(text[index(offset)]):
                break
            if text[index(offset)] != separator:
                if field_index >= len(roles):
                    return count, start
                role, is_blank = roles[field_index], False
                if role >= 0:
                    offset, value, exponent = _parse_decimal(text, offset, separator != COMMA, role == POLARITY)
                    exponent += time_exponent if role == TIME else 0
                    if exponent and value and value != INVALID:
                        value = _scale_value(value, exponent, role, allows_fractions)
                    next_byte = text[index(offset)]
                    if value == INVALID or not (_is_field_end(next_byte, separator) or next_byte == QUOTE):
                        return count, start
                    row[role], parsed_count = value, parsed_count + 1
                else:
                    offset = _skip_field(text, offset, separator, is_quoted)
                offset, _ = _skip_padding(text, offset, separator)
                if separator != SPACE and text[index(offset)] != separator and not _is_row_end(text[index(offset)]):
                    return count, start
            offset += separator != SPACE and text[index(offset)] == separator
            field_index += 1
        if is_blank and text[index(offset)] == HASH and ord("A") <= text[index(offset + 1)] <= ord("Z"):
            return count, start  # the caller distinguishes a comment from a spreadsheet's #N/A
        while text[index(offset)] != NEWLINE:
            offset += 1
        offset += 1
        if is_blank:
            continue
        if parsed_count < 4 or not -1 <= row[POLARITY] <= 1:
            return count, start
        ts[count], ps[count] = row[TIME], row[POLARITY] > 0
        xs[count], ys[count] = min(index(row[X]), index(0xFFFF)), min(index(row[Y]), index(0xFFFF))
        count += 1
    return count, offset


@kernel
def _is_row_end(byte: int) -> bool:
    return byte == NEWLINE or byte == HASH or byte == PERCENT or byte == SLASH


@kernel
def _is_field_end(byte: int, separator: int) -> bool:
    return byte == separator or byte == SPACE or byte == TAB or _is_row_end(byte)


@kernel
def _skip_padding(text: Text, offset: int, separator: int) -> tuple[int, bool]:
    is_quoted = False
    while True:
        byte = text[index(offset)]
        if not (byte == SPACE or byte == QUOTE or (byte == TAB and separator != TAB)):
            return offset, is_quoted
        offset, is_quoted = offset + 1, is_quoted or byte == QUOTE


@kernel
def _skip_field(text: Text, offset: int, separator: int, is_quoted: bool) -> int:
    while text[index(offset)] != NEWLINE:
        byte = text[index(offset)]
        if byte == QUOTE:
            is_quoted = not is_quoted
        elif not is_quoted and (byte == separator or (separator == SPACE and byte == TAB)):
            break
        offset += 1
    return offset


@kernel
def _parse_decimal(text: Text, offset: int, decimal_comma: bool, is_polarity: bool) -> tuple[int, int, int]:
    """Return the offset after a number, its significand or `INVALID`, and its decimal exponent."""
    first_byte = text[index(offset)]
    offset += first_byte == MINUS or first_byte == PLUS
    start, value, exponent, in_fraction = offset, 0, 0, False
    while True:
        byte = text[index(offset)]
        if ZERO <= byte <= ZERO + 9:
            if value < 9 * POWERS[17]:
                value, exponent = value * 10 + (byte - ZERO), exponent - in_fraction
            else:
                exponent += not in_fraction
        elif not in_fraction and (byte == DOT or (decimal_comma and byte == COMMA)):
            in_fraction = True
        else:
            break
        offset += 1
    if offset == start + in_fraction:
        offset, value = (
            _parse_polarity_word(text, offset, first_byte) if is_polarity and not in_fraction else (offset, INVALID)
        )
        return offset, value, 0
    if byte | LOWER_CASE == E:
        offset, sign, power = offset + 1, 1 - 2 * (text[index(offset + 1)] == MINUS), 0
        offset += text[index(offset)] == MINUS or text[index(offset)] == PLUS
        while ZERO <= text[index(offset)] <= ZERO + 9 and power < 1000:
            offset, power = offset + 1, power * 10 + (text[index(offset)] - ZERO)
        exponent += sign * power
    return offset, -value if first_byte == MINUS else value, exponent


@kernel
def _scale_value(value: int, exponent: int, role: int, allows_fractions: bool) -> int:
    """Return `value` times 10^`exponent` as an integer, or `INVALID`. A time is rounded; a polarity must be exact."""
    sign, magnitude = 1 - 2 * (value < 0), abs(value)
    if exponent > 0:
        is_in_range = exponent <= MAX_EXPONENT and float(magnitude) * POWERS[exponent] < 2.0**62
        return value * POWERS[exponent] if is_in_range else INVALID
    while exponent < -MAX_EXPONENT:
        magnitude, exponent = magnitude // 10, exponent + 1
    divisor = POWERS[-exponent]
    quotient, remainder = divmod(magnitude, divisor)
    if role == TIME:
        return sign * (quotient + (remainder >= divisor - remainder))
    if remainder and (role == POLARITY or not allows_fractions):
        return INVALID
    return sign * (quotient + (sign > 0 and divisor - remainder <= divisor // 1000))  # 19.9999 is pixel 20


@kernel
def _parse_polarity_word(text: Text, offset: int, first_byte: int) -> tuple[int, int]:
    """Parse +, -, true, false, on or off. Returns the offset after it, and 1, 0 or `INVALID`."""
    start = offset
    while 0 <= (text[index(offset)] | LOWER_CASE) - ord("a") < 26:
        offset += 1
    length, letter = offset - start, first_byte | LOWER_CASE
    if (first_byte == PLUS and not length) or (letter == T and length == 4) or (letter == O and length == 2):
        return offset, 1
    is_off = (first_byte == MINUS and not length) or (letter == F and length == 5) or (letter == O and length == 3)
    return offset, 0 if is_off else INVALID
