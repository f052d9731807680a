"""A function under jit means what it means to eager PyTorch, or is refused by name."""

import copy
import gc
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from layers import assert_near, assert_same_step, leaf, run_step
from torch import nn
from torch._subclasses import FakeTensor
from torch.nn.utils import parametrize
from torch.utils.flop_counter import FlopCounterMode

import gradfuse


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.relu())
    backward = staticmethod(lambda ctx, cotangent: cotangent)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent.neg() * ctx.strength, None


class Gate(torch.autograd.Function):
    """Its backward is not its forward's derivative, and sums over a broadcast."""

    @staticmethod
    def forward(ctx, x, scale):
        gate = x.sigmoid()
        ctx.save_for_backward(gate, scale)
        return gate * scale, gate + 1, x > 0

    @staticmethod
    def backward(ctx, first, second, _):
        gate, scale = ctx.saved_tensors
        return (first * scale).clamp(-0.5, 0.5) + second * 3, first * gate


def no_grad(x):
    with torch.no_grad():
        scale, row = x * 1, x[:, :1]
    return x * scale + row


def in_place_alias(x):
    y = alias = x * 2
    y += 1
    return alias


def in_place_view(x):
    y = x * 2
    y[:, 1:3].mul_(x[:, :2])
    y[:, 0] = 5
    return y


def detached_alias(x):
    y = x * 2
    alias = y.detach()
    y += x
    return y * alias


def autocast_off(x):
    with torch.autocast("cpu", enabled=False):
        exact = x @ x.T
    return exact * (x @ x.T)


def autocast_within(x):
    with torch.autocast("cpu", torch.float16):
        return x @ x.T


def gated(x):
    first, second, mask = Gate.apply(x * 2, x[:1])
    return first * second * mask


@pytest.mark.parametrize(
    "function",
    [
        lambda x: StraightThrough.apply(x),
        lambda x: Reverse.apply(x, 0.5).exp(),
        lambda x: Gate.apply(x, x.sum(0))[0],
        gated,
        no_grad,
        in_place_alias,
        in_place_view,
        detached_alias,
        autocast_off,
        autocast_within,
        lambda x: x * x.data,
        lambda x: x.relu().clamp(min=0) + x.clamp(-0.5, 0.5),
        lambda x: x * torch.tensor([1.0, 2, 3, 4]) + torch.tensor(2.0) * 3,
    ],
)
def test_modes_aliases_and_custom_derivatives(function):
    under_autocast = torch.autocast("cpu", torch.bfloat16)
    inputs = [leaf(3, 4)]
    found, expected = (
        run_step(under_autocast(f), inputs) for f in (gradfuse.jit(function), function)
    )
    torch.testing.assert_close(found[0], expected[0])
    assert_near(found, expected, 0.02 if function in (autocast_off, autocast_within) else 1e-5)


def hooked(x):
    y = x * 2
    y.register_hook(lambda cotangent: cotangent * 3)
    return y.exp()


def written_under_no_grad(x):
    y = x * 2
    with torch.no_grad():
        y.mul_(3)
    return y


def written_through(alias):
    def function(x):
        y = x * 2
        alias(y).mul_(3)
        return y

    return function


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (hooked, "register_hook"),
        (written_under_no_grad, "under no_grad"),
        (written_through(lambda y: y.detach()), "detach"),
        (written_through(lambda y: y.data), r"\.data"),
        (lambda x: (x.detach() * 2).requires_grad_().exp(), "requires_grad_"),
        (lambda x: x.detach()[0].zero_(), "changes 'x' in place"),
    ],
)
def test_what_a_program_cannot_say_is_refused(function, name):
    with pytest.raises(gradfuse.Error, match=name):
        gradfuse.jit(function)(leaf(3, 4))


def test_results_share_memory_as_in_eager():
    def views(x):
        y = x * 2
        return x[:, 1:], y, y[:, 0], y.detach()

    outcomes = []
    for function in (gradfuse.jit(views), views):
        x = torch.arange(6.0).view(2, 3)
        results = function(x)
        results[0].add_(1), results[2].add_(10)
        outcomes.append([x, *results])
    assert_near(*outcomes, tolerance=0)


TEMPERATURE = 1.0


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_an_annealed_number_is_followed(backend, monkeypatch, compilations):
    def soften(x):
        return Reverse.apply(x / TEMPERATURE, TEMPERATURE).softmax(-1)

    fused = gradfuse.jit(soften)
    call = torch.compile(lambda x: fused(x), fullgraph=True, backend=backend) if backend else fused
    for step in range(5):
        monkeypatch.setitem(globals(), "TEMPERATURE", 0.9**step)
        assert_same_step(call, soften, [leaf(3, 4)])
    assert backend or len(compilations) == 2


def test_a_number_that_an_op_needs_fixed_is_followed():
    def limit(x):
        return x.clamp(max=bound) * count

    fused = gradfuse.jit(limit)
    for bound, count in [(0.1, 2), (0.2, 3), (0.3, 4), (0.2, 5)]:  # noqa: B007
        assert_same_step(fused, limit, [leaf(3, 4)])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.activation = nn.Linear(4, 4), nn.Tanh()
        self.register_buffer("shift", torch.randn(4))

    def forward(self, x):
        y = self.activation(self.inner(x)) + self.shift
        return y * 2 if self.training else y


class Halve(nn.Module):
    def forward(self, weight):
        return weight / 2


CHANGES = {
    "eval": lambda block: block.eval(),
    "buffer": lambda block: setattr(block, "shift", torch.ones(4)),
    "parameter": lambda block: setattr(block.inner, "bias", nn.Parameter(torch.ones(4))),
    "frozen": lambda block: block.inner.bias.requires_grad_(False),
    "child": lambda block: setattr(block, "activation", nn.Sigmoid()),
    "forward hook": lambda block: block.inner.register_forward_hook(lambda _, __, y: y * 3),
    "pre-hook": lambda block: block.register_forward_pre_hook(lambda _, args: (args[0] + 1,)),
    "patch": lambda block: setattr(block.activation, "forward", torch.relu),
    "bound patch": lambda block: setattr(
        block.inner, "forward", types.MethodType(lambda self, x: x * self.bias, block.inner)
    ),
    "parametrization": lambda block: parametrize.register_parametrization(
        block.inner, "weight", Halve()
    ),
}


def step_module(function, module, x):
    module.zero_grad()
    result = function(x)
    result.square().sum().backward()
    return [result, *(each.grad for each in module.parameters())]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_module_is_followed(change):
    block, x = Block(), torch.randn(3, 4)
    fused = gradfuse.jit(block)
    fused(x)
    CHANGES[change](block)
    torch.testing.assert_close(step_module(fused, block, x), step_module(block, block, x))


@pytest.mark.parametrize(
    "register",
    [
        lambda block: nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 3),
        lambda block: block.activation.register_full_backward_hook(lambda _, g, __: (g[0] * 3,)),
        lambda block: block.inner.weight.register_hook(lambda g: g * 3),
    ],
)
def test_other_hooks_are_followed_or_refused(register):
    block, x = Block(), torch.randn(3, 4)
    fused = gradfuse.jit(block)
    fused(x)
    with register(block):
        try:
            found = step_module(fused, block, x)
        except gradfuse.Error as error:
            assert "hook" in str(error)
        else:
            assert_near(found, step_module(block, block, x))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(nn.Tanh, "forward"), (nn.Linear, "forward"), (Block, "forward"), (F, "linear")],
)
def test_a_patch_of_a_class_or_of_pytorch_is_followed(owner, name, monkeypatch):
    block, x, original = Block(), torch.randn(3, 4), getattr(owner, name)
    fused = gradfuse.jit(block)
    fused(x)
    monkeypatch.setattr(owner, name, lambda *args: original(*args) * 3)
    assert_near([fused(x)], [block(x)])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_side_effects_happen_at_each_call(is_compiled):
    log = []

    @gradfuse.jit
    def logged(x):
        log.append(x.sum())
        return x * 2

    call = torch.compile(lambda x: logged(x), backend="aot_eager") if is_compiled else logged
    call(torch.ones(3)), call(torch.ones(4))
    assert log == [3, 4]


def test_a_copy_of_a_model_calls_its_own_weights():
    model, x = Block(), torch.randn(3, 4)
    model.fused = gradfuse.jit(model.forward)
    twin = copy.deepcopy(model)
    twin.shift += 1
    assert_near([twin.fused(x), model.fused(x)], [twin(x), model(x)])


@pytest.mark.parametrize("dispatched", [False, True])
def test_nothing_outlives_its_function(dispatched, compilations):
    block, x = Block(), leaf(3, 4)
    fused = gradfuse.jit(lambda x, block=block: F.silu(block(x)) * 1.25)
    with FlopCounterMode(display=False) if dispatched else torch.enable_grad():
        fused(x).sum().backward()
    references = [weakref.ref(each) for each in (block, block.shift, x, fused, compilations.pop())]
    del block, x, fused
    gc.collect(), gc.collect()
    assert not [each() for each in references if each() is not None]


def test_a_function_keeps_no_argument_alive():
    block, x = Block(), leaf(3, 4)
    fused = gradfuse.jit(lambda block, x: block(x))
    fused(block, x).sum().backward()
    references = [weakref.ref(each) for each in (block, block.inner.weight, x)]
    del block, x
    gc.collect()
    assert not [each() for each in references if each() is not None]


def test_a_parametrization_for_each_step_leaves_no_trace_behind(monkeypatch):
    def count_after_steps():
        for _ in range(2):
            parametrize.register_parametrization(block.inner, "weight", Halve())
            fused(torch.ones(3, 4)).sum().backward()
            parametrize.remove_parametrizations(block.inner, "weight", leave_parametrized=False)
        gc.collect(), gc.collect()
        return sum(type(each) in (FakeTensor, torch.fx.Graph) for each in gc.get_objects())

    monkeypatch.setattr(gradfuse._jit, "_MAX_TRACES", 2)
    block = Block()
    fused = gradfuse.jit(block)
    assert count_after_steps() >= count_after_steps()


def test_traces_are_dropped_once_there_are_many(monkeypatch, compilations):
    monkeypatch.setattr(gradfuse._jit, "_MAX_TRACES", 3)
    fused = gradfuse.jit(lambda x: x * 1.75, dynamic=[])
    for width in range(2, 6):
        assert torch.equal(fused(torch.ones(2, width)), torch.full((2, width), 1.75))
    steps = [weakref.ref(each) for each in compilations]
    compilations.clear()
    gc.collect(), gc.collect()
    assert [each() is not None for each in steps] == [False, False, False, True]
