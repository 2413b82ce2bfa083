"""Counter-based random numbers, identical on the CPU and on CUDA. See `primitives` for the rules of this source."""

from evhdr_ros.jit.decorators import inlined
from evhdr_training.simulator.primitives import Value, to_float, to_uint32


@inlined
def derive_key(key: Value, counter: Value) -> Value:
    """Hash `key + counter` to 32 bits, with the constants of Chris Wellons's public-domain lowbias32."""
    bits = to_uint32(key + counter)
    bits = to_uint32((bits ^ (bits >> 16)) * 0x7FEB352D)
    bits = to_uint32((bits ^ (bits >> 15)) * 0x846CA68B)
    return bits ^ (bits >> 16)


@inlined
def draw_uniform(key: Value, counter: Value) -> Value:
    """Return a value in [0, 1)."""
    return to_float(derive_key(key, counter) >> 8) * (1 / 16777216)


@inlined
def draw_normal(key: Value, counter: Value) -> Value:
    """Return a standardized sum of three uniform values, which is approximately normal and bounded by 3."""
    bits = derive_key(key, counter)
    return (to_float((bits & 1023) + ((bits >> 10) & 1023) + (bits >> 22)) - 1534.5) * (1 / 512)
