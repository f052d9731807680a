#!/usr/bin/env python3
"""Trains the same transformer in PyTorch, from train_lm's first weights and on its batches.

Fails unless the two losses are within 0.1% at every step. Needs torch and safetensors.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 0.001
# As in transformer.mlir, adamw.mlir and Trainer.cpp.
HEADS, ROTARY_BASE, CHOSEN, BLOCKS, BALANCE_WEIGHT, NORM_EPSILON = 4, 10000, 2, 2, 0.01, 1e-6
PEAK_RATE, WARM_UP_STEPS, BETAS, DECAY = 1e-3, 10, (0.9, 0.95), 0.01
SAMPLE_STRIDE = 2654435761


def rotate(x: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    length, pairs = a.shape[-2:]
    angles = torch.arange(length)[:, None] / ROTARY_BASE ** (torch.arange(pairs) / pairs)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


def attention(x: Tensor, norm: Tensor, *projections: Tensor) -> Tensor:
    *inward, outward = projections
    normed = F.rms_norm(x, norm.shape, norm, NORM_EPSILON)
    q, k, v = (F.linear(normed, w).unflatten(-1, (HEADS, -1)).transpose(1, 2) for w in inward)
    heads = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
    return x + F.linear(heads.transpose(1, 2).flatten(2), outward)


def mix_experts(
    x: Tensor, norm: Tensor, router: Tensor, gate_up: Tensor, down: Tensor
) -> tuple[Tensor, Tensor]:
    normed = F.rms_norm(x, norm.shape, norm, NORM_EPSILON)
    p = F.linear(normed, router).softmax(-1)
    best, experts = p.topk(CHOSEN)
    gates = best / best.sum(-1, keepdim=True)
    for expert, (first, second) in enumerate(zip(gate_up, down, strict=True)):
        tokens, choice = torch.where(experts == expert)
        gate, up = F.linear(normed[tokens], first).chunk(2, -1)
        rows = F.linear(F.silu(gate) * up, second)
        x = x.index_add(0, tokens, rows * gates[tokens, choice, None])
    counts = experts.flatten().bincount(minlength=len(router)).float()
    return x, (counts / counts.mean() * p.mean(0)).sum()


def model(weights: dict[str, Tensor], contexts: Tensor, labels: Tensor) -> Tensor:
    x, penalty = weights["embedding"][contexts], 0.0
    for i in range(BLOCKS):
        names = ["attention_norm", "query", "key", "value", "output"]
        x = attention(x, *(weights[f"{name}{i}"] for name in names))
        names = ["norm", "router", "gate_up", "down"]
        rows, imbalance = mix_experts(x.flatten(0, 1), *(weights[f"{name}{i}"] for name in names))
        x = rows.view_as(x)
        penalty += BALANCE_WEIGHT * imbalance
    norm = weights[f"norm{BLOCKS}"]
    logits = F.linear(F.rms_norm(x, norm.shape, norm, NORM_EPSILON), weights["head"])
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten()) + penalty


def train(checkpoint: Path, text: bytes, steps: int, batch: int, length: int) -> Iterator[float]:
    tensors = load_file(checkpoint).items()
    weights = {n: t.clone().requires_grad_() for n, t in tensors if not n.startswith("adamw.")}
    optimizer = torch.optim.AdamW(weights.values(), betas=BETAS, weight_decay=DECAY, fused=True)
    windows = torch.tensor(list(text)).unfold(0, length + 1, 1)
    sequences = batch // length
    for step in range(steps):
        samples = torch.arange(step * sequences, (step + 1) * sequences)
        chosen = windows[samples * SAMPLE_STRIDE % len(windows)]
        loss = model(weights, chosen[:, :-1], chosen[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.param_groups[0]["lr"] = PEAK_RATE * min(1, (step + 1) / WARM_UP_STEPS)
        optimizer.step()
        yield loss.item()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to train_lm.")
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin")
    parser.add_argument("--text", type=Path, default=ROOT / "docs/ops.md", help="one file")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--length", type=int, default=128)
    options, flags = parser.parse_known_args()
    command = [str(options.bin / "train_lm"), f"--text={options.text}", *flags]
    command += [f"--batch={options.batch}", f"--length={options.length}", "--log-every=1"]

    log = subprocess.check_output([*command, f"--steps={options.steps}"], text=True)
    ours = [float(loss) for loss in re.findall(r"loss (\S+)", log)]
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder) / "start.safetensors"
        subprocess.run([*command, "--steps=0", f"--save={start}"], check=True)
        text, length = options.text.read_bytes(), min(options.length, options.batch)
        theirs = list(train(start, text, options.steps, options.batch, length))

    gaps = [abs(a - b) / b for a, b in zip(ours, theirs, strict=True)]
    print("step  gradfuse   PyTorch       gap")
    for i in sorted({0, *range(9, options.steps, 10)}):
        print(f"{i + 1:4}{ours[i]:10.5f}{theirs[i]:10.5f}{gaps[i]:10.4%}")
    print(f"The largest gap at any step is {max(gaps):.4%}; the limit is {LIMIT:.1%}.")
    return 0 if all(gap <= LIMIT for gap in gaps) else 1


if __name__ == "__main__":
    sys.exit(main())
