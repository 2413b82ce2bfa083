"""Writes events in every format that evhdr reads, through independent libraries where one exists."""

import json
import struct
import zipfile

import h5py
import hdf5plugin
import numpy as np
import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from event_encoders import encode_aedat2, encode_aedat3_packet, encode_ecf, encode_evt4
from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.cdr import read_stamp
from support import ARRAY, PACKET, ROOT, create_packets


def create_typestore(store):
    types = get_typestore(store)
    for path in (ROOT / "interfaces").glob("*/msg/*.msg"):
        text = (
            path.read_text().replace("builtin_interfaces/Time", "time")
            if store == Stores.ROS1_NOETIC
            else path.read_text()
        )
        types.register(get_types_from_msg(text, f"{path.parents[1].name}/msg/{path.stem}"))
    return types


def write_ros2_bag(
    path,
    events,
    size,
    encoding="mono",
    storage="MCAP",
    compression=None,
    topics=("/camera/events",),
    span=10 * MILLISECOND,
):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        for topic in topics:
            message_type = ARRAY if encoding == "array" else PACKET
            connection = writer.add_connection(topic, message_type, typestore=create_typestore(Stores.ROS2_HUMBLE))
            for message in create_packets(events, encoding, *size, span=span):
                writer.write(connection, read_stamp(message), message)
    return path


def write_ros1_bag(path, events, size, encoding="array", compression=None):
    writer, types = rosbag1.Writer(path), create_typestore(Stores.ROS1_NOETIC)
    writer.chunk_threshold = 1 << 14 if len(events) < 10**6 else 1 << 20
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    message_type = ARRAY if encoding == "array" else PACKET
    with writer:
        connection = writer.add_connection("/dvs/events", message_type, typestore=types)
        for message in create_packets(events, encoding, *size):
            if encoding == "array":
                part = event_messages.parse_message(message, message_type).events
                records = np.rec.fromarrays([part.x, part.y, *np.divmod(part.t, SECOND), part.p], "<u2,<u2,<u4,<u4,u1")
                data = (
                    bytes(4)
                    + message[4:12]
                    + np.array([0, *size[::-1], len(part)], "<u4").tobytes()
                    + records.tobytes()
                )
            else:
                *_, seq, base, name, payload = event_messages.parse_message(message, message_type)
                fields = struct.pack(
                    f"<3I2QI{len(name)}sBI", 0, *size[::-1], seq, base, len(name), name.encode(), 0, len(payload)
                )
                data = bytes(4) + message[4:12] + fields + payload
            writer.write(connection, read_stamp(message), data)
    return path


def write_prophesee(path, header, body):
    path.write_bytes("".join(f"% {line}\n" for line in header).encode() + body)
    return path


def write_raw_evt3(path, events, size):
    return write_prophesee(
        path, ["evt 3.0", f"format EVT3;height={size[1]};width={size[0]}", "end"], encode_evt3(events).tobytes()
    )


def write_raw_evt21(path, events, size, legacy=False):
    t, x, y, p = (column.astype(np.uint64) for column in (events.t // 1000, *events.columns[1:]))
    typed_words = p << 28 | (t & 63) << 22 | (x & ~np.uint64(31)) << 11 | y
    time_high_indices = np.flatnonzero(np.diff(t.astype(np.int64) >> 6, prepend=-1))
    words = np.insert(
        typed_words << 32 | np.uint64(1) << (x & 31), time_high_indices, (8 << 28 | t[time_high_indices] >> 6) << 32
    )
    header = ["evt 2.1", f"format EVT21;{'endianness=legacy;' * legacy}height={size[1]};width={size[0]}", "end"]
    return write_prophesee(path, header, (words << 32 | words >> 32 if legacy else words).tobytes())


def write_with_faery(path, events, size, **options):
    import faery

    array = np.zeros(len(events), faery.EVENTS_DTYPE)
    array["t"], array["x"], array["y"], array["on"] = events.t // 1000, events.x, events.y, events.p
    parts = np.array_split(array, max(len(array) // 20_000, 8))
    faery.file_encoder.events_to_file(parts, path, size, zero_t0=False, **options)
    return path


def write_event_utils(path, events, size, images=()):
    with h5py.File(path, "w") as file:
        file.attrs["sensor_resolution"] = size[::-1]
        columns = {
            "ts": events.t / SECOND,
            "xs": events.x.astype("i2"),
            "ys": events.y.astype("i2"),
            "ps": events.p > 0,
        }
        stored = {
            name: file.create_dataset(f"events/{name}", (len(events),), column.dtype, chunks=(min(len(events), 8192),))
            for name, column in columns.items()
        }
        for start in range(0, len(events), step := max(8192, len(events) // 50)):  # as a recorder appends
            for name, column in columns.items():
                stored[name][start : start + step] = column[start : start + step]
            file.flush()
        for index, (t, image) in enumerate(images):
            file.create_dataset(f"images/image{index:09d}", data=image).attrs["timestamp"] = t / SECOND
    return path


def write_dsec(path, events, size):
    with h5py.File(path, "w") as file:
        file["t_offset"] = offset = events.t[0] // 1000
        for name, column in zip("txyp", [(events.t // 1000 - offset).astype("u4"), *events.columns[1:]], strict=True):
            file.create_dataset(f"events/{name}", data=column, **hdf5plugin.Blosc("zstd", 1))
    return path


def write_mvsec(path, events, size):
    with h5py.File(path, "w") as file:
        file["davis/left/events"] = np.stack([events.x, events.y, events.t / SECOND, 2.0 * events.p - 1], 1)
        file["davis/left/image_raw"] = np.full((1, *size[::-1]), 7, "u1")
        file["davis/left/image_raw_ts"] = events.t[:1] / SECOND
    return path


def write_evreal(path, events, size):
    path.mkdir()
    arrays = {"events_ts": events.t / SECOND, "events_xy": np.stack([events.x, events.y], 1), "events_p": events.p}
    arrays |= {"images": np.full((1, *size[::-1], 1), 7, "u1"), "images_ts": events.t[:1, None] / SECOND}
    for name, array in arrays.items():
        np.save(path / name, array)
    (path / "metadata.json").write_text(json.dumps({"sensor_resolution": size[::-1]}))
    return path


def format_lines(events):
    return (
        f"{t // SECOND}.{t % SECOND:09d} {x} {y} {p}\n"
        for t, x, y, p in zip(*(column.tolist() for column in events.columns), strict=True)
    )


def write_text(path, events, size):
    path.write_text(f"{size[0]} {size[1]}\n" + "".join(format_lines(events)))
    return path


def write_zip(path, events, size):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("set/events.txt", "".join(format_lines(events)))
        archive.writestr("set/calib.txt", "1 2 3 4 5")
        archive.writestr("__MACOSX/set/._events.txt", "junk")
    return path


def get_storage_file(directory):
    return next(path for path in directory.iterdir() if path.name != "metadata.yaml")


def write_zstd_file(path, events, size):
    path.write_bytes(
        zstandard.compress(
            get_storage_file(write_ros2_bag(path.with_suffix(""), events, size, storage="SQLITE3")).read_bytes()
        )
    )
    return path


def write_raw_evt4(path, events, size):
    return write_prophesee(path, [f"format EVT4;height={size[1]};width={size[0]}", "end"], encode_evt4(events))


def write_aedat2(path, events, size):
    """As v2e does, with no AEChip line."""
    path.write_bytes(b"#!AER-DAT2.0\r\n# created by v2e\r\n" + encode_aedat2(events, size))
    return path


def write_aedat3(path, events, size):
    packets = (encode_aedat3_packet(events[start : start + 500]) for start in range(0, len(events), 500))
    path.write_bytes(b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: File\r\n#!END-HEADER\r\n" + b"".join(packets))
    return path


def create_records(events):
    """In the dtype of Prophesee's SDK."""
    records = np.zeros(len(events), np.dtype([("x", "u2"), ("y", "u2"), ("p", "i2"), ("t", "i8")], align=True))
    records["x"], records["y"], records["p"], records["t"] = events.x, events.y, events.p, events.t // 1000
    return records


def write_prophesee_hdf5(path, events, size, ecf=False):
    records, chunk_length = create_records(events), 16384
    filters = {"compression": 0x8ECF, "allow_unknown_filter": True} if ecf else {}
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = f"{size[0]}x{size[1]}"
        dataset = file.create_dataset(
            "CD/events", (len(events),), records.dtype, chunks=(chunk_length,), maxshape=(None,), **filters
        )
        for start in range(0, len(events), chunk_length):
            rows = slice(start, start + chunk_length)
            if ecf:
                dataset.id.write_direct_chunk((start,), encode_ecf(events[rows]))
            else:
                dataset[rows] = records[rows]
            file.flush()
    return path


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


def create_columns(events, prefix=""):
    return {f"{prefix}t": events.t // 1000, f"{prefix}x": events.x, f"{prefix}y": events.y, f"{prefix}p": events.p}


def create_table(events):
    return np.stack(list(create_columns(events).values()), 1).astype("u4")


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)
    return path


def write_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)
    return path


def write_evimo2(path, events, size):
    path.mkdir(parents=True)
    arrays = {"t": events.t[:, None] / SECOND, "xy": np.stack([events.x, events.y], 1), "p": events.p[:, None]}
    for name, array in arrays.items():
        np.save(path / f"dataset_events_{name}", array)
    return path


WRITERS = {
    "mono_mcap": write_ros2_bag,
    "evt3_sqlite": lambda *args: write_ros2_bag(*args, "evt3", "SQLITE3"),
    "array_mcap": lambda *args: get_storage_file(write_ros2_bag(*args, "array")),
    "array_sqlite": lambda *args: get_storage_file(write_ros2_bag(*args, "array", "SQLITE3")),
    "zstd_files": lambda *args: write_ros2_bag(*args, storage="SQLITE3", compression="FILE"),
    "zstd_messages": lambda *args: write_ros2_bag(*args, compression="MESSAGE"),
    "zstd_chunks": lambda *args: write_ros2_bag(*args, compression="STORAGE"),
    "single_file.zstd": write_zstd_file,
    "array.bag": write_ros1_bag,
    "bz2.bag": lambda *args: write_ros1_bag(*args, "evt3", "BZ2"),
    "lz4.bag": lambda *args: write_ros1_bag(*args, "mono", "LZ4"),
    "evt2.raw": lambda *args: write_with_faery(*args, version="evt2"),
    "evt21.raw": write_raw_evt21,
    "evt21_legacy.raw": lambda *args: write_raw_evt21(*args, legacy=True),
    "evt3.raw": write_raw_evt3,
    "events.dat": lambda *args: write_with_faery(*args, version="dat2"),
    "events.aedat4": write_with_faery,
    "event_utils.h5": write_event_utils,
    "dsec.h5": write_dsec,
    "mvsec.hdf5": write_mvsec,
    "evreal": write_evreal,
    "events.txt": write_text,
    "events.zip": write_zip,
    "evt4.raw": write_raw_evt4,
    "version2.aedat": write_aedat2,
    "version3.aedat": write_aedat3,
    "prophesee.hdf5": write_prophesee_hdf5,
    "prophesee_ecf.hdf5": lambda *args: write_prophesee_hdf5(*args, ecf=True),
    "columns.h5": lambda path, events, _: write_hdf5(path, create_columns(events, "any/group/")),
    "table.h5": lambda path, events, _: write_hdf5(path, {"events": create_table(events)}),
    "structured.npy": lambda path, events, _: write_npy(path, create_records(events)),
    "columns.npz": lambda path, events, _: write_npz(path, create_columns(events)),
    "evimo2": write_evimo2,
}
