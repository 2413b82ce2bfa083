"""The `numba` backend and its session. With a cached plan, it starts without importing PyTorch."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends import validation
from evhdr_ros.backends.base import Backend, BackendError, BackendOptions
from evhdr_ros.backends.cache import CacheEntry
from evhdr_ros.backends.host import HostSession, get_thread_count
from evhdr_ros.backends.int8.instruction_sets import INSTRUCTION_SET, detect_instruction_sets
from evhdr_ros.backends.int8.plan import Plan
from evhdr_ros.backends.int8.program import Program
from evhdr_ros.network import load_network

VALIDATION_SIZE = 96, 128  # height, width
SHORTLIST_LENGTH = 3  # candidate plans that are also ranked on a padded clip
CLIP_PADDING = (0, 0), (0, 0), (96, 96), (160, 160), (0, 0)  # for (clips, windows, height, width, BINS)

log = logging.getLogger(__name__)


class NumbaSession(HostSession):
    """Runs `program`, whose ring holds `ring_length` past voxel grids."""

    def __init__(self, program: Program, ring_length: int) -> None:
        self._program = program
        self.voxels = program.voxels
        self._prime_ring(ring_length)
        self._initial_state = program.state.copy()

    @property
    def description(self) -> str:
        return "numba, CPU, int8"

    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        self._program.image[:] = log_image

    def reset_state(self) -> None:
        self._program.state[:] = self._initial_state

    def close(self) -> None:
        if hasattr(self, "_program"):  # absent after an earlier `close`
            self._program.close()
        super().close()

    def _compute_step(self, update_mask: NDArray[np.float32]) -> NDArray[np.float32]:
        self._program.update_mask[:] = update_mask
        self._program.run_step()
        return self._program.image


class NumbaBackend(Backend):
    """Runs the network in int8 on the CPU. The first use of a set of weights calibrates them, and caches the plan.

    Raises:
        BackendError: The CPU has no supported instruction set, or the int8 error exceeds `validation.TOLERANCE`.
    """

    name = "numba"
    precisions = ("int8",)

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        if not detect_instruction_sets():
            raise BackendError(
                "backend=numba requires a CPU with AVX2 or Arm dot product instructions; set backend=auto"
            )
        serialized_plan = CacheEntry("int8", options, INSTRUCTION_SET.name).get_or_create(self._build_serialized_plan)
        if not serialized_plan:
            raise BackendError(
                f"{options.weights}: int8 RMS error exceeds {validation.TOLERANCE} stops; "
                "set precision=float32 and backend=auto"
            )
        self._plan = Plan.from_bytes(serialized_plan)

    def create_session(self, height: int, width: int) -> NumbaSession:
        return self._create_plan_session(self._plan, height, width)

    def _create_plan_session(self, plan: Plan, height: int, width: int) -> NumbaSession:
        return NumbaSession(
            Program(plan, height, width, get_thread_count(self.options.threads)), self.ring.history_length
        )

    def _rank_plans(self, plans: list[Plan], options: BackendOptions, clips: NDArray[np.float32]) -> list[Plan]:
        """Return `plans` in order of increasing error on `clips`, against float32 PyTorch with `options`."""
        height, width = clips.shape[2:4]
        with ExitStack() as stack:
            sessions = [stack.enter_context(closing(self._create_plan_session(plan, height, width))) for plan in plans]
            return [plans[index] for index in validation.rank_sessions(sessions, options, clips)]

    def _build_serialized_plan(self) -> bytes:
        """Return the most accurate plan, or no bytes if it fails validation, so that a failure is cached too."""
        import torch

        from evhdr_ros.backends.int8.calibration import create_candidate_plans
        from evhdr_ros.network.step import StreamingStep

        log.info("calibrating the network for int8 on this CPU; this takes several seconds, and is then cached")
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # the calling program may not have limited OpenMP's busy-waiting
        try:
            step = StreamingStep(load_network(self.options.weights), self.options.lookahead).requires_grad_(False)
            clips = validation.load_clips("calibration")
            reference_options = replace(self.options, threads=1)
            candidates = create_candidate_plans(step, clips)
            shortlist = self._rank_plans(candidates, reference_options, clips)[:SHORTLIST_LENGTH]
            # A constant error is visible only across a wide background with no events, where it becomes a gradient.
            plan = self._rank_plans(shortlist, reference_options, np.pad(clips[:1], CLIP_PADDING))[0]
            with closing(self._create_plan_session(plan, *VALIDATION_SIZE)) as session:
                result = validation.compare_with_reference(session, reference_options)
        finally:
            torch.set_num_threads(previous_thread_count)
        log.info(
            "int8 RMS error against float32 is %.3f stops; the limit is %s",
            result.second_half_error,
            validation.TOLERANCE,
        )
        return plan.to_bytes() if result.passed else b""
