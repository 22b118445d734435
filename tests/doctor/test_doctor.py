"""Each fault is made in a copy of a real release, whose large files are links."""

import json
import os
import shutil

import pytest

from support import CorpusCase, release, repro

pytestmark = pytest.mark.needs_triton


def copy_of(version, folder):
    def copy(source, target):
        (os.symlink if os.path.getsize(source) > 1 << 20 else shutil.copy2)(source, target)

    for site in release(version).folders:
        shutil.copytree(site, folder, copy_function=copy, dirs_exist_ok=True)
    return folder


@pytest.fixture
def site(tmp_path):
    return copy_of("3.6.0", tmp_path / "site")


def doctor(triton, *arguments, env=None):
    result = repro("doctor", "--triton", triton, *arguments, "--json", env=env)
    problems = json.loads(result.stdout)["problems"]
    assert result.returncode == (1 if problems else 0)
    assert all(problem["fix"] for problem in problems)
    return [problem["what"] for problem in problems]


def test_a_sound_installation(site):
    assert doctor(site, env={"TRITON_CACHE_DIR": str(site / "cache")}) == []


def test_distributions_over_each_other(site):
    shutil.copytree(site / "triton-3.6.0.dist-info", site / "pytorch_triton_xpu-3.1.0+91b14bf559.dist-info")
    assert doctor(site) == [
        "pytorch-triton-xpu 3.1.0+91b14bf559 and triton 3.6.0 are installed over each other: "
        "each unpacks to triton/, so its files are a mixture."
    ]


def test_a_changed_file_is_found_by_doctor_and_noted_by_shrink(site, tmp_path):
    changed = site / "triton" / "testing.py"
    changed.write_bytes(changed.read_bytes().replace(b"# ", b"#-", 1))
    expected = "Files of triton 3.6.0 differ from its RECORD: triton/testing.py (changed)."
    assert doctor(site) == [expected]
    script = CorpusCase("cache-hint-conflict").small
    result = repro("shrink", script, "--triton", site, "--target", "cuda:80", "--budget", "0", "--json", cwd=tmp_path)
    assert result.returncode == 0
    assert [problem["what"] for problem in json.loads(result.stdout)["problems"]] == [expected]
    assert str(tmp_path) not in result.stdout


@pytest.mark.parametrize(("pin", "count"), [("triton==3.5.1", 1), ("triton~=3.6.0", 0), ("triton-xpu==3.6.0", 1)])
def test_the_pin_of_torch(site, pin, count):
    (site / "torch-2.9.1.dist-info").mkdir()
    metadata = f'Name: torch\nRequires-Dist: {pin}; platform_system == "Linux"\nRequires-Dist: triton<1; extra == "x"\n'
    (site / "torch-2.9.1.dist-info" / "METADATA").write_text(metadata)
    expected = f"torch 2.9.1 pins {pin}, but triton 3.6.0 is installed. torch.compile is tested only with its own pin."
    assert doctor(site) == [expected] * count


def test_the_pin_says_nothing_of_a_folder_that_is_named(site, tmp_path):
    (tmp_path / "torch-2.9.1.dist-info").mkdir()
    (tmp_path / "torch-2.9.1.dist-info" / "METADATA").write_text("Name: torch\nRequires-Dist: triton==3.5.1\n")
    assert doctor(site, env={"PYTHONPATH": str(tmp_path)}) == []


def test_a_missing_ptxas(site):
    (site / "triton" / "backends" / "nvidia" / "bin" / "ptxas").unlink()
    assert doctor(site, "--target", "cuda:80") == [
        "Files of triton 3.6.0 differ from its RECORD: triton/backends/nvidia/bin/ptxas (missing).",
        "ptxas is missing or cannot be run, and Triton needs it for cuda:80.",
    ]


def test_a_triton_that_does_not_import(site):
    (site / "triton" / "_C" / "libtriton.so").unlink()
    assert "does not import" in doctor(site)[1]


@pytest.mark.skipif(os.path.exists("/usr/bin/ld.lld") or os.path.exists("/opt/rocm"), reason="this machine has ld.lld")
def test_a_missing_linker():
    expected = "The linker ld.lld is missing, and this Triton needs it for hip:gfx942."
    assert doctor("3.2.0", "--target", "hip:gfx942") == [expected]


def test_a_release_older_than_the_gpu():
    assert doctor("3.2.0", "--target", "cuda:120") == [
        "triton 3.2.0 is older than the GPU: its ptxas does not know sm_120."
    ]
    assert doctor("3.0.0", "--target", "hip:gfx950") == [
        "triton 3.0.0 is older than the GPU: its LLVM does not know gfx950."
    ]


def test_stray_variables_are_named_without_their_values():
    assert doctor(
        "3.6.0", env={"TRITON_INTERPRET": "1", "MLIR_ENABLE_DUMP": "hush", "TRITON_LIBCUDA_PATH": "/hush"}
    ) == [
        "MLIR_ENABLE_DUMP is set, so every pass prints its IR.",
        "TRITON_INTERPRET is set, so kernels are interpreted, not compiled.",
        "TRITON_LIBCUDA_PATH names a file that does not exist.",
    ]
