"""The main job, on real crashes of real releases."""

import os
import subprocess
import venv

import pytest

from support import CorpusCase, corpus_crashes, repro
from triton_repro.lang.python.size import source_tokens
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.toolchains.releases import Releases

pytestmark = pytest.mark.needs_triton

CRASHES = corpus_crashes()
# For cases that have no `small.py`.
MOST_TOKENS = {"amd-scalar-scale-pipeline": 70, "async-copy-two-bytes": 85, "wide-tile-register-limit": 45}
each_crash = pytest.mark.parametrize("case", CRASHES, ids=lambda case: case.name)


@pytest.fixture(scope="session")
def run_with_only_triton(tmp_path_factory):
    """Runs a script in an interpreter that has no torch and not this package."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder / "venv", symlinks=True)
    releases = Releases(str(folder / "venv/bin/python"))

    def run(script, version):
        (folder / "repro.py").write_text(script)
        path = os.pathsep.join(map(str, releases.toolchain(version).folders))
        env = {"PYTHONPATH": path, "HOME": str(folder), "TMPDIR": str(folder), "PATH": os.defpath}
        return subprocess.run([releases.python, "repro.py"], cwd=folder, env=env, capture_output=True, text=True)

    return run


@each_crash
def test_the_failure_is_named(case, shrunk):
    facts, manifest = case.facts, read_bundle(shrunk(case.name)).manifest
    failure = manifest["failure"]
    assert (failure["kind"], failure["stage"]) == (facts["kind"], facts["stage"])
    assert (manifest["target"], manifest["triton"]["version"]) == (facts["target"], facts["triton"])
    assert manifest["complete"] and manifest["verified"]
    if facts["kind"] == "signal":
        assert failure["signal"] == facts["signal"]
        assert any(facts["frame"] in frame["function"] for frame in failure["stack"])
    else:
        assert facts["message"] in failure["message"]


@each_crash
def test_the_kernel_is_small(case, shrunk):
    bundle = read_bundle(shrunk(case.name))
    after = source_tokens(bundle.script)
    assert bundle.manifest["size"]["source_tokens"] == [source_tokens(case.script.read_text()), after]
    assert after <= (source_tokens(case.small.read_text()) if case.small.exists() else MOST_TOKENS.get(case.name, 200))


@each_crash
def test_the_script_fails_with_only_triton(case, shrunk, run_with_only_triton):
    facts = case.facts
    result = run_with_only_triton(read_bundle(shrunk(case.name)).script, facts["triton"])
    assert result.returncode != 0
    if facts["message"]:
        assert facts["message"] in result.stderr
    else:
        assert result.returncode < 0 or "PassManager::run failed" in result.stderr


@pytest.mark.parametrize("case", [c for c in CRASHES if c.facts["releases"].get("3.9.0") == "ok"], ids=lambda c: c.name)
def test_the_script_passes_where_the_bug_is_fixed(case, shrunk, run_with_only_triton):
    result = run_with_only_triton(read_bundle(shrunk(case.name)).script, "3.9.0")
    assert result.returncode == 0, result.stderr


def test_a_segfault_in_the_front_end_keeps_only_what_leads_to_it(shrunk):
    assert read_bundle(shrunk("gluon-permute-swizzled")).case.source.endswith(
        "def to_planes_kernel():\n"
        "    gl.allocate_shared_memory(\n"
        "        gl.float32, [64, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0])\n"
        "    ).permute((1, 0))\n"
    )


@pytest.mark.slow
def test_the_sink_does_not_make_the_ptx_grow(shrunk):
    before, after = read_bundle(shrunk("wide-tile-register-limit")).manifest["size"]["ir_ops"]
    assert after < before


def test_the_autotune_config_is_recorded(shrunk):
    config = read_bundle(shrunk("chained-dot-eight-warps")).manifest["config"]
    assert config == {"ROWS": "64", "COLS": "128", "STEP": "64", "num_warps": "8", "num_stages": "3"}


@pytest.mark.parametrize(("version", "code"), [("3.6.0", 1), ("3.2.0", 0), ("3.3.1", 125)])
def test_run_tells_same_from_ok_from_other(shrunk, version, code):
    assert repro("run", shrunk("turing-int8-dot"), "--triton", version).returncode == code


@pytest.mark.slow
def test_a_hang_is_reduced(tmp_path):
    case = CorpusCase("wide-sort-compile-cliff")
    result = repro("shrink", case.small, *case.flags, "--timeout", "3", "--no-explain", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    manifest = read_bundle(tmp_path / "repro.zip").manifest
    assert (manifest["failure"]["kind"], manifest["timeout"], manifest["verified"]) == ("hang", 3, True)
    before, after = manifest["size"]["source_tokens"]
    assert after < before


@pytest.mark.slow
def test_a_hang_that_there_is_no_time_to_verify_stays_whole(tmp_path):
    """The search's short wait lets through kernels that are only slow."""
    case = CorpusCase("wide-sort-compile-cliff")
    result = repro("shrink", case.small, *case.flags, "--timeout", "3", "--budget", "12", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    manifest = read_bundle(tmp_path / "repro.zip").manifest
    assert (manifest["holds_original"], manifest["verified"], manifest["complete"]) == (True, False, False)
