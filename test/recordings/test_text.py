import gzip
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evhdr_ros.events import SECOND
from evhdr_ros.recordings import RecordingError, open_recording
from evhdr_ros.recordings.readers import ordering
from formats import format_lines
from support import assert_same_events, create_random_events, read_all_events

EVENTS = create_random_events(60, start=1_600_000_000 * SECOND)
NAMES = {"t": ["t", "Timestamp", "TIME", "ts"], "x": ["x", "X"], "y": ["y", "Y"], "p": ["p", "Polarity", "pol"]}


@given(
    order=st.permutations("txyp"),
    header=st.sampled_from([None, "", "# "]),
    separator=st.sampled_from([" ", "   ", ",", ", ", ";", "\t", "|"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "# recorded 2024-03-01 12:30\n", "Café run 3\n\n", "64 48\n"]),
    filler=st.sampled_from(["", "\n", "  \n", "# a note, 1 2 3 4\n"]),
    choices=st.fixed_dictionaries(
        {key: st.booleans() for key in ("micro", "signed", "quoted", "comma", "last_newline")}
    ),
    names=st.fixed_dictionaries({role: st.sampled_from(options) for role, options in NAMES.items()}),
)
def test_separators_encodings_and_headers_give_same_events(
    tmp_path, order, header, separator, newline, encoding, title, filler, choices, names
):
    order = order if header is not None else "xypt" if choices["signed"] else "txyp"
    rows = [] if header is None else [header + separator.join(names[role] for role in order) + "\n"]
    for t, x, y, p in zip(*(column.tolist() for column in EVENTS.columns), strict=True):
        point = "," if choices["comma"] and "," not in separator else "."
        time = t // 1000 if choices["micro"] else f"{t // SECOND}{point}{t % SECOND // 1000:06d}"
        values = {"t": time, "x": x, "y": y, "p": 2 * p - 1 if choices["signed"] else p}
        rows.append(
            separator.join(f'"{values[role]}"' if choices["quoted"] else str(values[role]) for role in order) + "\n"
        )
    content = title + "".join(rows[:9]) + filler + "".join(rows[9:])
    (tmp_path / "a.csv").write_text(content if choices["last_newline"] else content[:-1], encoding, newline=newline)
    assert_same_events(read_all_events(tmp_path / "a.csv"), EVENTS)


@pytest.mark.parametrize(
    "content",
    [
        "1.000000000000000021e-03 3.0e+00 4.0e+00 1.0e+00\n2.5E-3 5 6 -1\n",
        ",t,x,y,p\n0,0.001,3,4,True\n1,0.0025,5,6,False\n",
        'x,y,p,t,note\n3,4,1,1000,"a, b"\n,,,,\n5,6,0,2500,\n',
        "t [ms];x;y;p;\n1;3;4;+;\n2,5;5;6;-;\n",
        "timestamp_ns x y polarity\n1000000 3 4 1\ntimestamp_ns x y polarity\n2500000 5 6 0\n",
        "t,x,y,p\nms,px,px,-\n1,3,4,1\n2.5,5,6,0\n",
        "% geometry:640,480\n3,4,1,1000\n5,6,0,2500\n",
        "time[msec] x y p\n1 3 4 1\n2.5 5 6 0\n",
        "timeUs,x,y,p\n1000.0,3,4,1\n2500.0,5,6,0\n",
        "# exposure time in us: 20\n# Timestamps are in milliseconds\n1 3 4 1\n2.5 5 6 0\n",
        "# time_unit=ns\nt x y p\n1000000 3 4 1\n2500000 5 6 0\n",
        "# Format is time (float s), x, y, polarity (0=off, 1=on), signal/noise (1/0)\n0.001 3 4 1 0\n0.0025 5 6 0 1\n",
        "t x y p\n0.001 3.25 4.75 1\n0.0025 4.9999 6.5 0\n",
        "3 4 0.001 1\n5 6 0.0025 0 # the last\n",
    ],
)
def test_export_conventions_give_same_events(tmp_path, content):
    (tmp_path / "a.gz").write_bytes(gzip.compress(content.encode()))
    events = read_all_events(tmp_path / "a.gz")
    assert [column.tolist() for column in events.columns] == [[1_000_000, 2_500_000], [3, 5], [4, 6], [1, 0]]


def test_inferred_values_are_logged_and_overridable(tmp_path, caplog):
    caplog.set_level(logging.INFO, "evhdr_ros")
    (tmp_path / "a").write_text("1000 338 259 1\n2000 7 3 0\n")
    with open_recording(tmp_path / "a") as recording:
        assert recording.size == (346, 260)
    assert "microseconds; --time-unit" in caplog.text
    assert "346x260; --size" in caplog.text
    events = read_all_events(tmp_path / "a", time_unit="ms", columns="t,y,x,p")
    assert (events.t.tolist(), events.x.tolist()) == ([SECOND, 2 * SECOND], [259, 3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 5 7 0\n2 3 8 1\n3 9 9 0\n".replace(" 5 ", " 1 "), "--columns"),
        ("when,x,y,p\n1,2,3,1\n", "--columns"),
        ("16000000123.5 3 4 1\n16000000124.5 2 1 0\n", "--time-unit"),
        ("0.1 3 4 1\n0.2 3 four 1\n0.3 1 1 1\n", "line 2 is not an event: '0.2 3 four 1'"),
        ("0.1 3 4 1\n0.2 3 4\n0.3 1 1 1\n", "line 2 is not an event"),
        ("0.1 3 4\n0.2 3 4 1\n0.3 1 1 1\n", "line 1 is not an event"),
        ("t,x,y,p\nNaN,3,4,1\n0.2,3,4,1\n", "line 2 is not an event"),
        ("t,x,y,p\n#N/A,3,4,1\n0.2,3,4,1\n", "line 2 is not an event"),
        ("t,x,y,p\n0.1,3,4,1\n#NOTE\n#DIV/0!,3,4,1\n", "line 4 is not an event"),
        pytest.param("t;x;y;p\n999;3;4;1\n" + "1.001;3;4;1\n" * 60, "thousands separator", id="grouped_times"),
        ("n/a 3 4 1\n0.2 3 4 1\n", "line 1 is not an event"),
        ('x,y,p,t\n3,4,1,"1,000,547"\n', "line 2 is not an event"),
        ("t;x;y;p\n0,1;3;4;1\n0,2;1.234;4;1\n", "line 3 is not an event"),
        ("t,x,y,p\n0.1,3,4,1\n0,2,3,4,1\n", "line 3 is not an event"),
    ],
)
def test_text_error_names_line_or_option(tmp_path, content, cause):
    (tmp_path / "a").write_text(content)
    with pytest.raises(RecordingError, match=cause):
        read_all_events(tmp_path / "a")


@given(st.text(' \t,;"#.-+eE01239\nx', max_size=60))
def test_arbitrary_text_is_parsed_within_bounds(tmp_path, suffix):
    (tmp_path / "a").write_text("t x y p\n0.1 3 4 1\n" + suffix)
    try:
        assert read_all_events(tmp_path / "a").x[0] == 3
    except RecordingError as error:
        assert "damaged" not in str(error)


def test_negative_coordinates_do_not_set_size(tmp_path):
    (tmp_path / "a").write_text("t x y p\n0.1 -0.4 4 1\n0.2 -3 2 1\n0.3 9 1 0\n")
    assert read_all_events(tmp_path / "a").x.tolist() == [0, 0xFFFF, 9]
    with open_recording(tmp_path / "a") as recording:
        assert recording.size == (10, 5)


@pytest.mark.parametrize("count", [40, 60_000])
@pytest.mark.parametrize("order", ["reversed", "shuffled", "by_pixel"])
def test_unordered_rows_are_sorted(tmp_path, caplog, order, count):
    events = create_random_events(count)
    events.t[:] += np.arange(count) * 1000  # unique times make the sorted order unique
    indices = {
        "reversed": np.arange(count)[::-1],
        "shuffled": np.random.default_rng(0).permutation(count),
        "by_pixel": np.lexsort((events.x, events.y)),
    }[order]
    (tmp_path / "a").write_text("".join(format_lines(events[indices])).rstrip())
    actual = read_all_events(tmp_path / "a")
    assert_same_events(actual, events)
    assert "not in time order; sorted" in caplog.text


def test_unordered_rows_over_limit_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "MAX_SORTED_EVENTS", 50)
    (tmp_path / "a").write_text("".join(format_lines(EVENTS[::-1])))
    with pytest.raises(RecordingError, match="too many to sort"):
        read_all_events(tmp_path / "a")


def test_restart_and_outliers_keep_file_order(tmp_path):
    events = create_random_events(2000)
    events.t[[5, 700]] += 9 * SECOND
    (tmp_path / "a").write_text("".join(format_lines(events)) * 2)
    np.testing.assert_array_equal(read_all_events(tmp_path / "a").t, np.tile(events.t, 2))
