"""`ExpertsQuantization` gives the steps of a stock model that holds the same values as floats."""

import copy
import functools
from pathlib import Path

import bitsandbytes.functional as bnb
import peft
import pytest
import torch
from checkpoints import edit, write_fp8, write_mxfp4
from layers import assert_near
from models import (
    EXPERT_WEIGHTS,
    add_lora,
    build,
    differentiate,
    find_reasons,
    make_batch,
    train_step,
)
from transformers import AutoModelForCausalLM, Mxfp4Config

import gradfuse
from gradfuse.transformers import ExpertsQuantization, _formats, apply

load = functools.partial(AutoModelForCausalLM.from_pretrained, dtype=torch.float32)


def load_packed(folder, format="nf4"):
    return load(folder, quantization_config=ExpertsQuantization(format))


def list_expert_weights(model):
    return [each for name, each in model.named_parameters() if name.endswith("_proj")]


def round_to_nf4(weight):
    codes, state = bnb.quantize_4bit(weight, blocksize=64, quant_type="nf4")
    values = state.code[torch.stack([codes >> 4, codes & 15], -1).flatten().long()]
    return (values * state.absmax.repeat_interleave(64)[: len(values)]).view_as(weight)


def make_nf4(folder, family="granitemoe", **changes):
    build(family, **{"hidden_size": 64, "intermediate_size": 64} | changes).save_pretrained(folder)
    stock = load(folder)
    for each in list_expert_weights(stock):
        each.data = round_to_nf4(each.data)
    return load_packed(folder), stock


def make_mxfp4(folder):
    write_mxfp4(folder)
    stock = load(folder, quantization_config=Mxfp4Config(dequantize=True))
    return load_packed(folder, "mxfp4"), stock


def make_fp8(folder, **changes):
    write_fp8(folder / "packed", folder / "floats", **changes)
    return load_packed(folder / "packed", "fp8"), load(folder / "floats")


MAKERS = {
    "nf4": make_nf4,
    "nf4, transposed, blocks across rows": lambda x: make_nf4(x, "gpt_oss", intermediate_size=24),
    "mxfp4": make_mxfp4,
    "fp8": make_fp8,
    "fp8, short last blocks": lambda x: make_fp8(x, block=(12, 24)),
}


def read_logits(model):
    with torch.no_grad():
        return model(make_batch()["input_ids"]).logits


@pytest.mark.filterwarnings("error:gradfuse")
@pytest.mark.parametrize("name", MAKERS)
def test_lora_step(name, tmp_path):
    ours, stock = (add_lora(each, **EXPERT_WEIGHTS) for each in MAKERS[name](tmp_path))
    assert list_expert_weights(ours)[-1].dtype == torch.uint8
    assert_near(train_step(ours), train_step(stock), 1e-4)
    assert "experts" not in find_reasons(ours)


@pytest.mark.filterwarnings("error:gradfuse")
def test_bf16_with_f32_adapters_on_the_simulator(tmp_path, request):
    def step(model):
        experts = model.get_base_model().model.layers[0].block_sparse_moe.experts
        result = experts(x, choices, gates)
        return [*differentiate(experts, (result.float() * cotangent).sum())[1:], result]

    ours, stock = (
        add_lora(each.to(torch.bfloat16), **EXPERT_WEIGHTS) for each in make_nf4(tmp_path)
    )
    x, gates = torch.randn(9, 64).bfloat16(), torch.rand(9, 2).bfloat16()
    choices, cotangent = torch.rand(9, 4).topk(2).indices, torch.randn(9, 64)
    request.getfixturevalue("simulator")
    found = step(ours)
    assert [each.dtype for each in found] == [torch.float32] * 4 + [torch.bfloat16]
    assert_near(found, step(stock), 0.03)


@pytest.mark.parametrize("name", MAKERS)
def test_values_survive_casting_and_saving(name, tmp_path):
    ours, stock = MAKERS[name](tmp_path)
    ours.to(torch.bfloat16).save_pretrained(tmp_path / "again")
    again = load(tmp_path / "again").dequantize(torch.float32)
    last = slice(-2, None)
    assert_near(list_expert_weights(again)[last], list_expert_weights(stock)[last], 0)
    assert not hasattr(again.config, "quantization_config")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nf4_has_the_bits_of_bitsandbytes(dtype, monkeypatch):
    monkeypatch.setattr(_formats, "_BLOCKS_AT_ONCE", 100)
    weight, table = torch.randn(4, 64, 128), bnb.get_4bit_type("nf4", "cpu")
    bounds = (table[1:] + table[:-1]) / 2
    ties = [bounds, bounds.nextafter(table[1:]), bounds.nextafter(table[:-1]), table]
    weight[0, 0], weight[1, 0] = 0, 0
    weight[1, 0, :61] = torch.cat(ties)
    codes, scales = _formats.pack_nf4(weight.to(dtype))
    expected, state = bnb.quantize_4bit(weight.to(dtype), blocksize=64, quant_type="nf4")
    assert torch.equal(codes.flatten(), expected.flatten())
    assert torch.equal(scales.flatten(), state.absmax)


def test_a_checkpoint_is_not_mapped_while_it_is_packed(tmp_path, monkeypatch):
    def pack(weight):
        seen.append(str(tmp_path) in Path("/proc/self/maps").read_text())
        return original(weight)

    seen, original = [], _formats.pack_nf4
    monkeypatch.setattr(_formats, "pack_nf4", pack)
    build("mixtral").save_pretrained(tmp_path)  # With a matrix for each expert.
    load_packed(tmp_path)
    assert seen == [False] * 4


def test_the_adapter_loads_in_stock_peft_and_merges_after_dequantize(tmp_path):
    ours, stock = make_nf4(tmp_path)
    ours = apply(add_lora(ours, **EXPERT_WEIGHTS), skip=["norm", "attention", "head"])
    ours.save_pretrained(tmp_path / "adapter")
    stock = peft.PeftModel.from_pretrained(stock, tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(load_packed(tmp_path), tmp_path / "adapter")
    expected = read_logits(stock)
    compiled = torch.compile(again, backend="eager")
    assert_near(map(read_logits, (ours, copy.deepcopy(ours), compiled)), [expected] * 3, 1e-4)
    ids = make_batch()["input_ids"]
    assert torch.equal(*(each.generate(ids, max_new_tokens=3) for each in (ours, stock)))
    with ours.disable_adapter(), stock.disable_adapter():
        assert_near([read_logits(ours)], [read_logits(stock)], 1e-4)
    with pytest.raises(gradfuse.Error, match=r"dequantize\(\) first"):
        ours.merge_adapter()
    ours.dequantize()
    assert_near([read_logits(ours.merge_and_unload())], [expected], 1e-4)


def test_experts_that_cannot_be_fused_are_unpacked_with_a_warning(tmp_path):
    ours, stock = (add_lora(each, **EXPERT_WEIGHTS) for each in make_nf4(tmp_path))
    for each in ours.modules():
        if hasattr(each, "act_fn"):
            each.act_fn.register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="unpacks the weights of GraniteMoeExperts whole"):
        assert_near(train_step(ours), train_step(stock), 1e-4)


def test_what_does_not_fit_is_refused_by_name(tmp_path):
    def refuse(folder, format, message):
        with pytest.raises(gradfuse.Error, match=message):
            load_packed(tmp_path / folder, format)

    refuse("", "int3", "expected one of nf4, mxfp4, fp8, found 'int3'")
    build("llama").save_pretrained(tmp_path / "dense")
    refuse("dense", "nf4", "LlamaForCausalLM has no experts")
    refuse("dense", "fp8", "the checkpoint is not quantized")
    build("mixtral", intermediate_size=7).save_pretrained(tmp_path / "odd")
    refuse("odd", "nf4", r"experts.down_proj': expected an even last axis, found \[4, 32, 7\]")

    write_mxfp4(tmp_path / "mx")
    refuse("mx", "nf4", r"Pass ExpertsQuantization\('mxfp4'\)")
    name = "model.layers.1.mlp.experts.down_proj_scales"
    edit(tmp_path / "mx", lambda x: x.update({name: x[name][..., :2].contiguous()}))
    refuse("mx", "mxfp4", rf"'{name}': expected .* \[4, 32, 3\], found .* \[4, 32, 2\]")
    edit(tmp_path / "mx", lambda x: x.pop(name))
    refuse("mx", "mxfp4", f"'{name}' is missing")

    write_fp8(tmp_path / "fp8", tmp_path / "floats")
    edit(tmp_path / "fp8", len, quantization_config={"quant_method": "fp8"})
    refuse("fp8", "fp8", r"gate_up_proj_scale_inv': expected .* \[8, 2, 1\], found .* \[8, 4, 2\]")
