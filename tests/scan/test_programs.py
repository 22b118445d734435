"""Whole scans, with the real compiler."""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import cache_of, repro
from support.clusters import Cluster
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

LIBRARY = Path(__file__).with_name("library")
PYTEST = ["--", "pytest", "-x", "-p", "no:xdist", "suite.py"]


@pytest.fixture
def scan(tmp_path):
    folder = shutil.copytree(LIBRARY, tmp_path / "library", ignore=shutil.ignore_patterns("__pycache__"))
    env = {"REPRO_CACHE_DIR": cache_of(tmp_path / "cache", "3.6.0", "3.9.0")}

    def run(*arguments, script=None):
        if script:
            (folder / "script.py").write_text(f"import triton, triton.language as tl\nfrom kernels import *\n{script}")
        flags = ["--target", "cuda:80", "--triton", "3.6.0", "--json", *["script.py"] * bool(script)]
        result = repro("scan", *flags, *arguments, cwd=folder, env=env)
        assert result.returncode in (0, 1, 125), result.stderr
        return result.returncode, json.loads(result.stdout)

    run.folder = folder
    return run


def failing(found):
    return {
        problem["failure"]["message"].rpartition(": ")[2]: [test.partition("::")[2] for test in seen["tests"]]
        for problem in found["problems"]
        for seen in problem["seen"]
    }


def test_each_problem_has_its_tests_and_each_gap_is_named(scan):
    code, found = scan(*PYTEST)
    assert failing(found) == {
        "Assertion `isa<BlockArgument>(accumOperand)' failed.": [
            "test_crash[a b]",
            'test_crash[<&"]]>]',
            "test_fixture[1]",
            "test_fixture[2]",
            "test_fixture_by_name",
            "test_subprocess",
            "TestSetUp::test_first",
            "TestSetUp::test_second",
            "TestCases::test_crash",
        ],
        "It needs 2,048 threads, and cuda:80 has 1,024.": ["test_another_error_is_expected", "test_no_config_works"],
        "'Keyword argument waves_per_eu was specified but unrecognised'": ["test_unknown_option"],
        "B is 8": ["test_no_config_works"],
    }
    assert {gap["name"].partition("::")[2]: gap["kind"] for gap in found["gaps"]} == {
        "test_reports_what_it_caught": "died",
        "test_exit": "died",
        "test_another_error_is_expected": "died",
        "test_skipped": "skipped",
        "test_dies": "died",
        "TestCases::test_skipped": "skipped",
    }
    # The launches after a crash and after a fallback are among them.
    assert (code, found["complete"], found["compiles"]) == (1, False, 11)
    assert found == json.loads((scan.folder / "scan/scan.json").read_text())
    assert len(ElementTree.parse(scan.folder / "scan/junit.xml").findall(".//failure")) == 12
    assert sorted(path.name for path in scan.folder.iterdir()) == ["kernels.py", "scan", "suite.py"]


def test_an_upgrade_that_breaks_working_tests_fails_the_gate(scan):
    (scan.folder / "upgrade.py").write_text("""
import triton
from kernels import *
IS_OLD = "3.6.0" in triton.__file__
def test_always_fails():
    crash()
def test_comes_to_the_crash():
    crash() if not IS_OLD else fill[(1,)](Pointer(), 2, 16)
def test_uses_what_is_gone():
    triton.jit if IS_OLD else triton.gone
""")
    code, found = scan("--triton", "3.9.0", "--only-new", "--", "pytest", "upgrade.py")
    assert (code, [(each["category"], each["new"]) for each in found["problems"]]) == (
        1,
        [("crash", True), ("test", True)],
    )
    cases = ElementTree.parse(scan.folder / "scan/junit.xml").findall(".//failure/..")
    assert [case.get("name").partition("::")[2] for case in cases] == [
        "test_comes_to_the_crash",
        "test_uses_what_is_gone",
    ]


def test_a_failure_that_the_program_catches_is_named_on_the_terminal(scan):
    (scan.folder / "bench.py").write_text("import kernels\ntry: kernels.too_many_threads()\nexcept Exception: pass")
    result = repro("scan", "bench.py", "--target", "cuda:80", "--triton", "3.6.0", cwd=scan.folder)
    assert result.returncode == 0, result.stderr
    assert "fill on cuda:80 (3.6.0): the program catches this error\n    It needs 2,048 threads" in result.stdout


@pytest.mark.slow
def test_unittest_is_followed_and_a_second_scan_compiles_nothing(scan):
    command = "--", "python", "-m", "unittest", "--failfast", "suite"
    (_, first), (_, second) = scan(*command), scan(*command)
    assert [seen["tests"] for problem in first["problems"] for seen in problem["seen"]] == [
        ["suite.TestCases.test_crash", "suite.TestSetUp.test_first", "suite.TestSetUp.test_second"]
    ]
    assert [gap["name"] for gap in first["gaps"]] == ["suite.TestCases.test_skipped"]
    assert (first["compiled"], second) == (2, {**first, "compiled": 0})


@pytest.mark.slow
def test_a_kernel_that_the_program_does_not_use_with_the_next_triton_is_no_problem(scan):
    script = """
@triton.jit
def with_block_pointer(p):
    tl.store(tl.make_block_ptr(p, (16,), (1,), (0,), (16,), (0,)), tl.zeros((16,), tl.float32))
if "3.6.0" in triton.__file__ or {always}:
    with_block_pointer[(1,)](Pointer())
crash()
"""
    code, found = scan("--triton", "3.9.0", "--only-new", script=script.format(always=False))
    assert (code, [problem["new"] for problem in found["problems"]]) == (0, [False])
    code, found = scan("--triton", "3.9.0", "--only-new", script=script.format(always=True))
    assert (code, [problem["new"] for problem in found["problems"]]) == (1, [True, False])
    assert [seen["triton"] for seen in found["problems"][0]["seen"]] == ["3.9.0"]


@pytest.mark.slow
def test_a_program_runs_with_each_triton(scan):
    script = """
def launch(warps):
    @triton.jit
    def kernel(p):
        tl.store(p, 1)
    kernel[(1,)](Pointer(), num_warps=warps)
launch(4 if "3.6.0" in triton.__file__ else 64)
"""
    _, found = scan("--triton", "3.9.0", script=script)
    ((seen,),) = [problem["seen"] for problem in found["problems"]]
    assert (seen["triton"], seen["module"]) == ("3.9.0", "__main__.launch")


@pytest.mark.slow
def test_a_compile_is_named_by_all_its_constants(scan):
    names = [f"A_CONSTANT_WITH_A_LONG_NAME_{number}" for number in range(12)]
    script = f"""
@triton.jit
def kernel({", ".join(f"{name}: tl.constexpr = 0" for name in names)}):
    pass
kernel[(1,)](num_warps=64)
"""
    (label,) = scan(script=script)[1]["problems"][0]["seen"][0]["compiles"]
    assert label == ", ".join([*(f"{name}=0" for name in names), "num_warps=64", "num_stages=3"])


@pytest.mark.slow
def test_a_further_crash_starts_only_the_interpreter_that_verifies_it(scan, tmp_path):
    def started(name, script):
        """With --python, every interpreter that sees a Triton is this one."""
        (python := tmp_path / name).write_text(f'#!/bin/sh\necho "$*" >> "$0.log"\nexec {sys.executable} "$@"\n')
        python.chmod(0o755)
        script += f"print({name!r}, file=open('runs', 'a'), flush=True)"
        _, found = scan("--python", python, "-j", "1", "--shrink", "--allow-writes", script=script)
        bundles = [read_bundle(scan.folder / "scan" / problem["bundle"]).manifest for problem in found["problems"]]
        assert all(bundle["verified"] and "3.9.0" in str(bundle["releases"]) for bundle in bundles)
        lines = python.with_suffix(".log").read_text().splitlines()
        return len(bundles), Counter(re.sub(r"\S*/\S* ?", "", line) for line in lines)

    first = """
@triton.jit
def hinted(p):
    tl.store(p, tl.load(p, cache_modifier=".ca", eviction_policy="evict_first"))
hinted[(1,)](Pointer())
"""
    second = """
@triton.jit
def ordered(p):
    tl.store(p, tl.load(p).to(tl.float8e5))
ordered[(1,)](Pointer("float64"))
"""
    with_no_message = """
@triton.jit
def divided(p):
    tl.store(p + tl.arange(0, 2), tl.full((2,), 4, tl.int32) // tl.full((2,), 0, tl.int32))
divided[(1,)](Pointer("int32"))
"""
    (few, alone), (more, together) = started("alone", first), started("together", first + second + with_no_message)
    assert (few, more, (together - alone).total()) == (1, 3, 2), together - alone
    assert (scan.folder / "runs").read_text().split() == ["alone", "together"]


@pytest.mark.slow
def test_a_kernel_with_no_copy_is_compiled_by_the_program_on_each_triton(scan):
    script = """
import triton.language.standard as standard
standard.cdiv = lambda *_: 0
crash()
fill[(1,)](Pointer(), 2, 16)
"""
    _, found = scan("--triton", "3.9.0", script=script)
    assert [run["recorded_with"] for run in found["runs"]] == ["3.6.0", "3.9.0"]
    assert [[seen["triton"] for seen in problem["seen"]] for problem in found["problems"]] == [["3.6.0", "3.9.0"]]
    assert (found["complete"], found["compiles"], found["problems"][0]["new"]) == (True, 4, False)


@pytest.mark.slow
def test_a_condition_is_a_problem_beside_the_others_and_each_gets_a_bundle(scan):
    script = "fill[(1,)](Pointer(), 2, 3)\nfill[(1,)](Pointer(), 2, 16)\nfill[(1,)](Pointer('float16'), 2, 16)"
    (scan.folder / "scan/1").mkdir(parents=True)
    (scan.folder / "scan/1/repro.zip").write_bytes(b"")
    _, found = scan("--when", "'f16' in ttir", "--shrink", "--budget", "0", "--no-explain", script=script)
    bundles = [read_bundle(scan.folder / "scan" / problem["bundle"]) for problem in found["problems"]]
    assert [bundle.failure.kind.value for bundle in bundles] == ["frontend", "condition"]
    assert [problem["bundle"] for problem in found["problems"]] == ["1-2/repro.zip", "2/repro.zip"]
    assert found["problems"][1]["seen"][0]["compiles"] == ["p=*fp16, B=16, num_warps=4, num_stages=3"]


@pytest.mark.slow
def test_a_cluster_does_the_compiling(scan, tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1)
        _, found = scan("--cluster", cluster.address, script="crash()\nfill[(1,)](Pointer(), 2, 16)")
    assert ([problem["failure"]["kind"] for problem in found["problems"]], found["compiled"]) == (["assertion"], 2)


def test_options_that_have_no_effect_on_a_scan_are_named(scan):
    (scan.folder / "one.py").write_text("from kernels import *\nfill[(1,)](Pointer(), 2, 16)")

    def idle(*flags):
        result = repro("scan", "one.py", "--target", "cuda:80", "--triton", "3.6.0", *flags, cwd=scan.folder)
        assert result.returncode == 0, result.stderr
        return re.findall(r"(--[\w-]+) has no effect", result.stdout + result.stderr)

    assert idle("--baseline", "3.9.0", "--repo", ".", "--allow-writes") == ["--repo", "--baseline"]
    assert idle("--baseline", "3.6.0", "--when", "shared > base.shared") == []
