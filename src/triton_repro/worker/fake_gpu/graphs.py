"""Computes a graph of `torch.compile` on the CPU, in place of the kernels that were generated for it."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from . import checks
from .for_torch import OnCpu


class GraphOnCpu(torch.fx.Interpreter):  # type: ignore[misc]
    """What the CPU lacks, such as a Triton kernel or flash attention, gives zeros."""

    def boxed_run(self, inputs: list[Any]) -> Any:
        placeholders = (node.meta.get("val") for node in self.graph.nodes if node.op == "placeholder")
        self._sizes = {
            symbol.node.expr: size for symbol, size in zip(placeholders, inputs) if isinstance(symbol, torch.SymInt)
        }
        with torch.no_grad():
            return super().boxed_run(inputs)

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        with OnCpu():
            if "triton_kernel" not in str(node.target):
                with contextlib.suppress(Exception):
                    return super().run_node(node)
            checks.note_launch()
            return torch.fx.node.map_aggregate(node.meta.get("val"), self._zeros_like)

    def _zeros_like(self, fake: Any) -> Any:
        if not isinstance(fake, torch.Tensor):
            return self._number(fake)
        shape = [self._number(size) for size in fake.shape]
        strides = [self._number(stride) for stride in fake.stride()]
        return torch.empty_strided(shape, strides, dtype=fake.dtype, device="cpu").zero_()

    def _number(self, size: Any) -> Any:
        """Work out a symbolic size, which is a formula over the sizes that the graph was called with."""
        if not isinstance(size, torch.SymInt):
            return size
        formula = size.node.expr.xreplace(self._sizes)
        if getattr(formula, "free_symbols", None):
            return size.node.hint or 0
        return int(formula)
