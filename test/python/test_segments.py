"""A large program's backward runs in segments, and frees and gives tensors as it goes."""

import functools
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from layers import assert_near, assert_same_step, eager_moe, leaf, moe, moe_inputs, run_step
from memory import count_peak_bytes
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gradfuse
from gradfuse import ops

DEPTH, WIDTH = 12, 256


def stack(x, *weights):
    for weight in weights:
        x = F.linear(x, weight).tanh()
    return x


fused = gradfuse.jit(stack)


def stack_inputs(tokens=256):
    return [leaf(tokens, WIDTH), *(leaf(WIDTH, WIDTH, scale=0.06) for _ in range(DEPTH))]


def count_nodes(result):
    pending, names = [result.grad_fn], []
    while pending:
        if node := pending.pop():
            names.append(node.name())
            pending += [each for each, _ in node.next_functions]
    return sum(name.startswith("Gradfuse") for name in names)


@pytest.fixture
def finest_cuts(monkeypatch):
    """Steps that are compiled during the test are cut wherever a byte is freed."""
    monkeypatch.setitem(gradfuse._step._LEAST_BYTES, "cpu", 1)
    monkeypatch.setattr(gradfuse._step, "_steps", {})


def test_one_compilation_serves_small_and_large_calls(compilations):
    function, counts = gradfuse.jit(lambda x, *weights: stack(x, *weights)), []
    weights = [leaf(16, 16, scale=0.1) for _ in range(4)]
    for tokens in (3, 0, 5000):
        inputs = [leaf(tokens, 16), *weights]
        assert_same_step(function, stack, inputs, tolerance=1e-4)
        counts.append(count_nodes(function(*inputs)))
    assert counts[:2] == [1, 1] and counts[2] >= 4
    assert len(compilations) == 1


def test_the_peak_is_not_the_saved_values_plus_the_gradients():
    # Each layer saves a matrix, and has a gradient, of this size.
    inputs, matrix = stack_inputs(WIDTH), WIDTH * WIDTH * 4

    def step(function):
        function(*inputs).sum().backward()
        for each in inputs:
            each.grad = None

    step(fused)
    saved = count_peak_bytes(lambda: fused(*inputs))
    peak = count_peak_bytes(lambda: step(fused))
    assert peak <= saved + 4 * matrix < saved + DEPTH * matrix
    assert peak <= count_peak_bytes(lambda: step(stack)) + 2 * matrix


def test_gradients_arrive_and_saved_values_go_layer_by_layer():
    x, *weights = stack_inputs()
    saved, seen = [], []

    def note(tensor):
        if tensor.dtype == torch.int32:
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    for at, weight in enumerate(weights):
        weight.register_hook(lambda _, at=at: seen.append((at, sum(bool(x()) for x in saved))))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        result = fused(x, *weights)
    result.sum().backward()
    assert [at for at, _ in seen] == list(reversed(range(DEPTH)))
    assert all(alive <= at + 1 for at, alive in seen) and seen[0][1] >= DEPTH - 2
    assert not any(each() for each in saved)


def test_a_hook_may_step_its_weight_while_backward_goes_on():
    x, *weights = inputs = stack_inputs()
    expected = torch.autograd.grad(stack(*inputs).sum(), inputs)
    for weight in weights:
        weight.register_post_accumulate_grad_hook(lambda w: w.data.fill_(torch.nan) is None or None)
    fused(x, *weights).sum().backward()
    assert_near([each.grad for each in inputs], expected, tolerance=1e-4)


def test_backward_stops_at_the_last_gradient_that_is_asked_for(monkeypatch):
    inputs, ran, run = stack_inputs(), [], gradfuse._step.CompiledStep.run_segment
    monkeypatch.setattr(
        gradfuse._step.CompiledStep, "run_segment", lambda *a: ran.append(a[1]) or run(*a)
    )
    loss, expected = fused(*inputs).sum(), torch.autograd.grad(stack(*inputs).sum(), inputs)
    assert_near(torch.autograd.grad(loss, inputs[-1], retain_graph=True), expected[-1:], 1e-4)
    early = len(ran)
    assert_near(torch.autograd.grad(loss, inputs), expected, 1e-4)
    assert early <= 3 and len(ran) - early >= DEPTH
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_change_to_an_early_weight_is_refused():
    inputs = stack_inputs()
    loss = fused(*inputs).sum()
    with torch.no_grad():
        inputs[2].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_dropped_result_frees_every_saved_value_at_once():
    saved = []

    def note(tensor):
        saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    fused(*stack_inputs())
    gc.disable()
    try:
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            result = fused(*(inputs := stack_inputs()))
        torch.autograd.grad(result.sum(), inputs[-1])
        del result, inputs
        assert len(saved) > DEPTH and not any(each() for each in saved)
    finally:
        gc.enable()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    inputs = stack_inputs()
    expected = torch.autograd.grad(fused(*inputs).sum(), inputs)
    checkpoint(fused, *inputs, use_reentrant=reentrant).sum().backward()
    assert_near([each.grad for each in inputs], expected, tolerance=0)


def test_a_dispatch_mode_may_cover_backward_alone():
    inputs = stack_inputs()
    expected = torch.autograd.grad(fused(*inputs).sum(), inputs)
    for loss in fused(*inputs).sum(), checkpoint(fused, *inputs, use_reentrant=False).sum():
        with FlopCounterMode(display=False):
            assert_near(torch.autograd.grad(loss, inputs), expected, tolerance=0)
    ones = torch.ones(256, WIDTH)
    both = torch.autograd.grad(fused(*inputs), inputs, TwoTensor(ones, ones.clone()))
    assert_near([each.b for each in both], expected, tolerance=0)


def test_the_split_operators_describe_their_outputs_truly():
    inputs = stack_inputs()
    step = fused(*inputs).grad_fn.step
    arguments = step.key, [each.detach() for each in inputs], "", True
    operator = torch.ops.gradfuse.forward.default
    torch.library.opcheck(operator, arguments, test_utils=["test_schema", "test_faketensor"])


def test_a_result_with_no_cotangent(finest_cuts):
    def branches(x, a, b, c):
        hidden = F.linear(x, a).tanh()
        return F.linear(hidden, b).sigmoid(), F.linear(hidden, c).exp()

    inputs = [leaf(5, 8), *(leaf(8, 8, scale=0.3) for _ in range(3))]
    found, expected = gradfuse.jit(branches)(*inputs), branches(*inputs)
    assert count_nodes(found[0]) > 3
    for ours, theirs in zip(found, expected, strict=True):
        grad = functools.partial(torch.autograd.grad, retain_graph=True, allow_unused=True)
        torch.testing.assert_close(grad(ours.sum(), inputs), grad(theirs.sum(), inputs))


@pytest.mark.parametrize("simulated", [False, True])
def test_cuts_change_no_bit(simulated, finest_cuts, monkeypatch):
    """With values that cross cuts, a head's loop, kernels of two launches, and a tied weight."""

    def model(x, labels, table, scale, router, gate_up, down):
        x = x + ops.embedding(table, labels)
        for _ in range(2):
            x = x + moe(ops.rms_norm(x, scale, 1e-6), router, gate_up, down)
        return ops.cross_entropy(ops.linear(x, table), labels, reduction="none")

    monkeypatch.setattr(gradfuse._devices, "simulating", simulated)
    x, *weights = moe_inputs()
    inputs = [x, torch.randint(40, [len(x)]), leaf(40, 16), leaf(16), *weights]
    function = gradfuse.jit(model)
    assert count_nodes(function(*inputs)) > 8
    found = run_step(function, inputs)
    monkeypatch.setattr(gradfuse._step.CompiledStep, "cut_if_large", lambda *_: None)
    assert count_nodes(function(*inputs)) == 1
    assert_near(found, run_step(function, inputs), tolerance=0)


def test_no_tokens(finest_cuts):
    assert_same_step(gradfuse.jit(moe.__wrapped__), eager_moe, moe_inputs(0))
