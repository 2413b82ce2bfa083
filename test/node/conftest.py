from contextlib import ExitStack

import pytest
import rclpy  # a missing ROS is a failure, not a skip

from evhdr_ros.pipeline import Pipeline
from node_harness import NodeHarness


@pytest.fixture(scope="session")
def ros():
    rclpy.init()
    yield
    rclpy.shutdown()


@pytest.fixture
def start_node(ros, backend):
    """Return a function that starts a node that never merges windows, whatever the machine's speed."""
    Pipeline(64, 48, backend=backend)  # otherwise, on a GPU, the node starts on PyTorch while its kernels build
    with ExitStack() as stack:
        yield lambda **parameters: stack.enter_context(
            NodeHarness(**{"max_wait": 3600, "stale_after": 1.0} | parameters)
        )
