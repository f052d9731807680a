#!/usr/bin/env python3
"""Respells an MoE layer and a head at random, and compares each with its plain spelling.

The answers must agree at a small size. At a real one the saved bytes, the workspace and the
FLOPs must be at most a tenth more. A spelling depends on its seed alone.
"""

import argparse
import json
import math
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import respell

# The builder, its small sizes and its real ones.
LAYERS = {
    "moe": (respell.moe, (12, 32, 16, 4, 2), (32768, 2048, 768, 128, 8)),
    "head": (respell.head, (3, 6, 16, 200), (8, 4096, 2048, 151936)),
}
SLACK = 1.1
# A few roundings to bf16.
TOLERANCE = 0.02


def read_floats(path):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") not in ("F32", "BF16"):
            continue
        raw = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if entry["dtype"] == "BF16":
            raw = b"".join(b"\0\0" + raw[i : i + 2] for i in range(0, len(raw), 2))
        tensors[name] = struct.unpack(f"<{len(raw) // 4}f", raw)
    return tensors


class Judge:
    def __init__(self, options, folder, layer):
        self.options, self.folder = options, folder
        self.build, self.small, self.real = LAYERS[layer]
        plain = self.write(None, self.small)
        self.call("run", plain, "--check", "--device=cpu", f"--save-inputs={folder}/in")
        self.plain_answers, self.plain_costs = self.answer(None), self.cost(None)

    def call(self, tool, *flags):
        command = [self.options.bin / f"gradfuse-{tool}", "--grad", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"

    def write(self, seed, sizes):
        path = self.folder / "layer.mlir"
        path.write_text(self.build(None if seed is None else random.Random(seed), *sizes))
        return path

    def answer(self, seed):
        files = [f"--inputs={self.folder}/in", f"--outputs={self.folder}/out"]
        of = "--of=loss" if self.build is respell.head else "--of=out"
        flags = [of, f"--device={self.options.device}", "--chunk-bytes=2000", *files]
        self.call("run", self.write(seed, self.small), *flags)
        return read_floats(self.folder / "out")

    def cost(self, seed):
        path = self.folder / "report.json"
        of = "--of=loss" if self.build is respell.head else "--of=out"
        flags = [of, f"--target={self.options.target}", f"--report={path}"]
        self.call("compile", self.write(seed, self.real), *flags)
        report = json.loads(path.read_text())
        flops = sum(launch["matmul_flops"] for launch in report["launches"])
        return {key: report[key] for key in ("saved_bytes", "workspace_bytes")} | {"flops": flops}

    def find_faults(self, seed):
        answers = self.answer(seed)
        for name, expected in self.plain_answers.items():
            error = math.dist(answers[name], expected) / math.hypot(*expected)
            if not error <= TOLERANCE:
                yield f"{name} is off by {error:.3f}"
        for name, cost in self.cost(seed).items():
            if cost > SLACK * self.plain_costs[name]:
                yield f"{name} is {cost / self.plain_costs[name]:.2f} times the plain spelling's"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--device", default="cpu", help="where the small layers run")
    parser.add_argument("--target", default="cpu", help="what the real ones are compiled for")
    parser.add_argument("--show", choices=LAYERS, help="print the first seed's spelling, and stop")
    options = parser.parse_args()
    if options.show:
        build, _, real = LAYERS[options.show]
        print(build(random.Random(options.seed), *real))
        return 0
    faults = 0
    for layer in LAYERS:
        with tempfile.TemporaryDirectory() as folder:
            judge = Judge(options, Path(folder), layer)
            for seed in range(options.seed, options.seed + options.count):
                for fault in judge.find_faults(seed):
                    print(f"{layer}, seed {seed}: {fault}", flush=True)
                    faults += 1
    print(f"{faults} faults in {options.count} spellings of each layer")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
