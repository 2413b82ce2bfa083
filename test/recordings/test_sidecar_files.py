"""Pixel masks and frame-times files are read correctly or refused."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.pipeline.sensor_region import create_mask_image
from evhdr_ros.recordings import RecordingError
from evhdr_ros.recordings.images import encode_image
from evhdr_ros.recordings.sidecar_files import read_frame_times, read_mask
from support import get_shared_path

MASK = np.zeros((40, 20), np.bool_)
MASK[34, 12] = MASK[7, 19] = True
BLACK, WHITE, DARK_BLUE = (0, 0, 0, 255), (255, 255, 255, 255), (0, 0, 1, 255)
TRANSPARENT_BLACK, TRANSPARENT_WHITE = (0, 0, 0, 0), (255, 255, 255, 0)


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return write_content


def save_array(save_function, array, **options):
    file = io.BytesIO()
    save_function(file, array, **options)
    return file.getvalue()


def encode_rgba_png(foreground, background, corner=None):
    pixels = np.where(MASK[..., None], foreground, background).astype(np.uint8)
    pixels[0, 0] = corner or background
    scanlines = b"".join(b"\0" + row.tobytes() for row in pixels)
    chunks = b"IHDR" + struct.pack(">II5B", 20, 40, 8, 6, 0, 0, 0), b"IDAT" + zlib.compress(scanlines), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def get_test_id(value):
    return repr(value)[:30]


@pytest.mark.parametrize(
    "content",
    [
        "12 34\n19 7",
        "Hot pixels of camera 2\r\n\r\n12,34\r\n,\r\n19,7  # flickers\r\n",
        "y,x\n34,12\n7,19\n",
        '"Row";"Col"\n34,0;12,0\n7;19\n',
        "# one row per pixel, as (y, x)\n34 12\n7 19\n",
        ",pixel_y,rate,pixel_x\n0,34,5.5,12\n1,7,80,19\n",
        "y [px] x [px]\n34 12\n7 19\n",
        "y,x,notes\npx,px,\n34,12,\n7,19,dim\n",
        "y,x,notes\n34,12,\n7,19,\n",
        ";y;x\n;34;12\n;7;19\n",
        "x\ty\n12\t34\n19\t7\n".encode("utf-16"),
        "(12, 34)\n(19, 7)\n",
        "[(12, 34), (19, 7)]",
        "[[12 34]\n [19  7]]",
        "[\n [\n  12,\n  34\n ],\n [19, 7]\n]",
        '[{"y": 34, "x": 12}, {"y": 7, "x": 19}]',
        save_array(np.savetxt, [[12, 34], [19, 7]]),
        save_array(np.savetxt, np.argwhere(MASK), header="y x"),
        save_array(np.savetxt, MASK),
        save_array(np.save, MASK),
        encode_image(MASK.astype(np.uint8)),
        encode_image(MASK.astype(np.uint16)),
        encode_rgba_png(DARK_BLUE, BLACK),
        encode_rgba_png(BLACK, TRANSPARENT_BLACK),
        encode_rgba_png(WHITE, TRANSPARENT_WHITE),
    ],
    ids=get_test_id,
)
def test_mask_formats_give_the_same_pixels(write_file, content):
    np.testing.assert_array_equal(create_mask_image(read_mask(write_file(content)), 20, 40), MASK)


@pytest.mark.parametrize(
    ("name", "pixel_count"),
    [("alpha.png", 402), ("mask.jpg", 402), ("mask.json", 2), ("savetxt.txt", 2), ("tuples.txt", 2), ("y_x.csv", 1)],
)
def test_reference_masks_contain_their_pixel(name, pixel_count):
    image = create_mask_image(read_mask(get_shared_path(f"inputs/masks/{name}")), 240, 180)
    assert (image[34, 12], image.sum()) == (True, pixel_count)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("12,,34\n19,7,\n", "line 1"),
        ("12 34 900\n", "line 1 .* header"),
        ("12 34\n19\n", "line 2"),
        ("12.5 34\n", "integers from 0"),
        ("-1 34\n", "integers from 0"),
        ("nan 3\n12 34\n", "line 1"),
        ("x=12 y=34\n", "line 1"),
        ("i,j\n12,34\n", "does not name the columns"),
        ('{"pixels": [[12, 34]]}', "list of"),
        (b"PK\x03\x04\0\0\0\0\0", "unsupported binary format"),
        (encode_image(MASK.astype(np.uint8))[:70], "damaged"),
        (save_array(np.save, np.argwhere(MASK)), r"shape \(height, width\)"),
        (save_array(np.save, np.where(MASK, np.nan, 0)), "NaN"),
        (encode_rgba_png(WHITE, BLACK, TRANSPARENT_BLACK), "transparent, black and colored"),
        (encode_rgba_png(WHITE, WHITE), "every pixel"),
    ],
    ids=get_test_id,
)
def test_invalid_or_ambiguous_mask_is_refused(write_file, content, cause):
    with pytest.raises(RecordingError, match=cause):
        read_mask(write_file(content))


@pytest.mark.parametrize("content", ["", "x,y\n", "[]", "# 0 hot pixels\n"])
def test_empty_mask_logs_a_warning(write_file, caplog, content):
    assert read_mask(write_file(content)).shape == (0, 2)
    assert [(record.levelname, "masks 0 pixels" in record.message) for record in caplog.records] == [("WARNING", True)]


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n2.25\n",
        "Frame times, exposure 5 ms\n1,5\n\n2,25\n",
        "1.500000000 frame_000000.png\n2.250000000 frame_000001.png\n",
        "1.5,a.png\n2.25,b.png\n",
        "# timestamp tx ty tz\n1.5 0 0.1 3\n2.25 0 0.2 3\n",
        "1.5 0.004\n2.25 0.004\n",
        "frame,exposure_time,timestamp\n0,0.004,1.5\n1,0.004,2.25\n",
        "name;t\na.png;1,5\nb.png;2,25\n",
        "t,exposure_time_ms,notes\n1.5,4,\n2.25,4,\n",
        "frame,t\n-,ms\n0,1500\n1,2250\n",
        ",t\n0,1.5\n1,2.25\n",
        "index,t_us\n0,1500000\n1,2250000\n",
        "#timestamp [ns],filename\n1500000000,a.png\n2250000000,b.png\n",
        "# times in ms\n1500\n2250\n",
        save_array(np.savetxt, [1.5, 2.25]),
    ],
    ids=get_test_id,
)
def test_frame_time_formats_give_the_same_times(write_file, content):
    assert read_frame_times(write_file(content)) == [1500 * MILLISECOND, 2250 * MILLISECOND]


def test_frame_times_keep_nanosecond_precision(write_file):
    assert read_frame_times(write_file("1600000000.000000001")) == [1_600_000_000 * SECOND + 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("NaN\n1.5\n", "line 1"),
        ("t\n#N/A\n1.5\n", "line 2"),
        ("1.5\nnan\n2.5\n", "line 2"),
        ('1.5\n""\n', "line 2"),
        ("index,t\n0,1.5\n1,\n", "line 3"),
        ("2\n1\n", "line 2 goes back"),
        ("0 1.5\n1 2.5\n", "several numbers"),
        ("0,1500000\n1,2250000\n2,3000000\n", "frame index"),
        ("1.5, 2.5, 3.5\n", "several numbers"),
        ("start_time end_time\n1.5 1.6\n", "several time columns"),
        ("1600000000000000\n", "name the unit"),
        ("t\n", "no times"),
    ],
    ids=get_test_id,
)
def test_invalid_or_ambiguous_frame_times_are_refused(write_file, content, cause):
    with pytest.raises(RecordingError, match=cause):
        read_frame_times(write_file(content))


@given(st.text('0123456789 ,;\t\n\r"#.e-[](){}:txyNa', max_size=40))
def test_arbitrary_text_raises_only_recording_error(tmp_path, text):
    (tmp_path / "file").write_text(text)
    for read_file in (read_mask, read_frame_times):
        try:
            values = np.asarray(read_file(tmp_path / "file"))
        except RecordingError as error:
            assert "\n" not in str(error)
        else:
            assert values.dtype == np.int64
