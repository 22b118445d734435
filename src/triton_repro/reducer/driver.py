"""Takes any plan through the same steps: go on from saved progress, reduce, check the result, and verify it."""

import time
from collections.abc import Callable

from triton_repro.model.case import Case
from triton_repro.model.errors import OutOfTime
from triton_repro.oracle.job import Job
from triton_repro.reducer.controls import Controls, require_controls_pass
from triton_repro.reducer.plan import Plan, Reduced
from triton_repro.reducer.search import START_SECONDS, Search, SearchOver
from triton_repro.reducer.source import start_controls
from triton_repro.reducer.verifiers import Choice, HangVerifier, Verifier


def reduce(
    job: Job,
    plan: Plan,
    meanwhile: Callable[[Reduced], object] = lambda _: None,
    on_verified: Callable[[Case], object] = lambda _: None,
) -> Reduced:
    """Run the plan until it ends, the budget does, or the user interrupts it.

    `meanwhile` gets the likely result before the long check of a hang, to start other work on it.
    `on_verified` gets it before the controls, which take longer with more releases and seldom change it.
    """
    deadline = job.context.deadline
    search = Search(job, plan.starts, plan.phases, plan.rules)
    verifier = HangVerifier(search, plan) if job.min_hang_seconds else Verifier(search, plan)
    controls = Controls()
    has_ended = True
    verified_chain = None
    seconds_in_rounds = None
    try:
        own_seconds = time.process_time()
        search.resume()
        search.reduce()
        seconds_in_rounds = sum(search.slowest_of_round.values()) + time.process_time() - own_seconds
        if plan.has_controls:
            deadline.end_stage("reduce")
            verifier.start(search.case)  # flakiness seldom changes the result
            search.allow_for_flakiness()
            start_controls(job)  # verifying takes one core
            if verified := _verified_case(search, verifier):
                verified_chain = list(search.chain)
                deadline.end_stage("verify")
                on_verified(verified)
            controls = require_controls_pass(search)
            _verified_case(search, verifier)
    except SearchOver:
        pass
    except (OutOfTime, KeyboardInterrupt) as cause:
        deadline.note_stop(cause)
        has_ended = False
        search.chain = verified_chain or search.chain  # a control may have sent it far back

    def result(choice: Choice, *, complete: bool) -> Reduced:
        fell_back = len(choice.chain) == 1 and search.case != search.cases[0]
        # Of a quick failure that only its start shows, the checks have proved that nothing smaller will do.
        gave_up = fell_back and (job.min_hang_seconds > 0 or not complete)
        return Reduced(
            job=search.job,
            chain=choice.chain,
            failure=choice.failure,
            progress=search.progress,
            complete=complete,
            is_finished=bool(has_ended or verified_chain) and not gave_up,
            control=controls.control,
            rounds=search.rounds,
            other_failures=list(search.oracle.other_failures.values()),
            nearby=controls.nearby,
            has_stopped_early=search.has_stopped_early,
            seconds_in_rounds=seconds_in_rounds,
        )

    verifier.uses_the_guard = has_ended
    choices = verifier.choices()
    latest = next(choices)
    try:
        if job.min_hang_seconds and deadline.has_time(job.min_hang_seconds + START_SECONDS):
            meanwhile(result(Choice(search.cases), complete=has_ended))
        for choice in choices:
            latest = choice
    except (OutOfTime, KeyboardInterrupt) as cause:
        deadline.note_stop(cause)
        return result(latest, complete=False)
    return result(latest, complete=has_ended)


def _verified_case(search: Search, verifier: Verifier) -> Case | None:
    """Return the best case in the form in which it ships, if it fails in a fresh process."""
    # A memory bug may need the heap of a fork. Then every step is checked in a fresh process.
    if not verifier.holds(search.case) and verifier.holds(search.cases[0]):
        search.require(verifier.holds)
    if not verifier.holds(search.case):
        return None
    *_, choice = verifier.choices()
    return choice.chain[-1]
