"""ATen's ops in terms of gradfuse.ops.

A rule takes the op's arguments, with values for tensors, and may call any ATen op that has a rule.
It gives None for a result that it does not compute. Its derivative must be that of the op, at
kinks and overflows too. PyTorch's decompositions promise only the value, so they serve only the
ops that `decomposed` lists.
"""

from gradfuse._aten import (  # noqa: F401
    decomposed,
    indexing,
    losses,
    pointwise,
    products,
    reductions,
    shapes,
)
from gradfuse._aten.registry import find_rule

__all__ = ["find_rule"]
