#!/usr/bin/env python3
"""Runs trained weights and the activations of real text through gradfuse, beside PyTorch.

The experts are cut from one gated MLP of a dense Llama-style checkpoint, and each expert's router
row is the mean of its gate rows. The cotangent is the true gradient of the model's loss at that
layer. Needs torch, transformers and safetensors, and downloads the model (270 MB).
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

Tensors = dict[str, torch.Tensor]

TEXT = (
    "A mixture of experts sends each token to a few of its many small networks. A router scores "
    "the experts, the tokens are sorted by the experts that they chose, and each expert multiplies "
    "its own rows by its own weights. The results return to their tokens, where they are scaled "
    "and summed. Training runs all of this backwards, and must keep enough to do so."
)
EXPERTS, CHOSEN = 8, 2


def program(width: int, hidden: int) -> str:
    """examples/moe.mlir, at the checkpoint's sizes."""
    text = (Path(__file__).parent / "moe.mlir").read_text()
    sizes = {
        "!tokens": f"?x{width}",
        "!router": f"{EXPERTS}x{width}",
        "!gate_up": f"{EXPERTS}x{2 * hidden}x{width}",
        "!down": f"{EXPERTS}x{width}x{hidden}",
        "!both": f"?x{2 * hidden}",
        "!hidden": f"?x{hidden}",
    }
    aliases = [f"{name} = tensor<{shape}xbf16>" for name, shape in sizes.items()]
    rest = [line for line in text.splitlines() if line.partition(" ")[0] not in sizes]
    return "\n".join(aliases + rest)


def capture(name: str, layer: int) -> Tensors:
    """The layer's inputs, and the cotangent of its result."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    mlp = model.model.layers[layer].mlp
    seen: Tensors = {}
    mlp.register_forward_hook(lambda _, inputs, out: seen.update(x=inputs[0], out=out))
    ids = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    (cotangent,) = torch.autograd.grad(model(ids, labels=ids).loss, seen["out"])

    gate, up, down = (
        weight.unflatten(0, (EXPERTS, -1))
        for weight in (mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight.T)
    )
    tensors = {
        "x": seen["x"][0],
        "router": gate.mean(1),
        "gate_up": torch.cat([gate, up], 1),
        "down": down.transpose(1, 2),
        "grad.out": cotangent[0],
    }
    return {name: value.detach().bfloat16().contiguous() for name, value in tensors.items()}


def run_pytorch(inputs: Tensors, dtype: torch.dtype) -> Tensors:
    names = ("x", "router", "gate_up", "down")
    x, router, gate_up, down = leaves = [
        inputs[n].to(dtype).clone().requires_grad_() for n in names
    ]
    wide = torch.promote_types(dtype, torch.float32)
    gates, experts = (x.to(wide) @ router.to(wide).T).softmax(-1).topk(CHOSEN)
    gates = gates / gates.sum(-1, keepdim=True)
    out = torch.zeros_like(x, dtype=wide)
    for expert in range(EXPERTS):
        tokens, choice = torch.where(experts == expert)
        gate, up = (x[tokens] @ gate_up[expert].T).chunk(2, -1)
        rows = (torch.nn.functional.silu(gate) * up) @ down[expert].T
        out = out.index_add(0, tokens, rows * gates[tokens, choice, None])
    out = out.to(dtype)
    gradients = torch.autograd.grad(out, leaves, inputs["grad.out"].to(dtype))
    return {"out": out.detach()} | {f"grad.{n}": g for n, g in zip(names, gradients, strict=True)}


def run_gradfuse(inputs: Tensors, tool: Path, flags: list[str]) -> Tensors:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "moe.mlir").write_text(program(*inputs["down"].shape[1:]))
        save_file(inputs, folder / "in.safetensors")
        files = ["moe.mlir", "--inputs=in.safetensors", "--outputs=out.safetensors"]
        subprocess.run([tool.resolve(), *files, "--grad", *flags], cwd=folder, check=True)
        return load_file(folder / "out.safetensors")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gradfuse-run.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    options, flags = parser.parse_known_args()

    inputs = capture(options.model, options.layer)
    exact, eager = run_pytorch(inputs, torch.float64), run_pytorch(inputs, torch.bfloat16)
    ours = run_gradfuse(inputs, options.bin / "gradfuse-run", flags)

    print(f"{len(inputs['x'])} tokens. Relative L2 error against PyTorch in f64:")
    print(f"{'':14}{'gradfuse':>10}{'PyTorch in bf16':>17}")
    close = True
    for name, want in exact.items():
        error, usual = (float((got[name] - want).norm() / want.norm()) for got in (ours, eager))
        close &= error <= 3 * usual
        print(f"{name:14}{error:10.2e}{usual:17.2e}")
    return 0 if close else 1


if __name__ == "__main__":
    sys.exit(main())
