"""A frozen convolution that keeps its weights in the order in which an x86 CPU reads them."""

import weakref
from typing import Any, cast

import torch
from torch import Tensor, nn

# PyTorch reorders the weights for oneDNN at every call, unless given these operators' output.
_onednn = torch.ops.mkldnn
CAN_PACK = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


class _Kernels:
    """A convolution and its transpose, packed for inputs of one shape."""

    def __init__(self, conv: nn.Conv2d, shape: torch.Size) -> None:
        self.bias, self.padding = conv.bias, cast(tuple[int, int], conv.padding)
        self.shape, self.options = shape, (conv.stride, conv.dilation, conv.groups)
        sides = zip(shape[2:], self.padding, conv.dilation, conv.kernel_size, strict=True)
        spans = [side + 2 * pad - gap * (taps - 1) - 1 for side, pad, gap, taps in sides]
        steps, self.unread = zip(*map(divmod, spans, conv.stride), strict=True)
        output = [shape[0], conv.out_channels, *(count + 1 for count in steps)]
        self.ahead = _onednn._reorder_convolution_weight(
            conv.weight, self.padding, *self.options, shape
        )
        self.back = _onednn._reorder_convolution_transpose_weight(
            conv.weight, self.padding, self.unread, *self.options, output
        )

    def convolve(self, x: Tensor, activation: str) -> Tensor:
        return _onednn._convolution_pointwise(
            x, self.ahead, self.bias, self.padding, *self.options, activation, [], ""
        )

    def transpose(self, slope: Tensor) -> Tensor:
        return _onednn._convolution_transpose_pointwise(
            slope, self.back, None, self.padding, self.unread, *self.options, "none", [], ""
        )


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: _Kernels, relu: bool) -> Tensor:
        output = kernels.convolve(x, "relu" if relu else "none")
        ctx.kernels = kernels
        ctx.save_for_backward(output if relu else None)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        (rectified,) = ctx.saved_tensors
        if rectified is not None:
            slope = torch.ops.aten.threshold_backward(slope, rectified, 0)
        return ctx.kernels.transpose(slope), None, None


# Held outside the modules, because packed weights cannot be copied, saved or moved.
_packed: weakref.WeakKeyDictionary[nn.Module, tuple[object, _Kernels]] = weakref.WeakKeyDictionary()


class PackedConv(nn.Module):
    """A convolution and, optionally, its ReLU, packed for the first single image that it sees.

    Other shapes take PyTorch's usual route. A batch gains little, as it shares one reordering.
    """

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu = conv, relu
        self.pads_with_zeros = conv.padding_mode == "zeros" and isinstance(conv.padding, tuple)

    def forward(self, x: Tensor) -> Tensor:
        if kernels := self._kernels_for(x):
            return _Convolve.apply(x, kernels, self.relu)
        return self.conv(x).relu_() if self.relu else self.conv(x)

    def _kernels_for(self, x: Tensor) -> _Kernels | None:
        weight = self.conv.weight
        supported = CAN_PACK and x.is_cpu and x.dtype in (torch.float32, torch.bfloat16)
        if len(x) != 1 or weight.requires_grad or not (supported and self.pads_with_zeros):
            return None
        state = weight.dtype, weight.data_ptr(), weight._version
        known, kernels = _packed.get(self, (None, None))
        if kernels is None or known != state:
            _, kernels = _packed[self] = state, _Kernels(self.conv, x.shape)
        return kernels if kernels.shape == x.shape else None
