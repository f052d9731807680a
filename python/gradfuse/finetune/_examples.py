"""Turns records into tokens and labels, and those into batches."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gradfuse._native import Error
from gradfuse.finetune._records import BadLine, Record, Records, convert_lines

_IGNORED = -100


class Example(NamedTuple):
    ids: Tensor
    # So many of the first tokens are not learnt.
    prompt_length: int = 0


class Encoder:
    def __init__(self, tokenizer: Any, length: int) -> None:
        self._tokenizer, self._length = tokenizer, length
        # How many conversations and completions have lost their ends.
        self.cut_count = 0

    def _encode_text(self, text: str) -> list[int]:
        return self._tokenizer(text, verbose=False).input_ids

    def _finish(self, ids: list[int]) -> list[int]:
        end = self._tokenizer.eos_token_id
        return ids if end is None or ids[-1:] == [end] else [*ids, end]

    def _render(self, messages: list[Any], is_prompt: bool = False) -> list[int]:
        if self._tokenizer.chat_template is None:
            raise Error("the data has messages, but the model's tokenizer has no chat template")
        try:
            text = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=is_prompt
            )
        except (jinja2.TemplateError, TypeError, ValueError, LookupError) as error:
            raise BadLine(f"the model's chat template refuses it: {error}") from None
        return self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids

    def _cut_text(self, text: str) -> list[Example]:
        pieces = torch.tensor(self._finish(self._encode_text(text))).int().split(self._length)
        if len(pieces[0]) < 2:
            raise BadLine("the text has too few tokens to predict one from another")
        return [Example(each) for each in pieces if len(each) > 1]

    def __call__(self, record: Record) -> list[Example]:
        prompt, body = record
        if isinstance(body, list):
            ids = self._render((prompt or []) + body)
            given = self._render(prompt, is_prompt=True) if prompt else []
        elif prompt is not None:
            ids, given = self._finish(self._encode_text(prompt + body)), self._encode_text(prompt)
        else:
            return self._cut_text(body)
        # A token that spans the boundary is learnt.
        pairs = zip(ids, given, strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        if shared >= self._length:
            raise BadLine(f"the prompt has {shared} tokens, which fills --length {self._length}")
        if len(ids) <= max(shared, 1):
            raise BadLine("it has no token to learn")
        self.cut_count += len(ids) > self._length
        return [Example(torch.tensor(ids[: self._length]).int(), shared)]


def encode(records: Records, encoder: Encoder) -> list[Example]:
    numbered = convert_lines(records.path, records.numbered, encoder)
    return [each for _, examples in numbered for each in examples]


def save(examples: Sequence[Example], path: Path) -> None:
    sizes = torch.tensor([(len(each.ids), each.prompt_length) for each in examples])
    safetensors.torch.save_file({"ids": torch.cat([x.ids for x in examples]), "sizes": sizes}, path)


def load(path: Path) -> list[Example]:
    tensors = safetensors.torch.load_file(path)
    lengths, prompt_lengths = tensors["sizes"].T.tolist()
    return list(map(Example, tensors["ids"].split(lengths), prompt_lengths))


def split(examples: list[Example], share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Those to train on, and those that are held out."""
    count = max(1, round(share * len(examples))) if share else 0
    if count >= len(examples):
        raise Error(
            f"the data makes {len(examples)} example{'s' * (len(examples) > 1)}, which leaves none "
            "to train on beside those held out. Add data, or lower --length or --held-out."
        )
    shuffled = random.Random(seed).sample(examples, len(examples))
    return shuffled[count:], shuffled[:count]


def collate(examples: Sequence[Example]) -> dict[str, Tensor]:
    """Padding is masked and has no label, so any id serves for it."""
    ids = pad_sequence([each.ids for each in examples], batch_first=True).long()
    positions = torch.arange(ids.shape[1])
    mask = positions < torch.tensor([[len(each.ids)] for each in examples])
    is_learnt = mask & (positions >= torch.tensor([[each.prompt_length] for each in examples]))
    return {
        "input_ids": ids,
        "attention_mask": mask.long(),
        "labels": ids.where(is_learnt, _IGNORED),
    }
