"""Takes many steps that nearly always hold, with no probe between them. None of them may change a type."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence

from triton_repro.lang.python.syntax import descendants
from triton_repro.reducer.python.kernel import Edit, Kernel


def tidied(kernel: Kernel, passes: Sequence[Callable[[Kernel], Iterable[Edit]]], tick: Callable[[], None]) -> Kernel:
    """Run each pass in turn, until it makes the kernel no smaller."""
    for propose in passes:
        while edits := list(_independent(propose(kernel))):
            edited = kernel.apply_keeping_types(edits)
            if edited is None or edited.size >= kernel.size:
                break
            kernel = edited
            tick()
    return kernel


def merged(kernel: Kernel, propose: Callable[[Kernel], Iterable[Edit]]) -> Iterator[Kernel]:
    """Yield ever smaller kernels, with one more edit each. When the edits run out, propose more on the result."""
    base: Kernel | None = kernel
    while base:
        group: list[Edit] = []
        smallest = base
        for edit in propose(base):
            if smallest.has_lost(edit):
                continue
            candidate = base.apply([*group, edit])
            if candidate and candidate.size < smallest.size:
                group.append(edit)
                smallest = candidate
                yield candidate
        base = base.apply_keeping_types(group) if group else None


def _independent(edits: Iterable[Edit]) -> Iterator[Edit]:
    """Leave out each edit that removes what an earlier one has changed: in `b = a; c = b`, `c` must wait for `b`."""
    changed: set[ast.AST] = set()
    for edit in edits:
        if all(changed.isdisjoint(descendants(node)) for node in edit.nodes):
            changed.update(edit.nodes)
            yield edit
