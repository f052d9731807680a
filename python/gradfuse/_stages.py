"""Which ops become which program.

Most graphs are one program. But autograd must see that one result is computed from another, or a
hook on that other, or a gradient by it, would miss the path. So what follows a result is a later
program, which takes the result as an argument. So is what follows an op that is left to PyTorch.
Each op runs as early as it can, which makes the programs as few as they can be.
"""

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

from gradfuse._expansion import Expansion, find_base, is_number, is_view
from gradfuse._sizes import get_example
from gradfuse._values import Op, Value

_FREE = "reshape", "transpose", "broadcast", "slice", "cast", "stop_gradient"
PRODUCTS = "linear", "matmul", "grouped_gemm", "grouped_linear"
_COSTLY = *PRODUCTS, "embedding", "index_add", "top_k", "moe_plan", "rule"


class Stage(NamedTuple):
    level: int
    # Sources, and what earlier stages pass on, in the order of their first use.
    arguments: list[Value]
    ops: list[Op]
    results: list[Value]
    # The positions of the results that are nodes of the graph, and of those that are passed on.
    nodes: dict[fx.Node, int]
    passed: dict[Value, int]


def find_layout(node: fx.Node) -> list[int] | None:
    """A tensor's axes by falling stride, or None if it is contiguous. This adds no guard."""
    value = node.meta["val"]
    sizes, strides = ([get_example(n) for n in each] for each in (value.shape, value.stride()))
    step = 1
    for size, stride in reversed(list(zip(sizes, strides, strict=True))):
        if size != 1 and stride != step and all(sizes):
            return sorted(range(value.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))
        step *= size
    return None


def _stops_gradient(node: fx.Node) -> bool:
    value = node.meta.get("val")
    is_discrete = isinstance(value, Tensor) and not value.is_floating_point()
    return is_discrete or is_number(node) or node.target is torch.ops.aten.detach.default


def _choose_outputs(needed: Iterable[object], on_host: Collection[fx.Node]) -> list[fx.Node]:
    """The host makes a view from its base, if it shares memory or has strides of its own."""
    tensors = (x for x in needed if isinstance(x, fx.Node) and not is_number(x))
    bases = {x: find_base(x, on_host) for x in tensors}
    counts = collections.Counter(bases.values())
    chosen = [
        node if counts[base] == 1 and find_layout(node) is None else base
        for node, base in bases.items()
        if base.op != "placeholder" and base not in on_host
    ]
    return list(dict.fromkeys(chosen))


def find_followed(results: Sequence[object], recorded: Collection[fx.Node]) -> set[fx.Node]:
    """Those of the `recorded` results that a gradient passes on its way from another."""
    outputs = [each for each in _choose_outputs(results, ()) if not _stops_gradient(each)]
    found, pending = set(), [x for each in outputs for x in each.all_input_nodes]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if _stops_gradient(node) else node.all_input_nodes
    return {each for each in found if each in recorded and each.op != "placeholder"}


def _find_ops(results: Iterable[Value], stops: Collection[Op] = ()) -> list[Op]:
    found, pending = set(), list(results)
    while pending:
        if (op := pending.pop().maker) and op not in found and op not in stops:
            found.add(op)
            pending += op.operands
    return sorted(found, key=lambda op: op.number)


def _find_repeated(ops: Sequence[Op], parameters: Collection[Value]) -> set[Op]:
    """What each stage computes for itself, so that it is not held in memory until then.

    That is views and casts, custom derivatives, and what is cheap to make from parameters and from
    inputs that have no gradient, such as masks.
    """
    rules = (op for op in ops if op.name == "rule")
    derivatives = {x.maker for op in rules for x in op.operands[-len(op.results) :]}
    cheap: set[Op] = set()

    def is_cheap(x: Value) -> bool:
        if x.maker:
            return x.maker in cheap
        return x.level == 0 and (x in parameters or not x.is_active)

    for op in ops:
        if op.name not in _COSTLY and all(map(is_cheap, op.operands)):
            cheap.add(op)
        if op.name != "rule" and any(each.maker in derivatives for each in op.operands):
            derivatives.add(op)
    return cheap | {op for op in ops if op.name in _FREE or op in derivatives}


def plan_stages(
    expansion: Expansion, results: Sequence[object], parameters: Collection[fx.Node]
) -> list[Stage]:
    on_host = expansion.on_host
    needed = [*results, *(x for node in on_host for x in node.all_input_nodes)]
    # A view that PyTorch makes may reach any element of its base.
    needed += [find_base(x.all_input_nodes[0], on_host) for x in on_host if is_view(x)]
    outputs = {node: expansion.values[node] for node in _choose_outputs(needed, on_host)}
    visible = {find_base(x) for x in results if isinstance(x, fx.Node)}

    everything = _find_ops(outputs.values())
    weights = {
        x for x, by in expansion.sources.items() if isinstance(by, fx.Node) and by in parameters
    }
    passable = set(everything) - _find_repeated(everything, weights)

    stages: list[Stage] = []
    wanted: dict[Value, None] = {}
    for level in range(max((each.level for each in outputs.values()), default=-1), -1, -1):
        nodes = [node for node, value in outputs.items() if value.level == level]
        given = [outputs[node] for node in nodes]
        shared = {given[at]: at for at, x in enumerate(nodes) if find_base(x) not in visible}
        passed = {}
        for value in (each for each in wanted if each.level == level):
            passed[value] = shared.get(value, len(given))
            given += [] if value in shared else [value]
        if not given:
            continue
        earlier = {op for op in passable if op.results[0].level < level}
        ops = _find_ops(given, earlier)
        used = [*(x for op in ops for x in op.operands), *given]
        arguments = list({x: None for x in used if x.maker is None or x.maker in earlier})
        wanted |= {x: None for x in arguments if x.maker}
        positions = {node: at for at, node in enumerate(nodes)}
        stages.append(Stage(level, arguments, ops, given, positions, passed))
    return stages[::-1]
