"""Reads what an operator takes, writes and gives from its schema and its tags."""

from __future__ import annotations

from typing import Any

import torch

_OVERWRITES = ("copy_", "fill_", "zero_")


class Operator:
    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.call = overload._op
        self.name = schema.name.partition("::")[2]
        self.arguments = [each.name for each in schema.arguments]
        self.tensors = [each.name for each in schema.arguments if "Tensor" in str(each.type)]
        self.written = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        self.is_collective = overload.namespace == "c10d"
        if self.is_collective:  # their schemas do not say what they write
            self.written = self.tensors[:1]
        self.is_random = "generator" in self.arguments
        self.is_pointwise = torch.Tag.pointwise in overload.tags
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self.values_decide_shape = torch.Tag.dynamic_output_shape in overload.tags
        self.returns_a_value = any("Tensor" not in str(each.type) for each in schema.returns)
        self.is_in_place = self.written == ["self"] and [bool(each.alias_info) for each in schema.returns] == [True]
        overwrites = self.is_in_place and (self.is_random or self.name in _OVERWRITES)
        outs = [each.name for each in schema.arguments if each.is_out]
        self.overwritten = self.written if overwrites else outs
        self.has_cpu_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), "CPU")
