"""What eager would see and a trace would miss is followed, or refused by name."""

import functools
import math
import random
import types

import pytest
import torch
from test_meaning import CHANGES, Block, step_module

import gradfuse


def ones():
    return torch.ones(2, requires_grad=True)


def build(function, backend):
    """Under jit alone, or under the user's torch.compile too."""
    fused = gradfuse.jit(function)
    if backend is None:
        return fused
    torch.compiler.reset()
    return torch.compile(lambda x: fused(x) * 1, fullgraph=True, backend=backend)


each_way = pytest.mark.parametrize("backend", [None, "aot_eager"])


@pytest.mark.parametrize("detach", [lambda y: y.detach_(), torch.detach_])
def test_detaching_in_place_is_refused(detach):
    with pytest.raises(gradfuse.Error, match="detach_"):
        gradfuse.jit(lambda x: detach(x * 1) * x)(ones())


@pytest.mark.parametrize("backend", [None, "eager"])
def test_cotangents_that_may_be_none_are_refused(backend):
    class Two(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return first * 2 if second is None else first * 7 + second

    with pytest.raises(gradfuse.Error, match="set_materialize_grads"):
        build(lambda x: Two.apply(x)[0], backend)(ones())


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("make", [float, torch.tensor])
def test_backward_refuses_once_what_it_reads_has_changed(make, backend):
    settings = types.SimpleNamespace(scales=[make(2.0)])

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * settings.scales[0]

    function, x = build(lambda x: Scale.apply(x), backend), ones()
    function(x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    loss = function(x).sum()
    settings.scales[0] = make(5.0)
    with pytest.raises(gradfuse.Error, match="reads 'settings', which has changed"):
        loss.backward()
    function(x).sum().backward()
    assert x.grad.tolist() == [7, 7]


@pytest.mark.parametrize("changes_output", [False, True])
def test_changing_what_a_function_keeps_is_refused(changes_output):
    class Keep(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x * 2
            ctx.kept = y if changes_output else x
            return y

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * ctx.kept

    def function(x):
        h = x * 1
        y = Keep.apply(h)
        (y if changes_output else h).mul_(5)
        return y

    with pytest.raises(gradfuse.Error, match="keeps for its backward"):
        gradfuse.jit(function)(ones())


def test_a_method_that_is_called_through_its_class_may_be_patched():
    class Helpers:
        @classmethod
        def scale(*args):
            return args[-1] * 2

    function = gradfuse.jit(lambda x: Helpers.scale(x))
    assert function(ones()).tolist() == [2, 2]
    Helpers.scale = classmethod(lambda *args: args[-1] * 3)
    assert function(ones()).tolist() == [3, 3]
    Helpers = type("Others", (), {"scale": classmethod(lambda *args: args[-1] * 4)})
    assert function(ones()).tolist() == [4, 4]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_numpy_scalars_are_numbers(dtype):
    numpy = pytest.importorskip("numpy")
    settings = types.SimpleNamespace(width=None)

    def function(x, scale):
        return x * numpy.sqrt(2 / numpy.pi) * scale / numpy.sqrt(settings.width)

    fused = gradfuse.jit(function)
    x = torch.linspace(-3, 3, 50, dtype=dtype, requires_grad=True)
    for width, scale in ((3.0, 1.1), (7.0, -0.3)):
        settings.width = numpy.float64(width)
        found, expected = (each(x, numpy.float64(scale)) for each in (fused, function))
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))


def test_a_method_of_tensors_may_be_patched(monkeypatch):
    function = gradfuse.jit(lambda x: x.relu())
    assert function(ones()).tolist() == [1, 1]
    monkeypatch.setattr(torch.Tensor, "relu", lambda x: x * 3)
    assert function(ones()).tolist() == [3, 3]


def test_a_lasting_change_of_the_gradient_mode_is_refused():
    def function(x):
        torch.set_grad_enabled(False)
        return x * 2

    with torch.enable_grad(), pytest.raises(gradfuse.Error, match="set_grad_enabled"):
        gradfuse.jit(function)(ones())


@each_way
def test_a_cached_helper_gives_what_it_has_cached(backend):
    scales = [2.0]

    @functools.lru_cache
    def get_scale():
        return scales[0]

    @functools.cache
    def get_noise(width, dtype):
        return torch.rand(width, dtype=dtype)

    def function(x):
        return x * get_scale() + get_noise(x.shape[0], dtype=x.dtype)

    fused = build(function, backend)
    for change in (
        lambda: None,
        lambda: scales.insert(0, 3.0),
        get_scale.cache_clear,
        get_noise.cache_clear,
    ):
        change()
        for x in (torch.ones(2), torch.ones(3)):
            torch.testing.assert_close(fused(x), function(x))


def test_a_cached_method_is_cached_for_each_object():
    class Table:
        def __init__(self, scale):
            self.scale = scale

        @functools.cache  # noqa: B019
        def get_scale(self):
            return self.scale

    fused = gradfuse.jit(lambda x, table: x * table.get_scale())
    for table in (Table(2), Table(3)):
        expected = table.get_scale()
        table.scale = 7
        assert fused(ones(), table).tolist() == [expected] * 2


def test_a_cache_of_tensors_is_refused():
    double = functools.cache(lambda x: x * 2)
    with pytest.raises(gradfuse.Error, match=r"lru_cache.* only constants"):
        gradfuse.jit(lambda x: double(x))(ones())


@each_way
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_backward_sees_autocast_only_if_it_asks_to(is_wrapped, backend):
    def backward(ctx, cotangent):
        return cotangent * (2 if torch.is_autocast_enabled("cpu") else 3)

    class Ask(torch.autograd.Function):
        forward = staticmethod(torch.amp.custom_fwd(lambda ctx, x: x * 1, device_type="cpu"))

    wrapped = torch.amp.custom_bwd(backward, device_type="cpu")
    Ask.backward = staticmethod(wrapped if is_wrapped else backward)
    function, x = build(lambda x: Ask.apply(x), backend), ones()
    with torch.autocast("cpu"):
        loss = function(x).sum()
    loss.backward()
    assert x.grad.tolist() == [2 if is_wrapped else 3] * 2
    if backend is None and not is_wrapped:
        with torch.autocast("cpu"), pytest.raises(gradfuse.Error, match="state of autocast"):
            function(x).sum().backward()


@pytest.mark.parametrize("make", [lambda: {"scale": 2.0}, torch.nn.Module])
def test_backward_refuses_once_an_object_in_its_context_has_changed(make):
    def get_state(settings):
        return settings if isinstance(settings, dict) else settings.__dict__

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, settings):
            ctx.settings = settings
            return x * 1

        @staticmethod
        def backward(ctx, cotangent):
            held = ctx.settings
            return cotangent * (held["scale"] if isinstance(held, dict) else held.scale), None

    function = gradfuse.jit(lambda x, settings: Scale.apply(x, settings))
    for settings in (make(), make()):
        get_state(settings)["scale"] = 2.0
        function(ones(), settings).sum().backward()
        loss = function(ones(), settings).sum()
        get_state(settings)["scale"] = 5.0
        with pytest.raises(gradfuse.Error, match=r"reads 'ctx\.settings', which has changed"):
            loss.backward()


@each_way
@pytest.mark.parametrize("wrap", [lambda zero: [zero], lambda zero: (zero, 1)])
def test_the_sign_of_a_zero_is_followed(wrap, backend):
    fused = build(lambda x: 1 / (x * held[0]), backend)
    for zero, expected in ((0.0, math.inf), (-0.0, -math.inf), (0.0, math.inf)):
        held = wrap(zero)
        assert fused(ones()).tolist() == [expected] * 2


@each_way
def test_a_function_may_read_its_class(backend):
    class Scale(torch.autograd.Function):
        factor = 2.0
        forward = staticmethod(lambda ctx, x: x * Scale.factor)
        backward = staticmethod(lambda ctx, cotangent: cotangent * -Scale.factor)

    function = build(lambda x: Scale.apply(x), backend)
    for Scale.factor in (2.0, 3.0):
        y = function(x := ones())
        y.sum().backward()
        assert y.tolist() == x.grad.neg().tolist() == [Scale.factor] * 2
    loss = function(x).sum()
    Scale.factor = 4.0
    with pytest.raises(gradfuse.Error, match="reads 'Scale', which has changed"):
        loss.backward()


@each_way
def test_a_random_number_is_drawn_at_each_call(backend):
    def function(x):
        return x * random.random() + random.randint(1, 9)

    fused = build(function, backend)
    fused(ones())
    for seed in range(3):
        found, expected = (random.seed(seed) or each(ones()) for each in (fused, function))
        torch.testing.assert_close(found, expected)


def test_a_branch_on_a_random_number_is_refused():
    with pytest.raises(gradfuse.Error, match="Python's random"):
        gradfuse.jit(lambda x: x * 2 if random.random() < 0.5 else x)(ones())


@pytest.mark.parametrize(
    "change", ["forward hook", "pre-hook", "frozen", "patch", "class", "global"]
)
def test_torch_compile_follows_a_change_to_a_module(change, monkeypatch, request):
    block, x = Block(), torch.randn(3, 4)
    fused = build(block, "aot_eager")
    fused(x)
    if change == "class":
        monkeypatch.setattr(torch.nn.Tanh, "forward", lambda _, x: x * 3)
    elif change == "global":
        hook = torch.nn.modules.module.register_module_forward_hook(
            lambda module, _, y: y * 3 if isinstance(module, torch.nn.Tanh) else y
        )
        request.addfinalizer(hook.remove)
    else:
        CHANGES[change](block)
    torch.testing.assert_close(step_module(fused, block, x), step_module(block, block, x))
