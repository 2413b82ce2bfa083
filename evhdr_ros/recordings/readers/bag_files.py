"""The files of one bag. A split bag loses only the parts that are damaged."""

import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path

import zstandard

from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError, describe_error, wrap_file_errors
from evhdr_ros.recordings.formats import MCAP, ROS1, SQLITE, ZSTD
from evhdr_ros.recordings.readers.bag_storage import (
    BagStorage,
    McapStorage,
    Message,
    Ros1Storage,
    SqliteStorage,
    collect_content_errors,
)

STORAGE_TYPES = {MCAP: McapStorage, SQLITE: SqliteStorage, ROS1: Ros1Storage}
FILE_NAME = re.compile(r"(?P<bag>.*?)(_(?P<index>\d{1,6}))?\.(mcap|db3)(\.zstd)?", re.DOTALL)

log = logging.getLogger(__name__)


class BagFiles:
    """Opens the bag at `path`, a file or a directory. Decompressed copies last until `resources` is closed.

    Raises `InvalidDataError` if no file is readable.
    """

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._resources = resources
        self._storages: dict[str, BagStorage] = {}
        self._failures: dict[str, str] = {}  # the cause, by file name
        self.topics: dict[str, str] = {}  # the message type, by topic
        files = _list_bag_files(path)
        for file in files:
            errors: list[Exception] = []
            with collect_content_errors(errors):
                storage = self._open_storage(file)
                self.topics |= storage.read_topics()
                self._storages[file.name] = storage
            self._record_failure(file.name, errors)
        if not self._storages:
            raise InvalidDataError(f"the bag is damaged or truncated ({self._describe_failures()})")
        self.ros1 = next(iter(self._storages.values())).ros1
        _warn_about_missing_files(path, files)

    def read_messages(self, topics: Collection[str]) -> Iterator[Message]:
        """Yield the intact messages of `topics`; then raise a `TruncatedFileError` that names each damaged file."""
        for file_index, (name, storage) in enumerate(self._storages.items()):
            errors: list[Exception] = []
            with collect_content_errors(errors):
                for topic, message_type, data, progress in storage.read_messages(topics):
                    yield Message(topic, message_type, data, (file_index + progress) / len(self._storages))
            self._record_failure(name, errors)
        if self._failures:
            raise TruncatedFileError(self._describe_failures())

    def _record_failure(self, name: str, errors: list[Exception]) -> None:
        if errors:
            self._failures.setdefault(name, describe_error(errors[0]))

    def _describe_failures(self) -> str:
        return "; ".join(f"{name}: {cause}" for name, cause in sorted(self._failures.items()))

    def _open_storage(self, file: Path) -> BagStorage:
        if _read_signature(file).startswith(ZSTD):
            file = self._decompress_file(file)
        signature = _read_signature(file)
        for prefix, storage_type in STORAGE_TYPES.items():
            if signature.startswith(prefix):
                return storage_type(file)  # type: ignore[abstract]
        raise InvalidDataError("not a bag file" if signature else "no readable data")

    def _decompress_file(self, file: Path) -> Path:
        directory = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="evhdr-")))
        errors: list[Exception] = []
        with (
            file.open("rb") as source,
            wrap_file_errors(directory),  # so that a full disk names the temporary directory
            (directory / "bag").open("wb") as target,
            collect_content_errors(errors),
        ):
            shutil.copyfileobj(zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True), target)
        self._record_failure(file.name, errors)
        return directory / "bag"


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _list_bag_files(path: Path) -> list[Path]:
    """Return a bag's storage files in order. metadata.yaml is not read: it is often missing or wrong."""
    directory = path.parent if path.suffix == ".yaml" else path
    if not directory.is_dir():
        return [path]
    matches = {
        file: match
        for file in directory.iterdir()
        if (match := FILE_NAME.fullmatch(file.name)) and file.is_file() and not file.name.startswith(".")
    }
    # Playing a compressed bag leaves a decompressed copy beside each file.
    files = [file for file in matches if file.with_suffix("") not in matches]
    bag_names = {matches[file]["bag"] for file in files}
    if len(bag_names) != 1 and not (files and (directory / "metadata.yaml").exists()):
        raise InvalidDataError(f"the directory holds {len(bag_names)} bags; name one file")
    return sorted(files, key=lambda file: [part.zfill(20) for part in re.split(r"(\d+)", file.name)])


def _warn_about_missing_files(path: Path, files: list[Path]) -> None:
    matches = filter(None, (FILE_NAME.fullmatch(file.name) for file in files))
    indices = {int(match["index"]) for match in matches if match["index"]}
    if indices and (missing := sorted(set(range(min(indices), max(indices))) - indices)):
        log.warning("%s: %d files of the split bag are missing, from number %d", path, len(missing), missing[0])
