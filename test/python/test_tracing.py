import itertools
import math
import pickle
import re

import pytest
import torch
import torch.nn.functional as F
from layers import ROOT, assert_near, assert_same_step, leaf, moe

import gradfuse
from gradfuse import ops
from gradfuse._types import DTYPES

# One use of each op, from the dialect's own reference.
EXAMPLES = {
    match["op"]: match
    for match in re.finditer(
        r"^%.* = gf\.(?P<op>\w+) (?P<body>.*) : (?:\((?P<operands>.*)\) -> )?(?P<results>.*)$",
        (ROOT / "docs/ops.md").read_text(),
        re.MULTILINE,
    )
}


def parse_types(text):
    return [
        (tuple(None if size == "?" else int(size) for size in sizes.split("x")[:-1]), DTYPES[type])
        for sizes, type in re.findall(r"tensor<((?:[?\d]+x)*)(\w+)[,>]", text)
    ]


def parse_attributes(body):
    attributes = {}
    for name, value in re.findall(r"(?<![%\w])([a-z_]+)(\(.*?\)|\[.*?\]|<.*?>|)", body):
        attributes[name] = value[1:-1] if value.startswith("<") else eval(value or "True")
    return attributes


def trace_types(function, *args):
    return parse_types(re.search(r"\n  return .*", gradfuse.trace(function, *args))[0])


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"constant"}))
def test_each_op_infers_the_types_of_its_example(name):
    example = EXAMPLES[name]
    expected = parse_types(example["results"])
    operands = parse_types(example["operands"] or example["results"] * example["body"].count("%"))
    options = parse_attributes(example["body"])
    if name in ("reshape", "broadcast"):
        options["shape"] = expected[0][0]
    if name in ("cast", "linear", "matmul"):
        options["dtype"] = expected[0][1]

    op = getattr(ops, name)

    def apply(a, b=None, c=None, d=None):
        values = [a, b, c, d][: len(operands)]
        return op(*([values] if name == "concat" else values), **options)

    dynamic = {
        arg: [axis for axis, size in enumerate(shape) if size is None]
        for arg, (shape, _) in zip("abcd", operands, strict=False)
    }
    # Slots are twice as many as tokens.
    rows = {"moe_gather": [3, 6, 3], "moe_combine": [6, 3, 6, 3]}.get(name, [3] * 4)
    tensors = [
        torch.zeros([size or count for size in shape], dtype=type)
        for (shape, type), count in zip(operands, rows, strict=False)
    ]
    assert trace_types(gradfuse.jit(dynamic=dynamic)(apply), *tensors) == expected


def test_operators_and_activations_match_pytorch():
    def formula(x, w, count):
        a, b = (x @ w).chunk(2, dim=-1)
        c = 2 / (1 + a**2) - abs(b) * -a + F.gelu(b, approximate="tanh").clamp(max=0.5)
        d = c.reshape(x.shape[0], 2, -1)[..., 1::2] * (a[:, -1, None, None] >= 0)
        return torch.sigmoid(3 - d.reshape(-1, 2)) * (count / 2)

    inputs = [leaf(5, 6), leaf(6, 16), torch.tensor([3, 5])]
    assert_same_step(gradfuse.jit(formula), formula, inputs)


@pytest.mark.parametrize("factor", [1.702, torch.tensor(1.702)])
def test_a_scalar_is_not_rounded_to_16_bits(factor):
    x = torch.linspace(1, 2, 128).bfloat16()
    assert torch.equal(gradfuse.jit(lambda x, by: x * by)(x, factor), x * 1.702)


def test_types_are_promoted_as_in_pytorch():
    types = torch.int32, torch.int64, torch.bfloat16, torch.float16, torch.float32
    tensors = [torch.ones(shape, dtype=dtype) for dtype in types for shape in ([], [2])]

    def multiply_all(multiply):
        pairs = itertools.product(tensors, [*tensors, 2, 0.5])
        return [multiply(a, b) for a, b in pairs]

    found = trace_types(gradfuse.jit(lambda: multiply_all(ops.mul)))
    assert [dtype for _, dtype in found] == [each.dtype for each in multiply_all(torch.mul)]


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda a, b: ops.rms_norm(a, b[0], 1e-6), lambda a, b: F.rms_norm(a, [3], b[0], 1e-6)),
        (lambda a, b: ops.concat([a, b], 1), lambda a, b: torch.cat([a, b], 1)),
        (ops.mse, F.mse_loss),
        (ops.linear, F.linear),
        (lambda a, b: F.linear(a, a, b[0, :2]),) * 2,
    ],
)
def test_mixed_floats_are_promoted_or_refused_as_in_pytorch(ours, theirs):
    inputs = torch.rand(2, 3).bfloat16(), torch.rand(2, 3)
    try:
        expected = theirs(*inputs)
    except RuntimeError:
        with pytest.raises(gradfuse.Error):
            gradfuse.jit(ours)(*inputs)
    else:
        torch.testing.assert_close(gradfuse.jit(ours)(*inputs), expected)


def test_masks_combine():
    def masks(x):
        return (x > 0) & (x < 1), (x < 0) | (x > 1), ~(x > 0)

    x = torch.tensor([-1, 0.5, 2])
    assert torch.equal(torch.stack(gradfuse.jit(masks)(x)), torch.stack(masks(x)))


def test_a_negative_axis_counts_from_the_last():
    @gradfuse.jit
    def found(x):
        return ops.sum(ops.transpose(ops.concat([x, x * x], -1), [0, -1, -2]), -1)

    assert_same_step(found, lambda x: torch.cat([x, x * x], -1).mT.sum(-1), [leaf(2, 3, 4)])


def test_constants():
    @gradfuse.jit
    def mask(x):
        return ops.select(ops.constant([True, False], torch.bool), x, -math.inf)

    assert mask(torch.ones(1, 2, dtype=torch.float16)).tolist() == [[1, -math.inf]]


def test_a_function_that_reads_no_tensor():
    assert gradfuse.jit(lambda x: ops.constant([1, 2]) * 2)(torch.ones(1)).tolist() == [2, 4]


def test_arguments_that_go_with_the_tokens_are_dynamic_too(compilations):
    @gradfuse.jit
    def loss(bias, x, scale, labels, *, smoothing=0.25):
        return ops.cross_entropy(x * scale + bias, labels, label_smoothing=smoothing)

    def expected(bias, x, scale, labels):
        return F.cross_entropy(x * scale + bias, labels, label_smoothing=0.25)

    for tokens in (6, 11):  # 6 is also the length of `scale`.
        bias = torch.nn.Parameter(torch.randn(6))
        inputs = [bias, leaf(tokens, 6), leaf(6), torch.randint(6, [tokens])]
        assert_same_step(loss, expected, inputs)
    assert len(compilations) == 1


def test_an_earlier_guess_does_not_rule_out_broadcasting():
    add, x = gradfuse.jit(lambda a, b: a + b), torch.randn(5, 8)
    assert torch.equal(add(x, x), x + x)
    assert torch.equal(add(x, x[:1]), x + x[:1])


def test_compiling_again_and_again_is_reported(monkeypatch):
    monkeypatch.setattr(gradfuse._jit, "_SUSPICIOUS_TRACE_COUNT", 2)
    scale, x = gradfuse.jit(lambda x, by: x * by), torch.ones(1)
    scale(x, 2.0)
    with pytest.warns(UserWarning, match="traced 2 times") as caught:
        scale(x, 3.0)
    assert caught[0].filename == __file__


def flip(x):
    return x.T


def test_pickling():
    assert pickle.loads(pickle.dumps(moe)) is moe
    twin, x = pickle.loads(pickle.dumps(gradfuse.jit(dynamic=[])(flip))), torch.randn(2, 3)
    assert torch.equal(twin(x), x.T)


def test_an_axis_that_cannot_be_dynamic_is_compiled_for_each_size():
    def add_rows(x):
        return sum(x.unbind())

    fused = gradfuse.jit(add_rows)
    for rows in (4, 5):
        assert_same_step(fused, add_rows, [leaf(rows, 3)])
    with pytest.raises(gradfuse.Error, match=r"first axis of 'x' cannot vary.*dynamic=\["):
        gradfuse.jit(add_rows, dynamic=["x"])(leaf(4, 3))


@pytest.mark.parametrize(("dynamic", "count"), [({"x": [0, -2]}, 1), (None, 2), (["x"], 3)])
def test_any_axis_can_be_dynamic(dynamic, count, compilations):
    def gram(x):
        return (x @ x.mT).tril()[:, 1:].flatten(0, 1).cumsum(-1)

    fused = gradfuse.jit(gram, dynamic=dynamic)
    for shape in [(3, 5), (4, 6), (5, 9), (6, 9)]:
        assert_same_step(fused, gram, [leaf(*shape, 8)])
    assert len(compilations) == count


def test_an_empty_result_keeps_its_other_sizes():
    assert gradfuse.jit(lambda x: x.repeat(0, 2))(torch.ones(3)).shape == (0, 6)


def test_a_dynamic_size_is_a_number(compilations):
    def centre(x):
        return x - x.sum(0) / x.shape[0]

    fused = gradfuse.jit(centre)
    for rows in (4, 7):
        assert_same_step(fused, centre, [leaf(rows, 3)])
    assert len(compilations) == 1


def test_a_refused_op_points_at_its_line():
    @gradfuse.jit
    def layer(x, w):
        return ops.linear(x, w)

    message = r"test_tracing\.py:\d+: .*axis 1 of 'w' to be 8 .* found 7\n +return ops\.linear"
    with pytest.raises(gradfuse.Error, match=message):
        layer(torch.ones(2, 8), torch.ones(3, 7))


def test_an_op_of_pytorch_is_refused_at_its_line():
    @gradfuse.jit
    def layer(x):
        return x.lgamma() + 1

    with pytest.raises(gradfuse.Error, match=r"\.py:\d+: .*aten\.lgamma.*\n +return x\.lgamma"):
        layer(torch.ones(2, 8))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "Data-dependent branching"),
        (lambda x: x * x.sum().item(), "keep it a tensor"),
        (lambda x: F.relu(x, inplace=True), "relu_.* changes 'x' in place"),
        (lambda x: x + torch.rand_like(x), "rand_like"),
        (lambda x: ops.top_k(x, 9), "'k' from 1 to 8"),
        (lambda x: ops.rms_norm(x, ops.sum(x, [0]), -1.0), "'epsilon' of 0 or more"),
        (lambda x: ops.exp(x > 0), "f32, bf16 or f16"),
        (lambda x: ops.linear(x, ops.constant([[1] * 8]), dtype=torch.float16), "f32 elements"),
        (lambda x: ops.mse(x, x, reduction="all"), "one of mean, sum, none"),
        (lambda x: ops.concat([], 0), "at least one input"),
        (lambda x: ops.reshape(x, [-2, 4]), "sizes of 0 or more"),
        (lambda x: x.to(torch.float64), "found torch.float64"),
        (lambda x: x.int() & 3, "expected masks"),
        (lambda x: ops.sum(x, -3), "found -3"),
        (lambda x: ops.exp(None), "expected a tensor, found None"),
        (lambda self: self, "is a method"),
    ],
)
def test_refusals(function, message):
    with pytest.raises((gradfuse.Error, TypeError), match=message):
        gradfuse.jit(function)(torch.ones(2, 8))


def test_ops_need_a_trace():
    with pytest.raises(gradfuse.Error, match="only inside"):
        ops.exp(torch.ones(2))


def test_the_fused_head():
    def fused(x, weight, bias):
        return gradfuse.linear_cross_entropy(
            x, weight, labels, bias=bias, softcap=3.0, label_smoothing=0.1
        )

    def eager(x, weight, bias):
        logits = 3 * torch.tanh(F.linear(x, weight, bias) / 3)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)

    labels = torch.tensor([[0, -100, 49], [7, 7, 3]])
    x, weight, bias = leaf(2, 3, 16), leaf(50, 16), leaf(50)
    assert_same_step(fused, eager, [x, weight, bias])
    with torch.no_grad():
        each = gradfuse.linear_cross_entropy(x, weight, labels, reduction="none")
        assert_near([each], [F.cross_entropy(F.linear(x, weight).mT, labels, reduction="none")])
    labels[1, 1] = 50
    with pytest.raises(gradfuse.Error, match=r"'labels'.* found 50"):
        fused(x, weight, bias)


def test_with_dynamo_off_a_function_runs_as_it_is():
    with torch.compiler.set_stance("force_eager"):
        assert gradfuse.jit(lambda x: x * 2)(torch.ones(1)).item() == 2
