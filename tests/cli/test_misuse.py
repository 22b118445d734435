"""A command that is refused gets the one that was probably meant."""

import shlex

import pytest

from support import repro
from triton_repro.cli.main import repro as commands
from triton_repro.cli.misuse import probably_meant


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    for name in ("k.py", "k.ttgir", "repro.zip"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("k.py --target cuda:90", "shrink k.py --target cuda:90"),
        ("repro.zip", "show repro.zip"),
        ("3.2.0..3.6.0", "bisect 3.2.0..3.6.0"),
        ("shrnk k.py", "shrink k.py"),
        ("reduce k.py", "shrink k.py"),
        ("help bisect", "bisect --help"),
        ("--target cuda:90 shrink k.py", "shrink --target cuda:90 k.py"),
        ("python k.py --lr 3", "shrink -- python k.py --lr 3"),
        ("shrink pytest tests -v -k bf16 --target cuda:90", "shrink --target cuda:90 -- pytest tests -v -k bf16"),
        ("shrink k.py --batch 8 --triton 3.6.0", "shrink k.py --triton 3.6.0 -- --batch 8"),
        ("shrink k.py data.bin", "shrink k.py -- data.bin"),
        ("shrink k.py cuda:90 3.6.0", "shrink k.py --target cuda:90 --triton 3.6.0"),
        ("shrink k.py --targt=sm_90 --no_explain", "shrink k.py --target=cuda:90 --no-explain"),
        ("shrink k.py --gpu H100", "shrink k.py --target cuda:90"),
        ("dump k.py --target gfx942", "dump k.py --target hip:gfx942"),
        ("bisect 3.2.0 3.6.0 k.py", "bisect 3.2.0..3.6.0 k.py"),
        ("bisect 3.2.0...3.6.0", "bisect 3.2.0..3.6.0"),
        ("bisect 3.2.0-3.6.0", "bisect 3.2.0..3.6.0"),
        ("bisect k.py 3.2.0..3.6.0", "bisect 3.2.0..3.6.0 k.py"),
        ("bisect --bad 3.6.0 --good 3.2.0", "bisect 3.2.0..3.6.0"),
        ("bisect --bad 3.6.0", "bisect ..3.6.0"),
        ("bisect --bad 3.6.0 3.2.0", "bisect 3.2.0..3.6.0"),
        ("bisect --good 3.6.0 --bad 3.2.0", "bisect 3.2.0..3.6.0 --fixed"),
        ("versions 3.4.0..", "versions --only 3.4.0.."),
        ("run k.py", "shrink k.py"),
        ("run repro.zip 3.9.0", "run repro.zip --triton 3.9.0"),
        ("show issue.md", "show repro.zip issue.md"),
    ],
)
def test_the_command_that_was_meant(typed, meant):
    assert shlex.join(probably_meant(shlex.split(typed), commands)) == meant


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "frobnicate",
        "shrink missing.py -j2 -o a.zip --target=cuda:90 -v",
        "shrink k.ttgir --batch 8",
        "shrink k.py --target nonsense",
        "shrink --target cuda:90 -- pytest --targt",
        "bisect --repo ../triton origin/main~9..feature/x k.py",
        "bisect --fixed 3.2.0..3.6.0 k.py",
        "show repro.zip crash.mlir",
        "run repro.zip other.zip",
        "cache prune nothing",
    ],
)
def test_no_guess_is_better_than_a_bad_one(typed):
    assert probably_meant(shlex.split(typed), commands) is None


@pytest.mark.heavy
@pytest.mark.parametrize(("typed", "meant"), [("k.py", "shrink k.py"), ("shrink pytest", "shrink -- pytest")])
def test_the_guess_follows_the_error(typed, meant):
    result = repro(*typed.split())
    assert (result.returncode, result.stderr.splitlines()[-1]) == (2, f"You may have meant: repro {meant}")
