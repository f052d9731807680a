"""Expands the nodes of a functional ATen graph into gf ops, and finds those that the host keeps."""

import json
import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode

import gradfuse.ops as ops
from gradfuse._aten import find_rule
from gradfuse._emit import convert, traced_device
from gradfuse._inference import OPERATOR, RULE, infer_types
from gradfuse._native import Error
from gradfuse._origins import Origin, find_origin
from gradfuse._sizes import fix_number, get_example, is_symbolic
from gradfuse._types import DTYPES
from gradfuse._values import Value, record, traced_origin

aten = torch.ops.aten

_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float
_MAX_CONSTANT_ELEMENTS = 256


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def is_view(node: fx.Node) -> bool:
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return getattr(maker.target, "is_view", False)


def find_base(node: fx.Node, stops: Collection[fx.Node] = ()) -> fx.Node:
    while node not in stops and is_view(node):
        node = node.all_input_nodes[0]
    return node


def _is_assertion(node: fx.Node) -> bool:
    return str(node.target).startswith(("aten._assert", "aten.sym_constrain_range"))


def _is_host_scalar(value: Any) -> bool:
    """Dynamo makes a float64 tensor of a NumPy scalar, which to eager is a number."""
    return isinstance(value, Tensor) and (value.dtype, value.ndim) == (torch.float64, 0)


def _check_result(op: Any, found: Any, expected: Any) -> None:
    if not isinstance(expected, Tensor):
        return
    if found is None:
        raise Error(f"only the first result of {op} can be fused")
    types = [(x.dtype, list(map(get_example, x.shape))) for x in (expected, found)]
    if types[0] != types[1]:
        raise Error(f"{op}: expected {types[0]}, and gf gives {types[1]}")


class Expansion(TorchDispatchMode):
    """Applies rules to values until only gf ops are left."""

    def __init__(
        self, origin: Origin, active: Collection[fx.Node], followed: Collection[fx.Node]
    ) -> None:
        """`active` inputs require a gradient. The users of `followed` get it from the host."""
        super().__init__()
        self._origin, self._active, self._followed = origin, set(active), followed
        # What gf ops compute.
        self.values: dict[fx.Node, Any] = {}
        # What the host has, with the first stage that can take it.
        self.on_host: dict[fx.Node, int] = {}
        # Why the host has some of those.
        self.refusals: dict[fx.Node, Error] = {}
        # What the host provides for each source: a node, a number, or with None a new seed.
        self.sources: dict[Value, Any] = {}
        self._provided: dict[Any, Value] = {}
        self._scalars: set[fx.Node] = set()
        self._last_random = 0

    def _provide(self, key: Any, provider: Any, value: Value) -> Value:
        self._provided[key], self.sources[value] = value, provider
        return value

    def _find_level(self, node: fx.Node) -> int:
        """The first stage that can take the node from the host."""
        if is_number(node):
            return 0
        base = find_base(node, self.on_host)
        return self.on_host[base] if base in self.on_host else self.values[base].level + 1

    def get_operand(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if is_number(node):
            return example if is_symbolic(example) else fix_number(example)
        if node not in self.on_host and node not in self._followed:
            return self.values[node]
        if node in self._provided:
            return self._provided[node]
        dtype = torch.float32 if node in self._scalars else example.dtype
        if example.device != traced_device.get() and example.ndim:
            raise Error(f"expected operands on {traced_device.get()}, found {example.device}")
        is_active = node in self._active or node in self._followed
        return self._provide(
            node, node, Value(dtype, example.shape, self._find_level(node), is_active)
        )

    def _get_number(self, number: Any, dtype: torch.dtype) -> Value:
        """A number that varies is an argument, so that it causes no new compilation."""
        if not is_symbolic(number):
            with self:
                return convert(fix_number(number), dtype)
        if (key := (number.node.expr, dtype)) in self._provided:
            return self._provided[key]
        return self._provide(key, number, Value(dtype, [], 0, False))

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is OPERATOR:
            name, operands, form, shape, _ = args
            found = infer_types(name, operands, form, shape)
            return record(name, operands, json.loads(form)["attributes"], found, shape is not None)
        if op is RULE:
            operands = [each for group in args for each in group]
            found = [(each.dtype, each.shape) for each in args[2]]
            return record("rule", operands, {"inputs": len(args[0])}, found)
        if op is aten.scalar_tensor.default:
            return self._get_number(args[0], kwargs.get("dtype") or torch.get_default_dtype())
        if op is torch.ops.gradfuse.seed.default:
            seed = Value(torch.int64, [], 0, False)
            return self._provide(seed, None, seed)
        with self:
            return find_rule(op)(*args, **kwargs)

    def _expand(self, node: fx.Node) -> Any:
        expected = node.meta.get("val")
        if node.target is operator.getitem:
            return self.values[node.args[0]][node.args[1]]
        if node.op == "get_attr":
            constant = getattr(node.graph.owning_module, str(node.target))
            with unset_fake_temporarily():
                elements = constant.tolist()
            with self:
                return ops.reshape(ops.constant(elements, constant.dtype), constant.shape)
        for each in expected if isinstance(expected, list | tuple) else [expected]:
            if isinstance(each, Tensor) and each.device != traced_device.get():
                raise Error(f"expected a result on {traced_device.get()}, found {each.device}")
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.get_operand)
        try:
            result = self.__torch_dispatch__(node.target, (), args, kwargs)
        except Error:
            raise
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise Error(f"PyTorch's {node.target} cannot be fused: {error}") from error
        _check_result(node.target, result, expected)
        for user in node.users:
            if user.target is operator.getitem:
                _check_result(node.target, result[user.args[1]], user.meta.get("val"))
        return result

    def _belongs_on_host(self, node: fx.Node, is_result: bool) -> bool:
        example, inputs = node.meta.get("val"), node.all_input_nodes
        if (
            _is_host_scalar(example)
            and not is_result
            and node not in self._active
            and all(each in self._scalars or is_number(each) for each in inputs)
        ):
            self._scalars.add(node)
            return True
        if node.op == "get_attr":
            is_small = (
                example.numel() <= _MAX_CONSTANT_ELEMENTS and example.dtype in DTYPES.values()
            )
            return not is_small or example.device != traced_device.get()
        if node.target is operator.getitem:
            return inputs[0] in self.on_host
        return node.op == "placeholder" or _is_assertion(node)

    def _leave_to_host(self, node: fx.Node) -> None:
        inputs = node.all_input_nodes
        level = max(map(self._find_level, inputs), default=0)
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            level = self._last_random = max(level, self._last_random)  # They draw in order.
        self.on_host[node] = level
        computed = (self.values[each] for each in inputs if each in self.values)
        flat = (
            x for each in computed for x in (each if isinstance(each, list | tuple) else [each])
        )
        if not self._active.isdisjoint(inputs) or any(each.is_active for each in flat):
            self._active.add(node)

    def add(self, node: fx.Node, is_result: bool) -> None:
        """Its operands have been added."""
        if is_number(node) or node.target is getattr(aten, "_assert_tensor_metadata").default:  # noqa: B009
            return
        if self._belongs_on_host(node, is_result):
            self._leave_to_host(node)
            return
        token = traced_origin.set(find_origin(node, self._origin))
        try:
            with (
                torch.no_grad(),
                torch._C._DisableAutocast(),
                torch._C._AutoDispatchBelowADInplaceOrView(),
            ):
                self.values[node] = self._expand(node)
        except Error as error:
            self.refusals[node] = error
            self._leave_to_host(node)
        finally:
            traced_origin.reset(token)
