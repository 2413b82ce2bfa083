"""Reads the fields of a serialized ROS message without copying, and writes them with one copy."""

import struct

from evhdr_ros.events.batch import SECOND, StreamError

CDR_LITTLE_ENDIAN = b"\x00\x01"  # the representation identifier in the encapsulation header
ENCAPSULATION_SIZE = 4  # ROS 1 has the header's sequence number in these bytes
UINT8 = struct.Struct("<B")
UINT32 = struct.Struct("<I")
STAMP = struct.Struct("<iI")  # seconds and nanoseconds
HEIGHT_AND_WIDTH = struct.Struct("<II")


class CdrReader:
    """Reads consecutive fields from `data`: little-endian CDR or, with `ros1`, ROS 1's unaligned serialization.

    The constructor and every method raise `StreamError` if `data` is truncated or in another representation.
    """

    def __init__(self, data: bytes | memoryview, ros1: bool) -> None:
        self.data = memoryview(data)
        self.ros1 = ros1
        self.offset = 0
        if self.read_bytes(ENCAPSULATION_SIZE)[:2] != CDR_LITTLE_ENDIAN and not ros1:
            raise StreamError("the message is not little-endian CDR")

    def read_bytes(self, size: int) -> memoryview:
        """Return a view of the next `size` bytes."""
        if size > len(self.data) - self.offset:
            raise create_truncation_error(self.data, self.offset + size)
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def read_struct(self, layout: struct.Struct, alignment: int = 4) -> tuple[int, ...]:
        """Skip the padding to `alignment` bytes, and return the values of `layout`."""
        if not self.ros1:
            self.offset += _get_padding_size(self.offset, alignment)
        return layout.unpack(self.read_bytes(layout.size))

    def read_byte_sequence(self) -> memoryview:
        """Return a view of a length-prefixed `uint8[]`."""
        return self.read_bytes(self.read_struct(UINT32)[0])

    def read_string(self) -> str:
        """Return a string, with invalid UTF-8 replaced."""
        return str(self.read_byte_sequence(), "utf-8", "replace").rstrip("\0")

    def read_stamp(self) -> int:
        """Return a `builtin_interfaces/Time` in nanoseconds."""
        sec, nanosec = self.read_struct(STAMP)
        return sec * SECOND + nanosec

    def read_preamble(self) -> tuple[int, str, int, int]:
        """Return the stamp, `frame_id`, height and width, with which event and image messages both start."""
        stamp = self.read_stamp()
        frame_id = self.read_string()
        height, width = self.read_struct(HEIGHT_AND_WIDTH)
        return stamp, frame_id, height, width


class CdrWriter:
    """Serializes a ROS 2 message that starts with the fields of `CdrReader.read_preamble`. `stamp` is nanoseconds."""

    def __init__(self, stamp: int, frame_id: str, height: int, width: int) -> None:
        self._buffer = bytearray(CDR_LITTLE_ENDIAN.ljust(ENCAPSULATION_SIZE, b"\0"))
        self.write_struct(STAMP, *divmod(stamp, SECOND))
        self.write_string(frame_id)
        self.write_struct(HEIGHT_AND_WIDTH, height, width)

    def write_struct(self, layout: struct.Struct, *values: int, alignment: int = 4) -> None:
        """Pad to `alignment` bytes, and append `values` in `layout`."""
        self._buffer += bytes(_get_padding_size(len(self._buffer), alignment)) + layout.pack(*values)

    def write_string(self, text: str) -> None:
        """Append `text` as a length-prefixed, NUL-terminated UTF-8 string."""
        content = text.encode() + b"\0"
        self.write_struct(UINT32, len(content))
        self._buffer += content

    def finish_with_sequence(self, element_count: int, *contents: memoryview) -> bytes:
        """Return the message, whose last field is a sequence of `element_count` elements serialized in `contents`."""
        self.write_struct(UINT32, element_count)
        return b"".join([self._buffer, *contents])


def read_stamp(data: bytes | memoryview) -> int:
    """Return the stamp, in nanoseconds, of any ROS 2 message that starts with a header. Raises `StreamError`."""
    return CdrReader(data, ros1=False).read_stamp()


def create_truncation_error(data: bytes | memoryview, required_size: int) -> StreamError:
    """Return the error for a message `data` that is shorter than `required_size` bytes."""
    return StreamError(f"the message is truncated: it has {len(data)} bytes and needs {required_size}")


def _get_padding_size(offset: int, alignment: int) -> int:
    return (ENCAPSULATION_SIZE - offset) % alignment  # CDR aligns relative to the end of the encapsulation header
