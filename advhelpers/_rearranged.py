"""A plain convolutional network, rearranged so that a CPU finds its input gradient sooner."""

import copy
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Transpose = Callable[[Tensor, torch.Size], Tensor]  # from the output's gradient to the input's


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: nn.Conv2d, transpose: Transpose) -> Tensor:
        ctx.transpose, ctx.size = transpose, x.shape[2:]
        return conv(x).contiguous(memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(slope, ctx.size), None, None


class _Woven:
    """Stride s makes s×s interleaved gradients, which one unstrided convolution finds at once."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self.padding, self.stride = cast(tuple[int, int], conv.padding), conv.stride[0]
        taps = conv.weight.unflatten(3, (-1, self.stride)).unflatten(2, (-1, self.stride))
        kernel = taps.flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(end_dim=2)
        self.kernel = kernel.contiguous(memory_format=torch.channels_last)

    def __call__(self, slope: Tensor, size: torch.Size) -> Tensor:
        (height, width), (top, left), s = size, self.padding, self.stride
        grids = F.conv2d(slope, self.kernel, padding=self.kernel.shape[2] - 1).permute(0, 2, 3, 1)
        n, rows, columns, _ = grids.shape
        woven = grids.unflatten(3, (s, -1)).transpose(2, 3).reshape(n, rows * s, columns * s, -1)
        return woven[:, top : top + height, left : left + width].permute(0, 3, 1, 2)


class _Summed:
    """One grey channel would fill one lane of the CPU's vectors, so sum over the filters last."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self.kernel, self.padding = conv.weight.flip(2, 3), conv.padding

    def __call__(self, slope: Tensor, size: torch.Size) -> Tensor:
        shares = F.conv2d(slope, self.kernel, padding=self.padding, groups=len(self.kernel))
        return shares.sum(dim=1, keepdim=True)


def _is_evenly_strided(conv: nn.Module) -> bool:
    if not isinstance(conv, nn.Conv2d) or isinstance(conv.padding, str):
        return False
    s, side = conv.stride[0], conv.kernel_size[0]
    return (
        (conv.stride, conv.kernel_size, conv.dilation) == ((s, s), (side, side), (1, 1))
        and (conv.groups, conv.padding_mode, side % s) == (1, "zeros", 0)
        and min(conv.padding) >= s - 1 > 0  # so that the kernel reaches every pixel
    )


def _faster_transpose(conv: nn.Conv2d) -> Transpose | None:
    # With more channels, PyTorch's own float32 gradient is as fast or faster.
    if _is_evenly_strided(conv) and (conv.in_channels <= 16 or conv.weight.dtype != torch.float32):
        return _Woven(conv)
    layout = conv.in_channels, conv.stride, conv.dilation, conv.padding_mode
    keeps_size = conv.padding == tuple((side - 1) / 2 for side in conv.kernel_size)
    return _Summed(conv) if keeps_size and layout == (1, (1, 1), (1, 1), "zeros") else None


class _Rearranged(nn.Module):
    def __init__(self, model: nn.Sequential, cut: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.head = model[cut + 2 :]  # shared, and left in float32
        self.body = copy.deepcopy(model[:cut]).eval().to(dtype)
        self.body.to(memory_format=torch.channels_last)
        self.dense = cast(nn.Linear, copy.deepcopy(model[cut + 1]).eval().to(dtype))
        self.training = self.head.training = False  # spares each step a switch of modes
        convs = [layer for layer in self.body if isinstance(layer, nn.Conv2d)]
        self.transposes: dict[nn.Module, Transpose | None] = {
            conv: _faster_transpose(conv) for conv in convs
        }
        # Reordering these weights once saves reordering the activations at every step.
        weight = self.dense.weight
        weight.data = weight.unflatten(1, (convs[-1].out_channels, -1)).transpose(1, 2).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dense.weight.dtype)
        for layer in self.body:
            transpose = self.transposes.get(layer)
            x = layer(x) if transpose is None else _Convolve.apply(x, layer, transpose)
        return self.head(self.dense(x.permute(0, 2, 3, 1).flatten(1)).float())


@torch.inference_mode(False)
@torch.no_grad()
def rearranged(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Rearrange a Sequential that starts with convolutions and ReLUs, then Flatten and Linear.

    Any other model is returned as it is.
    """
    if type(model) is not nn.Sequential:
        return model
    kinds = [type(layer) for layer in model]
    cut = kinds.index(nn.Flatten) if nn.Flatten in kinds else 0
    is_plain = (
        set(kinds[:cut]) == {nn.Conv2d, nn.ReLU}
        and kinds[cut + 1 : cut + 2] == [nn.Linear]
        and (model[cut].start_dim, model[cut].end_dim) == (1, -1)
        and any(map(_is_evenly_strided, model))
    )
    return _Rearranged(model, cut, dtype) if is_plain else model
