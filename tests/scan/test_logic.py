"""Grouping, changes and the reports, from plain data."""

import json
import os
import re
from xml.etree import ElementTree

import pytest

from support.columns import TARGET, TOO_LARGE, column, problems_in, scan_of
from support.fakes import CRASH
from triton_repro import api
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.scan.compiling import settled
from triton_repro.scan.events import Compile, CompileRequested, Started, Stopped
from triton_repro.scan.files import write_files
from triton_repro.scan.gaps import gaps_in
from triton_repro.scan.store import Store, fingerprint
from triton_repro.worker.scan.handlers import Handlers, is_last_statement


def test_a_bug_is_one_problem_in_all_kernels_and_a_limit_is_one_for_each():
    found = problems_in(column("1", a1=CRASH, b1=CRASH, a2=TOO_LARGE, a3=TOO_LARGE, b2=TOO_LARGE))
    assert found == [(False, ["a1", "b1"]), (False, ["a2", "a3"]), (False, ["b2"])]


def test_ptxas_refusing_one_kernel_for_several_operands_is_one_problem():
    first, second = (Failure(Kind.PTXAS, "cubin", f"Feature '{name}' is refused") for name in ("x", "y"))
    assert problems_in(column("1", a1=first, a2=second, b1=second)) == [(False, ["a1", "a2"]), (False, ["b1"])]


@pytest.mark.parametrize(
    ("ask", "failure", "counts"),
    [
        (CompileRequested("t", ("a1", "a2")), TOO_LARGE, False),
        (CompileRequested("t", ("a1", "a2")), CRASH, True),
        (CompileRequested("t", ("a1",), loads=False), TOO_LARGE, False),
        (CompileRequested("t", ("a1",), guard="catches", raised=("a1",)), CRASH, False),
        (
            CompileRequested("t", ("a1",), guard="catches", raised=("a1",)),
            Failure(Kind.ASSERTION, "llir", "false"),
            True,
        ),
        (CompileRequested("t", ("a1",), guard="expects"), CRASH, True),  # it killed the process, and so raised nothing
    ],
)
def test_which_failures_count(ask, failure, counts):
    assert bool(problems_in(column("1", ask, a1=failure, a2=None))) is counts


def test_a_config_that_is_passed_over_does_not_count_beside_one_that_crashes():
    (problem,) = scan_of(column("1", CompileRequested("t", ("a1", "a2")), a1=TOO_LARGE, a2=CRASH)).problems
    assert problem.failure.message == CRASH.message


def test_a_compile_whose_failure_does_not_count_is_not_called_ok(tmp_path):
    write_files(scan_of(column("1", CompileRequested("t", ("a1", "a2")), a1=TOO_LARGE, a2=None)), tmp_path)
    assert '1 ok, <a href="#excused">1 not counted</a>' in (tmp_path / "report.html").read_text()


def test_kernels_of_one_name_are_told_apart(tmp_path):
    found = scan_of(column("1", Compile("a1", "a", "x"), Compile("a2", "a", "y"), a1=TOO_LARGE, a2=TOO_LARGE))
    write_files(found, tmp_path)
    assert [problem.tests for problem in found.problems] == [["a1"], ["a2"]]
    assert re.findall(r'"row"><code>(.*?)<', (tmp_path / "report.html").read_text()) == ["x.a", "y.a"]


def test_a_command_whose_tests_are_all_skipped_has_run_as_it_should():
    kinds = [[gap.kind for gap in gaps_in(column("1", *events))] for events in ([], [Stopped("t", "", is_skip=True)])]
    assert kinds == [["command"], ["skipped"]]


def test_changes_come_largest_first_and_noise_in_the_time_is_none():
    before = column("1", a1={"shared": 100, "seconds": 0.1}, a2={"registers": 10, "seconds": 2.0})
    after = column("2", a1={"shared": 150, "seconds": 0.3}, a2={"registers": 40, "seconds": 4.0})
    changes = [(change.measure, change.before, change.after) for change in scan_of(before, after).changes]
    assert changes == [("registers", 10, 40), ("seconds", 2.0, 4.0), ("shared", 100, 150)]


def test_a_gap_alone_gives_125():
    assert scan_of(column("1", a1=None)).exit_code == 0
    assert scan_of(column("1", Stopped("t", "no", is_skip=True), a1=None)).exit_code == 125


def test_names_and_messages_stay_text(tmp_path):
    text = '<script>"&]]>\x1b\udcff'
    failure = Failure(Kind.VERIFIER, "ttir", text[:-1])
    write_files(
        scan_of(column("1", Started(text), CompileRequested(text, ("a1",)), Stopped("b", text), a1=failure)), tmp_path
    )
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure/..").get("name") == '<script>"&]]>??'
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and '<a href="#problem-1">' in page and 'id="problem-1"' in page
    assert json.loads((tmp_path / "scan.json").read_text())["problems"][0]["seen"][0]["tests"] == [text]


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    write_files(found := scan_of(column("1", a1=None)), tmp_path)
    write_files(found, tmp_path)
    (tmp_path / "junit.xml").write_text("<testsuites/>")
    with pytest.raises(api.ReproError, match=r"junit\.xml is not a scan's"):
        api.scan(api.Command(("true",)), tmp_path, targets=[TARGET])


def test_a_wheel_is_known_by_its_record_until_a_file_is_edited(tmp_path):
    def install(name):
        for folder in ("triton", "triton-1.dist-info"):
            (tmp_path / name / folder).mkdir(parents=True)
        for file in ("jit.py", "lib.so"):
            (tmp_path / name / "triton" / file).write_text("a")
        (tmp_path / name / "triton-1.dist-info/RECORD").write_text("triton/jit.py,sha256=a,1\ntriton/lib.so,sha256=a,1")
        return tmp_path / name / "triton"

    here, there, edited = install("here"), install("there"), install("edited")
    os.utime(there / "lib.so", (0, 0))
    assert set(fingerprint(here)) == set(fingerprint(there))
    os.utime(there / "lib.so", (0, 2**32))
    (edited / "jit.py").write_text("b")
    assert set(fingerprint(there)) != set(fingerprint(here)) != set(fingerprint(edited))


def test_only_a_handler_that_could_take_a_compile_error_and_go_on_is_a_guard():
    try:
        unrelated = Handlers(is_tuning=False).guard
    except OSError:
        unrelated = None
    try:
        passed_on = Handlers(is_tuning=False).guard
    except Exception as error:
        raise ValueError from error
    try:
        caught = Handlers(is_tuning=False).guard
    except (KeyError, RuntimeError):
        caught = None
    assert (unrelated, passed_on, caught) == (None, None, "catches")


def test_a_check_in_a_loop_is_not_the_last_statement(tmp_path):
    (path := tmp_path / "t.py").write_text("def f():\n a\n with b:\n  c\ndef g():\n for x in y:\n  d\n")
    assert [is_last_statement(str(path), line) for line in (2, 4, 7)] == [False, True, False]


def test_a_compile_that_has_both_crashed_and_passed_is_not_good(tmp_path):
    passed = Outcome(facts=Facts(measures={"shared": 0}))
    crashed = Outcome(CRASH)
    for key, outcomes in {"crash-first": [crashed, passed], "pass-first": [passed, crashed]}.items():
        for outcome in outcomes:
            Store(tmp_path).remember(key, outcome)
        assert Store(tmp_path).recall(key).failure
    assert settled(passed, crashed, "") == settled(crashed, passed, "") == crashed
    assert settled(passed, Outcome(Failure(Kind.FRONTEND, "frontend", "our copy lacks a name")), "") == passed
