"""The progress bar, and the file of losses."""

import json
import math
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import TrainerCallback

from gradfuse._native import Error

_LOG = "losses.jsonl"


def _get_peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _format_entry(logs: dict[str, Any], step: int) -> str:
    names = {"loss": "loss", "eval_loss": "held_out_loss"}
    losses = {ours: logs[theirs] for theirs, ours in names.items() if theirs in logs}
    # JSON has no NaN.
    losses = {name: each if math.isfinite(each) else None for name, each in losses.items()}
    return json.dumps({"step": step} | losses) + "\n" if losses else ""


class Progress(TrainerCallback):
    def __init__(self, folder: Path) -> None:
        self._log = folder / _LOG
        self._bar: Any = None
        self._start, self._tokens, self._speed = 0.0, 0, 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The steps after the checkpoint are about to be taken again.
        self._log.write_text("".join(_format_entry(x, x["step"]) for x in state.log_history))
        self._bar = tqdm(
            total=state.max_steps, initial=state.global_step, unit="step", dynamic_ncols=True
        )

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start, self._tokens = time.perf_counter(), state.num_input_tokens_seen

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.device.type == "cuda":
            torch.cuda.synchronize(args.device)
        elapsed = time.perf_counter() - self._start
        self._speed = (state.num_input_tokens_seen - self._tokens) / elapsed
        if state.global_step >= state.max_steps:
            control.should_evaluate = args.do_eval

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs, step = kwargs["logs"], state.global_step
        with self._log.open("a") as file:
            file.write(_format_entry(logs, step))
        if "eval_loss" in logs:
            tqdm.write(f"Held-out loss after {step} steps: {logs['eval_loss']:.4f}")
            sys.stdout.flush()
        if "loss" in logs:
            if not math.isfinite(logs["loss"] + logs.get("grad_norm", 0)):
                raise Error(f"the loss or its gradient is not finite in step {step}")
            peak = _get_peak_bytes(args.device) / 2**30
            figures = f"loss {logs['loss']:.4f}, {self._speed:,.0f} tokens/s, peak {peak:.2f} GiB"
            self._bar.set_postfix_str(figures, refresh=False)
            self._bar.update(step - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
