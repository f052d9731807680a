"""Compiles a graph that Dynamo has captured.

    Dynamo's graph -> functional ATen (_functional) -> gf ops (_aten) -> IR (_writer)

The tensor work becomes one program, or a few (_stages). A small graph on the host computes the
numbers that vary, calls the programs, and gives the results eager's views and strides.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._subclasses.fake_tensor import (
    FakeTensorMode,
    is_fake,
    maybe_get_fake_mode,
    unset_fake_temporarily,
)
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from gradfuse._amendments import Findings
from gradfuse._autograd import Runner, check_kind, require_gradient
from gradfuse._emit import traced_device
from gradfuse._functional import functionalize
from gradfuse._inference import get_example, is_symbolic
from gradfuse._native import Error
from gradfuse._origins import RANDOM_INPUT, Origin, locate
from gradfuse._stages import Stage, find_layout, plan_stages
from gradfuse._step import Options, read_program
from gradfuse._types import DTYPES
from gradfuse._writer import Writer, fix_number, is_number


class Request(NamedTuple):
    name: str
    origin: Origin
    options: Options
    findings: Findings
    # The names of some of the graph's inputs, by position. They come first, in this order.
    names: dict[int, str]
    # The positions of the inputs whose first axis is expected to vary.
    dynamic: frozenset[int] = frozenset()
    # Whether those must vary, and no others may.
    is_exact: bool = False


class Lowered(NamedTuple):
    # Takes and gives what the captured graph does.
    host: Callable[..., Sequence[Any]]
    runners: list[Runner]


class _Written(NamedTuple):
    runner: Runner
    # The program's arguments: these tensors, and then these numbers.
    tensors: list[fx.Node]
    numbers: dict[tuple[fx.Node | None, torch.dtype], Tensor]


def _make_plain(example: Any) -> Any:
    """A fake tensor with the example's sizes, of no subclass and with no history."""
    if not isinstance(example, Tensor):
        return example
    plain = torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device=example.device
    )
    # Dynamo passes a float that varies as a tensor, which knows the float's symbol.
    inner = example.from_functional() if isinstance(example, FunctionalTensor) else example
    if (symbol := getattr(inner, "item_memo", None)) is not None:
        plain.item_memo = symbol
    return plain.requires_grad_(example.requires_grad)


def _restride(dense: Tensor, order: Sequence[int], strides: Sequence[int] | None) -> Tensor:
    """Programs give contiguous tensors, and PyTorch's ops keep the order of an operand's axes."""
    placement = {"dtype": dense.dtype, "device": dense.device}
    if strides is not None:
        return torch.empty_strided(dense.shape, strides, **placement).copy_(dense)
    return torch.empty_permuted(dense.shape, order, **placement).copy_(dense)


def _fix_gaps(value: Tensor) -> list[float] | None:
    """The strides of a tensor that has gaps, as an `autograd.Function` may give."""
    pairs = zip(value.shape, value.stride(), strict=True)
    span = 1 + sum((get_example(size) - 1) * get_example(stride) for size, stride in pairs)
    has_gaps = span > get_example(value.numel()) and all(map(get_example, value.stride()))
    return list(map(fix_number, value.stride())) if has_gaps else None


def _find_host_scalars(nodes: Iterable[fx.Node], excluded: Collection[Any]) -> dict[fx.Node, None]:
    """Dynamo makes a float64 tensor of a NumPy scalar, which to eager is a number."""
    found: dict[fx.Node, None] = {}
    for node in nodes:
        value = node.meta.get("val")
        if (
            isinstance(value, Tensor)
            and (value.dtype, value.ndim, value.is_cpu) == (torch.float64, 0, True)
            and node not in excluded
            and all(each in found for each in node.all_input_nodes)
        ):
            found[node] = None
    return found


def _find_varying(inputs: Sequence[Any]) -> frozenset[int]:
    return frozenset(
        at
        for at, each in enumerate(inputs)
        if isinstance(each, Tensor) and each.ndim and is_symbolic(each.shape[0])
    )


def find_symbolic_rows(graph: fx.GraphModule) -> frozenset[int]:
    """The inputs whose first size was a symbol when Dynamo captured the graph."""
    nodes = graph.graph.find_nodes(op="placeholder")
    return _find_varying([each.meta.get("example_value") for each in nodes])


class _Lowering:
    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], request: Request) -> None:
        self._request = request
        self._is_concrete = not any(map(is_fake, inputs))
        given = graph.graph.find_nodes(op="placeholder")
        self._names = [request.names.get(at, node.name) for at, node in enumerate(given)]
        for name, each in zip(self._names, inputs, strict=True):
            if isinstance(each, Tensor):
                check_kind(each, name)
        self._inputs = [_make_plain(each) for each in inputs]
        for at, node in enumerate(given):  # Dynamo traces a float32, and then passes a float64.
            if node.name.startswith(RANDOM_INPUT) and inputs[at].is_floating_point():
                self._inputs[at] = self._inputs[at].double()
        if request.is_exact:
            self._fix_rows(self._find_varying() - request.dynamic)
        self._module, flags = functionalize(
            graph, self._inputs, self._names, request.origin, request.findings.is_lazy
        )
        self._nodes = list(self._module.graph.nodes)
        self._placeholders = self._nodes[: len(inputs)]
        self._results = self._nodes[-1].args[0]
        # The results that require a gradient, and whether each has a node of autograd.
        self._recorded = {self._results[at]: flag for at, flag in flags.items()}

        self._host_numbers: dict[fx.Node, None] = {}
        for node in filter(is_number, self._nodes):
            if all(x.op == "placeholder" or x in self._host_numbers for x in node.all_input_nodes):
                self._host_numbers[node] = None
        pairs = zip(self._placeholders, self._inputs, strict=True)
        active = [node for node, each in pairs if isinstance(each, Tensor) and each.requires_grad]
        self._host_scalars = _find_host_scalars(self._nodes, [*self._results, *active])
        self._arguments = [
            at
            for at in dict.fromkeys([*request.names, *range(len(inputs))])
            if isinstance(each := self._inputs[at], Tensor)
            and (each.dtype in DTYPES.values() or self._is_read(self._placeholders[at]))
        ]
        self._stages = plan_stages(self._nodes, self._recorded, self._host_scalars)

    def _is_read(self, node: fx.Node) -> bool:
        return node not in self._host_scalars and not all(map(is_number, node.users))

    def _find_varying(self) -> frozenset[int]:
        return _find_varying(self._inputs)

    def _fix_rows(self, positions: Iterable[int]) -> None:
        for at in positions:
            fix_number(self._inputs[at].shape[0])

    def _write(self, stage: Stage, dynamic: Collection[int]) -> _Written:
        name, origin, options, findings, *_ = self._request
        writer, taken = Writer(name, origin, self._host_numbers), []
        is_recorded, device = bool(self._recorded), stage.outputs[0].meta["val"].device
        for at in self._arguments:
            node = self._placeholders[at]
            if stage is self._stages[0] or node in stage.nodes or at in dynamic:
                is_active = is_recorded and self._inputs[at].requires_grad
                writer.add_argument(node, self._names[at], at in dynamic, is_active)
                taken.append(node)
        varying = _find_varying([node.meta["val"] for node in stage.passed])
        for at, node in enumerate(stage.passed):
            writer.add_argument(node, f"value.{at}", at in varying, is_recorded)
            taken.append(node)
        if not taken:
            writer.add_place(device)
        needed = stage.nodes - self._host_scalars.keys()
        for node in self._host_scalars:
            if not needed.isdisjoint(node.users):
                writer.add_host_scalar(node, device)
        with torch.no_grad(), torch._C._DisableAutocast():
            for node in self._nodes:
                if node in needed and node.op != "placeholder":
                    writer.add_node(node)
        program = read_program(writer.finish(stage.outputs), name, options)
        reads = list(findings.reads.values())
        return _Written(Runner(program, reads=reads), taken, writer.numbers)

    def _write_most_dynamic(self) -> list[_Written]:
        """What the IR cannot leave open is fixed by a guard, so another size is traced anew."""
        request = self._request
        # Dynamo fixes sizes of 0 and 1. As `?` they share the compilation of the other sizes.
        rows = {at: self._inputs[at].shape[0] for at in request.dynamic}
        few = frozenset(at for at, n in rows.items() if self._is_concrete or n < 2)
        must_vary = request.dynamic if request.is_exact and not few else frozenset()
        for node in self._nodes:
            if isinstance(value := node.meta.get("val"), Tensor):
                with locate(node, request.origin):
                    list(map(fix_number, value.shape[1:]))
        while True:
            dynamic = self._find_varying() | few
            try:
                written = [self._write(each, dynamic) for each in self._stages]
            except Error:
                if not dynamic:
                    raise
                if few:
                    few = frozenset()
                elif dynamic == self._find_varying():
                    if must_vary:
                        raise
                    self._fix_rows(dynamic)
                continue
            for at in must_vary - self._find_varying():
                raise Error(
                    f"{request.name}: the first axis of '{self._names[at]}' cannot vary, since the "
                    "function moves or slices that axis, reads its size, or pairs it with a static "
                    "one. Change dynamic=[...]; an empty list compiles for each shape."
                )
            if dynamic == self._find_varying() | few:
                return written

    def lower(self) -> Lowered:
        host = fx.Graph()
        made: dict[fx.Node, Any] = {x: host.placeholder(x.name) for x in self._placeholders}
        active = [at for at in self._arguments if self._inputs[at].requires_grad]
        sources = [made[self._placeholders[at]] for at in active]

        def finish(node: fx.Node, value: fx.Node) -> fx.Node:
            if node in self._recorded:
                value = host.call_function(require_gradient, (value, sources, self._recorded[node]))
            return made.setdefault(node, value)

        def make(node: fx.Node) -> Any:
            if node in made:
                return made[node]
            if is_number(node) and node not in self._host_numbers:
                with locate(node, self._request.origin):
                    return fix_number(node.meta["val"])
            if node.op == "get_attr":
                with unset_fake_temporarily():
                    number = getattr(self._module, str(node.target)).item()
                return host.call_function(torch.scalar_tensor, (number,), {"dtype": torch.float64})
            operands = fx.node.map_arg((node.args, node.kwargs), make)
            return finish(node, host.call_function(node.target, *operands))

        written = self._write_most_dynamic() if self._stages else []
        given = [host.placeholder(f"runner{at}") for at in range(len(written))]
        for runner, stage, (_, tensors, numbers) in zip(given, self._stages, written, strict=True):
            arguments = list(map(make, tensors))
            for (node, dtype), tensor in numbers.items():
                placement = {"dtype": dtype, "device": tensor.device}
                number = 0 if node is None else make(node)
                arguments.append(host.call_function(torch.scalar_tensor, (number,), placement))
            call = host.call_method("run", (runner, *arguments))
            for index, node in enumerate(stage.outputs):
                value = host.call_function(operator.getitem, (call, index))
                if layout := find_layout(node):
                    strides = _fix_gaps(node.meta["val"])
                    value = host.call_function(_restride, (value, layout, strides))
                finish(node, value)
        host.output(fx.node.map_arg(tuple(self._results), make))
        forward = fx.GraphModule({}, host).forward

        if self._recorded and not torch.is_grad_enabled():  # The function has an enable_grad.
            forward = torch.enable_grad()(forward)
        elif not self._recorded and active:
            forward = torch.no_grad()(forward)  # Its program needed no stop_gradient.
        runners = [each.runner for each in written]
        return Lowered(lambda *args: forward(*args, *runners), runners)


def lower(graph: fx.GraphModule, inputs: Sequence[Any], request: Request) -> Lowered:
    """What is assumed of the sizes of fake `inputs` becomes a guard of their tracer's."""
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    mode = next(filter(None, map(maybe_get_fake_mode, tensors)), None)
    # Floats that vary are on the CPU, wherever the others are.
    devices = sorted((each.device for each in tensors), key=lambda device: device.type == "cpu")
    recording, token = torch.is_grad_enabled(), traced_device.set(next(iter(devices), None))
    try:
        with (
            _disable_current_modes(),
            _disable_saved_tensors_hooks_during_tracing(),
            torch.inference_mode(False),
            torch.set_grad_enabled(recording),
            mode or FakeTensorMode(shape_env=ShapeEnv()),
        ):
            return _Lowering(graph, inputs, request).lower()
    finally:
        traced_device.reset(token)
