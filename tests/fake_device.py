"""A CUDA device for machines without one. It computes on the CPU, and refuses what a real device would refuse.

A tensor is on the device if its storage is marked, so views and in-place results follow it.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
INDEXING = {torch.Tensor.__getitem__, torch.Tensor.__setitem__}


def on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_fake_device", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _mark(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_fake_device = True
    return result


def _move(tensor, *args, **kwargs):
    device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    to_device = on_device(tensor) if device is None else device.type == "cuda"
    if args and isinstance(args[0], torch.Tensor):
        to_device = on_device(args[0])
    moved = tensor.to(dtype or tensor.dtype, copy=to_device != on_device(tensor))
    return _mark(moved) if to_device else moved


class FakeDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        attribute = getattr(function, "__self__", None)
        if attribute is torch.Tensor.device:
            return CUDA if on_device(args[0]) else torch.device("cpu")
        if attribute is torch.Tensor.is_cuda:
            return on_device(args[0])
        if function is torch.Tensor.to:
            return _move(*args, **kwargs)
        if function is torch.Tensor.cpu:
            return _move(args[0], "cpu")
        if function in {torch.Tensor.numpy, torch.Tensor.__array__} and on_device(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        tensors = _tensors((args, kwargs))
        if function in INDEXING and on_device(args[0]):  # Indices may be on the host, and copies may come from it.
            tensors = args[:1]
        uses_device = any(map(on_device, tensors))
        if uses_device and any(tensor.ndim and not on_device(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {function}")
        if kwargs.get("device") is not None and function is not torch.device:
            uses_device = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        return _mark(result) if uses_device else result


@contextmanager
def fake_cuda():
    # A mode holds in one thread, so the threads that read blocks each enter their own.
    def pool(n_threads, initializer):
        return ThreadPoolExecutor(n_threads, initializer=lambda: (initializer(), FakeDevice().__enter__()))

    with (
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("mucluster._math._threads.ThreadPoolExecutor", pool),
        FakeDevice(),
    ):
        yield
