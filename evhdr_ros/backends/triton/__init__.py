"""The step as about fifty Triton kernels on channels-last float16, each convolution fused with adjacent operators."""
