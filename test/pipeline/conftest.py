import pytest

from evhdr_ros.pipeline import Pipeline, Settings


@pytest.fixture
def reconstruct(backend):
    """A function from a batch, or a list of batches, to a list of frames. Keywords are settings or pipeline options."""

    def reconstruct_frames(batches, size=(64, 48), frame_times=None, start_time=None, mask=None, **settings):
        options = {"frame_times": frame_times, "start_time": start_time, "mask": mask, "backend": backend}
        pipeline = Pipeline(*size, Settings(**settings), **options)
        return list(pipeline.run(batches if isinstance(batches, list) else [batches]))

    return reconstruct_frames
