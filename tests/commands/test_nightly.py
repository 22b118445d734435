"""`--triton nightly`: is it fixed on main? The scan bug is in 3.5.0 and 3.6.0."""

import shutil

import pytest

from support.bundles import change, files_of, manifest_of, write_files
from support.fake_upstream import Upstream


@pytest.fixture
def upstream(machine, tmp_path, monkeypatch):
    """The last commit has no nightly. The one before lacks the bug, and its nightly has the lowest number."""
    made = Upstream(tmp_path / "upstream", ["3.7.0", "3.6.0", "3.3.0", "3.4.0", "3.6.0"], machine, monkeypatch)
    made.listed.pop()
    return made


def test_one_download_answers_and_the_bundle_keeps_it(repro, crash_bundle, upstream):
    before = files_of()
    crash_bundle.chmod(0o600)
    ran = repro("run --triton nightly")
    version = upstream.nightlies[3]
    answer = (
        f"The reduced kernel compiles with {version}, and so does the original kernel. "
        f"That is the nightly of commit {upstream.commits[3]} on main, from 2026-03-04."
    )
    assert (ran.code, upstream.fetched) == (0, [version])
    assert ran.out.splitlines()[1:] == [answer, "Saved in repro.zip."]
    after = files_of()
    assert {name for name in after if after[name] != before.get(name)} == {"manifest.json", "issue.md", "report.html"}
    assert all(answer in text for text in (after["issue.md"], after["report.html"], repro("show").out))
    assert crash_bundle.stat().st_mode & 0o777 == 0o600

    older = repro(f"run --triton {upstream.nightlies[1]} --json")
    assert (older.code, older.json["nightly"]["commit"]) == (1, upstream.commits[1])
    assert [row["outcome"] for row in manifest_of()["nightlies"]] == ["same", "ok"]
    assert answer in files_of()["issue.md"]

    assert repro("shrink repro.zip --triton 3.6.0 -j 1 --anonymize").code == 0
    assert upstream.commits[3] in files_of()["issue.md"]


def test_without_the_original_it_is_not_called_fixed(repro, crash_bundle, upstream, tmp_path):
    shutil.rmtree(tmp_path / "cache" / "originals")
    assert "The original kernel was not tried there." in repro("run --triton nightly").out


def test_the_words_of_the_original_stay_out_of_the_bundle(repro, crash_bundle, upstream, tmp_path):
    (original,) = (tmp_path / "cache" / "originals").iterdir()
    original.write_text(original.read_text().replace("(secret)", "(secert)"))
    assert repro(f"run --triton {upstream.nightlies[2]}").code == 125
    assert manifest_of()["nightlies"][0]["original"] == "other"
    assert not [name for name, text in files_of().items() if "secert" in text]


def zip_again_with_its_folder(path):
    write_files(path, {"notes.txt": "mine", **{f"repro/{name}": text for name, text in files_of(path).items()}})


@pytest.mark.parametrize(
    ("prepare", "arguments"),
    [
        (lambda path: path.chmod(0o444), ""),
        (zip_again_with_its_folder, ""),
        (lambda path: None, "--target cuda:90"),
        (lambda path: shutil.copy(path, "other.zip"), "repro.zip other.zip"),
        (lambda path: change(path, "manifest.json", programs={"TRITON_PTXAS_PATH": "ptxas 13.0"}), ""),
    ],
)
def test_a_bundle_that_is_left_alone(repro, crash_bundle, upstream, prepare, arguments):
    prepare(crash_bundle)
    before = crash_bundle.read_bytes()
    assert repro(f"run {arguments} --triton nightly").code in (0, 125)
    assert (crash_bundle.read_bytes(), upstream.fetched) == (before, [upstream.nightlies[3]])


def test_a_failure_on_main_is_not_called_fixed_in_a_release(repro, upstream):
    del upstream.listed[2:]
    assert repro("shrink crash.py --triton nightly --target cuda:86 -j 1").code == 0
    issue = files_of()["issue.md"]
    assert f"commit {upstream.commits[1]} on main" in issue
    assert "compiles with 3.7.0" in issue and "Fixed in" not in issue
    assert upstream.fetched == [upstream.nightlies[1]]


def test_a_version_needs_no_clone_and_the_newest_says_what_is_missing(repro, crash_bundle, upstream, monkeypatch):
    monkeypatch.setenv("REPRO_UPSTREAM", "missing")
    assert repro(f"run --triton {upstream.nightlies[3]}").code == 0
    assert manifest_of()["nightlies"][0]["commit"] == upstream.commits[3][:8]
    unlisted = repro("run --triton 3.6.0+git0123abcd")
    assert (unlisted.code, "pip has no triton==3.6.0+git0123abcd" in unlisted.err) == (2, True)
    monkeypatch.setenv("REPRO_NIGHTLY_INDEX", "")
    no_index = repro("run --triton nightly")
    assert (no_index.code, no_index.err.startswith("There are no nightlies")) == (125, True)
