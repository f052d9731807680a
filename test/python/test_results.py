"""Results have eager's strides, and eager's place in autograd's graph."""

import pytest
import torch
from layers import eager_moe, leaf, moe_inputs

import gradfuse
from gradfuse import ops


def get_strides(x):
    """That of an axis of one element leads nowhere."""
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def changed_in_place(x):
    y = x * 2
    y += torch.ones(3, 4)
    y.T[1].mul_(3)
    return y, (x.T * 2).masked_fill_(x.T > 0, 1)


class EveryOther(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: (x * 2)[:, ::2])
    backward = staticmethod(lambda ctx, cotangent: torch.cat([cotangent, cotangent], 1))


def copied_if_strided(x):
    y = EveryOther.apply(x)
    return y, y.contiguous().mul_(2)


def views_of_one_value(x):
    both = x * 2
    h = both[:, :1]
    return h, both[:, 1:], h * 3


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2,),
        lambda x: (x.T.exp(), x.clone(), x.contiguous() * 1),
        lambda x: ((x * 2).T,),
        lambda x: ((x * 2)[:, ::2], x.sum(0).expand(5, 4)),
        changed_in_place,
        copied_if_strided,
        views_of_one_value,
    ],
)
def test_results_have_the_strides_of_eager(function, is_transposed):
    def run(function):
        results = function(x)
        return results, torch.autograd.grad(sum(each.sin().sum() for each in results), x)

    x = leaf(4, 3).T if is_transposed else leaf(3, 4)
    found, expected = run(gradfuse.jit(function)), run(function)
    torch.testing.assert_close(found, expected)
    assert list(map(get_strides, found[0])) == list(map(get_strides, expected[0]))


def test_a_strided_result_needs_no_compilation_for_each_size(compilations):
    fused = gradfuse.jit(lambda x: x * 2.5)
    for rows in (3, 5):
        assert fused(torch.ones(4, rows).T).stride() == (1, rows)
    assert len(compilations) == 1


def chain(x):
    shared = x.tanh()
    y = shared * 2
    return y, y.exp() * shared + x


def view_of_an_argument(x):
    h = x.view(-1, 2, 2)
    return h, h * 3


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(gate := x.sigmoid())
        return gate * y

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent.clamp(-0.5, 0.5) * ctx.saved_tensors[0], cotangent * 3


def through_a_function(x):
    y = x * 2
    z = Clip.apply(x, y)
    return y, z, (z * y).mean().expand(x.shape) * x


def by_both(x, y, loss):
    return torch.autograd.grad(loss, [y, x])


def by_the_result(x, y, loss):
    return torch.autograd.grad(loss, y, allow_unused=True)


def with_a_hook(x, y, loss):
    y.register_hook(lambda cotangent: cotangent * 5)
    return torch.autograd.grad(loss, x)


def with_a_hook_on_its_node(x, y, loss):
    y.grad_fn.register_prehook(lambda cotangents: (cotangents[0] * 5,))
    return torch.autograd.grad(loss, x)


def retained(x, y, loss):
    y.retain_grad()
    loss.backward()
    return y.grad


@pytest.mark.parametrize(
    "function", [chain, view_of_an_argument, views_of_one_value, through_a_function]
)
def test_autograd_sees_that_one_result_follows_from_another(function):
    def run(function, ask, x):
        results = function(x)
        return results, ask(x, results[0], results[-1].sin().sum())

    fused = gradfuse.jit(function)
    for ask in (by_both, by_the_result, with_a_hook, with_a_hook_on_its_node, retained):
        for x in (leaf(3, 4), leaf(5, 4), leaf(1, 4)):
            found, expected = run(fused, ask, x), run(function, ask, x)
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_layer_may_return_what_it_computes_on_the_way(compilations):
    @gradfuse.jit(dynamic=["x"])
    def layer(x, router, gate_up, down):
        p = ops.softmax(ops.linear(x, router))
        _, choices = ops.top_k(p, 2)
        offsets, slots, inverse = ops.moe_plan(choices, gate_up.shape[0])
        hidden = ops.grouped_gemm(ops.moe_gather(x, slots, inverse), gate_up, offsets)
        rows = ops.grouped_gemm(ops.silu_mul(hidden), down, offsets)
        gates = ops.moe_route_weights(p, choices)
        return p, hidden, ops.moe_combine(rows, gates, slots, inverse)

    counts = []
    for tokens in (9, 20):
        inputs = moe_inputs(tokens)
        found, expected = layer(*inputs)[-1], eager_moe(*inputs)
        torch.testing.assert_close(
            *((y, torch.autograd.grad(y.sum(), inputs)) for y in (found, expected))
        )
        counts.append(len(compilations))
    assert counts[0] == counts[1]


class Stop(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, cotangent: None)


def viewed_under_no_grad(x):
    y = x * 2
    with torch.no_grad():
        views = x[:, 1:], y.view(-1)
    return *views, views[0] * 2


@pytest.mark.parametrize(
    "function", [viewed_under_no_grad, lambda x: (y := Stop.apply(x), y.exp(), y.detach())]
)
def test_a_result_may_require_a_gradient_that_goes_nowhere(function):
    x = leaf(3, 4)
    found, expected = gradfuse.jit(function)(x), function(x)
    torch.testing.assert_close(found, expected)
    assert [each.requires_grad for each in found] == [each.requires_grad for each in expected]
    sum(each.sum() for each in found).backward()
    assert x.grad is None


def test_a_function_takes_the_none_of_a_later_one_for_zeros():
    x, y = leaf(3), leaf(3)
    gradfuse.jit(lambda x, y: Stop.apply(Clip.apply(x, x * 2) * y))(x, y).sum().backward()
    assert x.grad.tolist() == [0, 0, 0] and y.grad is None


def test_a_loss_that_is_the_sum_of_a_result_passes_no_logits_on(compilations):
    @gradfuse.jit
    def head(x, w, labels):
        logits = ops.linear(x, w)
        entropy = ops.cross_entropy(logits, labels)
        return entropy + logits.square().mean(), entropy

    head(leaf(10, 16), leaf(50, 16), torch.randint(50, [10]))
    assert len(compilations) == 2
    assert not [each for step in compilations for each in step.results if each.sizes]
