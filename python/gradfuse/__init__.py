"""Forward-only programs, differentiated and fused, as PyTorch ops."""

import torch

import gradfuse.ops as ops
from gradfuse import backend, losses
from gradfuse._devices import poll
from gradfuse._function import Function
from gradfuse._head import linear_cross_entropy
from gradfuse._jit import jit, trace
from gradfuse._load import load
from gradfuse._native import Error

# What a function under `jit` gets, for its annotations.
Value = torch.Tensor

__all__ = [
    "Error",
    "Function",
    "Value",
    "backend",
    "jit",
    "linear_cross_entropy",
    "load",
    "losses",
    "ops",
    "poll",
    "trace",
]

Error.__module__ = __name__
