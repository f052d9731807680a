"""The command `gradfuse-finetune`."""

import json
import random
import re
import signal
import subprocess
import sys
import time

import peft
import pytest
import torch
import transformers
from checkpoints import make_tokenizer
from models import build

import gradfuse
from gradfuse.finetune import _examples, _folder, _records
from gradfuse.finetune.__main__ import main

LINES = [
    {"text": "7 8\u20289"},
    {"prompt": "7 8", "completion": " 9"},
    {"messages": [{"role": "user", "content": "7"}, {"role": "assistant", "content": "8"}]},
    {
        "prompt": [{"role": "user", "content": "7"}],
        "completion": [{"role": "assistant", "content": "8"}],
    },
]
CLEAN = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in LINES)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    build("granitemoe", hidden_size=64, intermediate_size=64).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return str(folder)


def encode(path, length=16):
    encoder = _examples.Encoder(make_tokenizer(), length)
    return _examples.encode(_records.read(path), encoder)


def test_what_is_learnt_from_each_form(tmp_path):
    (path := tmp_path / "data.jsonl").write_text(CLEAN, "utf-8")
    batch, no = _examples.collate(encode(path)), -100
    assert batch["labels"].tolist() == [
        [7, 8, 9, 2, no, no],
        [no, no, 9, 2, no, no],
        [4, 7, 2, 5, 8, 2],
        [no, no, no, no, 8, 2],
    ]
    assert batch["attention_mask"].sum(1).tolist() == [4, 4, 6, 6]
    (path := tmp_path / "data.txt").write_text("4 5 6\n7 8 9\n4\n")
    assert [each.ids.tolist() for each in encode(path, 3)] == [[4, 5, 6], [7, 8, 9], [4, 2]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    for suffix, line_end in (".jsonl", "\r\n \r\n"), (".txt", "\r\n"):
        clean, saved = (tmp_path / (name + suffix) for name in ("clean", "saved"))
        clean.write_text(CLEAN, "utf-8")
        saved.write_bytes(CLEAN.replace("\n", line_end).encode(encoding))
        assert _records.read(saved).digest == _records.read(clean).digest


BAD_LINES = {
    b'{"text": "7': "column 10: Unterminated string",
    b'["7"]': "found an array",
    b'{"txt": "7"}': 'found "txt"',
    b'{"text": 7}': "text: expected a string, found a number",
    b'{"text": " "}': "text is empty",
    b'{"text": "\\ud800"}': "half of a surrogate pair",
    b'{"text": "caf\xe9"}': "expected text in UTF-8, found the byte 0xe9",
    b'{"completion": "7"}': 'found "completion"',
    b'{"messages": [{"role": "user"}]}': 'messages[0] has no "content"',
    b'{"messages": [{"role": "robot", "content": "7"}]}': "no such role",
    b'{"prompt": "4 5 6 7 8 9", "completion": " 7"}': "the prompt has 6 tokens",
}


@pytest.mark.parametrize("line", BAD_LINES)
def test_a_bad_line_is_named_before_the_model_loads(line, model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    (path := tmp_path / "data.jsonl").write_bytes(b'{"text": "7 8"}\r\n\r\n' + line)
    assert main([model, str(path), "-o", str(tmp_path / "run"), "--length=6"]) == 1
    message = capsys.readouterr().err
    assert f"{path}:3: " in message and BAD_LINES[line] in message


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_means_what_its_lines_do(indent, tmp_path):
    (lines := tmp_path / "data.jsonl").write_text(CLEAN)
    (array := tmp_path / "data").write_text(json.dumps(LINES, indent=indent))
    assert _records.read(array).digest == _records.read(lines).digest
    array.write_text('[\n{"text": "7"},\n\n{"txt": "8"}\n]')
    with pytest.raises(gradfuse.Error, match="data:4: expected just one of"):
        _records.read(array)


def test_refusals(model, tmp_path, capsys):
    def refuse(*arguments, message):
        assert main([*arguments, "-o", str(tmp_path / "run")]) == 1
        assert message in capsys.readouterr().err

    (path := tmp_path / "data.txt").write_text("4 5 6 7 8 9")
    data = str(path)
    refuse(model, data + "x", message="No such file")
    refuse(model, "data.csv", message="found a table")
    refuse(str(tmp_path), data, message=f"cannot load {tmp_path}")
    refuse(model, data, message="leaves none to train on")
    refuse(model, data, "--length=3", "--modules=q_proj,w_proj", message="no module named 'w_proj'")
    assert not (tmp_path / "run").exists()
    with _folder.hold(tmp_path / "run"):
        refuse(model, data, message="another run is using")
    (tmp_path / "run" / "checkpoint-3").mkdir(parents=True)
    refuse(model, data, message="no run.json")
    with pytest.raises(SystemExit):
        main([model, data, "-o", "run", "--held-out=nan"])
    assert "--held-out: expected a number" in capsys.readouterr().err


def read_losses(folder):
    return [json.loads(each) for each in (folder / "losses.jsonl").read_text().splitlines()]


def kill_after(checkpoint, arguments):
    threads = f"import torch; torch.set_num_threads({torch.get_num_threads()})"
    script = f"{threads}; from gradfuse.finetune.__main__ import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        while process.poll() is None and not (checkpoint / "trainer_state.json").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_run_that_is_killed_resumes_to_the_same_losses(model, tmp_path, capsys, monkeypatch):
    words = random.Random(0)
    rows = [" ".join(words.choices("56789", k=words.randint(5, 9))) for _ in range(26)]
    (path := tmp_path / "data.jsonl").write_text("\n".join(json.dumps({"text": x}) for x in rows))
    flags = "--experts=nf4 --batch=2 --accumulate=2 --steps=21 --save-every=4 --held-out=0.08"
    command = [model, str(path), *flags.split(), "--learning-rate=0.01", "--dtype=f32", "-o"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"

    assert main([*command, str(whole)]) == 0
    assert re.search(
        r"21/21 .* loss [\d.]+, [\d,]+ tokens/s, peak [\d.]+ GiB", capsys.readouterr().err
    )
    held_out = {x["step"]: x["held_out_loss"] for x in read_losses(whole) if "held_out_loss" in x}
    assert list(held_out) == [0, 4, 8, 12, 16, 20, 21] and held_out[21] < held_out[0] - 0.1

    # In the middle of the second epoch, and as if while it wrote a checkpoint.
    kill_after(killed / "checkpoint-8", [*command, str(killed)])
    (killed / "checkpoint-20").mkdir(exist_ok=True)
    (killed / "checkpoint-20" / "trainer_state.json").write_text('{"global_st')
    assert main([*command, str(killed), "--rank=4"]) == 1
    assert "has --rank 8, not 4" in capsys.readouterr().err
    monkeypatch.setattr(_examples, "encode", None)  # It might give other tokens by now.
    for message in "Resuming from", "all its steps already":
        assert main([*command, str(killed)]) == 0
        assert message in capsys.readouterr().out
        assert read_losses(killed) == read_losses(whole)
        assert len({(x / "adapter_model.safetensors").read_bytes() for x in (whole, killed)}) == 1

    stock = peft.AutoPeftModelForCausalLM.from_pretrained(killed)
    trained = [each for name, each in stock.named_parameters() if "lora_B" in name]
    assert len(trained) == 4 and all(each.any() for each in trained)
