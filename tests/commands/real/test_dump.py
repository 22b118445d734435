"""`repro dump`, on releases and on forks."""

import itertools
import json

import pytest

from support import repro
from triton_repro import api
from triton_repro.model.errors import NoFailure
from triton_repro.model.settings import Settings
from triton_repro.toolchains.releases import Releases

pytestmark = pytest.mark.needs_triton

SCRIPT = """\
import triton
import triton.language as tl


@triton.jit
def double(p):
    offsets = p + tl.arange(0, 64)
    tl.store(offsets, 2 * tl.load(offsets))


double.warmup(triton.runtime.jit.MockTensor(tl.float32), grid=(1,))
"""


def dumped(*arguments, folder):
    result = repro("dump", *arguments, "-o", folder, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("package", "version", "target", "stages"),
    [
        ("triton", "3.0.0", "cuda:80", "ttir ttgir llir ptx cubin"),
        ("triton", "3.3.1", "cuda:90", "ttir ttgir llir ptx cubin"),  # printing its debug scopes reads freed memory
        ("triton", "3.9.0", "hip:gfx942", "ttir ttgir llir amdgcn hsaco"),
        ("fbtriton", "3.7.4", "cuda:90", "ttir ttgir llir ptx cubin"),
        ("triton-xpu", "3.2.0b1", "xpu:pvc", "ttir ttgir llir spv"),
    ],
)
def test_every_stage_is_dumped(saved, tmp_path, package, version, target, stages):
    triton, folder = Releases(package=package).toolchain(version).folders[0], tmp_path / "passes"
    dump = dumped(saved(SCRIPT, "double.py"), "--triton", triton, "--target", target, folder=folder)
    passes = dump["passes"]
    assert (dump["failure"], dump["unknown"]) == (None, None)
    assert list(dict.fromkeys(step["stage"] for step in passes)) == stages.split()
    assert len(passes) > 30 and {step["changed"] for step in passes} == {True, False}
    assert sorted(path.name for path in folder.iterdir()) == [*(step["file"] for step in passes), "index.txt"]
    assert all("double" in (folder / step["file"]).read_text() for step in passes)
    assert not any(str(tmp_path) in (folder / step["file"]).read_text() for step in passes)
    with pytest.raises(NoFailure):  # its last file is an input again
        api.capture(folder / passes[-1]["file"], Settings(triton=str(triton), jobs=1))


def test_the_failing_pass_is_marked_and_its_file_fails(shrunk, tmp_path):
    passes = dumped(shrunk("pipelined-branch-dot"), "--triton", "3.0.0", folder=tmp_path)["passes"]
    assert [step["pass"] for step in passes if step["failed"]] == [passes[-1]["pass"]] == ["tritongpu-pipeline"]
    assert (tmp_path / "index.txt").read_text().endswith(f"FAILED     {passes[-1]['file']}\n")
    for step, following in itertools.pairwise(passes):
        before, after = ((tmp_path / file["file"]).read_text().partition("\n\n")[2] for file in (step, following))
        assert step["changed"] == (before != after)
    assert api.capture(tmp_path / passes[-1]["file"], Settings(triton="3.0.0", jobs=1)).failure.signal == "SIGSEGV"


def test_the_next_command_keeps_the_release(shrunk, tmp_path):
    result = repro("dump", shrunk("pipelined-branch-dot"), "--triton", "3.0.0", cwd=tmp_path)
    assert result.stdout.endswith("-ttgir-tritongpu-pipeline.mlir --triton 3.0.0`.\n")


def test_only_an_earlier_dump_is_replaced(shrunk, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    dumped(shrunk("cache-hint-conflict"), "--triton", "3.6.0", folder=tmp_path)
    passes = dumped(shrunk("turing-int8-dot"), "--triton", "3.6.0", folder=tmp_path)["passes"]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "index.txt", *(step["file"] for step in passes)}
    (tmp_path / "index.txt").write_text("mine")
    result = repro("dump", shrunk("turing-int8-dot"), "--triton", "3.6.0", "-o", tmp_path)
    assert (result.returncode, (tmp_path / "index.txt").read_text()) == (2, "mine")
    assert "is not from a dump" in " ".join(result.stderr.split())
