"""DDS isolation for the demo, the tests and the benchmarks, whose messages must never reach a robot."""

import os


def isolate_dds() -> None:
    """Restrict DDS discovery to this host, in a domain derived from the process ID. Call it before ROS starts."""
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(50 + os.getpid() % 50))
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":  # Humble has only this variable, which later releases deprecate
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
