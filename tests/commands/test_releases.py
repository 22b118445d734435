"""`repro versions`, and `repro bisect` over releases. The scan bug is in 3.5.0 and 3.6.0."""

import shutil

import pytest

from support.bundles import manifest_of, outcomes
from support.transcripts import assert_printed, assert_told

SCAN_BUG = {"3.3.0": "ok", "3.4.0": "ok", "3.5.0": "same", "3.6.0": "same", "3.7.0": "ok"}
TARGET = "--target cuda:86"


def test_a_bundle_keeps_the_table_and_the_bisect(repro, crash_bundle):
    table = repro("versions -j 1")
    assert outcomes(manifest_of()["releases"]) == SCAN_BUG
    broken = repro("bisect 3.3.0..3.6.0")
    assert manifest_of()["bisect"]["culprit"] == "3.5.0"
    fixed = repro("bisect 3.5.0..3.7.0 --fixed")
    assert manifest_of()["bisect"]["culprit"] == "3.7.0"
    assert_printed("releases", table, broken, fixed, repro("show"), repro("show repro.zip issue.md"))


def test_without_the_original_the_reduced_kernel_answers_alone(repro, crash_bundle, tmp_path):
    shutil.rmtree(tmp_path / "cache" / "originals")
    assert outcomes(repro("versions -j 1 --json").json["releases"]) == SCAN_BUG | {"3.3.0": "other"}


@pytest.mark.parametrize("flags", ["--target cuda:90", "--when 'shared > 0'"])
def test_the_answer_to_another_question_is_not_saved(repro, crash_bundle, flags):
    before = crash_bundle.read_bytes()
    assert repro(f"versions -j 1 --only 3.4.0..3.5.0 {flags}").code == 0
    assert crash_bundle.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("crash.py", "ok ok same same ok"),
        ("crash.py --triton 3.6.0", "ok ok same same ok"),
        ("limit.py", "ok ok same same same"),
        ("limit.py --when 'shared == 0'", "same same ok ok ok"),
        ("passes.py", "ok ok ok ok ok"),
        ("typo.py", "other other other other other"),
        ("--test 'python crash.py'", "ok ok same same ok"),
        ("--test 'exit 125'", "unknown unknown unknown unknown unknown"),
    ],
)
def test_versions_of_a_program(repro, arguments, expected):
    ran = repro(f"versions {arguments} {TARGET} -j 1 --json")
    assert (ran.code, outcomes(ran.json["releases"])) == (0, dict(zip(SCAN_BUG, expected.split(), strict=True)))


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ("3.3.0..3.6.0 crash.py", "3.5.0"),
        ("3.3.0..3.7.0 flaky.py --fixed", "3.7.0"),
        ("3.3.0..3.7.0 limit.py", "3.5.0"),
        ("3.3.0..3.7.0 limit.py --when 'shared > base.shared'", "3.5.0"),
        ("3.5.0..3.7.0 --fixed --test 'python crash.py' --repeat 3", "3.7.0"),
    ],
)
def test_a_bisect_of_a_program(repro, arguments, culprit):
    ran = repro(f"bisect {arguments} {TARGET} --json")
    assert (ran.code, ran.json["culprit"]) == (0, culprit)


def test_runs_of_a_test_that_are_tied_decide_nothing(repro):
    ran = repro("versions --only 3.6.0..3.7.0 --test 'python flaky.py' --repeat 2 --json")
    assert outcomes(ran.json["releases"]) == {"3.6.0": "unknown", "3.7.0": "ok"}


def test_ends_that_do_not_differ_as_stated(repro, crash_bundle):
    before = crash_bundle.read_bytes()
    ranges = ["3.4.0..3.7.0", "3.6.0..3.7.0", f"3.6.0..3.7.0 crash.py {TARGET}", "3.4.0..3.6.0 --fixed --retry-failed"]
    runs = [repro(f"bisect {each}") for each in ranges]
    assert {ran.code for ran in runs} == {1}
    assert crash_bundle.read_bytes() == before
    assert_told("bisect-same-ends", *runs)


def test_bad_input_gets_one_message(repro, crash_bundle):
    commands = [
        "bisect 3.4.0",
        "bisect 3.4.0..3.6.0 --build ' '",
        "bisect 3.4.0..3.6.0 --test 'exit 1' --when 'shared > 0'",
        "versions --only 3.6.0..3.4.0",
        "versions missing.zip",
    ]
    runs = [repro(command) for command in commands]
    assert {ran.code for ran in runs} == {2}
    assert_told("releases-bad-input", *runs)
