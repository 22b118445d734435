"""Reduces a kernel's source, to a case that is legal and that fails in a fresh process."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

from triton_repro.bundle.saved import progress_of
from triton_repro.case import KernelCase
from triton_repro.explain.control import Control, nearby_control, neighbouring_releases
from triton_repro.failure import Failure, Kind, Verdict
from triton_repro.oracle.oracle import Oracle
from triton_repro.reducer.engine import OutOfTime, Reduction
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.limits import admit
from triton_repro.reducer.python.schedule import reduce_kernel
from triton_repro.shrink.context import Context
from triton_repro.shrink.verify import verify

# Every win of a hang costs the whole wait, so the search waits less, and only its result is held to the timeout.
_HANG_SEARCH_SHARE = 1 / 15
_HANG_SEARCH_LEAST = 3.0


@dataclass(frozen=True)
class ReducedSource:
    case: KernelCase
    failure: Failure | None  # as a fresh process showed it; None if it was not verified
    control: str | None


def reduce_source(original: KernelCase, context: Context) -> ReducedSource:
    admit(original.source)
    return _SourceStep(original, context).run()


class _SourceStep:
    def __init__(self, original: KernelCase, context: Context) -> None:
        self._original, self._context = original, context
        finding = self._finding = context.finding
        self._is_hang = finding.failure.kind is Kind.HANG
        wait = min(finding.timeout, max(_HANG_SEARCH_LEAST, finding.timeout * _HANG_SEARCH_SHARE))
        self._oracle = Oracle(
            context.prober, finding.failure, timeout=wait if self._is_hang else None, tries=context.tries
        )
        self._saved = progress_of(original, finding.triton.version, finding.failure.signature)
        context.progress.append(self._saved)
        start = self._last_saved = Kernel.of(original)
        self._reduction = Reduction(start, self._oracle, deadline=context.deadline, on_progress=self._report)
        self._verified = functools.cache(self._verify)
        self._control: str | None = None

    def run(self) -> ReducedSource:
        context, reduction = self._context, self._reduction
        try:
            if context.must_stop:
                raise OutOfTime
            self._start()
            self._reduce()
            self._allow_for_flakiness()
            with contextlib.ExitStack() as stack:  # a control may need servers of another release
                self._keep_legal(stack)
                self._keep_verified()
        except (OutOfTime, KeyboardInterrupt) as cause:
            context.cut_short(cause)
            if self._is_hang:  # verifying one takes minutes
                return ReducedSource(reduction.best.case, None, None)
            if not self._verified(reduction.best):
                reduction.walk_back(lambda kernel: bool(self._verified(kernel)))
        finally:
            context.side_finds.update(self._oracle.side_finds.items())
        return ReducedSource(reduction.best.case, self._verified(reduction.best), self._control)

    def _start(self) -> None:
        """Learns the original's types, and goes on from where a run that was killed had got to."""
        chain, saved = self._reduction.chain, self._saved.load()
        chain[0] = self._last_saved = chain[0].learn(self._oracle.ask(self._original).answer().outcome) or chain[0]
        if isinstance(saved, KernelCase):
            answer = self._oracle.ask(saved).answer()
            if answer.verdict is Verdict.SAME and (resumed := Kernel.of(saved).learn(answer.outcome)):
                chain.append(resumed)
                self._context.listener.say(f"Going on from an earlier run, at {resumed.tokens:,} tokens.")

    def _reduce(self) -> None:
        reduce_kernel(self._reduction, self._finding.failure)

    def _allow_for_flakiness(self) -> None:
        if self._context.turns_out_flaky(self._reduction.best.case):
            self._finding = self._context.finding
            self._oracle.start_over(self._context.tries)
            self._reduction.forget_rejections()
            self._reduce()

    def _keep_legal(self, stack: contextlib.ExitStack) -> None:
        context, reduction = self._context, self._reduction
        context.listener.working("Checking that the kernel is still legal")
        releases = neighbouring_releases(self._finding, context.prober, stack)
        control = nearby_control(self._original, self._finding, context.prober)
        if control and not control.passes(reduction.best.case):
            self._hold_to(control)
        for release in releases:
            # The original is slow to compile, so it is asked only where its answer would change something.
            outcome = release.outcome(reduction.best.case)
            drifted = outcome.failure and outcome.failure.signature != self._finding.failure.signature
            if (drifted or (outcome.passed and not control)) and release.passes(self._original):
                control = control or release
                if drifted:
                    self._hold_to(release)
        self._control = control.description if control else None

    def _hold_to(self, control: Control) -> None:
        self._reduction.walk_back(lambda kernel: control.passes(kernel.case))
        self._reduction.forget_rejections()
        self._reduce()

    def _keep_verified(self) -> None:
        if not self._verified(self._reduction.best):
            self._reduction.walk_back(lambda kernel: bool(self._verified(kernel)))
            if not self._is_hang and self._verified(self._reduction.best):
                self._reduce()

    def _verify(self, kernel: Kernel) -> Failure | None:
        patience = f"a hang must last {2 * self._finding.timeout:g} s" if self._is_hang else ""
        self._context.listener.working("Verifying repro.py in a fresh process", patience)
        return verify(kernel.case, self._finding, self._context.prober, self._context.tries)

    def _report(self, best: Kernel) -> None:
        if best is not self._last_saved:
            self._last_saved = best
            self._saved.save(best.case)
        context = self._context
        detail = f"{best.tokens:,} tokens, {context.prober.probes:,} probes, {context.seconds:.0f} s"
        context.listener.working("Reducing the kernel", detail)
