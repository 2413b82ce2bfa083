import pytest
import torch

from evhdr_training.errors import TrainingError
from evhdr_training.losses.perceptual import save_lpips_weights


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    """On tensors this small, OpenMP's threads only wait for each other when the machine is loaded."""
    thread_count = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def lpips_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("lpips") / "lpips.safetensors"
    try:
        save_lpips_weights(path)
    except TrainingError as error:
        pytest.skip(str(error))
    return path
