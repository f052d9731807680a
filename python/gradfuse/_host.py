"""The Python function around a graph's programs.

It computes the numbers that vary, calls the programs and the ops that are left to PyTorch, and
gives the results eager's views and strides.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from gradfuse._autograd import Runner, require_gradient
from gradfuse._expansion import Expansion, is_number
from gradfuse._functional import Functional
from gradfuse._sizes import fix_number, get_example, is_symbolic
from gradfuse._stages import Stage, find_layout
from gradfuse._values import Value


def _restride(dense: Tensor, order: Sequence[int], strides: Sequence[int] | None) -> Tensor:
    """Programs give contiguous tensors, and PyTorch's ops keep the order of an operand's axes."""
    placement = {"dtype": dense.dtype, "device": dense.device}
    if strides is not None:
        return torch.empty_strided(dense.shape, strides, **placement).copy_(dense)
    return torch.empty_permuted(dense.shape, order, **placement).copy_(dense)


def _fix_gaps(value: Tensor) -> list[int] | None:
    """The strides of a tensor that has gaps, as an `autograd.Function` may give."""
    pairs = zip(value.shape, value.stride(), strict=True)
    span = 1 + sum((get_example(size) - 1) * get_example(stride) for size, stride in pairs)
    has_gaps = span > get_example(value.numel()) and all(map(get_example, value.stride()))
    return list(map(fix_number, value.stride())) if has_gaps else None


class _Arithmetic(PythonReferenceAnalysis):
    """PyTorch's own leaves a quotient of integers to SymPy."""

    int_truediv = staticmethod(operator.truediv)


def _draw_seed(device: torch.device) -> Tensor:
    """From PyTorch's generator, which `manual_seed` sets and a checkpoint rewinds."""
    return torch.randint(2**62, (), device=device)


class Host:
    def __init__(
        self, traced: Functional, expansion: Expansion, active: Sequence[fx.Node], device: Any
    ) -> None:
        """`active` has the inputs that require a gradient."""
        self._traced, self._expansion, self._active = traced, expansion, active
        self._device, self._graph = device, fx.Graph()
        self._given = {x: self._graph.placeholder(x.name) for x in traced.inputs}
        self._tracer = fx.proxy.GraphAppendingTracer(self._graph)
        # The runners, and the constants that are too large for the IR.
        self._held: list[Any] = []
        self._holder = self._graph.placeholder("held")
        self._made: dict[fx.Node, Any] = dict(self._given)
        for node in traced.changed if traced.recorded else ():  # Backward may read the old value.
            self._made[node] = self._graph.call_method("clone", (self._given[node],))
        self._values: dict[Value, fx.Node] = {}
        self._pending = [x for x in expansion.on_host if x.op != "placeholder"]

        # The numbers that follow from the inputs alone.
        self._numbers: set[fx.Node] = set()
        self._providers: dict[sympy.Expr, Callable[[], fx.Node]] = {}
        for node in traced.module.graph.nodes:
            self._note_numbers(node)

    def _note_numbers(self, node: fx.Node) -> None:
        example, inputs = node.meta.get("val"), node.all_input_nodes
        if is_number(node) and all(x in self._given or x in self._numbers for x in inputs):
            self._numbers.add(node)
            if is_symbolic(example):
                self._providers.setdefault(example.node.expr, lambda: self._make(node))
        elif (given := self._given.get(node)) and isinstance(example, Tensor):
            for axis, size in enumerate(example.shape):
                if is_symbolic(size):
                    ask = functools.partial(self._graph.call_method, "size", (given, axis))
                    self._providers.setdefault(size.node.expr, ask)

    def _hold(self, held: Any) -> fx.Node:
        self._held.append(held)
        return self._graph.call_function(operator.getitem, (self._holder, len(self._held) - 1))

    def _compute(self, expression: Any) -> Any:
        """None if the inputs do not say what it is, or plain arithmetic cannot."""
        if not isinstance(expression, sympy.Basic):
            return expression
        if expression in self._providers:
            return self._providers[expression]()
        if not expression.free_symbols or not expression.free_symbols <= self._providers.keys():
            return None
        known = {x: fx.Proxy(self._providers[x](), self._tracer) for x in expression.free_symbols}
        try:
            return sympy_interp(_Arithmetic, known, expression).node
        except fx.proxy.TraceError:
            return None

    def _make_number(self, number: Any) -> Any:
        is_known = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        found = self._compute(number.node.expr) if is_known else None
        return fix_number(number) if found is None else found

    def _finish(self, node: fx.Node, value: fx.Node) -> fx.Node:
        if node in self._traced.recorded:
            sources = [self._given[each] for each in self._active]
            has_node = self._traced.recorded[node]
            value = self._graph.call_function(require_gradient, (value, sources, has_node))
        return self._made.setdefault(node, value)

    def _make(self, node: fx.Node) -> Any:
        if node in self._made:
            return self._made[node]
        if is_number(node) and node not in self._numbers:
            return self._made.setdefault(node, self._make_number(node.meta["val"]))
        if node.op == "get_attr":
            constant = getattr(self._traced.module, str(node.target))
            if constant.ndim:
                return self._hold(constant)
            with unset_fake_temporarily():
                number = constant.item()
            placement = {"dtype": constant.dtype, "device": constant.device}
            return self._graph.call_function(torch.scalar_tensor, (number,), placement)
        operands = fx.node.map_arg((node.args, node.kwargs), self._make)
        return self._finish(node, self._graph.call_function(node.target, *operands))

    def _provide(self, value: Value) -> fx.Node:
        provider, placement = self._expansion.sources[value], {"device": self._device}
        if provider is None:
            return self._graph.call_function(_draw_seed, (), placement)
        placement["dtype"] = value.dtype
        if not isinstance(provider, fx.Node):
            number = self._make_number(provider)
            return self._graph.call_function(torch.scalar_tensor, (number,), placement)
        example = provider.meta["val"]
        if (example.dtype, example.device) == (value.dtype, self._device):
            return self._make(provider)
        # Unlike `to`, this is traced also where Dynamo has noted the wrong type for an input.
        copy = torch.ops.aten._to_copy.default
        return self._graph.call_function(copy, (self._make(provider),), placement)

    def _catch_up(self, level: float) -> None:
        """Calls the ops of PyTorch's that a stage of this level may need."""
        levels = self._expansion.on_host
        for node in self._pending:
            if levels[node] <= level:
                self._make(node)
        self._pending = [node for node in self._pending if levels[node] > level]

    def add_stage(
        self, stage: Stage, arguments: Sequence[Value], carrier: list[Any] | None, runner: Runner
    ) -> None:
        self._catch_up(stage.level)
        for each in arguments:
            if each not in self._values:
                self._values[each] = self._provide(each)
        tensors = [self._values[each] for each in arguments]
        if carrier:
            placement = {"dtype": torch.float32, "device": self._device}
            shape = list(map(self._compute, carrier))
            tensors.append(self._graph.call_function(torch.empty, (shape,), placement))
        call = self._graph.call_method("run", (self._hold(runner), *tensors))
        results = [
            self._graph.call_function(operator.getitem, (call, at))
            for at in range(len(stage.results))
        ]
        self._values |= {value: results[at] for value, at in stage.passed.items()}
        for node, at in stage.nodes.items():
            value = results[at]
            if layout := find_layout(node):
                strides = _fix_gaps(node.meta["val"])
                value = self._graph.call_function(_restride, (value, layout, strides))
            self._finish(node, value)

    def finish(self) -> Callable[..., Sequence[Any]]:
        self._catch_up(float("inf"))
        traced = self._traced
        results = fx.node.map_arg(tuple(traced.results), self._make)
        for node, new in [(node, self._make(new)) for node, new in traced.changed.items()]:
            self._graph.call_function(torch.ops.aten.copy_.default, (self._given[node], new))
        self._graph.output(results)
        forward, held = fx.GraphModule({}, self._graph).forward, self._held

        if traced.recorded and not torch.is_grad_enabled():  # The function has an enable_grad.
            forward = torch.enable_grad()(forward)
        elif not traced.recorded and self._active:
            forward = torch.no_grad()(forward)  # Its program needed no stop_gradient.
        if not self._expansion.refusals:
            return lambda *args: forward(*args, held)

        def run(*args: Any) -> Sequence[Any]:
            with torch._C._DisableAutocast():  # Its casts are in the graph.
                return forward(*args, held)

        return run
