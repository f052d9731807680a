"""Trains a step with an installed gradfuse, in a process where Triton's LLVM is at work too.

The argument says which of the two is loaded first: gradfuse or triton.
"""

import os
import sys
from pathlib import Path

# With this flag a library's symbols take the place of those of any that is loaded later.
SHARING = os.RTLD_NOW | os.RTLD_GLOBAL


def import_sharing(name):
    before = sys.getdlopenflags()
    sys.setdlopenflags(SHARING)
    __import__(name)
    sys.setdlopenflags(before)


def use_gradfuse():
    import torch

    import gradfuse

    import_sharing("gradfuse._compiler")

    def layer(x, w):
        return (x @ w.T).tanh().sum()

    x, w = torch.randn(9, 16), torch.randn(8, 16, requires_grad=True)
    found, expected = (torch.autograd.grad(f(x, w), w) for f in (gradfuse.jit(layer), layer))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def use_triton():
    import_sharing("triton")
    import triton
    from triton.backends.compiler import GPUTarget

    global tl
    import triton.language as tl

    @triton.jit
    def double(data):
        tl.store(data, tl.load(data) * 2)

    source = triton.compiler.ASTSource(double, {"data": "*fp32"})
    assert ".entry double" in triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]


if __name__ == "__main__":
    steps = [use_gradfuse, use_triton]
    if sys.argv[1] == "triton":
        steps.reverse()
    for step in steps:
        step()
    loaded = Path("/proc/self/maps").read_text()
    assert "libLLVM" not in loaded and "libMLIR" not in loaded
