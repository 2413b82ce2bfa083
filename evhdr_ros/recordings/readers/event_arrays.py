"""Finds events among named arrays. HDF5 files, `.npz` archives and directories of `.npy` files share this search."""

import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings.file_errors import InvalidDataError
from evhdr_ros.recordings.readers.column_roles import ROLES, find_named_columns, infer_columns, parse_column_name

NUMERIC_KINDS = "biuf"
MAX_TABLE_COLUMNS = 16
SAMPLE_ROW_COUNT = 8192

Columns = tuple[NDArray, NDArray, NDArray, NDArray]  # t, x, y and p as stored


class StoredArray(Protocol):
    """An array on disk, such as an `h5py.Dataset`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: Any) -> NDArray: ...


class TransposedArray:
    """The transpose of a two-dimensional array that has one event in each column."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape[::-1], array.dtype

    def __getitem__(self, rows: slice) -> NDArray:
        return self._array[:, rows].T


class EventSource(ABC):
    """The events of one camera."""

    row_counts: list[int]  # of each array; they differ in a truncated file
    time_path: str  # the path of the array that holds the timestamps
    time_unit: str | None = None  # if a name states it

    @abstractmethod
    def read_rows(self, rows: slice) -> Columns: ...


class ColumnSource(EventSource):
    """Separate arrays of t, p, and either x and y or an (N, 2) `xy`."""

    def __init__(self, arrays: Mapping[str, StoredArray], paths: dict[str, str]) -> None:
        self._arrays = {role: arrays[path] for role, path in paths.items()}
        self.row_counts = [array.shape[0] for array in self._arrays.values()]
        self.time_path = paths["t"]
        self.time_unit = parse_column_name(posixpath.basename(self.time_path)).time_unit

    def read_rows(self, rows: slice) -> Columns:
        values = {role: array[rows] for role, array in self._arrays.items()}
        x, y = values["xy"].T if "xy" in values else (values["x"].reshape(-1), values["y"].reshape(-1))
        return values["t"].reshape(-1), x, y, values["p"].reshape(-1)


class RecordSource(EventSource):
    """One structured array, with `fields` for t, x, y and p."""

    def __init__(self, array: StoredArray, path: str, fields: list[str]) -> None:
        self._array, self._fields = array, fields
        self.row_counts, self.time_path, self.time_unit = [array.shape[0]], path, parse_column_name(fields[0]).time_unit

    def read_rows(self, rows: slice) -> Columns:
        records = self._array[rows].reshape(-1)
        t, x, y, p = (records[field] for field in self._fields)
        return t, x, y, p


class TableSource(EventSource):
    """One (N, columns) array. Its column order is inferred at the first read, unless `set_columns` gives it."""

    def __init__(self, array: StoredArray, path: str) -> None:
        self._array, self.row_counts, self.time_path = array, [array.shape[0]], path
        self._indices: list[int] | None = None

    def set_columns(self, names: str) -> None:
        """Set the order from comma-separated `names`, such as `x,y,t,p`."""
        self._indices = find_named_columns(names.split(","), self._array.shape[1])

    def read_rows(self, rows: slice) -> Columns:
        if self._indices is None:
            self._indices = infer_columns(self._array[:SAMPLE_ROW_COUNT].astype(np.float64))
        table = self._array[rows]
        t, x, y, p = (table[:, column_index] for column_index in self._indices)
        return t, x, y, p


def find_event_sources(arrays: Mapping[str, StoredArray], column_names: str | None) -> dict[str, EventSource]:
    """Return the event sources among `arrays`, by the path of their group or table. Paths use `/`.

    A source is a group of arrays named for t, x, y and p, a structured array with such fields, or a numeric table with
    `event` in its path. Only if there is none of those do other tables count, when `column_names` or their values fit.
    """
    arrays = {path: _orient_rows(array) for path, array in arrays.items() if 1 <= len(array.shape) <= 2}
    sources = _find_column_sources(arrays)
    unnamed_tables = {}
    for path, array in arrays.items():
        if fields := _find_event_fields(array):
            sources[path] = RecordSource(array, path, fields)
        elif _is_table(array) and posixpath.dirname(path) not in sources:
            table = TableSource(array, path)
            if column_names:
                table.set_columns(column_names)
            if "event" in path.lower():
                sources[path] = table
            else:
                unnamed_tables[path] = table
    if not sources:
        for path, table in unnamed_tables.items():
            with suppress(InvalidDataError):
                table.read_rows(slice(0, 1))
                sources[path] = table
    return sources


def _orient_rows(array: StoredArray) -> StoredArray:
    is_transposed = len(array.shape) == 2 and array.shape[0] in (1, 2, 4) and array.shape[1] > MAX_TABLE_COLUMNS
    return TransposedArray(array) if is_transposed else array


def _is_table(array: StoredArray) -> bool:
    has_table_shape = len(array.shape) == 2 and array.shape[0] > 0 and 4 <= array.shape[1] <= MAX_TABLE_COLUMNS
    return has_table_shape and array.dtype.kind in NUMERIC_KINDS


def _find_event_fields(array: StoredArray) -> list[str] | None:
    if array.shape[1:] not in ((), (1,)):
        return None
    fields: dict[str | None, str] = {}
    for name in sorted(array.dtype.names or (), key=len):
        if array.dtype[name].kind in NUMERIC_KINDS:
            fields.setdefault(parse_column_name(name).role, name)
    return [fields[role] for role in ROLES] if fields.keys() >= set(ROLES) else None


def _find_column_sources(arrays: Mapping[str, StoredArray]) -> dict[str, EventSource]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path, array in arrays.items():
        group, name = posixpath.split(path)
        role = parse_column_name(name).role
        row_shapes = ((2,),) if role == "xy" else ((), (1,))
        if role and array.shape[1:] in row_shapes and array.dtype.kind in NUMERIC_KINDS:
            groups[group][role].append(path)
    sources: dict[str, EventSource] = {}
    for group, paths in groups.items():
        roles = ROLES if "x" in paths and "y" in paths else ("t", "xy", "p")
        if all(role in paths for role in roles):
            # A name such as `timestamps` may belong to the images, so the polarities' length decides.
            row_count = max(arrays[path].shape[0] for path in paths["p"])
            ranks = {
                path: (arrays[path].shape[0] != row_count, len(path), path) for role in roles for path in paths[role]
            }
            sources[group] = ColumnSource(arrays, {role: min(paths[role], key=ranks.__getitem__) for role in roles})
    return sources
