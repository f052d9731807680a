"""Compares safetensors files of outputs, with nothing but the standard library."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from struct import unpack

FORMATS = {"F32": "f", "F16": "e", "I32": "i", "I64": "q", "BOOL": "B"}

Values = dict[str, Sequence[float]]


def read(file: Path) -> Values:
    blob = file.read_bytes()
    start = 8 + int.from_bytes(blob[:8], "little")
    tensors: Values = {}
    for name, entry in json.loads(blob[8:start]).items():
        if name == "__metadata__":
            continue
        begin, end = entry["data_offsets"]
        data, type_ = bytearray(blob[start + begin : start + end]), entry["dtype"]
        if type_ == "BF16":
            wide = bytearray(2 * len(data))
            wide[2::4], wide[3::4] = data[0::2], data[1::2]
            data, type_ = wide, "F32"
        tensors[name] = unpack(f"<{math.prod(entry['shape'])}{FORMATS[type_]}", data)
    return tensors


def errors(found: Values, expected: Values) -> dict[str, float]:
    """Each tensor's relative L2 error. It is NaN or infinite if any element is."""
    return {
        name: math.dist(found[name], want) / max(math.hypot(*want), 1e-30)
        for name, want in expected.items()
    }
