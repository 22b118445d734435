"""No test is lost in silence: coverage, gaps with their places, and what junit.xml makes of them."""

import os
import re
import unittest
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from support.columns import TOO_LARGE, column, scan_of
from triton_repro.model.outcome import Outcome
from triton_repro.scan.events import (
    Branched,
    Collected,
    CompileRequested,
    Defined,
    Ended,
    Place,
    Shortfall,
    Started,
    Stopped,
    Trimmed,
    Uncaught,
    Xfail,
)
from triton_repro.scan.files import write_files
from triton_repro.scan.wording import gaps_by_cause, not_covered
from triton_repro.worker.scan import forked, places


def ran(test, *keys):
    return [Started(test, Place("t.py", 3)), *(CompileRequested(test, (key,)) for key in keys), Ended(test)]


def gaps_of(*columns):
    return [(gap.kind, gap.name, gap.new) for gap in scan_of(*columns).gaps]


def junit_of(scan, folder):
    write_files(scan, folder)
    return {
        case.get("name"): [part.tag for part in case]
        for case in ElementTree.parse(folder / "junit.xml").iter("testcase")
    }


def test_coverage_has_every_test_that_ran_and_the_kernels_that_none_came_to(tmp_path):
    kernels = [Defined("m", name) for name in ("helper", "unused", "twin")] + [Defined("n", "twin")]
    compiled = [Defined("m", "helper", is_compiled=True), Defined("n", "twin", is_compiled=True)]
    tests = [*ran("t", "a1", "b1"), *ran("u", "a1"), *ran("idle")]
    found = scan_of(column("1", *kernels, *compiled, *tests, a1=None, b1=None))
    assert found.to_json()["coverage"] == {
        "tests": {"t": ["a", "b"], "u": ["a"], "idle": []},
        "kernels_never_compiled": ["m.twin", "unused"],
    }
    assert not_covered(found) == [
        "1 of 3 tests ran to the end and compiled no kernel: idle.",
        "2 kernels defined and never compiled: m.twin and 1 more.",
    ]
    assert (found.exit_code, junit_of(found, tmp_path)) == (0, {"t": [], "u": [], "idle": ["skipped"]})


@pytest.mark.parametrize("outside", ["", "test_file.py"])
def test_what_launches_outside_any_test_is_not_counted_as_one(outside):
    found = scan_of(column("1", CompileRequested(outside, ("a1",)), *ran("t", "a1"), *ran("idle"), a1=None))
    assert not_covered(found) == ["1 of 2 tests ran to the end and compiled no kernel: idle."]


def test_the_page_tells_tests_from_compiles_among_what_was_not_tried(tmp_path):
    tests = [event for test in "tuvw" for event in ran(test, "b1")]
    shortfalls = [Shortfall(test, "no-kernel", "cudnn_op", Place("t.py", 5, "calls")) for test in "tuvw"]
    unanswered = {f"a{number}": Outcome(unknown="no linker") for number in range(5)}
    write_files(scan_of(column("1", *tests, *shortfalls, b1=None, **unanswered)), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r"<summary>(\d+ \w+)</summary>", page) == ["5 compiles", "4 tests"]


def test_a_test_that_died_is_an_error_with_its_traceback(tmp_path):
    place = Place(os.path.abspath("lib.py"), 7, "Traceback: in pick_block")
    found = scan_of(column("1", Stopped("a1", "KeyError: 16", place=place), a1=None))
    assert (found.gaps[0].place, junit_of(found, tmp_path)) == ("lib.py:7", {"a1": ["error"]})
    for name in ("scan.json", "junit.xml", "report.html"):
        assert "in pick_block" in (tmp_path / name).read_text()


def test_gaps_are_grouped_by_their_error_and_its_place():
    here, there = Place("lib.py", 7, "calls"), Place("lib.py", 9, "calls")
    stops = [Stopped("t", "KeyError: 16", place=here), Stopped("u", "KeyError: 32", place=here)]
    found = scan_of(column("1", *stops, Stopped("v", "KeyError: 16", place=there), a1=None))
    assert [cause.names for cause in gaps_by_cause(found)] == [["t", "u"], ["v"]]


def test_a_command_that_fails_has_the_place_of_its_own_code():
    output = (
        'Traceback (most recent call last):\n  File "a.py", line 4, in f\n  File "/x/site-packages/b.py", line 9\nE'
    )
    each = column("1", a1=None)
    failed = each.recording.with_run(replace(each.recording.run, exit_code=1, output=output))
    (gap,) = scan_of(replace(each, recording=failed)).gaps
    assert (gap.place, gap.traceback) == ("a.py:4", output)


@pytest.mark.parametrize(("test", "name"), [("a1", "a1"), ("", "the command")])
def test_an_error_that_ends_a_child_unnoticed_is_a_gap(test, name):
    assert gaps_of(column("1", Uncaught(test, "process", "KeyError: 2"), a1=None)) == [("died", name, False)]


def test_a_branch_on_unwritten_values_is_a_gap():
    found = scan_of(column("1", Branched("a1", "if count > 0:", Place("t.py", 5, "calls")), a1=None))
    assert ([(gap.kind, gap.place) for gap in found.gaps], found.exit_code) == ([("unwritten", "t.py:5")], 125)


@pytest.mark.parametrize(("line", "kinds"), [(5, ["died"]), (9, ["died", "not-tried"])])
def test_an_operator_that_needs_a_gpu_is_one_gap_if_its_error_ends_the_test(line, kinds):
    shortfall = Shortfall("a1", "no-kernel", "cudnn_op", Place("t.py", 5, "calls"))
    stop = Stopped("a1", "NotImplementedError", place=Place("t.py", line, "traceback"))
    assert sorted(kind for kind, _, _ in gaps_of(column("1", shortfall, stop, a1=None))) == kinds


@pytest.mark.parametrize(
    ("stop", "is_a_gap"),
    [
        (Stopped("a1", "IndexError"), True),
        (Stopped("a1", "AssertionError", is_last_check=True), False),
        (Stopped("a1", "AssertionError: no CUDA", is_last_check=True), True),
        (Stopped("a1", "CompilationError", escaped=("a1",)), False),
    ],
)
def test_an_xfail_is_a_gap_if_it_may_end_earlier_than_on_a_gpu(stop, is_a_gap):
    assert bool(gaps_of(column("1", stop, Xfail("a1", []), a1=None))) is is_a_gap


@pytest.mark.parametrize(
    ("events", "gaps"),
    [
        (ran("t", "a1"), [("fewer", "t", True)]),
        (ran("t", "a1", "c1"), []),
        (ran("u", "a1"), [("not-run", "t", True)]),
        ([*ran("t", "a1"), Stopped("t", "no", is_skip=True)], [("skipped", "t", True)]),
    ],
)
def test_a_test_that_shows_less_with_a_later_triton_is_a_new_gap(events, gaps):
    before = column("1", *ran("t", "a1", "b1"), a1=None, b1=None)
    assert gaps_of(before, column("2", *events, a1=None, c1=None)) == gaps


def test_a_test_whose_compile_gave_no_answer_is_not_green(tmp_path):
    found = scan_of(column("1", *ran("t", "a1"), a1=Outcome(unknown="no linker")))
    assert junit_of(found, tmp_path) == {"t": ["skipped"], "a(a1)": ["skipped"]}


def test_configs_that_were_left_out_may_be_the_ones_that_work():
    events = CompileRequested("t", ("a1", "a2")), Trimmed(None, "a", 9)
    found = replace(scan_of(column("1", *events, a1=TOO_LARGE, a2=TOO_LARGE)), max_configs=2)
    assert (found.problems, [(gap.kind, gap.name) for gap in found.gaps]) == ([], [("not-tried", "t")])
    assert not_covered(found) == ["Because of --max-configs 2, not all configs were compiled for a (9 configs)."]
    assert scan_of(column("1", *events, a1=TOO_LARGE, a2=None)).exit_code == 0


def test_a_call_with_all_its_configs_is_a_problem_though_another_call_was_trimmed():
    events = CompileRequested("t", ("a1", "a2"), has_all_configs=True), Trimmed(None, "a", 9)
    found = scan_of(column("1", *events, a1=TOO_LARGE, a2=TOO_LARGE))
    assert ([problem.tests for problem in found.problems], found.gaps) == ([["t"]], [])


@pytest.mark.parametrize(("guard", "gaps"), [("catches", [("not-tried", "t", False)]), ("expects", [])])
def test_a_program_that_falls_back_for_lack_of_configs_is_a_gap(guard, gaps):
    ask = CompileRequested("t", ("a1", "a2"), guard=guard, raised=("a1", "a2"))
    assert gaps_of(column("1", ask, Trimmed(None, "a", 9), a1=TOO_LARGE, a2=TOO_LARGE)) == gaps


def test_a_test_that_never_started_is_no_key_of_the_coverage():
    assert scan_of(column("1", Collected(["t", "u"]), *ran("t", "a1"), a1=None)).coverage.tests == {"t": ["a"]}


def checks_last():
    assert not checks_last


def checks_midway():
    checks_last()
    return "more"


def ends_with_a_check():
    unittest.TestCase().assertEqual(1, 2)


def ends_with_a_call_that_checks_midway():
    checks_midway()


@pytest.mark.parametrize(
    ("function", "is_last"),
    [(checks_last, True), (ends_with_a_check, True), (ends_with_a_call_that_checks_midway, False)],
)
def test_a_check_is_the_last_only_if_no_caller_had_more_to_do(function, is_last):
    with pytest.raises(AssertionError) as caught:
        function()
    assert places.is_last_check(caught.value, function) is is_last
    assert places.of_error(caught.value)["file"] == __file__


@pytest.mark.parametrize("how", ["", "from None", "from inner"])
def test_an_error_from_a_fork_is_chained_as_it_was(tmp_path, how):
    def links(error):
        return repr(error.__cause__), repr(error.__context__), error.__suppress_context__

    with pytest.raises(ValueError) as caught:
        exec(f"try: raise KeyError(1)\nexcept KeyError as inner: raise ValueError(2) {how}")
    forked.save_error(str(tmp_path / "error"), caught.value, None)
    assert links(forked.load_error(str(tmp_path / "error"), {})) == links(caught.value)
