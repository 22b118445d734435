"""The search logic, on lists of numbers."""

import random
import time
from dataclasses import dataclass

import pytest

from support.fakes import ANOTHER_CRASH, CRASH, oracle_of
from triton_repro.model.errors import OutOfTime
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.engine import Reduction, narrow
from triton_repro.reducer.passes import EVERYTHING, Pass, Tier


@dataclass(frozen=True)
class Delete:
    key: int


@dataclass(frozen=True)
class Numbers:
    """It is its own case."""

    numbers: tuple
    target = options = environment = None

    @property
    def case(self):
        return self

    @property
    def size(self):
        return (len(self.numbers),)

    def apply(self, edits):
        gone = {edit.key for edit in edits}
        return Numbers(tuple(number for number in self.numbers if number not in gone))

    def learn(self, outcome):
        return self


PASSES = [Pass(lambda numbers: map(Delete, numbers.numbers), EVERYTHING)]


def failing_if(fails, jobs=1, otherwise=False):
    def ends(case):
        time.sleep(random.random() / 5000)  # so that answers come out of order
        return Outcome(CRASH) if fails(set(case.numbers)) else otherwise

    return oracle_of(ends, jobs)


def reduced(count, oracle, kind=Reduction):
    reduction = kind(Numbers(tuple(range(count))), oracle)
    reduction.run(PASSES)
    return reduction


@pytest.mark.parametrize("otherwise", [Outcome(), Outcome(ANOTHER_CRASH), Outcome(unknown="no memory")])
def test_only_the_same_failure_is_accepted(otherwise):
    assert reduced(50, failing_if({3, 40}.issubset, otherwise=otherwise)).best.numbers == (3, 40)


def test_wins_are_merged():
    oracle = failing_if({700}.issubset)
    assert reduced(1000, oracle).best.numbers == (700,)
    assert oracle.runner.probes < 60


@pytest.mark.parametrize("seed", range(20))
def test_every_number_of_jobs_takes_the_same_steps(seed):
    luck = random.Random(seed)
    causes = [set(luck.sample(range(60), 4)) for _ in range(5)]
    chains = [reduced(60, failing_if(lambda left: any(c <= left for c in causes), jobs)).chain for jobs in (1, 2, 16)]
    assert chains[0] == chains[1] == chains[2]
    assert set(chains[0][-1].numbers) in causes


def one_more_each(numbers, propose):
    edits = list(propose(numbers))
    return (numbers.apply(edits[:count]) for count in range(1, len(edits) + 1))


@pytest.mark.parametrize("seed", range(5))
def test_leaps_and_merges_take_the_same_steps_and_rounds_for_any_number_of_jobs(seed):
    cause, runs = set(random.Random(seed).sample(range(60), 3)), []
    for jobs in (1, 2, 16):
        reduction = Reduction(Numbers(tuple(range(60))), failing_if(cause.issubset, jobs))
        step = Pass(PASSES[0].propose, 16, merge=one_more_each)
        assert reduction.try_from_untested(Numbers(tuple(range(50))), step) == (max(cause) < 50)
        reduction.run([step])
        runs.append((reduction.chain, reduction.rounds))
    assert runs[0] == runs[1] == runs[2]
    assert set(reduction.best.numbers) == cause


def test_edits_that_work_side_by_side_are_tried_together():
    reduction = Reduction(Numbers(tuple(range(10))), failing_if({9}.issubset))
    reduction.run([Pass(PASSES[0].propose, most=1)])
    assert [each.numbers for each in reduction.chain[1:]] == [(1, 2, 3, 4, 5, 6, 7, 8, 9), (9,)]
    assert reduction.rounds[Numbers] == 3  # the last finds that 9 must stay


def test_wins_that_exclude_each_other_are_split():
    reduction = Reduction(Numbers(tuple(range(6))), failing_if(lambda left: len(left) >= 3))
    reduction.run([Pass(PASSES[0].propose, most=1)])
    assert [each.numbers for each in reduction.chain[1:]] == [(1, 2, 3, 4, 5), (3, 4, 5)]


def test_only_a_tier_that_retries_takes_up_a_rejected_edit():
    def left_by(last):
        reduction = Reduction(
            Numbers((1, 2, 3, 4)), failing_if(lambda left: 4 in left and (1 in left or 3 not in left))
        )
        reduction.run(singly := [Pass(PASSES[0].propose, most=1)], Tier(singly, retry=last))
        return reduction.best.numbers

    assert (left_by(False), left_by(True)) == ((1, 4), (4,))


@pytest.mark.parametrize("seed", range(20))
def test_tiers_of_passes_take_the_same_steps_and_rounds_for_any_number_of_jobs(seed):
    def every(step):
        return lambda numbers: map(Delete, numbers.numbers[::step])

    luck, runs = random.Random(seed), []
    causes = [set(luck.sample(range(40), 5)) for _ in range(6)]
    first = [Pass(every(5), most=1), Pass(every(3), EVERYTHING), Pass(every(2), 4, merge=one_more_each)]
    second = [Pass(every(1)), *first]
    for jobs in (1, 2, 16):
        reduction = Reduction(Numbers(tuple(range(40))), failing_if(lambda left: any(c <= left for c in causes), jobs))
        reduction.run(first, second, Tier(second, retry=True))
        runs.append((reduction.chain, reduction.rounds))
    assert runs[0] == runs[1] == runs[2]
    assert set(reduction.best.numbers) in causes


def test_a_win_on_a_guess_proves_both_in_one_round():
    reduction = Reduction(Numbers((1, 2, 3)), oracle := failing_if({2}.issubset))
    assert reduction.try_from_untested(Numbers((1, 2)), Pass(PASSES[0].propose))
    assert (reduction.best.numbers, oracle.runner.probes, reduction.rounds[Numbers]) == ((2,), 1, 1)


def test_walking_back_keeps_a_condition_from_then_on():
    reduction = reduced(40, failing_if({5}.issubset))
    reduction.walk_back(lambda numbers: 30 in numbers.numbers)
    reduction.run(PASSES)
    assert reduction.best.numbers == (5, 30)


def test_a_deadline_stops_the_search():
    class Late(Reduction):
        def tick(self):
            raise OutOfTime

    with pytest.raises(OutOfTime):
        reduced(10, failing_if({5}.issubset), Late)


@pytest.mark.parametrize("at_once", [1, 2, 3, 8])
def test_walking_back_finds_the_last_program_that_holds(at_once):
    for length in range(1, 20):
        for last in range(length):
            assert max(narrow(range(length), lambda index, last=last: index <= last, at_once), default=0) == last
