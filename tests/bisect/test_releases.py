"""`repro versions`, `repro bisect` over releases, and `repro cache`, on real wheels."""

import importlib.util
import json
import shutil

import pytest

from support import CorpusCase, release, repro, with_kept_original
from triton_repro.bisect.followed import choose_failure
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.report.bundle.archive import read_bundle, write_bundle

CHAINED = CorpusCase("chained-dot-eight-warps")


def outcomes(ran):
    assert ran.returncode == 0, ran.stderr
    return {row["version"]: row["outcome"] for row in json.loads(ran.stdout)["releases"]}


@pytest.mark.needs_triton
def test_a_bundle_keeps_its_table_and_the_next_command_is_printed(bundle):
    ran = repro("versions", "--only", "..3.1", "--json", cwd=bundle.parent)
    assert outcomes(ran) == {"3.0.0": "same", "3.1.0": "ok"}
    assert "Next: repro bisect 3.0.0..3.1.0 --fixed\n" in ran.stderr
    saved = {row["version"]: row["outcome"] for row in read_bundle(bundle).manifest["releases"]}
    assert outcomes(ran).items() <= saved.items()


@pytest.mark.slow
@pytest.mark.skipif(bool(importlib.util.find_spec("triton")), reason="`same` would be the installed Triton's failure")
def test_a_script_needs_no_release_named_and_a_gpu_that_is_too_new_is_not_its_failure():
    script = CorpusCase("amd-pointer-select").small
    found = outcomes(repro("versions", script, "--target", "hip:gfx950", "--only", "3.1.0..3.6.0", "--json"))
    assert [found[version] for version in ("3.1.0", "3.5.1", "3.6.0")] == ["other", "ok", "same"]


@pytest.mark.needs_triton
@pytest.mark.parametrize("installed", [None, "3.6.0"])
def test_ir_is_read_by_the_newest_release_that_can(shrunk, tmp_path, monkeypatch, installed):
    if installed:
        monkeypatch.setenv("PYTHONPATH", str(release(installed).folders[0]))
    (tmp_path / "crash.mlir").write_bytes(read_bundle(shrunk(CHAINED.name)).files["crash.mlir"])
    found = outcomes(repro("versions", "crash.mlir", "--only", "3.2.0..3.3.0", "--json", cwd=tmp_path))
    assert found == {"3.2.0": "same", "3.3.0": "unknown"}


@pytest.mark.needs_triton
def test_the_original_answers_where_the_reduced_kernel_meets_another_failure(bundle):
    before = read_bundle(bundle)
    case = json.loads(before.files["case.json"])
    case["source"] = case["source"].replace("tl.dot(", "tl.no_such_feature(")
    write_bundle(bundle, {**before.files, "case.json": json.dumps(case).encode()})
    command = ["versions", bundle, "--only", "3.1.0..3.1.0", "--json"]
    assert outcomes(repro(*command)) == {"3.1.0": "other"}

    with_kept_original(bundle, before.case)

    detail = "every stage compiled (the original kernel; the reduced one fails in another way)"
    (row,) = json.loads(repro(*command).stdout)["releases"]
    assert (row["outcome"], row["detail"], row["program"], row["reduced"]) == ("ok", detail, "original", "other")


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("words", "parent", "culprit"), [("3.0.0..3.2.0", "3.1.0", "3.2.0"), ("3.2.0..3.6.0 --fixed", "3.2.0", "3.3.0")]
)
def test_the_release_that_broke_it_and_the_one_that_fixed_it(shrunk, shared_folder, cache, words, parent, culprit):
    """On 3.3 the reduced kernel meets another bug, so the original, which a shrink leaves in the cache, answers."""
    shutil.copy(shrunk(CHAINED.name), cache / "repro.zip")
    (cache / "originals").symlink_to(shared_folder / "originals")
    ends, *flags = words.split()
    ran = repro("bisect", ends, *flags, "--json", cwd=cache)
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["culprit"], result["candidates"], result["builds"]) == (0, culprit, [culprit], 0)
    assert " ".join([f"Next: repro bisect {parent}..{culprit}", *flags, "--commits\n"]) in ran.stderr


@pytest.mark.slow
def test_another_failure_between_the_ends_gives_both_edges():
    script = CorpusCase("amd-pointer-select").small
    ran = repro("bisect", "3.6.0..3.8.0", script, "--fixed", "--target", "hip:gfx950", "--json")
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["culprit"]) == (125, None)
    assert result["edges"] == {"failure_stops": "3.7.0", "first_compiles": "3.8.0"}


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["3.2.0"], "is not a range"),
        (["3.6.0..3.2.0"], "Put the older release first: 3.2.0..3.6.0"),
        (["3.2.0..9.9.9"], "pip has no triton 9.9.9"),
        (["3.0.0..3.2.0", "--build", " "], "Give one, or leave out --build"),
    ],
)
def test_mistakes(bundle, arguments, message):
    ran = repro("bisect", *arguments, cwd=bundle.parent)
    assert ran.returncode == 2
    assert message in ran.stderr


def test_which_failure_a_table_follows():
    ok = Outcome()
    crash = Outcome(Failure(Kind.SIGNAL, "ttgir"))
    error = Outcome(Failure(Kind.FRONTEND, "frontend", "TypeError: odd"))
    missing = Outcome(Failure(Kind.FRONTEND, "frontend", "module 'triton.language' has no attribute 'gather'"))
    assert choose_failure([[crash], [ok], [crash]]) == (2, 0, crash.failure)
    assert choose_failure([[error, ok], [ok, crash], [ok, crash], [error, ok]]) == (1, 1, crash.failure)
    assert choose_failure([[missing], [error], [ok]]) == (1, 0, error.failure)
    assert choose_failure([[missing], [ok]]) is None


@pytest.mark.needs_triton
def test_flags_that_do_nothing_are_named(bundle):
    said = repro("bisect", "3.0.0..3.2.0", bundle, "--fixed", "--cache-limit", "1", "-j", "1").stderr
    assert "--cache-limit has no effect" in said and "--jobs has no effect" in said


@pytest.mark.needs_triton
def test_the_cache_is_listed_and_pruned_and_other_files_in_it_stay(cache):
    (cache / "releases").unlink()
    release = cache / "releases/abi/triton==3.0.0"
    build = cache / "builds" / f"{'a' * 40}-{'b' * 12}"
    for folder in (release, build, cache / "builds/mine"):
        folder.mkdir(parents=True)
        (folder / "file").write_bytes(bytes(1000))

    def listed():
        entries = json.loads(repro("cache", "--json").stdout)["entries"]
        return [(entry["part"], entry["name"], entry["bytes"]) for entry in entries]

    assert listed() == [("builds", "a" * 10, 1000), ("releases", "triton==3.0.0", 1000)]
    assert json.loads(repro("cache", "prune", "--json").stdout) == {"freed_bytes": 1000}  # it was never finished
    (cache / "backend-stubs").mkdir()
    (cache / "backend-stubs/file").write_bytes(bytes(10))
    assert listed()[-1] == ("backend-stubs", "backend-stubs", 10)
    assert json.loads(repro("cache", "prune", "--all", "--json").stdout) == {"freed_bytes": 1010}
    assert listed() == []
    assert (cache / "builds/mine/file").exists()
