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

EVERYTHING = 1 << 30  # as the size of a batch: all the edits that a pass has


class Edit(Protocol):
    """One change to a program, as data. Only the program that it was proposed for knows how to apply it."""

    @property
    def key(self) -> Hashable:
        """Name the edit in a way that survives other edits, so that a rejected edit is not tried again."""


class Program(Protocol):
    """A case in the form that the passes of its language work on."""

    @property
    def case(self) -> Case: ...

    @property
    def size(self) -> tuple[int, ...]:
        """Measure the program. Every accepted step lowers this, which is why a reduction ends."""

    @property
    def extent(self) -> str:
        """Return its size in words, such as "120 tokens"."""

    def apply(self: P, edits: Sequence[Any]) -> P | None:
        """Return the edited program, or None if that cannot be valid. Of edits that overlap, the first wins."""

    def learn(self: P, outcome: Outcome) -> P | None:
        """Return the program with what its own probe saw, such as types. Return None to reject the program."""


@dataclass(frozen=True)
class Pass(Generic[P]):
    """A function that proposes edits, and how many of them go into one candidate.

    `batch` edits are tried together at first. A win doubles that number, up to `most`, and a loss halves it.

    `merge` is for a pass whose edits overlap too much to be taken as they come. It is given a program and `propose`,
    and yields ever smaller programs, with one more edit each. The batch of such a pass never starts below `batch`.
    """

    propose: Callable[[P], Iterable[Edit]]
    batch: int = 1
    most: int = EVERYTHING
    merge: Callable[[P, Callable[[P], Iterable[Any]]], Iterator[P]] | None = None


@dataclass(frozen=True)
class Tier(Generic[P]):
    """Passes that take turns until none of them has an edit that works. Only then does the next tier start."""

    passes: Sequence[Pass[P]]
    retry: bool = False  # try the rejected edits again, since what failed in a larger program may work now
