"""The rules for PyTorch's ops give eager's values, types and gradients, at ties and zeros too."""

import pytest
import torch
import torch.nn.functional as F
from layers import run_step

import gradfuse


def write_slices(x, y):
    z = x * 1
    z[:, 1:3] = y[:, :2]
    z[:, -1].fill_(2)
    z[:, 4:4] = 7
    z.view(-1, 2, 3)[:, 1] *= y[:, 3:]
    return z


FUNCTIONS = {
    "scaled sums": lambda x, y: x.add(y, alpha=0.3) - torch.rsub(x, y, alpha=2) + (1 - x),
    "extremes": lambda x, y: x.maximum(y) + x.minimum(y) * x.amax(1, keepdim=True) + x.max(),
    "kinks": lambda x, y: x.abs() + y.relu() + x.clamp_max(1) + y.clamp_min(0).clamp(-1, 1),
    "powers": lambda x, y: x**3 + (y.square() + 1) ** 0.5 + (x * x + 1) ** -0.5 + 2 / y.exp(),
    "functions": lambda x, y: x.erf() * F.silu(y) + F.gelu(x).log1p() + y.sigmoid().log(),
    "integers": lambda x, y: x * (-x.int()).clamp(-1, 1) + y.long() / 2 + x.int() ** 2,
    "integers as masks": lambda x, y: (
        x * (y.int().bool() // 2 + y.int().bool()[0].argsort(stable=True))
    ),
    "integer functions": lambda x, y: x * y.long().exp(),
    "masks": lambda x, y: x.masked_fill((x == y) | ~(y < 1), 0.3) * x.ne(0).logical_and(y >= 0),
    "choices": lambda x, y: torch.where(x > y, x, 0.5) + torch.where(x <= 0, 1.0, y.float()),
    "constants": lambda x, y: x * torch.full_like(x, 3) + x.new_ones(6) + torch.zeros(len(x), 1),
    "more constants": lambda x, y: x * torch.full([6], 2) + torch.ones_like(y, dtype=torch.int32),
    "views": lambda x, y: x.unsqueeze(1).expand(-1, 3, -1).permute(0, 2, 1).flatten(1) * 2,
    "squeezes": lambda x, y: x[:, None, :1].squeeze(1).squeeze(-1) * y[:, -2],
    "parts": lambda x, y: torch.cat([*x.split(4, 1), *y.split([1, 5], -1)][::-1], 1),
    "rows": lambda x, y: sum(x.unbind(1)[::2]) * y[-1, 0] + y[1:, ::4].sum(),
    "writes": write_slices,
    "means": lambda x, y: x.mean(0) * y.sum((0, 1)) + x.mean(-1, True) + x.sum(dtype=torch.float32),
    "softmaxes": lambda x, y: x.view(-1, 2, 3).softmax(1).flatten(1) * y.log_softmax(-1),
    "many products": lambda x, y: sum(x @ (y + at).T for at in range(7)),
    "products": lambda x, y: F.linear(x.view(-1, 2, 3), y[:, :3], y[:, 4]).sum(1) + x @ y.T,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_rule(name):
    function = FUNCTIONS[name]
    fused = gradfuse.jit(function)
    for rows, dtype, tolerance in [(4, torch.float32, 1e-5), (1, torch.bfloat16, 0.05)]:
        x, y = torch.randint(-2, 3, (2, rows, 6)).to(dtype).unbind()
        inputs = x.clone().requires_grad_(), y.clone().requires_grad_("integer" not in name)
        inputs[1].requires_grad &= name not in ("masks", "constants", "more constants", "views")
        found, expected = run_step(fused, inputs), run_step(function, inputs)
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_a_mean_of_nothing_is_nan():
    assert gradfuse.jit(lambda x: x.mean(0))(torch.ones(0, 2)).isnan().all()
