"""Makes the kit: plans, inputs, expected values, the built runtime and these scripts."""

import hashlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from runner import LIBRARY, Runner
from workloads import ROOT, Moe, compile_plan

from gpu_check import outputs, plans, shapes, wheels
from gpu_check.plans import HOPPER, Plan

FEW_TOKENS = 67
# As in `gradfuse-run --check`: so many times the interpreter's own error, and at least bf16's.
SLACK, LEAST_LIMIT = 3, 1e-2
REAL_LAYER = {"real-moe": "x,router,gate_up,down", "real-head": "x,weight"}

RUN = """#!/bin/sh
# Checks and times this folder's plans on the first GPU. --help lists the flags.
here=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH=$here/tools/bench exec "${PYTHON:-python3}" -B -u -m gpu_check run "$here" "$@"
"""


class Packer:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.build: Path = options.build.resolve()
        self.folder: Path = options.folder.resolve()
        self.cases = self.folder / "cases"
        self.targets: list[str] = options.targets

    def copy_programs(self) -> None:
        for name in ("lib", "tools", "plans", "python", "examples", "results"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / wheels.ARCHIVE).unlink(missing_ok=True)
        for name in ("lib", "plans", "cases"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / "run").write_text(RUN)
        (self.folder / "run").chmod(0o755)
        shutil.copy(self.build / "lib/libgradfuse_gpu_runner.so", self.folder / LIBRARY)
        skipped = shutil.ignore_patterns("__pycache__", "main_loops", "*.cpp", "*.txt")
        shutil.copytree(ROOT / "tools/bench", self.folder / "tools/bench", ignore=skipped)

    def copy_package(self) -> None:
        """The Python package without its compiler, and the example that it runs."""
        package = "python/gradfuse"
        ignore = shutil.ignore_patterns("__pycache__", "_compiler.*")
        shutil.copytree(self.build / package, self.folder / package, ignore=ignore)
        (self.folder / "examples").mkdir()
        shutil.copy(ROOT / "examples/real_weights.py", self.folder / "examples")

    def add_program(self, case: str, text: str) -> None:
        """What an earlier pack computed for the same text is kept."""
        program = self.cases / case / "program.mlir"
        if not program.exists() or program.read_text() != text:
            shutil.rmtree(program.parent, ignore_errors=True)
            program.parent.mkdir()
            program.write_text(text)

    def add_real_layer(self) -> None:
        model = self.cases / "model"
        model.mkdir(exist_ok=True)
        config = shapes.SMALL_MODEL if self.options.small else shapes.MODEL
        (model / "config.json").write_text(json.dumps(config, indent=1))
        script = ROOT / "examples/real_weights.py"
        command = [sys.executable, str(script), f"--model={model}", f"--write-programs={model}"]
        environment = os.environ | {"PYTHONPATH": str(self.build / "python")}
        subprocess.run(command, env=environment, check=True)
        for case in REAL_LAYER:
            self.add_program(case, (model / f"{case.removeprefix('real-')}.mlir").read_text())

    def add_values(self, case: str) -> None:
        """Random inputs, the interpreter's outputs in f64, and the error allowed in each."""
        folder = self.cases / case
        is_large = case in shapes.PROBED and not self.options.small
        tokens = shapes.PROBED[case].tokens if is_large else FEW_TOKENS
        limits = folder / "limits.json"
        if limits.exists() and json.loads(limits.read_text())["tokens"] == tokens:
            return

        def run(*flags: str) -> None:
            command = [str(self.build / "bin/gradfuse-run"), "program.mlir", "--grad", *flags]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("--device=cpu", "--check", f"--tokens={tokens}", "--save-inputs=inputs.safetensors")
        interpret = ("--device=ref", "--inputs=inputs.safetensors")
        run(*interpret, "--f64", "--outputs=expected.safetensors")
        run(*interpret, "--outputs=rounded.safetensors")
        rounded = folder / "rounded.safetensors"
        own = outputs.errors(outputs.read(rounded), outputs.read(folder / "expected.safetensors"))
        rounded.unlink()
        errors = {tensor: max(SLACK * error, LEAST_LIMIT) for tensor, error in own.items()}
        limits.write_text(json.dumps({"tokens": tokens, "errors": errors}))

    def compile(self, plan: Plan) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file, program = Path(scratch) / "plan", self.cases / plan.case / "program.mlir"
            compile_plan(self.build, program, file, f"--target={plan.target}", *plan.flags)
            with Runner(self.folder) as runner:
                plan.kernels = [kernel["key"] for kernel in runner.ask("kernels", plan=file)]
            digest = hashlib.sha256(file.read_bytes()).hexdigest()[:12]
            plan.file = f"plans/{plan.case}.{digest}.plan"
            shutil.copy(file, self.folder / plan.file)

    def list_tiles(self, target: str) -> list[str]:
        """Those for 16-bit tensor cores. The compiler lists them for an unknown name."""
        tool, program = self.build / "bin/gradfuse-compile", ROOT / "examples/moe.mlir"
        command = [str(tool), str(program), f"--target={target}", "--tile=?", "--explain"]
        refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        tiles = re.findall(r"\b(?:wg)?mma_\w+", refusal)
        if not tiles:
            sys.exit(f"gpu-check: found no tiles for {target} in: {refusal}")
        return tiles

    def with_each_tile(self, case: str) -> Iterator[Plan]:
        """The tiles of each target's own main loop."""
        for target in self.targets:
            tiles = self.list_tiles(target)
            for tile in [tile for tile in tiles if tile.startswith("wg")] or tiles:
                yield plans.default(case, target, tile)

    def probes(self) -> Iterator[Plan]:
        if HOPPER in self.targets:
            tiles = self.list_tiles(HOPPER)
            for case in ("moe",) if self.options.small else ("dense", "moe"):
                yield from plans.probes(case, isinstance(shapes.PROBED[case], Moe), tiles)

    def checks(self) -> Iterator[Plan]:
        if self.options.small:
            yield from (plans.default("loss", target) for target in self.targets)
            return
        yield from self.with_each_tile("moe")
        yield from self.with_each_tile("loss")
        yield from (plans.default("attention", target) for target in self.targets)
        for file in sorted((ROOT / "examples").glob("*.mlir")):
            self.add_program(f"example-{file.stem}", file.read_text())
            yield from (plans.default(f"example-{file.stem}", target) for target in self.targets)

    def variants(self, case: str) -> Iterator[Plan]:
        """Those beside the fallbacks."""
        asked = list(self.options.variant)
        if HOPPER in self.targets and isinstance(shapes.WORKLOADS[case], Moe):
            asked.insert(0, "--without=gather-fence")
        for flags in asked:
            plan = plans.default(case, HOPPER if HOPPER in self.targets else self.targets[0])
            plan.variant, plan.flags = flags.replace("--without=", "no "), shlex.split(flags)
            yield plan
        if not self.options.small:
            yield from self.with_each_tile(case)

    def real_layer(self) -> Iterator[Plan]:
        for case, arguments in REAL_LAYER.items():
            for plan in plans.fallbacks(case, self.targets):
                plan.flags.append(f"--wrt={arguments}")
                yield plan


def choose_plans(packer: Packer) -> dict[str, list[Plan]]:
    """By stage. Adds the programs that they are made from."""
    options, targets = packer.options, packer.targets
    timed = shapes.SMALL if options.small else shapes.FULL
    for case, workload in (shapes.PROBED | timed).items():
        packer.add_program(case, workload.program())
    manifest = {"time": [plan for case in timed for plan in plans.fallbacks(case, targets)]}
    if {"probe", "sanitize"}.intersection(options.stages):
        manifest["probe"] = list(packer.probes())
    if "check" in options.stages:
        manifest["check"] = list(packer.checks())
    if "variants" in options.stages:
        swept = [case for case in timed if case in shapes.SWEPT]
        manifest["variants"] = [plan for case in swept for plan in packer.variants(case)]
    if not {"python", "real-layer"}.intersection(options.stages):
        return manifest
    has_package = (packer.build / "python/gradfuse/ops.py").exists()
    if has_package and importlib.util.find_spec("transformers"):
        packer.copy_package()
        packer.add_real_layer()
        manifest["python"] = [p for case in ("moe", "loss") for p in plans.fallbacks(case, targets)]
        manifest["real-layer"] = list(packer.real_layer())
    else:
        print("gpu-check: the stages python and real-layer are left out. They need a build with")
        print("the Python package, and PYTHON set to its interpreter, as `tools/dev gpu-kit` does.")
    return manifest


def main(options: Namespace) -> None:
    packer = Packer(options)
    packer.copy_programs()
    if options.wheels:
        shutil.copy(wheels.compress(options.wheels), packer.folder)
    manifest = choose_plans(packer)
    checked = {p.case for stage in ("probe", "check", "python") for p in manifest.get(stage, [])}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(packer.add_values, checked))
        list(pool.map(packer.compile, [plan for group in manifest.values() for plan in group]))
    # Each plan holds the same device headers, so together they shrink to a few percent.
    with tarfile.open(packer.folder / plans.ARCHIVE, "w:xz", preset=3) as archive:
        archive.add(packer.folder / "plans", "plans")
    shutil.rmtree(packer.folder / "plans")
    for limits in list(packer.cases.glob("*/limits.json")):
        if limits.parent.name not in checked:
            shutil.rmtree(limits.parent)
    records = {stage: [asdict(plan) for plan in group] for stage, group in manifest.items()}
    (packer.folder / "manifest.json").write_text(json.dumps(records))
    size = sum(file.stat().st_size for file in packer.folder.rglob("*") if file.is_file())
    print(f"{options.folder} holds {size / 2**20:.1f} MiB. On the GPU's host: {options.folder}/run")
