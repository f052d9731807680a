"""Builds a packed folder, and works through the stages until they end or time does."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from runner import Record

from gpu_check.report import Report
from gpu_check.worker import MARK

# What is worth most comes first, in case the run is cut short.
STAGES = ("check", "time", "sanitize", "pytorch", "compiled")
SANITIZERS = ("memcheck", "racecheck", "synccheck")
# A job that takes longer is taken to hang.
JOB_SECONDS = 120
# These have 99 KiB of shared memory for a block, too little for sm_80's largest tile.
SMALL_SHARED_MEMORY = ("sm_86", "sm_89", "sm_120", "sm_121")


def main_loops(gpu: str) -> list[str]:
    """The targets whose plans this GPU runs."""
    if gpu in SMALL_SHARED_MEMORY:
        return ["sm_89"]
    return ["sm_80", "sm_90a"] if gpu == "sm_90a" else ["sm_80"]


def find_sanitizer() -> str | None:
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [os.environ["PATH"], *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class Run:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.deadline = time.monotonic() + options.seconds
        self.folder: Path = options.folder.resolve()
        self.build: Path = options.build or self.folder / "build"
        self.manifest = json.loads((self.folder / "cases/manifest.json").read_text())
        self.report = Report(options.out or self.folder / "results")
        self.targets: list[str] = []

    def execute(self, command: list[str], about: Record, seconds: float = JOB_SECONDS) -> None:
        """Adds the command's findings to the report, each with `about`, and then its failure."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            self.report.add(about | {"kind": "skipped", "reason": "out of time"})
            return
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        begin, log = time.monotonic(), []
        with subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            watchdog = threading.Timer(min(left, seconds), kill_group, [process.pid])
            watchdog.start()
            try:
                for line in process.stdout or ():
                    if line.startswith(MARK):
                        self.report.add(about | json.loads(line.removeprefix(MARK)))
                    else:
                        log.append(line)
                process.wait()
            finally:
                watchdog.cancel()
                kill_group(process.pid)
        if process.returncode == 0:
            return
        taken = time.monotonic() - begin
        if taken >= left:
            self.report.add(about | {"kind": "skipped", "reason": "out of time"})
            return
        fault = f"no end in {seconds:.0f} s" if taken >= seconds else f"exit {process.returncode}"
        self.report.add(about | {"kind": "failure", "fault": fault, "log": "".join(log[-30:])})

    def work(self, task: str, about: Record, under: Iterable[str] = (), **more: object) -> None:
        job = {
            "task": task,
            "build": str(self.build),
            "driver": self.options.driver,
            "folder": str(self.folder / "cases" / about.get("case", "")),
            "simulated": self.report.is_simulated(),
        }
        worker = [sys.executable, "-m", "gpu_check.worker", json.dumps(job | about | more)]
        self.execute([*under, *worker], about)

    def in_parallel(self, jobs: Iterable[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(lambda job: job(), jobs))

    def prepare(self) -> None:
        if not self.options.build:
            configure = ["-S", str(self.folder), "-B", str(self.build)]
            compile_ = ["--build", str(self.build), "-j", str(os.cpu_count())]
            for flags in (configure, compile_):
                if not self.report.faults():
                    self.execute(["cmake", *flags], {"stage": "build"}, self.options.seconds)
        if not self.report.faults():
            self.work("describe", {"stage": "open"})
        for device in self.report.of_kind("device"):
            wanted = main_loops(device["target"])
            self.targets = [target for target in wanted if target in self.manifest["targets"]]
            if not self.targets:
                self.report.add({"kind": "failure", "fault": f"pack with --targets {wanted[0]}"})

    def checks(self) -> list[Record]:
        checks = (each for each in self.manifest["checks"] if each["target"] in self.targets)
        return [each for each in checks if self.options.only in each["case"]]

    def timed(self) -> list[str]:
        return [case for case in self.manifest["timed"] if self.options.only in case]

    def check(self) -> None:
        self.in_parallel(
            partial(self.work, "check", each | {"stage": "check"}) for each in self.checks()
        )

    def sanitize(self) -> None:
        sanitizer = find_sanitizer()
        if not sanitizer:
            self.report.add({"kind": "skipped", "stage": "sanitize", "reason": "not installed"})
            return
        cases = [each for each in self.checks() if each["tile"]] or self.checks()
        self.in_parallel(
            partial(
                self.work,
                "check",
                each | {"stage": tool},
                [sanitizer, "--tool", tool, "--error-exitcode", "1"],
            )
            for each in cases
            for tool in SANITIZERS
        )

    def time(self, pytorch: bool) -> None:
        # A main loop that crashed or hung at small sizes would take the other's timings with it.
        broken = {each.get("target") for each in self.report.of_kind("failure")}
        targets = [target for target in self.targets if target not in broken]
        loads = [
            {"stage": "load", "case": case, "plan": f"{target}.plan"}
            for case in self.timed()
            for target in targets
        ]
        self.in_parallel(partial(self.work, "load", each) for each in loads)
        for case in self.timed():
            self.work("time", {"stage": "time", "case": case}, targets=targets, pytorch=pytorch)

    def time_compiled(self) -> None:
        for case in self.timed():
            self.work("time_compiled", {"stage": "compiled", "case": case})


def main(options: Namespace) -> int:
    run = Run(options)
    run.prepare()
    stages = options.stages if run.targets else []
    has_pytorch = importlib.util.find_spec("torch") is not None
    if not has_pytorch and {"pytorch", "compiled"} & set(stages):
        run.report.add({"kind": "skipped", "stage": "pytorch", "reason": "not installed"})

    if "check" in stages:
        run.check()
    if "time" in stages:
        run.time(pytorch=has_pytorch and "pytorch" in stages)
    if "sanitize" in stages:
        run.sanitize()
    if "compiled" in stages and has_pytorch:
        run.time_compiled()
    print(run.report.markdown())
    return 0 if run.targets and not run.report.faults() else 1
