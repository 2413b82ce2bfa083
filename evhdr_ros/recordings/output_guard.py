"""The overwrite rule of every `evhdr` and `evhdr-train` command.

1. An input is never replaced, whatever name, symlink or hard link refers to it.
2. An existing file is replaced only if its content shows that it is an earlier output of the same type, or it is empty.
3. Even then it is replaced only with `--force`, and only once the new output has content.

Create the guard before any slow work, and write through it:

    guard = OutputGuard(output, OutputType.PNG, force=force, inputs=[recording, weights])
    ...
    with guard.stage_output() as staging_path:
        staging_path.write_bytes(encode_image(image))

A training run resumes in place, so it only creates the guard, with `OutputType.TRAINING_RUN` and `force=True`.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evhdr_ros.errors import EvhdrError
from evhdr_ros.recordings.file_errors import describe_error
from evhdr_ros.recordings.output_types import BAG_METADATA_NAME, DIRECTORY_LAYOUTS, OutputType, is_own_file

__all__ = ["OutputError", "OutputGuard", "OutputType", "wrap_write_errors"]

STAGING_PREFIX = ".evhdr-"
STDIN_NAME = "-"
STDIN_DESCRIPTOR = 0


class OutputError(EvhdrError):
    """The output at `path` is refused, or cannot be written."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, to an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else describe_error(error)
        raise OutputError(path, f"cannot write the output: {cause}") from error


class OutputGuard:
    """Validates one output path, and replaces it safely. The constructor writes nothing.

    Args:
        path: The output file or directory. A symlink is followed.
        output_type: What the command writes there.
        force: Whether an earlier output may be replaced.
        inputs: Every path that the command reads. `-` is standard input. `None`, empty strings and missing paths are
            skipped. Inputs are never opened, so a pipe is not consumed.

    Raises:
        OutputError: If writing to `path` would break the rule.
    """

    def __init__(
        self, path: Path, output_type: OutputType, *, force: bool, inputs: Iterable[Path | str | None] = ()
    ) -> None:
        self.path = path
        self.output_type = output_type
        self.is_directory = output_type in DIRECTORY_LAYOUTS
        self._target = Path(os.path.realpath(path))
        self._force = force
        self._input_statuses = _stat_inputs(inputs)
        self._list_replaceable_paths()

    def check_outside_recording(self, recording_path: Path) -> None:
        """Raise `OutputError` if the new files would become part of the recording at `recording_path`.

        A reader takes the `images.txt` beside an event file, and every `.mcap` file in a bag directory.
        """
        recording_path = Path(os.path.realpath(recording_path))
        bag_directory = recording_path.parent if recording_path.name == BAG_METADATA_NAME else recording_path
        contains_recording = self.is_directory and self._target == recording_path.parent
        joins_bag = self.output_type is OutputType.MCAP and self._target.parent == bag_directory
        if contains_recording or joins_bag:
            raise OutputError(self.path, f"it would alter the input {recording_path}; choose another output")

    @contextmanager
    def stage_output(self) -> Iterator[Path]:
        """Yield a nonexistent path on the output's file system, where the block creates the new file or directory.

        When the block succeeds, the rule is checked again and the result replaces the earlier output. Open file
        handles stay valid, so a streaming writer stages only its first frame. When the block fails, the earlier output
        is unchanged.

        Raises:
            OutputError: If the rule no longer holds, or on any `OSError`.
        """
        with wrap_write_errors(self.path):
            parent_directory = self._target if self._target.is_dir() else self._target.parent
            parent_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent_directory) as staging_directory:
                staging_path = Path(staging_directory, self._target.name)
                yield staging_path
                self._commit_staged_output(staging_path)

    def _commit_staged_output(self, staging_path: Path) -> None:
        old_paths = self._list_replaceable_paths()
        if not self._target.is_dir():
            staging_path.replace(self._target)
            return
        for old_path in old_paths:
            old_path.unlink()
        for new_path in sorted(staging_path.iterdir(), reverse=True):  # an index file precedes the files that it lists
            new_path.replace(self._target / new_path.name)

    def _list_replaceable_paths(self) -> list[Path]:
        """Apply the rule, and return the existing paths that the new output replaces."""
        with wrap_write_errors(self.path):
            try:
                self._target.stat()
            except FileNotFoundError:
                if self.path.exists():  # such as /dev/stdout, when it is a pipe
                    raise OutputError(self.path, "it is not a regular file; choose another output") from None
                return []
            self._check_not_input(self.path)
            old_paths = self._list_directory_entries() if self.is_directory else self._list_output_file()
            has_content = not self.is_directory or any(
                not entry.name.startswith(STAGING_PREFIX) for entry in self.path.iterdir()
            )
        if has_content and not self._force:
            raise OutputError(self.path, "it exists; --force replaces it")
        return old_paths

    def _list_output_file(self) -> list[Path]:
        if not self.path.is_file():
            raise OutputError(self.path, "it exists and is not a regular file; choose another output")
        if self.path.stat().st_size and not is_own_file(self.path, self.output_type):
            raise self._create_foreign_file_error(self.path)
        return [self.path]

    def _list_directory_entries(self) -> list[Path]:
        if not self.path.is_dir():
            raise OutputError(self.path, "it exists and is not a directory; choose another output")
        layout = DIRECTORY_LAYOUTS[self.output_type]
        reserved_paths = sorted(entry for entry in self.path.iterdir() if layout.reserved_names.fullmatch(entry.name))
        for reserved_path in reserved_paths:
            self._check_not_input(reserved_path)
            if reserved_path.is_dir():
                for nested_path in reserved_path.iterdir():
                    self._check_not_input(nested_path)
        own_names = layout.list_own_names(self.path) if reserved_paths else set()
        for reserved_path in reserved_paths:
            if reserved_path.name not in own_names:
                raise self._create_foreign_file_error(reserved_path)
        return reserved_paths

    def _check_not_input(self, path: Path) -> None:
        if path.exists() and any(os.path.samestat(path.stat(), status) for status in self._input_statuses):
            raise OutputError(path, "it is an input of this command; choose another output")

    def _create_foreign_file_error(self, path: Path) -> OutputError:
        cause = f"it exists and is not {self.output_type.value} that evhdr wrote, so it is never replaced"
        return OutputError(path, f"{cause}; choose another output, or delete it")


def _stat_inputs(inputs: Iterable[Path | str | None]) -> list[os.stat_result]:
    statuses = []
    for input_path in filter(None, inputs):
        # The code that opens an input reports why it is unreadable. `expanduser` raises RuntimeError.
        with suppress(OSError, RuntimeError):
            statuses.append(Path(input_path).expanduser().stat())
        if str(input_path) == STDIN_NAME:
            with suppress(OSError):
                statuses.append(os.fstat(STDIN_DESCRIPTOR))
    return statuses
