"""Whether a layer computes just what its type says, and how far float32 can stray from that."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from advhelpers._guards.arguments import checker, rule
from advhelpers._guards.classifier import forward_from_anywhere
from advhelpers._guards.tensors import TENSOR_RULES

# Each keeps or reverses the order of its inputs, so the ends of an interval go to its ends.
MONOTONE = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Sigmoid, nn.Tanh, nn.BatchNorm1d, nn.BatchNorm2d),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d),
    *(nn.Flatten, nn.Unflatten, nn.Identity, nn.Dropout, nn.Dropout2d),
)


def alterations(layer: nn.Module) -> list[str]:
    """Name the hooks and the replaced methods that could change a layer's output."""
    attributes = {name: getattr(value, "__func__", value) for name, value in vars(layer).items()}
    functions = [n for n, f in attributes.items() if callable(f) and f is not forward_from_anywhere]
    found = [f"a replaced {name}()" for name in functions if hasattr(type(layer), name)]
    if type(layer).forward.__module__ not in {kind.__module__ for kind in type(layer).mro()}:
        found.append("a replaced forward()")
    own = layer.register_forward_pre_hook, layer.register_forward_hook
    for register in (*own, register_module_forward_pre_hook, register_module_forward_hook):
        # The handle of a new hook is the public way to the hooks beside it.
        handle = register(lambda *_: None)
        handle.remove()
        for hook in (handle.hooks_dict_ref() or {}).values():
            found.append(f"the hook {getattr(hook, '__name__', type(hook).__name__)}")
    return found


def check_exact(layer: Any, *kinds: type) -> bool:
    """Refuse a layer of which a proof cannot be sure."""
    name = f"The model's {type(layer).__name__} layer"
    if type(layer) not in kinds:
        raise ValueError(
            f"{name} is unknown to the proof, as are all subclasses and parametrizations. "
            f"Build the model from {', '.join(kind.__name__ for kind in kinds)}."
        )
    faults = alterations(layer)
    for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.element_size() < 4:
            faults.append(f"a {tensor.dtype} {type(tensor).__name__}, where it needs float32")
    if getattr(layer, "running_mean", 0) is None:
        faults.append("no running statistics, so that one image's output depends on the others")
    if getattr(layer, "negative_slope", 0) < 0:
        faults.append("a slope below zero")
    if faults:
        raise ValueError(
            f"{name} has {faults[0]}, so nothing can be proved about it. Make it a plain layer: "
            "prune.remove and remove_weight_norm take away their hooks, and .float() widens it."
        )
    return True


#: For the bare bounds, which know four kinds of layer.
exact = checker(
    **TENSOR_RULES,
    layer=rule("simple", lambda f: check_exact(f, nn.Linear, nn.Conv2d, nn.ReLU, nn.Flatten)),
    linear=rule("a Linear layer", lambda linear: check_exact(linear, nn.Linear)),
    model=rule("simple", lambda m: check_exact(m, nn.Sequential) and check_exact(m[-1], nn.Linear)),
)


def check_precision(device: torch.device) -> None:
    backends: Any = torch.backends
    on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv
    settings = on_cpu if device.type == "cpu" else [backends.cuda.matmul]
    is_lowered = any(setting.fp32_precision in ("tf32", "bf16") for setting in settings)
    if is_lowered or torch.is_autocast_enabled(device.type):
        raise ValueError(
            "Under autocast or a lowered float32 precision, the model rounds more than the proof "
            'allows for. Leave autocast, and use torch.set_float32_matmul_precision("highest").'
        )


def round_off(layer: nn.Module, low: Tensor, high: Tensor) -> Tensor:
    """Bound the error of a layer's output in float32, and of the interval computed for it.

    A sum of n terms is off by at most n roundings of what it would be if nothing cancelled.
    """
    if isinstance(layer, nn.ReLU | nn.Flatten | nn.Identity):
        return low.new_zeros(())
    state = layer.state_dict().items()
    sizes = {name: -t.abs() if name.endswith("mean") else t.abs() for name, t in state}
    uncancelled = torch.func.functional_call(layer, sizes, torch.maximum(-low, high))
    terms = sizes["weight"][0].numel() if "weight" in sizes else 1
    if isinstance(layer, nn.AvgPool2d | nn.AdaptiveAvgPool2d):
        terms = low.shape[2:].numel()
    return (terms + 8) * torch.finfo(low.dtype).eps * uncancelled
