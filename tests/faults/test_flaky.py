"""A real segfault that is made to happen on half of all compiles."""

import pytest

from support import release, repro
from triton_repro.bundle.archive import read_bundle

COIN = """
import os as _os
from ._C.libtriton import passes as _passes

_add_pipeline = _passes.ttgpuir.add_pipeline
_passes.ttgpuir.add_pipeline = lambda *arguments: _add_pipeline(*arguments) if _os.urandom(1)[0] % 2 else None
"""


@pytest.fixture
def flaky_triton(tmp_path):
    real, folder = release("3.0.0").folders[0] / "triton", tmp_path / "flaky/triton"
    folder.mkdir(parents=True)
    for path in real.iterdir():
        if path.name not in ("__init__.py", "__pycache__"):
            (folder / path.name).symlink_to(path)
    (folder / "__init__.py").write_text((real / "__init__.py").read_text() + COIN)
    return folder.parent


def test_it_shrinks_to_a_case_that_still_shows_it(machine, flaky_triton, undisturbed):
    output = machine.shrink("--triton", flaky_triton)
    assert "It is flaky: about" in output
    manifest = machine.assert_holds_the_crash()
    assert 0.1 < manifest["failure_rate"] < 0.9
    assert manifest["size"]["source_tokens"][1] <= 1.5 * read_bundle(undisturbed).manifest["size"]["source_tokens"][1]
    assert repro("run", machine.bundle, "--triton", "3.0.0").returncode == 1
