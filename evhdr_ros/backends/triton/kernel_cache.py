"""Makes Triton's cache of compiled kernels tolerate damaged files and an unwritable directory."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import triton
from triton.runtime.cache import FileCacheManager

FALLBACK_DIRECTORY_VARIABLE = "EVHDR_TRITON_FALLBACK_DIR"  # passes the directory to the build process


class VerifiedCacheManager(FileCacheManager):
    """Stores a checksum beside each file, and reports a file that does not match it as a cache miss.

    An entry that cannot be written goes to the fallback directory. Intact entries in a read-only cache are still used.
    """

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self._fallback_directory = Path(os.environ[FALLBACK_DIRECTORY_VARIABLE], key)
        try:
            super().__init__(key, override, dump)
        except OSError:
            self._use_fallback_directory()
        if self._fallback_directory.is_dir():
            self._use_fallback_directory()

    def has_file(self, filename: str) -> bool:
        return _is_intact(str(Path(self.cache_dir, filename)))

    def get_group(self, filename: str) -> dict[str, str] | None:
        paths = super().get_group(filename)
        return paths if paths and all(map(_is_intact, paths.values())) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        try:
            return self._put_with_checksum(data, filename)
        except OSError:
            self._use_fallback_directory()
            return self._put_with_checksum(data, filename)

    def _put_with_checksum(self, data: object, filename: str) -> str:
        path = super().put(data, filename)
        super().put(_compute_checksum(path), f"{filename}.sha256")
        return path

    def _use_fallback_directory(self) -> None:
        self._fallback_directory.mkdir(parents=True, exist_ok=True)
        self.cache_dir = str(self._fallback_directory)
        self.lock_path = str(self._fallback_directory / "lock")


@cache
def install_cache_manager() -> tempfile.TemporaryDirectory[str]:
    """Use `VerifiedCacheManager` in this process, unless the user has set a manager. Raises `OSError`.

    Returns the temporary directory, which `functools.cache` keeps alive until the process exits.
    """
    directory = tempfile.TemporaryDirectory(prefix="evhdr-triton-")
    os.environ.setdefault(FALLBACK_DIRECTORY_VARIABLE, directory.name)
    if triton.knobs.cache.manager_class is None:
        triton.knobs.cache.manager_class = VerifiedCacheManager
    return directory


def _compute_checksum(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _is_intact(path: str) -> bool:
    try:
        return Path(f"{path}.sha256").read_bytes() == _compute_checksum(path)
    except OSError:
        return False
