"""The search, as pure functions of a history and the answers so far."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Container, Mapping, Sequence

# After this many untestable points in a row, the untested ones between them are taken for more of the same.
# Finding both edges of a stretch of 50 takes about 10, so a few more fall inside it.
PATIENCE = 16
# What an untestable point leaves of its neighbours' chance to be testable. Tuned with bench/bisect_builds.py.
_CHANCE_KEPT = 0.6
# A point that shares its LLVM with the last build wins against one that would tell up to this much more.
_WARM_BONUS = 1.08
_SWEEPS = 4  # of moving each cut to the best place between the others


class Side(enum.Enum):
    OLD = "old"
    NEW = "new"
    UNKNOWN = "unknown"


Answers = Mapping[str, Side]


class Graph:
    """The points after the old end, up to the new one. Answers for any other point are ignored."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Take the parents of each point. They come before their children, so the last point is the new end."""
        self.parents = parents
        self._bit = {point: 1 << index for index, point in enumerate(parents)}
        self._ancestors: dict[str, int] = {}  # as bits, the point's own included
        for point, its_parents in parents.items():
            self._ancestors[point] = self._bit[point] | self._ancestors_of(its_parents)

    def suspects(self, answers: Answers) -> list[str]:
        """Return the points that may be the first on the new side, oldest first."""
        bits = self._suspect_bits(answers)
        return [point for point, bit in self._bit.items() if bit & bits]

    def choose(
        self,
        answers: Answers,
        count: int = 1,
        cheap: Container[str] = (),
        warm: Container[str] = (),
        among: Container[str] | None = None,
    ) -> list[str]:
        """Return up to `count` points to test next, or none when the search is over.

        Any `cheap` ones come first. A `warm` one is preferred where it is nearly as good as the best.
        With `among`, no other point can be tested, and it is those that are halved: the window will be the same.
        """
        suspects = self.suspects(answers)
        if among is not None:
            suspects = [*(point for point in suspects[:-1] if point in among), suspects[-1]]
        weights = _weights(suspects, answers, cheap, warm)
        bits = sum(self._bit[point] for point in suspects)
        # A point's place is the number of suspects that an old answer of it would clear.
        places = {point: (self._ancestors[point] & bits).bit_count() for point in weights}

        def best_beside(others: list[str]) -> str:
            cuts = sorted({0, len(suspects), *(places[other] for other in others)})
            left = [point for point in weights if point not in others]
            return max(left, key=lambda point: weights[point] * _gain(places[point], cuts))

        chosen: list[str] = []
        for _ in range(min(count, len(weights))):
            chosen.append(best_beside(chosen))
        for _ in range(_SWEEPS * (len(chosen) - 1)):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
        return sorted(chosen, key=self._bit.__getitem__)

    def _suspect_bits(self, answers: Answers) -> int:
        """Return the smallest range that ends in a new point and has no other new point in it."""
        known = {point: side for point, side in answers.items() if point in self._bit}
        new_end = next(reversed(self._bit))
        known[new_end] = Side.NEW
        old = [point for point, side in known.items() if side is Side.OLD]
        new = [point for point, side in known.items() if side is Side.NEW]
        all_new = sum(self._bit[point] for point in new)
        earliest = [point for point in new if self._ancestors[point] & all_new == self._bit[point]]
        ranges = [self._range_before(point, old) for point in earliest]
        return min(ranges, key=lambda bits: (bits.bit_count(), bits))

    def _range_before(self, new_point: str, old: Sequence[str]) -> int:
        """Return a new point and those of its ancestors that no old point clears.

        Outcomes come and go, so an old point that follows the new one clears nothing.
        """
        clearing = [point for point in old if not self._ancestors[point] & self._bit[new_point]]
        return self._ancestors[new_point] & ~self._ancestors_of(clearing)

    def _ancestors_of(self, points: Sequence[str]) -> int:
        bits = 0
        for point in points:
            bits |= self._ancestors.get(point, 0)
        return bits


def rounds_left(suspects: int, width: int) -> int:
    """Return how many rounds of `width` tests find one among so many suspects, if every test gives an answer."""
    return next(rounds for rounds in itertools.count() if (width + 1) ** rounds >= suspects)


def _weights(
    suspects: Sequence[str], answers: Answers, cheap: Container[str], warm: Container[str]
) -> dict[str, float]:
    """Return the points that are worth testing, each with how much we prefer it wherever it lies."""
    if free := [point for point in suspects[:-1] if point in cheap and point not in answers]:
        return dict.fromkeys(free, 1.0)
    chances = _chances_of_an_answer(suspects, answers)
    return {point: chance * _WARM_BONUS if point in warm else chance for point, chance in chances.items()}


def _chances_of_an_answer(suspects: Sequence[str], answers: Answers) -> dict[str, float]:
    """Return the chance that each untested point can be tested. Broken commits come in stretches."""
    broken = [index for index, point in enumerate(suspects[:-1]) if point in answers]
    inside_a_stretch = _CHANCE_KEPT ** len(broken)
    chances = {}
    for left, right in itertools.pairwise([-1, *broken, len(suspects) - 1]):
        left_is_broken = left in broken
        right_is_broken = right in broken
        if left_is_broken and right_is_broken and len(broken) >= PATIENCE:
            continue
        for index in range(left + 1, right):
            pull_from_left = right - index if left_is_broken else 0
            pull_from_right = index - left if right_is_broken else 0
            nearness = (pull_from_left + pull_from_right) / (right - left)  # 1 between two broken points
            chances[suspects[index]] = 1 - (1 - inside_a_stretch) * nearness
    return chances


def _gain(place: int, cuts: Sequence[int]) -> float:
    """Return what a cut at `place` tells beyond `cuts`, in bits times suspects."""
    low, high = next(pair for pair in itertools.pairwise(cuts) if place <= pair[1])
    return sum(part * math.log2((high - low) / part) for part in (place - low, high - place) if part)
