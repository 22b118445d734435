"""Finds the leads that come from how a kernel walks over its tensors: a stride that it lacks, and a part left out.

Both are often meant. So each needs a sign that the kernel takes the tensor for something that it is not.
"""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_repro.gpu.buffers import POINTER
from triton_repro.gpu.flaws import Audit, TensorUse
from triton_repro.model.case import KernelCase
from triton_repro.model.launch import RecordedLaunch, TensorArgument
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.python_text import parse_module

_NAME_OF_A_STRIDE = re.compile(r"stride|pitch|^ld", re.IGNORECASE)
_INTEGER = re.compile(r"(?<![\w.])\d+(?![\w.])")


@dataclass(frozen=True)
class _Numbers:
    """The integers that a kernel knows."""

    arguments: Sequence[int]  # constexprs too
    strides: frozenset[int]  # the arguments that are named like one
    variable: frozenset[int]  # the arguments that are no constexprs
    literals: frozenset[int]

    @property
    def constants(self) -> frozenset[int]:
        return self.literals | (frozenset(self.arguments) - self.variable)


def layout_leads(case: KernelCase, sighting: RecordedLaunch, audit: Audit) -> Iterator[Lead]:
    numbers = _numbers_of(case)
    left = {lead.tensor for lead in audit.leads if lead.kind in (LeadKind.READS_OUTSIDE, LeadKind.WRITES_OUTSIDE)}
    for use in audit.uses:
        tensor = sighting.tensors[use.tensor]
        others = [each for position, each in enumerate(sighting.tensors) if position != use.tensor]
        stride = _missing_stride(tensor, use, numbers)
        # A kernel that takes a view with gaps for contiguous cannot stay inside it.
        matters = _order_matters(tensor, others, numbers) if _is_dense(tensor) else tensor.argument in left
        if stride is not None and matters:
            yield Lead(LeadKind.NO_STRIDE, use.line, tensor=tensor.argument, count=stride, strides=tensor.strides)
        if use.last_written and (lead := _Part(tensor, use, others, numbers, audit.limits).lead()):
            yield lead


def _numbers_of(case: KernelCase) -> _Numbers:
    tree = parse_module(case.source)
    kernel = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == case.kernel)
    constexprs = {
        each.arg for each in kernel.args.args if each.annotation and "constexpr" in ast.unparse(each.annotation)
    }
    passed = [(name, int(found)) for name, text in case.arguments for found in _INTEGER.findall(POINTER.sub("", text))]
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return _Numbers(
        arguments=[value for _, value in passed],
        strides=frozenset(value for name, value in passed if _NAME_OF_A_STRIDE.search(name)),
        variable=frozenset(value for name, value in passed if name not in constexprs),
        literals=frozenset(value for value in constants if type(value) is int),
    )


def _missing_stride(tensor: TensorArgument, use: TensorUse, numbers: _Numbers) -> int | None:
    """Return a stride in which the tensor differs from a contiguous one, and that the kernel does not know."""
    usual = _contiguous_strides(tensor.shape)
    axes = [
        (size, stride, other)
        for size, stride, other in zip(tensor.shape, tensor.strides, usual, strict=True)
        if size > 1
    ]
    real = {stride for _, stride, _ in axes}
    only_real = real - set(usual) - {0, 1}
    only_usual = {other for _, _, other in axes} - real
    if only_real.intersection(use.steps) and not only_usual.intersection(use.steps):
        return None  # it has worked the layout out
    odd = [stride for _, stride, other in axes if stride not in (other, 1)]
    # Where two axes lie one after the other, the inner stride gives the outer.
    implied = {size * stride for size, stride, _ in axes if stride > 1}
    needed = [stride for stride in odd if stride not in implied]
    return next((stride for stride in needed if not _is_passed(stride, tensor, numbers)), None)


def _is_passed(stride: int, tensor: TensorArgument, numbers: _Numbers) -> bool:
    """Tell whether the kernel has this stride. An argument of that value may also be one of the tensor's sizes."""
    if stride in numbers.strides or numbers.arguments.count(stride) > tensor.shape.count(stride):
        return True
    if stride in _contiguous_strides(tensor.shape) and {1, stride} <= numbers.variable:
        return True  # a square, with both of its strides
    return _is_dense(tensor) and stride in numbers.literals  # as in a generated kernel


def _order_matters(tensor: TensorArgument, others: Sequence[TensorArgument], numbers: _Numbers) -> bool:
    """Tell whether the kernel goes by rows, or pairs the elements with those of a tensor in another order."""
    count = math.prod(tensor.shape)
    if any(math.prod(each.shape) == count and each.strides != tensor.strides for each in others):
        return True
    row_lengths = set(_contiguous_strides(tensor.shape)) - {1}
    return count not in numbers.arguments and not row_lengths.isdisjoint(numbers.arguments)


def _is_dense(tensor: TensorArgument) -> bool:
    """Tell whether its elements fill a stretch of memory, in any order."""
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)) + 1
    return span == math.prod(tensor.shape)


def _contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass(frozen=True)
class _Part:
    """The part of a tensor that a launch writes. Only a block at its start, or its first elements, can give a lead."""

    tensor: TensorArgument
    use: TensorUse
    others: Sequence[TensorArgument]
    numbers: _Numbers
    limits: Sequence[int]  # what the kernel has compared its indices with

    def lead(self) -> Lead | None:
        use = self.use
        shape = self.tensor.shape
        total = math.prod(shape)
        block = [index + 1 for index in use.last_written]
        first = 1 + sum(index * step for index, step in zip(use.last_written, _contiguous_strides(shape), strict=True))
        may_be_first = use.written in (None, first)
        may_be_block = use.written in (None, math.prod(block))
        if first == total or 0 in self.tensor.strides:
            return None
        if (may_be_first and self._are_meant(first)) or (may_be_block and self._is_meant(block)):
            return None
        short_axes = [(end, size) for end, size in zip(block, shape, strict=True) if end < size]
        as_first = may_be_first and (self._falls_short(first, total) or self._has_a_full_input(first))
        if not as_first and not (may_be_block and any(self._falls_short(*each) for each in short_axes)):
            return None
        if use.written is None:
            return Lead(LeadKind.STOPS_SHORT, use.store_line, tensor=self.tensor.argument, count=total - first)
        count = total - use.written
        return Lead(LeadKind.UNWRITTEN, use.store_line, tensor=self.tensor.argument, count=count, total=total)

    def _are_meant(self, count: int) -> bool:
        """Tell whether the launch asks for just so many elements. `len(x)` in place of `x.numel()` does not."""
        if any(math.prod(each.shape) == count for each in self.others):
            return True
        return count in self.numbers.variable and count not in self.tensor.shape

    def _is_meant(self, block: Sequence[int]) -> bool:
        """Tell whether each side of the block is the tensor's own, an argument, or the side of another tensor."""
        shape = self.tensor.shape
        alike = [each.shape for each in self.others if len(each.shape) == len(shape)]
        return any(math.prod(each.shape) == math.prod(block) for each in self.others) or all(
            end == size or end in self.numbers.variable or any(other[axis] == end for other in alike)
            for axis, (end, size) in enumerate(zip(block, shape, strict=True))
        )

    def _falls_short(self, end: int, size: int) -> bool:
        """Tell whether the kernel aims at `size`: its mask goes that far, or less than one of its blocks is left."""
        blocks = [each for each in self.numbers.constants if each > 2 and each.bit_count() == 1]
        return size in self.limits or any(end % block == 0 and size - end < block for block in blocks)

    def _has_a_full_input(self, count: int) -> bool:
        """Tell whether it is a pure output as long as another tensor, and no constant says how much to write."""
        shape = self.tensor.shape
        if self.use.is_read or self.use.written is None or count in self.numbers.constants:
            return False
        return any(each.shape[:1] == shape[:1] or math.prod(each.shape) == math.prod(shape) for each in self.others)
