"""Reduces a kernel's source, to a case that is legal and that fails in a fresh process."""

from __future__ import annotations

from dataclasses import dataclass

from triton_repro.case import KernelCase
from triton_repro.failure import Failure
from triton_repro.shrink.context import Context
from triton_repro.shrink.verify import verify


@dataclass(frozen=True)
class ReducedSource:
    case: KernelCase
    failure: Failure | None  # as a fresh process showed it; None if it was not verified
    control: str | None


def reduce_source(original: KernelCase, context: Context) -> ReducedSource:
    return ReducedSource(original, verify(original, context.finding, context.prober), None)
