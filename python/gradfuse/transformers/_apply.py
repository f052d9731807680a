"""Finds a model's parts by their structure, and lets each try its fused program.

What is taken for a part decides only what is tried. The meaning is always the module's own.
"""

import inspect
from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from gradfuse._native import Error
from gradfuse.transformers import _attention, _dense, _experts, _logits, _lora, _parts

Model = TypeVar("Model", bound=nn.Module)

_FORWARDS: dict[str, _parts.Forward] = {
    "experts": _experts.forward,
    "mlp": _dense.forward,
    "norm": _dense.forward,
    "attention": _attention.forward,
    "head": _logits.forward,
}
# An MLP takes the hidden states, and at most a residual. A layer or a mixer takes masks and caches.
_MAX_MLP_ARGUMENTS = 2


class Candidate(NamedTuple):
    name: str
    module: nn.Module
    kind: str
    # Why it cannot become a part, if so.
    obstacle: str | None


def _is_adapter(module: nn.Module) -> bool:
    """One of PEFT's wrappers, which stands in the place of the module that it holds."""
    return "base_layer" in module._modules


def _is_attention(module: nn.Module) -> bool:
    return "Attention" in type(module).__name__ or _attention.asks_interface(module)


def _is_norm(module: nn.Module) -> bool:
    is_named = "norm" in type(module).__name__.lower()
    return is_named and not module._modules


def _count_projections(module: nn.Module) -> int:
    if _is_adapter(module):
        return 1
    own = sum(each.ndim == 2 for each in module.parameters(recurse=False))
    return own + sum(map(_count_projections, module.children()))


def _is_mlp(module: nn.Module, heads: Collection[nn.Module]) -> bool:
    if type(module).forward is nn.Module.forward or _count_projections(module) < 2:
        return False
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return (
        1 <= len(named) <= _MAX_MLP_ARGUMENTS
        and all(each.ndim <= 2 for each in module.parameters())
        and not any(
            _is_attention(each) or isinstance(each, nn.Embedding) or each in heads
            for each in module.modules()
        )
    )


def _find_heads(model: nn.Module) -> set[nn.Module]:
    """PEFT may have wrapped the head, and put a trainable copy beside it."""
    heads = set()
    for module in model.modules():
        if hasattr(type(module), "get_output_embeddings"):
            head = module.get_output_embeddings()
            if isinstance(head, nn.Module):
                shape = getattr(getattr(head, "weight", None), "shape", None)
                linear = (x for x in head.modules() if isinstance(x, nn.Linear))
                heads.update([x for x in linear if x.weight.shape == shape] or [head])
    return heads


def _classify(module: nn.Module, heads: Collection[nn.Module]) -> tuple[str, str | None] | None:
    if module in heads:
        return "head", None if isinstance(module, nn.Linear) else "it is not an nn.Linear"
    if _experts.is_experts(module):
        return "experts", None
    if _attention.asks_interface(module):
        return "attention", None
    if _is_attention(module) and not any(map(_is_attention, list(module.modules())[1:])):
        return "attention", "it does not go through transformers' interface for attention"
    if "Expert" in type(module).__name__ and any(x.ndim > 2 for x in module.parameters(False)):
        return "experts", "it does not go through transformers' interface for experts"
    if _is_norm(module):
        return "norm", None
    return ("mlp", None) if _is_mlp(module, heads) else None


def find_candidates(model: nn.Module) -> Iterator[Candidate]:
    heads = _find_heads(model)
    for name, module in model.named_modules():
        if found := _classify(module, heads):
            kind, obstacle = found
            if "forward" in vars(module):
                obstacle = "its forward has been replaced"
            elif parametrize.is_parametrized(module) and not _parts.find_record(module):
                obstacle = "it was parametrized before apply"
            yield Candidate(name, module, kind, obstacle)


def _has_hook(table: dict[int, Any], hook: Any) -> bool:
    return any(each is hook for each in table.values())


def apply(model: Model, *, skip: Collection[str] = ()) -> Model:
    """Fuses the experts, MLPs, norms, attention and head of a model, in place, and returns it.

    Each part is traced from its own code at its first call that needs gradients or has labels. One
    that cannot be fused runs as before, and `report(model)` says why. `skip` has the kinds to
    leave alone: "experts", "mlp", "norm", "attention" or "head".
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected an nn.Module, found {type(model).__name__}")
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for kind in skipped:
        if kind not in _FORWARDS:
            raise Error(f"skip: expected some of {', '.join(_FORWARDS)}, found {kind!r}")

    refusals: dict[Hashable, str] = {}
    for _, module, kind, obstacle in list(find_candidates(model)):
        if not (obstacle or kind in skipped or _parts.find_record(module)):
            _parts.make_part(module, _FORWARDS[kind], refusals)
    _lora.adopt_wrappers(model)
    if not _has_hook(model._forward_pre_hooks, _parts.enter_model):
        model.register_forward_pre_hook(_parts.enter_model, with_kwargs=True)
        model.register_forward_hook(_parts.leave_model, always_call=True)
    return model
