"""The workloads in PyTorch, written to be as fast as its own ops allow."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from runner import Runner
from torch import Tensor
from workloads import (
    FROZEN,
    Attention,
    Bytes,
    CrossEntropy,
    FrozenExperts,
    Gemm,
    Head,
    Labels,
    Linear,
    Moe,
    SwiGlu,
    Workload,
)

Tensors = dict[str, Tensor]
Layer = Callable[..., Tensor]

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# The relative L2 distance from `reference` past which an output is wrong. In f32 it leaves room
# for a token whose router scores nearly tie, and which goes to another expert.
TOLERANCE = {"f32": 1e-2, "bf16": 2e-2}


def draw_inputs(workload: Workload, device: str, skewed: bool = False) -> Tensors:
    torch.manual_seed(0)
    inputs = {}
    for name, spec in workload.inputs().items():
        if isinstance(spec, Labels):
            inputs[name] = torch.randint(spec.classes, (spec.length,), device=device)
        elif isinstance(spec, Bytes):
            inputs[name] = torch.randint(256, spec.shape, dtype=torch.uint8, device=device)
        else:
            values = torch.empty(spec.shape, device=device).normal_(0, spec.deviation)
            inputs[name] = values.to(TYPES[workload.type])
    if skewed:
        # A constant feature gives the expert of rank r a prior of 1 / r.
        ranks = 1 + torch.randperm(len(inputs["router"]), device=device)
        inputs["x"][:, 0] = 1
        inputs["router"][:, 0] = -ranks.log()
    return inputs


def route(x: Tensor, router: Tensor, chosen: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's slot and gate, sorted by expert, and where each expert's rows end."""
    # The softmax of the best logits equals the best probabilities over their sum.
    best, experts = (x @ router.T).float().topk(chosen)
    experts, slots = experts.flatten().sort(stable=True)
    everyone = torch.arange(len(router), device=x.device)
    ends = torch.searchsorted(experts, everyone, right=True, out_int32=True)
    gates = best.softmax(-1).flatten().index_select(0, slots)
    return slots, gates.to(x.dtype)[:, None], ends


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def grouped_mm(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(rows, weights.transpose(1, 2), offs=ends)


def moe_grouped(
    x: Tensor,
    router: Tensor,
    gate_up: Tensor,
    down: Tensor,
    *,
    chosen: int,
    gemm: Layer = grouped_mm,
) -> Tensor:
    slots, gates, ends = route(x, router, chosen)
    tokens = slots // chosen
    # The gates scale the narrow side, so that the wide one is not saved.
    hidden = swiglu(gemm(x.index_select(0, tokens), gate_up, ends)) * gates
    rows = gemm(hidden, down, ends)
    return torch.zeros_like(x).index_add_(0, tokens, rows)


class Spread(torch.autograd.Function):
    """Tokens to rows. `places` holds each token's rows, so that backward is a gather too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return x[tokens]

    @staticmethod
    def backward(ctx: Any, rows: Tensor) -> tuple[Tensor, None, None]:
        return rows[ctx.saved_tensors[0]].sum(1), None, None


class Collect(torch.autograd.Function):
    """The transpose of `Spread`."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(tokens)
        return rows[places].sum(1)

    @staticmethod
    def backward(ctx: Any, out: Tensor) -> tuple[Tensor, None, None]:
        return out[ctx.saved_tensors[0]], None, None


def moe_without_atomics(
    x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, *, chosen: int
) -> Tensor:
    """For a GPU, where `index_add_` would add each element with an atomic in 16 bits."""
    slots, gates, ends = route(x, router, chosen)
    numbers = torch.arange(len(slots), device=x.device)
    maps = slots // chosen, torch.empty_like(slots).scatter(0, slots, numbers).view(-1, chosen)
    hidden = swiglu(grouped_mm(Spread.apply(x, *maps), gate_up, ends)) * gates
    return Collect.apply(grouped_mm(hidden, down, ends), *maps)


def moe_loop(
    x: Tensor, router: Tensor, gate_up: list[Tensor], down: list[Tensor], *, chosen: int
) -> Tensor:
    slots, gates, ends = route(x, router, chosen)
    tokens = slots // chosen
    counts = ends.diff(prepend=ends.new_zeros(1)).tolist()
    # One gather and a split: a gather for each expert would add up a whole gradient of x for each.
    split = (each.split(counts) for each in (tokens, gates, x.index_select(0, tokens)))
    out = torch.zeros_like(x)
    for token, gate, rows, first, second in zip(*split, gate_up, down, strict=True):
        out.index_add_(0, token, F.linear(swiglu(F.linear(rows, first)) * gate, second))
    return out


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight)


def head(x: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(F.linear(x, head), labels)


def frozen_experts(x: Tensor, choices: Tensor, **weights: Tensor) -> Tensor:
    frozen = weights.get("frozen")
    if frozen is None:
        codes = torch.stack([weights["bytes"] >> 4, weights["bytes"] & 15], -1).flatten(-2)
        frozen = (weights["table"][codes.int()] * weights["scales"]).flatten(-2)
    everyone = torch.arange(len(frozen), device=x.device)
    return grouped_mm(x, frozen, (choices[:, None] <= everyone).sum(0, dtype=torch.int32))


def make_attention(workload: Attention, device: torch.device) -> Layer:
    """A window needs a mask, which is made once and in the form that the kernel reads."""
    mask = None
    if workload.window:
        positions = torch.arange(workload.tokens, device=device)
        age = positions[:, None] - positions
        is_seen = (age >= 0) & (age < workload.window)
        mask = torch.where(is_seen, 0, -torch.inf).to(TYPES[workload.type])
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)


def milliseconds(work: Callable[[], object], on_gpu: bool) -> float:
    if not on_gpu:
        begin = time.perf_counter()
        work()
        return 1e3 * (time.perf_counter() - begin)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def flatten(events: list[Any]) -> list[Any]:
    return [each for event in events for each in (event, *flatten(event.children))]


class Peer:
    """A layer on its inputs. Those named in `split` become a weight for each expert."""

    def __init__(self, layer: Layer, inputs: Tensors, split: tuple[str, ...] = ()) -> None:
        self.layer = layer
        self.cotangent = inputs.get("grad.out")
        self.arguments: dict[str, Any] = {n: t for n, t in inputs.items() if n != "grad.out"}
        self.leaves: dict[str, list[Tensor]] = {}
        for name, tensor in self.arguments.items():
            if tensor.is_floating_point() and name not in FROZEN:
                parts = tensor.unbind() if name in split else [tensor]
                self.leaves[name] = [part.detach().requires_grad_() for part in parts]
                self.arguments[name] = self.leaves[name] if name in split else self.leaves[name][0]

    def forward(self) -> Tensor:
        return self.layer(**self.arguments)

    def backward(self, out: Tensor) -> tuple[Tensor, ...]:
        leaves = [leaf for group in self.leaves.values() for leaf in group]
        return torch.autograd.grad(out, leaves, self.cotangent)

    def run(self) -> None:
        self.backward(self.forward())

    def outputs(self) -> Tensors:
        out = self.forward()
        gradients = iter(self.backward(out))
        outputs = {"out": out.detach()}
        for name, group in self.leaves.items():
            parts = [next(gradients) for _ in group]
            is_split = isinstance(self.arguments[name], list)
            outputs[f"grad.{name}"] = torch.stack(parts) if is_split else parts[0]
        return outputs

    def memory(self) -> tuple[int, int]:
        """The most that a step's CPU tensors hold at once: all of them, and the temporary ones.

        The allocator's waste is left out, and so are the buffers of the BLAS library.
        """
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            out = self.forward()
            outputs = out, self.backward(out)
        events = flatten(profile.kineto_results.experimental_event_tree())
        changes = [event for event in events if event.name == "[memory]"]
        changes.sort(key=lambda event: event.start_time_ns)
        sizes = [event.extra_fields.alloc_size for event in changes]
        last_change = {event.extra_fields.ptr: place for place, event in enumerate(changes)}
        kept = {place for place in last_change.values() if sizes[place] > 0}
        temporary = (size for place, size in enumerate(sizes) if place not in kept)
        del outputs
        return max(accumulate(sizes)), max(accumulate(temporary, initial=0))


def make_peers(workload: Workload, inputs: Tensors) -> dict[str, Peer]:
    """By name. The one called "compiled" compiles when it first runs."""
    if isinstance(workload, Attention):
        return {"eager": Peer(make_attention(workload, inputs["q"].device), inputs)}
    if isinstance(workload, FrozenExperts):
        return {"eager": Peer(frozen_experts, inputs)}
    compile_ = partial(torch.compile, dynamic=False)
    if not isinstance(workload, Moe):
        layers: dict[type, Layer] = {
            Head: head,
            Linear: linear,
            SwiGlu: swiglu,
            CrossEntropy: cross_entropy,
        }
        layer = layers[type(workload)]
        return {"eager": Peer(layer, inputs), "compiled": Peer(compile_(layer), inputs)}

    # torch.compile takes grouped_mm in bf16 alone; otherwise it compiles what lies around it.
    gemm = grouped_mm if workload.type == "bf16" else torch.compiler.disable(grouped_mm)
    compiled = partial(compile_(moe_grouped), chosen=workload.chosen, gemm=gemm)
    return {
        "grouped_mm": Peer(partial(moe_grouped, chosen=workload.chosen), inputs),
        "loop": Peer(partial(moe_loop, chosen=workload.chosen), inputs, ("gate_up", "down")),
        "compiled": Peer(compiled, inputs),
    }


def reference(workload: Workload, inputs: Tensors) -> Tensors:
    """The outputs with everything in f32, the router's logits included."""
    wide = {name: t.float() if t.is_floating_point() else t for name, t in inputs.items()}
    peers = make_peers(replace(workload, type="f32"), wide)
    return peers["loop" if "loop" in peers else "eager"].outputs()


def worst_error(runner: Runner, workload: Workload, expected: Tensors) -> float:
    """The largest relative L2 error among the outputs of the runner's last step, or NaN."""
    errors = []
    for name, want in expected.items():
        dtype = TYPES[workload.type] if want.dim() else torch.float32
        found = runner.read(name, torch.empty(want.shape, dtype=dtype, device=want.device))
        errors.append(found.float().sub_(want).norm() / want.norm())
    return float(torch.stack(errors).max())


def library_calls(gemms: list[Gemm], type_: str, device: str) -> list[Callable[[], Tensor]]:
    """A call of PyTorch's BLAS, which on a GPU is cuBLAS, for each GEMM, on random operands."""

    @cache
    def matrix(use: str, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=TYPES[type_], device=device).squeeze(0)

    def call(gemm: Gemm) -> Callable[[], Tensor]:
        _, batch, m, n, k, transpose_a, transpose_b = gemm
        a = matrix("a", batch, k, m).mT if transpose_a else matrix("a", batch, m, k)
        b = matrix("b", batch, n, k).mT if transpose_b else matrix("b", batch, k, n)
        return partial(torch.matmul, a, b, out=matrix("out", batch, m, n))

    return [call(gemm) for gemm in gemms]


def library_gemm(gemm: Gemm, type_: str, device: str) -> Callable[[], float]:
    """Times one such call."""
    (call,) = library_calls([gemm], type_, device)
    return partial(milliseconds, call, on_gpu=device != "cpu")


def onednn_gemm(gemm: Gemm) -> Callable[[], float]:
    """The same for oneDNN in f32, on operands that are in its own layout already."""
    a, b = (torch.randn(rows, gemm.k).to_mkldnn() for rows in (gemm.m, gemm.n))
    return partial(milliseconds, partial(F.linear, a, b), on_gpu=False)
