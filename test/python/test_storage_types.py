"""Packed weights under `jit`: bytes and 8-bit floats are moved, cast and unpacked."""

import pytest
import torch
import torch.nn.functional as F
from layers import assert_same_step, leaf

import gradfuse
from gradfuse import ops

TYPES = [torch.uint8, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2]


def test_four_bit_experts():
    packed = torch.randint(256, (3, 16, 32), dtype=torch.uint8)
    table, scales = torch.randn(16), torch.rand(3, 16, 2)
    offsets = torch.tensor([0, 4, 4, 9], dtype=torch.int32)

    def scale(values):
        return (values.view(3, 16, 2, 32) * scales[..., None]).view(3, 16, 64)

    @gradfuse.jit
    def ours(x, packed):
        codes = ops.unpack(packed, 4, high_first=True)
        return ops.grouped_gemm(x, scale(ops.lookup(table, codes)), offsets)

    def eager(x, packed):
        weights = scale(table[torch.stack([packed >> 4, packed & 15], -1).long()])
        return torch.cat([x[:4] @ weights[0].T, x[4:] @ weights[2].T])

    assert_same_step(ours, eager, [leaf(9, 64), packed])
    assert "forward: 2 launches, 0 B of workspace" in ours.explain(leaf(9, 64), packed)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_stored_weight_is_moved_and_cast(dtype):
    def layer(x, stored, scales):
        weight = stored.T[::2].reshape(8, 2, 8).to(x.dtype) * scales[..., None]
        return F.linear(x, weight.flatten(1))

    stored = torch.randint(-100, 100, (16, 16)).to(dtype)
    inputs = [leaf(5, 16), torch.nn.Parameter(stored, False), leaf(8, 2)]
    assert_same_step(gradfuse.jit(layer), layer, inputs)
    assert "gf.cast" in gradfuse.trace(gradfuse.jit(layer), *inputs)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_result_may_have_a_storage_type(dtype):
    def join(x):
        return torch.cat([x, x[1:]]).T.contiguous()

    x = torch.randint(-100, 100, (4, 6)).to(dtype)
    assert torch.equal(gradfuse.jit(join)(x).view(torch.uint8), join(x).view(torch.uint8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x,
        lambda x: x >> 4,
        lambda x: x > 100,
        lambda x: x.float().to(torch.uint8),
        lambda x: x.view(torch.int8).float(),
    ],
)
def test_other_uses_are_refused_or_left_to_pytorch(function):
    x = torch.randint(256, (4, 6), dtype=torch.uint8)
    with pytest.raises(gradfuse.Error, match=r"test_storage_types.py:\d+: "):
        gradfuse.jit(function)(x)
    torch.testing.assert_close(torch.compile(function, backend="gradfuse")(x), function(x))


def test_an_8_bit_float_gets_its_gradient_only_from_pytorch():
    def widen(x):
        return x.float() * 2

    x = torch.ones(4).to(torch.float8_e4m3fn).requires_grad_()
    with pytest.raises(gradfuse.Error, match="cannot have a gradient"):
        gradfuse.jit(widen)(x)
    torch.compile(widen, backend="gradfuse")(x).sum().backward()
    assert x.grad.tolist() == [2] * 4
