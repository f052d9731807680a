"""What PyTorch's profiler and its FLOP counter see."""

import re

import pytest
import torch
import torch.nn.functional as F
from layers import ROOT, leaf, moe, moe_inputs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import gradfuse


@pytest.mark.parametrize("tokens", [6, 600])
def test_the_profiler_shows_each_launch_under_its_phase(tokens):
    layer = gradfuse.load(ROOT / "examples/moe.mlir")
    inputs = moe_inputs(tokens, count=8, width=256, hidden=128, dtype=torch.bfloat16)
    phases = re.split(r"^(?:forward|backward|saved)\b.*", layer.explain(*inputs), flags=re.M)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        layer(*inputs).sum().backward()
    for name, text in zip(["moe.forward", "moe.backward"], phases[1:3], strict=True):
        calls = [each for each in profile.events() if each.name == name]
        seen = [x.name for call in calls for x in call.cpu_children if "aten::" not in x.name]
        assert seen == re.findall(r"^  (\w+)$", text, re.M) and len(seen) > 3


def count(function, inputs):
    """In forward, and in backward."""
    with FlopCounterMode(display=False) as counter:
        loss = function(*inputs).sum()
        forward = counter.get_total_flops()
        loss.backward()
    return forward, counter.get_total_flops() - forward


def mlp(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@pytest.mark.parametrize("least_memory", [False, True])
def test_an_mlp_counts_as_in_eager_whatever_is_computed_again(least_memory):
    function = gradfuse.jit(mlp, least_memory=least_memory)
    weights = [leaf(48, 16), leaf(48, 16), leaf(16, 48)]
    for x in (leaf(5, 16), leaf(3000, 16), torch.randn(7, 16)):
        assert count(function, [x, *weights]) == count(mlp, [x, *weights]) != (0, 0)


def test_attention_and_a_head_count_as_their_formulas_do():
    def model(q, k, v, head, labels):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return F.cross_entropy(F.linear(y.reshape(-1, 16), head), labels)

    inputs = [*(leaf(2, 3, 20, 16) for _ in "qkv"), leaf(500, 16), torch.randint(500, [120])]
    with sdpa_kernel(SDPBackend.MATH):
        expected = count(model, inputs)
    assert count(gradfuse.jit(model), inputs) == expected


def test_experts_count_the_rows_that_they_get():
    tokens, router, expert = 9, 4 * 16, 16 * 16 + 16 * 8
    forward = 2 * tokens * (router + 2 * expert)
    assert count(moe, moe_inputs(tokens)) == (forward, 2 * forward)
