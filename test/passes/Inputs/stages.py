"""usage: stages.py PROGRAM FOLDER [PIPELINE OPTIONS]

Runs --gf-pipeline one pass at a time, and checks that MLIR's own tools may come between any two.
"""

import re
import struct
import subprocess
import sys
from pathlib import Path

# These must change nothing that a later pass prints.
HARMLESS = ["--mlir-print-op-generic", "--emit-bytecode", "--strip-debuginfo"]
# These may change the IR, but not its answer.
REWRITES = ["--canonicalize", "--cse", "--inline"]

program, folder = Path(sys.argv[1]), Path(sys.argv[2])
pipeline = "--gf-pipeline=" + " ".join(sys.argv[3:])


def run(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stderr.decode()[:2000]}"
    return done


def opt(ir, *flags):
    return run("gradfuse-opt", "--mlir-disable-threading", *flags, given=ir).stdout


def run_passes(ir, passes, *flags):
    return opt(ir, f"--pass-pipeline=builtin.module({','.join(passes)})", *flags)


def answer(ir):
    """Every result and gradient, computed in f64 and stored in its own type."""
    (folder / "stage.mlir").write_bytes(ir)
    files = [f"--inputs={folder}/in", f"--outputs={folder}/out"]
    run("gradfuse-run", folder / "stage.mlir", "--device=ref", "--f64", "--grad", *files)
    stored = (folder / "out").read_bytes()
    return stored[8 + struct.unpack_from("<Q", stored)[0] :]


source = program.read_bytes()
listed = run("gradfuse-opt", pipeline, "--dump-pass-pipeline", given=source).stderr.decode()
passes = re.findall(r"gf-[a-z-]+(?:\{.*?\}(?=[,)\n]))?", listed)
together = opt(source, pipeline)
drawing = ["--check", "--device=cpu", "--tokens=11", f"--save-inputs={folder}/in"]
run("gradfuse-run", program, "--grad", *drawing)
final = answer(together)

ir = source
for number, each in enumerate(passes):
    before, ir = ir, run_passes(ir, [each])
    name = each.partition("{")[0]
    test = Path(__file__).parents[1] / f"{name.removeprefix('gf-')}.mlir"
    assert test.exists(), f"{name} has no test of its own"
    if ir == before:
        continue
    expected, rest = answer(ir), passes[number + 1 :]
    changed = ir
    for flag in HARMLESS:
        changed = opt(changed, flag)
    assert run_passes(changed, rest) == together, f"printing after {name} changes the rest"
    changed = opt(ir, *REWRITES)
    assert answer(changed) == expected, f"MLIR's rewrites after {name} change the answer"
    assert answer(run_passes(changed, rest)) == final, f"or what the rest makes of {name}"
    print(name)
assert ir == together, "the passes one at a time print something else"
