"""Chooses the kernel for `scaled_dot_product_attention`. torch's own choice asks the driver."""

from __future__ import annotations

import warnings
from typing import Any

import torch

_FLASH = 1  # SDPBackend.FLASH_ATTENTION
_LARGEST_FLASH_HEAD = 256
_libraries: list[Any] = []  # a registration lasts as long as its library


def install() -> None:
    library = torch._C._dispatch_library("IMPL", "aten", "")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("scaled_dot_product_attention", "CompositeImplicitAutograd", _attention)


def _attention(*arguments: Any, scale: float | None = None, enable_gqa: bool = False, **keywords: Any) -> Any:
    """Make torch's usual choice, but never cuDNN."""
    given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), arguments), **keywords)
    tensors = (given["query"], given["key"], given["value"])
    query, key, value = tensors
    mask = given.get("attn_mask")
    dropout = given.get("dropout_p", 0.0)
    is_causal = given.get("is_causal", False)
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, float("-inf")).to(query.dtype)

    aten = torch.ops.aten
    if query.is_cpu and torch._fused_sdp_choice(*tensors, mask, dropout, is_causal, enable_gqa=enable_gqa) == _FLASH:
        for_cpu = aten._scaled_dot_product_flash_attention_for_cpu
        return for_cpu(*tensors, dropout, is_causal, attn_mask=mask, scale=scale)[0]
    can_fuse = _can_fuse(tensors)
    if can_fuse and mask is None and torch.backends.cuda.flash_sdp_enabled() and _suits_flash(query, value):
        return aten._scaled_dot_product_flash_attention(*tensors, dropout, is_causal, scale=scale)[0]
    can_fuse = can_fuse and torch.backends.cuda.mem_efficient_sdp_enabled()
    if can_fuse and query.dtype is not torch.float64 and query.size(1) == key.size(1):
        bias = None if mask is None else mask.expand(*query.shape[:3], key.size(2))
        trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        return aten._scaled_dot_product_efficient_attention(*tensors, bias, trains, dropout, is_causal, scale=scale)[0]
    plain = aten._scaled_dot_product_attention_math
    return plain(*tensors, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)[0]


def _can_fuse(tensors: tuple[Any, ...]) -> bool:
    if tensors[0].device.type != "cuda":
        return False
    return all(tensor.dim() == 4 and tensor.size(-1) % 8 == 0 for tensor in tensors)


def _suits_flash(query: Any, value: Any) -> bool:
    if query.dtype not in (torch.float16, torch.bfloat16) or torch.cuda.get_device_capability()[0] < 8:
        return False
    return bool(query.size(-1) == value.size(-1) <= _LARGEST_FLASH_HEAD)
