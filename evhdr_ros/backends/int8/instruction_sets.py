"""The CPUs' 8-bit dot product instructions. Each adds four byte products to every 32-bit lane of a register."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core.registry import cpu_target

from evhdr_ros.backends.int8.codegen import INT8, INT32, emit_call

# From Linux's <sys/auxv.h> and <asm/hwcap.h>.
AT_HWCAP = 16
HWCAP_ASIMDDP = 1 << 20


class InstructionSet(NamedTuple):
    """A dot product instruction, and the size of the accumulator tile that fits in its registers."""

    name: str  # of the CPU feature
    lane_count: int  # 32-bit lanes in a register
    tile_pixels: int
    tile_channels: int
    emit_dot_product: Callable[..., Any]  # (builder, int32 sums, uint8 inputs, int8 weights) -> int32 sums
    saturates_pairs: bool = False  # adjacent products are first added with 16-bit saturation
    input_offset: int = 0  # subtracted from each uint8 input


def _emit_vnni(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    register_bits = 32 * sums.type.count
    return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{register_bits}", sums.type, sums, inputs, weights)


def _emit_pairwise(pmaddubsw: str, pmaddwd: str, builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """Add adjacent products in 16 bits, then adjacent pairs in 32 bits, with the two named LLVM intrinsics."""
    int8_vector = ir.VectorType(INT8, 4 * sums.type.count)
    int16_vector = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    inputs, weights = builder.bitcast(inputs, int8_vector), builder.bitcast(weights, int8_vector)
    pair_sums = emit_call(builder, pmaddubsw, int16_vector, inputs, weights)
    ones = int16_vector([1] * int16_vector.count)
    return builder.add(sums, emit_call(builder, pmaddwd, sums.type, pair_sums, ones))


def _emit_arm_sdot(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """Use inline assembly, because LLVM enables this extension only for the CPU models that it recognizes."""
    binding.initialize_native_asmparser()
    signed_inputs = builder.xor(inputs, sums.type([INT32(0x80808080)] * sums.type.count))  # subtracts 128
    assembly = ".arch armv8.4-a+nocrc\nsdot $0.4s, $2.16b, $3.16b"  # LLVM 14 ignores an .arch that toggles no feature
    function_type = ir.FunctionType(sums.type, [sums.type] * 3)
    return builder.asm(function_type, assembly, "=w,0,w,w", [sums, signed_inputs, weights], side_effect=False)


_emit_avx512bw = partial(_emit_pairwise, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
_emit_avx2 = partial(_emit_pairwise, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")

INSTRUCTION_SETS = (  # fastest first
    InstructionSet("avx512vnni", 16, 8, 32, _emit_vnni),
    InstructionSet("avxvnni", 8, 6, 16, _emit_vnni),
    InstructionSet("avx512bw", 16, 8, 32, _emit_avx512bw, saturates_pairs=True),
    InstructionSet("avx2", 8, 4, 16, _emit_avx2, saturates_pairs=True),
    InstructionSet("asimddp", 4, 4, 16, _emit_arm_sdot, input_offset=128),
)


def detect_instruction_sets() -> list[InstructionSet]:
    """Return the instruction sets that Numba's target CPU supports, fastest first."""
    if platform.machine() == "aarch64":
        features = ["+asimddp"] if ctypes.CDLL(None).getauxval(AT_HWCAP) & HWCAP_ASIMDDP else []
    else:
        _triple, _cpu_name, feature_list = cpu_target.target_context.codegen().magic_tuple()
        features = feature_list.split(",")
    return [instruction_set for instruction_set in INSTRUCTION_SETS if f"+{instruction_set.name}" in features]


# The fallback only lets the modules import: without a supported set, `NumbaBackend` raises before anything compiles.
INSTRUCTION_SET = (detect_instruction_sets() or INSTRUCTION_SETS)[0]
