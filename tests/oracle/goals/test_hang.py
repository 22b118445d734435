"""Where a hang is said to be, and how long its search waits. No compiler runs."""

from support import kernel_case
from support.fakes import FakeRunner, fake_job
from triton_repro.model.failure import Failure, Kind, PassTiming
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.oracle.goals.hang import StillSlow, is_slow_in_many_passes
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.runner import Report, Request, StopPoint

CASE = kernel_case("def k(): pass")
HANG = Failure(Kind.HANG, "ttgir", slowest=PassTiming("ttgir", "add_pipeline", share=0.9))


def waits(reaches_the_pass_after):
    laps = [PassTiming("ttir"), PassTiming("ttgir", "add_pipeline", began=reaches_the_pass_after)]
    goal, runner = StillSlow(HANG), FakeRunner(lambda _: Outcome(HANG, facts=Facts(timed_out=True, laps=laps)))
    for _ in range(2):
        goal.observe(runner, CASE, Request(4))
    assert {request.stop_after for request in runner.requests} == {StopPoint("ttgir", "add_pipeline", 0)}
    return [request.timeout for request in runner.requests]


def test_the_wait_shrinks_only_for_kernels_that_get_to_the_slow_pass_quickly():
    assert (waits(0.1), waits(0.9)) == ([4, 0.5], [4, 4])


def test_a_hang_is_where_most_time_went_and_not_where_it_was_stopped():
    laps = [PassTiming("ttir"), PassTiming("ttgir", "add_pipeline", began=1), PassTiming("llir", began=7)]
    failure = diagnose(Report(stopped="timeout", waited=10, facts=Facts(stage="llir", laps=laps))).failure
    assert (failure.kind, failure.stage, failure.slowest.share) == (Kind.HANG, "ttgir", 0.6)
    assert is_slow_in_many_passes(failure) and not is_slow_in_many_passes(HANG)


def test_a_reduced_script_is_not_said_to_hang_where_the_original_did():
    script = fake_job(Suspect(CASE, None), failure=HANG).script(CASE)
    assert "\nHang in the compiler\n" in script and "ttgir" not in script
