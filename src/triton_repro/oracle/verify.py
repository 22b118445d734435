"""Checks that a case's script fails as its reader will run it."""

import contextlib

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REPORT
from triton_repro.runners.runner import Runner
from triton_repro.system.tasks import Task, retry


def verify(job: Job, case: Case, seconds: float = 0.0, *, ships: bool = True) -> Failure | None:
    """Return the failure as a fresh process shows it, or None if that is not the original's.

    A watched run shows that it is the same failure. It gets `seconds`, or else twice the timeout.
    A run in plain Python shows that a script that `ships` fails with nothing of ours.
    """
    script = job.script(case)
    plain_run = Task(_fails_in_plain_python, job, case, script) if ships and not job.min_hang_seconds else None
    try:
        failure = _watched_failure(job, case, script, seconds or 2 * job.finding.timeout)
        if failure and plain_run and not plain_run.result():
            return None
        return failure
    finally:
        if plain_run:
            plain_run.cancel()


def _watched_failure(job: Job, case: Case, script: str, seconds: float) -> Failure | None:
    with _fresh_runner(job) as fresh:
        answer = Oracle(fresh, job.goal, REPORT.using(tries=job.tries, wait=seconds, script=script)).answer(case)
        return fresh.with_symbols(answer.outcome).failure if answer.verdict is Verdict.SAME else None


def _fresh_runner(job: Job) -> contextlib.AbstractContextManager[Runner]:
    """Share one runner among the checks of a steady, quick failure. Any other gets new processes each time."""
    if job.kind.is_quick and job.finding.rate == 1:
        return contextlib.nullcontext(job.context.runners.fresh(job.runner))
    return job.runner.anew()


def _fails_in_plain_python(job: Job, case: Case, script: str) -> bool:
    seconds = 120 + 10 * job.finding.timeout  # the clock on the wall allows for a busy machine
    run = retry(lambda: job.runner.run_plainly(script, seconds), lambda run: run is None or run.returncode, job.tries)
    return bool(run and run.returncode and job.goal.script_check(case).shows_in(run))
