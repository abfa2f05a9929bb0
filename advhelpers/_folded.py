"""An ImageNet network, rewritten so that a CPU finds its input gradient sooner."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from advhelpers._packed import PackedConv

_BLUR: dict[str, Any] = {"kernel_size": 3, "stride": 1, "padding": 1}


class _BlurGradient(torch.autograd.Function):
    """A 3×3 mean is its own transpose, and several times faster than PyTorch's gradient of it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, **_BLUR)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        return F.avg_pool2d(slope, **_BLUR)


class _Blur(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _BlurGradient.apply(x)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.BatchNorm2d) or super().is_leaf_module(module, name)


def folded(network: nn.Module) -> nn.Module:
    """Merge each convolution with the BatchNorm and ReLU behind it. `network` must be in eval mode.

    The result shares its other layers with `network`.
    """
    graph = _Tracer().trace(network)
    layers: dict[Any, Any] = dict(network.named_modules(), blur=_Blur())

    def absorb(node: fx.Node, kind: type[nn.Module]) -> Any:
        """Take out and return the layer that alone reads `node`, if it is of this kind."""
        reader, *others = node.users
        if others or reader.op != "call_module" or not isinstance(layers[reader.target], kind):
            return None
        reader.replace_all_uses_with(node)
        graph.erase_node(reader)
        return layers[reader.target]

    for node in graph.nodes:
        if node.target is F.avg_pool2d and node.kwargs == _BLUR:
            node.op, node.target, node.kwargs = "call_module", "blur", {}
        layer = layers[node.target] if node.op == "call_module" else None
        if isinstance(layer, nn.Conv2d) and (norm := absorb(node, nn.BatchNorm2d)):
            # timm may keep the ReLU inside its BatchNorm.
            relu = hasattr(norm, "act") or absorb(node, nn.ReLU) is not None
            layers[node.target] = PackedConv(nn.utils.fuse_conv_bn_eval(layer, norm), relu)
    return fx.GraphModule(layers, graph)
