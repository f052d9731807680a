"""Keeps a few of ATen's composite ops whole in a traced graph.

PyTorch takes them apart before any dispatch mode sees them, in ways that differ by device and that
hide what the compiler fuses from: batch axes, a mask, a loss. So while a graph is traced, each
calls a twin that PyTorch cannot take apart. That happens behind autocast.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock

from gradfuse._devices import find_autocast

aten = torch.ops.aten


def _has_class_labels(x: Tensor, target: Tensor, weight: Any = None, *_: Any, **__: Any) -> bool:
    return weight is None and x.ndim > 1 and not target.is_floating_point()


# Each op, and the calls of it that are kept.
_KEPT: dict[Any, Callable[..., bool]] = {
    aten.linear.default: lambda x, weight, bias=None: weight.ndim == 2,
    # Otherwise the result's strides depend on which operands require a gradient.
    aten.matmul.default: lambda lhs, rhs: lhs.ndim >= rhs.ndim > 1,
    aten.scaled_dot_product_attention.default: lambda *_, **__: True,
    aten.cross_entropy_loss.default: _has_class_labels,
}
_KEYS = DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA

_library = torch.library.Library("gradfuse_whole", "DEF")
_twins: dict[Any, Any] = {}
for _op in _KEPT:
    _name = _library.define(str(_op._schema).removeprefix("aten::"))
    torch.library.register_fake(f"gradfuse_whole::{_name}", _op.decompose, lib=_library)
    _twins[_op] = getattr(torch.ops.gradfuse_whole, _name).default


def _keep(thread: int, op: Any, *args: Any, **kwargs: Any) -> Any:
    # If autocast is still on, it is for the op's parts.
    if (
        threading.get_ident() == thread
        and not find_autocast(args[0])
        and _KEPT[op](*args, **kwargs)
    ):
        return _twins[op](*args, **kwargs)
    return op.decompose(*args, **kwargs)


def _drop(x: Tensor, p: float, train: bool) -> Tensor:
    return aten.native_dropout.default(x, p, True)[0] if train and p else x


@contextlib.contextmanager
def keeping_whole() -> Iterator[None]:
    kernels = {op: functools.partial(_keep, threading.get_ident(), op) for op in _KEPT}
    kernels[aten.dropout.default] = functools.partial(_drop)
    with compile_lock, enable_python_dispatcher():
        before = {op: dict(op.py_kernels) for op in kernels}
        for op, kernel in kernels.items():
            op.py_kernels.update(dict.fromkeys(_KEYS, kernel))
            op._dispatch_cache.clear()
        try:
            yield
        finally:
            for op, own in before.items():
                op.py_kernels = own
                op._dispatch_cache.clear()


def replace_twins(graph: fx.Graph) -> None:
    originals = {twin: op for op, twin in _twins.items()}
    for node in graph.nodes:
        node.target = originals.get(node.target, node.target)
