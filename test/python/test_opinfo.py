"""PyTorch's own samples give eager's values and gradients, for every op that has rules.

The ops are found from the table of rules, so a new rule is tested without a change here. By default
each gets one of its samples. GRADFUSE_SWEEP=1 runs them all, and two with dynamic sizes.
"""

import os
import random
import re
import warnings
from copy import deepcopy

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

import gradfuse
from gradfuse._aten import find_rule

SWEEPS = bool(os.environ.get("GRADFUSE_SWEEP"))
# Their elements are arbitrary or random, or they are no ops of ATen's on dense tensors.
UNFIT = re.compile(
    r"empty|dropout|linear_cross_entropy|resize|multi_head_attention|sparse|jiterator|^masked\."
)
# What a rule says when it has gone wrong, and not when it declines.
FAULT = re.compile(r"cannot be fused: |and gf gives|ops from here on|'gf\.(?!.*'epsilon')")
TOLERANCE = 2e-5


class RuleFinder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name().removeprefix("aten::").partition(".")[0]
        pure = getattr(torch.ops.aten, name.removesuffix("_"), None)
        try:
            find_rule(getattr(pure, op._overloadname, op))
            self.found.append(True)
        except gradfuse.Error:
            self.found.append(False)
        return op(*args, **(kwargs or {}))


def has_rules(info, sample):
    with RuleFinder() as finder:
        info(sample.input, *sample.args, **sample.kwargs)
    # Eager takes these apart in its own way.
    is_whole = re.search("scaled_dot_product_attention|cross_entropy", info.name)
    return bool(is_whole) or (bool(finder.found) and all(finder.found))


def choose_dtype(info):
    return next((x for x in (torch.float32, torch.bool) if x in info.supported_dtypes("cpu")), None)


def list_samples(info):
    dtype = choose_dtype(info)
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs_func(info, "cpu", dtype, requires_grad=has_gradient)
    if info.name == "tensor_split":  # Dynamo makes no graph of sizes that come from a tensor.
        samples = (each for each in samples if not torch.is_tensor(each.args[0]))
    return (each for each in samples if not each.kwargs.get("dropout_p"))


def is_mapped(info):
    if UNFIT.search(info.name) or not choose_dtype(info):
        return False
    first = next(list_samples(info), None)
    return first is not None and has_rules(info, first)


def list_cases():
    with warnings.catch_warnings(action="ignore"):
        mapped = [each for each in op_db if is_mapped(each)]
    return [
        pytest.param(info, dynamic, id=f"{info.full_name}-{'dynamic' if dynamic else 'static'}")
        for dynamic in ([False, True] if SWEEPS else [False])
        for info in mapped
    ]


def run_samples(call, groups, widens=False):
    """Each sample's results, its inputs afterwards, and its gradients under fixed cotangents."""

    def copy(x):
        copied = x.double() if widens and x.is_floating_point() else x
        return deepcopy(copied.detach()).requires_grad_(x.requires_grad)

    def make_cotangent(x):
        return torch.arange(x.numel()).cos().view(x.shape).to(x.dtype)

    groups = tree_map(copy, groups)
    results = call(*groups)
    if floats := [x for x in tree_leaves(results) if torch.is_tensor(x) and x.requires_grad]:
        torch.autograd.backward(floats, list(map(make_cotangent, floats)))
    return [(x, own, [y.grad for y in own]) for x, own in zip(results, groups, strict=True)]


def split_sample(sample):
    """Its tensors, and a function that puts them back among its other arguments."""
    flat, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [at for at, each in enumerate(flat) if torch.is_tensor(each)]

    def join(tensors):
        given = dict(zip(places, tensors, strict=True))
        return structure.unflatten([given.get(at, each) for at, each in enumerate(flat)])

    return [flat[at] for at in places], join


def assert_same(found, expected, sample):
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        is_float = torch.is_tensor(theirs) and theirs.is_floating_point() and theirs.numel()
        scale = theirs.detach().nan_to_num(0, 0, 0).abs().max().item() if is_float else 0
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=TOLERANCE if is_float else 0,
            atol=TOLERANCE * max(scale, 1) if is_float else 0,
            equal_nan=True,
            msg=lambda message: f"{sample.summary()}\n{message}",
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("info", "dynamic"), list_cases())
def test_samples(info, dynamic):
    samples = [each for each in list_samples(info) if has_rules(info, each)]
    if not SWEEPS or dynamic:
        count = min(2 if SWEEPS else 1, len(samples))
        samples = random.Random(info.full_name).sample(samples, count)
    groups, joins = zip(*map(split_sample, samples), strict=True)

    @torch.compiler.allow_in_graph
    def call_one(at, *tensors):
        args, kwargs = joins[at](tensors)
        result = info.op(*args, **kwargs)
        return tuple(result) if isinstance(result, tuple) else result

    def call(*groups):
        return [call_one(at, *group) for at, group in enumerate(groups)]

    torch._dynamo.reset()
    gradfuse.backend.report(clear=True)
    expected = run_samples(call, groups)
    compiled = torch.compile(call, backend="gradfuse", dynamic=dynamic)
    found = run_samples(compiled, groups)
    for at, sample in enumerate(samples):
        try:
            assert_same(found[at], expected[at], sample)
        except AssertionError:
            # Eager has rounding errors too, such as a norm's gradient that should be 0.
            exact = tree_leaves(run_samples(call, groups, widens=True)[at])
            pairs = zip(exact, tree_leaves(expected[at]), strict=True)
            rounded = [x.to(y.dtype) if torch.is_tensor(y) else x for x, y in pairs]
            assert_same(found[at], rounded, sample)
    report = gradfuse.backend.report()
    assert report.graphs
    assert not [each for each in report.leftovers if FAULT.search(f"{each.op} {each.reason}")]
