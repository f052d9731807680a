"""Which of the user's lines an op or an error comes from."""

import contextlib
import linecache
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import torch
from torch import fx

import gradfuse
from gradfuse._native import Error

# A file and a line.
Origin: TypeAlias = tuple[str, int]

# How Dynamo's name starts for an input that it draws from Python's random at each call.
RANDOM_INPUT = "random_value_"

_LIBRARIES = tuple(f"{Path(each.__file__ or '').parent}/" for each in (gradfuse, torch))
# Its heads are written as a user's would be.
_EXAMPLES = f"{_LIBRARIES[0]}losses.py"


def choose_origin(stack: Iterable[Origin], default: Origin) -> Origin:
    """The innermost line that is the user's."""
    own = (each for each in stack if each[0] == _EXAMPLES or not each[0].startswith(_LIBRARIES))
    return [default, *own][-1]


def find_origin(node: fx.Node, default: Origin) -> Origin:
    stack = re.findall(r'^ *File "(.*)", line (\d+)', node.stack_trace or "", re.MULTILINE)
    return choose_origin(((file, int(line)) for file, line in stack), default)


def point_at(origin: Origin, message: object) -> str:
    return f"{origin[0]}:{origin[1]}: {message}\n    {linecache.getline(*origin).strip()}".rstrip()


@contextlib.contextmanager
def locate(node: fx.Node, default: Origin) -> Iterator[None]:
    """Adds the node's line to a refusal that has none."""
    try:
        yield
    except Error as error:
        if node.stack_trace and not hasattr(error, "origin"):
            error.origin, error.reason = find_origin(node, default), str(error)
            error.args = (point_at(error.origin, error),)
        raise
