#!/usr/bin/env python3
"""Plants one fault in each of some random graphs, which `gradfuse-run --find-nan` must name.

Before the fault come an infinity and a NaN that do no harm. A graph depends on its seed alone.
"""

import argparse
import collections
import contextlib
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import views  # noqa: F401  (It adds to MOVES.)
from graph import Graph, NoFit, safetensors
from moves import MOVES, positive


def grow(g, moves):
    while moves:
        with contextlib.suppress(NoFit):
            g.random.choice(MOVES)(g)
            moves -= 1


def ones_but(g, type_, position, number):
    """An argument with no gradient."""
    value = g.argument(type_, lambda: 1.0)
    g.arguments[value] = ""
    g.inputs[value.name][1][position] = number
    return value


def add_decoys(g, x):
    """A mask of -inf that an op makes, and a NaN that is not selected."""
    flags = ones_but(g, x.type, 0, 0.0)
    masked = g.op("exp", [g.op("add", [g.op("tanh", [x]), g.op("log", [flags])])])
    zero = g.constant(0.0, x.type.element)
    is_set = g.op(
        "compare", [flags, zero], x.type.of("i1"), attributes="predicate = #gf.predicate<gt>"
    )
    return g.op("select", [is_set, g.op("div", [flags, flags]), masked], x.type), masked


# Each takes positive values and a position, and gives the op to blame, with its phase.


def log_of_negative(g, x, position):
    return g.op("log", [g.op("mul", [x, ones_but(g, x.type, position, -1.0)])]), "forward"


def zero_over_zero(g, x, position):
    y = g.op("mul", [x, ones_but(g, x.type, position, 0.0)])
    # If later ops drop the element, its gradient is still 0 / 0.
    return g.op("div", [y, y]), "(forward|backward)"


def overflow(g, x, position):
    wide = g.op("cast", [x], x.type.of("f32"))
    large = g.op("mul", [wide, ones_but(g, wide.type, position, 1e6)])
    narrow = g.op("cast", [large], x.type.of("f16"))
    g.op("sub", [narrow, g.op("mul", [narrow, g.constant(0.5, "f16")])])
    return narrow, "forward"


def root_of_zero(g, x, position):
    return g.op("sqrt", [g.op("mul", [x, ones_but(g, x.type, position, 0.0)])]), "backward"


FAULTS = log_of_negative, zero_over_zero, overflow, root_of_zero


def generate(seed):
    """A program, its inputs, and a pattern for the first remark."""
    g = Graph(random.Random(seed))
    g.tokens, g.emptiness, g.extremity = max(g.tokens, 3), 0, 0
    g.values.append(g.argument(g.rows(g.width())))
    grow(g, g.random.randint(0, 4))
    before = list(g.values)
    x = g.pick(lambda type_: math.prod(type_.shape) > 0)
    position = g.random.randrange(math.prod(x.type.shape))
    x = positive(g, g.op("add", add_decoys(g, x)))
    culprit, phase = FAULTS[seed % len(FAULTS)](g, x, position)
    g.values = [*before, g.values[-1]]
    grow(g, g.random.randint(0, 4))

    results = [v for v in g.values if v not in g.used and v not in g.arguments]
    for at, each in enumerate(results):
        count = math.prod(each.type.shape)
        g.inputs[f"grad.result{at}"] = each.type, [g.random.gauss(0, 1) for _ in range(count)]
    text = g.text(results)
    line, op = next(
        (number, found[1])
        for number, each in enumerate(text.splitlines(), 1)
        if (found := re.match(rf' *%{culprit.name} = "(gf\.\w+)"', each))
    )
    pattern = rf"model\.mlir:{line}:\d+: {op}, in {phase}, made \S+ from finite operands: "
    return text, safetensors(g.inputs), pattern


def check(seed, options):
    """The outcome. Later ops may well drop the one bad element."""
    text, inputs, pattern = generate(seed)
    command = [options.bin.resolve() / "gradfuse-run", "model.mlir", "--grad", "--find-nan"]
    command += ["--inputs=inputs.safetensors", f"--device={options.device}"]
    command += ["--max-interpreted=0"] * options.compiled
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "model.mlir").write_text(text)
        (Path(name) / "inputs.safetensors").write_bytes(inputs)
        done = subprocess.run(command, cwd=name, capture_output=True, text=True, timeout=600)
        if done.returncode == 0 and "no result or gradient holds a NaN" in done.stderr:
            return "harmless"
        if done.returncode == 1 and re.search(f"found a NaN\n{pattern}", done.stderr):
            return "named"
        if options.keep:
            shutil.copytree(name, options.keep / str(seed), dirs_exist_ok=True)
    print(f"FAIL seed {seed}: expected {pattern}, found\n{done.stderr[:2000]}", flush=True)
    return "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--device", default="cpu", choices=["sim", "cpu", "cuda"])
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--count", type=int, default=20, help="how many graphs")
    parser.add_argument("--compiled", action="store_true", help="treat every op as a large one")
    parser.add_argument("--keep", type=Path, help="a folder for the graphs that fail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("GRADFUSE_CACHE_DIR", cache)
        seeds = range(options.seed, options.seed + options.count)
        counts = collections.Counter(check(seed, options) for seed in seeds)
    print(f"{counts['named']} named, {counts['harmless']} harmless, {counts['failed']} failed")
    return 1 if counts["failed"] or counts["named"] < 2 * counts["harmless"] else 0


if __name__ == "__main__":
    sys.exit(main())
