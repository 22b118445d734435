"""Schedules edits, tests them in parallel, merges the wins, and accepts by one strict ordering.

The search goes in rounds, which the input alone fixes. A round tries edits of one program: up to the first that works,
and then some more that are independent of it. The next round tries all those further wins together. Cores decide only
how many attempts of a round run at once, so a complete run of a steady failure gives one result for any `-j`.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic

from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Answer
from triton_repro.oracle.oracle import Oracle
from triton_repro.reducer.passes import P, Pass, Tier
from triton_repro.reducer.rounds import START, Attempt, Key, Round
from triton_repro.system.tasks import in_parallel


class Reduction(Generic[P]):
    attempts_after_a_win = 8

    def __init__(self, start: P, oracle: Oracle) -> None:
        self.chain = [start]  # every accepted program, to walk back along
        self.oracle = oracle
        # For each type of program, the longest chain of probes of which each had to wait for the one before.
        self.rounds: collections.Counter[type] = collections.Counter()
        self._rejected: dict[Key, P] = {}  # with the program in which that was
        self._gates: list[Callable[[P], object]] = []

    @property
    def best(self) -> P:
        return self.chain[-1]

    def run(self, *tiers: Sequence[Pass[P]] | Tier[P]) -> bool:
        """Goes round the passes of each tier in turn, until none has an untried edit that works. True if any did."""
        plan = [tier if isinstance(tier, Tier) else Tier(tier) for tier in tiers]
        length, place, further = len(self.chain), START, list[Key]()
        while wins := self._round(
            turn := Round(self.best, self._rejected, self.tick),
            turn.attempts(plan, place, further),
            self.attempts_after_a_win,
        ):
            if any(tier.retry for tier in plan[place.tier + 1 : wins[0].then.tier + 1]):
                self._rejected = {key: program for key, program in self._rejected.items() if program is turn.base}
            place = [win.then for win in wins if win.then.tier == wins[0].then.tier][-1]
            further = [key for win in wins[1:] for key in win.edits]
        return len(self.chain) > length

    def leap(self, guess: P, step: Pass[P]) -> bool:
        """Spares the probe of a smaller program that nearly always holds: a win of `step` on it proves it too."""
        rejected, turn = dict(self._rejected), Round(guess, self._rejected, self.tick)
        attempts = itertools.chain(turn.attempts([Tier([step])]), [Attempt(guess, "leap")])
        if guess.size < self.best.size and self._round(turn, attempts, left=0):
            return True
        self._rejected = rejected  # the guess may be to blame for them
        return False

    def forget_rejections(self) -> None:
        """What was rejected in a larger program may work in this one."""
        self._rejected.clear()

    def walk_back(self, holds: Callable[[P], object]) -> None:
        """Returns to a late program for which `holds` is true, and requires it of each program from now on.

        It is taken to be true of the first program.
        """
        del self.chain[max(narrow(self.chain, holds), default=0) + 1 :]
        self._gates.append(holds)
        self.forget_rejections()

    def accept(self, program: P) -> None:
        self.chain.append(program)

    def tick(self) -> None:
        """Called often. It may raise, to end the reduction."""

    def observe(self, pass_name: str, candidate: P, answer: Answer, has_won: bool) -> None:
        """Called with each answer that counts, before a win is accepted. It may raise, to end the reduction."""

    def _round(self, turn: Round[P], attempts: Iterator[Attempt[P]], left: int) -> list[Attempt[P]]:
        """The attempts that worked. The first is accepted, and `left` more are made after it."""
        wins = turn.wins
        rejected: list[Key] = []  # they count from the next round, or the timing of answers would shape this one
        answers = self.oracle.in_order(filter(turn.is_of_use, attempts), lambda each: each.candidate.case, self.tick)
        with contextlib.closing(answers):
            for count, (attempt, answer) in enumerate(answers):
                self.rounds[type(turn.base)] += count == 0
                if not turn.is_of_use(attempt):
                    continue
                learned = attempt.candidate.learn(answer.outcome) if answer.verdict is Verdict.SAME else None
                has_won = learned is not None and all(holds(learned) for holds in self._gates)
                self.observe(attempt.pass_name, attempt.candidate, answer, has_won)
                if learned and has_won:
                    wins.append(attempt)
                    if len(wins) == 1:
                        self.accept(learned)
                elif len(attempt.edits) == 1:
                    rejected += attempt.edits
                if wins and ((left := left - 1) < 0 or turn.is_over()):
                    break
        self._rejected.update(dict.fromkeys(rejected, turn.base))
        return wins


def narrow(chain: Sequence[P], holds: Callable[[P], object], at_once: int = 1) -> Iterator[int]:
    """Yields, after each round of checks, the latest index that is known to hold. The first is taken to.

    The last program is the likeliest to be wanted, so the first round includes it.
    """
    good, bad = 0, len(chain)
    while bad - good > 1:
        count = min(at_once, bad - good - 1)
        span, parts = (bad - 1, count) if bad == len(chain) else (bad - good, count + 1)
        points = [good + span * turn // parts for turn in range(1, count + 1)]
        results = in_parallel(holds, [chain[point] for point in points], count)
        good = max(itertools.compress(points, results), default=good)
        bad = min(point for point in (*points, bad) if point > good)
        yield good
