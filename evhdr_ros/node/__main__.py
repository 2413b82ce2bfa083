"""Starts the node: `python -m evhdr_ros.node`."""

import sys

from evhdr_ros.errors import EvhdrError
from evhdr_ros.process import limit_openmp_spinning, raise_interrupts


def main() -> int:
    """Run the node until SIGINT or SIGTERM, and return the exit status."""
    raise_interrupts()
    limit_openmp_spinning()
    try:
        from evhdr_ros.node.context import open_ros_context

        with open_ros_context(sys.argv):
            from evhdr_ros.node.reconstruction_node import run_node

            run_node()
    except KeyboardInterrupt:
        pass
    except EvhdrError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
