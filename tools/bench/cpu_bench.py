#!/usr/bin/env python3
"""Times forward plus backward on the CPU, with gradfuse and PyTorch taking turns.

Each row first checks gradfuse's outputs against PyTorch's in f32. Needs PyTorch.
"""

import argparse
import json
import operator
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import heap
import peers
import torch
from runner import Runner, RunnerError
from workloads import (
    ROOT,
    Attention,
    CrossEntropy,
    FrozenExperts,
    Gemm,
    Head,
    Linear,
    Moe,
    SwiGlu,
    Workload,
    compile_plan,
)

CEILING = Gemm("forward", 1, 2048, 2048, 2048)
CEILINGS = {"ceiling": "the ceiling", "oneDNN": "oneDNN's"}
OURS, UNFUSED, ONE_THREAD, MORE_TOKENS = "gradfuse", "no-fuse", "one-thread", "10x-tokens"
SEQUENCES, BATCH, UNPACKED = "sequences", 8, "unpacked"
OPTIONAL = ("grouped_mm", "loop", "eager", "compiled", UNFUSED, ONE_THREAD, MORE_TOKENS, SEQUENCES)
BY_TOKEN = ("x", "labels", "grad.out")
PAUSE_SECONDS = 0.02


class Row(NamedTuple):
    workload: Workload
    variants: tuple[str, ...] = (UNFUSED, ONE_THREAD)


WIDE = Moe("f32", 1024, width=1024, hidden=512, experts=32, chosen=8)
FINE = Moe("f32", 2048, width=1536, hidden=256, experts=128, chosen=8)
CAUSAL = Attention("f32", 2048, heads=8, width=64)
LONG = Attention("f32", 4096, heads=4, width=128)
ROWS = {
    "moe32-f32": Row(WIDE, (UNFUSED, ONE_THREAD, MORE_TOKENS, SEQUENCES)),
    "moe128-f32": Row(FINE),
    "moe32-bf16": Row(replace(WIDE, type="bf16")),
    "moe128-bf16": Row(replace(FINE, type="bf16")),
    "head": Row(Head("f32", 2048, width=1024, classes=50304), (UNFUSED, ONE_THREAD, SEQUENCES)),
    "linear": Row(Linear("f32", 2048, width=2048), (ONE_THREAD,)),
    "packed": Row(FrozenExperts("f32", 8192, width=1024, experts=32), (UNPACKED,)),
    "packed-bf16": Row(FrozenExperts("bf16", 8192, width=1024, experts=32), (UNPACKED,)),
    "swiglu": Row(SwiGlu("f32", 8192, hidden=4096), (UNFUSED, ONE_THREAD, SEQUENCES)),
    "cross-entropy": Row(CrossEntropy("f32", 2048, classes=32768)),
    "causal": Row(CAUSAL, (ONE_THREAD,)),
    "causal-long": Row(LONG, ()),
    "causal-bf16": Row(replace(CAUSAL, type="bf16"), ()),
    "window": Row(replace(CAUSAL, window=205), (ONE_THREAD, MORE_TOKENS)),
    "window-long": Row(replace(LONG, window=410), ()),
}


@dataclass
class Figures:
    flops: int
    peak_bytes: int
    # The peak of all that is not an input, a result or a gradient.
    working_bytes: int
    samples: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return statistics.median(self.samples)

    @property
    def gflops(self) -> float:
        return self.flops / self.ms / 1e6

    def time_over(self, other: "Figures") -> float:
        """Taken within each round, since a shared machine's speed drifts between them."""
        return statistics.median(map(operator.truediv, self.samples, other.samples))


def wait_until_idle() -> None:
    """The last contender's threads spin for a while: OpenMP's for up to 200 ms."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - before < PAUSE_SECONDS / 10:
            return


class Contest:
    """The contenders of one row, each warmed up and with its memory measured."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stack = options, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.timers: dict[str, Callable[[], float]] = {}
        self.figures: dict[str, Figures] = {}

    def add(self, name: str, run: Callable[[], None], flops: int, memory: tuple[int, int]) -> None:
        self.timers[name] = partial(peers.milliseconds, run, on_gpu=False)
        self.figures[name] = Figures(flops, *memory)

    def add_ours(self, name: str, workload: Workload, inputs: peers.Tensors) -> Runner:
        program, plan = self.folder / "program.mlir", self.folder / f"{name}.plan"
        program.write_text(workload.program())
        flags = ["--no-fuse"] if name == UNFUSED else []
        compile_plan(self.options.build, program, plan, "--target=cpu", *flags)
        threads = 1 if name == ONE_THREAD else self.options.threads
        runner = self.stack.enter_context(Runner(self.options.build, threads=threads))
        runner.load(plan)
        # The outputs, the pool and the threads' scratch all stay allocated after a step.
        before = heap.allocated_bytes() + sum(tensor.nbytes for tensor in inputs.values())
        runner.bind(inputs)
        runner.run()
        peak = heap.allocated_bytes() - before
        self.add(name, runner.run, workload.flops(), (peak, peak - workload.output_bytes()))
        return runner

    def add_peer(self, name: str, workload: Workload, peer: peers.Peer) -> None:
        if name == "compiled":
            peer.run()
        self.add(name, peer.run, workload.flops(), peer.memory())

    def add_ceiling(self, name: str, gemm: Callable[[], float]) -> None:
        self.timers[name] = lambda: min(gemm(), gemm())
        self.figures[name] = Figures(CEILING.flops, 0, 0)

    def take_turns(self) -> None:
        for _ in range(self.options.rounds):
            for name, timer in self.timers.items():
                wait_until_idle()
                self.figures[name].samples.append(timer())


def run_row(name: str, options: argparse.Namespace) -> dict[str, Figures]:
    workload, variants = ROWS[name]
    inputs = peers.draw_inputs(workload, "cpu", options.skewed and isinstance(workload, Moe))
    with ExitStack() as stack:
        contest = Contest(options, stack)
        ours = contest.add_ours(OURS, workload, inputs)
        heading = f"\n{name}: {workload}"
        if "check" not in options.skip:
            error = peers.worst_error(ours, workload, peers.reference(workload, inputs))
            if not error <= peers.TOLERANCE[workload.type]:
                sys.exit(f"{name}: gradfuse's outputs are off by {error:.1e}")
            heading += f", relative error {error:.1e}"

        for variant in (each for each in variants if each not in options.skip):
            if variant == MORE_TOKENS:
                larger = replace(workload, tokens=10 * workload.tokens)
                contest.add_ours(variant, larger, peers.draw_inputs(larger, "cpu", options.skewed))
            elif variant == UNPACKED and isinstance(workload, FrozenExperts):
                plain = replace(workload, is_packed=False)
                same = peers.draw_inputs(plain, "cpu") | {"choices": inputs["choices"]}
                contest.add_ours(variant, plain, same)
            elif variant == SEQUENCES:
                batched = {
                    key: value.unflatten(0, (BATCH, -1)) if key in BY_TOKEN else value
                    for key, value in inputs.items()
                }
                contest.add_ours(variant, replace(workload, in_sequences=True), batched)
            else:
                contest.add_ours(variant, workload, inputs)
        rivals = peers.make_peers(workload, inputs)
        rivals = {rival: peer for rival, peer in rivals.items() if rival not in options.skip}
        for rival, peer in rivals.items():
            contest.add_peer(rival, workload, peer)
        contest.add_ceiling("ceiling", peers.library_gemm(CEILING, "f32", "cpu"))
        # MKL, PyTorch's usual BLAS, is far from the peak on AMD's processors.
        if torch.backends.mkldnn.is_available():
            contest.add_ceiling("oneDNN", peers.onednn_gemm(CEILING))
        contest.take_turns()

        print(heading)
        print_figures(contest.figures, list(rivals))
        if options.profile:
            print_profile(ours, workload)
        return contest.figures


def print_figures(figures: dict[str, Figures], rivals: list[str]) -> None:
    ours = figures[OURS]
    print(f"{'':14}median ms   (least, most)  over ours  GFLOP/s  peak MB  working MB")
    for name, each in figures.items():
        spread = f"({min(each.samples):.0f}, {max(each.samples):.0f})"
        line = f"  {name:12}{each.ms:9.1f}{spread:>16}"
        if name in CEILINGS:
            print(f"{line}{each.gflops:20.0f}")
            continue
        rate = f"{each.gflops:.0f}" if each.flops else ""
        memory = f"{each.peak_bytes / 1e6:9.0f}{each.working_bytes / 1e6:12.0f}"
        print(f"{line}{each.time_over(ours):10.2f}x{rate:>9}{memory}")

    verdicts = []
    if rivals:
        best = min(rivals, key=lambda name: figures[name].time_over(ours))
        verdicts.append(f"{figures[best].time_over(ours):.2f}x the speed of the best peer, {best}")
        if ours.flops and figures[best].working_bytes:
            share = ours.working_bytes / figures[best].working_bytes
            verdicts.append(f"{share:.2f}x its working memory")
    if ours.flops:
        for name in (each for each in CEILINGS if each in figures):
            share = figures[name].time_over(ours) * ours.flops / figures[name].flops
            verdicts.append(f"{share:.0%} of {CEILINGS[name]}")
    print(f"  {'; '.join(verdicts)}", flush=True)


def print_profile(runner: Runner, workload: Workload) -> None:
    print(f"  {'kernel':56}       ms  GFLOP/s     GB/s")
    for kernel in runner.time_kernels(workload.tokens, repeats=1):
        ms = max(kernel["ms"], 1e-6)
        rates = (kernel[amount] / ms / 1e6 for amount in ("flops", "bytes"))
        name = f"{kernel['phase']} {kernel['kernel']}"
        print(f"  {name:56}" + "".join(f"{value:9.1f}" for value in (ms, *rates)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument(
        "--skip",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B",
        help=f"of check, {', '.join(OPTIONAL)}; or all of them, with 'all'",
    )
    parser.add_argument("--rounds", type=int, default=3, help="timed steps of each contender")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--skewed", action="store_true", help="a few experts get most tokens")
    parser.add_argument("--profile", action="store_true", help="also time each of our kernels")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    if options.skip == ["all"]:
        options.skip = ["check", *OPTIONAL]
    for unknown in {*options.rows} - {*ROWS} | {*options.skip} - {"check", *OPTIONAL}:
        parser.error(f"'{unknown}' is not among the choices that --help lists")
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    heap.keep_pages()
    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}, {options.threads} threads, {options.rounds} rounds")
    results = {}
    for name in options.rows or ROWS:
        try:
            results[name] = {who: asdict(each) for who, each in run_row(name, options).items()}
        except RunnerError as error:
            sys.exit(f"{name}: {error}")
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
