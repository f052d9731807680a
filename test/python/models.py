"""Small Hugging Face models with random weights, each as it comes and with `apply`."""

import copy

import torch
import transformers

from gradfuse.transformers import apply, report

CLASSES = 64
SHARED = {
    "vocab_size": CLASSES,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 16},
    # A limit that these small activations reach.
    "gpt_oss": {"num_local_experts": 4, "head_dim": 16, "swiglu_limit": 1.0},
    "deepseek_v3": {
        "n_routed_experts": 8,
        "moe_intermediate_size": 16,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 0,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
    },
    "granitemoe": {
        "num_local_experts": 4,
        "num_key_value_heads": 1,
        "logits_scaling": 6.0,
        "tie_word_embeddings": True,
    },
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0, "sliding_window": 4},
    "gpt2": {"attn_pdrop": 0.0, "resid_pdrop": 0.0, "embd_pdrop": 0.0},
}
EXPERT_WEIGHTS = {"target_modules": [], "target_parameters": ["gate_up_proj", "down_proj"]}


def perturb(model):
    for parameter in model.parameters():
        if parameter.ndim == 1 or not parameter.any():  # Biases start at 0, and norms at 1.
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def build(family, implementation=None, attention=None, **changes):
    torch.manual_seed(0)
    settings = SHARED | FAMILIES.get(family, {}) | changes
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings),
        experts_implementation=implementation,
        attn_implementation=attention,
    )
    return perturb(model)


def add_lora(model, **targets):
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=3, init_lora_weights=False, **targets)
    return peft.get_peft_model(model, config)


def make_pair(family="granitemoe", **changes):
    stock = build(family, **changes)
    return apply(copy.deepcopy(stock)), stock


def make_batch(count=2, length=7, is_padded=False):
    ids = torch.randint(3, CLASSES, (count, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    if is_padded:
        mask[0, :2] = mask[-1, -1:] = 0
    # No label is predicted from padding.
    is_scored = mask.bool() & mask.roll(1, 1).bool()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.where(is_scored, -100)}


def differentiate(model, loss):
    """By `backward`, which a reentrant checkpoint needs."""
    model.zero_grad()
    loss.backward()
    return [loss.detach(), *(x.grad for x in model.parameters() if x.grad is not None)]


def train_step(model, batch=None, **options):
    return differentiate(model, model(**batch or make_batch(), **options).loss)


def find_fused(model):
    return {each.kind for each in report(model) if each.fused}


def find_reasons(model):
    """Of the parts that are not fused, by kind."""
    return {x.kind: x.reason for x in report(model) if not x.fused and x.kind != "other"}
