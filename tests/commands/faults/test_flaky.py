"""A real crash that is made to happen on half of all compiles."""

import shutil

import pytest

from support import CorpusCase, release, repro
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

COIN = """
import os as _os
from ._C.libtriton import passes as _passes

_add = _passes.ttgpuir.add_optimize_thread_locality
_passes.ttgpuir.add_optimize_thread_locality = lambda *arguments: _add(*arguments) if _os.urandom(1)[0] % 2 else None
"""


@pytest.fixture
def flaky_triton(tmp_path):
    real, folder = release("3.6.0").folders[0] / "triton", tmp_path / "flaky/triton"
    folder.mkdir(parents=True)
    for path in real.parent.glob("*.dist-info"):  # it names the back ends
        (folder.parent / path.name).symlink_to(path)
    for path in real.iterdir():
        if path.name not in ("__init__.py", "__pycache__"):
            (folder / path.name).symlink_to(path)
    (folder / "__init__.py").write_text((real / "__init__.py").read_text() + COIN)
    return folder.parent


@pytest.mark.slow
def test_it_shrinks_to_a_case_that_still_shows_it(machine, flaky_triton):
    case = CorpusCase("decayed-row-sum")
    shutil.copy(case.script, machine.work)
    assert "It is flaky: about" in machine.shrink("--triton", flaky_triton, "--target", "cuda:80")
    manifest = read_bundle(machine.bundle).manifest
    assert case.facts["message"] in manifest["failure"]["message"] and manifest["verified"]
    assert 0.1 < manifest["failure_rate"] < 0.9
    assert manifest["size"]["source_tokens"][1] <= 130  # from 398; with a steady failure, 78
    assert repro("run", machine.bundle, "--triton", "3.6.0").returncode == 1
