import inspect
import re

import torch
import torch.nn.functional as F
from layers import leaf

import gradfuse


def mlp(x, up, down):
    hidden = F.linear(x, up)
    active = F.gelu(hidden)
    return F.linear(active, down)


def find_lines(text):
    first = inspect.getsourcelines(mlp)[1]
    return {int(line) - first for line in re.findall(rf"from {re.escape(__file__)}:(\d+)", text)}


def test_a_function_is_explained_by_its_lines_for_the_given_shapes():
    fused, weights = gradfuse.jit(mlp), [leaf(64, 16), leaf(16, 64)]
    for tokens, saved in [(100, "25.00 KiB"), (200, "50.00 KiB")]:
        text = fused.explain(leaf(tokens, 16), *weights)
        assert text.startswith(f"@mlp for cpu, with {tokens} tokens")
        assert f"saved for backward: {saved}" in text
        assert find_lines(text) == {1, 2, 3}
    with torch.no_grad():
        assert "\nbackward:" not in fused.explain(leaf(100, 16), *weights)


def test_nothing_runs():
    calls, state = [], torch.get_rng_state()

    @gradfuse.jit
    def spread(x):
        calls.append(1)
        return F.dropout(x[:, None] * x, 0.5)

    assert "writes 4.00 TiB" in spread.explain(torch.ones(2**20))
    assert not calls
    assert torch.equal(state, torch.get_rng_state())


def test_each_graph_of_a_compiled_model_is_explained():
    def model(x, up, down):
        for _ in range(3):
            x = mlp(x, up, down).lgamma()
        torch._dynamo.graph_break()
        return x.exp()

    gradfuse.backend.report(clear=True)
    torch.compile(model, backend="gradfuse")(leaf(100, 16), leaf(64, 16), leaf(16, 64))
    report = gradfuse.backend.report()
    first, second = (each.explain() for each in report.graphs)
    assert "Program 1 of 1, which runs 3 times" in first
    assert "aten.lgamma" in first
    assert find_lines(first) == {1, 2, 3}
    assert "gf.exp" in second
    assert first in report.explain()
