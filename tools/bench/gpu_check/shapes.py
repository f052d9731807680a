"""The shapes that are checked and timed."""

from workloads import Attention, FrozenExperts, Head, Linear, Moe, Workload

# The probes' programs. Rows end inside a tile, and the number of row tiles is odd.
PROBED: dict[str, Workload] = {
    "dense": Linear("bf16", 531, width=512),
    "moe": Moe("bf16", 531, width=256, hidden=128, experts=4, chosen=2),
    "loss": Head("bf16", 300, width=128, classes=1000),
    "attention": Attention("bf16", 300, heads=2, width=128),
}

FULL: dict[str, Workload] = {
    "sonic-fine": Moe("bf16", 24576, width=1536, hidden=256, experts=128, chosen=8),
    "head": Head("bf16", 8192, width=4096, classes=128256),
    "causal-128": Attention("bf16", 8192, heads=32, width=128),
    "window-64": Attention("bf16", 8192, heads=64, width=64, window=1024),
    "packed": FrozenExperts("bf16", 32768, width=2048, experts=128),
    "unpacked": FrozenExperts("bf16", 32768, width=2048, experts=128, is_packed=False),
    "sonic-medium": Moe("bf16", 32768, width=4096, hidden=512, experts=128, chosen=8),
    "qwen3-30b-a3b": Moe("bf16", 32768, width=2048, hidden=768, experts=128, chosen=8),
    "sonic-coarse": Moe("bf16", 32768, width=4096, hidden=2048, experts=64, chosen=4),
    "mixtral": Moe("bf16", 16384, width=4096, hidden=14336, experts=8, chosen=2),
}

SMALL: dict[str, Workload] = {
    "small-moe": Moe("bf16", 24, width=128, hidden=64, experts=2, chosen=2),
    "small-head": Head("bf16", 24, width=128, classes=256),
    "small-packed": FrozenExperts("bf16", 24, width=128, experts=2),
    "small-attention": Attention("bf16", 24, heads=2, width=64),
}

WORKLOADS = FULL | SMALL

# These are timed only if `--only` names them. They need the most memory and tell the least.
ON_REQUEST = ("sonic-coarse", "mixtral")
# These are also timed with skewed routing, and in each variant.
SWEPT = ("sonic-fine", "head", "sonic-medium", "small-moe")

# The configuration of ibm-granite/granite-3.1-1b-a400m-instruct, with two of its layers.
MODEL = {
    "model_type": "granitemoe",
    "num_hidden_layers": 2,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_local_experts": 32,
    "num_experts_per_tok": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 49155,
    "attention_multiplier": 0.015625,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "tie_word_embeddings": True,
}

SMALL_MODEL = MODEL | {
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "vocab_size": 259,
}
