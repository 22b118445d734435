"""What the engine needs of a language: programs, and passes that propose edits to them.

Rules for a pass: it is a pure function of the program; it proposes its likeliest and biggest edits
first; it need not be right, or smaller, since the engine checks both.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from triton_repro.model.case import Case
from triton_repro.model.outcome import Outcome

P = TypeVar("P", bound="Program")

EVERYTHING = 1 << 30


class Edit(Protocol):
    @property
    def key(self) -> Hashable:
        """Stays the same while other parts of the program change, so that a rejected edit is not tried again."""


class Program(Protocol):
    @property
    def case(self) -> Case: ...

    @property
    def size(self) -> tuple[int, ...]:
        """Every accepted step lowers this, which is why a reduction ends."""

    @property
    def extent(self) -> str:
        """Its size in words."""

    def apply(self: P, edits: Sequence[Any]) -> P | None:
        """None if the result cannot be valid. Of edits that overlap, the first wins."""

    def learn(self: P, outcome: Outcome) -> P | None:
        """Takes in what its own probe saw. None if that shows a program that we must not end up with."""


@dataclass(frozen=True)
class Pass(Generic[P]):
    """`batch` edits are tried together at first. A win doubles that, up to `most`; a loss halves it.

    `merge` makes the batches where edits overlap too much to be taken as they come. Given a program and what to
    propose for one, it yields ever smaller programs, with one more edit each. Its batch never starts below `batch`.
    """

    propose: Callable[[P], Iterable[Edit]]
    batch: int = 1
    most: int = EVERYTHING
    merge: Callable[[P, Callable[[P], Iterable[Any]]], Iterator[P]] | None = None


@dataclass(frozen=True)
class Tier(Generic[P]):
    """Passes to go round. What was rejected in a larger program may work now, so a tier can `retry` it."""

    passes: Sequence[Pass[P]]
    retry: bool = False
