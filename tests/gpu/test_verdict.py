"""The way from a failed check to its verdict. The program and the replays are made up."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import msgspec
import pytest

from support import kernel_case
from support.gpu import FAILED, watched
from triton_repro.gpu import verdict
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.compare import WRONG_RESULT, Checked
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind
from triton_repro.gpu.program_controls import NO_OPTIMISERS, NO_TF32
from triton_repro.gpu.recorded import FailedCheck, Recording
from triton_repro.gpu.replay import Diagnosed
from triton_repro.gpu.reruns import RECORDING, Reruns
from triton_repro.gpu.watch import Ending
from triton_repro.model.case import SourceLine, with_launch
from triton_repro.model.errors import Inconclusive
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Launch, RecordedLaunch
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.settings import Listener
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation

WHOLE = Audit(programs=4, of=4, steady=True)
ROUNDS = replace(WHOLE, steady=False)
RACE = replace(WHOLE, flaws=(Flaw(FlawKind.RACE, 8, "this access races", sure=True),))
FALSE_HINT = replace(WHOLE, flaws=(Flaw(FlawKind.HINT, 7, "`multiple_of` is false", sure=True),))
PTXAS = Variation(Place.ENVIRONMENT, "DISABLE_PTXAS_OPT", "1")


def launch(name, audit=WHOLE, leads=(), **sighting):
    """A launch that agrees with the interpreter. It stores to `out` at line 17, and to `debug` at line 18."""
    source = f"@triton.jit\ndef {name}(x, out, debug):\n    tl.store(out, tl.load(x))\n    tl.store(debug, 1)\n"
    case = kernel_case(source, x="Pointer('float32')", out="Pointer('float32')", debug="Pointer('int32')")
    origins = {line: SourceLine("/project/model.py", line + 10) for line in range(1, 9)}
    case = replace(case, launch=Launch((4,), ()), origins=origins)
    suspect = Suspect(case, name, sighting=RecordedLaunch(Kind.MISMATCH, 1, (), {}, **sighting))
    found = [Lead(kind, 16, name, "/project/model.py", tensor="out", name="float16") for kind in leads]
    return Checked(suspect, audit, found, Verdict.OK, by_the_interpreter=True)


def wrong(name, control=PTXAS, **more):
    return replace(launch(name, **more), verdict=Verdict.SAME, control=control, by_the_interpreter=False)


def with_a_tolerance(each):
    return replace(each, suspect=replace(each.suspect, case=with_launch(each.case, tolerance=1e-4)))


def unchecked(name, **more):
    return replace(launch(name, **more), verdict=Verdict.UNKNOWN, by_the_interpreter=False)


@dataclass
class Program:
    launches: list  # the earliest first
    passes: object = lambda plan: False
    changed: list = field(default_factory=list)  # what a run that compares finds
    compared: tuple = ()
    reads: tuple = ("out",)  # the parameters whose values reach the check
    fails_without_hints: bool = False
    not_recorded: dict = field(default_factory=dict)
    plans: list = field(default_factory=list)

    def run(self, plan):
        self.plans.append(plan)
        if self.passes(plan):
            return watched(0)
        is_spoiled = any(name in self.reads for names in plan.spoil.values() for name in names)
        return watched(1, msgspec.structs.replace(FAILED, compared=self.compared, digest=str(is_spoiled)))


@pytest.fixture
def judge(monkeypatch):
    """Return a function that gives the Culprit of a Program, or else the error with the verdict."""

    def run(program):
        def find(suspect):
            return next(each for each in (*program.changed, *program.launches) if each.sighting is suspect.sighting)

        def with_a_control(each, _):
            return each.control and replace(each.suspect, case=with_launch(each.case, control=each.control))

        def diagnose(suspect, *_):
            each = find(suspect)
            if program.fails_without_hints:
                diagnosis = Diagnosis(WRONG_RESULT, WHOLE, [each.control])
                return Diagnosed(suspect, suspect.case, diagnosis, harmless_hint=each.audit.flaws[0])
            return Diagnosed(suspect, suspect.case, Diagnosis(WRONG_RESULT, each.audit, [each.control]))

        monkeypatch.setattr(verdict, "check_all", lambda suspects, *_, **__: list(map(find, suspects)))
        monkeypatch.setattr(verdict, "with_a_control", with_a_control)
        monkeypatch.setattr(verdict, "replay_and_diagnose", diagnose)
        monkeypatch.setattr(verdict, "launch_suspects", lambda *_, **__: [each.suspect for each in program.changed])
        reruns = Reruns(program, watched(1), FAILED, at_once=1)
        recording = Recording(40, program.not_recorded, FailedCheck(reruns, reruns.run(RECORDING)))
        runner = SimpleNamespace(parameters_that_differ=lambda case, _: ["debug"])
        suspects = [each.suspect for each in reversed(program.launches)]
        try:
            return verdict.find_the_culprit(suspects, recording, runner, SimpleNamespace(listener=Listener()))
        except Inconclusive as error:
            assert len(str(error).splitlines()) <= 10
            return error

    return run


def blamed(error):
    return error.facts["launch"]["blame"], error.facts["kernel"]


def under(kernel, name):
    """Say that the check passes if this kernel has a control with that name."""
    return lambda plan: not plan.compare and str(plan.controls.get(kernel) or plan.controls.get("")) == str(name)


def passes_under_controls(plan):
    return plan.controls and not plan.compare


def test_right_kernels_are_cleared_in_three_more_runs(judge):
    program = Program([launch("first"), launch("second")], compared=(("second", "x"), ("first", "out")))
    error = judge(program)
    assert str(error).splitlines() == [
        "It is not the compiler: the kernels do what their source says, "
        "and the check fails with other ways to compile too.",
        "A lead:",
        "  model.py, line 17, in `first`: this writes `out`, which the check compares.",
        "The program made 40 launches, of which 2 were checked.",
        "Next: compare that kernel and its arguments with what the check expects, and look at the check's tolerance.",
    ]
    lead = {"kernel": "first", "line": 17, "what": "this writes `out`, which the check compares"}
    assert error.facts == {"kernel": "first", "launch": {"blame": "kernel", "leads": [lead], "checked": 2, "total": 40}}
    assert len(program.plans) == 3


def test_the_compiler_is_blamed_once_the_check_passes_with_that_kernels_control(judge):
    culprit = judge(Program([wrong("first"), wrong("second")], under("first", PTXAS), reads=("debug",)))
    assert (culprit.diagnosed.suspect.kernel, culprit.diagnosed.diagnosis.blame) == ("first", "compiler")
    assert culprit.diagnosed.diagnosis.mends_the_check == "DISABLE_PTXAS_OPT=1 for this kernel"


def test_two_kernels_may_both_need_their_controls(judge):
    culprit = judge(Program([wrong("first"), wrong("second")], lambda plan: len(plan.controls) == 2, reads=("debug",)))
    assert culprit.diagnosed.diagnosis.mends_the_check.endswith("for this kernel, and DISABLE_PTXAS_OPT=1 for another")


def test_a_wrong_launch_whose_control_does_not_mend_the_check_is_blamed_on_nobody(judge):
    assert blamed(judge(Program([wrong("first"), launch("second")], reads=("debug",)))) == ("unknown", "first")


@pytest.mark.parametrize("bystander", [wrong("racy", REPEAT, audit=RACE), wrong("racy"), wrong("racy", INTERPRETER)])
def test_wrong_results_that_do_not_reach_the_check_are_a_side_note(judge, bystander):
    error = judge(Program([launch("first"), bystander], reads=()))
    assert blamed(error) == ("kernel", "first")
    assert "\nSide note, with no effect on the check: " in str(error)


def test_a_flaw_that_reaches_the_check_is_reduced(judge):
    culprit = judge(Program([wrong("racy", REPEAT, audit=RACE), launch("second")], reads=("debug",)))
    assert (culprit.diagnosed.suspect.kernel, culprit.diagnosed.diagnosis.blame) == ("racy", "kernel")


def test_a_check_that_passes_when_we_wait_lacks_a_synchronisation(judge):
    error = judge(Program([launch("first", on_side_stream=True), launch("second")], lambda plan: plan.record))
    assert blamed(error) == ("kernel", "first")
    assert "missing synchronisation" in str(error)


@pytest.mark.parametrize(("controls_help", "blame"), [(False, "kernel"), (True, "unknown")])
def test_with_no_side_stream_a_control_must_not_help_as_waiting_does(judge, controls_help, blame):
    error = judge(Program([launch("first")], lambda plan: plan.record or (controls_help and plan.controls)))
    assert blamed(error) == (blame, "first")


def test_waiting_proves_nothing_if_no_run_under_a_control_reaches_the_check(judge):
    program = Program([launch("first")], lambda plan: plan.record)
    usual_run = program.run
    program.run = lambda plan: watched(1, Ending(None, "OutOfResources")) if plan.controls else usual_run(plan)
    assert blamed(judge(program)) == ("unknown", "first")


def test_a_check_that_passes_by_luck_does_not(judge):
    error = judge(Program([launch("first")], lambda plan: plan == RECORDING))
    assert blamed(error) == ("unknown", "first")
    assert "does not fail in every run" in str(error)


def test_a_launch_that_was_not_recorded_is_found_through_the_control(judge):
    def passes(plan):
        return under("first", NO_OPTIMISERS)(plan) or under("first", PTXAS)(plan)

    late = wrong("first", gap=1e-3)
    culprit = judge(Program([launch("first")], passes, changed=[late]))
    assert culprit.diagnosed.suspect.sighting is late.sighting


@pytest.mark.parametrize(
    ("changed", "blame", "words"),
    [
        (launch("first", ROUNDS, gap=1e-7), "kernel", "rounding explains it"),
        (unchecked("first", leads=[LeadKind.NOT_COMMUTATIVE]), "kernel", "the language leaves open"),
        (unchecked("first", audit=RACE), "kernel", "has a flaw of its own"),
        (wrong("first", audit=ROUNDS), "unknown", "rounding alone changes"),
        (with_a_tolerance(wrong("first")), "unknown", "cannot tell it from rounding"),
        (launch("first", ROUNDS, gap=0.5), "unknown", "no launch is found to be compiled wrongly"),
        (unchecked("first"), "unknown", "no launch is found to be compiled wrongly"),
    ],
)
def test_a_control_that_passes_proves_nothing_against_the_compiler(judge, changed, blame, words):
    error = judge(Program([launch("first")], passes_under_controls, changed=[changed]))
    assert blamed(error) == (blame, "first")
    assert words in str(error).splitlines()[0]


def test_a_bystanders_race_does_not_explain_why_a_control_helps(judge):
    racy = wrong("racy", REPEAT, audit=RACE, gap=1.0)
    program = Program([launch("first"), racy], passes_under_controls, [racy, launch("first", gap=0.5)], reads=())
    assert blamed(judge(program)) == ("unknown", "first")


@pytest.mark.parametrize(
    "suspicious",
    [
        unchecked("first", audit=RACE),
        unchecked("first", leads=[LeadKind.NOT_COMMUTATIVE]),
        launch("first", leads=[LeadKind.NOT_FINITE]),
    ],
)
def test_with_no_changed_launch_one_kernels_mistake_does_not_clear_the_compiler_of_another(judge, suspicious):
    assert blamed(judge(Program([suspicious], passes_under_controls))) == ("kernel", "first")
    assert blamed(judge(Program([suspicious, launch("second")], passes_under_controls)))[0] == "unknown"
    with_one_unseen = Program([suspicious], passes_under_controls, not_recorded={"second": "it has an odd tensor"})
    assert blamed(judge(with_one_unseen))[0] == "unknown"


@pytest.mark.parametrize(
    "at_fault", [unchecked("second", audit=RACE), unchecked("second", leads=[LeadKind.NOT_COMMUTATIVE])]
)
def test_the_kernel_that_is_said_to_be_at_fault_is_the_one_with_the_fault(judge, at_fault):
    error = judge(Program([launch("first", leads=[LeadKind.WRAPS]), at_fault]))
    assert blamed(error) == ("kernel", "second")
    assert str(error).startswith("It is not the compiler: `second` ")


def test_a_false_hint_in_a_right_launch_does_not_explain_why_a_control_helps(judge):
    assert blamed(judge(Program([launch("first", FALSE_HINT)], passes_under_controls))) == ("unknown", "first")


def test_a_false_hint_does_not_explain_a_launch_that_is_wrong_without_it_too(judge):
    error = judge(Program([wrong("first", audit=FALSE_HINT)], reads=("debug",), fails_without_hints=True))
    assert blamed(error) == ("unknown", "first")
    assert "a launch of `first` differs from its references" in str(error)


@pytest.mark.parametrize("helps", [True, False])
def test_tf32_is_named_only_if_the_check_passes_without_it(judge, helps):
    error = judge(Program([launch("first", leads=[LeadKind.TF32])], lambda plan: helps and under("", NO_TF32)(plan)))
    assert blamed(error) == ("kernel", "first")
    assert ("TF32" in str(error)) == helps


def test_a_narrow_accumulator_is_not_reduced(judge):
    program = Program([wrong("first", audit=ROUNDS, leads=[LeadKind.NARROW_SUM])])
    error = judge(program)
    assert (blamed(error), len(program.plans)) == (("kernel", "first"), 3)
    assert "float16 accumulator" in str(error)


def test_results_that_vary_with_the_order_of_atomics_are_the_kernels_own(judge):
    error = judge(Program([wrong("first", REPEAT, leads=[LeadKind.ATOMIC_ORDER]), launch("second")]))
    assert blamed(error) == ("kernel", "first")
    assert "vary with the order of its atomics" in str(error)


def test_the_compiler_is_not_cleared_of_a_launch_that_was_not_checked(judge):
    too_large = replace(unchecked("second"), trouble="its tensors are too large to copy")
    error = judge(Program([launch("first"), too_large]))
    assert (blamed(error), error.facts["launch"]["checked"]) == (("unknown", "second"), 1)
    assert "\nA launch of `second` could not be checked: its tensors are too large to copy.\n" in str(error)
    assert "could not confirm `second`." in str(error)
    with_a_lead = replace(too_large, leads=launch("second", leads=[LeadKind.WRAPS]).leads)
    assert blamed(judge(Program([launch("first"), with_a_lead]))) == ("kernel", "second")


@pytest.mark.parametrize("goes_astray", [lambda plan: plan.controls, lambda plan: plan.record])
def test_the_compiler_is_not_cleared_by_runs_that_end_in_another_way(judge, goes_astray):
    program = Program([launch("first")])
    usual_run = program.run
    program.run = lambda plan: watched(1, Ending(None, "OutOfResources")) if goes_astray(plan) else usual_run(plan)
    assert blamed(judge(program)) == ("unknown", "first")


def test_a_lead_in_a_kernel_of_inductors_is_at_the_models_line(judge):
    error = judge(Program([launch("fused", leads=[LeadKind.NOT_FINITE], model_lines=[("/project/net.py", 52)])]))
    assert error.facts["launch"]["leads"][0]["line"] == 52
    assert "net.py, line 52, in Inductor's `fused`" in str(error)
    assert "Check the data that reaches that line of your model" in str(error)


def test_a_verdict_with_much_to_say_still_has_ten_lines(judge):
    kinds = [LeadKind.NO_STRIDE, LeadKind.UNWRITTEN, LeadKind.WRAPS, LeadKind.READS_OUTSIDE]
    with_leads = [launch(f"kernel_{at}", leads=[kind]) for at, kind in enumerate(kinds)]
    troubled = [replace(unchecked(f"other_{at}"), trouble=f"reason\n{at}") for at in range(4)]
    error = judge(Program([*with_leads, *troubled, wrong("racy", REPEAT, audit=RACE)], reads=()))
    assert (len(str(error).splitlines()), len(error.facts["launch"]["leads"])) == (10, 4)
    assert all(f"reason {at}" in str(error) for at in range(4))
