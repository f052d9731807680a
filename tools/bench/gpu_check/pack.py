"""Makes the folder: plans, inputs, expected values, these scripts and the runtime's source."""

import json
import os
import re
import shutil
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runner import Record
from workloads import ROOT, compile_plan

from gpu_check import outputs, shapes

SOURCES = ("include", "runtime", "tools/bench", "tools/cli", "tools/cmake")
# The header-only libraries that the runtime uses, by the variable that says where each is.
LIBRARIES = {"GRADFUSE_JSON_INCLUDE_DIR": "nlohmann", "GRADFUSE_XXHASH_INCLUDE_DIR": "xxhash.h"}

# The example that is run again with each tile, on enough tokens for ragged groups of two tiles.
TILED, TILED_TOKENS, TOKENS = "moe", 531, 67
# As in `gradfuse-run --check`: so many times the interpreter's own error, and at least bf16's.
SLACK, LEAST_LIMIT = 3, 1e-2


def copy_sources(folder: Path, build: Path) -> None:
    skipped = shutil.ignore_patterns("__pycache__", "template")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    shutil.copytree(Path(__file__).parent / "template", folder, dirs_exist_ok=True)

    (folder / "third_party").mkdir()
    cache = dict(re.findall(r"(?m)^(\w+):PATH=(.*)$", (build / "CMakeCache.txt").read_text()))
    for variable, name in LIBRARIES.items():
        source = Path(cache[variable]) / name
        if source.is_dir():
            shutil.copytree(source, folder / "third_party" / name)
        else:
            shutil.copy(source, folder / "third_party")


class Packer:
    def __init__(self, options: Namespace) -> None:
        self.build: Path = options.build.resolve()
        self.cases: Path = options.folder.resolve() / "cases"
        self.targets: list[str] = options.targets
        self.cases.mkdir(parents=True)

    def add_program(self, name: str, text: str) -> None:
        (self.cases / name).mkdir()
        (self.cases / name / "program.mlir").write_text(text)

    def add_plan(self, name: str, target: str, tile: str = "") -> Record:
        folder = self.cases / name
        plan = f"{target}.{tile}.plan" if tile else f"{target}.plan"
        flags = [f"--target={target}", *([f"--tile={tile}"] if tile else [])]
        compile_plan(self.build, folder / "program.mlir", folder / plan, *flags)
        return {"case": name, "target": target, "tile": tile, "plan": plan}

    def add_values(self, name: str, tokens: int) -> None:
        """Random inputs, the interpreter's outputs in f64, and the error allowed in each."""
        folder = self.cases / name

        def run(*flags: str) -> None:
            command = [str(self.build / "bin/gradfuse-run"), "program.mlir", "--grad", *flags]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("--device=sim", "--check", f"--tokens={tokens}", "--save-inputs=inputs.safetensors")
        interpret = ("--device=ref", "--inputs=inputs.safetensors")
        run(*interpret, "--f64", "--outputs=expected.safetensors")
        run(*interpret, "--outputs=rounded.safetensors")
        rounded = folder / "rounded.safetensors"
        own = outputs.errors(outputs.read(rounded), outputs.read(folder / "expected.safetensors"))
        rounded.unlink()
        limits = {tensor: max(SLACK * error, LEAST_LIMIT) for tensor, error in own.items()}
        (folder / "limits.json").write_text(json.dumps(limits))

    def tensor_core_tiles(self, target: str) -> list[str]:
        """The tiles of the target's own main loop. The compiler lists them for an unknown name."""
        tool, program = self.build / "bin/gradfuse-compile", self.cases / TILED / "program.mlir"
        command = [str(tool), str(program), f"--target={target}", "--tile=?", "--explain"]
        refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        tiles = re.findall(r"\bwgmma_\w+", refusal) or re.findall(r"\bmma_\w+", refusal)
        if not tiles:
            sys.exit(f"gpu-check: found no tiles for {target} in: {refusal}")
        return tiles


def main(options: Namespace) -> None:
    packer = Packer(options)
    timed = shapes.SMALL if options.small else shapes.FULL
    for name, workload in timed.items():
        packer.add_program(name, workload.program())

    if options.small:
        checked = {name: workload.tokens for name, workload in timed.items()}
        tiles = []
    else:
        checked = {TILED: TILED_TOKENS}
        for example in sorted((ROOT / "examples").glob("*.mlir")):
            packer.add_program(f"example-{example.stem}", example.read_text())
            checked[f"example-{example.stem}"] = TOKENS
        packer.add_program(TILED, (ROOT / f"examples/{TILED}.mlir").read_text())
        tiles = [(TILED, t, tile) for t in packer.targets for tile in packer.tensor_core_tiles(t)]

    plans = [(name, target, "") for name in checked | timed for target in packer.targets]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(packer.add_values, checked, checked.values()))
        made = list(pool.map(lambda each: packer.add_plan(*each), plans + tiles))

    manifest = {
        "targets": packer.targets,
        "checks": [plan for plan in made if plan["case"] in checked],
        "timed": list(timed),
    }
    (packer.cases / "manifest.json").write_text(json.dumps(manifest, indent=1))
    copy_sources(options.folder, packer.build)
    size = sum(file.stat().st_size for file in options.folder.rglob("*") if file.is_file())
    print(f"{options.folder} holds {size / 1e6:.1f} MB. Copy it to the GPU's host and start ./run")
