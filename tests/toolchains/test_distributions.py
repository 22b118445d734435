"""Releases among nightlies, forks and other distributions' back ends."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import release
from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.toolchains.choose import choose_toolchain
from triton_repro.toolchains.pip import describe_interpreter
from triton_repro.toolchains.releases import Releases

NIGHTLY = "3.6.0+git9844da95"


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """Its index is a folder, named relative to the working one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wheels").mkdir()
    for version in ("3.6.0", NIGHTLY, "3.7.0+git0000aaaa", "3.7.0+gitffff0000"):
        with zipfile.ZipFile(f"wheels/fork-{version}-py3-none-any.whl", "w") as wheel:
            info = f"fork-{version}.dist-info"
            wheel.writestr("triton/__init__.py", version)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: fork\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels", "REPRO_CACHE_DIR": "own"}.items():
        monkeypatch.setenv(name, value)
    return Releases(package="fork")


def fetched(releases, version):
    return (releases.toolchain(version).folders[0] / "triton/__init__.py").read_text()


@pytest.mark.heavy
def test_a_nightly_is_not_taken_for_the_release(fork):
    assert fetched(fork, "3.6.0") == "3.6.0"
    assert list(map(str, fork.offered())) == ["3.6.0"]


@pytest.mark.parametrize("ask", [Releases.offered, lambda releases: releases.toolchain("3.6.0")])
def test_a_platform_with_no_wheel_is_not_blamed_on_the_network(fork, ask):
    Path("wheels/foreign-3.6.0-py3-none-manylinux2014_s390x.whl").touch()
    with pytest.raises(ReproError, match=r"has foreign, but no wheel of it for Python .*\nChoose another Python"):
        ask(Releases(package="foreign"))


def test_a_name_that_the_index_lacks_is_not_blamed_on_the_platform(fork):
    with pytest.raises(ReproError, match="Check the name"):
        Releases(package="missing").offered()


@pytest.mark.slow
def test_a_short_number_and_a_nightly_by_its_name(fork):
    assert (fetched(fork, "3.6"), fetched(fork, NIGHTLY)) == ("3.6.0", NIGHTLY)
    assert list(map(str, fork.cached())) == ["3.6"]


@pytest.mark.parametrize(
    ("distribution", "package"),
    [
        (None, "triton"),
        ("pytorch-triton", "triton"),
        ("pytorch_triton_rocm", "triton"),
        ("triton-nightly", "triton"),
        ("pytorch-triton-xpu", "triton-xpu"),
        ("fbtriton", "fbtriton"),
    ],
)
def test_whose_releases_a_triton_is_compared_with(distribution, package):
    assert Releases.of(Toolchain(), TritonInfo("3.6.0", distribution, None, "3.11", Path(), Path())).package == package


@pytest.mark.needs_triton
@pytest.mark.parametrize("as_folder", [False, True])
def test_another_distributions_back_ends_are_not_loaded(as_folder, tmp_path, monkeypatch, request):
    entries = {"triton_xpu": "intel = triton.backends.intel\namd = triton.backends.amd", "plugin": "mine = mine"}
    for name, text in entries.items():
        info = tmp_path / f"site/{name}-3.2.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name.replace('_', '-')}\nVersion: 3.2.0\n")
        (info / "entry_points.txt").write_text(f"[triton.backends]\n{text}\n")
    (tmp_path / "site/mine").mkdir()
    for module, name in (("compiler", "CUDABackend"), ("driver", "CudaDriver")):
        (tmp_path / f"site/mine/{module}.py").write_text(f"from triton.backends.nvidia.{module} import {name}")
    (tmp_path / "copy").symlink_to(release("3.6.0").folders[0])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    describe_interpreter.cache_clear()
    request.addfinalizer(describe_interpreter.cache_clear)
    env = choose_toolchain(triton=str(tmp_path / "copy") if as_folder else "3.6.0").environment(tmp_path)
    command = [sys.executable, "-c", "import triton; print(*sorted(triton.backends.backends))"]
    expected = ["amd", "mine", "nvidia"] if as_folder else ["amd", "nvidia"]
    assert subprocess.check_output(command, env=env, text=True).split() == expected
