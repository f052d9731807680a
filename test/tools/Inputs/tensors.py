"""Writes and prints safetensors files for tests.

tensors.py write FILE x=f32:2x2:1,2,3,4 ...    too few values are repeated
tensors.py print FILE
"""

import itertools
import json
import math
import struct
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "random"))
from graph import Type, safetensors


def parse(word):
    name, description = word.split("=")
    element, dims, numbers = description.split(":")
    shape = tuple(int(size) for size in dims.split("x") if size)
    values = [(int if element[0] == "i" else float)(number) for number in numbers.split(",")]
    values = list(itertools.islice(itertools.cycle(values), math.prod(shape)))
    return name, (Type(shape, element), values)


def show(blob):
    start = 8 + int.from_bytes(blob[:8], "little")
    for name, entry in sorted(json.loads(blob[8:start]).items()):
        begin, end = entry["data_offsets"]
        data = blob[start + begin : start + end]
        if entry["dtype"] == "BF16":
            data = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
        code = {"F32": "f", "BF16": "f", "F16": "e", "I32": "i", "I64": "q"}[entry["dtype"]]
        values = " ".join(f"{value:g}" for (value,) in struct.iter_unpack(code, data))
        print(f"{name} {entry['dtype']}{entry['shape']}: {values}")


if sys.argv[1] == "write":
    Path(sys.argv[2]).write_bytes(safetensors(dict(map(parse, sys.argv[3:]))))
else:
    show(Path(sys.argv[2]).read_bytes())
