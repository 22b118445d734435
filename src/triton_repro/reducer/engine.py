"""Schedules edits, tests them in parallel, merges the wins, and accepts by one strict ordering.

The search goes in rounds, which the input alone fixes. A round tries edits of one program: up to the first that works,
and then some more that are independent of it. The next round tries all those further wins together. Cores decide only
how many attempts of a round run at once, so a complete run of a steady failure gives one result for any `-j`.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Generic, TypeVar

from triton_repro.model.failure import Verdict
from triton_repro.model.outcome import Answer
from triton_repro.oracle.oracle import Oracle
from triton_repro.reducer.passes import P, Pass, Tier
from triton_repro.reducer.rounds import START, Attempt, Key, Round
from triton_repro.system.tasks import in_parallel

T = TypeVar("T")


class Reduction(Generic[P]):
    """The search for a smaller program that the oracle still calls the same. Subclasses may override the hooks."""

    attempts_after_a_win = 8  # how many more a round makes, to find edits that can be merged with its first win

    def __init__(self, start: P, oracle: Oracle) -> None:
        self.chain = [start]  # every accepted program, to walk back along
        self.oracle = oracle
        # For each type of program, the longest chain of probes of which each had to wait for the one before.
        self.rounds: collections.Counter[type] = collections.Counter()
        self._rejected: dict[Key, P] = {}  # each rejected edit, and the program in which it was tried
        self._gates: list[Callable[[P], object]] = []  # what a program must also pass to be accepted

    @property
    def best(self) -> P:
        return self.chain[-1]

    def run(self, *tiers: Sequence[Pass[P]] | Tier[P]) -> bool:
        """Go round the passes of each tier in turn, until none has an untried edit that works. Say whether any did."""
        plan = [tier if isinstance(tier, Tier) else Tier(tier) for tier in tiers]
        length = len(self.chain)
        cursor = START
        further_wins: list[Key] = []
        while True:
            base = self.best
            this_round = Round(base, self._rejected, self.tick)
            wins = self._play(this_round, this_round.attempts(plan, cursor, further_wins), self.attempts_after_a_win)
            if not wins:
                return len(self.chain) > length
            tier = wins[0].resume_at.tier
            if any(entered.retry for entered in plan[cursor.tier + 1 : tier + 1]):
                self._forget_rejections_before(base)
            cursor = next(win.resume_at for win in reversed(wins) if win.resume_at.tier == tier)
            further_wins = [key for win in wins[1:] for key in win.edits]

    def try_from_untested(self, guess: P, step: Pass[P]) -> bool:
        """Try the edits of `step` on `guess` before testing `guess` itself. Say whether any of them was accepted.

        `guess` is a smaller program that nearly always shows the problem, so this usually saves one compile.
        """
        if guess.size >= self.best.size:
            return False
        rejected_before = dict(self._rejected)
        this_round = Round(guess, self._rejected, self.tick)
        attempts = itertools.chain(this_round.attempts([Tier([step])]), [Attempt(guess, "untested_guess")])
        if self._play(this_round, attempts, attempts_after_a_win=0):
            return True
        self._rejected = rejected_before  # the guess may be to blame for the new ones
        return False

    def forget_rejections(self) -> None:
        """Allow every rejected edit again, since what failed in a larger program may work in this one."""
        self._rejected.clear()

    def walk_back(self, holds: Callable[[P], object]) -> None:
        """Go back to a late program for which `holds` is true, and require it of each program from now on.

        It is taken to be true of the first program.
        """
        last_good = max(narrow(self.chain, holds), default=0)
        del self.chain[last_good + 1 :]
        self._gates.append(holds)
        self.forget_rejections()

    def accept(self, program: P) -> None:
        """Make `program` the best so far."""
        self.chain.append(program)

    def tick(self) -> None:
        """Do nothing. This hook is called often, and may raise to end the reduction."""

    def observe(self, pass_name: str, candidate: P, answer: Answer, *, has_won: bool) -> None:
        """Do nothing. This hook gets each answer that counts, before a win is accepted, and may raise."""

    def _forget_rejections_before(self, program: P) -> None:
        self._rejected = {key: tried_in for key, tried_in in self._rejected.items() if tried_in is program}

    def _play(
        self, this_round: Round[P], attempts: Iterator[Attempt[P]], attempts_after_a_win: int
    ) -> list[Attempt[P]]:
        """Test the attempts of one round, accept the first that works, and return all that work."""
        wins = this_round.wins
        rejected: list[Key] = []  # they count from the next round, or the timing of answers would shape this one
        left = attempts_after_a_win
        with contextlib.closing(self._useful_answers(this_round, attempts)) as answers:
            for attempt, answer in answers:
                if winner := self._judge(attempt, answer):
                    wins.append(attempt)
                    if len(wins) == 1:
                        self.accept(winner)
                elif len(attempt.edits) == 1:  # a batch that fails says nothing of each of its edits
                    rejected += attempt.edits
                if wins:
                    if left <= 0 or this_round.ends_at_first_win():
                        break
                    left -= 1
        self._rejected.update(dict.fromkeys(rejected, this_round.base))
        return wins

    def _useful_answers(
        self, this_round: Round[P], attempts: Iterator[Attempt[P]]
    ) -> Generator[tuple[Attempt[P], Answer], None, None]:
        """Yield the answers in order, without those of attempts that a win has made useless since they started."""
        useful = filter(this_round.is_useful, attempts)
        answers = self.oracle.in_order(useful, lambda attempt: attempt.candidate.case, self.tick)
        with contextlib.closing(answers):
            for count, (attempt, answer) in enumerate(answers):
                if count == 0:
                    self.rounds[type(this_round.base)] += 1
                if this_round.is_useful(attempt):
                    yield attempt, answer

    def _judge(self, attempt: Attempt[P], answer: Answer) -> P | None:
        """Return the candidate with what its probe saw if it has won, and None if not."""
        learned = attempt.candidate.learn(answer.outcome) if answer.verdict is Verdict.SAME else None
        has_won = learned is not None and all(holds(learned) for holds in self._gates)
        self.observe(attempt.pass_name, attempt.candidate, answer, has_won=has_won)
        return learned if has_won else None


def narrow(chain: Sequence[T], holds: Callable[[T], object], at_once: int = 1) -> Iterator[int]:
    """Search for the last program of which `holds` is true, with `at_once` checks at a time.

    After each round of checks, yield the latest index that is known to hold. Index 0 is taken to hold. The last
    program is the likeliest answer, so the first round includes it.
    """
    good = 0
    bad = len(chain)
    while bad - good > 1:
        count = min(at_once, bad - good - 1)
        if bad == len(chain):
            points = [(bad - 1) * part // count for part in range(1, count + 1)]
        else:
            points = [good + (bad - good) * part // (count + 1) for part in range(1, count + 1)]
        results = in_parallel(holds, [chain[point] for point in points], count)
        good = max(itertools.compress(points, results), default=good)
        bad = min(point for point in (*points, bad) if point > good)
        yield good
