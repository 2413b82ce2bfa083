"""A persistent cache, in ~/.cache/evhdr, of models and engines that are slow to create. No failure of it is fatal."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from evhdr_ros.backends.base import BackendOptions
from evhdr_ros.backends.validation import CLIPS_PATH

MAX_ENTRY_COUNT = 32
KEY_LENGTH = 24  # hexadecimal digits
CHECKSUM_BYTES = hashlib.sha256().digest_size
PACKAGE_DIRECTORY = Path(__file__).parents[1]

log = logging.getLogger(__name__)


def compute_code_digest() -> str:
    """Return a hash of the source code that models, plans and kernels are generated from."""
    paths = sorted(path for name in ("network", "backends") for path in (PACKAGE_DIRECTORY / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class CacheEntry:
    """One file: a SHA-256 checksum, then the content. Its name is a hash of all its inputs, so it is never stale.

    Args:
        suffix: The file name's extension.
        options: Its weights and `lookahead` are part of the key, as are the source code and the validation clips.
        key_parts: Everything else that the content depends on. Their `repr` must be stable.
    """

    def __init__(self, suffix: str, options: BackendOptions, *key_parts: object) -> None:
        key = hashlib.sha256(repr((compute_code_digest(), options.lookahead, *key_parts)).encode())
        for path in (options.weights, CLIPS_PATH):
            key.update(path.read_bytes())
        self._file_name = f"{key.hexdigest()[:KEY_LENGTH]}.{suffix}"

    @property
    def path(self) -> Path:
        """Raises `RuntimeError` if the user has neither XDG_CACHE_HOME nor a home directory."""
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evhdr", self._file_name)

    def read_content(self) -> bytes | None:
        """Return None if the entry is missing, unreadable or corrupt."""
        try:
            data = self.path.read_bytes()
        except (OSError, RuntimeError):
            return None
        checksum, content = data[:CHECKSUM_BYTES], data[CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def write_content(self, content: bytes) -> None:
        """Store `content` atomically and evict the oldest entries. A failure is only logged."""
        try:
            directory = self.path.parent
            directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=directory, suffix=".part") as staging_directory:
                staging_path = Path(staging_directory, self._file_name)
                staging_path.write_bytes(hashlib.sha256(content).digest() + content)
                staging_path.replace(self.path)
        except (OSError, RuntimeError) as error:
            log.warning("cannot cache the model, so every start will be slow (%s); set XDG_CACHE_HOME", error)
        else:
            _evict_oldest_entries(directory)

    def get_or_create(self, create_content: Callable[[], bytes]) -> bytes:
        """Return the cached content, or else store and return the result of `create_content`."""
        content = self.read_content()
        if content is None:
            content = create_content()
            self.write_content(content)
        return content


def _evict_oldest_entries(directory: Path) -> None:
    with suppress(OSError):  # another process may be evicting concurrently
        paths = sorted(directory.glob("[0-9a-f]" * KEY_LENGTH + ".*"), key=lambda path: path.stat().st_mtime)
        for path in paths[:-MAX_ENTRY_COUNT]:
            path.unlink()
