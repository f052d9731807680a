"""Counts the instructions per accumulator of sm_90a's epilogues, in a real layer and head."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cuda_libraries import compile_cubin
from sass import disassemble

sys.path.append(str(Path(__file__).resolve().parents[1]))
from workloads import Head, Moe, Workload

LAYER = Moe("bf16", 32768, width=2048, hidden=768, experts=128, chosen=8)
HEAD = Head("bf16", 32768, width=2048, classes=151936)


@dataclass(frozen=True)
class Epilogue:
    name: str
    workload: Workload
    kernel: str  # A regular expression for its name, after the number.
    limit: float


EPILOGUES = [
    Epilogue("Plain", LAYER, "gemm_grouped_gemm", 2),
    Epilogue("Plain, of a weight's gradient", LAYER, "wgrad_grouped_gemm", 2),
    Epilogue("SwiGLU", LAYER, "gemm_grouped_gemm_silu_mul", 6),
    Epilogue("dH", LAYER, "gemm_.*silu_mul_moe_combine", 25),
    Epilogue("Log-sum-exp", HEAD, "gemm_linear_cross_entropy", 8),
]


def find_source(epilogue: Epilogue, build: Path, folder: Path) -> str:
    """The first kernel of that name."""
    dump = folder / type(epilogue.workload).__name__
    if not dump.exists():
        program = dump.with_suffix(".mlir")
        program.write_text(epilogue.workload.program())
        tool = build / "bin/gradfuse-compile"
        command = [str(tool), str(program), "--grad", "--target=sm_90a", f"--dump={dump}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    named = ((re.fullmatch(rf"gf(\d+)_{epilogue.kernel}\.cu", p.name), p) for p in dump.iterdir())
    return min((int(match[1]), path) for match, path in named if match)[1].read_text()


def constant(source: str, name: str) -> str:
    value: str
    (value,) = re.findall(rf"constexpr \w+ {name} = (\w+);", source)
    return value


def print_epilogues(build: Path, nvdisasm: str, folder: Path) -> bool:
    """Whether all are within their limits."""
    print("| Epilogue | Tile | SASS for each accumulator | Limit |")
    print("|---|---|---|---|")
    within = True
    for epilogue in EPILOGUES:
        source = find_source(epilogue, build, folder)
        rows, columns = (int(constant(source, name)) for name in ("kTileM", "kTileN"))
        threads = 128 if constant(source, "kTakesTurns") == "true" else 256
        sass = disassemble(nvdisasm, compile_cubin(source.encode(), "sm_90a"), folder)
        each = sass.epilogue_length() / (rows * columns / threads)
        print(f"| {epilogue.name} | {rows}x{columns} | {each:.2f} | {epilogue.limit} |", flush=True)
        within &= each <= epilogue.limit
    return within
