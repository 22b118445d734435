"""The ends of `repro bisect`, in the user's words or left out. The scan bug is in 3.5.0 and 3.6.0."""

import shutil
from pathlib import Path

import pytest

from support.bundles import change, manifest_of
from support.fake_upstream import Upstream
from support.transcripts import assert_told

CAME = 2
WENT = 5


@pytest.fixture
def upstream(machine, tmp_path, monkeypatch):
    releases = ["3.4.0", "3.4.0", "3.5.0", "3.6.0", "3.6.0", "3.7.0", "3.7.0"]
    made = Upstream(tmp_path / "upstream", releases, machine, monkeypatch)
    for release, index in {"3.4.0": 0, "3.5.0": 3, "3.6.0": 4, "3.7.0": 6}.items():
        made.git("tag", f"v{release}", made.commits[index])
    return made


def rows(**outcomes):
    return [{"version": name[1:].replace("_", "."), "outcome": outcome} for name, outcome in outcomes.items()]


@pytest.mark.parametrize(
    ("table", "flags", "culprit"),
    [
        (rows(v3_4_0="ok", v3_7_0="ok"), "", CAME),
        (rows(v3_4_0="ok", v3_7_0="ok"), "--fixed", WENT),
        (rows(v3_7_0="ok"), "", WENT),
        ([], "", CAME),
        ([], "repro.zip --fixed", WENT),
    ],
)
def test_with_no_ends_it_goes_on_to_the_commit(repro, crash_bundle, upstream, table, flags, culprit):
    change(crash_bundle, "manifest.json", releases=table)
    ran = repro(f"bisect {flags} --no-build --json" if flags else "bisect --json")
    assert (ran.json["candidates"][0], ran.json["fixed"]) == (upstream.commits[culprit], culprit == WENT)
    assert manifest_of()["bisect"]["candidates"] == ran.json["candidates"]


@pytest.mark.parametrize(
    ("ends", "culprit"),
    [
        ("2026-03-01..2026-03-05", CAME),
        ("2026-03-04..nightly --fixed", WENT),
        ("2026-03-04.. --fixed", WENT),
        ("torch2.8..2026-03-04", CAME),
    ],
)
def test_ends_on_main(repro, crash_bundle, upstream, ends, culprit):
    ran = repro(f"bisect {ends} --no-build --json")
    assert ran.json["candidates"] == [upstream.commits[culprit]]


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ("torch2.8..torch2.10", ("3.4.0", "3.6.0", "3.5.0")),
        ("torch==2.9.0+cu128..pytorch-2.12.0 --fixed", ("3.5.0", "3.7.0", "3.7.0")),
        ("..3.6.0", ("3.4.0", "3.6.0", "3.5.0")),
        ("3.3.0..", ("3.3.0", "3.6.0", "3.5.0")),
        ("..3.7.0 --fixed", ("3.6.0", "3.7.0", "3.7.0")),
        ("..3.6.0 crash.py --target cuda:86", ("3.3.0", "3.6.0", "3.5.0")),
        ("3.5.0.. crash.py --target cuda:86 --fixed", ("3.5.0", "3.7.0", "3.7.0")),
    ],
)
def test_ends_that_are_releases_give_the_release_and_need_no_clone(repro, crash_bundle, arguments, found):
    result = repro(f"bisect {arguments} --json").json
    assert (result["old"], result["new"], result["culprit"]) == found


def test_with_no_ends_the_answer_of_main_leads_to_the_fix(repro, crash_bundle, upstream):
    change(crash_bundle, "manifest.json", releases=[])
    upstream.listed[-1] = upstream.listed[-1].replace("3.7.0", "3.4.0")  # a nightly's number says nothing
    assert repro("run --triton nightly").code == 0
    assert repro("bisect --no-build --json").json["candidates"] == [upstream.commits[WENT]]


def test_a_path_with_two_dots_is_no_range(repro, crash_bundle, upstream):
    shutil.move(crash_bundle, "../moved.zip")
    assert repro("bisect ../moved.zip --no-build --json").json["candidates"][0] == upstream.commits[CAME]


def test_a_branch_of_the_user_comes_before_our_words(repro, crash_bundle, upstream):
    upstream.git("branch", "nightly", upstream.commits[CAME])
    ran = repro(f"bisect v3.4.0..nightly --repo {upstream.folder} --build make --json")
    assert (ran.json["culprit"], upstream.fetched) == (upstream.commits[CAME], [])


def test_ends_with_one_triton(repro, crash_bundle, upstream):
    runs = [repro(f"bisect {ends}") for ends in ("torch2.10..torch2.11", "3.6..torch2.11", "2026-03-07..nightly")]
    assert {ran.code for ran in runs} == {1}
    assert all("So it is not Triton's version that differs." in ran.err for ran in runs)
    assert not any("Testing" in ran.err for ran in runs)


def test_a_failure_that_no_release_lacks(repro, crash_bundle):
    change(crash_bundle, "manifest.json", releases=rows(v3_3_0="other", v3_4_0="same", v3_7_0="same"))
    assert_told("bisect-no-edge", repro("bisect"))


def test_a_misuse_gets_one_message(repro, crash_bundle, upstream):
    assert repro("bisect 2026-03-07..nightly").code == 1  # so that the clone is there
    change(shutil.copy(crash_bundle, Path("fork.zip")), "manifest.json", triton={"distribution": "fbtriton"})
    change(shutil.copy(crash_bundle, Path("unknown.zip")), "manifest.json", triton={})
    commands = [
        "crash.py",
        "missing.zip",
        "fork.zip",
        "unknown.zip",
        "torch2.8..torch2.99 --offline",
        "torch2.1..torch2.9",
        "torch2.x..torch2.9",
        "torch2.8..torch2.9 --package fbtriton",
        "2026-13-01..nightly",
        "2020-01-01..nightly",
        "..3.3.0",
    ]
    runs = [repro(f"bisect {command}") for command in commands]
    assert {ran.code for ran in runs} == {2}
    assert_told("bisect-bad-ends", *runs)
