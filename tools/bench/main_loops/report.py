#!/usr/bin/env python3
"""Prints the costs of sm_90a's epilogues, and of each tensor-core main loop beside Triton's.

Needs Triton and nvdisasm, and no GPU. Exits with 1 if an epilogue passes its limit, or a loop of
ours has more bank conflicts or more instructions for each tensor instruction than Triton's.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass
from pathlib import Path

from cuda_libraries import Argument, Driver, compile_cubin
from epilogues import print_epilogues
from sass import Sass, count, disassemble

ROOT = Path(__file__).resolve().parents[3]
SIZE = 512  # M, N and K.


@dataclass(frozen=True)
class Tile:
    name: str
    target: str
    shape: tuple[int, int, int]
    warps: int  # That multiply one tile.


TILES = [
    Tile("mma_64x64", "sm_80", (64, 64, 32), 4),
    Tile("mma_128x128", "sm_80", (128, 128, 32), 4),
    Tile("mma_128x256", "sm_80", (128, 256, 64), 8),
    Tile("wgmma_128x128", "sm_90a", (128, 128, 64), 4),
    Tile("wgmma_128x256", "sm_90a", (128, 256, 64), 8),
]
# The three GEMMs of a linear layer, by the contiguous axes of A and B.
LAYOUTS = {"x wT": ("k", "k"), "dy w": ("k", "mn"), "dyT x": ("mn", "mn")}


@dataclass
class Figures:
    registers: int
    stages: int
    bank_conflicts: int
    per_tensor_instruction: float


def program(layout: tuple[str, str]) -> str:
    matrix = f"tensor<{SIZE}x{SIZE}xbf16>"
    lines = [f"func.func @gemm(%a: {matrix}, %b: {matrix}) -> {matrix} {{"]
    for name, axis in zip("ab", layout, strict=True):
        order = "0, 1" if axis == "k" else "1, 0"
        lines.append(
            f'%{name}t = "gf.transpose"(%{name}) {{permutation = array<i64: {order}>}}'
            f" : ({matrix}) -> {matrix}"
        )
    lines.append(f'%c = "gf.linear"(%at, %bt) : ({matrix}, {matrix}) -> {matrix}')
    return "\n".join([*lines, f"return %c : {matrix}", "}"])


def zero_inputs() -> bytes:
    """A safetensors file for `program`."""
    size = 2 * SIZE * SIZE
    tensors = {
        name: {"dtype": "BF16", "shape": [SIZE, SIZE], "data_offsets": [start, start + size]}
        for name, start in (("a", 0), ("b", size))
    }
    header = json.dumps(tensors).encode()
    return len(header).to_bytes(8, "little") + header + bytes(2 * size)


def instructions_per_tensor_instruction(sass: Sass, warps: int) -> float:
    """A producer warp's loop is shared out among the warps that it feeds."""
    loop = sass.innermost_loop("MMA")
    issued: float = len(loop)
    if count(sass.lines, "USETMAXREG"):
        issued += len(sass.innermost_loop("UTMALDG")) / warps
    return issued / count(loop, "MMA")


class Bench:
    def __init__(self, build: Path, nvdisasm: str, folder: Path) -> None:
        self.build, self.nvdisasm, self.folder = build, nvdisasm, folder
        self.log = folder / "launches.jsonl"
        os.environ["GRADFUSE_SIM_LOG"] = str(self.log)
        os.environ["GRADFUSE_SIM_ARCH"] = "sm_90a"  # Which also runs sm_80's PTX.
        os.environ["GRADFUSE_SIM_BLOCKS"] = "0"
        self.driver = Driver(build / "lib/gradfuse-sim/libcuda.so.1")

    def measure(self, tile: Tile, cubin: bytes, stages: int) -> Figures:
        """For the kernel that ran last."""
        records = map(json.loads, self.log.read_text().splitlines())
        loop = [r["main_loop"] for r in records if r["kind"] == "kernel"][-1]
        if loop["tensor_instructions"] == 0:
            raise SystemExit(f"{tile.name}: the last kernel had no main loop")
        sass = disassemble(self.nvdisasm, cubin, self.folder)
        density = instructions_per_tensor_instruction(sass, tile.warps)
        return Figures(sass.registers, stages, loop["bank_conflicts"], density)

    def ours(self, tile: Tile, layout: tuple[str, str]) -> Figures:
        source, dump = self.folder / "gemm.mlir", self.folder / "dump"
        source.write_text(program(layout))
        inputs = self.folder / "inputs.safetensors"
        inputs.write_bytes(zero_inputs())
        files = (f"--inputs={inputs}", f"--outputs={self.folder / 'outputs.safetensors'}")
        shutil.rmtree(dump, ignore_errors=True)
        for tool, *flags in (
            ("gradfuse-compile", f"--target={tile.target}", f"--dump={dump}"),
            ("gradfuse-run", "--device=sim", f"--arch={tile.target}", *files),
        ):
            command = [str(self.build / "bin" / tool), str(source), f"--tile={tile.name}", *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        (kernel,) = (path.read_text() for path in dump.glob("*.cu"))
        (stages,) = re.findall(r"int kStages = (\d+)", kernel)
        return self.measure(tile, compile_cubin(kernel.encode(), tile.target), int(stages))

    def triton(self, tile: Tile, layout: tuple[str, str], stages: int) -> Figures:
        from triton_gemm import Gemm  # type: ignore[import-not-found]

        tma = tile.target == "sm_90a"
        gemm = Gemm(tile.target, tile.shape, "bf16", *layout, tile.warps, stages, tma=tma)
        kernel = gemm.compile()
        m, n, k = tile.shape
        arguments: list[Argument] = []
        for box_rows in (m if layout[0] == "k" else k, n if layout[1] == "k" else k, m):
            matrix = self.driver.upload(bytes(2 * SIZE * SIZE))
            if tma:
                arguments.append(self.driver.tensor_map(matrix, SIZE, SIZE, box_rows))
                arguments += [c_uint32(SIZE), c_uint32(SIZE), c_uint64(SIZE), c_uint64(1)]
            else:
                arguments.append(matrix)
        # After M, N and K come two scratch pointers, which this kernel does not use.
        arguments += [c_uint32(SIZE)] * 3 + [c_uint64(0)] * 2
        name, shared = kernel.metadata.name, kernel.metadata.shared
        self.driver.run_block(kernel.asm["ptx"], name, 32 * tile.warps, shared, arguments)
        return self.measure(tile, kernel.asm["cubin"], stages)


def print_row(tile: Tile, gemm: str, ours: Figures, triton: Figures) -> None:
    pairs = zip(vars(ours).values(), vars(triton).values(), strict=True)
    cells = [f"{round(mine, 2)} / {round(theirs, 2)}" for mine, theirs in pairs]
    print("|", " | ".join([f"`{tile.name}`", gemm, *cells]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--nvdisasm", default="nvdisasm")
    options = parser.parse_args()
    if shutil.which(options.nvdisasm) is None:
        parser.error(f"cannot find {options.nvdisasm}; name it with --nvdisasm")
    sys.path.append(str(ROOT / "test/sim/witnesses"))

    with tempfile.TemporaryDirectory() as folder:
        worse = not print_epilogues(options.build, options.nvdisasm, Path(folder))
        print("\nEach cell is gradfuse / Triton.\n")
        print("| Tile | GEMM | Registers | Stages | Bank conflicts |", end=" ")
        print("SASS per tensor instruction |\n|---|---|---|---|---|---|")
        bench = Bench(options.build, options.nvdisasm, Path(folder))
        for tile in TILES:
            for gemm, layout in LAYOUTS.items():
                ours = bench.ours(tile, layout)
                triton = bench.triton(tile, layout, ours.stages)
                print_row(tile, gemm, ours, triton)
                worse |= ours.bank_conflicts > triton.bank_conflicts
                worse |= ours.per_tensor_instruction > triton.per_tensor_instruction
    return int(worse)


if __name__ == "__main__":
    sys.exit(main())
