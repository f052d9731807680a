"""Small checkpoints whose experts are packed, written as their publishers write them."""

import json

import safetensors.torch
import tokenizers
import torch
import transformers
from models import CLASSES, build


def edit(folder, change, **config):
    """`change` gets the checkpoint's tensors by name."""
    tensors = safetensors.torch.load_file(path := folder / "model.safetensors")
    tensors = {name: each.clone() for name, each in tensors.items()}
    change(tensors)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))


def write_mxfp4(folder):
    def pack(tensors):
        for name in [each for each in tensors if each.endswith("_proj")]:
            count, width, rows = tensors.pop(name).shape
            grid = count, rows, width // 32
            tensors[f"{name}_blocks"] = torch.randint(256, (*grid, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(121, 124, grid, dtype=torch.uint8)

    build("gpt_oss", intermediate_size=96).save_pretrained(folder)
    edit(folder, pack, quantization_config={"quant_method": "mxfp4"})


def write_fp8(folder, floats, block=(8, 16), **changes):
    """`floats` gets the same values unpacked. The first layer stays as it is in both."""
    unpacked = {}

    def pack(tensors):
        for name in [x for x in tensors if x.endswith("_proj.weight") and "layers.0." not in x]:
            rows, width = tensors[name].shape
            scales = 0.01 + 0.01 * torch.rand(-(-rows // block[0]), -(-width // block[1]))
            spread = torch.kron(scales, torch.ones(block))[:rows, :width]
            tensors[name] = (tensors[name] / spread).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"], unpacked[name] = scales, tensors[name].float() * spread

    model = build("qwen3_moe", **changes)
    model.save_pretrained(folder), model.save_pretrained(floats)
    edit(folder, pack, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    edit(floats, lambda tensors: tensors.update(unpacked))


def make_tokenizer():
    """Its words are the numbers below `CLASSES`."""
    words = tokenizers.models.WordLevel({str(each): each for each in range(CLASSES)}, "3")
    backend = tokenizers.Tokenizer(words)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.pad_token, tokenizer.bos_token, tokenizer.eos_token = "0", "1", "2"
    tokenizer.chat_template = (
        "{% for each in messages %}"
        "{% if each.role == 'robot' %}{{ raise_exception('no such role') }}{% endif %}"
        "{{ 5 if each.role == 'assistant' else 4 }} {{ each.content }} 2 {% endfor %}"
        "{% if add_generation_prompt %}5 {% endif %}"
    )
    return tokenizer
