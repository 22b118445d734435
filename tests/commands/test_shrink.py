"""`repro shrink` with its options, and on each kind of input."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.bundles import change, files_of, manifest_of, outcomes
from support.programs import ON_3_6, PROGRAMS
from support.transcripts import assert_printed, assert_told
from triton_repro import api

FLAGS = f"{ON_3_6} -j 1"
QUICK = f"{FLAGS} --no-explain"
USERS_WORDS = ("running_total", "prices", "totals", "secret", "offsets")
SMALLEST = "def running_total(scale):\n    print('', tl.cumsum(scale.broadcast_to(16)))\n"


def users_words_in(path="repro.zip"):
    text = "".join(files_of(path).values())
    return [word for word in USERS_WORDS if word in text]


def test_a_bundle_holds_only_the_kernels_name_and_no_path(crash_bundle, tmp_path):
    assert users_words_in() == ["running_total"]
    assert str(tmp_path.parent) not in "".join(files_of().values())


def test_include_original_adds_the_users_kernel(repro):
    ran = repro(f"shrink crash.py {QUICK} --include-original --json")
    files = files_of()
    assert (ran.code, ran.json) == (0, manifest_of())
    assert "    secret = tl.load(prices + offsets) * 3\n" in files["original/repro.py"]
    assert {"original/case.json", "original/crash.mlir"} < set(files)
    assert SMALLEST in files["repro.py"]
    assert (ran.json["workarounds"], ran.json["conditions"], ran.json["releases"]) == ([], [], [])


def test_anonymize_leaves_no_name_even_in_the_original(repro):
    ran = repro(f"shrink crash.py {FLAGS} --anonymize --include-original")
    assert users_words_in() == []
    assert "original/repro.py" in files_of()
    assert (manifest_of()["anonymized"], manifest_of()["verified"]) == (True, True)
    assert_printed("shrink-anonymize", ran)


def test_a_budget_of_nothing_writes_the_original_and_another_run_goes_on(repro):
    first = repro(f"shrink crash.py {FLAGS} --budget 0")
    assert [manifest_of()[key] for key in ("complete", "holds_original")] == [False, True]
    second = repro("shrink repro.zip --triton 3.6.0 -j 1 --no-explain")
    assert [manifest_of()[key] for key in ("complete", "holds_original")] == [True, False]
    assert manifest_of()["size"]["source_tokens"] == [53, 22]
    assert_printed("shrink-budget", first, second)


def test_several_jobs_give_the_result_of_one(repro, crash_bundle):
    assert repro(f"shrink crash.py {ON_3_6} -j 3 -o three.zip").code == 0
    assert files_of("three.zip")["issue.md"] == files_of()["issue.md"]


def test_fetch_newest_asks_a_release_that_was_not_cached(repro, tmp_path):
    shutil.rmtree(next(tmp_path.glob("cache/releases/*/triton==3.7.0")))
    ran = repro(f"shrink crash.py {FLAGS} --fetch-newest --json")
    assert outcomes(ran.json["releases"]) == {"3.4.0": "ok", "3.6.0": "same", "3.7.0": "ok"}


def test_the_autotuners_configs_are_each_tried(repro):
    ran = repro(f"shrink tuned.py {FLAGS}")
    rows = [(row["config"], row["outcome"]) for row in manifest_of()["autotune"]]
    assert rows == [({"num_warps": "4"}, "ok"), ({"num_warps": "8"}, "same")]
    assert_printed("shrink-autotune", ran, repro("show"), repro("show repro.zip issue.md"))


def test_a_mistake_in_the_kernel_is_not_called_a_bug(repro):
    ran = repro(f"shrink typo.py {FLAGS}")
    assert manifest_of()["failure"]["kind"] == "frontend"
    assert "crash.mlir" not in files_of()
    assert_printed("shrink-typo", ran)


def test_a_second_crash_that_holds_more_of_the_kernel_stays_out_of_the_bundle(repro, tmp_path):
    ran = repro(f"shrink two_bugs.py {FLAGS}")
    (script,) = tmp_path.glob("cache/side-finds/*.py")
    assert "tl.flip(" in script.read_text()
    assert str(script) in ran.out
    assert "flip" not in "".join(files_of().values())


def test_include_original_brings_the_second_crash_too(repro):
    ran = repro(f"shrink two_bugs.py {FLAGS} --include-original --json")
    (find,) = ran.json["side_finds"]
    assert find["failure"]["message"] == "Pipeliner.cpp:340: Assertion `stage < numStages' failed."
    assert "tl.flip(" in files_of()[find["script"]]


def test_when_keeps_the_difference_from_the_baseline(repro):
    ran = repro(f"shrink limit.py {FLAGS} --when 'shared > base.shared' --baseline 3.4.0")
    assert manifest_of()["failure"]["kind"] == "condition"
    assert "if shared > 0:\n" in files_of()["repro.py"]
    reruns = [
        repro(f"run {flags}") for flags in ("--triton 3.4.0", "--triton 3.7.0", "--triton 3.7.0 --target cuda:90")
    ]
    assert [rerun.code for rerun in reruns] == [0, 1, 125]
    assert_printed("shrink-when", ran, *reruns, repro("show"), repro("show repro.zip issue.md"))


def test_ir_from_a_dump_is_reduced(repro):
    repro(f"dump crash.py {ON_3_6}")
    ran = repro("shrink passes/003-ttgir-tritongpu-pipeline.mlir --triton 3.6.0 -j 1")
    assert json.loads(files_of()["case.json"])["form"] == "ir"
    assert manifest_of()["size"] == {"source_tokens": None, "ir_ops": [10, 3]}
    assert_printed("shrink-ir", ran, repro("versions -j 1"), repro("show repro.zip issue.md"))


def test_ir_in_an_issue_needs_no_trust(repro, crash_bundle):
    Path("ir.md").write_text(f"It crashes on triton==3.6.0:\n\n```mlir\n{files_of()['crash.mlir']}```\n")
    ran = repro("shrink ir.md -j 1 --no-explain -o ir.zip --json")
    assert (ran.code, ran.json["triton"]["version"], ran.json["target"]) == (0, "3.6.0", "cuda:86")
    assert ran.json["failure"]["message"] == manifest_of()["failure"]["message"]


def test_the_python_of_an_issue_runs_only_with_trust(repro):
    refused = repro("shrink issue.md -j 1 --no-explain")
    assert (refused.code, Path("repro.zip").exists()) == (2, False)
    trusted = repro("shrink issue.md -j 1 --no-explain --trust")
    assert (manifest_of()["triton"]["version"], manifest_of()["target"]) == ("3.6.0", "cuda:86")
    assert_told("shrink-issue", refused, trusted)


def test_a_notebook_with_a_cell_that_was_not_run_is_not_said_to_pass(repro):
    sources = [PROGRAMS["passes.py"], "%%bash\npython crash.py\n"]
    cells = [{"cell_type": "code", "source": source, "outputs": [], "metadata": {}} for source in sources]
    Path("book.ipynb").write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))
    ran = repro(f"shrink book.ipynb {FLAGS}")
    assert ran.code == 125
    assert_told("shrink-notebook", ran)


def test_going_on_from_a_bundle_keeps_what_later_commands_found(repro, crash_bundle):
    repro("versions -j 1")
    repro("bisect 3.4.0..3.6.0")
    before = manifest_of()
    after = repro("shrink repro.zip --triton 3.6.0 -j 1 --no-explain -o again.zip --json").json
    assert outcomes(after["releases"]) == outcomes(before["releases"])
    for key in ("bisect", "workarounds", "conditions", "size"):
        assert after[key] == before[key]

    renamed = repro("shrink repro.zip --triton 3.6.0 -j 1 --no-explain --anonymize -o renamed.zip --json").json
    assert users_words_in("renamed.zip") == []
    assert (renamed["bisect"]["culprit"], renamed["bisect"]["steps"]) == ("3.5.0", [])
    assert renamed["workarounds"] == before["workarounds"]


def test_flags_that_did_nothing_are_named(repro, crash_bundle):
    ran = repro("shrink repro.zip --triton 3.6.0 -j 1 --no-explain --trust --include-data --baseline 3.4.0")
    named = [line.split()[0] for line in ran.err.splitlines() if line.startswith("--")]
    assert (ran.code, sorted(named)) == (0, ["--baseline", "--include-data", "--trust"])


def test_a_program_that_does_not_fail_gets_no_bundle(repro):
    runs = [repro(f"shrink passes.py {FLAGS}"), repro(f"shrink passes.py {FLAGS} --when 'shared > 0'")]
    assert [ran.code for ran in runs] == [1, 1]
    assert not Path("repro.zip").exists()
    assert_told("shrink-no-failure", *runs)


def test_bad_input_gets_one_message_and_changes_no_file(repro):
    Path("folder").mkdir()
    os.mkfifo("pipe")
    flags = ["-o folder", "-o nowhere/repro.zip", "-o pipe", "-o passes.py", "--when 'size > 1'", "--when base.shared"]
    runs = [repro(f"shrink crash.py {FLAGS} {each}") for each in flags]
    runs.append(repro(f"shrink missing.py {FLAGS}"))
    assert {ran.code for ran in runs} == {2}
    assert {path.name: path.read_text() for path in Path().iterdir() if path.is_file()} == PROGRAMS
    assert_told("shrink-bad-input", *runs)


@pytest.mark.parametrize("source", ["def (:", "def another(): pass"])
def test_a_bundle_with_a_broken_kernel_is_refused(repro, crash_bundle, source):
    change(crash_bundle, "case.json", source=source)
    ran = repro("shrink repro.zip --triton 3.6.0 -o again.zip")
    assert ran.code == 2
    assert ran.err.startswith("repro.zip: case.json is broken: ")


def test_the_api_gives_the_same_results_and_prints_nothing(machine, capsys):
    settings = api.Settings(target=api.parse_target("cuda:86"), triton="3.6.0", jobs=1)
    finding = api.capture("crash.py", settings)
    assert (finding.failure.pass_name, finding.rate, finding.triton.version) == ("tritongpu-pipeline", 1, "3.6.0")

    heard = []
    result = api.shrink("crash.py", "api.zip", settings, explain=False, on_failure=heard.append)
    assert [each.case for each in heard] == [finding.case]
    assert (result.path, result.shrunk.interrupted) == (Path("api.zip"), False)
    assert result.bundle.manifest == manifest_of("api.zip")
    assert SMALLEST in result.bundle.script

    assert api.run(result.bundle, api.Settings(triton="3.7.0")).verdict.value == "ok"
    table = api.versions("api.zip", first="3.6.0", last="3.7.0")
    assert outcomes(table.to_json()["releases"]) == {"3.6.0": "same", "3.7.0": "ok"}
    assert api.bisect("3.6.0", "3.7.0", "api.zip", fixed=True).culprit == "3.7.0"
    with pytest.raises(api.NoFailure):
        api.capture("passes.py", settings)
    assert tuple(capsys.readouterr()) == ("", "")
