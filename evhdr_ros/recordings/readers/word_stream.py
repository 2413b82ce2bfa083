"""What RAW, DAT and AEDAT 2.0 and 3.1 share: a text header, followed by a binary stream that is read in blocks."""

import os
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from evhdr_ros.codecs.registry import StreamCodec
from evhdr_ros.recordings.base import BATCH_LENGTH, Chunk
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError

MAX_LINE_LENGTH = 1 << 16
MAX_HEADER_LINES = 1 << 17


def read_header_lines(file: IO[bytes], prefix: bytes, end_pattern: bytes) -> tuple[list[str], bytes]:
    """Read lines that start with `prefix`, up to one that matches `end_pattern` or to the first binary data.

    Returns the lines without `prefix`, and any bytes that were read past the header. `file` need not be seekable.
    """
    lines: list[str] = []
    while len(lines) < MAX_HEADER_LINES:
        line = file.readline(MAX_LINE_LENGTH)
        if not re.fullmatch(re.escape(prefix) + rb"[^\x00-\x08]*\n", line):
            return lines, line
        if re.fullmatch(end_pattern, line.strip(), re.IGNORECASE):
            return lines, b""
        lines.append(line[len(prefix) :].decode(errors="replace").strip())
    raise InvalidDataError(f"the header has over {MAX_HEADER_LINES} lines")


def get_progress(file: IO[bytes]) -> float:
    """Return the fraction of `file` that has been read, or 0 for a pipe."""
    return file.tell() / max(os.fstat(file.fileno()).st_size, file.tell(), 1) if file.seekable() else 0.0


def decode_word_stream(file: IO[bytes], codec: StreamCodec, pending: bytes = b"") -> Iterator[Chunk]:
    """Decode `pending` and then the rest of `file`. Raises `TruncatedFileError` if the last word is incomplete."""
    decoder, word_size = codec.create_decoder(), np.dtype(codec.word_dtype).itemsize
    block_size = BATCH_LENGTH * min(word_size, 2)  # a word of the wider encodings may hold 32 events
    is_at_end = False
    while not is_at_end:
        block = file.read(block_size)
        data, is_at_end = pending + block, not block
        word_count = len(data) // word_size
        pending = data[word_count * word_size :]
        if word_count:
            events, triggers = decoder.decode(np.frombuffer(data, codec.word_dtype, word_count))
            yield Chunk(events, get_progress(file), triggers)
    if pending:
        raise TruncatedFileError("the last word is incomplete")
