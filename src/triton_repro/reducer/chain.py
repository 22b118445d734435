"""Finds how far a reduction may be trusted, by a check that is too slow for every candidate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from triton_repro.system.threads import as_finished

P = TypeVar("P")


def narrow(chain: Sequence[P], holds: Callable[[P], object], at_once: int = 1) -> Iterator[int]:
    """Yields, after each round of checks, the latest index that is known to hold. The first is taken to.

    The last program is the likeliest to be wanted, so the first round includes it.
    """
    good, bad = 0, len(chain)
    while bad - good > 1:
        count = min(at_once, bad - good - 1)
        span, parts = (bad - 1, count) if bad == len(chain) else (bad - good, count + 1)
        points = [good + span * turn // parts for turn in range(1, count + 1)]
        results = as_finished(holds, [chain[point] for point in points], count)
        good = max((points[index] for index, held in results if held), default=good)
        bad = min(point for point in (*points, bad) if point > good)
        yield good


def last_that_holds(chain: Sequence[P], holds: Callable[[P], object], at_once: int = 1) -> int:
    return max(narrow(chain, holds, at_once), default=0)
