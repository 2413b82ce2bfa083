"""Readers and writers of recordings. None of them needs ROS."""

from evhdr_ros.recordings.base import ReadOptions, Recording, ReferenceFrame
from evhdr_ros.recordings.file_errors import RecordingError
from evhdr_ros.recordings.formats import find_recordings, open_recording

__all__ = ["ReadOptions", "Recording", "RecordingError", "ReferenceFrame", "find_recordings", "open_recording"]
