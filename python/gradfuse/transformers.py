"""Importing this lets a Hugging Face model take `experts_implementation="gradfuse"`."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.moe import ExpertsInterface

import gradfuse.ops as ops
from gradfuse import _emit
from gradfuse._function import Function, call_in_graph
from gradfuse._jit import jit
from gradfuse._native import Error
from gradfuse._value import Value

__all__: list[str] = []

_functions: weakref.WeakKeyDictionary[nn.Module, Function] = weakref.WeakKeyDictionary()


def _make_function(module: Any) -> Function:
    """The activation is traced from the module's own code, so no model is known by name."""
    if getattr(module, "has_post_expert_norm", False):
        raise Error("gradfuse cannot run experts that end in a norm of their own")

    def project(rows: Value, weight: Value, bias: Value | None, offsets: Value) -> Value:
        if module.is_transposed:
            weight = ops.transpose(weight, [0, 2, 1])
        if bias is None:
            return ops.grouped_gemm(rows, weight, offsets)
        return ops.grouped_linear(rows, weight, bias, offsets)

    @jit(dynamic=["x", "choices", "gates"])
    def experts(
        x: Value,
        choices: Value,
        gates: Value,
        up: Value,
        up_bias: Value | None,
        down: Value,
        down_bias: Value | None,
        is_sharded: bool,
    ) -> Value:
        count = up.shape[0]
        if is_sharded:  # transformers marks another rank's experts with ids past the last.
            choices = ops.select(choices < count, choices, -1)
        offsets, slots, inverse = ops.moe_plan(choices, count)
        # Lowered before the gather, each token is cast once and the gather fuses.
        tokens = x.to(_emit.current.get().autocast or x.dtype)
        hidden = project(ops.moe_gather(tokens, slots, inverse), up, up_bias, offsets)
        is_gated = getattr(module, "has_gate", True)
        hidden = module._apply_gate(hidden) if is_gated else module.act_fn(hidden)
        rows = project(hidden, down, down_bias, offsets)
        return ops.moe_combine(rows, gates.float(), slots, inverse).to(x.dtype)

    return experts


def _get_function(module: nn.Module) -> Function:
    if module not in _functions:
        _functions[module] = _make_function(weakref.proxy(module))
    return _functions[module]


@torch.compiler.assume_constant_result
def _get_handle(module: nn.Module) -> str:
    return _get_function(module)._handle


def _run_experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    args = [hidden_states, top_k_index, top_k_weights]
    for name in ("gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"):
        args += getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
    args.append(getattr(module, "_is_expert_parallel", False))
    if torch.compiler.is_compiling():
        return call_in_graph(_get_handle(module), *args)
    return _get_function(module)(*args)


ExpertsInterface.register("gradfuse", _run_experts)
