"""Fine-tunes a causal language model with LoRA. Run the same command again to resume."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from gradfuse._native import Error
from gradfuse.finetune import _records

_INTERRUPTED = 130
_NEEDED = "accelerate", "peft", "transformers"


def _bounded(kind: type, least: float, most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= (number := kind(text)) < most:
                return number
        except ValueError:
            pass
        noun = "an integer" if kind is int else "a number"
        bound = "" if most == math.inf else f" and under {most}"
        raise argparse.ArgumentTypeError(
            f"expected {noun} of at least {least}{bound}, found {text!r}"
        )

    return parse


def _split_names(text: str) -> list[str]:
    return [name for each in text.split(",") if (name := each.strip())]


def _expand(text: str) -> Path:
    return Path(text).expanduser()


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gradfuse-finetune", description=__doc__)
    count, amount = _bounded(int, 1), _bounded(float, 0)

    def add(name: str, kind: Callable[[str], object], default: object, about: str) -> None:
        note = f" (default: {default})" if default else ""
        parser.add_argument(name, type=kind, default=default, help=about + note)

    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("data", type=_expand, help="a text file, or a JSON Lines file")
    parser.add_argument(
        "-o", "--output", type=_expand, required=True, help="for the adapter and the checkpoints"
    )
    parser.add_argument(
        "--experts",
        choices=["stored", "nf4"],
        default="stored",
        help="keep the experts as the checkpoint has them (the default), or pack them to 4 bits",
    )
    parser.add_argument(
        "--dtype", choices=["bf16", "f32"], help="default: bf16 where the device has it"
    )
    add("--rank", count, 8, "of the adapters")
    add("--alpha", amount, 16.0, "the adapters are scaled by alpha / rank")
    add("--modules", _split_names, [], "linear layers to adapt beside the experts: q_proj,v_proj")
    add("--length", _bounded(int, 2), 1024, "the most tokens in an example")
    add("--batch", count, 1, "examples at a time")
    add("--accumulate", count, 1, "batches in a step")
    add("--learning-rate", amount, 2e-4, "at its peak")
    add("--epochs", count, 1, "passes over the data")
    add("--steps", count, None, "train for so many steps, in place of --epochs")
    add("--held-out", _bounded(float, 0, 1), 0.05, "the share of the data that is not trained on")
    add("--seed", _bounded(int, 0, 2**32), 0, "for the adapters, the split and the data's order")
    add("--save-every", count, 50, "steps between checkpoints, each with a held-out loss")
    parser.add_argument(
        "--recompute", action="store_true", help="save memory by activation checkpointing"
    )
    return parser


def _run(options: argparse.Namespace) -> None:
    records = _records.read(options.data)
    try:
        from gradfuse.finetune import _training
    except ModuleNotFoundError as error:
        if error.name not in _NEEDED:
            raise
        raise Error(f"{error.name} is missing: pip install {' '.join(_NEEDED)}") from error
    _training.train(options, records)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _make_parser().parse_args(arguments)
    try:
        _run(options)
    except (Error, OSError) as error:
        print(f"gradfuse-finetune: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\ngradfuse-finetune: interrupted. The same command resumes.", file=sys.stderr)
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
