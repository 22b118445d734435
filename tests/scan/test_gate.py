"""What an upgrade breaks, and how the exit code and junit.xml say so."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from support.columns import TOO_LARGE, column, problems_in, scan_of
from support.fakes import ANOTHER_CRASH, CRASH
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import parse_target
from triton_repro.scan.events import Collected, Compile, CompileRequested, Ended, Stopped, Xfail
from triton_repro.scan.files import write_files
from triton_repro.scan.wording import spread, verdict

HOLDS = Failure(Kind.CONDITION, "cubin", "spills > 0")
CATCHES = CompileRequested("t", ("a1",), guard="catches", raised=("a1",))


@pytest.fixture
def gate(tmp_path):
    """A function that gives the exit code of `--only-new`, and the test cases that fail in junit.xml."""

    def run(*columns):
        found = replace(scan_of(*columns), only_new=True)
        write_files(found, tmp_path)
        failing = ElementTree.parse(tmp_path / "junit.xml").findall(".//failure/..")
        return found.exit_code, [case.get("name") for case in failing]

    return run


def exiting(code, each):
    run = replace(each.recording.run, exit_code=code, output="AttributeError: gone")
    return replace(each, recording=each.recording.with_run(run))


@pytest.mark.parametrize("failure", [CRASH, TOO_LARGE])
@pytest.mark.parametrize("broken", ["a2", "b1"])
def test_a_compile_that_breaks_is_new_whoever_else_has_that_failure(gate, failure, broken):
    before, after = column("1", a1=failure, **{broken: None}), column("2", a1=failure, **{broken: failure})
    assert gate(before, after) == (1, [broken])


def test_a_bug_that_spreads_stays_one_problem_and_names_its_new_tests():
    found = scan_of(column("1", a1=CRASH, a2=None), column("2", a1=CRASH, a2=CRASH))
    (problem,) = found.problems
    assert (problem.new, [seen.new_tests for seen in problem.seen]) == (True, [[], ["a2"]])
    assert spread(problem, found) == "Triton 1 has this bug elsewhere. It is new in a2."


@pytest.mark.parametrize("failure", [CRASH, TOO_LARGE])
def test_a_test_that_comes_to_a_compile_which_always_failed_is_new(gate, failure):
    before = column("1", CompileRequested("old", ("a1",)), CompileRequested("t", ("a2",)), a1=failure, a2=None)
    after = column("2", CompileRequested("old", ("a1",)), CompileRequested("t", ("a1",)), a1=failure)
    assert gate(before, after) == (1, ["t"])


def test_a_condition_that_reaches_another_test_is_new(gate):
    before = column("1", CompileRequested("old", ("a1",)), CompileRequested("t", ("a2",)), a1=None, a2=None)
    after = column("2", CompileRequested("old", ("a1",)), CompileRequested("t", ("a1",)), a1=None)
    holds = {"a1": Outcome(HOLDS)}
    assert gate(replace(before, conditions=holds), replace(after, conditions=holds)) == (1, ["t"])


@pytest.mark.parametrize(("test", "case"), [("t", "t"), ("", "b")])
def test_a_kernel_that_breaks_is_new_in_a_test_or_script_that_failed_already(gate, test, case):
    asks = CompileRequested(test, ("a1",)), CompileRequested(test, ("b1",))
    assert gate(column("1", *asks, a1=CRASH, b1=None), column("2", *asks, a1=CRASH, b1=CRASH)) == (1, [case])


def test_the_same_bug_with_other_constants_is_not_new(gate):
    assert gate(
        column("1", CompileRequested("t", ("a1",)), a1=CRASH), column("2", CompileRequested("t", ("a2",)), a2=CRASH)
    ) == (0, [])


def test_one_more_config_that_does_not_fit_is_new():
    found = problems_in(column("1", a1=TOO_LARGE, a2=None), column("2", a1=TOO_LARGE, a2=TOO_LARGE))
    assert found == [(True, ["a2"]), (False, ["a1"])]


def test_a_problem_is_not_called_new_or_old_where_the_first_triton_gave_no_answer():
    first = column("1", a1=Outcome(unknown="no linker"))
    found = replace(scan_of(first, column("2", a1=CRASH)), only_new=True)
    assert ([(problem.new, problem.may_be_new) for problem in found.problems], found.exit_code) == ([(False, True)], 1)
    assert verdict(found) == "1 problem in 2 compiles; none is known to be new against Triton 1, and 1 may be"


def test_a_compile_that_failed_before_in_other_words_is_not_new():
    assert problems_in(column("1", a1=CRASH), column("2", a1=ANOTHER_CRASH)) == [(False, ["a1"]), (False, ["a1"])]


def test_an_old_bug_counts_where_the_first_triton_gave_no_answer(gate):
    before = column("1", a1=CRASH, a2=Outcome(unknown="no memory"))
    assert gate(before, column("2", a1=CRASH, a2=CRASH)) == (1, ["a2"])


def test_a_handler_does_not_hide_a_compile_that_the_upgrade_breaks(gate):
    after = column("2", CATCHES, a1=CRASH)
    assert gate(column("1", CompileRequested("t", ("a1",), guard="catches"), a1=None), after) == (1, ["t"])
    assert gate(column("1", CATCHES, a1=CRASH), after) == (0, [])


def test_a_caught_failure_is_in_every_report(tmp_path):
    write_files(found := scan_of(column("1", CATCHES, a1=CRASH)), tmp_path)
    assert verdict(found) == "No problem in 1 compile; 1 failed compile not counted"
    for name in ("scan.json", "junit.xml", "report.html"):
        assert CRASH.message in (tmp_path / name).read_text()


@pytest.mark.parametrize("is_last_check", [False, True])
def test_a_test_that_fails_outside_a_compile_with_the_later_triton_is_a_new_problem(gate, is_last_check):
    stop = Stopped("a1", "AttributeError: gone", is_last_check=is_last_check)
    before, after = column("1", a1=None), column("2", stop, a1=None)
    (problem,) = scan_of(before, after).problems
    assert (problem.category, problem.new, problem.failure.message) == ("test", True, stop.reason)
    assert gate(before, after) == (1, ["a1"])
    assert gate(column("1", stop, a1=None), after) == (0 if is_last_check else 125, [])


@pytest.mark.parametrize("exit_code", [0, -11])
@pytest.mark.parametrize(
    "events",
    [
        [Stopped("t", "needs Triton 2", is_skip=True), Ended("t")],
        [Stopped("t", "OSError: no driver"), Xfail("t", []), Ended("t")],
        [Collected(["t"])],
        [],
    ],
    ids=["skipped", "xfail", "not run", "not defined"],
)
def test_a_test_that_never_passed_is_a_gap_and_no_problem(events, exit_code):
    after = exiting(exit_code, column("2", Stopped("t", "OSError: no driver"), Ended("t"), a1=None))
    found = scan_of(column("1", *events, a1=None), after)
    assert found.problems == []
    assert ("died", "t", "2") in [(gap.kind, gap.name, gap.triton) for gap in found.gaps]


def test_a_test_that_passed_is_a_problem_when_it_fails():
    after = column("2", Stopped("t", "AttributeError: gone"), Ended("t"), a1=None)
    assert problems_in(column("1", Ended("t"), a1=None), after) == [(True, ["t"])]


@pytest.mark.parametrize("name", ["setUpClass (m.Case)", "unittest.loader._FailedTest.m"])
def test_a_fixture_or_import_of_unittest_is_a_problem_only_if_a_test_behind_it_passed(name):
    after = column("2", Stopped(name, "OSError: no driver"), Ended(name), a1=None)
    test = "m.Case.test"
    assert problems_in(column("1", Ended(test), a1=None), after) == [(True, [name])]
    assert problems_in(column("1", Stopped(test, "no", is_skip=True), Ended(test), a1=None), after) == []


def test_a_test_that_is_marked_to_fail_with_the_later_triton_is_no_problem(gate):
    stop = Stopped("a1", "no", is_last_check=True)
    assert gate(column("1", a1=None), column("2", stop, Xfail("a1", []), a1=None)) == (0, [])


def test_a_command_that_fails_with_the_later_triton_is_a_new_problem(gate):
    before, after = column("1", a1=None), exiting(1, column("2", a1=None))
    (problem,) = scan_of(before, after).problems
    assert problem.failure.message == "The command exited with 1: AttributeError: gone"
    assert gate(before, after) == (1, ["the command"])


@pytest.mark.parametrize("event", [Stopped("t", "needs Triton 1", is_skip=True), Collected(["t"])])
def test_a_new_gap_stops_the_upgrade_and_an_old_one_gives_125(gate, event):
    before, after = column("1", a1=None), column("2", event, a1=None)
    assert gate(before, after) == (1, ["t"])
    assert gate(column("1", event, a1=None), after) == (125, [])
    assert scan_of(before, after).exit_code == 125


def test_a_compile_with_no_answer_from_the_later_triton_stops_the_upgrade(gate):
    after = column("2", a1=Outcome(unknown="it needs too much memory"))
    assert gate(column("1", a1=None), after) == (1, ["a(a1)"])


def test_an_old_gap_does_not_hide_a_new_one_of_a_compile_with_the_same_name(gate):
    no_answer = Outcome(unknown="it needs too much memory")
    twins = Compile("a1", "a", "x", "B=16"), Compile("a2", "a", "y", "B=16")
    before = column("1", *twins, a1=no_answer, a2=None)
    assert gate(before, column("2", *twins, a1=no_answer, a2=no_answer)) == (1, ["a(B=16)"])
    assert gate(before, column("2", *twins, a1=no_answer, a2=None)) == (125, [])


def test_a_condition_that_was_never_tried_does_not_hide_a_compile_that_loses_its_answer(gate):
    not_tried = {"a1": Outcome(unknown="the kernel has no copy")}
    before = replace(column("1", a1=None), conditions=not_tried)
    assert gate(before, column("2", a1=Outcome(unknown="it needs too much memory"))) == (1, ["a(a1)"])
    assert gate(before, replace(column("2", a1=None), conditions=not_tried)) == (125, [])


def test_a_target_whose_limits_are_not_known_gets_no_all_clear(gate):
    def on_an_unknown_gpu(each):
        return replace(each, recording=replace(each.recording, target=parse_target("cuda:999")))

    before, after = on_an_unknown_gpu(column("1", a1=None)), on_an_unknown_gpu(column("2", a1=None))
    assert [(gap.kind, gap.name) for gap in scan_of(before).gaps] == [("not-tried", "the limits of cuda:999")]
    assert gate(before, after) == (125, [])


def test_a_test_that_dies_before_a_kernel_that_it_used_to_reach_stops_the_upgrade(gate):
    before = column(
        "1", CompileRequested("t", ("a1",)), CompileRequested("t", ("b1",)), Stopped("t", "garbage"), a1=None, b1=None
    )
    after = column("2", CompileRequested("t", ("a1",)), Stopped("t", "ImportError"), a1=None)
    assert gate(before, after) == (1, ["t"])
