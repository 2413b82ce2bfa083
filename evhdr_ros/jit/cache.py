"""A disk cache for Numba kernels that tolerates corrupt files and unwritable directories.

Numba chooses the directory, computes the keys and serializes the machine code. Only its storage is replaced: that
unpickles files unchecked, and updates an index file and a data file separately, so a power cut or a concurrent writer
can leave an index that refers to other code.
"""

import hashlib
import logging
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

CHECKSUM_BYTES = hashlib.sha256().digest_size

log = logging.getLogger(__name__)


def create_kernel_cache(function: Callable[..., Any]) -> Any:
    """Return the cache for the dispatcher of `function`: a null cache if no cache directory is writable."""
    try:
        return KernelCache(function)
    except RuntimeError:  # Numba's "no locator available"
        _warn_cache_unwritable()
        return caching.NullCache()


class KernelCache(caching.FunctionCache):
    """The compiled signatures of one function. A failed read is a cache miss, and a failed write is a warning."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = ChecksummedFileStore(Path(self.cache_path), self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError:
            _warn_cache_unwritable()


class ChecksummedFileStore:
    """Implements Numba's `IndexDataCacheFile` interface with one atomically written file per key, and no index.

    The checksum also covers Numba's version and the source file's stamp, so it detects stale files too.
    """

    def __init__(self, directory: Path, name_prefix: str, source_stamp: object) -> None:
        self._directory = directory
        self._name_prefix = name_prefix
        self._version_tag = repr((numba.__version__, source_stamp)).encode()

    def load(self, key: Any) -> Any:
        """Return the data saved under `key`, or None if its file is missing, unreadable, stale or corrupt."""
        with suppress(OSError, ImportError, AttributeError):  # the last two: the pickle names a class that has moved
            content = self._get_path(key).read_bytes()
            checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(payload):
                stored_key, data = pickle.loads(payload)
                if stored_key == key:
                    return data
        return None

    def save(self, key: Any, data: Any) -> None:
        """Write `data` under `key`, replacing any earlier file. Raises OSError."""
        payload = serialize.dumps((key, data))
        path = self._get_path(key)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            temporary_path.write_bytes(self._compute_checksum(payload) + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def flush(self) -> None:
        """Delete all of the function's files."""
        for path in self._directory.glob(f"{self._name_prefix}.*.nbc"):
            path.unlink(missing_ok=True)

    def _get_path(self, key: Any) -> Path:
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._directory / f"{self._name_prefix}.{key_digest[:16]}.nbc"

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._version_tag + payload).digest()


@cache  # once per process
def _warn_cache_unwritable() -> None:
    log.warning("cannot cache compiled kernels, so every start recompiles; set NUMBA_CACHE_DIR to a writable directory")
