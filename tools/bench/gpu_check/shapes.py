"""The shapes that are timed."""

from workloads import Head, Moe, Workload

FULL: dict[str, Workload] = {
    "sonic-fine": Moe("bf16", 24576, width=1536, hidden=256, experts=128, chosen=8),
    "sonic-medium": Moe("bf16", 32768, width=4096, hidden=512, experts=128, chosen=8),
    "sonic-coarse": Moe("bf16", 32768, width=4096, hidden=2048, experts=64, chosen=4),
    "qwen3-30b-a3b": Moe("bf16", 32768, width=2048, hidden=768, experts=128, chosen=8),
    "mixtral": Moe("bf16", 16384, width=4096, hidden=14336, experts=8, chosen=2),
    "head": Head("bf16", 8192, width=4096, classes=128256),
}

SMALL: dict[str, Workload] = {
    "small-moe": Moe("bf16", 24, width=64, hidden=32, experts=4, chosen=2),
    "small-head": Head("bf16", 24, width=64, classes=200),
}

WORKLOADS = FULL | SMALL
