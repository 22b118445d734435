"""The functions that a script for a launch may need. scripts/launch.py copies in each one that it calls."""

import base64
import os
import re
import zlib

import torch


def zeros(dtype, count):
    return torch.zeros(count, dtype=dtype)


def full(dtype, count, value):
    return torch.full((count,), value).to(dtype)


def ramp(dtype, count, start, step):
    return (start + step * torch.arange(count)).to(dtype)


def noise(dtype, count, seed, scale=1.0, mean=0.0):
    return (torch.randn(count, generator=torch.Generator().manual_seed(seed)) * scale + mean).to(dtype)


def integers(dtype, count, seed, low, high):
    return torch.randint(low, high + 1, (count,), generator=torch.Generator().manual_seed(seed)).to(dtype)


def addresses(dtype, count, tensors):
    return torch.tensor([0 if tensor is None else tensor.data_ptr() for tensor in tensors][:count]).to(dtype)


def recorded(dtype, count, path):
    """The raw bytes of a real tensor."""
    with open(path, "rb") as file:
        return torch.frombuffer(bytearray(file.read(count * dtype.itemsize)), dtype=torch.uint8).view(dtype)


def embedded(dtype, count, text):
    """The raw bytes of a real tensor, compressed."""
    return torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=torch.uint8).view(dtype)[:count]


def recompile(kernel, **switches):
    os.environ.update(switches)
    for cache in ("device_caches", "cache"):  # its name differs between releases
        getattr(kernel, cache, {}).clear()


def rewrite(kernel, source, **keywords):
    for name, value in keywords.items():
        source = re.sub(rf"([(,]\s*{name} *= *)[\w.]+", rf"\g<1>{value}", source)
    getattr(kernel, "_unsafe_update_src", lambda text: setattr(kernel, "src", text))(source)


def differences(got, want):
    """Where two runs differ by more than rounding in the narrowest float type and reordered sums explain."""
    steps = [torch.finfo(tensor.dtype).eps for tensor in want.values() if tensor.is_floating_point()]
    step = max(steps, default=0)
    tolerance = 1e-9 if step < 1e-9 else min(0.25, max(4 * step, 2**-8))  # a float32 dot may round to TF32
    found = []
    for name in want:
        if torch.equal(got[name].view(torch.uint8), want[name].view(torch.uint8)):
            continue
        if want[name].is_floating_point():
            a, b = got[name].double(), want[name].double()
            sizes = b[b.isfinite() & (b != 0)].abs()
            typical = sizes.mean().item() if sizes.numel() else 0.0
            wrong = ~torch.isclose(a, b, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
        else:
            a, b = got[name].long(), want[name].long()
            wrong = a != b
        if wrong.any():
            first = wrong.byte().argmax().item()
            found.append(
                f"{name}: {wrong.sum().item()} of {wrong.numel()} elements differ; "
                f"the first is [{first}], {a[first].item():g} in place of {b[first].item():g}"
            )
    return found
