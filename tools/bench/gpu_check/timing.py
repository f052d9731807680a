"""The jobs at full size: gradfuse beside its peers, on the very same tensors."""

import gc
import operator
import statistics
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import peers
import torch
from runner import Record, Runner
from torch.autograd import DeviceType
from workloads import Attention, FrozenExperts, Moe

from gpu_check import rivals, shapes
from gpu_check.tasks import emit, open_runner

OURS, BOUND, RIVAL = "gradfuse", "cuBLAS", "rival"
PARTS = ("forward", "backward", "step")

Times = dict[str, float]

# The peers that this process has compiled. It serves one case.
prepared: dict[str, peers.Layer] = {}


class Contender(NamedTuple):
    """Each call queues its work and does not wait. Backward takes what forward returned."""

    forward: Callable[[], Any]
    backward: Callable[[Any], Any]


class HostEvent:
    """Stands in for a CUDA event on the simulator."""

    def record(self) -> None:
        self.at = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, later: "HostEvent") -> float:
        return 1e3 * (later.at - self.at)


class Bench:
    def __init__(self, job: Record, rounds: int = 5) -> None:
        self.job, self.case = job, job["case"]
        self.workload = shapes.WORKLOADS[self.case]
        self.simulated = job["simulated"]
        self.is_skewed = job.get("routing") == "skewed"
        self.device = "cpu" if self.simulated else "cuda"
        self.rounds, self.steps = (1, 1) if self.simulated else (rounds, 3)
        # How far each contender's outputs are from PyTorch's in f32.
        self.verdicts: dict[str, Record] = {}

    def inputs(self) -> peers.Tensors:
        return draw(self.case, self.device, self.is_skewed)

    def expected(self) -> peers.Tensors:
        return compute_reference(self.case, self.device, self.is_skewed)

    def mark(self) -> Any:
        event = HostEvent() if self.simulated else torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def sample(self, contender: Contender) -> Times:
        """The mean of a few steps. One goes ahead of them, so that the host is not waited for."""
        contender.backward(contender.forward())
        marks = [self.mark()]
        for _ in range(self.steps):
            saved = contender.forward()
            marks.append(self.mark())
            contender.backward(saved)
            marks.append(self.mark())
            del saved
        marks[-1].synchronize()
        spans = [a.elapsed_time(b) / self.steps for a, b in pairwise(marks)]
        return dict(zip(PARTS, (sum(spans[::2]), sum(spans[1::2]), sum(spans)), strict=True))

    def take_turns(self, contenders: dict[str, Contender]) -> dict[str, list[Times]]:
        """A GPU's clock falls as it warms, so no contender has all of its samples first."""
        samples: dict[str, list[Times]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, contender in contenders.items():
                samples[name].append(self.sample(contender))
        return samples

    def open_ours(self, stack: ExitStack, stepwise: bool = False) -> tuple[Runner, Record]:
        """After one step, with how far that was from PyTorch in f32."""
        expected = self.expected()
        give_back_memory()
        runner = stack.enter_context(open_runner(self.job))
        runner.bind(self.inputs())
        if stepwise:
            runner.run(stepwise=True)
            print("launches back to back")
        runner.run()
        error = peers.worst_error(runner, self.workload, expected)
        is_right = error <= peers.TOLERANCE[self.workload.type]
        return runner, {"l2_error": error, "fault": "" if is_right else f"off by {error:.1e}"}

    def ours(self, runner: Runner) -> Contender:
        """Its launches go on the default stream, as PyTorch's do."""

        def issue(phase: str, *_: object) -> None:
            runner.ask(phase)
            if self.simulated:
                runner.ask("wait")

        return Contender(partial(issue, "forward"), partial(issue, "backward"))

    def bound(self) -> Contender:
        """The step's GEMMs alone, as dense batches."""
        gemms = self.workload.gemms()
        calls = peers.library_calls(gemms, self.workload.type, self.device)
        for gemm, call in zip(gemms, calls, strict=True):
            alone = Contender(call, lambda _: None)
            ms = statistics.median(self.sample(alone)["step"] for _ in range(2))
            emit("gemm", **gemm._asdict(), flops=gemm.flops, ms=ms)

        def issue(phase: str, *_: object) -> None:
            for gemm, call in zip(gemms, calls, strict=True):
                if gemm.phase == phase:
                    call()

        return Contender(partial(issue, "forward"), partial(issue, "backward"))

    def name_of(self, contender: str) -> str:
        if isinstance(self.workload, Attention):
            return {"eager": "SDPA", "compiled": "FlexAttention"}.get(contender, contender)
        if contender != RIVAL:
            return contender
        return "SonicMoE" if isinstance(self.workload, Moe) else "QuACK"

    def peer(self, name: str) -> peers.Peer:
        layer: peers.Layer = peers.head
        if isinstance(self.workload, Moe):
            layer = partial(peers.moe_without_atomics, chosen=self.workload.chosen)
        elif isinstance(self.workload, FrozenExperts):
            layer = peers.frozen_experts
        elif isinstance(self.workload, Attention):
            make = make_flex_attention if name == "compiled" else peers.make_attention
            layer = make(self.workload, torch.device(self.device))
        if name == "compiled":
            layer = prepared.get(name) or torch.compile(layer, dynamic=False)
        elif name == RIVAL:
            layer = rivals.make_layer(self.workload, self.job["wheels"], not self.is_skewed)
        return peers.Peer(layer, self.inputs())

    def compile(self, name: str) -> peers.Layer:
        peer = self.peer(name)
        peer.run()
        return peer.layer

    def contender(self, name: str) -> Contender:
        if name == BOUND:
            return self.bound()
        peer = self.peer(name)
        found, expected = peer.outputs(), self.expected()
        errors = [(found[n].float() - want).norm() / want.norm() for n, want in expected.items()]
        self.verdicts[name] = {"peer_error": float(torch.stack(errors).max())}
        return Contender(peer.forward, peer.backward)


def make_flex_attention(workload: Attention, device: torch.device) -> peers.Layer:
    """Its summary of the mask is made once, and is not timed."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    tokens, reach = workload.tokens, workload.window or workload.tokens

    def is_seen(_batch: Any, _head: Any, query: Any, key: Any) -> Any:
        return (query >= key) & (query - key < reach) if workload.window else query >= key

    mask = create_block_mask(is_seen, None, None, tokens, tokens, device=device)
    return lambda q, k, v: flex_attention(q, k, v, block_mask=mask)


@lru_cache(maxsize=1)
def draw(case: str, device: str, skewed: bool) -> peers.Tensors:
    return peers.draw_inputs(shapes.WORKLOADS[case], device, skewed)


@lru_cache(maxsize=1)
def compute_reference(case: str, device: str, skewed: bool) -> peers.Tensors:
    return peers.reference(shapes.WORKLOADS[case], draw(case, device, skewed))


def give_back_memory() -> None:
    """To the runner and to other processes, which do not share PyTorch's allocator."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def summarize(samples: list[Times], ours: list[Times]) -> Record:
    """The medians, and those of each round's time over gradfuse's."""
    ms, ratios = {}, {}
    for part in PARTS:
        times = [sample[part] for sample in samples]
        ms[part] = statistics.median(times)
        ratios[part] = statistics.median(map(operator.truediv, times, (s[part] for s in ours)))
    return {"ms": ms, "over_ours": ratios, "steps_ms": [sample["step"] for sample in samples]}


def list_launches(peer: peers.Peer, steps: int = 3) -> list[tuple[str, float]]:
    """Each of a peer's launches that takes over 10 microseconds, in order, with its time."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(steps):
            peer.run()
        torch.cuda.synchronize()
    events = [each for each in profiler.events() if each.device_type == DeviceType.CUDA]
    events.sort(key=lambda each: each.time_range.start)
    last = events[len(events) - len(events) // steps :]
    times = [(each.name[:100], each.time_range.elapsed_us() / 1e3) for each in last]
    return [(name, ms) for name, ms in times if ms > 0.01]


def release(job: Record) -> None:
    draw.cache_clear()
    compute_reference.cache_clear()
    give_back_memory()


def prepare(job: Record) -> None:
    """Has a peer compile itself, while the first stages run."""
    if job["by"]:
        prepared[job["by"]] = Bench(job).compile(job["by"])
    release(job)


def verify(job: Record) -> None:
    with ExitStack() as stack:
        emit("check", **Bench(job).open_ours(stack, stepwise=True)[1])


def contest(job: Record) -> None:
    bench = Bench(job)
    with ExitStack() as stack:
        runner, bench.verdicts[OURS] = bench.open_ours(stack)
        contenders = {OURS: bench.ours(runner)}
        for name in job["peers"]:
            if name not in (BOUND, "eager", *prepared):
                emit("skipped", by=name, reason="it was not compiled in this process")
            elif name != BOUND or not bench.is_skewed:
                try:
                    contenders[name] = bench.contender(name)
                except Exception:
                    emit("failure", by=name, fault="the peer failed", log=traceback.format_exc())
        samples = bench.take_turns(contenders)
        for name, taken in samples.items():
            figures = summarize(taken, samples[OURS]) | bench.verdicts.get(name, {})
            emit("step", by=bench.name_of(name), **figures)
        emit("kernels", kernels=runner.time_kernels(bench.workload.tokens, 2 * bench.rounds - 1))


def variant(job: Record) -> None:
    bench = Bench(job, rounds=3)
    with ExitStack() as stack:
        runner, verdict = bench.open_ours(stack)
        taken = bench.take_turns({OURS: bench.ours(runner)})[OURS]
        kernels = runner.time_kernels(bench.workload.tokens, 2 * bench.rounds - 1)
        emit("variant", ms=summarize(taken, taken)["ms"], kernels=kernels, **verdict)


def peer_kernels(job: Record) -> None:
    """PyTorch's profiler slows all later launches of its process, so this comes last."""
    bench = Bench(job)
    for name, layer in prepared.items():
        launches = list_launches(peers.Peer(layer, bench.inputs()))
        emit("peer kernels", by=bench.name_of(name), kernels=launches)


def one_step(job: Record) -> None:
    """For a profiler that waits for cudaProfilerStart."""
    bench = Bench(job)
    with open_runner(job) as runner:
        inputs = bench.inputs()
        give_back_memory()
        runner.bind(inputs)
        with torch.cuda.profiler.profile():
            runner.run()
