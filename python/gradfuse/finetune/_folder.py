"""A run's folder: its settings, and the checkpoint to resume from."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gradfuse._native import Error

_SETTINGS = "run.json"
# A chat template may write today's date, so a run that resumes takes the tokens that it began with.
EXAMPLES = "examples.safetensors"
# Trainer writes this last.
_STATE = "trainer_state.json"


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    if folder.is_file():
        raise Error(f"--output: expected a folder, but {folder} is a file")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another run is using {folder}") from None
        except OSError:
            pass  # Some network file systems have no such locks.
        yield
    finally:
        if is_new and not any(folder.iterdir()):  # The run was refused.
            folder.rmdir()
        os.close(descriptor)


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        found = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return found if isinstance(found, dict) else None


def _list_checkpoints(folder: Path) -> list[Path]:
    found = [each for each in folder.iterdir() if re.fullmatch(r"checkpoint-[0-9]+", each.name)]
    return sorted(found, key=lambda each: int(each.name.partition("-")[2]))


def find_checkpoint(folder: Path) -> Path | None:
    """The last one that was written to its end."""
    whole = [each for each in _list_checkpoints(folder) if _read_json(each / _STATE)]
    return whole[-1] if whole else None


def is_final(checkpoint: Path) -> bool:
    state = json.loads((checkpoint / _STATE).read_bytes())
    return state["global_step"] >= state["max_steps"]


def publish(checkpoint: Path, folder: Path) -> None:
    for each in checkpoint.glob("adapter_*"):
        shutil.copy(each, folder)


def check(folder: Path, settings: dict[str, Any]) -> None:
    """Refuses a folder that holds the results of another run."""
    saved = _read_json(folder / _SETTINGS)
    if saved is None:
        if _list_checkpoints(folder) or any(folder.glob("*.safetensors")):
            raise Error(f"{folder} holds a model or checkpoints, but no {_SETTINGS} to resume by")
    elif find_checkpoint(folder) or any(folder.glob("adapter_*")):
        for name, value in settings.items():
            if saved.get(name) != value:
                change = (
                    "other data" if name == "data" else f"{name} {saved.get(name)}, not {value}"
                )
                raise Error(
                    f"the run in {folder} has {change}. Repeat its command, or change --output."
                )


def begin(folder: Path, settings: dict[str, Any]) -> None:
    draft = folder / f"{_SETTINGS}.new"
    draft.write_text(json.dumps(settings, indent=2) + "\n")
    draft.replace(folder / _SETTINGS)
    for each in _list_checkpoints(folder):
        if _read_json(each / _STATE) is None:
            shutil.rmtree(each)
