"""Whole scans, with the real compiler."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import psutil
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
    run.env = env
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
    gaps = {gap["name"].partition("::")[2]: gap for gap in found["gaps"]}
    lines = (LIBRARY / "suite.py").read_text().splitlines()
    assert {gap["file"] for gap in gaps.values()} == {"suite.py", "kernels.py"}
    assert [lines[gaps[name]["line"] - 1].strip() for name in ("test_dies", "test_exit")] == [
        'raise OSError("no driver")',
        "def test_exit():",
    ]
    assert "in test_dies" in gaps["test_dies"]["traceback"]
    assert "no driver" in (scan.folder / "scan/command.log").read_text()
    assert len(ElementTree.parse(scan.folder / "scan/junit.xml").findall(".//failure")) == 12
    assert sorted(path.name for path in scan.folder.iterdir()) == ["as_on_a_gpu.py", "kernels.py", "scan", "suite.py"]


def test_the_scan_changes_no_outcome_of_a_test(scan):
    code, found = scan("--", "pytest", "-p", "no:xdist", "as_on_a_gpu.py")
    assert (code, found["gaps"], found["problems"]) == (0, [], [])
    assert " 10 passed" in (scan.folder / "scan/command.log").read_text()
    tests = {name.partition("::")[2]: kernels for name, kernels in found["coverage"]["tests"].items()}
    assert tests["test_a_kept_launcher[1]"] == tests["test_a_kept_launcher[2]"] == ["with_helpers"]
    assert found["coverage"]["kernels_never_compiled"] == ["decayed_sum", "never_launched"]
    (passed_over,) = (row for row in found["excused"] if row["kernel"] == "sized")
    # Only a config that does not win fails, and only for the arguments of a call whose key is known.
    assert [name.partition("::")[2] for name in passed_over["tests"]] == ["test_a_known_key_with_other_constants"]


@pytest.mark.slow
def test_a_compiled_graph_counts_for_each_test_that_runs_it(scan):
    pytest.importorskip("torch")
    (scan.folder / "graphs.py").write_text("""
import pytest, torch
compiled = torch.compile(lambda x: x.sin() + 1)
@pytest.mark.parametrize("turn", ["first", "again", "after a reset"])
def test_it(turn):
    if turn == "after a reset":
        torch._dynamo.reset()
    compiled(torch.ones(64, device="cuda"))
""")
    first, *later = scan("--", "pytest", "graphs.py")[1]["coverage"]["tests"].values()
    assert len(first) == 1 and later == [first, first]


def test_an_operator_that_needs_a_gpu_is_a_gap_even_if_its_error_is_caught(scan):
    pytest.importorskip("torch")
    (scan.folder / "fallback.py").write_text("""
import contextlib, torch
from kernels import *
x = torch.ones(1, 2, 2, 2, device="cuda")
def test_caught():
    with contextlib.suppress(RuntimeError):
        torch.cudnn_grid_sampler(x, x)
        fill[(1,)](Pointer(), 2, 32)
def test_not_caught():
    torch.cudnn_grid_sampler(x, x)
def test_an_error_that_a_gpu_raises_too():
    with contextlib.suppress(RuntimeError):
        x + torch.ones(3, device="cuda")
    fill[(1,)](Pointer(), 2, 16)
""")
    code, found = scan("--", "pytest", "fallback.py")
    assert (code, sorted((gap["kind"], gap["name"], gap["line"]) for gap in found["gaps"])) == (
        125,
        [("died", "fallback.py::test_not_caught", 10), ("not-tried", "fallback.py::test_caught", 7)],
    )


@pytest.mark.slow
def test_padding_that_a_gpu_chooses_by_timing_is_a_gap(scan):
    pytest.importorskip("torch")
    (scan.folder / "products.py").write_text("""
import pytest, torch
CASES = {"timed": 2049, "aligned": 2048, "small": 9, "forced": 9}
@pytest.mark.parametrize("case", CASES)
def test_it(case):
    x = torch.empty(CASES[case], CASES[case], device="cuda", dtype=torch.float16)
    torch.compile(lambda x: x @ x, dynamic=False, options={"force_shape_pad": case == "forced"})(x)
""")
    found = scan("--", "pytest", "products.py")[1]
    gaps = [(gap["name"], gap["line"]) for gap in found["gaps"]]
    launching = [test for test, kernels in found["coverage"]["tests"].items() if kernels]
    assert (gaps, launching) == ([("products.py::test_it[timed]", 7)], ["products.py::test_it[forced]"])


def test_a_launch_waits_for_a_compile_in_a_pool_and_counts_for_each_test(scan):
    (scan.folder / "pooled.py").write_text("""
from concurrent.futures import ThreadPoolExecutor
from kernels import *
def test_first():
    with ThreadPoolExecutor(1) as pool, triton.AsyncCompileMode(pool):
        assert isinstance(fill[(1,)](Pointer(), 2, 16), triton.compiler.CompiledKernel)
        too_many_threads()
def test_again():
    too_many_threads()
""")
    found = scan("--", "pytest", "pooled.py")[1]
    assert (list(map(sorted, failing(found).values())), found["gaps"]) == ([["test_again", "test_first"]], [])


def test_max_configs_bounds_an_autotuner(scan):
    script = "triton.autotune([triton.Config({'B': 16 << n}) for n in range(5)], key=[])(fill)[(1,)](Pointer(), 2)"
    code, found = scan("--max-configs", "2", script=script)
    assert (code, found["compiles"], found["trimmed"]) == (
        0,
        2,
        [{"kernel": "fill", "module": "kernels", "configs": 5}],
    )


@pytest.mark.slow
def test_a_test_that_takes_too_much_memory_is_a_gap_and_the_rest_go_on(scan):
    (scan.folder / "greedy.py").write_text("""
import time
from kernels import *
def test_greedy():
    held = b"x" * (1200 << 20)
    time.sleep(60)
def test_modest():
    fill[(1,)](Pointer(), 2, 16)
""")
    code, found = scan("--memory", "900", "--", "pytest", "greedy.py")
    ((name, reason),) = [(gap["name"], gap["reason"]) for gap in found["gaps"]]
    assert (code, name, found["compiles"]) == (125, "greedy.py::test_greedy", 1) and "--memory" in reason


@pytest.mark.slow
def test_sigterm_leaves_the_reports_and_no_process(scan):
    (scan.folder / "long.py").write_text("""
import time
from kernels import *
def test_first():
    too_many_threads()
def test_slow():
    time.sleep(600)
def test_last():
    pass
""")
    command = [
        sys.executable,
        "-m",
        "triton_repro",
        "scan",
        "--target=cuda:80",
        "--triton=3.6.0",
        "--",
        "pytest",
        "long.py",
    ]
    env = {**os.environ, **{name: str(value) for name, value in scan.env.items()}}
    with subprocess.Popen(command, cwd=scan.folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if "long.py::test_slow (2 of 3)" in line and any(Path(env["REPRO_CACHE_DIR"]).glob("scans/*/results/*")):
                break
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        process.stderr.read()
    assert (process.returncode, psutil.wait_procs(children, timeout=10)[1]) == (130, [])
    found = json.loads((scan.folder / "scan/scan.json").read_text())
    assert [problem["seen"][0]["tests"] for problem in found["problems"]] == [["long.py::test_first"]]
    assert [gap["name"] for gap in found["gaps"]] == ["long.py::test_slow", "long.py::test_last", "the command"]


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
