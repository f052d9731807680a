"""Which nodes of a functional graph become which program, and which are left to the host.

Most graphs are one program. But autograd must see that one result is computed from another, or a
hook on that other, or a gradient by it, would miss the path. So what follows a result is a later
program, which takes the result as an argument.
"""

import collections
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

from gradfuse._inference import RULE, get_example
from gradfuse._writer import is_number

aten = torch.ops.aten


class Stage(NamedTuple):
    # What it takes from earlier stages, or from the host's views.
    passed: list[fx.Node]
    # What it computes, and the graph's inputs that it reads.
    nodes: set[fx.Node]
    outputs: list[fx.Node]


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


def _find_ancestors(nodes: Iterable[fx.Node], is_last: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """`nodes`, and the tensors that they are computed from, as far back as `is_last`."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found and not is_number(node):
            found.add(node)
            pending += [] if is_last(node) else node.all_input_nodes
    return found


def _is_view(node: fx.Node) -> bool:
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return getattr(maker.target, "is_view", False)


def _find_base(node: fx.Node) -> fx.Node:
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _stops_gradient(node: fx.Node) -> bool:
    value = node.meta.get("val")
    is_discrete = isinstance(value, Tensor) and not value.is_floating_point()
    return is_discrete or node.target is aten.detach.default


def _choose_outputs(results: Iterable[object]) -> list[fx.Node]:
    """The host makes a view from its base, if it shares memory or has strides of its own."""
    bases = {x: _find_base(x) for x in results if isinstance(x, fx.Node) and not is_number(x)}
    counts = collections.Counter(bases.values())
    chosen = [
        node if counts[base] == 1 and find_layout(node) is None else base
        for node, base in bases.items()
        if base.op != "placeholder"
    ]
    return list(dict.fromkeys(chosen))


def _find_repeated(nodes: Sequence[fx.Node]) -> set[fx.Node]:
    """What each stage computes for itself: constants, views, casts and custom derivatives."""
    constants: set[fx.Node] = set()
    derivatives = {x for node in nodes if node.target is RULE for x in node.args[3]}
    for node in nodes:
        operands = [each for each in node.all_input_nodes if not is_number(each)]
        if node.op != "placeholder" and constants.issuperset(operands):
            constants.add(node)
        if node.target is not RULE and not derivatives.isdisjoint(operands):
            derivatives.add(node)
    cheap = {x for x in nodes if _is_view(x) or x.target is aten._to_copy.default}
    lists = {x for x in nodes if not isinstance(x.meta.get("val"), Tensor)}
    return constants | derivatives | cheap | lists


def plan_stages(
    nodes: Sequence[fx.Node], recorded: Collection[fx.Node], on_host: Collection[fx.Node]
) -> list[Stage]:
    """`recorded` has the results that require a gradient, and `on_host` the host's scalars."""
    outputs = _choose_outputs(nodes[-1].args[0])
    operands = (x for each in outputs if not _stops_gradient(each) for x in each.all_input_nodes)
    followed = _find_ancestors(operands, _stops_gradient).intersection(recorded)
    followed = {each for each in followed if each.op != "placeholder"}

    levels: dict[fx.Node, int] = {}
    for node in nodes:
        after = [levels[x] + (x in followed) for x in node.all_input_nodes if not is_number(x)]
        levels[node] = max([*after, -1 if node.op == "placeholder" or _is_view(node) else 0])
    computed = {x for x in nodes if x.op != "placeholder" and x not in on_host}
    passable = followed | (computed - _find_repeated(nodes))

    stages = []
    for level in range(max(map(levels.__getitem__, outputs), default=-1), -1, -1):
        if given := [each for each in outputs if levels[each] == level]:
            earlier = {each for each in passable if levels[each] < level}
            needed = _find_ancestors(given, earlier.__contains__)
            passed = [each for each in nodes if each in needed and each in earlier]
            outputs += [each for each in passed if each not in outputs and not _is_view(each)]
            stages.append(Stage(passed, needed - earlier, given))
    return stages[::-1]
