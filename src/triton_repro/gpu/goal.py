"""A failure that shows only when the kernel runs: a fault, a hang or a wrong result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from triton_repro.gpu.audit import audit_of, has_hints
from triton_repro.gpu.blame import KERNEL, Diagnosis
from triton_repro.gpu.candidates import CandidateTest
from triton_repro.gpu.controls import under
from triton_repro.gpu.diagnose import diagnose, ptx_that_is_right_with, sanitize_control, witness
from triton_repro.gpu.replay import replay
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.sanitizer import sanitize
from triton_repro.gpu.script import with_buffers
from triton_repro.gpu.summary import launch_row, pass_diff
from triton_repro.gpu.tensors import can_embed, real_tensors, sealed
from triton_repro.model.case import Case, KernelCase, SourceLine, kernel_of, launch_of, with_launch
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import INTERPRETER, REPEAT
from triton_repro.oracle.goal import Conclusion, Goal, Stage
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.workspace import Workspace
from triton_repro.system.tasks import Task

_FINAL_AUDIT_SECONDS = 20.0
_PTX = "kernel.ptx"
_TITLES = {Kind.DEVICE: "Device fault", Kind.MISMATCH: "Wrong result", Kind.HANG: "Hang"}
_SEARCH_WORDS = {Kind.MISMATCH: ["wrong", "result"], Kind.HANG: ["kernel", "hang"]}  # the message is our own


class LaunchFailure(Goal):
    kinds = (Kind.DEVICE, Kind.MISMATCH)
    stages = (Stage.REAL_DATA, Stage.SOURCE, Stage.DATA)
    is_quick = is_explained_by_variations = False  # its controls explain it
    needs_stores = True
    verbs = ("launches correctly", "fails in the same way")

    @classmethod
    def owns(cls, failure: Failure) -> bool:
        return failure.stage == STAGE and failure.kind in _TITLES

    @classmethod
    def investigate(
        cls, suspects: Sequence[Suspect], runner: Runner, workspace: Workspace
    ) -> tuple[Finding, Goal] | None:
        if not isinstance(runner, GpuRunner):
            return None
        finding, diagnosis, configs = replay(suspects, runner, workspace)
        return finding, _Replayed(kernel_of(finding.case), finding.failure, diagnosis, configs, runner, workspace)

    def bundle_format(self, case: Case) -> int:
        launch = launch_of(kernel_of(case))
        return 2 if launch.ptxas or (launch.control and launch.control.is_new_in_format_2) else 1

    def on(self, name: str, present: bool) -> str:
        return f"{name} {'fails' if present else self.verbs[0]}"

    def lasts(self, timeout: float) -> float:
        return 2 * timeout if self.failure.kind is Kind.HANG else 0.0

    @property
    def headline(self) -> str:
        return f"{_TITLES[self.failure.kind]} at launch"

    @property
    def search_words(self) -> list[str]:
        return _SEARCH_WORDS.get(self.failure.kind, [])


class _Replayed(LaunchFailure):
    """One that has been replayed and diagnosed here, and so can be reduced."""

    def __init__(
        self,
        case: KernelCase,
        failure: Failure,
        diagnosis: Diagnosis,
        configs: Mapping[int, Verdict],
        runner: GpuRunner,
        workspace: Workspace,
    ) -> None:
        super().__init__(failure)
        self._configs, self._runner, self._workspace = configs, runner, workspace
        self._diagnoses: dict[Case, Diagnosis] = {}  # as the cases that passed `cross_check` give it
        self._begin_with(case, diagnosis)

    def _begin_with(self, case: KernelCase, diagnosis: Diagnosis) -> None:
        runner = self._runner
        other = runner_under(diagnosis.controls[0], runner, self._workspace) if diagnosis.controls else runner
        assert isinstance(other, GpuRunner)
        self._given, self._diagnosis, self._test = case, diagnosis, CandidateTest(case, diagnosis, runner, other)

    @classmethod
    def owns(cls, failure: Failure) -> bool:
        return False

    def starting_case(self, case: Case) -> KernelCase:
        """Each line stands for itself, so that a candidate's flaws can be matched with those of the diagnosis."""
        if (given := kernel_of(case)) != self._given:  # it has been renamed
            self._begin_with(given, diagnose(given, self.failure, self._runner, self._workspace))
        lines = range(1, self._given.source.count("\n") + 2)
        return replace(with_buffers(self._given), origins={line: SourceLine("", line) for line in lines})

    def try_candidate(self, runner: Runner, case: Case, request: Request) -> Outcome:
        return self._test.run(kernel_of(case))

    def accepts(self, case: Case) -> bool:
        return self._test.keeps_the_flaws(kernel_of(case))

    def to_save(self, case: Case) -> Case:
        return sealed(kernel_of(case), include_data=False)

    def from_saved(self, case: Case) -> Case:
        """Real contents are in the files of this run."""
        files = {buffer.name: buffer.details for buffer in real_tensors(self._given).values()}
        buffers = [
            replace(buffer, details=files.get(buffer.name, "")) if buffer.fill == "recorded" else buffer
            for buffer in launch_of(kernel_of(case)).buffers
        ]
        return with_launch(kernel_of(case), buffers=tuple(buffers))

    def cross_check(self, case: Case, thorough: bool) -> bool:
        case, diagnosis = kernel_of(case), self._diagnosis
        checks = [Task(check, case) for check in (self._checks() if thorough else ())]
        if diagnosis.blame != KERNEL and thorough:
            control = launch_of(case).control
            is_compiled = control and control not in (REPEAT, INTERPRETER)
            sanitizing = Task(sanitize_control, case, control, self._runner, self._workspace) if is_compiled else None
            # The small case can be audited in full, which may settle what the large one left open.
            with self._runner.results_file() as results:
                compared = results if control else None
                audit = audit_of(case, self.failure, self._runner, _FINAL_AUDIT_SECONDS, (), compared)
                witnessed = witness(case, audit, results, self._runner)
            if sanitizing:
                self._diagnoses[case] = diagnosis = replace(diagnosis, sanitized_control=sanitizing.result())
            if audit.flaws and not diagnosis.audit.flaws:
                self._diagnoses[case] = replace(diagnosis, audit=audit)
                return case == self.starting_case(self._given)
            if audit.is_complete and not audit.flaws:
                witnessed = diagnosis.witnessed if witnessed is None else witnessed
                self._diagnoses[case] = replace(diagnosis, audit=audit, has_hints=has_hints(case), witnessed=witnessed)
        return all(check.result() for check in checks)

    def conclude(self, chain: Sequence[Case], finding: Finding, workspace: Workspace, complete: bool) -> Conclusion:
        """The original is the user's kernel, with the data that it had when the reduction of its code began."""
        kernels, include = [with_buffers(kernel_of(case)) for case in chain], workspace.settings.include_data
        original = [case for case in kernels if case.source == kernels[0].source][-1]
        best, original = (sealed(case, include and can_embed(case)) for case in (kernels[-1], original))
        diagnosis = self._diagnoses.get(chain[-1], self._diagnosis)
        assembler = diagnosis.assembler if diagnosis.stage else None
        ptx = assembler and ptx_that_is_right_with(assembler, kernels[-1], self._runner)
        files = {_PTX: ptx} if ptx else {}
        self._diagnosis = diagnosis = diagnosis if files else replace(diagnosis, assembler=None)
        control = str(diagnosis.controls[0]) if diagnosis.controls and diagnosis.blame != KERNEL else None
        row = launch_row(best, diagnosis, finding.suspect, complete, include)
        if files:
            row.summary = [*row.summary, f"This report is for NVIDIA; the bundle has that PTX as `{_PTX}`."]
        if diagnosis.guilty_pass:
            row.pass_diff = pass_diff(diagnosis.guilty_pass, self._runner.trace(kernels[-1]))
        return Conclusion(self._traced(best), self._traced(original), control, row, self._configs, files)

    @property
    def advice(self) -> str | None:
        if self._diagnosis.assembler:
            return f"use {self._diagnosis.assembler}, or send the bundle to NVIDIA."
        return "mend the kernel; this does not look like a compiler bug." if self._diagnosis.blame == KERNEL else None

    def _checks(self) -> Iterator[Callable[[KernelCase], bool]]:
        diagnosis, runner = self._diagnosis, self._runner

        def faults_at_the_same_access(case: KernelCase) -> bool:
            found = sanitize(case, runner.toolchain)
            return found is None or getattr(case.origins.get(found.line or 0), "line", None) == diagnosis.line

        def is_clean_under_control(case: KernelCase) -> bool:
            found = sanitize_control(case, diagnosis.controls[0], runner, self._workspace)
            return found is None or found.error is None

        def a_second_control_agrees(case: KernelCase) -> bool:
            """Or the difference may be rounding that an edit has blown up."""
            return any(runner.run(under(control, case)).passed for control in diagnosis.controls[1:])

        if diagnosis.blame == KERNEL:
            if diagnosis.sanitized and diagnosis.sanitized.line:
                yield faults_at_the_same_access
            return
        if diagnosis.sanitized_control and not diagnosis.sanitized_control.error:
            yield is_clean_under_control
        if self.failure.kind is Kind.MISMATCH and len(diagnosis.controls) > 1 and not diagnosis.witnessed:
            yield a_second_control_agrees

    def _traced(self, case: KernelCase) -> KernelCase:
        """With the places in the user's files."""
        places = {line: self._given.origins.get(place.line) for line, place in case.origins.items()}
        return replace(case, origins={line: place for line, place in places.items() if place})
