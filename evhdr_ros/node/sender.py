"""Publishes large serialized messages without a copy.

rclpy calls the same rcl function, but copies the message first, and holds the GIL until DDS has sent every fragment.
"""

import ctypes

import numpy as np
from numpy.typing import NDArray
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.publisher import Publisher

from evhdr_ros.node.context import RosError

MAX_COPIED_BYTES = 1 << 18  # sending up to this takes less time than reacquiring the GIL


class _SerializedMessage(ctypes.Structure):
    """rcl_serialized_message_t. Publishing never uses its allocator."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("buffer_length", ctypes.c_size_t),
        ("buffer_capacity", ctypes.c_size_t),
        ("allocator", ctypes.c_void_p * 5),
    )


class _ErrorString(ctypes.Structure):
    """rcutils_error_string_t."""

    _fields_ = (("text", ctypes.c_char * 1024),)


_rcl = ctypes.CDLL(rclpy_implementation.__file__)  # resolves symbols in the libraries that rclpy is linked to
_rcl.rcl_publish_serialized_message.argtypes = ctypes.c_void_p, ctypes.POINTER(_SerializedMessage), ctypes.c_void_p
_rcl.rcutils_get_error_string.restype = _ErrorString


def publish_serialized(publisher: Publisher, message: NDArray[np.uint8]) -> None:
    """Publish the CDR bytes of `message`. Raises `RosError` if rcl rejects a large one."""
    if len(message) <= MAX_COPIED_BYTES:
        publisher.publish(message.tobytes())
        return
    serialized = _SerializedMessage(message.ctypes.data, len(message), len(message))
    with publisher.handle:  # prevents its destruction during the call
        if _rcl.rcl_publish_serialized_message(publisher.handle.pointer, serialized, None):
            cause = _rcl.rcutils_get_error_string().text.decode(errors="replace")
            _rcl.rcutils_reset_error()
            raise RosError(f"rcl_publish_serialized_message failed: {cause}")
