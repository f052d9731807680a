#!/usr/bin/env python3
"""Times a trained model's training step on the CPU, with and without gradfuse.transformers.

Each contender has a process of its own, so that its peak memory includes loading. The default model
is a download of 2.7 GB, and its step in f32 needs 17 GB of memory. The overhead of one call is
timed too.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import heap
import peft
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
# Of the first loss, between packed experts and floats.
NF4_TOLERANCE = 0.2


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


class Outcome(NamedTuple):
    # Of each step. The first one traces and compiles.
    times: list[float]
    losses: list[float]
    gradient_norm: float
    peak_bytes: int


def load(options: argparse.Namespace, is_ours: bool) -> tuple[Any, Any]:
    """The model and its optimizer."""
    changes = {"num_hidden_layers": options.layers} if options.layers else {}
    if options.lora and is_ours:
        changes["quantization_config"] = gradfuse.transformers.ExpertsQuantization("nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=DTYPES[options.dtype], **changes
    )
    if options.lora:
        torch.manual_seed(0)
        weights = ["experts.gate_up_proj", "experts.down_proj"]
        config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=[], target_parameters=weights)
        model = peft.get_peft_model(model, config)
        optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=2e-4)
    else:  # It does an update's work and moves nothing, so that every step has the same loss.
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
    return (gradfuse.transformers.apply(model) if is_ours else model).train(), optimizer


def read_text(options: argparse.Namespace) -> torch.Tensor:
    """The start of Python's language reference, as one sequence."""
    text = "\n".join(topics.values())[: 20 * options.tokens]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    return tokenizer(text, return_tensors="pt").input_ids[:, : options.tokens]


def train(options: argparse.Namespace, is_ours: bool) -> Outcome:
    def differentiate() -> None:
        loss = model(ids, labels=ids).loss
        loss.backward()
        losses.append(loss.item())

    if options.keep_pages:
        heap.keep_pages()
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    ids, (model, optimizer) = read_text(options), load(options, is_ours)
    losses: list[float] = []
    times = [seconds(differentiate)]
    norm = math.hypot(*(x.grad.norm().item() for x in model.parameters() if x.requires_grad))
    times[0] += seconds(optimizer.step) + seconds(optimizer.zero_grad)
    for _ in range(options.rounds):
        times.append(sum(map(seconds, (differentiate, optimizer.step, optimizer.zero_grad))))
    if is_ours:
        print(gradfuse.transformers.report(model), flush=True)
    return Outcome(times, losses, norm, heap.resident_bytes("VmHWM"))


def train_apart(options: argparse.Namespace, is_ours: bool) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(train, options, is_ours).result()


def print_steps(options: argparse.Namespace) -> None:
    stock, ours = train_apart(options, False), train_apart(options, True)
    print(f"{options.model}, {options.dtype}, {options.tokens} tokens")
    title = "LoRA and AdamW" if options.lora else "All weights and SGD"
    print(f"{title:20}{'seconds':>22}{'peak GB':>9}{'first loss':>12}{'last':>10}{'|grad|':>10}")
    for name, each in ("transformers", stock), ("gradfuse", ours):
        times = each.times[1:]
        spread = f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})"
        print(
            f"  {name:16}{spread:>24}{each.peak_bytes / 1e9:9.2f}"
            f"{each.losses[0]:12.5f}{each.losses[-1]:10.5f}{each.gradient_norm:10.4f}"
        )
    theirs, mine = (statistics.median(each.times[1:]) for each in (stock, ours))
    print(f"Speed: {theirs / mine:.2f}x. Peak memory: {ours.peak_bytes / stock.peak_bytes:.2f}x")
    print(f"The first step, which compiles from an empty cache: {ours.times[0] - mine:.0f} s more")

    if options.lora:
        agrees = abs(ours.losses[0] - stock.losses[0]) <= NF4_TOLERANCE
        agrees &= ours.losses[-1] < ours.losses[0]
    else:
        pairs = (ours.losses[0], stock.losses[0]), (ours.gradient_norm, stock.gradient_norm)
        limits = zip(pairs, TOLERANCES[options.dtype], strict=True)
        agrees = all(math.isclose(*pair, rel_tol=limit) for pair, limit in limits)
    if not agrees:
        sys.exit("the losses or the gradients differ from those of transformers")


def main() -> None:
    has_bf16 = torch.cpu._is_avx512_bf16_supported()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument(
        "--lora", action="store_true", help="train adapters on the experts, ours in NF4"
    )
    parser.add_argument("--layers", type=int, help="keep only so many of its layers")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16" if has_bf16 else "f32")
    parser.add_argument("--rounds", type=int, default=3, help="timed steps of each contender")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep-pages", action="store_true", help="have malloc keep freed memory")
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.tokens - 1) < 1:
        parser.error("--rounds and --threads must be at least 1, and --tokens at least 2")

    torch.set_num_threads(options.threads)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{versions}, {options.threads} threads, {options.rounds} rounds", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRADFUSE_CACHE_DIR"] = cache
        print_steps(options)
        print_overhead()


if __name__ == "__main__":
    main()
