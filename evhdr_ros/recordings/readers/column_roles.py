"""Assigns t, x, y and p to the columns of text files and arrays, by their names or by their values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import MAX_SENSOR_SIDE
from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.units import parse_time_unit

ROLES = "t", "x", "y", "p"
ROLE_PATTERNS = {
    "t": r"ts?|times?|timestamps?|stamps?",
    "x": r"xs?|col|column|xpos|xcoord(inate)?",
    "y": r"ys?|row|ypos|ycoord(inate)?",
    "p": r"ps?|pols?|polarity|polarities|on|sign",
    "xy": r"xys?|coords|coordinates",
}
IGNORED_WORDS = "dataset", "event", "events", "pixel", "pos"
COMMON_ORDERS = "txyp", "xypt", "xytp", "tpxy"
MIN_MATCHING_FRACTION = 0.9  # of the rows, for a column to have a property
MIN_COORDINATE = -256  # undistortion moves events outside the sensor


class ColumnName(NamedTuple):
    role: str | None  # a key of ROLE_PATTERNS
    time_unit: str | None


def parse_column_name(name: str) -> ColumnName:
    """Return the role and the unit in a name such as `Time [ms]`, `timestampUs` or `events_xy`."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
    words = [word for word in re.findall(r"[^\W\d_]+", name) if word not in IGNORED_WORDS]
    role = next((role for role, pattern in ROLE_PATTERNS.items() if words and re.fullmatch(pattern, words[0])), None)
    return ColumnName(role, next(filter(None, map(parse_time_unit, words[1:])), None))


def find_named_columns(names: Sequence[str], column_count: int) -> list[int]:
    """Return the indices of t, x, y and p in `names`. Raises `InvalidDataError` unless each occurs once."""
    roles = [parse_column_name(name).role for name in names]
    if any(roles.count(role) != 1 for role in ROLES) or any(roles[column_count:]):
        raise InvalidDataError(f"cannot find t, x, y and p in the columns {', '.join(names)}; give --columns")
    return [roles.index(role) for role in ROLES]


def infer_columns(rows: NDArray[np.float64]) -> list[int]:
    """Return the indices of t, x, y and p in the sample `rows` (N, columns), ignoring columns that are all NaN.

    Raises `InvalidDataError` unless exactly one of `COMMON_ORDERS` fits.
    """
    filled = np.flatnonzero(~np.isnan(rows).all(0)).tolist()
    orders = COMMON_ORDERS if len(filled) == len(ROLES) else ()
    candidates = [[filled[order.index(role)] for role in ROLES] for order in orders]
    candidates = [indices for indices in candidates if _is_mostly_true(np.isin(rows[:, indices[3]], (-1, 0, 1)))]
    candidates = [indices for indices in candidates if _is_coordinate(rows[:, indices[1:3]])] or candidates
    integral = [
        indices for indices in candidates if _is_mostly_true(np.rint(rows[:, indices[1:3]]) == rows[:, indices[1:3]])
    ]
    matches = [indices for indices in integral or candidates if _is_ascending(rows[:, indices[0]])]
    if len(matches) > 1:  # a constant column is ascending too
        matches = [indices for indices in matches if np.ptp(rows[:, indices[0]]) > 0] or matches[:1]
    if not matches and len(integral) == 1 and not _is_coordinate(rows[:, integral[0][0]], must_be_integer=True):
        matches = integral  # unsorted, but only this column can be the time
    if len(matches) != 1:
        raise InvalidDataError("the order of the columns is ambiguous; give --columns, such as t,x,y,p")
    return matches[0]


def _is_mostly_true(conditions: NDArray[np.bool_]) -> bool:
    return bool(np.mean(conditions) > MIN_MATCHING_FRACTION)


def _is_coordinate(values: NDArray, must_be_integer: bool = False) -> bool:
    is_in_range = (values >= MIN_COORDINATE) & (values < MAX_SENSOR_SIDE)
    return _is_mostly_true(is_in_range & (np.rint(values) == values) if must_be_integer else is_in_range)


def _is_ascending(values: NDArray) -> bool:
    sample = values[:: len(values) // 50 + 1]
    return _is_mostly_true(np.append(sample[1:] >= sample[:-1], True))
