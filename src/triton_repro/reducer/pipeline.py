"""Reduces the list of passes, with the IR as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.model.case import IrCase
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.passes import EVERYTHING, Pass


@dataclass(frozen=True)
class Skip:
    """The edit that leaves out one pass."""

    key: int  # the pass's place in the first pipeline


@dataclass(frozen=True)
class Pipeline:
    """A case of which only some passes run."""

    template: IrCase
    kept: tuple[int, ...]  # places in the passes of `template`

    @classmethod
    def of(cls, case: IrCase) -> Pipeline:
        return cls(case, tuple(range(len(case.passes))))

    @property
    def case(self) -> IrCase:
        return replace(self.template, passes=tuple(self.template.passes[place] for place in self.kept))

    @property
    def size(self) -> tuple[int, ...]:
        return (len(self.kept),)

    @property
    def extent(self) -> str:
        return f"{len(self.kept)} passes"

    def apply(self, edits: Sequence[Skip]) -> Pipeline:
        return Pipeline(self.template, tuple(place for place in self.kept if Skip(place) not in edits))

    def learn(self, outcome: Outcome) -> Pipeline:
        return self


def skip_passes(pipeline: Pipeline) -> Iterator[Skip]:
    """Leave out any pass but the last, which is the one that fails."""
    return (Skip(place) for place in pipeline.kept[:-1])


PASSES: list[Pass[Pipeline]] = [Pass(skip_passes, batch=EVERYTHING)]
