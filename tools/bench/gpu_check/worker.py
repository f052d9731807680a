"""One job of a run, in a process of its own, so that a kernel that faults or hangs loses no other.

The job is the one argument, in JSON. Each finding is printed at once, as a line of JSON.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from runner import Record, Runner, RunnerError
from workloads import Moe

from gpu_check import outputs, shapes

MARK = "finding: "
PARTS = ("forward", "backward", "step")


def emit(kind: str, **fields: Any) -> None:
    print(MARK + json.dumps({"kind": kind} | fields), flush=True)


def open_runner(job: Record, plan: str = "") -> Runner:
    runner = Runner(Path(job["build"]), driver=job["driver"])
    if plan:
        runner.load(Path(job["folder"]) / plan)
    return runner


def describe(job: Record) -> None:
    with open_runner(job) as runner:
        emit("device", **runner.device)


def load(job: Record) -> None:
    """Fills the JIT cache, so that the timings that follow need not wait for NVRTC."""
    with open_runner(job, job["plan"]):
        pass


def check(job: Record) -> None:
    """Runs twice on poisoned memory: a race would show as other bits."""
    folder = Path(job["folder"])
    with open_runner(job, job["plan"]) as runner, tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch) / name for name in ("first", "second")]
        for file in files:
            runner.bind(folder / "inputs.safetensors", poison=True)
            runner.run()
            runner.save(file)
        repeats = files[0].read_bytes() == files[1].read_bytes()
        found = outputs.read(files[0])

    errors = outputs.errors(found, outputs.read(folder / "expected.safetensors"))
    limits = json.loads((folder / "limits.json").read_text())
    faults = [f"{n} is off by {e:.1e}" for n, e in errors.items() if not e <= limits[n]]
    if not repeats:
        faults.append("two runs differ")
    emit("check", l2_error=max(errors.values()), fault="; ".join(faults))


class Timing:
    """Times one shape. Without PyTorch it takes the packed inputs, and times gradfuse alone."""

    def __init__(self, job: Record) -> None:
        self.job = job
        self.workload = shapes.WORKLOADS[job["case"]]
        self.device = "cpu" if job["simulated"] else "cuda"
        self.warm_ups, self.repeats = (0, 1) if job["simulated"] else (3, 11)
        self.routings = ("even", "skewed") if isinstance(self.workload, Moe) else ("",)

    def median(self, measure: Callable[[], float]) -> float:
        samples = [measure() for _ in range(self.warm_ups + self.repeats)]
        return statistics.median(samples[self.warm_ups :])

    def time_parts(self, time: Callable[[str], float], by: str, routing: str, **more: Any) -> None:
        times = {part: self.median(partial(time, part)) for part in PARTS}
        emit("step", by=by, routing=routing, ms=times, **more)

    def time_ours(self, runner: Runner, target: str, routing: str, **more: Any) -> None:
        self.time_parts(runner.time, f"gradfuse {target}", routing, **more)
        kernels = runner.time_kernels(self.workload.tokens, self.repeats)
        emit("kernels", target=target, routing=routing, kernels=kernels)

    def on_packed_inputs(self) -> None:
        inputs = Path(self.job["folder"]) / "inputs.safetensors"
        if not inputs.exists():
            sys.exit("needs PyTorch, which draws the inputs of this size")
        for target in self.job["targets"]:
            with open_runner(self.job, f"{target}.plan") as runner:
                runner.bind(inputs)
                self.time_ours(runner, target, self.routings[0])

    def gradfuse(self) -> None:
        import peers
        import torch

        for routing in self.routings:
            inputs = peers.draw_inputs(self.workload, self.device, routing == "skewed")
            if isinstance(self.workload, Moe):
                share = peers.busiest_share(inputs, self.workload.chosen)
                emit("routing", routing=routing, busiest_share=share)
            expected = peers.reference(self.workload, inputs)
            # The runner allocates for itself, so PyTorch must give back what it does not use.
            torch.cuda.empty_cache()
            for target in self.job["targets"]:
                with open_runner(self.job, f"{target}.plan") as runner:
                    runner.bind(inputs)
                    runner.run()
                    error = peers.worst_error(runner, self.workload, expected)
                    is_right = error <= peers.TOLERANCE[self.workload.type]
                    fault = "" if is_right else f"off by {error:.1e}"
                    self.time_ours(runner, target, routing, l2_error=error, fault=fault)

    def cublas(self) -> None:
        import peers

        times = dict.fromkeys(PARTS, 0.0)
        for product in self.workload.products():
            ms = self.median(peers.library_product(product, self.workload.type, self.device))
            emit("product", **product._asdict(), flops=product.flops, ms=ms)
            times[product.phase] += ms
            times["step"] += ms
        emit("step", by="cuBLAS", routing=self.routings[0], ms=times)

    def pytorch(self, compiled: bool) -> None:
        import peers
        import torch

        eager = "grouped_mm" if isinstance(self.workload, Moe) else "eager"
        name = "compiled" if compiled else eager
        for routing in self.routings:
            inputs = peers.draw_inputs(self.workload, self.device, routing == "skewed")
            peer = peers.make_peers(self.workload, inputs)[name]
            peer.run()
            by = "PyTorch compiled" if compiled else "PyTorch eager"
            self.time_parts(peer.time, by, routing, version=torch.__version__)


def time(job: Record) -> None:
    timing = Timing(job)
    if not job["pytorch"]:
        timing.on_packed_inputs()
        return
    timing.gradfuse()
    timing.cublas()
    timing.pytorch(compiled=False)


def time_compiled(job: Record) -> None:
    Timing(job).pytorch(compiled=True)


def main() -> None:
    job = json.loads(sys.argv[1])
    tasks = {task.__name__: task for task in (describe, load, check, time, time_compiled)}
    try:
        tasks[job["task"]](job)
    except RunnerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
