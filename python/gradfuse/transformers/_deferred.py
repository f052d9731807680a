"""A tensor whose elements are computed only if something reads them.

It defers beneath autograd, which records its ops as it would any tensor's. So gradients, views and
changes in place need no rules here. Views and pointwise ops give further deferred tensors, and any
other op computes the whole family.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from gradfuse._native import Error

aten = torch.ops.aten


class Step(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Of its result.
    shape: torch.Size
    # False under `no_grad`, and so inside an `autograd.Function`, whose derivative is its own.
    is_recorded: bool


class _Value:
    """One that is no tensor's any more is freed once those that follow it are computed."""

    def __init__(self, parent: "_Value | None", step: Step | None) -> None:
        self.parent, self.step = parent, step
        self.tensor: Tensor | None = None


class Source:
    """What a family of deferred tensors comes from. A subclass says how."""

    # For messages.
    name = "a deferred tensor"

    def __init__(self, *inputs: Tensor | None) -> None:
        self.inputs = inputs
        self.is_read = False
        self._states = list(map(_get_state, inputs))
        self._values: list[weakref.ref[_Value]] = []

    def compute(self, *inputs: Any) -> Tensor:
        raise NotImplementedError

    def get_pullback(self) -> Callable[..., Sequence[Tensor | None]]:
        """Takes the cotangent, which gradients are needed, and the inputs. It outlives `self`."""
        raise NotImplementedError

    def intercept(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Sees each call of PyTorch's Python API on a member, and may answer it."""
        return NotImplemented

    def note_read(self, reader: str) -> None:
        pass

    def add_value(self, parent: _Value | None, step: Step | None) -> _Value:
        self._values.append(weakref.ref(value := _Value(parent, step)))
        return value

    def check_inputs(self) -> None:
        if list(map(_get_state, self.inputs)) != self._states:
            raise Error(
                f"{self.name} cannot be computed any more, since a tensor that they come from has "
                "been changed in place or freed. Read them before that."
            )

    def read(self, reader: str) -> None:
        """All members at once, since the reader may go on to change one in place."""
        if self.is_read:
            return
        self.check_inputs()
        self.note_read(reader)
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast():
            for reference in self._values:
                if (value := reference()) is None or value.tensor is not None:
                    continue
                if value.parent is None or value.step is None:
                    value.tensor = self.compute(*self.inputs)
                else:
                    op, args, kwargs, *_ = value.step
                    value.tensor, value.parent = op(value.parent.tensor, *args, **kwargs), None
        self.is_read, self.inputs = True, ()


def _get_state(tensor: Tensor | None) -> Any:
    if tensor is None or tensor.is_inference():
        return None
    return tensor._version, tensor.untyped_storage().nbytes()


def _can_defer(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    first, *others = tree_leaves((args, kwargs))
    if not isinstance(first, Deferred) or any(isinstance(each, Tensor) for each in others):
        return False
    if first.source.is_read or torch.is_inference_mode_enabled():
        return False
    if op is aten._to_copy.default:
        return kwargs.get("device") in (None, first.device) and not kwargs.get("pin_memory")
    if op in _VIEWS:
        return True
    is_pure = not op._schema.is_mutable and torch.Tag.nondeterministic_seeded not in op.tags
    return is_pure and torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1


RESHAPES = aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dim
CUTS = aten.slice.Tensor, aten.select.int
COPIES = aten.alias.default, aten.clone.default
_VIEWS = {*RESHAPES, *CUTS, *COPIES, aten.detach.default}


class Deferred(Tensor):
    source: Source
    # From the source's own tensor to this one.
    steps: tuple[Step, ...]
    _value: _Value

    @staticmethod
    def make(like: Tensor, device: torch.device, source: Source, value: _Value) -> "Deferred":
        layout = like.shape, like.stride(), like.storage_offset()
        made = Tensor._make_wrapper_subclass(Deferred, *layout, dtype=like.dtype, device=device)
        # C++ that goes around the dispatcher gets an error, and not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(made)
        made.source, made.steps, made._value = source, (), value
        return made

    def read(self, reader: str) -> Tensor:
        """The elements, as an ordinary tensor with no history."""
        self.source.read(reader)
        return self._value.tensor

    def _defer(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> "Deferred":
        blank = torch.empty(0, dtype=self.dtype, device="meta")
        blank = blank.set_(
            blank.untyped_storage(), self.storage_offset(), self.shape, self.stride()
        )
        kwargs = {name: each for name, each in kwargs.items() if name not in _PLACEMENT}
        like = op(blank, *args, **kwargs)
        step = Step(op, tuple(args), kwargs, like.shape, torch.is_grad_enabled())
        value = self.source.add_value(self._value, step)
        made = Deferred.make(like, self.device, self.source, value)
        made.steps = (*self.steps, step)
        return made

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _can_defer(op, args, kwargs):
            return args[0]._defer(op, args[1:], kwargs)
        owners = {}

        def unwrap(tensor: Deferred) -> Tensor:
            owners[id(elements := tensor.read(str(op)))] = tensor
            return elements

        plain_args, plain_kwargs = tree_map_only(Deferred, unwrap, (args, kwargs))
        result = op(*plain_args, **plain_kwargs)
        if torch.Tag.inplace_view in op.tags and isinstance(args[0], Deferred):
            with torch._C._DisableTorchDispatch():
                op(args[0], *plain_args[1:], **plain_kwargs)
        return tree_map(lambda each: owners.get(id(each), each), result)

    @classmethod
    @torch.compiler.disable
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not all(issubclass(cls, each) for each in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            if function in _OF_MEMORY:
                tensor, *others = args
                plain = tensor.read(function.__name__).detach()
                return function(plain.requires_grad_(tensor.requires_grad), *others, **kwargs)
            members = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Deferred)]
            for source in {each.source for each in members}:
                if (answer := source.intercept(function, args, kwargs)) is not NotImplemented:
                    return answer
            return function(*args, **kwargs)


_PLACEMENT = "device", "layout", "pin_memory", "non_blocking"
# The methods that reach a tensor's memory without the dispatcher.
_OF_MEMORY = {
    *(Tensor.__array__, Tensor.__deepcopy__, Tensor.__dlpack__, Tensor.__format__),
    *(Tensor.__reduce_ex__, Tensor.__repr__, Tensor.apply_, Tensor.data_ptr, Tensor.numpy),
    *(Tensor.storage, Tensor.tolist, Tensor.untyped_storage),
}


class _Defer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Source, like: Tensor, *inputs: Any) -> Tensor:
        ctx.pullback = source.get_pullback()
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return Deferred.make(like, inputs[0].device, source, source.add_value(None, None))

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *ctx.pullback(cotangent, ctx.needs_input_grad[2:], *ctx.saved_tensors)


def defer(source: Source, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Stands for `source.compute(*source.inputs)`, which must be contiguous."""
    return _Defer.apply(source, torch.empty(shape, dtype=dtype, device="meta"), *source.inputs)
