"""One MoE layer for gradfuse and for PyTorch, and a way to compare the two."""

from pathlib import Path

import torch
import torch.nn.functional as F

import gradfuse
from gradfuse import ops

ROOT = Path(__file__).resolve().parents[2]


@gradfuse.jit
def experts(x, choices, gates, gate_up, down):
    offsets, slots, inverse = ops.moe_plan(choices, gate_up.shape[0])
    hidden = ops.grouped_gemm(ops.moe_gather(x, slots, inverse), gate_up, offsets)
    rows = ops.grouped_gemm(ops.silu_mul(hidden), down, offsets)
    return ops.moe_combine(rows, gates, slots, inverse)


@gradfuse.jit
def moe(x, router, gate_up, down):
    p = ops.softmax(ops.linear(x, router, dtype=torch.float32))
    _, choices = ops.top_k(p, 2)
    return experts(x, choices, ops.moe_route_weights(p, choices), gate_up, down)


def eager_experts(x, choices, gates, gate_up, down):
    gate, up = torch.einsum("td,tknd->tkn", x, gate_up[choices]).chunk(2, -1)
    rows = torch.einsum("tkh,tkdh->tkd", F.silu(gate) * up, down[choices])
    return (rows * (gates * (choices >= 0))[..., None]).sum(1)


def eager_moe(x, router, gate_up, down):
    best, choices = F.linear(x, router).softmax(-1).topk(2)
    return eager_experts(x, choices, best / best.sum(-1, keepdim=True), gate_up, down)


def leaf(*shape, scale=1.0, dtype=torch.float32):
    return (torch.randn(shape) * scale).to(dtype).requires_grad_()


def moe_inputs(tokens=9, count=4, width=16, hidden=8, dtype=torch.float32):
    weights = [(count, width), (count, 2 * hidden, width), (count, width, hidden)]
    scaled = [leaf(*shape, scale=shape[-1] ** -0.5, dtype=dtype) for shape in weights]
    return [leaf(tokens, width, dtype=dtype), *scaled]


def run_step(function, inputs):
    """The result, and the gradients under a fixed cotangent."""
    result = function(*inputs)
    cotangent = torch.arange(result.numel()).cos().view(result.shape).to(result.dtype)
    wanted = [each for each in inputs if torch.is_tensor(each) and each.requires_grad]
    return [result, *torch.autograd.grad(result, wanted, cotangent)]


def assert_near(found, expected, tolerance=1e-5):
    """Errors count against each tensor's largest element."""
    for actual, wanted in zip(found, expected, strict=True):
        scale = wanted.abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(actual.to(wanted.dtype), wanted, rtol=0, atol=tolerance * scale)


def assert_same_step(function, reference, inputs, tolerance=1e-5):
    assert_near(run_step(function, inputs), run_step(reference, inputs), tolerance)
