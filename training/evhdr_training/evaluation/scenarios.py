"""Situations that a robot meets, as functions from seconds to true log radiance."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from evhdr_training.evaluation.reference_sensor import Image, RenderFunction

STOP = math.log(2)
MARGIN = 32  # pixels of the scene beyond each side of the sensor
MAINS_FLICKER_HZ = 100
STOP_TIME = 1.0  # seconds after which the camera of the static scenarios stands still
CHANGE_TIME = 1.3  # and after which their scene changes


class Scenarios:
    """Views of `texture`, a log radiance image of any size, through a sensor of `width` x `height`."""

    def __init__(self, texture: Image, width: int, height: int) -> None:
        self._size = width, height
        scene_size = width + 2 * MARGIN, height + 2 * MARGIN
        self._scene = np.asarray(cv2.resize(texture, scene_size, interpolation=cv2.INTER_AREA), np.float32)
        rows, columns = np.indices((height, width))
        self._radii = np.hypot(columns - 0.55 * width, rows - 0.45 * height) / (0.14 * height)

    def get_lamp_masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the pixels that are clearly inside the lamp, and those that are clearly outside it."""
        return self._radii < 0.85, self._radii > 1.2

    def render_pan(self, seconds: float, scene: Image | None = None) -> Image:
        """The camera oscillates at up to 60 pixels per second."""
        x, y = 17 * math.sin(3.1 * seconds), 15 * math.sin(2.2 * seconds + 0.8)
        return self._crop_scene(self._scene if scene is None else scene, x, y)

    def render_stop(self, seconds: float) -> Image:
        """The camera pans until STOP_TIME."""
        return self.render_pan(min(seconds, STOP_TIME))

    def render_slow_motion(self, seconds: float) -> Image:
        """The camera moves by 2 pixels per second."""
        return self._crop_scene(self._scene, 1.8 * seconds - 10, 0.9 * seconds - 10)

    def render_flicker(self, seconds: float) -> Image:
        """As `render_stop`, under light that flickers by 30%."""
        return self.render_stop(seconds) + math.log1p(0.3 * math.sin(math.tau * MAINS_FLICKER_HZ * seconds))

    def render_blinking_lamp(self, seconds: float) -> Image:
        """The camera pans past a lamp that flickers by 2 stops."""
        return self._add_lamp(self.render_pan(seconds), 1 + math.sin(math.tau * MAINS_FLICKER_HZ * seconds))

    def render_occlusion(self, seconds: float) -> Image:
        """As `render_stop`. From CHANGE_TIME on, a dark textured figure crosses the view in 1.5 seconds."""
        width, height = self._size
        shift = 0.7 * width * (1 - 2 * max(seconds - CHANGE_TIME, 0) / 1.5)
        rows, columns = np.indices((height, width), np.float32)
        radii = np.hypot((columns + shift - width / 2) / (0.1 * width), (rows - 0.6 * height) / (0.4 * height))
        opacity = np.clip((1 - radii) * 0.1 * width, 0, 1)
        figure = self._crop_scene(self._scene[::-1], shift, 0) - 1
        return np.log((1 - opacity) * np.exp(self.render_stop(seconds)) + opacity * np.exp(figure), dtype=np.float32)

    def render_small_object(self, seconds: float) -> Image:
        """A camera that never moves faces a uniform scene, in which a bright square moves by 6 pixels per second."""
        scene = np.zeros_like(self._scene)
        top, left = (side // 2 for side in scene.shape)
        scene[top : top + 8, left : left + 8] = 1
        return self._crop_scene(scene, -6 * seconds, 0)

    def create_lamp(self, times: list[float], stops: list[float], has_background: bool = True) -> RenderFunction:
        """Return a static scene with a lamp whose level is linear between `stops` at `times`.

        The camera first pans as in `render_stop`, or without `has_background` faces a uniform scene.
        """

        def render_lamp(seconds: float) -> Image:
            background = self.render_stop(seconds) if has_background else np.zeros_like(self._radii, np.float32)
            return self._add_lamp(background, float(np.interp(seconds, times, stops)))

        return render_lamp

    def create_wide_range(self, seed: int) -> RenderFunction:
        """Return a pan over 3x4 textured patches whose levels span 12 stops, in an order that `seed` selects."""
        levels = np.random.default_rng(seed).permutation(np.linspace(-6 * STOP, 6 * STOP, 12, dtype=np.float32))
        patches = cv2.resize(levels.reshape(3, 4), self._size, interpolation=cv2.INTER_NEAREST)
        scene = np.pad(patches, MARGIN, "edge") + 0.4 * self._scene / self._scene.std()
        return lambda seconds: self.render_pan(seconds, scene)

    def _add_lamp(self, log_image: Image, stops: float) -> Image:
        return log_image + (self._radii < 1) * np.float32(stops * STOP)

    def _crop_scene(self, scene: Image, x: float, y: float) -> Image:
        transform = np.array([[1, 0, -MARGIN - x], [0, 1, -MARGIN - y]], np.float64)
        return np.asarray(cv2.warpAffine(scene, transform, self._size, borderMode=cv2.BORDER_REFLECT), np.float32)
