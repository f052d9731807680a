"""Each family gives the loss and the gradients of transformers' own experts."""

import gc
import types
import weakref

import pytest
import torch
from layers import assert_near, leaf
from models import build
from torch.nn.utils import parametrize

import gradfuse.transformers  # noqa: F401

FAMILIES = "mixtral", "qwen3_moe", "gpt_oss", "deepseek_v3"
BOTH = "gradfuse", "eager"


def make_experts(family, implementation, **changes):
    return build(family, implementation, **changes).model.layers[0].mlp.experts


def route(tokens=9):
    return torch.randn(tokens, 32), torch.rand(tokens, 4).topk(2).indices, torch.rand(tokens, 2)


def train_step(model):
    ids = torch.randint(64, (2, 7), generator=torch.Generator().manual_seed(1))
    loss = model(ids, labels=ids).loss
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


def count_fused(loss):
    seen, pending = set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return sum(node.name() == "GradfuseBackward" for node in seen)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, compilations):
    found = train_step(build(family, "gradfuse"))
    assert_near(found, train_step(build(family, "eager")), tolerance=1e-4)
    assert count_fused(found[0]) == 2
    assert len(compilations) <= 1, "the layers share one compilation"


def test_on_the_simulator(simulator, compilations):
    found = train_step(build("qwen3_moe", "gradfuse"))
    assert_near(found, train_step(build("qwen3_moe", "eager")), tolerance=1e-4)
    assert [step.target[:3] for step in compilations] == ["sm_"]


def test_under_autocast_and_torch_compile():
    def step(experts):
        with torch.autocast("cpu", torch.bfloat16):
            result = experts(x, choices, gates)
        return [result, *torch.autograd.grad(result.sum(), [x, gates, *experts.parameters()])]

    # Rounding would move values across a near limit.
    ours, theirs = (make_experts("gpt_oss", by, swiglu_limit=7.0) for by in BOTH)
    x, choices, gates = route()
    x.requires_grad = gates.requires_grad = True
    found = step(torch.compile(ours, fullgraph=True, backend="aot_eager"))
    assert found[0].dtype == torch.float32
    assert_near(found, step(ours), tolerance=0)
    assert_near(found, step(theirs), tolerance=0.03)


@pytest.mark.parametrize("dynamic", [False, True])
def test_layers_share_a_graph_unless_their_settings_differ(dynamic):
    torch.compiler.reset()
    inputs = route()
    for limit, stance in [(1.0, "default"), (1.0, "fail_on_recompile"), (0.25, "default")]:
        ours, theirs = (make_experts("gpt_oss", by, swiglu_limit=limit) for by in BOTH)
        compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        with torch.compiler.set_stance(stance):
            assert_near([compiled(*inputs)], [theirs(*inputs)])


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu2"])
def test_the_activation_is_the_model_s_own(activation):
    ours, theirs = (make_experts("mixtral", by, hidden_act=activation) for by in BOTH)
    inputs = route()
    assert_near([ours(*inputs)], [theirs(*inputs)])


def clamp_gate(self, hidden):
    gate, up = hidden.chunk(2, dim=-1)
    return self.act_fn(gate.clamp(max=0.5)) * up


@pytest.mark.parametrize(
    "patch",
    [
        lambda e: setattr(e, "_apply_gate", types.MethodType(clamp_gate, e)),
        lambda e: setattr(e.act_fn, "forward", types.MethodType(lambda _, h: h.relu(), e.act_fn)),
        lambda e: e.act_fn.register_forward_hook(lambda _, args, out: out * 0.5),
    ],
)
def test_an_activation_that_is_patched_after_the_first_call(patch):
    ours, theirs = (make_experts("mixtral", by) for by in ("gradfuse", "grouped_mm"))
    inputs = route()
    ours(*inputs)
    patch(ours), patch(theirs)
    assert_near([ours(*inputs)], [theirs(*inputs)])


class Lora(torch.nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.factors = a, b

    def forward(self, weight):
        return weight + 0.1 * torch.matmul(*self.factors)


def test_a_parametrization_for_each_step_is_traced_once_and_keeps_nothing():
    def step(experts):
        parametrize.register_parametrization(experts, "gate_up_proj", Lora(a, b))
        result = experts(*inputs)
        parametrize.remove_parametrizations(experts, "gate_up_proj", leave_parametrized=False)
        return torch.autograd.grad(result.square().sum(), [a, b])

    ours, theirs = (make_experts("mixtral", by) for by in BOTH)
    a, b, inputs = leaf(4, 48, 2), leaf(4, 2, 32), route()
    assert_near(step(ours), step(theirs))
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(3):
            step(ours)
    references = [weakref.ref(each) for each in (ours, ours.down_proj, a, inputs[0])]
    ours = a = inputs = None
    gc.collect()
    assert not [each for each in references if each() is not None]


def test_the_experts_of_other_ranks_are_skipped():
    ours, theirs = (make_experts("mixtral", by) for by in BOTH)
    x, choices, gates = route()
    ours._is_expert_parallel = True
    found = ours(x, choices.masked_fill(choices == 1, 4), gates)
    assert_near([found], [theirs(x, choices, gates * (choices != 1))])
