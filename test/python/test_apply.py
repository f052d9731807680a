"""`gradfuse.transformers.apply` keeps a model's meaning, and says what it has fused."""

import copy
import gc
import io
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from checkpoints import make_tokenizer
from layers import assert_near
from models import (
    EXPERT_WEIGHTS,
    add_lora,
    build,
    differentiate,
    find_fused,
    find_reasons,
    make_batch,
    make_pair,
    train_step,
)
from torch.utils.flop_counter import FlopCounterMode

import gradfuse
from gradfuse.transformers import apply, report

MOE = {"experts", "norm", "attention", "head"}
DENSE = {"mlp", "norm", "attention", "head"}


def assert_same_step(ours, stock, batch=None, tolerance=1e-4, **options):
    found, expected = (train_step(each, batch, **options) for each in (ours, stock))
    assert_near(found, expected, tolerance=tolerance)


@pytest.mark.parametrize(
    ("family", "attention", "kinds"),
    [
        ("granitemoe", "sdpa", MOE),
        ("gpt_oss", "eager", MOE),
        ("gemma2", "eager", DENSE),
        ("gpt2", "sdpa", DENSE),
    ],
)
def test_family(family, attention, kinds):
    ours, stock = make_pair(family, attention=attention)
    assert_same_step(ours, stock, make_batch(is_padded=True))
    assert (find_fused(ours), find_reasons(ours)) == (kinds, {})


def test_the_flop_counter_sees_the_head():
    counts = []
    for model in make_pair("gemma2", attention="eager"):
        with FlopCounterMode(display=False) as counter:
            train_step(model)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_layers_batches_and_lengths_share_compilations(compilations):
    ours, stock = make_pair()
    for shape in (2, 7), (3, 9):
        assert_same_step(ours, stock, make_batch(*shape))
    compilations.clear()
    ours, stock = make_pair(num_hidden_layers=3)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_step(ours, stock, make_batch(4, 5))
    assert (compilations, find_fused(ours)) == ([], MOE)


def test_autocast():
    ours, stock = make_pair("llama")
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = ours(**make_batch()), stock(**make_batch())
    assert (found.loss.dtype, found.logits.dtype) == (expected.loss.dtype, expected.logits.dtype)
    assert_near(differentiate(ours, found.loss), differentiate(stock, expected.loss), 0.05)
    assert find_fused(ours) == DENSE


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant):
    ours, stock = make_pair()
    ours.activation_checkpointing_enable(
        activation_checkpointing_kwargs={"use_reentrant": is_reentrant}
    )
    assert_same_step(ours, stock, use_cache=False)
    assert find_fused(ours) == MOE


def test_other_outputs_and_the_router_s_loss():
    asked = {"output_router_logits": True, "output_hidden_states": True}
    ours, stock = make_pair(router_aux_loss_coef=0.5)
    assert_same_step(ours, stock, **asked)
    found, expected = (each(**make_batch(), **asked) for each in (ours, stock))
    assert_near(found.hidden_states, expected.hidden_states, 1e-4)
    assert_near([found.cache.layers[1].keys], [expected.cache.layers[1].keys], 1e-4)
    assert find_fused(ours) == MOE


def test_the_weights_of_eager_attention_are_right_if_read():
    def step(model):
        seen = []
        attention = model.model.layers[1].self_attn
        attention.register_forward_hook(lambda _, args, output: seen.append(output[1]))
        loss = model(**make_batch(is_padded=True)).loss
        return differentiate(model, loss + seen[0][:, :, 2:].square().sum())

    ours, stock = make_pair("gpt_oss", attention="eager")
    assert_near(step(ours), step(stock), 1e-4)
    assert find_fused(ours) == MOE


def test_generate_and_save_pretrained_are_unchanged(tmp_path, compilations):
    def generate(model):
        options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
        return torch.stack(model.generate(make_batch()["input_ids"], **options).logits)

    ours, stock = make_pair()
    train_step(ours)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(generate(ours), generate(stock))
    files = []
    for name, model in ("ours", ours), ("stock", stock):
        model.save_pretrained(tmp_path / name)
        files.append({each.name: each.read_bytes() for each in (tmp_path / name).iterdir()})
    assert files[0] == files[1]


def test_evaluation_is_fused_if_it_has_labels():
    ours, stock = make_pair("llama", num_hidden_layers=0)
    with torch.no_grad():
        assert type(ours(make_batch()["input_ids"]).logits) is torch.Tensor
        assert find_fused(ours) == set()
        assert_near([ours(**make_batch()).loss], [stock(**make_batch()).loss])
    assert find_fused(ours) == {"norm", "head"}


def test_copies_use_their_own_weights_and_nothing_is_kept_alive():
    ours, stock = make_pair()
    train_step(ours)
    torch.save(ours, file := io.BytesIO())
    file.seek(0)
    copies = copy.deepcopy(ours), torch.load(file, weights_only=False)
    references = [weakref.ref(each) for each in (ours, *ours.parameters())]
    del ours
    gc.collect()
    assert not any(each() is not None for each in references)
    for each in copies:
        assert_same_step(apply(each), stock)
        assert find_fused(each) == MOE


def test_torch_compile_gets_the_model_s_own_code():
    ours, stock = make_pair("llama", num_hidden_layers=1)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    assert_same_step(compiled, stock, use_cache=False)
    assert "torch.compile" in find_reasons(ours)["mlp"]


# What cannot be fused


class Branching(torch.nn.Module):
    def forward(self, x):
        return x.relu() if x.sum() > 0 else x.tanh()


def test_what_cannot_be_traced_stays_and_is_reported():
    stock = build("llama")
    for layer in stock.model.layers:
        layer.mlp.act_fn = Branching()
    ours = apply(copy.deepcopy(stock), skip=["norm", "attention", "head"])
    with pytest.warns(UserWarning, match="leaves LlamaMLP to PyTorch") as caught:
        for _ in range(2):
            assert_same_step(ours, stock, tolerance=0)
    assert len(caught) == 1
    reasons = find_reasons(ours)
    assert "test_apply.py" in reasons["mlp"] and "skipped" in reasons["head"]
    assert "   2 mlp       model.layers.*.mlp " in str(report(ours))


def test_a_hook_inside_a_part_is_called_while_it_is_there():
    ours, stock = make_pair("llama")
    seen = []
    hook = ours.model.layers[0].mlp.up_proj.register_full_backward_hook(lambda *_: seen.append(1))
    assert_same_step(ours, stock)
    assert (seen, find_reasons(ours)) == (
        [1],
        {"mlp": "'up_proj' has a hook or a replaced forward"},
    )
    hook.remove()
    train_step(ours)
    assert find_reasons(ours) == {}


def test_experts_with_a_forward_of_their_own_stay(monkeypatch):
    ours, stock = make_pair()
    kind = type(stock.model.layers[0].block_sparse_moe.experts)
    original = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *args: 2 * original(*args))
    assert_same_step(ours, stock)
    assert "interface" in find_reasons(ours)["experts"]


def test_a_model_with_attention_of_its_own():
    ours, stock = make_pair("mpt", max_seq_len=16)
    assert_same_step(ours, stock, use_cache=False)
    assert find_reasons(ours).keys() == {"attention"}


def test_bad_input():
    ours, _ = make_pair()
    with pytest.raises(gradfuse.Error, match="found 'heads'"):
        apply(ours, skip=["heads"])
    with pytest.raises(TypeError, match="found str"):
        apply("a/name")
    batch = make_batch()
    batch["labels"][0, 3] = 99
    with pytest.raises(gradfuse.Error, match="99"):
        ours(**batch)
    train_step(ours)
    assert find_fused(ours) == MOE


# The logits


def make_heads(family="gemma2"):
    stock = build(family, num_hidden_layers=0)
    return apply(copy.deepcopy(stock), skip=["norm"]), stock


def test_logits_are_not_made_unless_read():
    ours, _ = make_heads()
    output = ours(**make_batch())
    output.loss.backward()
    logits = output.logits.float().detach()[:, :-1]
    assert (logits.shape, logits.dtype) == ((2, 6, 64), torch.float32)
    assert not logits.source.is_read


def shifted_loss(logits, labels, **options):
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), **options)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, cotangent):
        return -cotangent


def change_in_place(logits, labels):
    doubled, row = logits * 2, logits[0]
    row[:, 3] = 5
    logits.mul_(0.5).unsqueeze_(0)
    return shifted_loss(logits[0] + doubled, labels)


LOSSES = {
    "shifted": (shifted_loss, True),
    "options": (
        lambda x, y: shifted_loss(x / 3, y, reduction="none", label_smoothing=0.1).square().sum(),
        True,
    ),
    "fewer classes": (lambda x, y: F.cross_entropy(x[1, :, :40], y[1] % 40, ignore_index=3), True),
    "class weights": (lambda x, y: shifted_loss(x, y, weight=torch.arange(64.0)), False),
    "classes in the middle": (lambda x, y: F.cross_entropy(x.mT, y), False),
    "two rows in one": (lambda x, y: F.cross_entropy(x.view(7, 128), y[0]), False),
    "a custom derivative": (lambda x, y: shifted_loss(Reverse.apply(x), y), False),
    "detached": (lambda x, y: shifted_loss(x.detach(), y) * x.mean(), False),
    "in place": (change_in_place, False),
}


@pytest.mark.filterwarnings("ignore:gradfuse leaves")
@pytest.mark.parametrize("name", LOSSES)
def test_the_caller_s_own_loss(name):
    def step(model):
        return differentiate(model, compute(model(batch["input_ids"]).logits, batch["labels"]))

    (compute, is_fused), batch = LOSSES[name], make_batch()
    ours, stock = make_heads("llama")
    assert_near(step(ours), step(stock))
    assert ("head" in find_fused(ours)) == is_fused


def test_a_loss_over_no_labels_is_nan_with_no_gradient():
    ours, _ = make_heads()
    loss, *gradients = train_step(ours, make_batch() | {"labels": torch.full((2, 7), -100)})
    assert loss.isnan() and not any(each.any() for each in gradients)


def test_logits_are_right_after_the_weights_have_changed():
    def read(model):
        output = model(**make_batch())
        output.loss.backward()
        for each in model.parameters():
            each.data -= each.grad
        return output.logits

    found, expected = map(read, make_heads())
    assert_near([found, torch.tensor(found.tolist())], [expected, expected])
    assert_near([torch.from_numpy(found.detach().numpy())], [expected])


def test_logits_refuse_to_come_from_a_frozen_weight_that_has_changed():
    ours, _ = make_heads("llama")
    ours.lm_head.requires_grad_(False)
    logits = ours(**make_batch()).logits
    ours.lm_head.weight.mul_(2)
    with pytest.raises(gradfuse.Error, match="logits cannot be computed"):
        logits.argmax()


def test_gradients_through_and_of_the_logits():
    def step(model):
        output = model(**make_batch())
        both = differentiate(model, output.loss + output.logits.logsumexp(-1).square().mean())
        output = model(**make_batch())
        output.logits.retain_grad()
        output.logits.register_hook(lambda gradient: 2 * gradient)
        return [*both, *differentiate(model, output.loss), output.logits.grad]

    assert_near(*map(step, make_heads()))


# Trainers


def make_examples():
    ids = make_batch(8, 9)["input_ids"]
    return [{"input_ids": each, "labels": each.where(each > 9, -100)} for each in ids]


TRAINING = {
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "max_steps": 2,
    "learning_rate": 0.1,
    "optim": "sgd",
    "logging_steps": 1,
    "save_strategy": "no",
    "report_to": [],
    "use_cpu": True,
    "disable_tqdm": True,
}


def summarize(trainer):
    trainer.train()
    losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    return [torch.tensor(losses), *trainer.model.parameters()]


def test_trainer(tmp_path):
    def train(model):
        options = transformers.TrainingArguments(tmp_path, **TRAINING)
        trainer = transformers.Trainer(model, options, train_dataset=make_examples())
        return [*summarize(trainer), torch.tensor(trainer.predict(make_examples()).predictions)]

    ours, stock = make_pair()
    assert_near(train(ours), train(stock), 1e-4)
    assert find_fused(ours) == MOE


def test_sft_trainer(tmp_path):
    import datasets
    import trl

    tokenizer = make_tokenizer()
    rows = [each["input_ids"][: 4 + at].tolist() for at, each in enumerate(make_examples())]
    data = datasets.Dataset.from_dict({"input_ids": rows})

    def train(model):
        options = trl.SFTConfig(tmp_path, bf16=False, **TRAINING)
        return summarize(
            trl.SFTTrainer(model, options, train_dataset=data, processing_class=tokenizer)
        )

    ours, stock = make_pair()
    assert_near(train(ours), train(stock), 1e-4)
    assert find_fused(ours) == MOE - {"head"}, "TRL has a head of its own"


# PEFT


def test_lora_on_modules():
    targets = {"target_modules": "all-linear", "modules_to_save": ["lm_head"]}
    stock = add_lora(build("llama"), **targets)
    ours = apply(copy.deepcopy(stock))
    assert_same_step(ours, stock)
    assert find_fused(ours) == DENSE


@pytest.mark.parametrize(("family", "is_peft_first"), [("granitemoe", True), ("gpt_oss", False)])
def test_lora_on_experts_merges_no_weight(family, is_peft_first, monkeypatch):
    stock, skip = add_lora(build(family), **EXPERT_WEIGHTS), ["norm", "attention", "head"]
    if is_peft_first:
        ours = apply(add_lora(build(family), **EXPERT_WEIGHTS), skip=skip)
    else:
        ours = add_lora(apply(build(family), skip=skip), **EXPERT_WEIGHTS)
    expected = train_step(stock)
    with monkeypatch.context() as patch:
        patch.delattr(torch.nn.utils.parametrize, "register_parametrization")
        assert_near(train_step(ours), expected, 1e-4)
    assert find_fused(ours) == {"experts"}
    assert ours.state_dict().keys() == stock.state_dict().keys()
    with torch.no_grad():
        ids = make_batch()["input_ids"]
        assert torch.equal(copy.deepcopy(ours)(ids).logits, stock(ids).logits)
        assert torch.equal(ours.merge_and_unload()(ids).logits, stock(ids).logits)


def test_lora_on_experts_that_are_not_fused():
    stock = add_lora(build("granitemoe"), **EXPERT_WEIGHTS)
    ours = apply(copy.deepcopy(stock))
    for each in ours.modules():
        if hasattr(each, "act_fn"):
            each.act_fn.register_forward_hook(lambda *_: None)
    assert_same_step(ours, stock)
    assert "hook" in find_reasons(ours)["experts"]
