"""The `numba` backend: the streaming step in 8-bit arithmetic on a CPU.

Once per machine and set of weights, with PyTorch:
    `tracing` records the step as a `graph`, `calibration` measures its tensors' ranges, and `packing` applies
    `quantization` to produce a `plan`, which `backend` caches.

In each session, without PyTorch:
    A `program` allocates the plan's tensors for one image size (`memory_layout`), and the `interpreter` runs it.
    An operation computes one row at a time: `convolution` writes the row's sums, and a function in `feature_ops`,
    `image_ops` or `deformable_sampling` converts them to the output while they are still in the CPU cache.

The kernels are built from `tensor_access`, `vector_math`, `vectors`, `instruction_sets` and `codegen`.
"""
