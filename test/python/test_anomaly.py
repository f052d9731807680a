"""`torch.autograd.detect_anomaly` names the op that made a NaN."""

import inspect
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from layers import assert_same_step, eager_moe, leaf, moe, moe_inputs
from torch.utils.checkpoint import checkpoint

import gradfuse

pytestmark = pytest.mark.filterwarnings("ignore:Error detected in")


@pytest.fixture(autouse=True)
def _watching():
    with torch.autograd.set_detect_anomaly(True):
        yield


def blames(remark, function, code, deed):
    lines, first = inspect.getsourcelines(function)
    line = first + next(at for at, each in enumerate(lines) if code in each)
    return re.match(rf"{re.escape(__file__)}:{line}:(\d+:)? {deed}", remark)


def get_message(action):
    with pytest.raises(gradfuse.Error) as caught:
        action()
    return str(caught.value).splitlines()


def norm(x, w):
    hidden = F.linear(x, w)
    squares = (hidden * hidden).sum(-1)
    return squares.sqrt().sum()


fused_norm = gradfuse.jit(norm)


def norm_inputs(tokens=4, width=8):
    x = torch.randn(tokens, width)
    x[2] = 0
    return x, leaf(width, width)


@pytest.mark.parametrize("simulated", [False, True])
def test_a_root_of_zero_is_named_in_backward(simulated, monkeypatch):
    monkeypatch.setattr(gradfuse._devices, "simulating", simulated)
    _, cause, code, effect, _, reached = get_message(fused_norm(*norm_inputs()).backward)
    assert blames(cause, norm, "sqrt", "gf.sqrt, in backward, made inf from finite")
    assert re.search(r"div\(\S+, 0\) = inf, at element \[2\] of tensor<4xf32>", cause)
    assert code.strip() == "return squares.sqrt().sum()"
    assert blames(effect, norm, "hidden * hidden", "gf.mul, in backward, made NaN")
    assert reached.startswith("so 'grad.w' holds NaN")


def test_a_large_call_in_a_checkpoint():
    """Its ops are compiled one by one, and it is a chain of nodes."""
    loss = checkpoint(fused_norm, *norm_inputs(700, 512), use_reentrant=False)
    assert loss.grad_fn.cut
    cause = get_message(loss.backward)[1]
    assert blames(cause, norm, "sqrt", "gf.sqrt") and "[2] of tensor<700xf32>" in cause


def test_the_mode_may_cover_a_checkpoint_s_backward_alone():
    with torch.autograd.set_detect_anomaly(False):
        loss = checkpoint(fused_norm, *norm_inputs(), use_reentrant=False)
    with pytest.warns(UserWarning), pytest.raises(RuntimeError, match="returned nan values"):
        loss.backward()


def test_an_overflow_is_named_under_torch_compile_and_a_mask_is_not():
    def attend(q, k, mask):
        scores = (q @ k.T).half()
        return (scores.float() + mask).softmax(-1)

    function = torch.compile(attend, backend="gradfuse")
    q, k, mask = leaf(5, 4), torch.ones(5, 4), torch.full([5, 5], -torch.inf).triu(1)
    function(q, k, mask).square().sum().backward()
    q.data[3] = 20_000
    cause = get_message(lambda: function(q, k, mask))[1]
    assert blames(cause, attend, "half", "gf.cast, in forward, made inf")
    assert "(80000) = inf, at element [3, " in cause


def test_an_input_that_is_bad_already():
    x, w = norm_inputs()
    x = x.T.contiguous().T
    x[1, 5] = torch.nan
    assert get_message(lambda: fused_norm(x, w))[1].startswith(
        "input 'x' already holds NaN, at element [1, 5]"
    )


def test_an_input_that_backward_does_not_read_may_change():
    def shifted(x, shift, w):
        return (F.linear(x, w) + shift).sqrt().sum()

    x, shift = torch.zeros(3, 4), torch.zeros(3, 4)
    loss = gradfuse.jit(shifted)(x, shift, leaf(4, 4))
    shift.fill_(5)
    assert "gf.sqrt, in backward, made inf" in get_message(loss.backward)[1]


def test_a_sound_step_passes_and_no_check_runs_with_the_mode_off(monkeypatch):
    assert_same_step(moe, eager_moe, moe_inputs())
    monkeypatch.setattr(gradfuse._anomaly, "_check", None)
    for mode in (False, True):
        with torch.autograd.set_detect_anomaly(mode, check_nan=False):
            x, w = norm_inputs()
            loss = fused_norm(x, w)
            assert loss.grad_fn.evidence is None
            loss.backward()
            assert w.grad.isnan().all()


def test_a_nan_of_the_fused_run_alone_is_ours(monkeypatch):
    call = gradfuse._step.CompiledStep._call

    def spoil(*arguments):
        made = call(*arguments)
        made[0].fill_(torch.nan)
        return made

    monkeypatch.setattr(gradfuse._step.CompiledStep, "_call", spoil)
    _, verdict, advice = get_message(lambda: fused_norm(*norm_inputs()))
    assert "The fault is gradfuse's" in verdict and "GRADFUSE_NAN_CASES=" in advice


def test_a_saved_case_runs_again(monkeypatch, tmp_path):
    tools = Path(gradfuse.__file__).parents[2] / "bin"
    if not tools.exists():
        pytest.skip("needs a build folder")
    monkeypatch.setenv("GRADFUSE_NAN_CASES", str(tmp_path / "my $cases"))
    message = get_message(fused_norm(*norm_inputs()).backward)
    tool, *arguments = shlex.split(message[-1].partition("To run it: ")[2])
    done = subprocess.run([tools / tool, *arguments], capture_output=True, text=True)
    assert done.returncode == 1 and message[1] in done.stderr

    monkeypatch.setenv("GRADFUSE_NAN_CASES", arguments[0])
    again = get_message(fused_norm(*norm_inputs()).backward)
    assert again[1] == message[1] and "could not be saved" in again[-1]
