#!/usr/bin/env python3
"""Times a trained model's training step on the CPU, with and without gradfuse.transformers.apply.

It also times the overhead of one call. The default model is a download of 2.7 GB, and its step in
f32 needs 15 GB of memory.
"""

import argparse
import copy
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import heap
import torch
import transformers

import gradfuse
import gradfuse.transformers
from gradfuse import Value, ops

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# Relative, of the loss and of the gradients' norm. A token whose router scores nearly tie may go to
# another expert.
TOLERANCES = {"f32": (1e-4, 1e-2), "bf16": (1e-2, 1e-1)}


@gradfuse.jit
def experts(x: Value, choices: Value, gates: Value, gate_up: Value, down: Value) -> Value:
    offsets, slots, inverse = ops.moe_plan(choices, gate_up.shape[0])
    hidden = ops.grouped_gemm(ops.moe_gather(x, slots, inverse), gate_up, offsets)
    rows = ops.grouped_gemm(ops.silu_mul(hidden), down, offsets)
    return ops.moe_combine(rows, gates, slots, inverse)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Empty(torch.autograd.Function):
    """What any op that is written in Python costs: it only allocates its outputs."""

    @staticmethod
    def forward(ctx: Any, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*inputs)
        return torch.empty_like(inputs[0])

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return tuple(torch.empty_like(x) if x.requires_grad else None for x in ctx.saved_tensors)


def print_overhead() -> None:
    """With one token and tiny weights, a call is all overhead."""
    shapes = (1, 16), (1, 2), (4, 32, 16), (4, 16, 16)
    x, gates, *weights = leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    inputs = x, torch.tensor([[0, 3]]), gates, *weights
    forwards = [partial(op, *inputs) for op in (experts, Empty.apply)]
    backwards = [
        partial(torch.autograd.grad, forward(), leaves, x.detach(), retain_graph=True)
        for forward in forwards
    ]
    print(f"{'One call, kernels included, in µs':34}{'ours':>8}{'an empty op':>13}")
    for name, calls in ("forward", forwards), ("backward, by autograd.grad", backwards):
        turns = [[seconds(call) for call in calls] for _ in range(5001)]
        ours, empty = (1e6 * statistics.median(each) for each in zip(*turns, strict=True))
        print(f"  {name:32}{ours:8.0f}{empty:13.0f}")


class Contender:
    def __init__(self, model: Any, ids: torch.Tensor) -> None:
        self.model, self.ids = model, ids
        # It does an update's work and moves nothing, so that every step has the same loss.
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0)
        self.times: list[float] = []
        self.loss = self.gradient_norm = math.nan
        self.peak = 0

    def differentiate(self) -> None:
        loss = self.model(self.ids, labels=self.ids).loss
        loss.backward()
        self.loss = loss.item()

    def step(self) -> None:
        elapsed = seconds(self.differentiate)
        if not self.times:
            norms = (each.grad.norm(dtype=torch.float32) for each in self.model.parameters())
            self.gradient_norm = math.hypot(*norms)
        self.times.append(elapsed + seconds(self.optimizer.step) + seconds(self.optimizer.zero_grad))

    def start(self) -> None:
        """Takes the first two steps, and notes the process's peak resident memory in them."""
        heap.peak_growth(self.step, self.step)
        self.peak = heap.resident_bytes("VmHWM")


def load(options: argparse.Namespace) -> tuple[Any, torch.Tensor]:
    """The model, and the start of Python's language reference as one sequence."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    changes = {"num_hidden_layers": options.layers} if options.layers else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=DTYPES[options.dtype], **changes
    )
    text = "\n".join(topics.values())[: 20 * options.tokens]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    return model.train(), tokenizer(text, return_tensors="pt").input_ids[:, : options.tokens]


def print_steps(options: argparse.Namespace) -> None:
    model, ids = load(options)
    # The two share their weights, so that both fit and can take turns.
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    stock, ours = Contender(model, ids), Contender(gradfuse.transformers.apply(twin), ids)
    stock.start()
    ours.start()
    for _ in range(options.rounds - 1):
        stock.step()
        ours.step()

    print(f"{options.model}, {options.dtype}, {ids.numel()} tokens")
    print(gradfuse.transformers.report(twin))
    print(f"{'Forward, backward and SGD':28}{'seconds':>9}{'peak GB':>9}{'loss':>10}{'|grad|':>10}")
    for name, each in ("transformers", stock), ("with apply", ours):
        print(
            f"  {name:26}{statistics.median(each.times[1:]):9.2f}{each.peak / 1e9:9.2f}"
            f"{each.loss:10.5f}{each.gradient_norm:10.4f}"
        )
    speeds = [theirs / mine for theirs, mine in zip(stock.times[1:], ours.times[1:], strict=True)]
    floor = 2 * sum(each.nbytes for each in model.parameters())
    print(f"Speed: {statistics.median(speeds):.2f}x ({min(speeds):.2f} to {max(speeds):.2f})")
    print(f"Peak memory: {ours.peak / stock.peak:.2f}x. Weights and gradients: {floor / 1e9:.2f} GB")
    cold = ours.times[0] - statistics.median(ours.times[1:])
    print(f"Tracing and compiling, from an empty cache: {cold:.0f} s more in the first step")

    pairs = (ours.loss, stock.loss), (ours.gradient_norm, stock.gradient_norm)
    for pair, tolerance in zip(pairs, TOLERANCES[options.dtype], strict=True):
        if not math.isclose(*pair, rel_tol=tolerance):
            sys.exit("the loss or the gradients differ from those of transformers")


def main() -> None:
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--layers", type=int, help="keep only so many of its layers")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16" if has_bf16 else "f32")
    parser.add_argument("--rounds", type=int, default=3, help="timed steps of each contender")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep-pages", action="store_true", help="have malloc keep freed memory")
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.tokens - 1) < 1:
        parser.error("--rounds and --threads must be at least 1, and --tokens at least 2")

    if options.keep_pages:
        heap.keep_pages()
    torch.set_num_threads(options.threads)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{versions}, {options.threads} threads, {options.rounds} rounds", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRADFUSE_CACHE_DIR"] = cache
        print_steps(options)
        print_overhead()


if __name__ == "__main__":
    main()
