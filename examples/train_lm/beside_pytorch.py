#!/usr/bin/env python3
"""Trains the same model in PyTorch, from train_lm's first weights and on its batches.

Fails unless the two losses are within 1% at every step. Needs torch and safetensors.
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
LIMIT = 0.01
# As in model.mlir, adamw.mlir and Trainer.cpp.
CONTEXT, CHOSEN, BLOCKS, BALANCE_WEIGHT, NORM_EPSILON = 8, 2, 2, 0.01, 1e-6
PEAK_RATE, WARM_UP_STEPS, BETAS, DECAY = 1e-3, 10, (0.9, 0.95), 0.01
SAMPLE_STRIDE = 2654435761


def block(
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
    x, penalty = weights["embedding"][contexts].flatten(1), 0.0
    for i in range(BLOCKS):
        names = ("norm", "router", "gate_up", "down")
        x, imbalance = block(x, *(weights[f"{name}{i}"] for name in names))
        penalty += BALANCE_WEIGHT * imbalance
    norm = weights[f"norm{BLOCKS}"]
    logits = F.linear(F.rms_norm(x, norm.shape, norm, NORM_EPSILON), weights["head"])
    return F.cross_entropy(logits, labels) + penalty


def train(checkpoint: Path, text: bytes, steps: int, batch: int) -> Iterator[float]:
    tensors = load_file(checkpoint).items()
    weights = {n: t.clone().requires_grad_() for n, t in tensors if not n.startswith("adamw.")}
    optimizer = torch.optim.AdamW(weights.values(), betas=BETAS, weight_decay=DECAY, fused=True)
    windows = torch.tensor(list(text)).unfold(0, CONTEXT + 1, 1)
    for step in range(steps):
        samples = torch.arange(step * batch, (step + 1) * batch)
        chosen = windows[samples * SAMPLE_STRIDE % len(windows)]
        loss = model(weights, chosen[:, :-1], chosen[:, -1])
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
    options, flags = parser.parse_known_args()
    command = [str(options.bin / "train_lm"), f"--text={options.text}", *flags]
    command += [f"--batch={options.batch}", "--log-every=1"]

    log = subprocess.check_output([*command, f"--steps={options.steps}"], text=True)
    ours = [float(loss) for loss in re.findall(r"loss (\S+)", log)]
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder) / "start.safetensors"
        subprocess.run([*command, "--steps=0", f"--save={start}"], check=True)
        theirs = list(train(start, options.text.read_bytes(), options.steps, options.batch))

    gaps = [abs(a - b) / b for a, b in zip(ours, theirs, strict=True)]
    print("step  gradfuse   PyTorch       gap")
    for i in sorted({0, *range(9, options.steps, 10)}):
        print(f"{i + 1:4}{ours[i]:10.5f}{theirs[i]:10.5f}{gaps[i]:10.4%}")
    print(f"The largest gap at any step is {max(gaps):.4%}; the limit is {LIMIT:.0%}.")
    return 0 if all(gap <= LIMIT for gap in gaps) else 1


if __name__ == "__main__":
    sys.exit(main())
