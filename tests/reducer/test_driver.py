"""Every stage is resumed, verified and walked back alike. Here the stage deletes lines of IR, with no compiler."""

from dataclasses import dataclass, replace

import pytest

from fakes import CRASH, fake_job
from triton_repro.model.case import NO_TARGET, IrCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome
from triton_repro.reducer.driver import Driver, Plan
from triton_repro.reducer.passes import EVERYTHING, Pass
from triton_repro.runners.workspace import Workspace

START = IrCase("abcdefgh", "ttgir", (), (), NO_TARGET)


@dataclass(frozen=True)
class Delete:
    key: str


@dataclass(frozen=True)
class Letters:
    case: IrCase
    extent = "some letters"

    @property
    def size(self):
        return (len(self.case.text),)

    def apply(self, edits):
        return Letters(replace(self.case, text="".join(c for c in self.case.text if Delete(c) not in edits)))

    def learn(self, outcome):
        return self


def delete_letters(driver):
    driver.read(Letters(driver.case), "Reducing")
    driver.run([Pass(lambda letters: map(Delete, letters.case.text), most=1)])


def drive(failure, verifies=lambda text: True, interrupt_at=None):
    """The result, its job, and the texts that were tried."""
    tried = []

    def ends(case):
        tried.append(case.text)
        return Outcome(failure if "h" in case.text else None)

    class Stoppable(Driver):
        def accept(self, program):
            super().accept(program)
            if program.case.text == interrupt_at:
                raise KeyboardInterrupt

    with Workspace(None, None) as workspace:
        job = fake_job(Suspect(START, None), ends, failure, workspace=workspace)
        job.verify = lambda case, *_, **__: failure if verifies(case.text) else None
        return Stoppable(job, Plan([delete_letters]), START).drive(), job, tried


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("failure", [CRASH, Failure(Kind.HANG, "llir")], ids=["crash", "hang"])
def test_a_run_that_was_cut_short_goes_on_from_its_best(failure):
    assert not drive(failure, interrupt_at="bcdefgh")[1].complete
    reduced, job, tried = drive(failure)
    assert (reduced.chain[-1].text, reduced.failure, job.complete) == ("h", failure, True)
    assert max(tried, key=len) == "bcdefgh"


def test_it_walks_back_to_the_last_case_that_a_fresh_process_confirms():
    reduced, _, _ = drive(CRASH, verifies=lambda text: "e" in text)
    assert (reduced.chain[-1].text, reduced.failure) == ("efgh", CRASH)


def test_nothing_is_called_verified_that_was_not():
    assert drive(CRASH, verifies=lambda _: False)[0].failure is None


@pytest.mark.parametrize(("is_extra", "left"), [(False, 300), (True, 301)])
def test_an_extra_case_that_barely_shrinks_is_left_as_it_is(is_extra, left):
    needed = "".join(map(chr, range(256, 556)))
    start = replace(START, text=f"{needed}a")
    with Workspace(None, None) as workspace:
        job = fake_job(Suspect(start, None), lambda case: needed in case.text, workspace=workspace)
        job.verify = lambda *_, **__: CRASH
        reduced = Driver(job, Plan([delete_letters], is_extra=is_extra), start).drive()
    assert (len(reduced.chain[-1].text), job.complete) == (left, True)


def test_small_wins_do_not_take_the_turn_of_a_pass_that_halves_long_ir():
    text = "".join(map(chr, range(256, 556)))
    start = replace(START, text=text)

    def two_passes(driver):
        driver.read(Letters(driver.case), "Reducing")
        halves = Pass(lambda letters: map(Delete, letters.case.text), EVERYTHING)
        driver.run([halves, Pass(lambda letters: map(Delete, letters.case.text[::-1]), most=1)])

    with Workspace(None, None) as workspace:
        job = fake_job(Suspect(start, None), lambda case: text[150] in case.text, workspace=workspace)
        driver = Driver(job, Plan([two_passes]), start)
        driver.reduce()
    assert driver.case.text == text[150] and job.runner.probes < 40
