"""The backend of `torch.compile(model, backend="gradfuse")`, and its report."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dynamo.symbolic_convert import InstructionTranslator

from gradfuse._amendments import Findings
from gradfuse._explain import FirstCall, explain_calls
from gradfuse._guards import get_traced_code
from gradfuse._lowering import Leftover, Request
from gradfuse._native import Error
from gradfuse._sizes import is_symbolic
from gradfuse._splitting import compile_partly
from gradfuse._step import Options

__all__ = ["GraphReport", "Leftover", "Report", "compile_graph", "report"]

_FLAGS = "strict", "tf32", "least_memory"
_MAX_REPORTED_GRAPHS = 1024
_log = logging.getLogger("gradfuse")


class GraphReport(NamedTuple):
    """What has become of one graph that Dynamo captured."""

    # The function that Dynamo was tracing.
    function: str
    file: str
    line: int
    # How many programs a call runs, and how many of those differ.
    programs: int
    distinct_programs: int
    leftovers: list[Leftover]
    calls: Sequence[FirstCall]

    def explain(self) -> str:
        """Each kernel with its lines of Python, and what is saved, at the first call's shapes."""
        return f"{self}\n\n{explain_calls(self.calls)}"

    def __str__(self) -> str:
        lines = [
            f"{self.function} at {self.file}:{self.line}: programs: {self.programs}, of which "
            f"{self.distinct_programs} distinct; ops left to PyTorch: {len(self.leftovers)}"
        ]
        for each, count in collections.Counter(self.leftovers).items():
            times = f" ({count} times)" if count > 1 else ""
            lines.append(f"  {each.file}:{each.line}: {each.op}{times}: {each.reason}")
        return "\n".join(lines)


class Report(NamedTuple):
    graphs: list[GraphReport]

    @property
    def leftovers(self) -> list[Leftover]:
        return [each for graph in self.graphs for each in graph.leftovers]

    def explain(self) -> str:
        return "\n".join(each.explain() for each in self.graphs) or str(self)

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "gradfuse has compiled no graph"


_graphs: collections.deque[GraphReport] = collections.deque(maxlen=_MAX_REPORTED_GRAPHS)


def report(clear: bool = False) -> Report:
    """The graphs that the backend has compiled, with each op that it left to PyTorch and why.

    With `clear`, the next report starts from here.
    """
    found = Report(list(_graphs))
    if clear:
        _graphs.clear()
    return found


def _read_options(mode: str | None, options: Mapping[str, Any]) -> Options:
    if mode is not None:
        raise Error(f"gradfuse has no modes, and found {mode!r}: pass options={{...}}")
    for name, value in options.items():
        if name not in _FLAGS or not isinstance(value, bool):
            expected = f"True or False for {', '.join(_FLAGS)}"
            raise Error(f"options: expected {expected}, found {name!r}: {value!r}")
    return Options("", *(options.get(name, False) for name in _FLAGS))


def _expect_other_sizes() -> None:
    """Has Dynamo's next trace leave open both batch and length, whichever of them has changed.

    By itself it would trace once for each. They are the axes of a matrix of integers or flags,
    such as ids or a mask, and the first two of hidden states.
    """
    from torch._dynamo import pgo

    tracer, is_late = InstructionTranslator.current_tx(), False
    # Also those that the graph does not read, such as labels that pass over a break in it.
    tensors = {
        each.source.name: example
        for each in tracer.output.tracked_fakes
        if isinstance(example := each.fake, Tensor)
        and not isinstance(example, torch.nn.Parameter)
        and not each.source.guard_source.is_unspecialized_nn_module()
        and example.ndim in (2, 3)
    }
    is_table = {name: x.ndim == 2 and not x.is_floating_point() for name, x in tensors.items()}
    first = next((x for name, x in tensors.items() if is_table[name] or x.ndim == 3), None)
    for name, each in tensors.items():
        if is_table[name] or (first is not None and str(each.shape[:2]) == str(first.shape[:2])):
            note = functools.partial(pgo.update_automatic_dynamic, tracer, name)
            before = note(pgo.FrameStateSizeEntry()).size
            sizes = [pgo.auto_dynamic] * 2 + [pgo.auto_unset] * (each.ndim - 2)
            is_new = note(pgo.FrameStateSizeEntry.make_size(sizes)).size != before
            is_late |= is_new and sum(map(is_symbolic, each.shape[:2])) == 1
    if is_late and torch._dynamo.config.automatic_dynamic_shapes:
        # One has changed already, since the frame's first trace had no graph. Of Dynamo's
        # requests to trace again, a backend may raise only this one.
        raise torch._dynamo.exc.TensorifyScalarRestartAnalysis


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Dynamo calls this for each graph. The options are `strict`, `tf32` and `least_memory`."""
    code, findings = InstructionTranslator.current_tx().f_code, Findings()
    findings.is_lazy = any("set_materialize_grads" in x.co_names for x in get_traced_code())
    origin = code.co_filename, code.co_firstlineno
    flags = _read_options(mode, options or {})
    with contextlib.suppress(ImportError, AttributeError, TypeError):  # An older PyTorch
        _expect_other_sizes()
    lowered = compile_partly(graph, Request("graph", origin, flags, findings, {}, is_partial=True))

    programs = [each.program for each in lowered.runners]
    counts = len(programs), len(set(programs))
    calls = [each.first for each in lowered.runners]
    _graphs.append(GraphReport(code.co_name, *origin, *counts, lowered.leftovers, calls))
    _log.log(logging.WARNING if lowered.leftovers else logging.INFO, "gradfuse: %s", _graphs[-1])
    return lowered.host
