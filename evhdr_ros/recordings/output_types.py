"""Recognizes the outputs of `evhdr` and `evhdr-train` by their content, for the rule in `output_guard`.

Libraries are imported inside the functions, because they are needed only when an output already exists.
"""

import json
import mmap
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

HDF5_FRAMES_FORMAT = "evhdr frames"  # the root attribute `format`
PNG_SOFTWARE_CHUNK = b"tEXtSoftware\0evhdr"  # chunk type and data
MP4_COMMENT = "written by evhdr"
HDR_TOPIC, IMAGE_TOPIC = "/evhdr/image_hdr", "/evhdr/image"
IMAGE_INDEX_NAME = "images.txt"
BAG_METADATA_NAME = "metadata.yaml"
HEADER_SIZE = 4096  # bytes that are searched for a marker

# Version 0.1.0 wrote no MP4 comment. Its files are fragmented, with a 90 kHz time scale and these x264 options.
UNMARKED_MP4_SIGNATURES = (b"mvex", b"\x00\x01\x5f\x90", b"Lavf", b" subme=2 ", b" bframes=0 ", b" crf=18.0 ")


class OutputType(Enum):
    """What a command writes. The value describes it in error messages."""

    HDF5_FRAMES = "an HDF5 file of frames"
    MP4 = "a video"
    MCAP = "an MCAP file"
    BAG_DIRECTORY = "part of a bag"
    IMAGE_SEQUENCE = "part of an image sequence"
    ONNX_MODEL = "an ONNX model"
    TENSORRT_ENGINE = "a TensorRT engine"
    PNG = "a PNG image"  # from `images.encode_image`
    SIMULATED_RECORDING = "a simulated recording"
    LPIPS_WEIGHTS = "a file of LPIPS weights"
    VALIDATION_CLIPS = "a file of validation clips"
    TRAINING_RUN = "part of a training run"


class DirectoryLayout(NamedTuple):
    """An output that is a directory. Entries that do not match `reserved_names` are never modified."""

    reserved_names: re.Pattern[str]
    list_own_names: Callable[[Path], set[str]]


def is_own_file(path: Path, output_type: OutputType) -> bool:
    """Return whether `path` is a regular file that evhdr wrote as `output_type`."""
    return _matches_content(path, FILE_PREDICATES[output_type])


def _matches_content(path: Path, predicate: Callable[[Path], bool]) -> bool:
    if not path.is_file():
        return False
    try:
        return predicate(path)
    except Exception:  # every parser has its own exception types for a foreign file
        return False


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_SIZE)


def _load_yaml(path: Path) -> Any:
    import yaml

    return yaml.safe_load(path.read_bytes())


def _is_hdf5_frames(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r") as file:
        return bool(file.attrs["format"] == HDF5_FRAMES_FORMAT)


def _is_simulated_recording(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r") as file:
        # Other writers of the event_utils layout store more attributes, and no `contrast_threshold`.
        return set(file.attrs) == {"sensor_resolution", "contrast_threshold"} and set(file) == {"events", "images"}


def _is_own_mp4(path: Path) -> bool:
    header = _read_header(path)
    has_signature = MP4_COMMENT.encode() in header or all(signature in header for signature in UNMARKED_MP4_SIGNATURES)
    return header[4:8] == b"ftyp" and has_signature


def _is_own_png(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"\x89PNG") and PNG_SOFTWARE_CHUNK in header


def _is_own_mcap(path: Path) -> bool:
    """`ros2 bag record` of the node's topics differs in the header's library name."""
    from mcap.records import Channel, Header, Message
    from mcap.stream_reader import StreamReader

    library, topics = "", []
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Header):
                library = record.library
            elif isinstance(record, Channel):
                topics.append(record.topic)
            elif isinstance(record, Message):
                break
    return library.startswith(("evhdr", "rosbags-")) and topics == [HDR_TOPIC, IMAGE_TOPIC]


def _is_own_onnx_model(path: Path) -> bool:
    import onnx

    model = onnx.load_from_string(path.read_bytes())
    input_names = [tensor.name for tensor in model.graph.input[:3]]
    return model.producer_name == "pytorch" and input_names == ["voxels", "update", "state_0"]


def _is_own_engine(path: Path) -> bool:
    """Deserializing an engine needs its GPU, so this searches for the tensor names."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_signature = content[1:4] == b"trt"  # the first byte differs between TensorRT and TensorRT-RTX
        return has_signature and all(content.find(name) >= 0 for name in (b"voxels", b"next_state_0"))


def _is_lpips_weights(path: Path) -> bool:
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        if (file.metadata() or {}).get("format") == "evhdr lpips":
            return True
        names = file.keys()
        is_half_backbone = all(
            name.startswith("features.") and file.get_slice(name).get_dtype() == "F16" for name in names
        )
        return len(names) == 26 and is_half_backbone  # the weights and biases of VGG-16's 13 convolutions


def _is_validation_clips(path: Path) -> bool:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == {"calibration.npy", "check.npy"}


def _list_own_sequence_names(directory: Path) -> set[str]:
    """Return the index and the frames that it lists, if every row has exactly the writer's format."""
    index_path = directory / IMAGE_INDEX_NAME
    if not index_path.is_file():
        return set()
    own_names = {IMAGE_INDEX_NAME}
    with index_path.open("rb") as index_file:
        for frame_index, row in enumerate(index_file):
            match = re.fullmatch(rb"-?\d+\.\d{9} (frame_%06d\.(png|exr))\n" % frame_index, row)
            if not match:
                return set()
            # A killed run can leave one more frame than its index lists.
            own_names |= {match[1].decode(), f"frame_{frame_index + 1:06d}.{match[2].decode()}"}
    return own_names


def _list_own_bag_names(directory: Path) -> set[str]:
    own_names = {path.name for path in directory.glob("*.mcap") if _matches_content(path, _is_own_mcap)}

    def lists_own_files(path: Path) -> bool:
        listed_names = set(_load_yaml(path)["rosbag2_bagfile_information"]["relative_file_paths"])
        return bool(listed_names) and listed_names <= own_names

    if _matches_content(directory / BAG_METADATA_NAME, lists_own_files):
        own_names.add(BAG_METADATA_NAME)
    return own_names


def _list_own_run_names(directory: Path) -> set[str]:
    """A run has a checkpoint manifest or, before its first checkpoint, a complete recipe and TensorBoard logs."""

    def is_manifest(path: Path) -> bool:
        return json.loads(path.read_bytes()).keys() >= {"version", "files", "epoch", "updates"}

    def is_complete_recipe(path: Path) -> bool:
        return _load_yaml(path).keys() >= {"network", "loss", "data", "training", "simulator"}

    names = {path.name for path in directory.iterdir()}
    if _matches_content(directory / "checkpoint.json", is_manifest):
        return names
    if "tensorboard" in names and _matches_content(directory / "recipe.yaml", is_complete_recipe):
        return names - {"checkpoint.json", "weights.safetensors"}
    return set()


FILE_PREDICATES: dict[OutputType, Callable[[Path], bool]] = {
    OutputType.HDF5_FRAMES: _is_hdf5_frames,
    OutputType.MP4: _is_own_mp4,
    OutputType.MCAP: _is_own_mcap,
    OutputType.ONNX_MODEL: _is_own_onnx_model,
    OutputType.TENSORRT_ENGINE: _is_own_engine,
    OutputType.PNG: _is_own_png,
    OutputType.SIMULATED_RECORDING: _is_simulated_recording,
    OutputType.LPIPS_WEIGHTS: _is_lpips_weights,
    OutputType.VALIDATION_CLIPS: _is_validation_clips,
}
DIRECTORY_LAYOUTS = {
    OutputType.IMAGE_SEQUENCE: DirectoryLayout(
        re.compile(r"frame_\d{6,}\.(png|exr)|images\.txt"), _list_own_sequence_names
    ),
    OutputType.BAG_DIRECTORY: DirectoryLayout(
        re.compile(r"metadata\.yaml|.*\.(mcap|db3)(\.zstd)?", re.DOTALL), _list_own_bag_names
    ),
    OutputType.TRAINING_RUN: DirectoryLayout(
        re.compile(r"recipe\.yaml|checkpoint\.(json|part)|checkpoint-\d.*|weights\.safetensors(\.part)?|tensorboard"),
        _list_own_run_names,
    ),
}
