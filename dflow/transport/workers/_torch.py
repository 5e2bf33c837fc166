"""Pickles a torch tensor as an array of its bytes, which cross without being serialized.

Torch's own pickle saves the whole storage, even for a small view, and copies it several times.
"""

import sys
from typing import Any


def tensor_class() -> Any:
    """`torch.Tensor`, or None if the program has not imported torch."""
    return getattr(sys.modules.get("torch"), "Tensor", None)


def reduce_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not vars(tensor)
    if not is_plain or tensor.is_quantized or tensor.is_nested or not tensor.numel():
        return tensor.__reduce_ex__(5)
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    data = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    return _rebuild, (data, tensor.dtype, tuple(tensor.shape), tensor.requires_grad)


def _rebuild(data: Any, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    is_usable = data.flags.writeable and data.ctypes.data % dtype.itemsize == 0
    flat = sys.modules["torch"].from_numpy(data if is_usable else data.copy())
    return flat.view(dtype).reshape(shape).detach().requires_grad_(requires_grad)
