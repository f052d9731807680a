"""Writes python.safetensors with the safetensors library, for our reader's test."""

from pathlib import Path

import torch
from safetensors.torch import save_file

save_file(
    {
        "scalar": torch.tensor(2.5),
        "mask": torch.tensor([True, False, True]),
        "bf16": torch.tensor([[1.0, -2.0]], dtype=torch.bfloat16),
        "empty": torch.zeros(0, 3, dtype=torch.float16),
        'größe "q"': torch.tensor([2**40]),
        "f64": torch.ones(2, dtype=torch.float64),
        "f8": torch.ones(3).to(torch.float8_e4m3fn),
    },
    Path(__file__).with_name("python.safetensors"),
    metadata={"format": "pt", "shape": "not a tensor"},
)
