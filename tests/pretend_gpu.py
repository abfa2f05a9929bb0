"""Importing this gives PyTorch a second device, which computes on the CPU and stands in for CUDA.

Like CUDA, it refuses to mix its tensors with the CPU's, or to hand them to NumPy. It shows that
tensors are in the right place, and nothing about a real GPU's rounding, memory or speed.
"""

import sys

import torch
from torch.utils import backend_registration

from advhelpers._guards import exactness

aten = torch.ops.aten
TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, strides=values.stride(), dtype=values.dtype, device=DEVICE
        )
        tensor.local = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, _types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    def __repr__(self):
        return f"Remote({self.local})"

    def __deepcopy__(self, _memo):
        twin = Remote(self.local.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin

    def tolist(self):
        return self.local.tolist()

    def data_ptr(self):
        return self.local.data_ptr()


def each_tensor(function, item):
    if isinstance(item, list | tuple):
        return [each_tensor(function, part) for part in item]
    return function(item) if isinstance(item, torch.Tensor) else item


def compute(operation, *args, **kwargs):
    def local(tensor):
        if isinstance(tensor, Remote):
            return tensor.local
        is_index = kind in TAKE_CPU_INDICES and any(tensor is index for index in args[1])
        if tensor.ndim and kind is not aten.copy_ and not is_index:
            raise RuntimeError(f"{operation} expected all tensors to be on the same device.")
        return tensor

    kind, destination = operation.overloadpacket, kwargs.get("device") or DEVICE
    options = {name: each_tensor(local, value) for name, value in kwargs.items()}
    options |= {"device": "cpu"} if "device" in options else {}
    result = operation(*each_tensor(local, args), **options)
    if kind.__name__.endswith("_") and isinstance(result, torch.Tensor):
        return args[0]
    return result if destination.type == "cpu" else each_tensor(Remote, result)


def is_available():
    """PyTorch itself, and other libraries, must not go looking for the driver."""
    return sys._getframe(1).f_globals["__name__"].startswith(("advhelpers", "__main__", "test_"))


factories = torch.library.Library("_", "IMPL")
factories.fallback(compute, "PrivateUse1")
torch.autograd.set_multithreading_enabled(False)  # a second pool of threads would fight the first
torch.cuda.is_available = is_available
torch.nn.Module.cuda = torch.Tensor.cuda = lambda self: self.to(DEVICE)
exactness.Tensor = Remote  # a proof refuses subclasses, and a real GPU's tensors are not
