#!/usr/bin/env python3
"""Times each head of gradfuse.losses, with its backward, beside its source in eager PyTorch."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import heap
import torch

from gradfuse import losses

SEQUENCES, CANDIDATES = 8, 32


def make_calls(tokens: int, width: int, classes: int) -> dict[str, Callable[[], Any]]:
    shape = SEQUENCES, tokens // SEQUENCES

    def make_head() -> list[torch.Tensor]:
        return [torch.randn(*shape, width), torch.randn(classes, width) * width**-0.5]

    head, teacher = [each.requires_grad_() for each in make_head()], make_head()
    labels, advantages = torch.randint(classes, shape), torch.randn(SEQUENCES)
    with torch.no_grad():
        old, reference = losses.token_logprobs(*head, labels) + 0.1 * torch.randn(2, *shape)
    top = torch.randint(classes, (*shape, CANDIDATES)), torch.randn(*shape, CANDIDATES)

    def step(compute_loss: Callable[[], torch.Tensor]) -> list[torch.Tensor]:
        loss = compute_loss()
        return [loss.detach(), *torch.autograd.grad(loss, head)]

    heads = {
        "token_logprobs": lambda: torch.add(
            *losses.token_logprobs(*head, labels, 0.7, True)
        ).mean(),
        "dpo": lambda: losses.dpo(*head, labels, reference.sum(1))[0],
        "grpo": lambda: losses.grpo(*head, labels, advantages, old, reference, beta=0.04),
        "distill": lambda: losses.distill(*head, *teacher, labels),
        "distill_top_k": lambda: losses.distill_top_k(*head, *top, labels),
    }
    return {name: partial(step, each) for name, each in heads.items()}


def measure(step: Callable[[], Any], stance: str) -> tuple[float, int, Any]:
    """Its seconds, how far it raises the resident memory, and its results."""
    results = []
    with torch.compiler.set_stance(stance):
        start = time.perf_counter()
        growth = heap.peak_growth(lambda: results.extend(step()))
    return time.perf_counter() - start, growth, results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", help="by default, all")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--width", type=int, default=576)
    parser.add_argument("--classes", type=int, default=49152)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1 or options.tokens < SEQUENCES or options.tokens % SEQUENCES:
        parser.error(f"expected at least one round, and tokens in multiples of {SEQUENCES}")
    torch.manual_seed(0)
    calls = make_calls(options.tokens, options.width, options.classes)
    if unknown := set(options.heads) - calls.keys():
        parser.error(f"expected heads among {', '.join(calls)}, found {', '.join(unknown)}")

    print("| Head | Our seconds | Eager's | Ratio | Our peak MB | Eager's | Ratio |")
    for name in options.heads or calls:
        # The first call compiles, and its workspace may stay in the heap, so its peak counts too.
        peaks, times = [[measure(calls[name], "default")[1]], []], []
        for _ in range(options.rounds):
            pair = [measure(calls[name], stance) for stance in ("default", "force_eager")]
            for ours, theirs in zip(pair[0][2], pair[1][2], strict=True):
                torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max())
            times.append([each[0] for each in pair])
            for known, each in zip(peaks, pair, strict=True):
                known.append(each[1])
        seconds = [statistics.median(each) for each in zip(*times, strict=True)]
        ratio = statistics.median(ours / theirs for ours, theirs in times)
        ours, theirs = (max(each) / 1e6 for each in peaks)
        print(
            f"| `{name}` | {seconds[0]:.1f} | {seconds[1]:.1f} | {ratio:.2f} "
            f"| {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
