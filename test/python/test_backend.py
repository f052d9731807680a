"""`torch.compile(backend="gradfuse")` means what eager does, whatever it can fuse."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from layers import assert_near, assert_same_step, leaf, moe, moe_inputs, run_step
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradfuse


@pytest.fixture(autouse=True)
def _start_afresh():
    torch._dynamo.reset()
    gradfuse.backend.report(clear=True)


def fuse(function, **options):
    return torch.compile(function, backend="gradfuse", **options)


def list_leftovers():
    return [each.op for each in gradfuse.backend.report().leftovers]


def test_another_process_needs_no_import_and_shares_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADFUSE_CACHE_DIR", str(tmp_path))
    code = "torch.compile(lambda x: x + 1.25, backend='gradfuse')(torch.ones(1))"
    printed = subprocess.check_output([sys.executable, "-c", f"import torch; print({code})"])
    assert printed == b"tensor([2.2500])\n"
    cached = {each: each.stat().st_ino for each in tmp_path.rglob("*") if each.is_file()}
    assert cached
    assert fuse(lambda x: x + 1.25)(torch.ones(1)).item() == 2.25
    assert {each: each.stat().st_ino for each in tmp_path.rglob("*") if each.is_file()} == cached


def test_ops_with_no_rule_are_reported_and_share_one_cut():
    def function(x, y):
        first = (x * 2).lgamma() + 1
        second = y.exp().digamma() * 3
        return first * second

    assert_same_step(fuse(function), function, [leaf(4, 3), leaf(4, 3)])
    [graph] = gradfuse.backend.report().graphs
    start = function.__code__.co_firstlineno
    assert graph.programs == 2
    assert [(x.op, x.file, x.line - start) for x in graph.leftovers] == [
        ("aten.lgamma.default", __file__, 1),
        ("aten.digamma.default", __file__, 2),
    ]
    assert "has no rule" in str(graph)


def test_batch_and_length_compile_once_more(compilations):
    def block(x, weight):
        heads = F.linear(x, weight).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return F.layer_norm(x + mixed, [16])[:, 1:].flatten(0, 1)

    fused, weight = fuse(block), leaf(48, 16, scale=0.3)
    for shape in [(2, 5), (2, 9), (3, 9), (4, 16), (7, 7)]:
        assert_same_step(fused, block, [leaf(*shape, 16), weight], 1e-4)
    assert (len(compilations), list_leftovers()) == (2, [])


def test_both_axes_open_also_if_the_first_call_traced_no_graph():
    is_set_up = []

    def model(ids):
        if ids.ndim == 2 and not is_set_up:
            torch._dynamo.graph_break()
            is_set_up.append(True)
            return None
        return ids.cumsum(1)

    fused, counts = fuse(model), []
    fused(torch.ones(2, 5, dtype=torch.int64))
    for shape in [(2, 9), (3, 7)]:
        ids = torch.randint(9, shape)
        assert torch.equal(fused(ids), model(ids))
        counts.append(len(gradfuse.backend.report().graphs))
    assert counts == [1, 1]


def test_repeated_layers_share_one_compilation(compilations):
    class Layer(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh().atan()

    model = nn.Sequential(*(Layer(8, 8) for _ in range(4)))
    assert_same_step(fuse(model), model, [leaf(5, 8)])
    [graph] = gradfuse.backend.report().graphs
    assert (graph.programs, graph.distinct_programs, len(compilations)) == (4, 1, 1)


def test_buffers_are_updated_as_in_eager():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True))
    twin = copy.deepcopy(model)
    fused = fuse(model)
    for rows in (5, 8, 9):
        assert_same_step(fused, twin, [leaf(rows, 6)], 1e-4)
    assert_near(list(model.buffers()), list(twin.buffers()))
    model.eval(), twin.eval()
    assert_same_step(fused, twin, [leaf(4, 6)], 1e-4)
    assert not list_leftovers()


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, cotangent):
        return -cotangent * ctx.saved_tensors[0].atan()


@torch.compiler.allow_in_graph
def reverse_unread(x):
    return Reverse.apply(x.sin()) + 1


@torch.library.custom_op("test_backend::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)
triple.register_autograd(lambda ctx, cotangent: cotangent * 5)


def with_custom_op(x, y):
    with torch.no_grad():
        constant = triple(y)
    return triple(x * y) * constant


def with_hook(x, y):
    z = x * y
    z.register_hook(lambda gradient: gradient * 3)
    return z.sin()


def behind_autograd(x, y):
    z = x + y
    with torch.no_grad():
        z.mul_(2)
    return z * y


def with_autocast(x, y):
    with torch.autocast("cpu", torch.bfloat16):
        z = (x @ y.T).atan() @ y
    return z.float() + x


def write_through_a_view(x, y):
    z = x.atan().clone()
    z.T[1:3] += y.T[:2]
    return z


HARD = {
    "a hook": with_hook,
    "a custom op": with_custom_op,
    "a backward that Dynamo does not see": lambda x, y: reverse_unread(x * y) * y,
    "a change behind autograd": behind_autograd,
    "a write through a view": write_through_a_view,
    "autocast": with_autocast,
    "a backward with no rule": lambda x, y: Reverse.apply(x * y).exp(),
    "a size from data": lambda x, y: (x * 2)[y > 0].exp(),
    "a number from data": lambda x, y: x * (y * 2).sum().item(),
    "a branch on data": lambda x, y: x * y if (x + y).sum() > 0 else x - y,
    "doubles": lambda x, y: (x.exp().double() * y.double()).float() + x,
    "complex numbers": lambda x, y: torch.polar(x.exp(), y * 2).real * x,
    "a checkpoint": lambda x, y: checkpoint(lambda a: (a * y).sin(), x.exp(), use_reentrant=False),
    "a random op": lambda x, y: x * torch.rand_like(y) + y.exp() * torch.randn(x.shape),
    "a convolution": lambda x, y: F.conv1d((x * 2)[None], y[None, :, :2].exp()).relu(),
    "a transform": lambda x, y: torch.vmap(torch.dot)(x.exp(), y),
    "a condition": lambda x, y: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * y]) * 2,
}


@pytest.mark.parametrize("name", HARD)
def test_what_cannot_be_fused_keeps_its_meaning(name):
    function, fused = HARD[name], fuse(HARD[name])
    for rows in (4, 7):
        inputs, steps = [leaf(rows, 6), leaf(rows, 6)], []
        inputs[1].requires_grad_("from data" not in name)
        for each in (fused, function):
            torch.manual_seed(rows)
            steps.append(run_step(each, inputs))
        assert_near(*steps, 0.02 if name == "autocast" else 1e-5)


def test_an_input_that_is_changed_in_place():
    def function(x, total):
        old = x * total
        total += x.detach().sum(0)
        return old * total.clone()

    x, totals = leaf(4, 3), [torch.ones(3), torch.ones(3)]
    assert_near([fuse(function)(x, totals[0]), totals[0]], [function(x, totals[1]), totals[1]])


def test_inputs_that_overlap_only_in_a_later_call():
    def function(changed, read):
        changed.add_(1)
        return (2 * read).sum()

    fused, whole = fuse(function), torch.zeros(12)
    assert fused(torch.zeros(6), torch.zeros(6)) == 0
    with pytest.warns(match="shares its memory"):
        assert fused(whole[:6], whole[3:9]) == 6


def test_a_shift_by_the_largest_score_keeps_attention_fused():
    def attend(q, k, sinks):
        scores = q @ k.mT
        both = torch.cat([scores, sinks.expand(*scores.shape[:-1], 1)], -1)
        both = both - both.max(-1, keepdim=True).values
        return both.softmax(-1)[..., :-1] @ k

    inputs = leaf(2, 3, 20, 8), leaf(2, 3, 20, 8), leaf(3, 1, 1)
    assert_same_step(fuse(attend), attend, inputs)
    text = gradfuse.backend.report().explain()
    assert "_chain_" in text and "_gemm_" not in text


def test_dropout_follows_the_seed_and_backward_uses_its_mask():
    fused, x = fuse(lambda x: F.dropout(x, 0.25)), torch.ones(64, 64, requires_grad=True)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(fused(x))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert 0.22 < (draws[0] == 0).float().mean() < 0.28
    assert torch.equal(torch.autograd.grad(draws[0].sum(), x)[0], draws[0])
    assert not list_leftovers()


def test_a_jit_function_is_fused_with_its_caller():
    def model(x, *weights):
        return moe(x.tanh(), *weights) + x

    assert_same_step(fuse(model, fullgraph=True), model, moe_inputs())
    assert [each.programs for each in gradfuse.backend.report().graphs] == [1]


def test_a_loaded_program_keeps_its_gradients(tmp_path):
    (tmp_path / "moe.mlir").write_text(gradfuse.trace(moe, *moe_inputs()))
    layer = gradfuse.load(tmp_path / "moe.mlir")

    def model(x, *weights):
        return layer(x * 2, *weights) + x

    assert_same_step(fuse(model), model, moe_inputs())


def test_a_bad_index_is_named():
    with pytest.raises(gradfuse.Error, match="found 9"):
        fuse(lambda x, at: x[at] * 2)(torch.ones(4, 3), torch.tensor([-1, 9]))


def test_options(compilations):
    fuse(lambda x: x.exp(), options={"strict": True})(torch.ones(2))
    assert compilations[0].program.options.strict
    with pytest.raises(Exception, match=r"expected True or False for strict.*'fast'"):
        fuse(lambda x: x.sin(), options={"fast": True})(torch.ones(2))
