"""Loads the model, adds the adapters, and has transformers' Trainer train them."""

import argparse
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from gradfuse._native import Error
from gradfuse.finetune import _examples, _folder
from gradfuse.finetune._progress import Progress
from gradfuse.finetune._records import Records
from gradfuse.transformers import ExpertsQuantization, apply
from gradfuse.transformers._experts import is_experts
from gradfuse.transformers._formats import FORMATS, name_weights
from gradfuse.transformers._quantizer import find_format

_DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
# The options that do not bear on the losses, and so may change when a run resumes.
_FREE = "model", "data", "output", "save_every", "recompute"
_WARMUP_SHARE = 0.03
_KEPT_CHECKPOINTS = 2


def _choose_dtype() -> str:
    has_bf16 = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()
    return "bf16" if has_bf16 else "f32"


def _list_settings(options: argparse.Namespace, records: Records) -> dict[str, Any]:
    flags = {f"--{x.replace('_', '-')}": y for x, y in vars(options).items() if x not in _FREE}
    return {"model": options.model, "data": records.digest} | flags


def _load(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise Error(f"cannot load {name}: {error}") from error


def _choose_quantization(options: argparse.Namespace, config: Any) -> dict[str, Any]:
    stored = getattr(config, "quantization_config", None)
    if options.experts == "stored" and stored is None:
        return {}
    found = "nf4" if stored is None else find_format(stored)
    if found not in FORMATS:
        raise Error(f"{options.model}: expected floats, {', '.join(FORMATS)}, found {found}")
    if options.experts not in ("stored", found):
        raise Error(f"{options.model} is packed already, in {found}: leave out --experts")
    return {"quantization_config": ExpertsQuantization(found)}


def _add_adapters(model: Any, options: argparse.Namespace) -> Any:
    modules = dict(model.named_modules())
    weights = {
        f"{name.rpartition('.')[2]}.{weight}"
        for name, each in modules.items()
        if is_experts(each)
        for weight in name_weights(each)
    }
    for wanted in options.modules:  # PEFT is content if any one of them matches.
        if not any(f".{name}".endswith(f".{wanted}") for name in modules):
            raise Error(f"--modules: {options.model} has no module named {wanted!r}")
    config = peft.LoraConfig(
        r=options.rank,
        lora_alpha=options.alpha,
        target_modules=options.modules or ([] if weights else "all-linear"),
        target_parameters=sorted(weights) or None,
        task_type="CAUSAL_LM",
    )
    try:
        return peft.get_peft_model(model, config)
    except ValueError as error:
        raise Error(f"cannot add the adapters: {error}") from error


def _load_model(options: argparse.Namespace, config: Any) -> Any:
    model = _load(
        transformers.AutoModelForCausalLM,
        options.model,
        dtype=_DTYPES[options.dtype],
        device_map="cuda:0" if torch.cuda.is_available() else None,
        **_choose_quantization(options, config),
    )
    transformers.set_seed(options.seed)
    return apply(_add_adapters(model, options))


def _make_arguments(options: argparse.Namespace, count: int, is_fresh: bool) -> Any:
    steps = options.steps or options.epochs * count / (options.batch * options.accumulate)
    has_held_out = options.held_out > 0
    arguments = transformers.TrainingArguments(
        str(options.output),
        per_device_train_batch_size=options.batch,
        per_device_eval_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        # Rounded down, since a warm-up's first step learns nothing.
        warmup_steps=int(_WARMUP_SHARE * steps),
        num_train_epochs=options.epochs,
        max_steps=options.steps or -1,
        seed=options.seed,
        activation_checkpointing=options.recompute,
        eval_strategy="steps" if has_held_out else "no",
        eval_on_start=has_held_out and is_fresh,
        eval_steps=options.save_every,
        save_steps=options.save_every,
        save_total_limit=_KEPT_CHECKPOINTS,
        prediction_loss_only=True,
        logging_steps=1,
        logging_nan_inf_filter=False,
        include_num_input_tokens_seen="non_padding",
        remove_unused_columns=False,
        label_names=["labels"],
        disable_tqdm=True,
        report_to=[],
        use_cpu=not torch.cuda.is_available(),
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # Trainer would copy the model to every GPU.
    return arguments


def _encode(options: argparse.Namespace, records: Records, config: Any) -> list[_examples.Example]:
    encoder = _examples.Encoder(_load(transformers.AutoTokenizer, options.model), options.length)
    examples = _examples.encode(records, encoder)
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    if limit and max(len(each.ids) for each in examples) > limit:
        raise Error(f"--length: {options.model} takes at most {limit} tokens, not {options.length}")
    if encoder.cut_count:
        print(f"{encoder.cut_count:,} examples are longer than --length, and lose their ends")
    return examples


def _run_trainer(options: argparse.Namespace, model: Any, trained: Any, held_out: Any) -> None:
    tokens = sum(len(each.ids) for each in trained)
    print(f"Training on {len(trained):,} examples of {tokens:,} tokens; {len(held_out):,} held out")
    if checkpoint := _folder.find_checkpoint(options.output):
        print(f"Resuming from {checkpoint}")
    with closing(Progress(options.output)) as progress:
        trainer = transformers.Trainer(
            model,
            _make_arguments(options, len(trained), is_fresh=checkpoint is None),
            data_collator=_examples.collate,
            train_dataset=trained,
            eval_dataset=held_out or None,
            callbacks=[progress],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    _load(transformers.AutoTokenizer, options.model).save_pretrained(options.output)
    model.save_pretrained(options.output)


def train(options: argparse.Namespace, records: Records) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise Error("it trains on one device. For several, give Trainer a model under `apply`.")
    if (local := Path(options.model).expanduser()).is_dir():
        options.model = str(local.resolve())
    options.dtype = options.dtype or _choose_dtype()
    folder, settings = options.output, _list_settings(options, records)
    config = _load(transformers.AutoConfig, options.model)

    with _folder.hold(folder):
        _folder.check(folder, settings)
        checkpoint = _folder.find_checkpoint(folder)
        if checkpoint and _folder.is_final(checkpoint):  # Trainer would take one step more.
            print("This run has taken all its steps already")
            _folder.publish(checkpoint, folder)
        else:
            stored = folder / _folder.EXAMPLES
            examples = _examples.load(stored) if checkpoint else _encode(options, records, config)
            shares = _examples.split(examples, options.held_out, options.seed)
            model = _load_model(options, config)
            _folder.begin(folder, settings)
            if checkpoint is None:
                _examples.save(examples, stored)
            _run_trainer(options, model, *shares)
    print(f"The adapter is in {folder}")
