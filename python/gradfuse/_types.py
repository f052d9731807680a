"""Element types, as PyTorch and the IR name them."""

import torch

from gradfuse._native import Error, describe_element_types

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, torch_name) for name, torch_name in describe_element_types()
}
_SPELLINGS = {dtype: name for name, dtype in DTYPES.items()}


def is_float(dtype: torch.dtype) -> bool:
    """Whether it is a float that ops compute with. One of 8 bits only stores."""
    return dtype.is_floating_point and dtype.itemsize > 1


def spell_dtype(dtype: torch.dtype, subject: str = "dtype") -> str:
    if dtype not in _SPELLINGS:
        raise Error(f"{subject}: expected one of {', '.join(map(str, _SPELLINGS))}, found {dtype}")
    return _SPELLINGS[dtype]
