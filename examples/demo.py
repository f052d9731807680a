#!/usr/bin/env python3
"""Compiles examples/moe.mlir fused and unfused, compares the two, and runs and checks the first."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROGRAM = "examples/moe.mlir"
ROOT = Path(__file__).resolve().parent.parent
DEVICES = {"sim": "the simulator of an sm_80 GPU", "cuda": "the GPU", "cpu": "the CPU"}

Report = dict[str, Any]


def compile_report(tools: Path, flags: list[str]) -> Report:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        command = [str(tools / "gradfuse-compile"), PROGRAM, f"--report={file.name}", *flags]
        subprocess.run(command, cwd=ROOT, check=True)
        return json.loads(Path(file.name).read_text())


def print_kernels(report: Report) -> None:
    for phase in ("forward", "backward"):
        print(f"\n{phase.capitalize()} kernels, and the ops that each took work from:")
        launches = [launch for launch in report["launches"] if launch["phase"] == phase]
        width = max(len(launch["name"]) for launch in launches)
        for launch in launches:
            ops = dict.fromkeys(source.rpartition("gf.")[2] for source in launch["sources"])
            print(f"  {launch['name']:{width}}  {', '.join(ops)}")


def costs(report: Report) -> dict[str, int]:
    launches = report["launches"]
    return {
        "launches": len(launches),
        "bytes moved": sum(launch["bytes_read"] + launch["bytes_written"] for launch in launches),
        "bytes saved for backward": report["saved_bytes"],
        "bytes of workspace": report["workspace_bytes"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--device", choices=DEVICES, default="sim")
    options = parser.parse_args()
    tools = options.bin.resolve()
    flags = ["--grad", f"--tokens={options.tokens}"]

    print(f"{PROGRAM} holds only the forward of a mixture-of-experts layer.", flush=True)
    fused = compile_report(tools, [*flags, "--target=sm_80"])
    print_kernels(fused)

    unfused = costs(compile_report(tools, [*flags, "--target=sm_80", "--no-fuse"]))
    print(f"\n{f'With {options.tokens} tokens:':28}{'fused':>12}{'--no-fuse':>14}")
    for name, value in costs(fused).items():
        print(f"  {name:26}{value:12,}{unfused[name]:14,}")

    print(f"\nRunning forward and backward on {DEVICES[options.device]}, with random inputs.")
    print("Errors against the interpreter in f64:", flush=True)
    flags += [f"--device={options.device}", "--check"]
    command = [str(tools / "gradfuse-run"), PROGRAM, *flags]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
