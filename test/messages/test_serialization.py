import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from event_encoders import encode_image_message, list_rows
from evhdr_ros.events import StreamError
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.image_messages import parse_image, serialize_image
from support import ARRAY, HOST_OFFSET_NS, PACKET, assert_same_events, create_random_events


@given(st.text("abc/", max_size=9), st.integers(0, 5))
def test_event_array_serialization_matches_rclpy(frame_id, count):
    from dvs_msgs.msg import Event, EventArray
    from rclpy.serialization import deserialize_message, serialize_message
    from rclpy.time import Time

    events, message = create_random_events(count, start=HOST_OFFSET_NS, seed=count), EventArray(width=64, height=48)
    message.header.frame_id = frame_id
    message.events = [
        Event(x=x, y=y, ts=Time(nanoseconds=t).to_msg(), polarity=bool(p)) for t, x, y, p in list_rows(events)
    ]
    parsed = event_messages.parse_message(serialize_message(message), ARRAY)
    assert parsed[:4] == (0, frame_id, 64, 48)
    assert_same_events(parsed.events, events)
    assert deserialize_message(event_messages.serialize_message(parsed), EventArray) == message


@given(st.text("abc/", max_size=9), st.binary(max_size=9))
def test_event_packet_serialization_matches_rclpy(frame_id, payload):
    from event_camera_msgs.msg import EventPacket
    from rclpy.serialization import deserialize_message, serialize_message

    message = EventPacket(width=64, height=48, seq=3, time_base=HOST_OFFSET_NS, encoding="mono", events=payload)
    message.header.frame_id = frame_id
    parsed = event_messages.parse_message(serialize_message(message), PACKET)
    assert parsed == (0, frame_id, 64, 48, 3, HOST_OFFSET_NS, "mono", payload)
    assert deserialize_message(event_messages.serialize_message(parsed), EventPacket) == message


@pytest.mark.parametrize(("dtype", "encoding"), [(np.float32, "32FC1"), (np.uint8, "mono8")])
@given(st.text("abc/é", max_size=9), st.integers(1, 5), st.integers(1, 5))
def test_image_serialization_matches_rclpy(dtype, encoding, frame_id, height, width):
    from rclpy.serialization import deserialize_message
    from rclpy.time import Time
    from sensor_msgs.msg import Image

    pixels = np.arange(height * width, dtype=dtype).reshape(height, width)
    message = Image(height=height, width=width, encoding=encoding, step=pixels[0].nbytes, data=pixels.tobytes())
    message.header.stamp, message.header.frame_id = Time(nanoseconds=HOST_OFFSET_NS + 7).to_msg(), frame_id
    assert deserialize_message(serialize_image(HOST_OFFSET_NS + 7, frame_id, pixels).tobytes(), Image) == message


@pytest.mark.parametrize(
    ("encoding", "dtype", "channel_count", "expected_channels"),
    [
        ("mono8", "u1", 1, 0),
        ("mono16", ">u2", 1, 0),
        ("bgr8", "u1", 3, slice(3)),
        ("rgba16", "<u2", 4, slice(3)),
        ("8UC3", "u1", 3, slice(3)),
        ("8UC4", "u1", 4, slice(3)),
        ("16UC3", "<u2", 3, slice(3)),
        ("16SC1", "<i2", 1, 0),
        ("32SC1", "<i4", 1, 0),
        ("32FC3", "<f4", 3, slice(3)),
        ("64FC1", "<f8", 1, 0),
        ("bayer_rggb16", "<u2", 1, 0),
        ("yuv422", "u1", 2, 1),
        ("yuv422_yuy2", "u1", 2, 0),
    ],
)
def test_image_encodings_decode_to_stored_pixels(encoding, dtype, channel_count, expected_channels):
    pixels = np.arange(20 * channel_count).reshape(4, 5, channel_count).astype(dtype)
    stamp_ns, image = parse_image(encode_image_message(HOST_OFFSET_NS, encoding, pixels, row_padding=3))
    assert stamp_ns == HOST_OFFSET_NS
    np.testing.assert_array_equal(image, pixels[..., expected_channels])


@pytest.mark.parametrize(("encoding", "cause"), [("jpeg", "'jpeg' is not supported"), ("8UC3", "cannot have step 5")])
def test_invalid_image_is_rejected(encoding, cause):
    with pytest.raises(StreamError, match=cause):
        parse_image(encode_image_message(HOST_OFFSET_NS, encoding, np.zeros((4, 5), "u1")))
