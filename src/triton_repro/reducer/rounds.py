"""The attempts of one round: edits of one program, in the order that we would follow if every one were rejected.

They are made ahead of the answers, as far as the cores allow. So that this changes nothing, a win only ever takes
attempts away, and whether one is of use is asked again when its turn comes.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from triton_repro.reducer.passes import Edit, P, Pass, Tier

Key = tuple[Callable[[Any], Iterable[Edit]], Hashable]  # a pass, and the key of one of its edits

_BIG_CUT = 0.7  # what is left after it; further edits of the old program would be dear, and mostly moot


@dataclass(frozen=True)
class Place:
    """Where the search stands in its tiers."""

    tier: int = 0
    index: int = 0
    batch: int | None = None  # by default the pass's own


START = Place()


@dataclass(frozen=True, eq=False)
class Attempt(Generic[P]):
    candidate: P
    pass_name: str
    then: Place = START  # if it wins
    edits: Mapping[Key, Edit] = field(default_factory=dict)  # none if they are not all of the round's program
    stretch: int = 0  # of its round; a win ends the round with its stretch
    is_fallback: bool = False  # for a batch that failed; a win spares it


class Round(Generic[P]):
    def __init__(self, base: P, rejected: Container[Key], tick: Callable[[], None]) -> None:
        self.base, self._rejected, self._tick = base, rejected, tick
        self.wins: list[Attempt[P]] = []
        self._taken: set[Key] = set()
        self._stretch, self._retries = 0, False
        self._adds_to = functools.cache(self._gains_beside)

    def attempts(
        self, tiers: Sequence[Tier[P]], start: Place = START, further: Sequence[Key] = ()
    ) -> Iterator[Attempt[P]]:
        """`further` are the edits that worked beside the last round's first."""
        yield from self._together(further, start)
        for number, tier in itertools.islice(enumerate(tiers), start.tier, None):
            is_new = number > start.tier
            first, self._retries = 0 if is_new else start.index, self._retries or (is_new and tier.retry)
            for index in (*range(first, len(tier.passes)), *range(first)):
                step = tier.passes[index]
                self._stretch += bool(step.merge) or (is_new and index == 0)
                if self.wins and self._stretch > self.wins[0].stretch:
                    return
                batch = None if is_new or index != first else start.batch
                yield from self._of_pass(step, Place(number, index, batch))

    def is_of_use(self, attempt: Attempt[P]) -> bool:
        if self.wins and (attempt.is_fallback or attempt.stretch > self.wins[0].stretch):
            return False
        return all(self._adds_to(win, attempt) for win in self.wins)

    def is_over(self) -> bool:
        """After a win."""
        if not (first := self.wins[0]).edits:
            return True
        new, old = next(pair for pair in zip(first.candidate.size, self.base.size, strict=True) if pair[0] != pair[1])
        return new < _BIG_CUT * old

    def _gains_beside(self, win: Attempt[P], attempt: Attempt[P]) -> bool:
        if attempt.edits.keys() <= win.edits.keys():
            return False
        both = self.base.apply([*{**win.edits, **attempt.edits}.values()])
        return both is not None and both.size < win.candidate.size

    def _together(self, keys: Sequence[Key], place: Place) -> Iterator[Attempt[P]]:
        """All of them, and then ever fewer."""
        base, passes = self.base, dict.fromkeys(propose for propose, _ in keys)
        offered = {(propose, edit.key): edit for propose in passes for edit in list(propose(base))[::-1]}
        keys = [key for key in keys if key in offered]
        while (edits := {key: offered[key] for key in keys}) and not self.wins:
            if (candidate := base.apply(list(edits.values()))) and candidate.size < base.size:
                yield Attempt(candidate, "merged_wins", place, edits, is_fallback=True)
            keys = keys[: len(keys) // 2]

    def _of_pass(self, step: Pass[P], place: Place) -> Iterator[Attempt[P]]:
        base, size = self.base, place.batch or step.batch

        def attempt(candidate: P, size: int, edits: Sequence[Edit], is_fallback: bool) -> Attempt[P]:
            then, keyed = replace(place, batch=min(2 * size, step.most)), {(step.propose, e.key): e for e in edits}
            return Attempt(candidate, step.propose.__name__, then, keyed, self._stretch, is_fallback)

        if step.merge:
            merging = step.merge(base, functools.partial(self._untried, step))
            merged = list(itertools.islice(merging, max(size, step.batch)))
            while (size := len(merged)) > 1:
                yield attempt(merged[-1], size, (), True)
                del merged[size // 2 :]
            size = 1
        edits, is_fallback = collections.deque(self._untried(step, base)), False
        self._taken.update((step.propose, edit.key) for edit in edits)
        while edits and not (is_fallback and self.wins):
            self._tick()
            size = min(size, len(edits))
            group = [edits[i] for i in range(size)] if size > 1 else [edits.popleft()]
            if (candidate := base.apply(group)) and candidate.size < base.size:
                yield attempt(candidate, size, group, is_fallback)
                is_fallback = step.batch > 1
            size = max(1, size // 2)

    def _untried(self, step: Pass[P], program: P) -> Iterator[Edit]:
        for edit in step.propose(program):
            if (key := (step.propose, edit.key)) not in self._taken and (self._retries or key not in self._rejected):
                yield edit
