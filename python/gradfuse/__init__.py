"""Forward-only programs, differentiated and fused, as PyTorch ops."""

import gradfuse.ops as ops
from gradfuse._function import Function
from gradfuse._head import linear_cross_entropy
from gradfuse._jit import jit, trace
from gradfuse._load import load
from gradfuse._native import Error
from gradfuse._value import Value

__all__ = ["Error", "Function", "Value", "jit", "linear_cross_entropy", "load", "ops", "trace"]

Error.__module__ = __name__
