#!/usr/bin/env python3
"""Checks the fused kernels of random graphs against the interpreter, with `gradfuse-run --check`.

A graph depends on its seed alone. To see one again:

    test/random/random_graphs.py --seed 1234 --count 1 --keep /tmp/graphs
"""

import argparse
import collections
import concurrent.futures
import contextlib
import itertools
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import views  # noqa: F401  (It adds to MOVES.)
from graph import Graph, NoFit, safetensors
from moves import MOVES

# What the graphs must use between them.
OPS = """
    abs add bce bce_with_logits broadcast cast clamp compare concat constant cross_entropy div
    embedding erf exp gelu grouped_gemm grouped_linear l1 linear log log_softmax logsumexp
    masked_cross_entropy max maximum mean minimum moe_combine moe_gather moe_plan moe_route_weights
    mse mul neg ppo_clipped_policy recompute relu reshape rms_norm rsqrt save select sigmoid silu
    silu_mul slice smooth_l1 softmax sqrt stop_gradient sub sum swiglu take_along tanh top_k
    transpose cumsum dropout min sin softplus
"""
# And these, as regular expressions.
FEATURES = (r"interleaved", r"step = \d{10}", r"x0x", r"ignore_index = -?\d{10}")


def generate(seed, max_moves):
    """A program, its inputs and its flags."""
    g = Graph(random.Random(seed))
    shape = (g.width(),) if g.chance(0.8) else (g.random.randint(1, 5), g.random.randint(1, 24))
    g.values.append(g.argument(g.rows(*shape)))
    moves = g.random.randint(1, max_moves)
    while moves:
        with contextlib.suppress(NoFit):
            g.random.choice(MOVES)(g)
            moves -= 1

    results = [v for v in g.values if v not in g.used and v not in g.arguments]
    if g.chance(0.25):
        results.append(g.random.choice(g.values))
    flags = ["--grad"] * g.chance(0.9)
    if flags and len(results) > 1 and g.chance(0.15):
        flags.append(f"--of=result{g.random.randrange(len(results))}")
    flags += ["--strict"] * g.strict + ["--no-fuse"] * g.chance(0.05)
    flags += ["--least-memory"] * g.chance(0.1) + ["--chunk-bytes=4096"] * g.chance(0.3)
    flags.append(f"--arch={g.random.choice(('sm_80', 'sm_80', 'sm_90a'))}")
    return g.text(results), safetensors(g.inputs), flags


def check(seed, options):
    """The outcome, and for a failure what went wrong."""
    text, inputs, flags = generate(seed, options.moves)
    command = [str(options.bin.resolve() / "gradfuse-run"), "model.mlir", "--check"]
    command += ["--inputs=inputs.safetensors", f"--device={options.device}", *flags]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.mlir").write_text(text)
        (folder / "inputs.safetensors").write_bytes(inputs)
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=600)
            if done.returncode == 0:
                return "passed", None
            # A maximum over nothing, say, may have turned every output into NaN.
            if b"nothing was checked" in done.stderr:
                return "all NaN", None
            output = (done.stderr + done.stdout).decode(errors="replace")
            fault = f"exit status {done.returncode}\n{output}"
        except subprocess.TimeoutExpired:
            fault = "no answer in 10 minutes\n"
        if options.keep:
            (folder / "run.sh").write_text(f'cd "$(dirname "$0")" && {shlex.join(command)} "$@"\n')
            (folder / "fault.txt").write_text(fault)
            shutil.copytree(folder, options.keep / str(seed), dirs_exist_ok=True)
    return "failed", f"FAIL seed {seed} ({' '.join(flags)}): {fault[:2000]}"


def check_all(options):
    seeds = itertools.count(options.seed)
    deadline = time.monotonic() + 60 * (options.minutes or 0)
    counts = collections.Counter()

    def work(_):
        for seed in seeds:
            finished = seed >= options.seed + options.count
            if time.monotonic() > deadline if options.minutes else finished:
                return
            outcome, fault = check(seed, options)
            if fault:
                print(fault, flush=True)
            counts[outcome] += 1

    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['all NaN']} all NaN")
    return not counts["failed"]


def check_coverage(options):
    seeds = range(options.seed, options.seed + options.count)
    text = "".join(generate(seed, options.moves)[0] for seed in seeds)
    missing = set(OPS.split()) - set(re.findall(r'"gf\.(\w+)"', text))
    missing |= {feature for feature in FEATURES if not re.search(feature, text)}
    print(f"never generated: {sorted(missing)}" if missing else "every op was generated")
    return not missing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--device", default="sim", choices=["sim", "cpu", "cuda"])
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--count", type=int, default=20, help="how many graphs")
    parser.add_argument("--minutes", type=float, help="run for so long instead")
    parser.add_argument("--moves", type=int, default=7, help="the most steps that grow a graph")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the graphs that fail")
    parser.add_argument("--coverage", action="store_true", help="only see that every op is used")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # These kernels will not be needed again.
        os.environ.setdefault("GRADFUSE_CACHE_DIR", cache)
        return 0 if (check_coverage if options.coverage else check_all)(options) else 1


if __name__ == "__main__":
    sys.exit(main())
