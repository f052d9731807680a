"""A compiled function behaves as a native op does."""

import functools
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from layers import assert_near, assert_same_step, eager_moe, leaf, moe, moe_inputs, run_step
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import gradfuse
from gradfuse import ops


@gradfuse.jit
def linear(x, w):
    return ops.linear(x, w)


def record_saved(saved):
    return torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)


def test_one_compilation_serves_every_token_count(compilations):
    # 4 is also the number of experts.
    for tokens in (4, 9, 1, 0, 130):
        assert_same_step(moe, eager_moe, moe_inputs(tokens))
    assert len(compilations) <= 1


def test_requires_grad_picks_the_gradients_and_what_is_saved():
    x, w = leaf(5, 8), torch.randn(3, 8)
    assert_same_step(linear, F.linear, [x, w])
    saved = []
    with record_saved(saved):
        linear(x, w)
    assert [each.data_ptr() for each in saved if each.numel()] == [w.data_ptr()]


def test_no_grad_saves_nothing():
    inputs, saved = moe_inputs(), []
    with record_saved(saved), torch.no_grad():
        result = moe(*inputs)
    assert not saved and not result.requires_grad
    assert_near([result], [eager_moe(*inputs)])
    with torch.inference_mode():
        assert torch.equal(moe(*inputs), result)


def test_backward_frees_the_saved_values():
    result = moe(*moe_inputs())
    saved = weakref.ref(result.grad_fn.saved_tensors[-1].untyped_storage())
    assert saved().nbytes() > 0
    result.sum().backward()
    gc.collect()
    assert saved() is None
    with pytest.raises(RuntimeError, match="a second time"):
        result.sum().backward()


def test_only_a_change_that_backward_would_see_is_refused():
    x, w = leaf(5, 8) * 1, torch.randn(3, 8)
    result = linear(x, w)
    x.add_(1)
    result.mul_(2).sum().backward(retain_graph=True)
    w.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def block(x, *weights):
        return moe(x * 2, *weights)

    inputs = moe_inputs()
    expected = torch.autograd.grad(block(*inputs).sum(), inputs)
    checkpoint(block, *inputs, use_reentrant=reentrant).sum().backward()
    assert_near([each.grad for each in inputs], expected, tolerance=0)


def test_a_checkpoint_s_second_forward_takes_the_trace_of_its_first():
    def block(x, scale):
        return (x * scale).tanh().exp()

    def stack(block):
        run = functools.partial(checkpoint, block, use_reentrant=False)
        return lambda x: run(run(x, 0.5), 0.25)

    assert_same_step(stack(gradfuse.jit(block)), stack(block), [leaf(3, 4)])


def test_selective_checkpointing_can_keep_the_results(monkeypatch):
    def keep_ours():
        return create_selective_checkpoint_contexts([torch.ops.gradfuse.forward.default])

    def block(*inputs):
        return checkpoint(
            lambda *a: moe(*a).sin(), *inputs, use_reentrant=False, context_fn=keep_ours
        )

    inputs, calls, forward = moe_inputs(), [], gradfuse._step.CompiledStep.forward
    monkeypatch.setattr(
        gradfuse._step.CompiledStep, "forward", lambda *a: calls.append(a) or forward(*a)
    )
    assert_same_step(block, lambda *a: eager_moe(*a).sin(), inputs)
    assert len(calls) == 1


def test_backward_reads_what_the_hooks_give_back():
    def move(tensor):
        moved = tensor.clone()
        tensor.data.zero_()
        return moved

    inputs = moe_inputs()
    expected = run_step(moe, inputs)
    with torch.autograd.graph.saved_tensors_hooks(move, lambda t: t):
        found = run_step(moe, inputs)
    assert_near(found, expected, tolerance=0)


def test_strided_inputs_and_an_expanded_cotangent():
    x, *weights = moe_inputs()
    strided = x.detach().T.contiguous().T.requires_grad_()
    found = torch.autograd.grad(moe(strided, *weights).sum(), [strided, *weights])
    assert_near(found, torch.autograd.grad(eager_moe(x, *weights).sum(), [x, *weights]))


def test_autocast_lowers_the_products():
    inputs = [leaf(5, 8), leaf(3, 8)]
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = run_step(linear, inputs), run_step(F.linear, inputs)
    assert [each.dtype for each in found] == [torch.bfloat16, torch.float32, torch.float32]
    assert_near(found, expected, tolerance=2**-8)
    assert linear(*inputs).dtype == torch.float32


def test_autocast_lets_its_results_meet_f32():
    @gradfuse.jit
    def loss(x, w, scale, target):
        return ops.mse(ops.concat([ops.rms_norm(ops.linear(x, w), scale, 1e-6), x], 1), target)

    def expected(x, w, scale, target):
        normal = F.rms_norm(F.linear(x, w).float(), [3], scale, 1e-6)
        return F.mse_loss(torch.cat([normal, x], 1), target)

    with torch.autocast("cpu", torch.bfloat16):
        inputs = [leaf(5, 8), leaf(3, 8), leaf(3), torch.randn(5, 11)]
        assert_same_step(loss, expected, inputs, tolerance=0.02)


def test_a_lazily_negated_view():
    x, w = torch.randn(5, 8, dtype=torch.complex64).conj().imag, leaf(3, 8)
    assert x.is_neg()
    assert_same_step(linear, F.linear, [x, w])


def test_several_results():
    @gradfuse.jit
    def top(x):
        return *ops.top_k(x, 2), x * 3

    x = leaf(5, 8)
    values, indices, _unused = top(x)
    assert not indices.requires_grad
    assert indices.tolist() == x.topk(2).indices.tolist()
    assert_near(torch.autograd.grad(values.sum(), x), torch.autograd.grad(x.topk(2)[0].sum(), x))


def test_an_argument_that_no_used_result_depends_on_gets_none():
    def split(x, y, unused, stopped):
        return x * stopped.detach() * (unused > 0), y * 2, stopped.detach() + 1

    inputs = [leaf(3) for _ in range(4)]
    first, _, constant = gradfuse.jit(split)(*inputs)
    first.sum().backward()
    assert [each.grad is None for each in inputs] == [False, True, True, True]
    assert not constant.requires_grad


@pytest.mark.parametrize("simulated", [False, True])
def test_a_result_with_no_cotangent_adds_nothing(simulated, monkeypatch):
    def plain(x, w):
        logits = F.linear(x, w)
        return logits.log_softmax(1)[:, 0].mean(), (logits * logits).mean(1).sqrt(), x.log()

    monkeypatch.setattr(gradfuse._devices, "simulating", simulated)
    x, w = leaf(10, 16), leaf(50, 16)
    x.detach()[-1] = 0  # Here the last two results have no finite derivative.
    found, expected = gradfuse.jit(plain)(x, w), plain(x, w)
    for used in (lambda results: results[0], lambda results: results[0] + results[1][:-1].sum()):
        gradients = [
            torch.autograd.grad(used(each), [x, w], retain_graph=True) for each in (found, expected)
        ]
        torch.testing.assert_close(*gradients, equal_nan=True)


def test_a_head_s_metric_adds_nothing():
    @gradfuse.jit
    def head(x, w, labels):
        logits = ops.linear(x, w)
        return ops.cross_entropy(logits, labels), ops.mean(ops.sqrt(logits * logits), [0, 1])

    x, w, labels = leaf(10, 16), leaf(50, 16), torch.randint(50, [10])
    x.detach()[-1] = 0
    assert_same_step(
        lambda *a: head(*a)[0], lambda x, w, y: F.cross_entropy(F.linear(x, w), y), [x, w, labels]
    )


@pytest.mark.parametrize("offset", [0, 64])
def test_freed_storage_is_refused(offset):
    x, w = leaf(5, 8), torch.randn(offset + 24)[offset:].view(3, 8)
    result = linear(x, w)
    w.untyped_storage().resize_(0)
    for call in (result.sum().backward, lambda: linear(x, w)):
        with pytest.raises(gradfuse.Error, match=r"'w': .* found 0\. It has been freed"):
            call()


def test_a_bad_label_on_a_gpu_raises_once_without_being_waited_for(simulator, monkeypatch):
    monkeypatch.setattr(gradfuse._step.CompiledStep, "_get_queue", lambda _: (0, False))
    loss, x = gradfuse.jit(ops.cross_entropy), leaf(3, 8)
    with pytest.raises(gradfuse.Error, match="found 77"):
        loss(x, torch.tensor([1, 77, 2]))
    gradfuse.poll()
    assert loss(x, torch.tensor([1, 7, 2])).isfinite()


def test_a_function_of_indices_alone_has_no_gradient():
    x = leaf(5, 8)
    best = gradfuse.jit(lambda x: ops.top_k(x, 1)[1])(x)
    assert best.flatten().tolist() == x.argmax(1).tolist()


def test_second_derivatives_are_refused():
    inputs = moe_inputs()
    with pytest.raises(gradfuse.Error, match="no second derivatives"):
        torch.autograd.grad(moe(*inputs).sum(), inputs, create_graph=True)


def test_forward_mode_is_refused():
    x = torch.randn(5, 8)
    with forward_ad.dual_level(), pytest.raises(gradfuse.Error, match="forward-mode"):
        linear(forward_ad.make_dual(x, x), x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile_makes_one_graph_for_every_token_count(backend):
    def block(function):
        return lambda x, router, gate_up, down: function(x + 1, router, gate_up, down=down).sin()

    compiled = torch.compile(block(moe), fullgraph=True, dynamic=True, backend=backend)
    assert_same_step(compiled, block(eager_moe), moe_inputs(9))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_step(compiled, block(eager_moe), moe_inputs(70))
    inputs = moe_inputs()
    with torch.no_grad():
        assert_near([compiled(*inputs)], [block(eager_moe)(*inputs)])


def test_the_operators_describe_their_outputs_truly():
    inputs = moe_inputs(70)
    step = moe(*inputs).grad_fn.step
    inputs = [each.detach() for each in inputs]
    result, saved = gradfuse._opaque.forward(step, inputs)
    tensors = [*(inputs[index] for index in step.kept), saved, result]
    for op, args in [
        (torch.ops.gradfuse.forward, (step.key, inputs)),
        (torch.ops.gradfuse.backward, (step.key, tensors, step.get_sizes(inputs))),
    ]:
        torch.library.opcheck(op.default, args, test_utils=["test_schema", "test_faketensor"])


def test_a_dispatch_mode_sees_the_call():
    graph = make_fx(lambda x, w: linear(x, w))(torch.zeros(5, 8), torch.zeros(3, 8))
    inputs = torch.randn(5, 8), torch.randn(3, 8)
    assert_near([graph(*inputs)], [F.linear(*inputs)])


def test_a_tensor_subclass_sees_the_call():
    a, b, w = torch.randn(5, 8), torch.randn(5, 8), torch.randn(3, 8)
    both = linear(TwoTensor(a, b), w)
    assert_near([both.a, both.b], [F.linear(a, w), F.linear(b, w)])


def test_the_thread_count_follows_pytorch(compilations):
    function, before = gradfuse.jit(lambda x: x + 1), torch.get_num_threads()
    try:
        for threads in (3, 1, 3):
            torch.set_num_threads(threads)
            assert function(torch.ones(1)).item() == 2
    finally:
        torch.set_num_threads(before)
    assert len(compilations) == 2


def test_threads_share_a_function():
    function = gradfuse.jit(moe.__wrapped__)
    inputs = [moe_inputs(tokens) for tokens in (3, 50, 200, 7)] * 8
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda each: run_step(function, each), inputs)
    for step, each in zip(found, inputs, strict=True):
        assert_near(step, run_step(moe, each), tolerance=0)


FORK = """
import gc, os, signal, threading, torch, gradfuse
from layers import moe, moe_inputs

torch.set_num_threads(3)
layer, inputs = gradfuse.jit(moe.__wrapped__), moe_inputs(300, width=64, hidden=64)
expected = layer(*inputs).tolist()
if not os.fork():
    signal.alarm(60)
    for _ in range(16):  # These take over the stacks of the parent's threads.
        threading.Thread(target=signal.pause).start()
    differs = layer(*inputs).tolist() != expected
    del layer
    gradfuse._devices.open_device.cache_clear()
    gc.collect()
    os._exit(differs)
assert os.wait()[1] == 0
"""


def test_a_forked_process_computes_and_closes_its_device():
    subprocess.run([sys.executable, "-c", FORK], cwd=Path(__file__).parent, check=True)
