#!/usr/bin/env python3
"""Times gradfuse inside PyTorch on the CPU: one call's overhead, and a model's training step.

Needs transformers and the gradfuse package.
"""

import argparse
import copy
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import heap
import torch
import transformers

import gradfuse
import gradfuse.transformers
from gradfuse import Value, ops

# Qwen3-MoE's architecture, narrow enough for a step to take seconds on two cores.
CONFIG = {
    "vocab_size": 16384,
    "hidden_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_experts": 32,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 256,
    "use_cache": False,
}
BATCH, LENGTH = 4, 256
DEFAULT = "transformers' default"
# Of the loss and of each gradient, in relative L2. A token whose router scores nearly tie may go
# to another expert.
TOLERANCE = 1e-2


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


def own_loss(model: Any, ids: torch.Tensor) -> torch.Tensor:
    return model(ids, labels=ids).loss


def fused_loss(model: Any, ids: torch.Tensor) -> torch.Tensor:
    hidden = model.model(ids).last_hidden_state
    return gradfuse.linear_cross_entropy(hidden[:, :-1], model.lm_head.weight, ids[:, 1:])


class Trainer:
    def __init__(self, model: Any, compute_loss: Callable[..., torch.Tensor]) -> None:
        self.model, self.compute_loss = model, compute_loss
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def differentiate(self, ids: torch.Tensor) -> list[torch.Tensor]:
        loss = self.compute_loss(self.model, ids)
        loss.backward()
        return [loss.detach(), *(each.grad for each in self.model.parameters())]

    def step(self, ids: torch.Tensor) -> None:
        self.differentiate(ids)
        self.optimizer.step()
        self.optimizer.zero_grad()


def make_trainers() -> dict[str, Trainer]:
    config = transformers.AutoConfig.for_model("qwen3_moe", **CONFIG)
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    eager, ours = copy.deepcopy(theirs), copy.deepcopy(theirs)
    eager.set_experts_implementation("eager")
    ours.set_experts_implementation("gradfuse")
    return {
        DEFAULT: Trainer(theirs, own_loss),
        "transformers' eager experts": Trainer(eager, own_loss),
        "gradfuse's experts": Trainer(ours, own_loss),
        "gradfuse's experts and head": Trainer(copy.deepcopy(ours), fused_loss),
    }


def check(trainers: dict[str, Trainer], ids: torch.Tensor) -> None:
    outputs = {name: trainer.differentiate(ids) for name, trainer in trainers.items()}
    for name, trainer in trainers.items():
        trainer.optimizer.zero_grad()
        for found, expected in zip(outputs[name], outputs[DEFAULT], strict=True):
            if not (found - expected).norm() <= TOLERANCE * expected.norm():
                sys.exit(f"{name}: the loss or a gradient differs from that of {DEFAULT}")


def print_steps(rounds: int) -> None:
    ids = torch.randint(CONFIG["vocab_size"], (BATCH, LENGTH))
    trainers = make_trainers()
    check(trainers, ids)
    steps = {name: partial(trainer.step, ids) for name, trainer in trainers.items()}
    for step in steps.values():
        step()  # The optimizer allocates its state.
    peaks = {name: heap.peak_growth(step) for name, step in steps.items()}
    turns = [{name: seconds(step) for name, step in steps.items()} for _ in range(rounds)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in steps}

    print(f"{'A training step of Qwen3-MoE':34}{'ms':>8}{'speed':>8}{'peak MB':>9}")
    for name, median in medians.items():
        speed = statistics.median(turn[DEFAULT] / turn[name] for turn in turns)
        print(f"  {name:32}{1e3 * median:8.0f}{speed:7.2f}x{peaks[name] / 1e6:9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed steps of each contender")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    heap.keep_pages()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{versions}, {options.threads} threads, {options.rounds} rounds")
    print_overhead()
    print_steps(options.rounds)


if __name__ == "__main__":
    main()
