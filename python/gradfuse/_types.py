"""Element types, as PyTorch and the IR name them."""

import torch

from gradfuse._native import Error

DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i32": torch.int32,
    "i64": torch.int64,
    "i1": torch.bool,
}
_SPELLINGS = {dtype: name for name, dtype in DTYPES.items()}


def spell_dtype(dtype: torch.dtype, subject: str = "dtype") -> str:
    if dtype not in _SPELLINGS:
        raise Error(f"{subject}: expected one of {', '.join(map(str, _SPELLINGS))}, found {dtype}")
    return _SPELLINGS[dtype]
