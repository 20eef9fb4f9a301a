"""What it takes to check the fused kernels without a GPU.

As a script, it compiles them for a compute capability, and prints the most shared memory they take.
"""

import sys
from functools import partialmethod
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from h2ce.engines.fused import kernels


@triton.jit
def tanh(x):
    """In place of the GPU's own instruction, which the interpreter lacks."""
    return 2 / (1 + tl.exp(tl.minimum(-2 * x, 80))) - 1


def compile_for(capability):
    compiled, run = [], triton.JITFunction.run

    def only_compile(kernel, into, *arguments, warmup, **options):
        into.append(run(kernel, *arguments, warmup=True, **options))

    triton.JITFunction.run = partialmethod(only_compile, compiled)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    matrix, vector = torch.zeros(1024, 1024).half(), torch.zeros(1024)
    heads, fp8 = matrix.view(-1, 16, 64), (matrix.to(kernels.FP8), vector)
    for inputs, gain in [(matrix, None), fp8][: 1 + (capability >= 89)]:
        kernels.gelu_of_product(inputs, inputs, vector.half(), gain, gain)
        kernels.gelu_of_product(inputs, inputs, vector.half(), gain, gain, matrix)
        kernels.norm_of_sum(matrix.float(), matrix, torch.nn.LayerNorm(1024), gain, matrix.float())
        kernels.norm_of_sum(matrix, matrix, torch.nn.LayerNorm(1024), gain)
        for cls_only, reach in ((False, None), (True, None), (False, 64), (True, 64)):
            kernels.attention(heads, heads, heads, vector.int(), 256, cls_only, gain, reach)
    kernels.turn(heads, heads[:, 0])
    return compiled


if __name__ == "__main__":
    print(max(each.metadata.shared for each in compile_for(int(sys.argv[1]))))
