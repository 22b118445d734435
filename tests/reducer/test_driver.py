"""Every plan is resumed, verified and walked back alike. Here the phase deletes lines of IR, with no compiler."""

import logging
from dataclasses import dataclass, replace

import pytest

from support.fakes import CRASH, fake_job
from triton_repro.commands.context import open_context
from triton_repro.model.case import NO_TARGET, IrCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome
from triton_repro.reducer import verifiers
from triton_repro.reducer.driver import reduce
from triton_repro.reducer.passes import EVERYTHING, Pass
from triton_repro.reducer.plan import Plan
from triton_repro.reducer.search import Rules, Search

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


def delete_letters(search):
    search.read(Letters(search.case), "Reducing")
    search.run([Pass(lambda letters: map(Delete, letters.case.text), most=1)])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path))


@pytest.fixture
def drive(monkeypatch):
    def drive(failure, verifies=lambda text: True, interrupt_at=None, start=START, needed="h", **rules):
        """The result, and the texts that were tried."""
        tried = []

        def ends(case):
            tried.append(case.text)
            return Outcome(failure if needed in case.text else None)

        def accepts(case):
            if case.text == interrupt_at:
                raise KeyboardInterrupt
            return True

        monkeypatch.setattr(verifiers, "verify", lambda _, case, *__, **___: failure if verifies(case.text) else None)
        with open_context() as context:
            job = fake_job(Suspect(start, None), ends, failure, context=context)
            return reduce(job, Plan([start], [delete_letters], Rules(job.goal, accepts, **rules))), tried

    return drive


@pytest.mark.parametrize("failure", [CRASH, Failure(Kind.HANG, "llir")], ids=["crash", "hang"])
def test_a_run_that_was_cut_short_goes_on_from_its_best(drive, failure):
    assert not drive(failure, interrupt_at="cdefgh")[0].complete
    reduced, tried = drive(failure)
    assert (reduced.best.text, reduced.failure, reduced.complete) == ("h", failure, True)
    assert max(tried, key=len) == "bcdefgh"


def test_it_walks_back_to_the_last_case_that_a_fresh_process_confirms(drive):
    reduced, _ = drive(CRASH, verifies=lambda text: "e" in text)
    assert (reduced.best.text, reduced.failure) == ("efgh", CRASH)


def test_nothing_is_called_verified_that_was_not(drive):
    assert drive(CRASH, verifies=lambda _: False)[0].failure is None


def test_ctrl_c_during_a_walk_back_does_not_pass_the_start_off_as_reduced(drive):
    def verifies(text):
        if text != "h":
            raise KeyboardInterrupt
        return False

    reduced, _ = drive(CRASH, verifies=verifies)
    assert (reduced.best, reduced.is_finished) == (START, False)


@pytest.mark.parametrize(("is_extra", "left"), [(False, 300), (True, 301)])
def test_an_extra_case_that_barely_shrinks_is_left_as_it_is(drive, is_extra, left):
    needed = "".join(map(chr, range(256, 556)))
    reduced, _ = drive(CRASH, start=replace(START, text=f"{needed}a"), needed=needed, is_extra=is_extra)
    assert (len(reduced.best.text), reduced.complete) == (left, True)


def test_the_debug_log_says_why_a_candidate_lost(drive, caplog):
    with caplog.at_level(logging.DEBUG, "triton_repro"):
        drive(CRASH)
    fates = [line.rpartition("some letters: ")[2] for line in caplog.messages if " proposes " in line]
    assert set(fates) == {"it wins", "it loses: the problem is gone"}


def test_small_wins_do_not_take_the_turn_of_a_pass_that_halves_long_ir():
    text = "".join(map(chr, range(256, 556)))
    start = replace(START, text=text)

    def two_passes(search):
        search.read(Letters(search.case), "Reducing")
        halves = Pass(lambda letters: map(Delete, letters.case.text), EVERYTHING)
        search.run([halves, Pass(lambda letters: map(Delete, letters.case.text[::-1]), most=1)])

    with open_context() as context:
        job = fake_job(Suspect(start, None), lambda case: text[150] in case.text, context=context)
        search = Search(job, [start], [two_passes], Rules(job.goal))
        search.reduce()
    assert search.case.text == text[150] and job.runner.probes < 40
