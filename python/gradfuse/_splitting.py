"""Compiles a graph of `torch.compile`, of which PyTorch keeps what cannot be fused.

An op with no rule is left to PyTorch by `lower`, with the fewest cuts. But some nodes cannot even
be traced to ATen: a hook, a change behind autograd's back, a size that depends on data. The graph
is cut at each of those, which then runs as Dynamo recorded it.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from gradfuse._function import find_function
from gradfuse._lowering import Leftover, Lowered, NeedsWholeFunctions, Request, lower
from gradfuse._origins import find_origin

_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float
_SWITCHES = """
    _set_grad_enabled _enter_autocast _exit_autocast _enter_inference_mode _exit_inference_mode
    set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled
    autocast_increment_nesting autocast_decrement_nesting clear_autocast_cache
""".split()  # noqa: SIM905
# After these, what Dynamo has noted of a node's value is not true of all its uses.
_UNCUTTABLE = """
    detach_ squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_ resize_ resize_as_ as_strided_
    set_ _vmap_increment_nesting _grad_increment_nesting _jvp_increment_nesting enter_dual_level
    _enter_inference_mode
""".split()  # noqa: SIM905


def _get_name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _get_example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _find_obstacle(node: fx.Node) -> str | None:
    """What is plain before any tracing."""
    for each in tree_leaves([_get_example(x) for x in (node, *node.all_input_nodes)]):
        if isinstance(each, Tensor) and not isinstance(each, FakeTensor):
            return f"it is on a {type(each).__name__}, and gradfuse takes plain tensors"
        if isinstance(each, Tensor) and each.layout != torch.strided:
            return f"it is on a {each.layout} tensor, and gradfuse takes strided ones"
        if isinstance(each, (Tensor, *_NUMBERS)) and free_unbacked_symbols(each):
            return "a size or a number depends on a tensor's elements"
    return None


def _explain(error: Exception) -> str:
    return getattr(error, "reason", None) or str(error).partition("\n")[0] or type(error).__name__


@contextlib.contextmanager
def _keeping_modes() -> Iterator[None]:
    """A trace that fails leaves the blocks that it has entered."""
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        for kind in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            stack.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
        depth = torch.autocast_increment_nesting()
        try:
            yield
        finally:
            while torch.autocast_decrement_nesting() >= depth:
                pass


class _Splitter:
    def __init__(self, graph: fx.GraphModule, request: Request) -> None:
        self._module, self._request = graph, request
        self._inputs = graph.graph.find_nodes(op="placeholder")
        self._calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
        # The nodes that run as they are, each with why if the user is to hear of it.
        self._cuts: dict[fx.Node, str | None] = {}
        self._runners: list[Any] = []
        self._leftovers: list[Leftover] = []
        for node in self._calls:
            if reason := _find_obstacle(node):
                is_op = any(isinstance(x, Tensor) for x in tree_leaves(_get_example(node)))
                self._cuts[node] = reason if is_op and node.target is not operator.getitem else None
            elif _get_name(node) == "tag_activation_checkpoint" or self._stands_alone(node):
                self._cuts[node] = None

        self._graph, self._held = fx.Graph(), list[Any]()
        self._copies = {node: self._graph.node_copy(node) for node in self._inputs}
        self._holder = self._graph.placeholder("gradfuse_held")

    def _get_body(self, node: Any) -> fx.GraphModule:
        return self._module.get_submodule(node.target)

    def _stands_alone(self, node: fx.Node) -> bool:
        """Whether it is a function under `jit` that needs its own options or checks."""
        if _get_name(node) != "dynamo_bypassing_wrapper":
            return False
        wrapper = self._get_body(node.args[1]).meta[node.args[0]]
        if getattr(getattr(wrapper, "func", None), "__module__", None) != "gradfuse._jit":
            return True
        function = find_function(wrapper.args[0])
        findings = function._findings
        return function._options != self._request.options or bool(
            findings.reads or findings.is_lazy
        )

    def _copy(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]

    def _call(self, function: Callable[..., Any], operands: Sequence[Any]) -> fx.Node:
        self._held.append(function)
        held = self._graph.call_function(operator.getitem, (self._holder, len(self._held) - 1))
        return self._graph.call_method("__call__", (held, *fx.node.map_arg(operands, self._copy)))

    def _absorb(self, lowered: Lowered) -> Callable[..., Any]:
        self._runners += lowered.runners
        self._leftovers += lowered.leftovers
        return lowered.host

    def _add_cut(self, node: fx.Node) -> None:
        if _get_name(node) == "tag_activation_checkpoint":
            body = self._get_body(node.args[0])
            host = self._absorb(compile_partly(body, self._request))
            policy = body.meta.get("_checkpoint_context_fn")
            options = {"use_reentrant": False} | ({"context_fn": policy} if policy else {})
            self._copies[node] = self._call(
                functools.partial(checkpoint, host, **options), node.args[1:]
            )
            return
        self._copy(node)
        if reason := self._cuts.get(node):
            origin = find_origin(node, self._request.origin)
            self._leftovers.append(Leftover(_get_name(node), reason, *origin))
        if _get_name(node) in _SWITCHES:  # What follows is traced in that state.
            operands = fx.node.map_arg(node.args, lambda each: each.meta["switched"])
            node.meta["switched"] = node.target(*operands, **node.kwargs)

    def _add_piece(self, nodes: Sequence[fx.Node]) -> None:
        inside, piece = set(nodes), fx.Graph()
        sizes = [x for x in self._inputs if isinstance(_get_example(x), torch.SymInt)]
        read = dict.fromkeys([*sizes, *(x for node in nodes for x in node.all_input_nodes)])
        inputs = [x for x in read if x not in inside and x.op != "get_attr"]
        outputs = [node for node in nodes if not inside.issuperset(node.users)]
        copies = {each: piece.placeholder(each.name) for each in inputs}
        copies |= {each: piece.node_copy(each) for each in read if each.op == "get_attr"}
        for node in nodes:
            copies[node] = piece.node_copy(node, copies.__getitem__)
        piece.output([copies[each] for each in outputs])
        examples = list(map(_get_example, inputs))
        try:
            with _keeping_modes():
                lowered = lower(fx.GraphModule(self._module, piece), examples, self._request)
        except Exception as error:
            originals = {copy: node for node, copy in copies.items()}
            self._blame(error, originals.get(getattr(error, "node", None)), nodes)
            return
        call = self._call(self._absorb(lowered), inputs)
        for at, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, at))
        self._calls = self._calls[len(nodes) :]

    def _blame(self, error: Exception, node: fx.Node | None, nodes: Sequence[fx.Node]) -> None:
        functions = [x for x in nodes if _get_name(x) == "autograd_function_apply"]
        if node in nodes:
            self._cuts[node] = _explain(error)
        elif isinstance(error, NeedsWholeFunctions) and functions:
            self._cuts |= dict.fromkeys(functions, _explain(error))
        elif not any(_get_name(x) in _SWITCHES for x in nodes):
            self._give_up(nodes, _explain(error))

    def _give_up(self, nodes: Sequence[fx.Node], reason: str) -> None:
        self._cuts |= dict.fromkeys(nodes)
        origin = find_origin(nodes[0], self._request.origin)
        self._leftovers.append(Leftover(f"{len(nodes)} ops from here on", reason, *origin))

    def _is_cut(self, node: fx.Node) -> bool:
        if node in self._cuts or _get_name(node) in _SWITCHES:
            return True
        # A piece takes only tensors and numbers.
        outside = (x for x in node.all_input_nodes if x in self._copies and x.op != "get_attr")
        return not all(isinstance(_get_example(x), (Tensor, *_NUMBERS)) for x in outside)

    def compile(self) -> Lowered:
        if not self._cuts:
            try:
                with _keeping_modes():
                    return lower(self._module, list(map(_get_example, self._inputs)), self._request)
            except Exception as error:
                self._blame(error, getattr(error, "node", None), self._calls)
        for node in self._calls:
            stops_gradient = _get_name(node) == "requires_grad_" and False in (
                *node.args[1:],
                *node.kwargs.values(),
            )
            if _get_name(node) in _UNCUTTABLE or stops_gradient:
                reasons = filter(None, self._cuts.values())
                reason = f"a graph with {_get_name(node)} cannot be cut: {next(reasons, 'it must')}"
                self._give_up(self._calls, reason)
                return Lowered(self._module.forward, [], self._leftovers)
        with _keeping_modes():
            while self._calls:
                cuts = (at for at, node in enumerate(self._calls) if self._is_cut(node))
                if count := next(cuts, len(self._calls)):
                    self._add_piece(self._calls[:count])
                else:
                    self._add_cut(self._calls.pop(0))
        [output] = self._module.graph.find_nodes(op="output")
        self._graph.output(fx.node.map_arg(output.args[0], self._copy))
        forward, held = fx.GraphModule(self._module, self._graph).forward, self._held
        return Lowered(lambda *args: forward(*args, held), self._runners, self._leftovers)


def compile_partly(graph: fx.GraphModule, request: Request) -> Lowered:
    """The graph's nodes have Dynamo's fake values."""
    return _Splitter(graph, request).compile()
