import copy
import pickle
import subprocess
from pathlib import Path

import pytest
import torch
from layers import ROOT, assert_near, eager_moe, leaf, moe, moe_inputs, run_step
from torch.utils.flop_counter import FlopCounterMode

import gradfuse

LINEAR = """
func.func @linear(%x: tensor<?x8xbf16>, %w: tensor<4x8xbf16> {gf.grad = f32}) -> tensor<?x4xbf16> {
  %y = gf.linear %x, %w : (tensor<?x8xbf16>, tensor<4x8xbf16>) -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text, **options):
        (tmp_path / "layer.mlir").write_text(text)
        return gradfuse.load(tmp_path / "layer.mlir", **options)

    return load_text


def test_the_example_layer():
    layer = gradfuse.load(ROOT / "examples/moe.mlir")
    inputs = moe_inputs(6, count=8, width=256, hidden=128, dtype=torch.bfloat16)
    found = run_step(lambda x, r, w1, w2: layer(x, r, down=w2, gate_up=w1), inputs)
    assert_near(found, run_step(eager_moe, [each.float() for each in inputs]), tolerance=0.02)


def test_autocast_casts_to_the_declared_types_and_keeps_an_f32_gradient(load):
    x, w = torch.randn(64, 8), leaf(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        load(LINEAR)(x, w).sum().backward()
    assert_near([w.grad], [x.bfloat16().float().sum(0).expand(4, 8)], tolerance=1e-6)


STORED = """
func.func @stored(%x: tensor<?x8xf32>, %w: tensor<4x8xSTORAGE>) -> tensor<?x4xf32> {
  %wide = gf.cast %w : (tensor<4x8xSTORAGE>) -> tensor<4x8xf32>
  %y = gf.linear %x, %wide : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
"""
STORAGE = {
    "ui8": torch.uint8,
    "i8": torch.int8,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
}


@pytest.mark.parametrize(
    ("name", "simulated"), [*((name, False) for name in STORAGE), ("f8E5M2", True)]
)
def test_storage_types(load, name, simulated, monkeypatch):
    monkeypatch.setattr(gradfuse._devices, "simulating", simulated)
    layer, x = load(STORED.replace("STORAGE", name)), leaf(3, 8)
    w = torch.randint(-100, 100, [8, 4]).to(STORAGE[name]).T
    expected = run_step(lambda x, w: x @ w.float().T, [x, w])
    assert_near(run_step(layer, [x, w]), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(run_step(layer, [x, w]), expected)
        with pytest.raises(gradfuse.Error, match=f"expected tensor<4x8x{name}>, found .*xf32"):
            layer(x, w.float())


def test_a_trace_loads(load):
    layer, (x, router, gate_up, down) = load(gradfuse.trace(moe, *moe_inputs(3))), moe_inputs(20)
    assert torch.equal(layer(x, router, down=down, gate_up=gate_up), moe(x, router, gate_up, down))


def test_copies(load):
    layer = load(LINEAR)
    inputs = torch.randn(3, 8).bfloat16(), torch.randn(4, 8).bfloat16()
    expected = layer(*inputs)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(*inputs), expected)


def test_bad_arguments(load):
    layer = load(LINEAR)
    x, w = torch.randn(3, 8).bfloat16(), torch.randn(4, 8).bfloat16()
    with pytest.raises(
        gradfuse.Error, match="'w': expected tensor<4x8xbf16>, found tensor<4x8xf32"
    ):
        layer(x, w.float())
    with pytest.raises(gradfuse.Error, match=r"'w': .* found torch\.float64"):
        layer(x, w.double())
    with pytest.raises(gradfuse.Error, match=r"'w': .* on cpu, .* on meta"):
        layer(x, w.to("meta"))
    with pytest.raises(gradfuse.Error, match="found them on meta"):
        layer(x.to("meta"), w.to("meta"))
    with pytest.raises(TypeError, match=r"missing .* 'w'"):
        layer(x)
    with pytest.raises(TypeError, match="'w': expected a tensor, found float"):
        layer(x, 1.0)


def test_bad_programs(load):
    with pytest.raises(gradfuse.Error, match=r"layer\.mlir:3:\d+: .*gf\.linaer"):
        load(LINEAR.replace("gf.linear", "gf.linaer"))
    with pytest.raises(gradfuse.Error, match="other"):
        load(LINEAR, entry="other")
    with pytest.raises(FileNotFoundError):
        gradfuse.load("missing.mlir")
    in_place = load("""
        func.func @f(%x: tensor<4xf32>) -> (tensor<4xf32> {gf.overwrites = "x"}) {
          %y = gf.exp %x : tensor<4xf32>
          return %y : tensor<4xf32>
        }""")
    with pytest.raises(gradfuse.Error, match="changes no argument"):
        in_place(torch.ones(4))


@pytest.fixture
def store(tmp_path):
    def store_plan(text, *flags):
        tool = Path(gradfuse.__file__).parents[2] / "bin/gradfuse-compile"
        if not tool.exists():
            pytest.skip("needs a build folder")
        (tmp_path / "stored.mlir").write_text(text)
        command = [tool, "stored.mlir", "--target=cpu", "-o", "stored.plan", *flags]
        subprocess.run(command, cwd=tmp_path, check=True)
        return tmp_path / "stored.plan"

    return store_plan


def test_a_stored_plan_serves_any_of_its_gradients(store):
    inputs = moe_inputs(7)
    layer = gradfuse.load(store(gradfuse.trace(moe, *inputs), "--grad", "--wrt=x,down"))
    x, router, gate_up, down = (each.detach() for each in inputs)
    (found,) = torch.autograd.grad(layer(x, router, gate_up, inputs[3]).sum(), inputs[3])
    assert_near([found], torch.autograd.grad(eager_moe(*inputs).sum(), inputs[3]))
    with pytest.raises(gradfuse.Error, match="'router' requires a gradient, and the plan has none"):
        layer(x, inputs[1], gate_up, down)


def test_a_stored_plan_takes_the_cotangents_that_it_was_made_for(store):
    x, unused = leaf(2, 3), leaf(4)
    source = gradfuse.trace(gradfuse.jit(lambda x, unused: (x * x, x + x)), x, unused)
    both = gradfuse.load(store(source, "--grad", "--wrt=x,unused"))
    with pytest.raises(gradfuse.Error, match=r"'result1' got no cotangent.* --of=result0"):
        both(x, unused)[0].sum().backward()
    first = gradfuse.load(store(source, "--grad", "--wrt=x,unused", "--of=result0"))
    first(x, unused)[0].sum().backward()
    assert torch.equal(x.grad, 2 * x) and unused.grad is None
    with pytest.raises(gradfuse.Error, match="'result1' got a cotangent"):
        first(x, unused)[1].sum().backward()


def test_a_stored_plan_is_explained_counted_and_checked(store):
    layer = gradfuse.load(store(STORED.replace("STORAGE", "f8E5M2"), "--grad", "--wrt=x"))
    x, w = leaf(50, 8), torch.ones(4, 8).to(torch.float8_e5m2).requires_grad_()
    assert "@stored for cpu, with 50 tokens" in (text := layer.explain(x, w=w))
    assert "from stored.mlir:4:8 gf.linear" in text
    with pytest.raises(gradfuse.Error, match="'x': expected rank 2, found 0"):
        layer.explain(x[0, 0], w)
    with FlopCounterMode(display=False) as counter:
        layer(x, w).sum().backward()
    assert counter.get_total_flops() == 2 * 2 * 50 * 4 * 8
    with (
        torch.autograd.set_detect_anomaly(True),
        pytest.raises(gradfuse.Error, match="'x' already"),
    ):
        layer(x * torch.nan, w)


def test_bad_plans(store):
    with pytest.raises(gradfuse.Error, match="compiled already: leave out strict"):
        gradfuse.load(store(LINEAR), strict=True)
    accumulating = gradfuse.load(store(LINEAR, "--grad", "--accumulate=w"))
    with pytest.raises(gradfuse.Error, match="without --accumulate"):
        accumulating(torch.randn(3, 8).bfloat16(), leaf(4, 8, dtype=torch.bfloat16))
    damaged = store(LINEAR)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(gradfuse.Error, match=r"stored\.plan: "):
        gradfuse.load(damaged)
