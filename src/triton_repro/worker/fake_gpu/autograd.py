"""Lets torch trace a backward pass on fake tensors of a device that isn't there."""

from __future__ import annotations

import collections
import ctypes
import os
from collections.abc import Sequence
from typing import Any

import torch

_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_SLOTS = {"cpu": 0, "cuda": 1, "xpu": 12}  # c10::DeviceType


def install(kind: str) -> None:
    # Indexing and autograd switch to a tensor's device, even a fake one's. The CPU's guard does nothing.
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
    guards = (ctypes.c_void_p * (_SLOTS[kind] + 1)).in_dll(library, _GUARDS)
    guards[_SLOTS[kind]] = guards[_SLOTS["cpu"]]
    real, is_on_the_device = torch.autograd._engine_run_backward, getattr(torch._C.TensorBase, f"is_{kind}").__get__

    def run(
        outputs: Any, seeds: Any, retain: bool, create_graph: bool, inputs: Any, *rest: Any, **keywords: Any
    ) -> Any:
        is_fake = any(isinstance(each, torch.Tensor) and is_on_the_device(each) for each in outputs)
        if keywords.get("accumulate_grad") or not is_fake:
            return real(outputs, seeds, retain, create_graph, inputs, *rest, **keywords)
        with torch.set_grad_enabled(create_graph):
            return gradients(outputs, seeds, inputs)

    torch.autograd._engine_run_backward = run


def gradients(outputs: Sequence[Any], seeds: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
    """What torch's engine computes, in its order. The engine itself cannot do without the device's streams."""
    roots, wanted = ([torch.autograd.graph.get_gradient_edge(t)[:2] for t in group] for group in (outputs, inputs))
    waiting = collections.Counter({node: 0 for node, _ in roots})
    unseen = list(waiting)
    while unseen:
        for node, _ in _edges(unseen.pop()):
            unseen += [node] * (node not in waiting)
            waiting[node] += 1
    sums: dict[tuple[Any, int], Any] = {}

    def add(node: Any, slot: int, gradient: Any) -> None:
        if gradient is not None:
            expected = node._input_metadata[slot]
            gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
            sums[node, slot] = sums[node, slot] + gradient if (node, slot) in sums else gradient

    for (node, slot), seed in zip(roots, seeds):
        add(node, slot, seed)
    ready = [node for node, count in waiting.items() if not count]
    while ready:
        ready.remove(node := max(ready, key=lambda node: node._sequence_nr()))
        if edges := _edges(node):
            given = [sums.get((node, slot)) for slot in range(len(node._input_metadata))]
            for (following, slot), gradient in zip(edges, _apply(node, given, outputs[0].device)):
                add(following, slot, gradient)
                waiting[following] -= 1
                ready += [following] * (not waiting[following])
    return tuple(map(sums.get, wanted))


def _edges(node: Any) -> list[tuple[Any, int]]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def _apply(node: Any, given: list[Any], device: Any) -> list[Any]:
    """A gradient for each of the node's edges."""
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        pairs = zip(given, node._input_metadata)
        given = [torch.zeros(like.shape, dtype=like.dtype, device=device) if g is None else g for g, like in pairs]
        results = node.apply(*given)
        needed = node.needs_input_grad
    else:
        results, needed = node(*given), [following is not None for following, _ in node.next_functions]
    return [
        result for result, is_needed in zip(results if isinstance(results, tuple) else [results], needed) if is_needed
    ]
