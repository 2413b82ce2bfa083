"""Reports a run's progress: TensorBoard, log lines, and a progress bar on a terminal."""

import logging
import math
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor

from evhdr_ros.cli.console import show_progress
from evhdr_training.checkpoint import TrainingProgress

LOG_LINE_INTERVAL = 10.0  # seconds, when standard error is not a terminal

logger = logging.getLogger(__name__)


class MetricsLogger(ExitStack):
    """A context manager. Unless `is_enabled`, as on all ranks but 0, its methods do nothing.

    TensorBoard discards earlier values after `first_step`, which a killed run may have logged.
    """

    def __init__(self, run_directory: Path, first_step: int, is_enabled: bool) -> None:
        super().__init__()
        self._is_enabled, self._last_line_time = is_enabled, -math.inf
        if is_enabled:
            from torch.utils.tensorboard import SummaryWriter

            writer = SummaryWriter(str(run_directory / "tensorboard"), purge_step=first_step + 1)
            self._writer = self.enter_context(writer)
            self._update_bar = self.enter_context(show_progress("training"))

    def report_progress(self, fraction: float, description: str) -> None:
        """Update the progress bar or, without a terminal, log a line at most every `LOG_LINE_INTERVAL`."""
        if not self._is_enabled:
            return
        self._update_bar(fraction, description)
        if not sys.stderr.isatty() and time.monotonic() - self._last_line_time >= LOG_LINE_INTERVAL:
            self._last_line_time = time.monotonic()
            logger.info("%3.0f%% %s", 100 * fraction, description)

    def log_scalars(self, group: str, step: int, values: dict[str, float]) -> None:
        """Write each value to the TensorBoard tag `group/name`."""
        if self._is_enabled:
            for name, value in values.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def log_validation(self, progress: TrainingProgress, scores: dict[str, float], image: Tensor | None) -> None:
        """Record the end of an epoch. `image` is `(height, width)`, from 0 to 1."""
        if not self._is_enabled:
            return
        self.log_scalars("validation", progress.updates, scores)
        if image is not None:
            self._writer.add_image("validation/output above target", image, progress.updates, dataformats="HW")
        self._writer.flush()
        summary = "".join(f", {name} {value:.3f}" for name, value in scores.items())
        logger.info("epoch %d: %d updates, %d skipped%s", progress.epoch, progress.updates, progress.skipped, summary)
