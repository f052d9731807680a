"""Works through a kit's stages until they end or time does."""

import importlib.util
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from runner import Record
from workloads import Attention, FrozenExperts, Moe

from gpu_check import shapes, wheels
from gpu_check.jobs import Pool, Session, Worker
from gpu_check.plans import ARCHIVE, HOPPER, MECHANISMS, OPTIONAL, TOGETHER, Plan
from gpu_check.report import Report

# What tells most comes first. Each has so many seconds.
STAGES = {
    "probe": 90,
    "check": 60,
    "time": 200,
    "python": 40,
    "real-layer": 60,
    "variants": 120,
    "peer-kernels": 30,
    "profile": 90,
    "sanitize": 90,
}
USUAL_STAGES = list(STAGES)[:-2]
NEED_PYTORCH = {"time", "python", "real-layer", "variants", "peer-kernels", "profile"}
# These run another stage's plans.
BORROWED = {"peer-kernels": "time", "profile": "time", "sanitize": "probe"}
# The last is SonicMoE for a layer, and QuACK for a head.
PEERS = ["cuBLAS", "eager", "compiled", "rival"]

# A job that takes longer is taken to hang.
SMALL_JOB_SECONDS, LARGE_JOB_SECONDS, COMPILING_SECONDS = 15, 35, 180
# A context takes 600 MB, and they are made one at a time.
CHECKERS = 4
# A peer that compiles itself holds up to 20 GB meanwhile.
PREPARERS = 4
# These have 99 KiB of shared memory for a block, too little for sm_80's largest tile.
SMALL_SHARED_MEMORY = ("sm_86", "sm_89", "sm_120", "sm_121")


def runnable_targets(gpu: str) -> list[str]:
    """The best first."""
    if gpu in SMALL_SHARED_MEMORY:
        return ["sm_89"]
    return [HOPPER, "sm_80"] if gpu == HOPPER else ["sm_80"]


def find_tool(name: str) -> str | None:
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [os.environ["PATH"], *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which(name, path=os.pathsep.join(folders))


def make_environment(folder: Path) -> dict[str, str]:
    """Workers with and without PyTorch must use one NVRTC, or they would not share the cache."""
    defaults = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    nvidia = importlib.util.find_spec("nvidia")
    for root in (nvidia and nvidia.submodule_search_locations) or ():
        for library in sorted(Path(root).glob("*/lib/libnvrtc.so.1?")):
            defaults["GRADFUSE_NVRTC"] = str(library)
    return defaults | dict(os.environ) | {"PYTHONPATH": str(folder / "tools/bench")}


def peers_of(case: str, peers: list[str]) -> list[str]:
    """Only a layer and a head have rivals. Dense GEMMs would write all of attention's scores."""
    if isinstance(shapes.WORKLOADS[case], Attention):
        return [peer for peer in peers if peer in ("eager", "compiled")]
    if isinstance(shapes.WORKLOADS[case], FrozenExperts):
        return [peer for peer in peers if peer in ("eager", "cuBLAS")]
    return peers


def matches(name: str, texts: list[str]) -> bool:
    return any(text in name for text in texts)


class Run:
    def __init__(self, options: Namespace, scratch: str) -> None:
        self.options = options
        self.end = self.deadline = time.monotonic() + options.seconds
        folder: Path = options.folder.resolve()
        manifest = json.loads((folder / "manifest.json").read_text())
        self.plans = {stage: [Plan(**each) for each in group] for stage, group in manifest.items()}
        wheels.extract(folder / ARCHIVE, scratch)
        for plan in (plan for group in self.plans.values() for plan in group):
            plan.file = os.path.join(scratch, plan.file)
        self.report = Report(options.out or folder / "results")
        self.session = Session(self.report, make_environment(folder), options.patience)
        self.cores = len(os.sched_getaffinity(0))
        self.compilers = Pool(self.session, self.cores)
        self.checkers = Pool(self.session, min(self.cores, CHECKERS))
        self.compiled: dict[int, Future[bool]] = {}
        # A worker with PyTorch for each case that is timed, and one for the package.
        self.timers: dict[str, Worker] = {}
        self.caller = Worker(self.session)
        self.preparations: list[Future[None]] = []
        self.shared: Record = {"driver": options.driver, "wheels": scratch}
        self.archive = folder / wheels.ARCHIVE
        self.peers: list[str] = PEERS if options.peers is None else options.peers
        if "rival" in self.peers and not self.archive.exists():
            self.peers = [peer for peer in self.peers if peer != "rival"]
            if options.peers:
                self.skip({"stage": "time", "by": "rival"}, "pack with --wheels")
        self.targets: list[str] = []
        self.broken: set[str] = set()

    def open(self) -> None:
        about = {"stage": "open"}
        self.checkers.submit("tasks.describe", about, 60, self.end, **self.shared).result()
        packed = {plan.target for plan in self.plans["time"]}
        for device in self.report.of_kind("device"):
            self.shared["simulated"] = device["simulated"]
            self.session.patience *= 20 if device["simulated"] else 1
            wanted = runnable_targets(device["target"])
            self.targets = [target for target in wanted if target in packed]
            if not self.targets:
                fault = f"pack with --targets {wanted[0]}"
                self.report.add(about | {"kind": "failure", "fault": fault})

    def skip(self, about: Record, reason: str) -> None:
        self.report.add(about | {"kind": "skipped", "reason": reason})

    def select(self, stage: str) -> list[Plan]:
        """The stage's plans for the GPU's own target."""
        plans = [plan for plan in self.plans.get(stage, []) if plan.target == self.targets[0]]
        if self.options.only and stage in ("check", "time", "variants"):
            return [plan for plan in plans if matches(plan.case, self.options.only)]
        return [plan for plan in plans if plan.case not in shapes.ON_REQUEST]

    def cases(self, stage: str) -> list[str]:
        return list(dict.fromkeys(plan.case for plan in self.select(stage)))

    def best(self, stage: str, case: str) -> Plan | None:
        """The first of the case's plans that uses no broken mechanism."""
        plans = (plan for plan in self.plans[stage] if plan.case == case)
        sound = (plan for plan in plans if not self.broken.intersection(plan.uses))
        return next((plan for plan in sound if plan.target in self.targets), None)

    def best_of_each(self, stage: str) -> list[Plan]:
        return [plan for case in self.cases(stage) if (plan := self.best(stage, case))]

    def variants_of(self, case: str) -> list[Plan]:
        """The default, it less each mechanism, the plain one, and then the packed variants."""
        fallbacks = [plan for plan in self.select("time") if plan.case == case]
        plans = [plan for plan in fallbacks if self.broken or "only" not in plan.variant]
        plans += [plan for plan in self.select("variants") if plan.case == case]
        return [each for each in plans if each == plans[0] or self.is_asked_for(each)]

    def is_asked_for(self, variant: Plan) -> bool:
        return matches(variant.variant, self.options.variants)

    def needed_by(self, stage: str) -> list[Plan]:
        if stage in ("probe", "check"):
            return self.select(stage)
        if stage == "variants":
            return [plan for case in self.cases(stage) for plan in self.variants_of(case)]
        if stage == "sanitize":
            return [plan for plan in self.select("probe") if TOGETHER in plan.uses]
        return self.best_of_each(BORROWED.get(stage, stage))

    def warm_up(self, plans: Iterable[Plan]) -> None:
        """Has each kernel compiled once, on all cores, in the order of need."""
        for plan in plans:
            about = plan.about() | {"stage": "nvrtc"}
            for index, key in enumerate(plan.kernels):
                if key not in self.compiled:
                    job = {"plan": plan.file, "kernel": index}
                    self.compiled[key] = self.compilers.submit(
                        "tasks.compile_kernel", about, COMPILING_SECONDS, self.end, **job
                    )

    def await_kernels(self, plan: Plan) -> None:
        """A kernel that was not foreseen is compiled as its plan loads."""
        futures = [self.compiled[key] for key in plan.kernels if key in self.compiled]
        wait(futures, max(self.deadline - time.monotonic(), 0))

    def prepare(self, stages: list[str]) -> None:
        """Starts all that takes the processor's time, so that it overlaps the first stages."""
        for stage in stages:
            self.warm_up(self.needed_by(stage))

        compiling = [peer for peer in PEERS[2:] if peer in self.peers and "time" in stages]
        helpers = ThreadPoolExecutor()
        if "rival" in compiling:
            extraction = helpers.submit(wheels.extract, self.archive, self.shared["wheels"])

        def prepare_timer(case: str) -> None:
            for peer in peers_of(case, compiling) or [""]:
                if peer == "rival":
                    extraction.result()
                about = {"stage": "prepare", "case": case, "by": peer}
                self.timers[case].call(
                    "timing.prepare", about, COMPILING_SECONDS, self.end, **self.shared
                )

        def prepare_caller() -> None:
            about = {"stage": "prepare", "case": "package"}
            self.caller.call("package.prepare", about, COMPILING_SECONDS, self.end, **self.shared)

        threads = ThreadPoolExecutor(PREPARERS)
        for stage in {"time", "variants"}.intersection(stages):
            self.timers |= {case: Worker(self.session) for case in self.cases(stage)}
        self.preparations = [threads.submit(prepare_timer, case) for case in self.timers]
        if {"python", "real-layer"}.intersection(stages):
            self.preparations.append(helpers.submit(prepare_caller))

    def begin(self, stage: str) -> None:
        if stage in NEED_PYTORCH:
            for preparation in self.preparations:
                preparation.result()
        self.report.say(f"stage {stage}")
        self.deadline = min(self.end, time.monotonic() + STAGES[stage] * self.session.patience)

    def job(self, stage: str, plan: Plan, limit: float, **more: str) -> tuple[Record, float, float]:
        """What `Worker.call` takes after the task's name."""
        self.await_kernels(plan)
        return plan.about() | {"stage": stage} | more, limit, self.deadline

    def work(self, task: str, stage: str, plan: Plan, routing: str = "", **more: Any) -> bool:
        job = self.job(stage, plan, LARGE_JOB_SECONDS, routing=routing)
        return self.timers[plan.case].call(task, *job, plan=plan.file, **self.shared, **more)

    def check_all(self, stage: str, plans: list[Plan]) -> list[bool]:
        more = self.shared | {"runs": 2 if self.shared["simulated"] else 6}
        futures = []
        for plan in plans:
            job = self.job(stage, plan, SMALL_JOB_SECONDS)
            futures.append(self.checkers.submit("tasks.check", *job, plan=plan.file, **more))
        return [future.result() for future in futures]

    def usable(self, stage: str, plans: list[Plan]) -> list[Plan]:
        """A broken mechanism would only hang again."""
        for plan in plans:
            if broken := sorted(self.broken.intersection(plan.uses)):
                self.skip(plan.about() | {"stage": stage}, f"it uses {', '.join(broken)}")
        return [plan for plan in plans if not self.broken.intersection(plan.uses)]

    def blame(self, plan: Plan, is_sound: bool, is_new: bool = True) -> None:
        """A fault is that of the plan's last mechanism, unless another is known to be broken."""
        *others, mechanism = plan.uses
        if not self.report.of_kind("check", "failure", **plan.about()):
            verdict = "not tried"
        elif is_sound:
            verdict = "ok" if is_new else "not used"
        elif self.broken.intersection(others):
            verdict = f"fails, as {', '.join(sorted(self.broken.intersection(others)))} does"
        else:
            verdict = "AT FAULT"
            self.broken.add(mechanism)
        finding = {"kind": "mechanism", "mechanism": mechanism, "verdict": verdict}
        self.report.add(plan.about() | finding)

    def probe(self) -> None:
        plans = sorted(self.select("probe"), key=lambda plan: MECHANISMS.index(plan.uses[-1]))
        seen = set()
        for plan, is_sound in zip(plans, self.check_all("probe", plans), strict=True):
            self.blame(plan, is_sound, is_new=plan.file not in seen or TOGETHER in plan.uses)
            seen.add(plan.file)

    def check(self) -> None:
        self.check_all("check", self.usable("check", self.select("check")))

    def probe_at_full_size(self, failed: Plan) -> None:
        """Some faults need more tiles than the GPU has multiprocessors."""
        plans = [plan for plan in self.select("time") if plan.case == failed.case]
        alone = [plan for plan in reversed(plans) if TOGETHER not in plan.uses and plan != failed]
        self.warm_up(alone)
        for plan in alone:
            if not self.broken.intersection(plan.uses):
                self.blame(plan, self.work("timing.verify", "time", plan))
        if not self.broken.intersection(failed.uses):
            self.blame(failed, is_sound=False)

    def time(self) -> None:
        for case in self.cases("time"):
            plan = self.best("time", case)
            while plan and not self.work("timing.verify", "time", plan):
                if set(OPTIONAL).isdisjoint(plan.uses):
                    plan = None
                else:
                    self.probe_at_full_size(plan)
                    plan = self.best("time", case)
            routings = [""]
            if isinstance(shapes.WORKLOADS[case], Moe) and case in shapes.SWEPT:
                routings.append("skewed")
            for routing in routings:
                if plan:
                    self.contest(plan, routing)
            self.release(case)

    def contest(self, plan: Plan, routing: str) -> None:
        """A peer that ends the process must not cost gradfuse its own times."""
        for peers in (self.peers, ["cuBLAS"]):
            asked = peers_of(plan.case, peers)
            is_sound = self.work("timing.contest", "time", plan, routing, peers=asked)
            if is_sound or self.report.of_kind("step", case=plan.case, routing=routing):
                return

    def release(self, case: str) -> None:
        if self.timers[case].process and time.monotonic() < self.end:
            about = {"stage": "release", "case": case}
            self.timers[case].call("timing.release", about, SMALL_JOB_SECONDS, self.end)

    def variants(self) -> None:
        for case in self.cases("variants"):
            plans = self.usable("variants", self.variants_of(case))
            first: dict[str, Plan] = {}
            for plan in plans:
                if first.setdefault(plan.file, plan) is plan:
                    self.work("timing.variant", "variants", plan)
                else:
                    reason = f"it is the same plan as {first[plan.file].variant}"
                    self.skip(plan.about() | {"stage": "variants"}, reason)
            # The first one again shows how far the GPU's speed has drifted.
            for plan in plans[:1]:
                self.work("timing.variant", "variants", plan)
            self.release(case)

    def python(self) -> None:
        for plan in self.best_of_each("python"):
            for way in ("default stream", "side stream", "graph"):
                job = self.job("python", plan, SMALL_JOB_SECONDS * 2, way=way)
                if self.shared["simulated"] and way != "default stream":
                    self.skip(job[0], "PyTorch's streams need a GPU")
                else:
                    self.caller.call("package.call", *job, plan=plan.file, **self.shared)

    def real_layer(self) -> None:
        plans = self.best_of_each("real-layer")
        for plan in plans:
            self.await_kernels(plan)
        job = self.shared | {"plans": {plan.case: plan.file for plan in plans}}
        about = {"stage": "real-layer"}
        self.caller.call("package.real_layer", about, STAGES["real-layer"], self.deadline, **job)
        self.caller.kill()

    def peer_kernels(self) -> None:
        for case, timer in self.timers.items():
            about = {"stage": "peer-kernels", "case": case}
            if self.shared["simulated"] or not timer.process:
                self.skip(about, "it needs a GPU, and the peers that the stage time compiled")
            else:
                limit = LARGE_JOB_SECONDS
                timer.call("timing.peer_kernels", about, limit, self.deadline, **self.shared)
            timer.kill()

    def profile(self) -> None:
        profiler = find_tool("ncu")
        if not profiler:
            self.skip({"stage": "profile"}, "ncu is not installed")
            return
        flags = ["--clock-control=none", "--profile-from-start=off", "--set=detailed"]
        for plan in self.needed_by("profile")[:1]:
            report = self.report.folder.resolve() / "profile"
            worker = Worker(self.session, [profiler, *flags, "--page=details", "-fo", str(report)])
            job = self.job("profile", plan, STAGES["profile"])
            worker.call("timing.one_step", *job, plan=plan.file, **self.shared)

    def sanitize(self) -> None:
        sanitizer = find_tool("compute-sanitizer")
        if not sanitizer:
            self.skip({"stage": "sanitize"}, "compute-sanitizer is not installed")
            return
        futures = []
        for tool in ("memcheck", "synccheck", "racecheck"):
            pool = Pool(self.session, 2, [sanitizer, "--tool", tool, "--error-exitcode", "1"])
            for plan in self.needed_by("sanitize"):
                job = self.job(tool, plan, STAGES["sanitize"])
                more = self.shared | {"plan": plan.file, "runs": 1}
                futures.append(pool.submit("tasks.check", *job, **more))
        wait(futures)

    def choose_stages(self) -> list[str]:
        stages = []
        for stage in (each for each in STAGES if each in self.options.stages and self.targets):
            if stage in NEED_PYTORCH and not importlib.util.find_spec("torch"):
                self.skip({"stage": stage}, "PyTorch is not installed")
            elif BORROWED.get(stage, stage) not in self.plans:
                self.skip({"stage": stage}, "it was not packed")
            else:
                stages.append(stage)
        return stages


def main(options: Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("gpu-check: terminated"))
    scratch = tempfile.TemporaryDirectory()
    run = Run(options, scratch.name)
    try:
        run.open()
        stages = run.choose_stages()
        run.prepare(stages)
        for stage in stages:
            run.begin(stage)
            getattr(run, stage.replace("-", "_"))()
    finally:
        run.compilers.close()
        run.session.close()
        print(run.report.summary())
    return 0 if run.targets and not run.report.faults() else 1
