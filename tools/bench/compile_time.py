#!/usr/bin/env python3
"""Times the compilation of stacks of examples/moe.mlir's layer, forward and backward."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WEIGHTS = ("router", "gate_up", "down")


def stack(layers: int) -> str:
    """Each layer has its own weights and a residual connection."""
    text = (ROOT / "examples/moe.mlir").read_text()
    text = text.replace("func.func @moe", "func.func private @moe").replace(" {gf.grad}", "")
    arguments, body = ["%x0: !tokens {gf.grad}"], []
    for i in range(layers):
        arguments += [f"%{name}{i}: !{name} {{gf.grad}}" for name in WEIGHTS]
        body += [
            f"%y{i} = call @moe(%x{i}, %router{i}, %gate_up{i}, %down{i})"
            " : (!tokens, !router, !gate_up, !down) -> !tokens",
            f"%x{i + 1} = gf.add %x{i}, %y{i} : !tokens",
        ]
    head = f"func.func @stack({', '.join(arguments)}) -> !tokens {{"
    return "\n".join([text, head, *body, f"return %x{layers} : !tokens", "}"])


def processor_seconds(command: list[str], cache: Path) -> float:
    """Summed over threads, and so little changed by the machine's other work."""
    before = os.times()
    subprocess.run(command, check=True, env=os.environ | {"GRADFUSE_CACHE_DIR": str(cache)})
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin")
    parser.add_argument("--layers", type=int, nargs="+", default=[4, 40])
    options = parser.parse_args()

    print("layers  launches  kernels  to a plan  with NVRTC, cold   (processor seconds)")
    for layers in options.layers:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "stack.mlir").write_text(stack(layers))
            command = [str(options.bin / "gradfuse-compile"), f"{folder}/stack.mlir", "--grad"]
            cache = folder / "cache"
            plan = min(
                processor_seconds([*command, "-o", f"{folder}/plan"], cache) for _ in range(3)
            )
            cold = processor_seconds([*command, f"--report={folder}/report.json"], cache)
            report = json.loads((folder / "report.json").read_text())
        launches, kernels = len(report["launches"]), report["kernels"]
        print(f"{layers:6}{launches:10}{kernels:9}{plan:11.2f}{cold:18.2f}", flush=True)


if __name__ == "__main__":
    main()
