"""`repro scan`. In suite.py one kernel compiles, one fails from 3.5.0 to 3.6.0, and one always fails."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.bundles import manifest_of
from support.transcripts import assert_printed, assert_told

FLAGS = "--target cuda:86 -j 1"
UPGRADE = f"--triton 3.4.0 --triton 3.6.0 {FLAGS}"


def bundles():
    return {path.parent.name: manifest_of(path)["kernel"] for path in Path("scan").rglob("repro.zip")}


def test_shrink_writes_a_bundle_for_each_problem_that_counts(repro):
    everything = repro(f"scan suite.py {UPGRADE} --shrink --no-explain")
    assert bundles() == {"1": "running_total", "2": "powers"}
    rerun = repro("run scan --triton 3.7.0")
    only_new = repro(f"scan suite.py {UPGRADE} --shrink --budget 0 --only-new")
    assert bundles() == {"1": "running_total"}
    assert_printed("scan-shrink", everything, rerun, only_new)


def test_the_reports_agree(repro):
    ran = repro(f"scan suite.py {UPGRADE} --json")
    assert ran.json == json.loads(Path("scan/scan.json").read_text())
    problems = [(problem["failure"]["pass"], problem["new"]) for problem in ran.json["problems"]]
    assert problems == [("tritongpu-pipeline", True), ("tritongpu-coalesce", False)]
    suites = ElementTree.parse("scan/junit.xml").findall("testsuite")  # one for each Triton
    assert [len(suite.findall(".//failure")) for suite in suites] == [1, 2]
    assert "scan.getAxis() &lt; rank" in Path("scan/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("passes.py --triton 3.6.0", 0),
        ("suite.py --triton 3.7.0", 1),
        ("suite.py --triton 3.4.0 --triton 3.7.0 --only-new", 0),
        ("suite.py --triton 3.4.0 --triton 3.6.0 --only-new", 1),
    ],
)
def test_the_exit_code_is_a_gate(repro, arguments, code):
    assert repro(f"scan {arguments} {FLAGS}").code == code


def test_a_limit_is_found_only_on_the_gpu_that_has_it(repro):
    ran = repro(f"scan limit.py {UPGRADE} --target cuda:90 --shrink --budget 0")
    assert [manifest_of("scan/1/repro.zip")[key] for key in ("kernel", "target")] == ["square", "cuda:86"]
    assert_printed("scan-limit", ran)


def test_when_compares_with_the_first_triton(repro):
    when = "--when 'shared > base.shared'"
    ran = repro(f"scan limit.py --triton 3.4.0 --triton 3.6.0 --target cuda:90 -j 1 {when} --shrink --budget 0")
    assert manifest_of("scan/1/repro.zip")["failure"]["kind"] == "condition"
    assert_printed("scan-when", ran)


def test_what_an_earlier_scan_found_can_be_accepted(repro):
    assert repro(f"scan suite.py --triton 3.4.0 {FLAGS} -o known").code == 1
    same = repro(f"scan suite.py --triton 3.4.0 {FLAGS} --accept known/scan.json")
    upgraded = repro(f"scan suite.py --triton 3.6.0 {FLAGS} --accept known/scan.json --shrink --budget 0")
    assert (same.code, upgraded.code, bundles()) == (0, 1, {"1": "running_total"})
    assert_printed("scan-accept", same, upgraded)


def test_a_scan_that_is_stopped_writes_what_it_has(repro, machine):
    assert repro(f"scan suite.py --triton 3.4.0 {FLAGS}").code == 1
    machine.interrupt_when = lambda job: True
    ran = repro(f"scan suite.py {UPGRADE} --triton 3.7.0 --only-new --json")
    assert (ran.code, ran.json) == (130, json.loads(Path("scan/scan.json").read_text()))
    assert [(gap["kind"], gap["triton"]) for gap in ran.json["gaps"]] == [("stopped", "3.6.0"), ("stopped", "3.7.0")]
    assert not ran.json["complete"] and "tritongpu-coalesce" in str(ran.json["problems"])
    assert [suite.get("errors") for suite in ElementTree.parse("scan/junit.xml").iter("testsuite")] == ["0", "1", "1"]


@pytest.mark.parametrize("command", ["pytest tests", "python -m pytest -q"])
def test_a_command_needs_the_dashes(repro, command):
    ran = repro(f"scan {FLAGS} {command}")
    assert ran.code == 2 and f"Put `--` before the command, and our options before that: -- {command}\n" in ran.err


def test_bad_input_gets_one_message(repro):
    arguments = [f"issue.md {FLAGS}", f"suite.py {FLAGS} --only-new", f"suite.py {FLAGS} --check", "suite.py"]
    runs = [repro(f"scan {each} --triton 3.6.0") for each in arguments]
    assert {ran.code for ran in runs} == {2}
    assert not Path("scan").exists()
    assert_told("scan-bad-input", *runs)
