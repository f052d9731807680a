"""Runs a test of programs that each depend on a seed alone."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path


class FaultError(Exception):
    pass


class Tools:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.is_cpu = options.device == "cpu"

    def call(self, tool, program, *flags):
        path = self.folder / "program.mlir"
        path.write_text(program.text)
        command = [self.options.bin / f"gradfuse-{tool}", path, "--grad", *program.tokens, *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        if done.returncode:
            raise FaultError(done.stdout + done.stderr or "it failed")

    def check(self, program):
        arch = [f"--arch={self.options.arch}"] if self.options.arch else []
        self.call("run", program, "--check", f"--device={self.options.device}", *arch)

    def limit_memory(self, program, most):
        report = self.folder / "report.json"
        self.call("compile", program, "--target=cpu", f"--report={report}")
        costs = json.loads(report.read_text())
        saved, workspace = costs["saved_bytes"], costs["workspace_bytes"]
        if saved + workspace > most:
            raise FaultError(f"it saves {saved} bytes, and has {workspace} of workspace")


def main(description, make_program, test):
    """`test` takes the tools and a seed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--arch", help="for the simulator")
    parser.add_argument("--show", action="store_true", help="only print the first seed's program")
    options = parser.parse_args()
    if options.show:
        program = make_program(options.seed)
        print("//", *program.tokens)
        print(program.text)
        return 0
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seed, options.seed + options.count):
            try:
                test(Tools(options, Path(folder)), seed)
            except FaultError as fault:
                print(f"seed {seed}: {fault}", flush=True)
                faults += 1
    print(f"{faults} faults in {options.count} programs")
    return 1 if faults else 0
