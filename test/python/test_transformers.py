"""Each family gives the loss and the gradients of transformers' own experts."""

import pytest
import torch
import transformers
from layers import assert_near

import gradfuse.transformers  # noqa: F401

SHARED = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
    "use_cache": False,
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
}


def build(family, implementation):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SHARED, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation
    )
    for name, parameter in model.named_parameters():
        if name.endswith("_proj_bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    return model


def train_step(model):
    ids = torch.randint(64, (2, 7), generator=torch.Generator().manual_seed(1))
    loss = model(ids, labels=ids).loss
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


def count_fused(loss):
    seen, pending = set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return sum(node.name() == "GradfuseBackward" for node in seen)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, compilations):
    found = train_step(build(family, "gradfuse"))
    assert_near(found, train_step(build(family, "eager")), tolerance=1e-4)
    assert count_fused(found[0]) == 2
    assert len(compilations) <= 1, "the layers share one compilation"


def test_on_the_simulator(simulator, compilations):
    found = train_step(build("qwen3_moe", "gradfuse"))
    assert_near(found, train_step(build("qwen3_moe", "eager")), tolerance=1e-4)
    assert [step.target[:3] for step in compilations] == ["sm_"]


def test_under_autocast_and_torch_compile():
    def step(experts):
        with torch.autocast("cpu", torch.bfloat16):
            result = experts(x, choices, gates)
        return [result, *torch.autograd.grad(result.sum(), [x, gates, *experts.parameters()])]

    ours, theirs = (
        build("gpt_oss", kind).model.layers[0].mlp.experts for kind in ("gradfuse", "eager")
    )
    x, gates = torch.randn(9, 32, requires_grad=True), torch.rand(9, 2, requires_grad=True)
    choices = torch.rand(9, 4).topk(2).indices
    ours.limit = theirs.limit = 7.0  # Rounding would move values across a near one.
    found = step(torch.compile(ours, fullgraph=True, backend="aot_eager"))
    assert found[0].dtype == torch.float32
    assert_near(found, step(ours), tolerance=0)
    assert_near(found, step(theirs), tolerance=0.03)
