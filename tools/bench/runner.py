"""A plan on a device, through the library that Runner.cpp builds. Needs no PyTorch."""

import ctypes
import json
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

LIBRARY = "lib/libgradfuse_runner.so"
TYPES = {
    "torch.float32": "f32",
    "torch.bfloat16": "bf16",
    "torch.int64": "i64",
    "torch.uint8": "ui8",
}

Record = dict[str, Any]


class RunnerError(Exception):
    pass


def describe(tensor: Any) -> Record:
    if not tensor.is_contiguous():
        raise RunnerError("expected a dense tensor")
    return {
        "address": tensor.data_ptr(),
        "shape": list(tensor.shape),
        "type": TYPES[str(tensor.dtype)],
        "on_gpu": tensor.is_cuda,
    }


class Runner:
    """`device` is `driver=LIBCUDA` for a GPU or the simulator, and `threads=N` for the CPU.

    With neither, it only lists and compiles kernels.
    """

    def __init__(self, build: Path, **device: str | int) -> None:
        self.library = ctypes.CDLL(str(build.resolve() / LIBRARY))
        self.library.createRunner.restype = ctypes.c_void_p
        self.library.askRunner.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p(self.library.createRunner())
        self.device: Record = self.ask("open", **device) if device else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.library.destroyRunner(self.handle)

    def ask(self, command: str, **request: Any) -> Any:
        text = json.dumps(request, default=str)
        reply = json.loads(self.library.askRunner(self.handle, command.encode(), text.encode()))
        if "error" in reply:
            raise RunnerError(reply["error"])
        return reply["value"]

    def load(self, plan: Path) -> None:
        self.ask("load", plan=plan)

    def bind(self, inputs: Path | Mapping[str, Any], poison: bool = False) -> None:
        """Copies a file's or PyTorch's tensors. With `poison`, all other memory starts as NaN."""
        if isinstance(inputs, Path):
            self.ask("bind", file=inputs, poison=poison)
        else:
            self.ask("bind", tensors={n: describe(t) for n, t in inputs.items()}, poison=poison)

    def run(self, stepwise: bool = False) -> None:
        """One step, waited for and checked. `stepwise` names each launch and waits for it."""
        self.ask("run", stepwise=stepwise)

    def save(self, file: Path) -> None:
        self.ask("save", file=file)

    def read(self, name: str, into: Any) -> Any:
        self.ask("read", name=name, **describe(into))
        return into

    def time_kernels(self, tokens: int, repeats: int) -> list[Record]:
        """Each kernel's median time and its work, summed over its launches in a phase."""
        launches = self.ask("time_launches", tokens=tokens, steps=repeats)
        count = len(launches) // repeats
        steps = [launches[at : at + count] for at in range(0, len(launches), count)]
        kernels: dict[tuple[str, str], Record] = {}
        for samples in zip(*steps, strict=True):
            launch = samples[0] | {"ms": statistics.median(s["ms"] for s in samples), "launches": 1}
            total = kernels.setdefault((launch["phase"], launch["kernel"]), launch)
            if total is not launch:
                for field in ("ms", "flops", "bytes", "launches"):
                    total[field] += launch[field]
        return list(kernels.values())
