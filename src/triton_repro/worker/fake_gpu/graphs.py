"""Computes a graph of `torch.compile` operator by operator, in place of the kernels that were generated for it."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from . import shortfalls, unwritten


class InterpretedGraph(torch.fx.Interpreter):  # type: ignore[misc]
    """What cannot be computed, such as a Triton kernel, gives unwritten tensors."""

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
        if "triton_kernel" not in str(node.target):
            with contextlib.suppress(Exception), shortfalls.made_up_for():
                return super().run_node(node)
        result = torch.fx.node.map_aggregate(node.meta.get("val"), self._zeros_like)
        _, keywords = self.fetch_args_kwargs_from_env(node)
        outputs = result.values() if isinstance(result, dict) else [result, *keywords.get("kwargs", {}).values()]
        unwritten.note_compiled_launch(*outputs)
        return result

    def _zeros_like(self, fake: Any) -> Any:
        if not isinstance(fake, torch.Tensor):
            return self._number(fake)
        shape = [self._number(size) for size in fake.shape]
        strides = [self._number(stride) for stride in fake.stride()]
        return torch.empty_strided(shape, strides, dtype=fake.dtype, device=fake.device).zero_()

    def _number(self, size: Any) -> Any:
        """Work out a symbolic size, which is a formula over the sizes that the graph was called with."""
        if not isinstance(size, torch.SymInt):
            return size
        formula = size.node.expr.xreplace(self._sizes)
        if getattr(formula, "free_symbols", None):
            return size.node.hint or 0
        return int(formula)
