"""`repro run` and `repro show`, which take bundles from other people."""

import shutil
from pathlib import Path

import pytest

from support.bundles import change, files_of, manifest_of, write_files
from support.programs import ON_3_6, write_launch_bundle
from support.transcripts import assert_printed, assert_told


@pytest.mark.parametrize(
    ("flags", "code", "outcome"),
    [
        ("--triton 3.6.0", 1, "same"),
        ("--triton 3.7.0", 0, "ok"),
        ("--triton 3.3.0", 125, "other"),
        ("", 125, "unknown"),
    ],
)
def test_the_exit_code_suits_git_bisect(repro, crash_bundle, flags, code, outcome):
    ran = repro(f"run {flags} --json")
    assert (ran.code, ran.json["outcome"], ran.json["tries"]) == (code, outcome, 1)


def test_a_flaky_failure_must_stay_away_many_times(repro, crash_bundle):
    change(crash_bundle, "manifest.json", failure_rate=0.5)
    ran = repro("run --triton 3.7.0 --json")
    assert (ran.code, ran.json["tries"]) == (0, 13)


def test_a_folder_is_grouped_by_failure(repro, crash_bundle):
    Path("inbox").mkdir()
    shutil.copy(crash_bundle, "inbox/first.zip")
    repro(f"shrink limit.py {ON_3_6} -j 1 --budget 0 -o inbox/limit.zip")
    repro(f"shrink crash.py {ON_3_6} -j 1 --budget 0 -o inbox/unreduced.zip")
    Path("inbox/cut.zip").write_bytes(crash_bundle.read_bytes()[:100])
    runs = [repro("run inbox --triton 3.6.0"), repro("run inbox --triton 3.4.0")]
    assert [ran.code for ran in runs] == [1, 2]
    assert_printed("run-folder", *runs)


def test_show_prints_a_file_or_the_manifest_and_starts_no_compiler(repro, machine, crash_bundle):
    machine.servers.clear()
    assert repro("show repro.zip repro.py").out == files_of()["repro.py"]
    assert repro("show --json").json == manifest_of()
    assert_printed("show", repro("show"), repro("show repro.zip issue.md"))
    assert machine.servers == []


def test_show_names_code_that_is_easy_to_overlook(repro, crash_bundle):
    change(crash_bundle, "manifest.json", config={"num_warps": "8", "BLOCK": "len(open('notes').read())"})
    assert "BLOCK=len(open('notes').read())" in repro("show").out


def test_a_launch_is_shown_and_run(repro, machine):
    machine.has_gpu = True
    write_launch_bundle("launch.zip", "device")
    repro("shrink launch.zip --triton 3.6.0 -j 1")
    assert_printed("show-launch", repro("show"), repro("show repro.zip issue.md"), repro("run --triton 3.6.0"))


def test_a_bundle_that_was_unpacked_and_zipped_again_opens(repro, crash_bundle):
    write_files("again.zip", {f"repro/{name}": text for name, text in files_of().items()})
    assert repro("show again.zip").out == repro("show").out


def test_a_damaged_bundle_gets_one_message(repro, crash_bundle):
    files = files_of()
    damaged = {
        "no-case.zip": {name: text for name, text in files.items() if name != "case.json"},
        "cut-json.zip": files | {"manifest.json": "{"},
        "list.zip": files | {"manifest.json": "[]"},
        "no-format.zip": files | {"manifest.json": "{}"},
        "newer.zip": files | {"manifest.json": '{"format": 99}'},
        "outside.zip": files | {"../notes.txt": ""},
        "twice.zip": files | {"REPRO.PY": ""},
        "unprintable.zip": files | {"notes\a.txt": ""},
    }
    for name, members in damaged.items():
        write_files(name, members)
    Path("text.zip").write_text("not a zip")
    Path("prefixed.zip").write_bytes(b"# notes\n" + crash_bundle.read_bytes())
    runs = [repro(f"show {name}") for name in [*damaged, "text.zip", "prefixed.zip", "missing.zip"]]
    assert {ran.code for ran in runs} == {2}
    assert_told("show-damaged", *runs)
