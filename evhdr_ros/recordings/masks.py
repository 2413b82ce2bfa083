"""Parses a pixel mask: an image, a NumPy array, or coordinates as text or JSON."""

import io
import json
import re

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import MAX_SENSOR_SIDE
from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.text_table import TextRow, TextTable, is_number, parse_table, split_words

Mask = NDArray[np.bool_] | NDArray[np.int64]

NPY_SIGNATURE = b"\x93NUMPY"
JPEG_SIGNATURE = b"\xff\xd8\xff"
IMAGE_SIGNATURE_PATTERN = re.compile(rb"\x89PNG|\xff\xd8\xff|BM....\0\0|II\*\0|MM\0\*|GIF8|P[1-6]\s", re.DOTALL)
MIN_JPEG_PEAK = 64  # below this gray level, compression artifacts are as large as the mask's values
MIN_MATRIX_WIDTH = 16  # columns from which a text file without a header is an image
AXIS_BY_NAME = {"x": "x", "col": "x", "column": "x", "y": "y", "row": "y"}
AXIS_PAIR_PATTERN = re.compile(r"\b(x y|y x|row col(umn)?|col(umn)? row)\b")
BRACKETED_ROW_PATTERN = re.compile(r"[\[(]([^][()]*)[])]")


def parse_array_mask(content: bytes) -> NDArray[np.bool_]:
    """Return the nonzero elements of the (height, width) array in an `.npy` file."""
    array = np.load(io.BytesIO(content))
    # An (N, 2) array does not state its axis order, and `np.argwhere` gives y first.
    if array.ndim != 2 or array.dtype.kind not in "buif" or array.shape[1] == 2:
        raise InvalidDataError(
            f"a mask array must be numeric with shape (height, width); got {array.dtype} {array.shape}; "
            "save coordinates as text rows of x and y"
        )
    if not np.isfinite(array).all():
        raise InvalidDataError("the mask array contains NaN or infinity")
    return array != 0


def parse_image_mask(content: bytes) -> NDArray[np.bool_]:
    """Return the pixels of an image file that are not black or, if it has transparency, not transparent."""
    from evhdr_ros.recordings.images import decode_image, decode_video_frame

    if content.startswith(JPEG_SIGNATURE):
        luma = decode_image(content)
        if 0 < luma.max() < MIN_JPEG_PEAK:
            raise InvalidDataError(f"the JPEG's brightest value is {luma.max()}, too dark for a mask; save it as PNG")
        return luma > luma.max() // 2
    frame = decode_video_frame(content)
    if frame.format.name.startswith(("gray", "mono")):
        return decode_image(content) != 0
    rgba = frame.to_ndarray(format="rgba64le" if frame.format.components[0].bits > 8 else "rgba")
    has_color, alpha = rgba[..., :3].any(axis=2), rgba[..., 3]
    is_visible = alpha != 0
    if is_visible.all() or not is_visible.any():
        return has_color
    if has_color[is_visible].any() and not has_color[is_visible].all():
        raise InvalidDataError("the image has transparent, black and colored pixels; use only two of the three")
    return is_visible


def parse_text_mask(text: str) -> Mask:
    """Return (N, 2) coordinates as x and y, or the nonzero elements of a matrix with one row per sensor row."""
    table = parse_table(_convert_json(text) or _split_bracketed_rows(text))
    if not table.rows:
        for row in table.preamble:
            if any(map(str.isdigit, row.text)) and row.text in text.splitlines():  # a comment lacks its marker
                raise row.create_error("is not a pixel's x and y")
        return np.empty((0, 2), np.int64)
    columns = _find_coordinate_columns(table)
    if columns is None and len(table.rows[0].fields) >= MIN_MATRIX_WIDTH:
        return np.array([_parse_matrix_row(row, len(table.rows[0].fields)) for row in table.rows])
    coordinates = []
    for row in table.rows:
        if columns is None and any(row.fields[2:]):
            raise row.create_error("is not a pixel's x and y; for more columns, add a header that names x and y")
        coordinates.append([_parse_coordinate(row, column_index) for column_index in columns or (0, 1)])
    return np.array(coordinates, np.int64)


def _convert_json(text: str) -> list[tuple[int, str]] | None:
    """Return a JSON list of pairs, or of objects with the same keys, as CSV lines; None if `text` is not JSON."""
    try:
        document = json.loads(text) if text.lstrip().startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None
    if document is None or document == []:
        return None
    if isinstance(document, list) and all(isinstance(item, list) for item in document):
        rows = list(enumerate(document, 1))
    elif isinstance(document, list) and all(isinstance(item, dict) and {"x", "y"} <= item.keys() for item in document):
        rows = list(enumerate(([item["x"], item["y"]] for item in document), 1))
    elif isinstance(document, list) and len(document) == 2:
        rows = [(1, document)]
    else:
        raise InvalidDataError('a JSON mask must be a list of [x, y] pairs, or of {"x": ..., "y": ...} objects')
    return [(row_number, json.dumps(values)[1:-1]) for row_number, values in rows]


def _split_bracketed_rows(text: str) -> list[tuple[int, str]]:
    """Number the lines, and make a row of each tuple in a line such as `[(12, 34), (100, 7)]`."""
    lines = []
    for line_number, line in enumerate(text.splitlines(), 1):
        bracketed_rows = BRACKETED_ROW_PATTERN.findall(line)
        remainder = BRACKETED_ROW_PATTERN.sub("", line).partition("#")[0].strip("[](),- \t")
        if remainder or not (bracketed_rows or line.strip(" \t,") in ("[", "]")):
            lines.append((line_number, line))
        else:
            lines += [(line_number, row) for row in bracketed_rows]
    return lines


def _find_coordinate_columns(table: TextTable) -> tuple[int, int] | None:
    """Return the indices of the x and y columns if the preamble names them."""
    column_count = len(table.rows[0].fields)
    for header in reversed(table.preamble):
        axes = [_find_axis(field) for field in header.fields]
        if len(axes) == column_count and axes.count("x") == axes.count("y") == 1:
            return axes.index("x"), axes.index("y")
        pair = AXIS_PAIR_PATTERN.search(" ".join(split_words(header.text)))
        if pair and column_count == 2:  # prose, such as `hot pixels (row, col)`
            return (0, 1) if AXIS_BY_NAME[pair[0].split()[0]] == "x" else (1, 0)
        is_last = header is table.preamble[-1]
        if (
            is_last
            and len(axes) == column_count == 2
            and (any(axes) or re.fullmatch(r"[a-zA-Z]{2}", "".join(header.fields)))
        ):
            raise header.create_error("does not name the columns x and y")
    return None


def _find_axis(column_name: str) -> str | None:
    words = split_words(column_name)
    return next((axis for name, axis in AXIS_BY_NAME.items() if name in words), None)


def _parse_coordinate(row: TextRow, column_index: int) -> int:
    field = row.fields[column_index] if column_index < len(row.fields) else ""
    value = float(field.replace(",", ".")) if is_number(field) else -1.0
    if not (value.is_integer() and 0 <= value < MAX_SENSOR_SIDE):
        raise row.create_error(f"is not a pixel's x and y, as integers from 0 to {MAX_SENSOR_SIDE - 1}")
    return int(value)


def _parse_matrix_row(row: TextRow, column_count: int) -> list[bool]:
    if len(row.fields) != column_count or not all(map(is_number, row.fields)):
        raise row.create_error(f"is not a row of {column_count} finite numbers")
    return [float(field.replace(",", ".")) != 0 for field in row.fields]
