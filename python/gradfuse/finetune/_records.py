"""Reads a text or JSON Lines file, and checks each line of it."""

import codecs
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gradfuse._native import Error

T = TypeVar("T")
U = TypeVar("U")

_MAX_SHOWN = 10
_JSON_SUFFIXES, _TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".txt", ".md")
_TABLE_SUFFIXES = ".csv", ".tsv", ".parquet", ".arrow", ".xlsx"
_ARCHIVE_SUFFIXES = ".gz", ".bz2", ".xz", ".zst", ".zip"
_FORMS = '"text", "messages", or "prompt" and "completion"'
_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


class Record(NamedTuple):
    """Each part is a string, or else each is a list of messages."""

    # What the model reads and does not learn, if there is any.
    prompt: Any
    body: Any


class Records(NamedTuple):
    path: Path
    # Each with the line that it starts on.
    numbered: list[tuple[int, Record]]
    # The same for two files that differ only in their encoding and line ends.
    digest: str


class BadLine(Exception):
    pass


def convert_lines(
    path: Path, lines: Iterable[tuple[int, T]], convert: Callable[[T], U]
) -> list[tuple[int, U]]:
    """Goes on after a `BadLine`, so that one run shows them all."""
    converted, faults = [], []
    for number, each in lines:
        try:
            converted.append((number, convert(each)))
        except BadLine as fault:
            faults.append(f"{path}:{number}: {fault}")
    if faults:
        rest = [f"and {len(faults) - _MAX_SHOWN} more"] * (len(faults) > _MAX_SHOWN)
        title = f"{path} has {len(faults)} bad line{'s' * (len(faults) > 1)}"
        raise Error("\n".join([title, *faults[:_MAX_SHOWN], *rest]))
    return converted


def _unify_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(path: Path) -> str:
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "UTF-16" if is_wide else "UTF-8"
    try:
        text = _unify_line_ends(data.decode(encoding)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = _unify_line_ends(data[: error.start].decode(encoding, "ignore")).count("\n") + 1
        found = f"the byte {data[error.start]:#04x}"
        raise Error(f"{path}:{line}: expected text in {encoding}, found {found}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Error(f"{path}:{line}: expected text in {encoding}, found a NUL character")
    return text


def _describe(value: Any) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


def _check_string(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise BadLine(f"{name}: expected a string, found {_describe(value)}")


def _check_messages(name: str, value: Any) -> None:
    if not isinstance(value, list):
        raise BadLine(f"{name}: expected an array of messages, found {_describe(value)}")
    for at, message in enumerate(value):
        if not isinstance(message, dict):
            raise BadLine(f"{name}[{at}]: expected an object, found {_describe(message)}")
        for key in ("role",) if message.get("tool_calls") else ("role", "content"):
            if key not in message:
                raise BadLine(f'{name}[{at}] has no "{key}"')
            _check_string(f"{name}[{at}].{key}", message[key])


def _parse(line: str) -> Record:
    try:
        fields = json.loads(line.lstrip("\ufeff"))  # Files that were joined keep their marks.
        json.dumps(fields, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise BadLine(
            f"expected one JSON object, but at column {error.colno}: {error.msg}"
        ) from None
    except UnicodeEncodeError:
        raise BadLine("a string has half of a surrogate pair") from None
    except (RecursionError, ValueError) as error:
        raise BadLine(f"expected one JSON object: {error}") from None
    if not isinstance(fields, dict):
        raise BadLine(f"expected one JSON object with {_FORMS}, found {_describe(fields)}")
    bodies = [name for name in ("text", "messages", "completion") if fields.get(name) is not None]
    if len(bodies) != 1 or (bodies == ["completion"] and "prompt" not in fields):
        found = ", ".join(json.dumps(x) + " (null)" * (fields[x] is None) for x in fields)
        raise BadLine(f"expected just one of {_FORMS}, found {found or 'no keys'}")
    name, body = bodies[0], fields[bodies[0]]
    is_chat = name == "messages" or (name == "completion" and isinstance(body, list))
    check = _check_messages if is_chat else _check_string
    check(name, body)
    if not (body if is_chat else body.strip()):
        raise BadLine(f"{name} is empty")
    if name != "completion":
        return Record(None, body)
    check("prompt", fields["prompt"])
    return Record(fields["prompt"], body)


def _split_array(path: Path, text: str) -> list[tuple[int, str]]:
    """Each item as JSON, with the line that it starts on."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        raise Error(
            f"{path}:{error.lineno}: expected one JSON array, or an object on each line, "
            f"but at column {error.colno}: {error.msg}"
        ) from None
    decoder, start = json.JSONDecoder(), re.compile(r"[^\s,]")
    items, begin, end, line = [], 0, text.index("[") + 1, 1
    while (found := start.search(text, end)) and found[0] != "]":
        line += text.count("\n", begin, found.start())
        begin, end = found.start(), decoder.raw_decode(text, found.start())[1]
        items.append((line, text[begin:end]))
    if not items:
        raise Error(f"{path} is empty")
    return items


def read(path: Path) -> Records:
    suffix = path.suffix.lower()
    if suffix in _TABLE_SUFFIXES + _ARCHIVE_SUFFIXES:
        kind = "a table" if suffix in _TABLE_SUFFIXES else "a compressed file"
        raise Error(f"{path}: expected text or JSON Lines, found {kind}")
    text = _decode(path)
    if not text.strip():
        raise Error(f"{path} is empty")
    is_json = suffix in _JSON_SUFFIXES or (
        suffix not in _TEXT_SUFFIXES and re.match(r"\s*(\[\s*)?{", text)
    )
    if not is_json:
        print(f"{path} is read as one long text")
        numbered = [(1, Record(None, text))]
    elif re.match(r"\s*\[\s*[{\]]", text):
        numbered = convert_lines(path, _split_array(path, text), _parse)
    else:
        # `splitlines` would also cut at separators that JSON allows inside a string.
        lines = [(at, each) for at, each in enumerate(text.split("\n"), 1) if each.strip()]
        numbered = convert_lines(path, lines, _parse)
    digest = hashlib.sha256()
    for _, each in numbered:
        digest.update(json.dumps(each).encode())
    return Records(path, numbered, digest.hexdigest())
