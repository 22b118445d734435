"""Lets torch trace a backward pass on fake tensors of a device that isn't there."""

from __future__ import annotations

import collections
import ctypes
import os
from collections.abc import Sequence
from typing import Any

import torch

Edge = tuple[Any, int]  # a node of the backward graph, and which of its inputs

_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_SLOTS = {"cpu": 0, "cuda": 1, "xpu": 12}  # c10::DeviceType


def install(kind: str) -> None:
    _borrow_the_cpus_guard(kind)
    real_run = torch.autograd._engine_run_backward
    is_on_the_device = getattr(torch._C.TensorBase, f"is_{kind}").__get__

    def run(outputs: Any, seeds: Any, retain: Any, create_graph: Any, inputs: Any, *rest: Any, **keywords: Any) -> Any:
        is_fake = any(isinstance(each, torch.Tensor) and is_on_the_device(each) for each in outputs)
        if keywords.get("accumulate_grad") or not is_fake:
            return real_run(outputs, seeds, retain, create_graph, inputs, *rest, **keywords)
        with torch.set_grad_enabled(create_graph):
            return gradients(outputs, seeds, inputs)

    torch.autograd._engine_run_backward = run


def gradients(outputs: Sequence[Any], seeds: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Compute what torch's engine does, in its order. The engine itself cannot do without the device's streams."""
    roots = [_edge_of(tensor) for tensor in outputs]
    wanted = [_edge_of(tensor) for tensor in inputs]
    waiting = _count_dependencies(roots)
    sums: dict[Edge, Any] = {}
    for edge, seed in zip(roots, seeds):
        _accumulate(sums, edge, seed)
    ready = [node for node, count in waiting.items() if count == 0]
    while ready:
        node = max(ready, key=lambda each: each._sequence_nr())
        ready.remove(node)
        edges = _edges_from(node)
        if not edges:
            continue
        given = [sums.get((node, slot)) for slot in range(len(node._input_metadata))]
        for (following, slot), gradient in zip(edges, _apply(node, given, outputs[0].device)):
            _accumulate(sums, (following, slot), gradient)
            waiting[following] -= 1
            if waiting[following] == 0:
                ready.append(following)
    return tuple(map(sums.get, wanted))


def _borrow_the_cpus_guard(kind: str) -> None:
    """Give the device the CPU's guard, which does nothing. Indexing and autograd switch even to a fake's device."""
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
    guards = (ctypes.c_void_p * (_SLOTS[kind] + 1)).in_dll(library, _GUARDS)
    guards[_SLOTS[kind]] = guards[_SLOTS["cpu"]]


def _edge_of(tensor: Any) -> Edge:
    edge = torch.autograd.graph.get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def _edges_from(node: Any) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def _count_dependencies(roots: list[Edge]) -> collections.Counter[Any]:
    """Count the edges that lead into each node of the graph."""
    counts = collections.Counter({node: 0 for node, _ in roots})
    unseen = list(counts)
    while unseen:
        for node, _ in _edges_from(unseen.pop()):
            if node not in counts:
                unseen.append(node)
            counts[node] += 1
    return counts


def _accumulate(sums: dict[Edge, Any], edge: Edge, gradient: Any) -> None:
    if gradient is None:
        return
    node, slot = edge
    expected = node._input_metadata[slot]
    gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
    sums[edge] = sums[edge] + gradient if edge in sums else gradient


def _apply(node: Any, given: list[Any], device: Any) -> list[Any]:
    """Run a node, and return a gradient for each of its edges."""
    if isinstance(node, torch.autograd.function.BackwardCFunction):  # written in Python, so it takes no None
        given = [
            torch.zeros(like.shape, dtype=like.dtype, device=device) if gradient is None else gradient
            for gradient, like in zip(given, node._input_metadata)
        ]
        results = node.apply(*given)
        needed = node.needs_input_grad
    else:
        results = node(*given)
        needed = [following is not None for following, _ in node.next_functions]
    if not isinstance(results, tuple):
        results = (results,)
    return [result for result, is_needed in zip(results, needed) if is_needed]
