"""bench/suites.py draws and counts correctly, since the benchmark's figures for real suites rest on it."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def suites(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    return importlib.import_module("suites")


def result(*kernels, outcome="passed", peak_mib=1):
    return {"outcome": outcome, "kernels": list(kernels), "peak_mib": peak_mib}


def gap(name, kind="died"):
    return {"name": name, "kind": kind, "reason": "why"}


def problem(*tests):
    return {"failure": {}, "seen": [{"tests": list(tests)}]}


def test_misses_gaps_and_false_problems_are_counted(suites):
    tests = {
        "a.py::whole": result("k", "triton_poi_fused_0"),
        "a.py::silent": result("k", "other"),
        "a.py::died": result("k"),
        "b.py::not_imported": result("k"),
        "b.py2::lost": result("k"),
        "a.py::broken": result(outcome="failed"),
    }
    found = {
        "coverage": {"tests": {"a.py::whole": ["k", "triton_poi_fused_0", "extra"], "a.py::silent": ["k"]}},
        "gaps": [gap("a.py::died"), gap("b.py")],
        "problems": [problem("a.py::broken"), problem("a.py::broken", "a.py::whole"), problem()],
    }
    counts, _ = suites.judge(tests, found)
    assert counts == {
        "tests": 6,
        "pairs": 7,
        "seen": 3,
        "Inductor's": 1,
        "of those seen": 1,
        "silent misses": 2,
        "gaps": 2,
        "false problems": 2,
    }


def test_a_gap_of_the_command_covers_only_tests_that_never_ran(suites):
    found = {"coverage": {"tests": {"ran": []}}, "gaps": [gap("the command", "command")]}
    assert suites.gap_of("ran", found) is None
    assert suites.gap_of("never ran", found) == found["gaps"][0]


def test_a_function_with_many_parameters_does_not_fill_the_draw(suites):
    tests = [*(f"a.py::many[{number}]" for number in range(1000)), "a.py::one", "a.py::two"]
    drawn = suites.suites_record.draw(tests, 3, seed=1)
    assert sorted(test.partition("[")[0] for test in drawn) == ["a.py::many", "a.py::one", "a.py::two"]
    assert suites.suites_record.draw(tests[::-1], 3, seed=1) == drawn


def test_the_halves_share_out_the_first_usable_tests(suites):
    tests = {
        "failed": result("k", outcome="failed"),
        "huge": result("k", peak_mib=11),
        "first": result("k"),
        "no kernel": result(),
        "second": result("k"),
        "one too many": result("k"),
    }
    halves = suites.suites_record.split({"tests": tests}, 0, launching=2, others=1, max_mib=10)
    assert sorted(test for half in halves for test in half["tests"]) == ["first", "no kernel", "second"]
    assert [len(half["tests"]) for half in halves] == [2, 1]
