"""Importing this lets a Hugging Face model take `experts_implementation="gradfuse"`."""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

import gradfuse.ops as ops
from gradfuse import _emit
from gradfuse._function import Function, call_in_graph
from gradfuse._jit import jit
from gradfuse._native import Error
from gradfuse._settings import Settings, read_settings, rebuild
from gradfuse._value import Value

__all__: list[str] = []


@functools.cache
def _get_function(settings: Settings) -> Function:
    """The activation is traced from the module's own code, so no model is known by name."""
    module = rebuild(settings)
    if module.has_post_expert_norm:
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
    ) -> Value:
        count = up.shape[0]
        if module._is_expert_parallel:  # Another rank's experts have ids past the last.
            choices = ops.select(choices < count, choices, -1)
        offsets, slots, inverse = ops.moe_plan(choices, count)
        # Lowered before the gather, each token is cast once and the gather fuses.
        tokens = x.to(_emit.current.get().autocast or x.dtype)
        hidden = project(ops.moe_gather(tokens, slots, inverse), up, up_bias, offsets)
        hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
        rows = project(hidden, down, down_bias, offsets)
        return ops.moe_combine(rows, gates.float(), slots, inverse).to(x.dtype)

    return experts


@torch.compiler.assume_constant_result
def _get_handle(settings: Settings) -> str:
    return _get_function(settings)._handle


def _run_experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    args = [hidden_states, top_k_index, top_k_weights]
    for name in ("gate_up_proj" if module.has_gate else "up_proj", "down_proj"):
        args += getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
    # Given the module itself, torch.compile would make a graph for each layer.
    settings = read_settings(module)
    if torch.compiler.is_compiling():
        return call_in_graph(_get_handle(settings), *args)
    return _get_function(settings)(*args)


ExpertsInterface.register("gradfuse", _run_experts)
