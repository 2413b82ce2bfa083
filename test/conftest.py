import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dds_isolation import isolate_dds
from evhdr_ros.process import limit_openmp_spinning

CACHE = Path(__file__).parents[1] / ".test_cache"

isolate_dds()
limit_openmp_spinning()
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.update(XDG_CACHE_HOME=str(CACHE), ROS_LOG_DIR=str(CACHE / "ros"))

# In this process every kernel checks its bounds. Programs that tests start run as they do for users.
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(CACHE / "numba"))
import numba  # noqa: E402

numba.core.config.reload_config = lambda: None
del os.environ["NUMBA_BOUNDSCHECK"], os.environ["NUMBA_CACHE_DIR"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def backend():
    """The default one, with the shipped weights."""
    from evhdr_ros.pipeline import Settings

    return Settings().open_backend()
