"""Writes a directory of numbered images, and `images.txt` with the time and the name of each."""

from decimal import Decimal
from pathlib import Path

from evhdr_ros.recordings.images import encode_image
from evhdr_ros.recordings.output_types import IMAGE_INDEX_NAME, OutputType
from evhdr_ros.recordings.writers.base import WritableFrame, Writer


class PngWriter(Writer):
    """Writes `Frame.image` as 8-bit PNG. The index lists an image only once that file is complete."""

    output_type = OutputType.IMAGE_SEQUENCE
    max_bytes_per_pixel = 5
    frame_attribute = "image"
    suffix = "png"

    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        staging_path.mkdir()
        self._index_file = self._resources.enter_context((staging_path / IMAGE_INDEX_NAME).open("x", buffering=1))
        self._write_image(staging_path, first_frame)

    def _write_frame(self, frame: WritableFrame) -> None:
        self._write_image(self.path, frame)

    def _get_file_size(self) -> int:
        return self._index_file.tell() if self.frame_count else 0

    def _write_image(self, directory: Path, frame: WritableFrame) -> None:
        image_path = directory / f"frame_{self.frame_count:06d}.{self.suffix}"
        content = encode_image(getattr(frame, self.frame_attribute))
        image_file = image_path.open("xb")
        try:
            with image_file:
                image_file.write(content)
        except OSError:
            image_path.unlink()
            raise
        self._index_file.write(f"{Decimal(frame.t).scaleb(-9):.9f} {image_path.name}\n")


class Png16Writer(PngWriter):
    """Writes `Frame.image16` as 16-bit PNG."""

    frame_attribute = "image16"


class ExrWriter(PngWriter):
    """Writes `Frame.radiance` as float32 OpenEXR."""

    frame_attribute = "radiance"
    suffix = "exr"
