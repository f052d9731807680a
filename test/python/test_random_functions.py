"""Random functions that mix modes, aliases, hooks and outside state, against eager PyTorch.

GRADFUSE_SEEDS=START:STOP tries other seeds.
"""

import os
import random

import torch
from layers import leaf
from test_meaning import CHANGES, Block, Gate, Reverse, StraightThrough  # noqa: F401
from test_results import Stop  # noqa: F401

import gradfuse

SEEDS = range(*map(int, os.environ.get("GRADFUSE_SEEDS", "0:24").split(":")))


class Lazy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.set_materialize_grads(False)
        return x + y * 2

    @staticmethod
    def backward(ctx, cotangent):
        return (None, None) if cotangent is None else (cotangent * 3, cotangent)


class LazyPair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return second if first is None else first * 2 if second is None else first * 7 + second


# Each makes `new` from the values `a` and `b`, all of shape [rows, 4].
EXPRESSIONS = [
    "{a} * {b}",
    "{a} - {b}.tanh()",
    "{a} / state['temperature']",
    "{a}.sigmoid() * scale",
    "{a} * 2 if block.training else {a} + 1",
    "block({a}.float())",
    "{a}.float() @ weight",
    "{a}.softmax(-1) + {b}.mean(0)",
    "torch.where({a} > 0.123, {a}, {b} * 0.5)",
    "StraightThrough.apply({a})",
    "Reverse.apply({a}, state['temperature']) * 1",
    "Gate.apply({a}.float(), weight[0])[{index}]",
    "{a}",
    "{a}.view_as({a})",
    "{a}.detach()",
    "{a}.data",
    "{a}.clone()",
    "{a}.T.contiguous().T",
    "{a}.sum(0).expand({b}.shape)",
    "Stop.apply({a})",
    "Lazy.apply({a}.float(), {b}.float())",
]
# Each changes `a`, which is mostly a fresh value or an alias of one.
WRITES = [
    "{a} += {b}.tanh()",
    "{a}.mul_(0.5)",
    "{a}[:, 1:3].sub_({b}[:, :2] * 2)",
    "{a}[:, {index}] = {b}[:, 3] * 2",
    "{a}.copy_({b} * 1)",
    "{a}.T[2].zero_()",
]
# Each is mostly refused.
RARITIES = [
    "{a}.requires_grad and {a}.register_hook(lambda g: g * 2)",
    "{a}.detach_()",
    "{a} = LazyPair.apply({a})[{index}]",
]
MODES = [
    "torch.no_grad()",
    "torch.enable_grad()",
    "torch.autocast('cpu', torch.bfloat16)",
    "torch.autocast('cpu', enabled=False)",
]


def draw_source(rng):
    lines, names, depth = ["def function(x, y):", "    v = x * 1"], ["x", "y", "v"], 1
    for step in range(rng.randint(4, 8)):
        if depth > 1 and rng.random() < 0.5:
            depth -= 1
        while depth < 3 and rng.random() < 0.2:
            lines.append("    " * depth + f"with {rng.choice(MODES)}:")
            depth += 1
        a, b, kind = rng.choice(names[2:][-3:]), rng.choice(names), rng.random()
        if kind < 0.04:
            line = rng.choice(RARITIES)
        elif kind < 0.25:
            line = rng.choice(WRITES)
        else:
            names.append(f"v{step}")
            line = f"v{step} = {rng.choice(EXPRESSIONS)}"
        lines.append("    " * depth + line.format(a=a, b=b, index=rng.randrange(2)))
    lines.append(f"    return {names[-1]}, {rng.choice(names[2:])}, {' + '.join(names[2:][-3:])}")
    return "\n".join(lines)


def run(function, inputs, leaves, used, is_autocast):
    """The results, what they are like, and the gradients from those in `used`."""
    with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast, cache_enabled=False):
        results = function(*inputs)
    losses = [(results[at].float() * (at + 1.5)).sin().sum() for at in used]
    losses = [each for each in losses if each.requires_grad]
    wanted = [each for each in [*leaves, *results] if each.requires_grad]
    gradients = [None] * len(wanted)
    if losses:
        gradients = list(torch.autograd.grad(sum(losses), wanted, allow_unused=True))
    kinds = [(each.requires_grad, each.is_contiguous()) for each in results]
    return [each.detach() for each in results], kinds, gradients


def compare(seed):
    """Returns how many of the calls were compared, and not refused by either side."""
    rng, compared = random.Random(seed), 0
    torch.manual_seed(seed)
    source, block = draw_source(rng), Block()
    scope = globals() | {"block": block, "weight": leaf(4, 4, scale=0.5), "state": {}}
    exec(source, scope)
    fused, is_autocast = gradfuse.jit(scope["function"]), rng.random() < 0.25
    # Roundings to bf16 may fall in other places in backward.
    tolerance = 0.1 if is_autocast or "bfloat16" in source else 1e-4
    used, is_strided = rng.sample(range(3), rng.randint(1, 3)), rng.random() < 0.5
    for rows in (3, rng.choice([1, 3, 5])):
        scope["state"]["temperature"], scope["scale"] = rng.uniform(1, 2), rng.choice([2, 3])
        inputs = leaf(rows, 4), leaf(4, rows).T if is_strided else leaf(rows, 4)
        leaves = [*inputs, scope["weight"], *block.parameters()]
        try:
            expected = run(scope["function"], inputs, leaves, used, is_autocast)
        except RuntimeError:
            break
        try:
            found = run(fused, inputs, leaves, used, is_autocast)
        except gradfuse.Error as error:
            print(f"seed {seed} is refused: {error}")
            break
        torch.testing.assert_close(
            found,
            expected,
            rtol=tolerance,
            atol=tolerance,
            msg=lambda text: f"seed {seed}, results {used}, {is_autocast=}:\n{source}\n{text}",
        )
        compared += 1
        CHANGES[rng.choice(list(CHANGES))](block)
    return compared


def test_no_difference_from_eager_but_refusals():
    assert sum(map(compare, SEEDS)) >= len(SEEDS), "most calls are neither refused nor invalid"
