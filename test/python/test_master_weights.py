"""f32 gradients for 16-bit compute, and their accumulation in place."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from layers import assert_near, experts, leaf
from memory import count_peak_bytes

import gradfuse
from gradfuse import ops

WIDTH = 512


def mixed(x, w):
    return F.linear(x, w.bfloat16())


linear = gradfuse.jit(mixed)


def make_batch(tokens=8):
    return torch.randn(tokens, WIDTH).bfloat16()


def expect_gradient(x):
    """That of the sum of `linear(x, w)`. Rounded to bf16, it would be 2e-3 off."""
    return x.double().sum(0).expand(WIDTH, -1).float()


def add_batch(w, function=linear):
    x = make_batch()
    function(x, w).sum().backward()
    return expect_gradient(x)


@pytest.fixture
def weight():
    """One that has a gradient already."""
    w = leaf(WIDTH, WIDTH)
    w.grad = torch.randn(WIDTH, WIDTH)
    return w


def is_unrounded(gradient):
    return (gradient != gradient.bfloat16()).float().mean() > 0.5


def test_a_master_weight_s_gradient_is_not_rounded():
    w = leaf(WIDTH, WIDTH)
    assert_near([add_batch(w)], [w.grad])


def test_nor_under_autocast_behind_views_or_for_experts():
    @gradfuse.jit
    def model(x, choices, gates, table, gate_up, down):
        x = x.bfloat16() @ table.bfloat16().T[:, :16]
        return experts(x, choices, gates, gate_up, down)

    weights = [leaf(16, 16), leaf(2, 16, 16), leaf(2, 16, 8)]
    inputs = torch.randn(30, 16), torch.randint(2, [30, 2]), torch.rand(30, 2)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(*inputs, *weights).sum()
    assert all(map(is_unrounded, torch.autograd.grad(loss, weights)))


def test_strict_rounds_as_eager_does():
    x, w = make_batch(), leaf(8, WIDTH)
    found = torch.autograd.grad(gradfuse.jit(mixed, strict=True)(x, w).sum(), w)
    assert_near(found, torch.autograd.grad(mixed(x, w).sum(), w), tolerance=0)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="an older PyTorch")
def test_a_16_bit_weight_gets_its_grad_dtype():
    w, function = leaf(WIDTH, WIDTH, dtype=torch.bfloat16), gradfuse.jit(ops.linear)
    w.grad_dtype = torch.float32
    expected = add_batch(w, function) + add_batch(w, function)
    assert_near([w.grad], [expected])


def test_a_second_batch_allocates_no_gradient(weight):
    total, expected = weight.grad, weight.grad.clone()
    expected += add_batch(weight)
    x, version = make_batch(), total._version
    loss = linear(x, weight).sum()
    assert count_peak_bytes(loss.backward) < total.nbytes / 8
    assert weight.grad is total and total._version > version
    assert_near([total], [expected + expect_gradient(x)])


def test_on_the_simulator(simulator, monkeypatch):
    monkeypatch.setitem(gradfuse._step._LEAST_BYTES, "cpu", 1)
    x, w = torch.randn(8, 16).bfloat16(), torch.nn.Parameter(torch.randn(24, 16))
    function = gradfuse.jit(mixed)
    for _ in range(2):
        result = function(x, w)
        result.sum().backward()
    assert all(result.grad_fn.step._adding.values()) and result.grad_fn.step._adding
    assert_near([w.grad], [2 * x.float().sum(0).expand(24, -1)])


def test_a_deep_model_with_a_head_adds_each_gradient_in_place():
    @gradfuse.jit
    def model(x, labels, head, *weights):
        for each in weights:
            x = x + F.linear(x, each).tanh()
        return ops.cross_entropy(ops.linear(x, head, dtype=torch.float32), labels)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x, labels, *weights)
        loss.backward()

    x, labels = torch.randn(16, WIDTH), torch.randint(600, [16])
    weights = [leaf(size, WIDTH, scale=0.03) for size in [600, *[WIDTH] * 6]]
    step()
    once = [each.grad.clone() for each in weights]
    step()
    # The head's gradient is made in forward, and each weight is cast as it is needed.
    assert count_peak_bytes(step) < 3 * weights[0].nbytes
    assert_near([each.grad for each in weights], [3 * each for each in once])


def test_autograd_grad_leaves_the_sum_alone(weight):
    before, x = weight.grad.clone(), make_batch().requires_grad_()
    assert_near(torch.autograd.grad(linear(x, weight).sum(), weight), [expect_gradient(x)])
    torch.autograd.grad(linear(x, weight).sum(), x)
    linear(x, weight).sum().backward(inputs=[x])
    assert torch.equal(weight.grad, before)


@pytest.mark.parametrize("kind", ["tensor", "after", "before_node", "after_node"])
def test_a_hook_sees_what_it_sees_in_eager(kind, weight):
    before, seen = weight.grad.clone(), []
    node = torch.autograd.graph.get_gradient_edge(weight).node
    match kind:
        case "tensor":
            weight.register_hook(lambda term: seen.append(term.clone()))
        case "after":
            weight.register_post_accumulate_grad_hook(lambda w: seen.append(w.grad - before))
        case "before_node":
            node.register_prehook(lambda terms: seen.append(terms[0].clone()))
        case "after_node":
            node.register_hook(lambda _, terms: seen.append(terms[0].clone()))
    expected = add_batch(weight)
    assert_near([*seen, weight.grad], [expected, before + expected])


def test_weights_that_are_watched_new_or_repeated_beside_one_that_is_added_to(weight):
    @gradfuse.jit
    def function(x, a, b, c):
        return mixed(x, a) + mixed(x, b) + mixed(x, c)

    watched, new, x = leaf(WIDTH, WIDTH), leaf(WIDTH, WIDTH), make_batch()
    before, term, watched.grad = weight.grad.clone(), expect_gradient(x), torch.ones_like(watched)
    watched.register_hook(lambda term: -term)
    function(x, weight, watched, new).sum().backward()
    assert_near([weight.grad, watched.grad, new.grad], [before + term, 1 - term, term])
    (function(x, weight, weight, new) + mixed(x * 0, weight)).sum().backward()
    assert_near([weight.grad, new.grad], [before + 3 * term, 2 * term])


def test_threads_lose_no_term(weight):
    function = gradfuse.jit(lambda x, w: mixed(x, w))
    expected = weight.grad.clone()
    with ThreadPoolExecutor(4) as pool:
        expected += sum(pool.map(lambda _: add_batch(weight, function), range(32)))
    assert_near([weight.grad], [expected])
