"""Bad input gets one clear message and its exit code; odd input gets the usual result."""

import json
import sys
import venv

import pytest

from support import CorpusCase, repro
from triton_repro import api
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.targets import machine_has_gpu, parse_target
from triton_repro.report.bundle.archive import read_bundle, write_bundle

CRASH = CorpusCase("tuple-store-pointer")
FLAGS = ["--triton", "3.6.0", "--target", "cuda:80"]
FINE = """import torch, triton, triton.language as tl
@triton.jit
def k(p):
    tl.store(p, 1)
x = torch.zeros(1, device="cuda")
k[(1,)](x)
"""


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("text", "flags", "code", "words"),
    [
        (None, FLAGS, 2, "k.py: no such file"),
        (FINE, FLAGS, 1, "k.py does not fail: 1 kernel compiled for cuda:80"),
        ("print('hello')", FLAGS, 1, "it compiled no Triton kernel"),
        ("import missing_library", FLAGS, 2, "outside Triton's compiler"),
        ("import os; os.abort()", FLAGS, 2, "was killed by SIGABRT outside Triton's compiler"),
        (FINE + "[][int(x.item())]", FLAGS, 2, "kernels are compiled and not run"),
        (FINE.replace("    ", ""), FLAGS, 2, "k.py, line 4: the body of `def k(...)` is not indented"),
        ("def f(:\n", FLAGS, 2, "k.py, line 1: invalid syntax"),
        (FINE, ["--triton", "3.0.77", "--target", "cuda:80"], 2, "pip has no triton==3.0.77 for this Python. Choose"),
        (FINE, ["--triton", "2.1.0", "--target", "cuda:80"], 2, "older than 3.0.0"),
        (FINE, ["--triton", "nowhere/", "--target", "cuda:80"], 2, "neither a release nor a folder"),
        (FINE, ["--target", "h100"], 2, "this is not a target"),
        (FINE, [*FLAGS, "--python", "no-such-python"], 2, "no such program"),
        (FINE, [*FLAGS, "-o", "missing/repro.zip"], 2, "missing or not writable"),
        (FINE, [*FLAGS, "-o", "k.py"], 2, "never replaced"),
        pytest.param(
            FINE,
            ["--triton", "3.6.0"],
            2,
            "no GPU. Name the one",
            marks=pytest.mark.skipif(machine_has_gpu(), reason="has a GPU"),
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input(tmp_path, text, flags, code, words):
    if text is not None:
        (tmp_path / "k.py").write_text(text)
    result = repro("shrink", "k.py", "--json", *flags, cwd=tmp_path)
    assert (result.returncode, words in result.stderr) == (code, True), result.stderr
    assert "Traceback" not in result.stderr
    assert words in json.loads(result.stdout)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["k.py"] * (text is not None)


@pytest.mark.needs_triton
def test_a_laptops_own_graphics_do_not_hide_the_need_for_a_target(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("triton_repro.model.targets.GPU_DEVICE_FILES", ["/dev/null"])
    (tmp_path / "k.py").write_text(FINE)
    with pytest.raises(ReproError, match=r"k\.py finds no GPU that it can use\. Name the one to compile for"):
        api.capture(tmp_path / "k.py", Settings(triton="3.6.0"))


@pytest.mark.needs_triton
def test_a_bundle_that_compiles_here_names_its_own_release(shrunk, tmp_path):
    bundle = read_bundle(shrunk("pipelined-branch-dot"))
    manifest = {**bundle.manifest, "kernel": "FusedGate"}
    write_bundle(tmp_path / "a.zip", {**bundle.files, "manifest.json": json.dumps(manifest).encode()})
    result = repro("shrink", "a.zip", "--triton", "3.6.0", cwd=tmp_path)
    assert result.returncode == 1
    assert "The bundle was written for Triton 3.0.0, and this is 3.6.0." in result.stderr
    assert "`FusedGate` does not fail" in result.stderr


def test_an_interpreter_without_triton(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (tmp_path / "k.py").write_text("import triton")
    with pytest.raises(ReproError, match="needs triton, which this Python lacks"):
        api.capture(
            tmp_path / "k.py", Settings(target=parse_target("cuda:80"), python=str(tmp_path / "venv/bin/python"))
        )


@pytest.mark.needs_triton
def test_a_front_end_failure_shows_the_users_line_first(tmp_path):
    result = repro("shrink", CRASH.script, *CRASH.flags, "--budget", "0", cwd=tmp_path)
    first, second, *_ = result.stdout.splitlines()
    assert first.endswith("kernel.py, line 54:")
    assert second.strip() == "tl.store(dest, packed, mask=cols < width)"
    assert "Next: go on with `repro shrink repro.zip --triton 3.3.1`" in result.stdout


SAVED = {
    "crlf-and-bom": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "latin-1-declared": lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no-break-spaces": lambda text: text.replace("    ", "\xa0" * 4).encode(),
}


@pytest.mark.needs_triton
@pytest.mark.parametrize("form", SAVED)
def test_scripts_as_people_save_them(tmp_path, form):
    text = (
        "import triton, triton.language as tl, sibling\n"
        "@triton.jit\n"
        "def k(p):\n"
        "    # café\n"
        "    tl.store((p,), 1)\n"
        "k.warmup(sibling.POINTER, grid=(1,))\n"
    )
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "sibling.py").write_text("import triton\nPOINTER = triton.MockTensor(triton.language.float32)\n")
    (folder / "mon noyau é.py").write_bytes(SAVED[form](text))
    settings = Settings(target=parse_target("cuda:80"), triton="3.6.0", python=sys.executable, jobs=1)
    finding = api.capture(folder / "mon noyau é.py", settings)
    assert finding.case.source.endswith("def k(p):\n    tl.store((p,), 1)\n")
    place = finding.case.origins[finding.failure.line]
    assert (place.file, place.line) == (str(folder / "mon noyau é.py"), 5 + (form == "latin-1-declared"))
    assert len(list(folder.iterdir())) == 2
