"""Times the search for a NaN in a transformer's step, beside that step in eager PyTorch.

One token's features are zeros where the loss takes their norm, so the NaN arises in backward,
after the whole forward, and reaches every weight.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import gradfuse

HEAD_WIDTH = 64


def model(x: Tensor, mask: Tensor, *weights: Tensor) -> Tensor:
    width = x.shape[-1]
    for qkv, out, up, down in zip(*[iter(weights)] * 4, strict=True):
        heads = F.linear(F.rms_norm(x, [width]), qkv).unflatten(-1, [3, -1, HEAD_WIDTH])
        y = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + F.linear(y.transpose(1, 2).flatten(2), out)
        x = x + F.linear(F.gelu(F.linear(F.rms_norm(x, [width]), up)), down)
    return (x * mask).square().sum(-1).sqrt().mean()


def measure(name: str, step: Callable[[], object]) -> None:
    start = time.process_time()
    step()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{name}: {time.process_time() - start:.1f} processor seconds, {peak:.0f} MiB so far")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in ("layers", 8), ("width", 512), ("tokens", 1024):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Error detected in")
    torch.manual_seed(0)
    width = options.width
    shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    weights = [torch.nn.Parameter(torch.randn(x) / x[1] ** 0.5) for x in shapes * options.layers]
    mask = torch.ones(1, options.tokens, 1)
    mask[0, -1] = 0
    inputs = torch.randn(1, options.tokens, width), mask, *weights
    fused = gradfuse.jit(model)

    def search() -> None:
        try:
            with torch.autograd.set_detect_anomaly(True):
                torch.autograd.grad(fused(*inputs), weights)
        except gradfuse.Error as error:
            print(error)

    measure("fused, compiling", lambda: torch.autograd.grad(fused(*inputs), weights))
    measure("eager", lambda: torch.autograd.grad(model(*inputs), weights))
    measure("search", search)
    measure("search again", search)


if __name__ == "__main__":
    main()
