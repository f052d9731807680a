"""Turns a graph of Dynamo's into one of ATen ops that change nothing in place.

PyTorch runs the graph on fake tensors, so autocast, modules and aliases mean what they mean in
eager. The result has no modes left. Where autograd would record no edge it has a `detach`, and
for each `autograd.Function` it has a `gradfuse::rule`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.autograd.function import BackwardCFunction
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import gradfuse.ops as ops
from gradfuse._amendments import outside_autocast
from gradfuse._autograd import require_gradient
from gradfuse._inference import RULE
from gradfuse._native import Error
from gradfuse._origins import Origin, locate
from gradfuse._sizes import get_example
from gradfuse._whole import keeping_whole, replace_twins

_DETACH = torch.ops.aten.detach.default
_MATERIALIZE = "set_materialize_grads"


def _get_storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _may_reorder(op: Any, args: Sequence[Any]) -> bool:
    """Whether an op writes in place to a transposed tensor, which its pure form may not keep so."""
    if torch.Tag.inplace_view in op.tags or not op.name().partition(".")[0].endswith("_"):
        return False
    strides = list(map(get_example, args[0].stride())) if isinstance(args[0], Tensor) else []
    return strides != sorted(strides, reverse=True)


def _check_derivatives(values: Iterable[object], start: int) -> None:
    """A function that Dynamo did not read may hide a custom backward, which a trace would lose."""
    pending, seen = [each.grad_fn for each in values if isinstance(each, Tensor)], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or node._sequence_nr() < start:
            continue
        if isinstance(node, BackwardCFunction) or "CppNode" in node.name():
            raise Error(f"{node.name()} is inside a function that Dynamo did not read")
        seen.add(node)
        pending += [each for each, _ in node.next_functions]


class _GradientEdges(TorchDispatchMode):
    """Sees each op between autograd and functionalisation, and writes down what autograd skips."""

    def __init__(
        self, arguments: dict[StorageWeakRef, str], mutable: Collection[StorageWeakRef]
    ) -> None:
        super().__init__()
        self._arguments, self._mutable = arguments, mutable
        # Memory that some tensor may see without its gradient.
        self._detached: set[StorageWeakRef] = set()
        # Memory that an autograd.Function keeps for its backward.
        self.kept: set[StorageWeakRef] = set()
        # For the node of each autograd.Function, a tensor whose gradient goes straight to it.
        self.functions: dict[Any, Tensor] = {}
        # The node of Dynamo's graph that is running, and the first that changed each storage.
        self.node: fx.Node | None = None
        self.written: dict[StorageWeakRef, fx.Node | None] = {}
        # Whether autograd records the running custom op, whose own kernel turns that off.
        self.records_custom_op = False

    def find_functions(self, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        """The nearest of `functions` that `tensors` are computed from."""
        pending, seen = [each.grad_fn for each in tensors], set()
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                if node in self.functions:
                    yield self.functions[node]
                else:
                    pending += [each for each, _ in node.next_functions]

    def _cut(self, operand: Tensor) -> Tensor:
        if torch.is_grad_enabled() or self.records_custom_op or not operand.requires_grad:
            return operand
        return _DETACH(operand)

    def _check_write(self, op: Any, written: Tensor) -> None:
        storage = _get_storage(written)
        self.written.setdefault(storage, self.node)
        if op.namespace != "aten":
            raise Error(f"{op} changes a tensor in place, and cannot be fused")
        may_change = storage in self._mutable and torch.Tag.inplace_view not in op.tags
        if storage in self._arguments and not may_change:
            raise Error(
                f"{op} changes '{self._arguments[storage]}' in place, and a fused function "
                "changes no tensor from outside it: change a clone, or return the new value"
            )
        if storage in self.kept:
            raise Error(
                f"{op} changes a tensor in place that an autograd.Function keeps for its "
                "backward: change a clone"
            )
        if not torch.is_grad_enabled() if written.requires_grad else storage in self._detached:
            raise Error(
                f"{op} changes a tensor in place where autograd does not see it, under no_grad or "
                "through detach() or .data: change a clone"
            )

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
        given |= kwargs or {}
        if op.namespace == "prim" or op.name().startswith("aten::sym_"):
            return op(*args, **(kwargs or {}))
        for each in op._schema.arguments:
            if each.name not in given:
                continue
            if each.alias_info and each.alias_info.is_write:
                tree_map_only(Tensor, lambda x: self._check_write(op, x), given[each.name])
            elif op is not _DETACH:
                given[each.name] = tree_map_only(Tensor, self._cut, given[each.name])
        if op.is_view and (op is _DETACH or given.get("self", args[0]) is not args[0]):
            self._detached.add(_get_storage(args[0]))
        values = list(given.values())
        named = {name: given[name] for name in kwargs or ()}
        if _may_reorder(op, values):
            changed = op(values[0].clone(), *values[1 : len(args)], **named)
            return values[0].copy_(changed)
        return op(*values[: len(args)], **named)


class _Inliner(fx.Interpreter):
    """Runs a graph, with the bodies of its higher-order ops in line."""

    def __init__(
        self, graph: fx.GraphModule, origin: Origin, edges: _GradientEdges, is_lazy: bool
    ) -> None:
        super().__init__(graph)
        self.extra_traceback, self._origin, self._edges = False, origin, edges
        self._is_lazy = is_lazy

    def run_node(self, node: fx.Node) -> Any:
        if outer := self._edges.node:
            return self._run_checked(node)
        self._edges.node = node
        try:
            return self._run_checked(node)
        except Exception as error:
            error.node = node  # type: ignore[attr-defined]
            raise
        finally:
            self._edges.node = outer

    def _run_checked(self, node: fx.Node) -> Any:
        with locate(node, self._origin):
            # Autograd does these by itself, so no dispatch mode sees them.
            name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
            if name == "detach_":
                raise Error("detach_ cannot be fused: write y = y.detach()")
            if name == "requires_grad_":
                raise Error("requires_grad_ cannot be fused: call it outside the function")
            return super().run_node(node)

    def _run_body(self, body: fx.GraphModule, *args: Any) -> Any:
        return _Inliner(body, self._origin, self._edges, self._is_lazy).run(*args)

    def _call_op(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", "aten::")
        if not name.startswith("aten::"):
            self._edges.records_custom_op = torch.is_grad_enabled()
            try:
                return target(*args, **kwargs)
            finally:
                self._edges.records_custom_op = False
        start = torch.autograd._get_sequence_nr()
        result = target(*args, **kwargs)
        _check_derivatives(tree_leaves([result, args, kwargs]), start)
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, HigherOrderOperator):
            return self._call_op(target, args, kwargs)
        if target.name() == "autograd_function_apply":
            return self._apply_function(*args, **kwargs)
        if target.name() == "dynamo_bypassing_wrapper":  # Another function under jit.
            return self._run_body(*args[1:])
        raise Error(f"PyTorch's {target.name()} cannot be fused")

    def _apply_function(
        self, forward: fx.GraphModule, backward: fx.GraphModule, *args: Any, **options: Any
    ) -> tuple[Any, ...]:
        """Traces an `autograd.Function`'s backward too, from stand-ins for the cotangents."""
        if "saved_for_backward_idx" not in options:  # Its arguments were laid out otherwise.
            raise Error(f"an autograd.Function cannot be fused with PyTorch {torch.__version__}")
        if options.get("dirty_idx"):
            raise Error("an autograd.Function that calls mark_dirty cannot be fused")
        with torch.no_grad():
            returned, saved = self._run_body(forward, *args)
        is_single = isinstance(returned, Tensor)
        outputs = [returned] if is_single else list(returned)
        outputs = tree_map_only(Tensor, lambda x: x.detach() if x.requires_grad else x, outputs)
        chosen = [
            at
            for at, each in enumerate(outputs)
            if isinstance(each, Tensor)
            and each.is_floating_point()
            and at not in options["non_differentiable_idx"]
        ]
        if chosen and torch.is_grad_enabled():
            if len(chosen) > 1 and self._is_lazy:
                raise Error(
                    f"an autograd.Function that has several outputs and calls {_MATERIALIZE} "
                    "cannot be fused"
                )
            kept = {_get_storage(each) for each in saved if isinstance(each, Tensor)}
            with torch.no_grad(), outside_autocast():
                cotangents = tree_map_only(Tensor, torch.zeros_like, outputs)
                for at in chosen:
                    cotangents[at] = ops.stop_gradient(outputs[at])
                found = self._run_body(backward, *cotangents, *saved)
                edges = [
                    (x, gradient)
                    for x, gradient in zip(args, found, strict=True)
                    if isinstance(x, Tensor) and x.requires_grad
                ]
                pairs = [(x, g.sum_to_size(x.shape).to(x.dtype)) for x, g in edges if g is not None]
                # PyTorch's ops pass a None on, and the next Function takes it for zeros.
                for each in self._edges.find_functions(x for x, g in edges if g is None):
                    if self._is_lazy:
                        raise Error(f"a None for a backward under {_MATERIALIZE} cannot be fused")
                    pairs.append((each, torch.zeros_like(each)))
            if pairs:
                ruled = RULE(
                    *map(list, zip(*pairs, strict=True)),
                    [outputs[at] for at in chosen],
                    [cotangents[at] for at in chosen],
                )
                for at, each in zip(chosen, ruled, strict=True):
                    if _get_storage(outputs[at]) in kept:
                        kept.add(_get_storage(each))
                    outputs[at] = each
                self._edges.kept |= kept
                self._edges.functions[ruled[0].grad_fn] = ruled[0].clone()
            else:
                for at in chosen:
                    outputs[at] = require_gradient(outputs[at], [x for x, _ in edges]).clone()
        return outputs[0] if is_single else tuple(outputs)


class Functional(NamedTuple):
    module: fx.GraphModule
    inputs: list[fx.Node]
    results: list[Any]
    # The new value of each input that is changed in place.
    changed: dict[fx.Node, fx.Node]
    # Those of the last two that require a gradient, and whether each has a node of autograd.
    recorded: dict[fx.Node, bool]


def functionalize(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    names: Sequence[str],
    origin: Origin,
    is_lazy: bool,
    mutable: Collection[int],
) -> Functional:
    """`inputs` are fake, and the graph may change those at the positions `mutable`.

    `is_lazy` says whether an `autograd.Function` in the graph calls `set_materialize_grads`.
    """
    recorded: dict[int, bool] = {}
    changed: list[int] = []

    def run(*args: Any) -> list[Any]:
        storages = {at: _get_storage(x) for at, x in enumerate(args) if isinstance(x, Tensor)}
        free = {storages[at]: at for at in mutable if not args[at].requires_grad}
        edges = _GradientEdges({x: names[at] for at, x in storages.items()}, free)
        was_recording = torch.is_grad_enabled()
        with edges:
            results = list(_Inliner(graph, origin, edges, is_lazy).run(*args))
        if torch.is_grad_enabled() != was_recording:
            raise Error("set_grad_enabled cannot outlast a fused function: use it in a with block")
        written = {at: edges.written[x] for x, at in free.items() if x in edges.written}
        returned = {_get_storage(each) for each in results if isinstance(each, Tensor)}
        for at in sorted(written):
            if storages[at] in returned:
                error = Error(f"'{names[at]}' is changed in place, and a result shares its memory")
                error.node = written[at]
                raise error
            changed.append(at)
            results.append(args[at] if args[at].requires_grad else args[at].detach())
        for at, each in enumerate(results):
            if isinstance(each, Tensor) and each.requires_grad:
                recorded[at] = not each.is_leaf
        return results

    # By default make_fx turns a detach into an alias.
    decompositions = {_DETACH: lambda _: NotImplemented}
    with fx.traceback.preserve_node_meta(), keeping_whole():
        trace = make_fx(dispatch_functionalize(run, FunctionalTensorMode()), decompositions)
        module = trace(*inputs)
    replace_twins(module.graph)
    module.graph.eliminate_dead_code()
    nodes = list(module.graph.nodes)
    given, results = nodes[: len(inputs)], list(nodes[-1].args[0])
    count = len(results) - len(changed)
    return Functional(
        module,
        given,
        results[:count],
        {given[at]: new for at, new in zip(changed, results[count:], strict=True)},
        {results[at]: flag for at, flag in recorded.items()},
    )
