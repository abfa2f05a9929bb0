"""A faster copy of a model, to choose an attack's steps. No reported verdict comes from it."""

import copy
import weakref
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from advhelpers._folded import folded
from advhelpers._rearranged import rearranged


@dataclass
class _Copy:
    kinds: list[type]  # of the layers, when the model opted in
    settings: list[tuple[int, str]] = field(default_factory=list)  # of each, when last copied
    sums: Tensor = field(default_factory=Tensor)  # of each row of weights, when last copied
    fast: nn.Module | None = None


_copies: weakref.WeakKeyDictionary[nn.Module, _Copy] = weakref.WeakKeyDictionary()


def allow_fast_copy(model: nn.Module) -> None:
    """Opt in a model whose `.network` can be `folded`, for as long as it keeps its structure."""
    _copies[model] = _Copy([type(layer) for layer in model.modules()])


def steering(model: nn.Module, *, precise: bool = False) -> nn.Module:
    """Return a model with nearly the same gradients, faster where possible, else the model.

    With `precise`, a small network stays in float32, for searches that compare close logits.
    """
    layers, tensors = list(model.modules()), [*model.parameters(), *model.buffers()]
    on_cpu = tensors and tensors[0].is_cpu and tensors[0].dtype == torch.float32
    if not on_cpu or any(map(_altered, layers)):
        return model
    if model not in _copies:
        return rearranged(model, torch.float32 if precise or not has_bfloat16() else torch.bfloat16)
    known = _copies[model]
    if known.kinds != [type(layer) for layer in layers]:
        return model
    with torch.no_grad():
        rows = [t.sum(list(range(1, t.ndim))) if t.ndim > 1 else t for t in tensors if t.ndim]
    settings, sums = [(id(layer), layer.extra_repr()) for layer in layers], torch.cat(rows)
    if known.fast is None or known.settings != settings or not torch.equal(known.sums, sums):
        known.fast, known.settings, known.sums = _fast_copy(model), settings, sums
    return known.fast


def is_rounded(guide: nn.Module) -> bool:
    """Whether any layer computes with less precision than float32."""
    return any(weight.element_size() < 4 for weight in guide.parameters())


def _altered(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks
    return any(hooks) or bool(layer._backward_pre_hooks) or "forward" in vars(layer)


def has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and (
        torch.cpu._is_avx512_bf16_supported()
    )


class _InBfloat16(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.bfloat16()).float()


@torch.inference_mode(False)
def _fast_copy(model: nn.Module) -> nn.Module:
    fast = copy.deepcopy(model).eval().requires_grad_(False)
    network = folded(fast.get_submodule("network"))
    fast.network = _InBfloat16(network) if has_bfloat16() else network
    return fast.eval().to(memory_format=torch.channels_last)
