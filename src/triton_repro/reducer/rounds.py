"""The attempts of one round: edits of one program, in the order that we would follow if every one were rejected.

Attempts are made ahead of the answers, as far as the cores allow. Two rules keep that from changing the result: a win
only ever takes attempts away, and the engine asks `is_useful` again when an attempt's answer is due.

A round is cut into sections. A new one starts with each tier, and with each pass that merges its edits. After the first
win, the round goes on only to the end of that win's section.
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

# A win that leaves less than this share ends its round. More edits of the old program would be slow to test, and
# most would change what is already gone.
_BIG_CUT = 0.7


@dataclass(frozen=True)
class Cursor:
    """Where the search stands: at which pass of which tier, and with how large a batch."""

    tier: int = 0
    index: int = 0
    batch: int | None = None  # by default the pass's own


START = Cursor()


@dataclass(frozen=True, eq=False)
class Attempt(Generic[P]):
    """A candidate to test, and how it was made."""

    candidate: P
    pass_name: str
    resume_at: Cursor = START  # where the next round starts, if this wins
    edits: Mapping[Key, Edit] = field(default_factory=dict)  # empty unless all are edits of the round's own program
    section: int = 0
    is_fallback: bool = False  # it stands in for a larger batch, so it is not needed once anything has won


class Round(Generic[P]):
    """Makes the attempts on one program. The engine adds those that work to `wins`."""

    def __init__(self, base: P, rejected: Container[Key], tick: Callable[[], None]) -> None:
        self.base = base
        self.wins: list[Attempt[P]] = []
        self._rejected = rejected
        self._tick = tick
        self._proposed: set[Key] = set()  # a pass may be in several tiers, and each edit is tried once
        self._section = 0
        self._retries_rejected = False
        self._adds_to = functools.cache(self._makes_smaller)

    def attempts(
        self, tiers: Sequence[Tier[P]], start: Cursor = START, further_wins: Sequence[Key] = ()
    ) -> Iterator[Attempt[P]]:
        """Yield the attempts in order. `further_wins` are the edits that worked after the last round's first win."""
        yield from self._together(further_wins, start)
        for cursor in _cursors_from(start, tiers):
            tier = tiers[cursor.tier]
            step = tier.passes[cursor.index]
            starts_a_tier = cursor.tier > start.tier and cursor.index == 0
            if starts_a_tier and tier.retry:
                self._retries_rejected = True
            if starts_a_tier or step.merge:
                self._section += 1
            if self.wins and self._section > self.wins[0].section:
                return
            yield from self._of_pass(step, cursor)

    def is_useful(self, attempt: Attempt[P]) -> bool:
        """Say whether an attempt is still worth its probe, given the wins so far."""
        if self.wins and (attempt.is_fallback or attempt.section > self.wins[0].section):
            return False
        return all(self._adds_to(win, attempt) for win in self.wins)

    def ends_at_first_win(self) -> bool:
        """Say whether the first win leaves no point in looking for more: it cut much, or no edit can join it."""
        first = self.wins[0]
        if not first.edits:
            return True
        sizes = zip(first.candidate.size, self.base.size, strict=True)
        return next(new < _BIG_CUT * old for new, old in sizes if new != old)

    def _makes_smaller(self, win: Attempt[P], attempt: Attempt[P]) -> bool:
        """Say whether the edits of both give a smaller program than those of the win alone."""
        if attempt.edits.keys() <= win.edits.keys():
            return False
        edits = {**win.edits, **attempt.edits}
        both = self.base.apply(list(edits.values()))
        return both is not None and both.size < win.candidate.size

    def _together(self, keys: Sequence[Key], cursor: Cursor) -> Iterator[Attempt[P]]:
        """Try these edits all at once, then the first half of them, and so on."""
        offered: dict[Key, Edit] = {}
        for propose in dict.fromkeys(propose for propose, _ in keys):
            for edit in propose(self.base):
                offered.setdefault((propose, edit.key), edit)
        keys = [key for key in keys if key in offered]
        while keys and not self.wins:
            edits = {key: offered[key] for key in keys}
            if candidate := self._smaller_by(list(edits.values())):
                yield Attempt(candidate, "merged_wins", cursor, edits, is_fallback=True)
            keys = keys[: len(keys) // 2]

    def _of_pass(self, step: Pass[P], cursor: Cursor) -> Iterator[Attempt[P]]:
        batch = cursor.batch or step.batch
        if step.merge:
            merging = step.merge(self.base, functools.partial(self._untried, step))
            merged = list(itertools.islice(merging, max(batch, step.batch)))  # the nth has n edits
            count = len(merged)
            while count > 1:
                resume_at = _after_a_win(cursor, step, count)
                yield Attempt(merged[count - 1], step.propose.__name__, resume_at, {}, self._section, is_fallback=True)
                count //= 2
            batch = 1
        yield from self._in_batches(step, cursor, batch)

    def _in_batches(self, step: Pass[P], cursor: Cursor, batch: int) -> Iterator[Attempt[P]]:
        """Try the first `batch` edits together, then the first half of those, and so on. Then try each edit alone."""
        edits = collections.deque(self._untried(step, self.base))
        self._proposed.update((step.propose, edit.key) for edit in edits)
        is_fallback = False
        while edits and not (is_fallback and self.wins):
            self._tick()
            batch = min(batch, len(edits))
            group = list(itertools.islice(edits, batch)) if batch > 1 else [edits.popleft()]
            if candidate := self._smaller_by(group):
                keyed = {(step.propose, edit.key): edit for edit in group}
                resume_at = _after_a_win(cursor, step, batch)
                yield Attempt(candidate, step.propose.__name__, resume_at, keyed, self._section, is_fallback)
                is_fallback = step.batch > 1
            batch = max(1, batch // 2)

    def _smaller_by(self, edits: Sequence[Edit]) -> P | None:
        """Return the round's program with these edits, unless that is invalid or no smaller."""
        candidate = self.base.apply(edits)
        return candidate if candidate and candidate.size < self.base.size else None

    def _untried(self, step: Pass[P], program: P) -> Iterator[Edit]:
        for edit in step.propose(program):
            key = (step.propose, edit.key)
            if key not in self._proposed and (self._retries_rejected or key not in self._rejected):
                yield edit


def _cursors_from(start: Cursor, tiers: Sequence[Tier[P]]) -> Iterator[Cursor]:
    """Go once round the passes of the current tier, from `start`. Then go through each later tier."""
    for number in range(start.tier, len(tiers)):
        count = len(tiers[number].passes)
        first = start.index if number == start.tier else 0
        for index in (*range(first, count), *range(first)):
            yield start if (number, index) == (start.tier, start.index) else Cursor(number, index)


def _after_a_win(cursor: Cursor, step: Pass[P], batch: int) -> Cursor:
    """Stay with the pass that won, and double its batch."""
    return replace(cursor, batch=min(2 * batch, step.most))
