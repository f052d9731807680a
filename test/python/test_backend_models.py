"""Unchanged transformers models under the backend give eager's loss and gradients.

By default a few run. GRADFUSE_SWEEP=1 runs every family with each kind of attention.
"""

import os
import re

import pytest
import torch
import transformers
from models import FAMILIES, perturb

import gradfuse

CLASSES = 96
SHARED = {
    "vocab_size": CLASSES,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
    "use_cache": False,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
ROUTED = {"num_key_value_heads": 2, "num_experts_per_tok": 2}
DECODERS = {
    "llama": GROUPED | {"num_hidden_layers": 2, "use_cache": True},
    "mistral": GROUPED | {"sliding_window": 4},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 4, "final_logit_softcapping": 2.0},
    "gemma3_text": GROUPED | {"sliding_window": 4},
    "phi": {},
    "phi3": {},
    "olmo2": {},
    "cohere": {},
    "gpt2": {},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 4},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": {},
    "falcon": {},
    "mixtral": ROUTED | {"num_local_experts": 4},
    "qwen2_moe": ROUTED
    | {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    "qwen3_moe": ROUTED
    | {"num_experts": 8, "moe_intermediate_size": 16, "output_router_logits": True},
    "granitemoe": ROUTED | {"num_local_experts": 4, "tie_word_embeddings": True},
    "gpt_oss": ROUTED | {"num_local_experts": 4, "head_dim": 8, "sliding_window": 4},
    "deepseek_v3": FAMILIES["deepseek_v3"]
    | {
        "num_key_value_heads": 4,
        "num_experts_per_tok": 2,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    },
}
ENCODERS = {
    "bert": {},
    "roberta": {},
    "distilbert": {"hidden_dim": 48},
    "albert": {"embedding_size": 16},
    "electra": {"embedding_size": 16},
    "modernbert": {
        "num_hidden_layers": 2,
        "local_attention": 4,
        "cls_token_id": 1,
        "sep_token_id": 2,
    },
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 8,
    },
}
BOTH = {
    "t5": {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 1, "decoder_start_token_id": 0},
    "bart": {
        "decoder_layers": 1,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 48,
        "decoder_ffn_dim": 48,
    },
}
KINDS = [
    (DECODERS, transformers.AutoModelForCausalLM),
    (ENCODERS, transformers.AutoModelForMaskedLM),
    (BOTH, transformers.AutoModelForSeq2SeqLM),
]
QUICK = [("llama", "sdpa"), ("mixtral", "eager"), ("bert", "sdpa")]
ALL = [(name, each) for table, _ in KINDS for name in table for each in ("eager", "sdpa")]
HEAVY = re.compile(r"aten::(.*mm|matmul|linear|einsum|.*attention.*|.*softmax.*)")


def build(family, attention):
    table, kind = next(each for each in KINDS if family in each[0])
    config = transformers.AutoConfig.for_model(family, **SHARED | table[family])
    for name, value in config.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
    try:
        model = kind.from_config(config, attn_implementation=attention)
    except ValueError as error:
        if "does not support an attention implementation" not in str(error):
            raise
        pytest.skip(f"transformers has no {attention} attention for {family}")
    return perturb(model).train()


def make_batch(count, length):
    """The first row is padded on the left, and the last on the right."""
    ids = torch.randint(3, CLASSES, (count, length))
    mask = torch.ones_like(ids)
    mask[0, :2] = mask[-1, -1:] = 0
    is_scored = mask.bool() & mask.roll(1, 1).bool()
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.where(is_scored, -100)}


def train_step(model, batch):
    loss = model(**batch).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss, torch.cat([each.flatten() for each in gradients])


@pytest.mark.parametrize(
    ("family", "attention"), ALL if os.environ.get("GRADFUSE_SWEEP") else QUICK
)
def test_family(family, attention):
    torch._dynamo.reset()
    gradfuse.backend.report(clear=True)
    model = build(family, attention)
    compiled = torch.compile(model, backend="gradfuse")
    counts = []
    for shape in [(2, 7), (2, 10), (3, 13), (5, 6)]:
        batch = make_batch(*shape)
        found = train_step(compiled, batch)
        counts.append(len(gradfuse.backend.report().graphs))
        for ours, theirs in zip(found, train_step(model, batch), strict=True):
            torch.testing.assert_close(
                ours, theirs, rtol=1e-3, atol=1e-5 * theirs.abs().max().item()
            )

    assert 0 < counts[1] == counts[-1]
    assert not gradfuse.backend.report().leftovers

    with torch.profiler.profile() as profile:
        train_step(compiled, batch)
    assert not {each.name for each in profile.events() if HEAVY.fullmatch(each.name)}
