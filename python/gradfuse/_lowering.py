"""Compiles a graph that Dynamo has captured.

    Dynamo's graph -> functional ATen (_functional) -> gf ops (_expansion, _aten) -> IR (_writer)

The tensor work becomes one program, or a few (_stages), and a function on the host calls them
(_host).
"""

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake, maybe_get_fake_mode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from gradfuse._amendments import Findings
from gradfuse._autograd import check_kind
from gradfuse._emit import traced_device
from gradfuse._expansion import Expansion, is_number, is_view
from gradfuse._explain import Site
from gradfuse._functional import functionalize
from gradfuse._host import Host
from gradfuse._inference import OPERATOR, RULE
from gradfuse._native import Error
from gradfuse._origins import RANDOM_INPUT, Origin, find_origin, locate
from gradfuse._sizes import Sizes, fix_number, get_example, is_same, is_symbolic
from gradfuse._stages import PRODUCTS, Stage, find_followed, plan_stages
from gradfuse._step import Options
from gradfuse._types import DTYPES
from gradfuse._values import Value, keeps_sizes
from gradfuse._writer import SizesChanged, Writer, Written

# An input's position, and one of its axes.
Axis = tuple[int, int]

# Dynamo fixes a size of 0 or 1, and so one of 2 that a shift by one position leaves at 1.
_LEAST_FREE_SIZE = 3


class Request(NamedTuple):
    name: str
    origin: Origin
    options: Options
    findings: Findings
    # The names of some of the graph's inputs, by position. They come first, in this order.
    names: Mapping[int, str]
    # The axes that are expected to vary.
    dynamic: frozenset[Axis] = frozenset()
    # Whether those must vary, and no others may.
    is_exact: bool = False
    # Whether PyTorch keeps the ops that cannot be fused, and the graph may change its inputs.
    is_partial: bool = False


class Leftover(NamedTuple):
    """An op that is left to PyTorch."""

    op: str
    reason: str
    file: str
    line: int


class Lowered(NamedTuple):
    # Takes and gives what the captured graph does.
    host: Callable[..., Sequence[Any]]
    runners: list[Site]
    leftovers: list[Leftover]


class NeedsWholeFunctions(Error):
    """The backward of an `autograd.Function` cannot be left to PyTorch in part."""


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


def _find_varying(inputs: Sequence[Any]) -> frozenset[Axis]:
    return frozenset(
        (at, axis)
        for at, each in enumerate(inputs)
        if isinstance(each, Tensor)
        for axis, size in enumerate(each.shape)
        if is_symbolic(size)
    )


def find_symbolic_axes(graph: fx.GraphModule) -> frozenset[Axis]:
    """Those whose size was a symbol when Dynamo captured the graph."""
    nodes = graph.graph.find_nodes(op="placeholder")
    return _find_varying([each.meta.get("example_value") for each in nodes])


def _find_unaliased(inputs: Sequence[Any]) -> set[int]:
    """The inputs that share their memory with no other."""
    tensors = {at: x for at, x in enumerate(inputs) if isinstance(x, Tensor)}
    storages = {at: StorageWeakRef(x.untyped_storage()) for at, x in tensors.items()}
    counts = collections.Counter(storages.values())
    return {at for at, each in storages.items() if counts[each] == 1}


def _guard_aliases(
    host: Callable[..., Any], graph: fx.GraphModule, changed: set[int]
) -> Callable[..., Any]:
    """Dynamo has no guard on which inputs share memory, and the programs assume that none do."""

    def call(*inputs: Any) -> Any:
        if changed <= _find_unaliased(inputs):
            return host(*inputs)
        warnings.warn(
            "gradfuse leaves this call to PyTorch: an input that is changed in place shares its "
            "memory with another",
            stacklevel=2,
        )
        return graph.forward(*inputs)

    return call


class _Lowering:
    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], request: Request) -> None:
        self._request, self._graph = request, graph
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
        for at, axis in _find_varying(self._inputs) - request.dynamic if request.is_exact else ():
            fix_number(self._inputs[at].shape[axis])

        mutable = _find_unaliased(inputs) if request.is_partial else set()
        self._traced = traced = functionalize(
            graph, self._inputs, self._names, request.origin, request.findings.is_lazy, mutable
        )
        tensors = [at for at, each in enumerate(self._inputs) if isinstance(each, Tensor)]
        self._active = [traced.inputs[at] for at in tensors if self._inputs[at].requires_grad]
        results = [*traced.results, *traced.changed.values()]
        followed = find_followed(results, traced.recorded)
        self._expansion = Expansion(
            request.origin, self._active if traced.recorded else (), followed
        )
        for node in list(traced.module.graph.nodes)[:-1]:
            self._expansion.add(node, node in results)
        self._check_refusals()
        weights = {
            traced.inputs[at] for at in tensors if isinstance(inputs[at], torch.nn.Parameter)
        }
        self._stages = plan_stages(self._expansion, results, weights)

    def _check_refusals(self) -> None:
        refusals, nodes = self._expansion.refusals, self._traced.module.graph.nodes
        derivatives = {x for node in nodes if node.target is RULE for x in node.args[3]}
        for node in nodes:
            if node.target is not RULE and not derivatives.isdisjoint(node.all_input_nodes):
                derivatives.add(node)
            if is_number(node) and node.users and not self._request.is_partial:
                self._check_number(node)
            if node not in refusals:
                continue
            with locate(node, self._request.origin):
                if node.target is RULE or node in derivatives:
                    raise NeedsWholeFunctions(str(refusals[node]))
                is_free = is_view(node) and all(each.op == "output" for each in node.users)
                if node.target is OPERATOR or not (self._request.is_partial or is_free):
                    raise refusals[node]

    def _check_number(self, node: fx.Node) -> None:
        """The host cannot read a number from a tensor that a program computes."""
        if node.target is torch.ops.aten._local_scalar_dense.default:
            with locate(node, self._request.origin):
                if node.all_input_nodes[0].op != "placeholder":
                    fix_number(node.meta["val"])

    def _fix_widths(self) -> None:
        """A GEMM is much faster with static widths, and those seldom change."""
        tensors = [each for each in self._inputs if isinstance(each, Tensor) and each.ndim]
        others = (n for x in tensors for n in x.shape[: -1 if x.is_floating_point() else None])
        lengths = {x for n in others if is_symbolic(n) for x in n.node.expr.free_symbols}
        for op in (x for stage in self._stages for x in stage.ops if x.name in PRODUCTS):
            weight = op.operands[1].shape
            static: dict[str, Sequence[Any]] = {"matmul": (), "linear": weight[-1:]}
            for size in static.get(op.name, list(weight)):
                fix_number(size)
            # `jit` guesses that a weight's rows vary if they are as many as the tokens.
            is_guess = op.name == "linear" and not self._request.is_exact and self._request.dynamic
            if is_guess and not any(is_same(weight[0], n) for n in op.operands[0].shape):
                fix_number(weight[0])
            for size in (*op.operands[0].shape[-1:], *weight[-2:]):
                if is_symbolic(size) and lengths.isdisjoint(size.node.expr.free_symbols):
                    fix_number(size)

    def _name_arguments(self, stage: Stage) -> dict[Value, str]:
        """Under `torch.compile` the names say nothing of a layer, so that layers are equal."""
        inputs, sources, names = self._traced.inputs, self._expansion.sources, {}
        for at in self._request.names if stage is self._stages[0] else ():
            if self._inputs[at].dtype in DTYPES.values():
                names[self._expansion.get_operand(inputs[at])] = self._names[at]
        known = {} if self._request.is_partial else dict(zip(inputs, self._names, strict=True))
        for at, value in enumerate(stage.arguments):
            provider = sources.get(value)
            name = known.get(provider) if isinstance(provider, fx.Node) else None
            names.setdefault(value, name or f"value.{at}")
        return names

    def _write(self) -> list[tuple[dict[Value, str], Written]]:
        """What the IR cannot leave open is fixed by a guard, so another size is traced anew."""
        request, inputs = self._request, self._traced.inputs
        self._fix_widths()
        rows = {at: self._inputs[at].shape[0] for at, axis in request.dynamic if axis == 0}
        few = {
            self._expansion.get_operand(inputs[at])
            for at, size in rows.items()
            if self._inputs[at].dtype in DTYPES.values()
            and (self._is_concrete or (not is_symbolic(size) and size < 2))
        }
        sizes = Sizes(each.shape for each in self._inputs if isinstance(each, Tensor))
        writer = Writer(request.name, request.origin, request.options, sizes)
        named = list(map(self._name_arguments, self._stages))
        while True:
            with contextlib.suppress(SizesChanged):
                pairs = zip(self._stages, named, strict=True)
                return [(names, writer.write(stage, names, few)) for stage, names in pairs]

    def _check_dynamic(self) -> None:
        request = self._request
        sizes = (get_example(self._inputs[at].shape[axis]) for at, axis in request.dynamic)
        if not request.is_exact or min(sizes, default=0) < _LEAST_FREE_SIZE:
            return
        for at, axis in sorted(request.dynamic - _find_varying(self._inputs)):
            raise Error(
                f"{request.name}: {f'axis {axis}' if axis else 'the first axis'} of "
                f"'{self._names[at]}' cannot vary, since the function needs its size as a "
                "constant, or pairs it with a static one. Change dynamic=[...]; an empty list "
                "compiles for each shape."
            )

    def lower(self) -> Lowered:
        request = self._request
        host = Host(self._traced, self._expansion, self._active, traced_device.get())
        reads, runners = list(request.findings.reads.values()), []
        for stage, (names, written) in zip(self._stages, self._write(), strict=True):
            runners.append(Site(written.program, reads))
            host.add_stage(stage, list(names), written.carrier, runners[-1])
        function = host.finish()
        if changed := {at for at, x in enumerate(self._traced.inputs) if x in self._traced.changed}:
            function = _guard_aliases(function, self._graph, changed)
        self._check_dynamic()
        leftovers = [
            Leftover(str(node.target), str(error), *find_origin(node, request.origin))
            for node, error in self._expansion.refusals.items()
        ]
        return Lowered(function, runners, leftovers)


@contextlib.contextmanager
def faking(inputs: Sequence[Any]) -> Iterator[None]:
    """The state in which a graph is run on fake tensors."""
    modes = (maybe_get_fake_mode(each) for each in inputs if isinstance(each, Tensor))
    context, recording = torch._guards.TracingContext.try_get(), torch.is_grad_enabled()
    has_tensors = any(isinstance(each, Tensor) for each in inputs)
    mode = next(filter(None, modes), None) if has_tensors else context and context.fake_mode
    with (
        _disable_current_modes(),
        _disable_saved_tensors_hooks_during_tracing(),
        torch.inference_mode(False),
        torch.set_grad_enabled(recording),
        mode or FakeTensorMode(shape_env=ShapeEnv()),
    ):
        yield


def _choose_device(graph: fx.GraphModule, inputs: Sequence[Any]) -> torch.device:
    """Floats that vary are on the CPU, wherever the others are."""
    examples = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    devices = (each.device for each in examples if isinstance(each, Tensor))
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))


def lower(graph: fx.GraphModule, inputs: Sequence[Any], request: Request) -> Lowered:
    """What is assumed of the sizes of fake `inputs` becomes a guard of their tracer's."""
    tokens = traced_device.set(_choose_device(graph, inputs)), keeps_sizes.set(request.is_partial)
    try:
        with faking(inputs):
            return _Lowering(graph, inputs, request).lower()
    finally:
        traced_device.reset(tokens[0])
        keeps_sizes.reset(tokens[1])
