"""Single CPU instructions for Numba kernels."""

from typing import Any

import numba
from llvmlite import ir
from numba.cpython.unsafe import numbers

from evhdr_ros.jit.decorators import intrinsic

# The constant arguments of llvm.prefetch.
PREFETCH_FOR_WRITE = 1
PREFETCH_MAX_LOCALITY = 3
PREFETCH_DATA_CACHE = 1

trailing_zeros: Any = numbers.trailing_zeros  # the index of an integer's lowest set bit


@intrinsic
def prefetch_element(_typing_context: Any, array: Any, element_index: Any) -> Any:
    """Start loading the cache line of `array[element_index]` for a write. It never faults, even out of bounds."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data_pointer = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data_pointer, [arguments[1]]), ir.IntType(8).as_pointer())
        hints = [ir.IntType(32)(hint) for hint in (PREFETCH_FOR_WRITE, PREFETCH_MAX_LOCALITY, PREFETCH_DATA_CACHE)]
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *(hint.type for hint in hints)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        builder.call(function, [pointer, *hints])

    return numba.void(array, numba.uint64), generate_code


@intrinsic
def count_ones(_typing_context: Any, bits: Any) -> Any:
    """Return the number of set bits in `bits`, as an int64."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.int64), generate_code


@intrinsic
def multiply_add(_typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` in float32, as a fused multiply-add if the CPU has one."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [ir.FloatType()], function_type)
        return builder.call(function, arguments)

    return numba.float32(numba.float32, numba.float32, numba.float32), generate_code
