"""The table of recording formats. A format is detected by content, not by file name."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from evhdr_ros.recordings.base import ReadOptions, Recording, is_pipe
from evhdr_ros.recordings.file_errors import NotARecordingError, RecordingError, wrap_file_errors

SIGNATURE_LENGTH = 1 << 14  # bytes at the start of a file that signatures are matched against
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
MCAP, SQLITE, ROS1, ZSTD = b"\x89MCAP", b"SQLite format 3", b"#ROSBAG", b"\x28\xb5\x2f\xfd"


class RecordingFormat(NamedTuple):
    """One row of `FORMATS`."""

    name: str
    signatures: tuple[bytes, ...]  # regular expressions, matched at the start of a file
    directory_patterns: tuple[str, ...]  # a directory with a file that matches one of these globs is a recording
    import_reader: Callable[[], type[Recording]]  # deferred, so that only the format's own libraries are loaded


def _defer_import(module_name: str, class_name: str) -> Callable[[], type[Recording]]:
    return lambda: getattr(import_module(f"{__package__}.readers.{module_name}"), class_name)


BAG = RecordingFormat(
    "ROS bag",
    (MCAP, SQLITE, ROS1, re.escape(ZSTD), b"rosbag2_bagfile_information"),
    ("*.mcap*", "*.db3*"),
    _defer_import("bag", "BagRecording"),
)
# Text may start with `% ` comments too, but no control bytes follow them.
PROPHESEE = RecordingFormat(
    "Prophesee RAW or DAT",
    (rb"(% [^\n]*\n)+.{0,256}?[\x00-\x08]",),
    (),
    _defer_import("prophesee", "PropheseeRecording"),
)
TEXT = RecordingFormat("text", (b"PK\x03\x04", b"\x1f\x8b"), ("events.txt",), _defer_import("text", "TextRecording"))
FORMATS = (
    RecordingFormat(
        "NumPy",
        (b"\x93NUMPY", rb"PK\x03\x04.{26}[ -~]{1,200}?\.npy"),
        ("events_ts.npy", "dataset_events_t.npy", "events_t.npy", "t.npy", "ts.npy"),
        _defer_import("numpy_files", "NumpyRecording"),
    ),
    BAG,
    RecordingFormat("HDF5", (rb"(.{512})?\x89HDF",), (), _defer_import("hdf5", "Hdf5Recording")),
    RecordingFormat("AEDAT4", (b"#!AER-DAT4",), (), _defer_import("aedat4", "Aedat4Recording")),
    RecordingFormat("AEDAT 3.1", (b"#!AER-DAT3",), (), _defer_import("aedat", "Aedat3Recording")),
    RecordingFormat("AEDAT 2.0", (b"#!AER-DAT",), (), _defer_import("aedat", "Aedat2Recording")),
    PROPHESEE,
    TEXT,
)
GENERAL_PURPOSE_FORMATS = "NumPy", "HDF5", "text"  # whose signatures also match files without events


def open_recording(path: Path | str, options: ReadOptions | None = None) -> Recording:
    """Open the file or directory at `path` with the reader of its format. The result is a context manager.

    `-` is standard input. It and a named pipe must carry Prophesee RAW or DAT, and allow one pass.
    Raises `RecordingError` if the path is missing, unreadable, damaged or in no supported format.
    """
    path, options = Path(path), options or ReadOptions()
    with wrap_file_errors(path):
        recording = _select_format(path).import_reader()(path, options)
        try:
            if options.size:
                recording.declare_size(*options.size)
            recording.open()
        except BaseException:
            recording.close()
            raise
    return recording


def find_recordings(path: Path) -> list[Path]:
    """Return the recordings at or under `path`, sorted. Images, videos, documents and hidden files are skipped.

    Uncompressed text has no signature, so it is returned only if `path` itself names it, or as a directory with an
    `events.txt`. Raises `RecordingError` if `path` is missing or unreadable.
    """
    if path.suffix.lower() in TEXT_SUFFIXES and path.is_file():
        return [path]
    with wrap_file_errors(path):
        path.stat()
        return _search_recordings(path)


def _search_recordings(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() and _is_recording_file(path) else []
    directory_format = _detect_directory_format(path)
    # Without metadata.yaml, the bag files in a directory may be unrelated recordings.
    if directory_format and (directory_format is not BAG or (path / "metadata.yaml").exists()):
        return [path]
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [recording for child in children for recording in _search_recordings(child)]


def _is_recording_file(path: Path) -> bool:
    file_format = _detect_file_format(path)
    if file_format and file_format.name in GENERAL_PURPOSE_FORMATS:
        try:
            open_recording(path).close()
        except RecordingError as error:
            return not isinstance(error, NotARecordingError)  # a damaged recording is reported when it is read
    return file_format is not None


def _select_format(path: Path) -> RecordingFormat:
    if is_pipe(path):
        return PROPHESEE  # the only format that streams; its reader checks the header
    if path.is_dir():
        if directory_format := _detect_directory_format(path):
            return directory_format
        patterns = ", ".join(pattern for entry in FORMATS for pattern in entry.directory_patterns)
        raise RecordingError(path, f"the directory is not a recording: no file matches {patterns}")
    if not path.stat().st_size:
        raise RecordingError(path, "the file is empty")
    return _detect_file_format(path) or TEXT


def _detect_directory_format(directory: Path) -> RecordingFormat | None:
    for entry in FORMATS:
        if any(file.is_file() for pattern in entry.directory_patterns for file in directory.glob(pattern)):
            return entry
    return None


def _detect_file_format(path: Path) -> RecordingFormat | None:
    with path.open("rb") as file:
        prefix = file.read(SIGNATURE_LENGTH)
    for entry in FORMATS:
        if any(re.match(signature, prefix, re.DOTALL) for signature in entry.signatures):
            return entry
    return PROPHESEE if prefix.startswith(b"% ") and path.suffix.lower() == ".raw" else None
