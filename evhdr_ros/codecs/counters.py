"""Timestamp counters that wrap."""

from evhdr_ros.jit import inlined

UNKNOWN = -1  # the previous value of a counter before its first sample


@inlined
def unwrap_counter(value: int, previous: int, bit_count: int) -> int:
    """Return the integer nearest to `previous` whose low `bit_count` bits equal `value`."""
    half_period = 1 << bit_count - 1
    if previous < 0:
        return value
    return previous + ((value - previous + half_period) & (2 * half_period - 1)) - half_period
