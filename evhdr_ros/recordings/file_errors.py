"""Errors of files, and the rule that separates them from defects of this package."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evhdr_ros.errors import EvhdrError

# Packages that parse or encode file contents. They raise arbitrary exception types on invalid data.
FORMAT_LIBRARIES = frozenset({
    "av", "bz2", "csv", "_csv", "cv2", "decimal", "gzip", "h5py", "json", "lz4", "mcap", "rosbags", "sqlite3", "struct",
    "yaml", "zipfile", "zlib", "zstandard", "zstd",
})  # fmt: skip
NUMPY_FILE_MODULES = ("numpy.lib.format", "numpy.lib._format", "numpy.lib.npyio", "numpy.lib._npyio")
COMPILER_PACKAGES = frozenset({"numba", "llvmlite"})
MAX_DESCRIPTION_LENGTH = 200


class RecordingError(EvhdrError):
    """The file at `path` cannot be read or written. The message is `path: cause`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


class NotARecordingError(RecordingError):
    """The file is valid in a general-purpose format, such as HDF5 or zip, but contains no event data."""


class InvalidDataError(EvhdrError):
    """File content violates its format. `wrap_file_errors` adds the path."""


class TruncatedFileError(InvalidDataError):
    """A file ends before its format allows. The data read before this error is valid."""


@contextmanager
def wrap_file_errors(path: Path, *, writing: bool = False) -> Iterator[None]:
    """Convert the errors that the file at `path` causes to a one-line `RecordingError`.

    These are converted: any `EvhdrError` (raise `InvalidDataError` for invalid content), operating-system errors,
    which keep their own description, and exceptions from `FORMAT_LIBRARIES`, which mean damage unless `writing`.
    Everything else propagates unchanged: `MemoryError`, Numba's failures, and built-in exceptions such as `ValueError`
    that this package's own code raises.
    """
    try:
        yield
    except (RecordingError, MemoryError):
        raise
    except EvhdrError as error:
        raise RecordingError(path, str(error)) from error
    except Exception as error:
        if cause := _describe_system_error(error, path):
            raise RecordingError(path, cause) from error
        if library := _find_format_library(error):
            summary = "cannot write the file" if writing else "the file is damaged or unsupported"
            raise RecordingError(path, f"{summary} ({library}: {describe_error(error)})") from error
        raise


def is_content_error(error: Exception) -> bool:
    """Return whether `error` means invalid file content, as opposed to a failure of the system or of this package."""
    if isinstance(error, InvalidDataError):
        return True
    return not isinstance(error, MemoryError) and not _get_errno(error) and bool(_find_format_library(error))


def describe_error(error: BaseException) -> str:
    """Return the message of `error` as one line of bounded length, or its type name if it has no message."""
    return " ".join(str(error).split())[:MAX_DESCRIPTION_LENGTH] or type(error).__name__


def _get_errno(error: Exception) -> int | None:
    if type(error).__module__ == "sqlite3" and "disk is full" in str(error):
        return errno.ENOSPC
    number = getattr(error, "errno", None)
    return number if number in errno.errorcode else None


def _describe_system_error(error: Exception, path: Path) -> str | None:
    number = _get_errno(error)
    if number is None or _is_compiler_error(error):
        return None
    filename = getattr(error, "filename", None)
    is_other_file = isinstance(filename, str | Path) and Path(filename) != path
    return f"{os.strerror(number)}: {filename}" if is_other_file else os.strerror(number)


def _list_modules(error: Exception) -> list[str]:
    """Return the modules of the traceback's frames, outermost first, followed by the module of the error's type."""
    frames = traceback.walk_tb(error.__traceback__)
    return [*(frame.f_globals.get("__name__", "") for frame, _ in frames), type(error).__module__]


def _is_compiler_error(error: Exception) -> bool:
    return any(module.partition(".")[0] in COMPILER_PACKAGES for module in _list_modules(error))


def _find_format_library(error: Exception) -> str | None:
    """Return the format library that raised `error`, or None if the error originates elsewhere."""
    if _is_compiler_error(error):
        return None
    for module in reversed(_list_modules(error)):
        package = module.partition(".")[0]
        if package in FORMAT_LIBRARIES or module.startswith(NUMPY_FILE_MODULES):
            return package
        if package.startswith("evhdr"):
            break
    return None
