"""What the commands do and say when a program writes files, on a real Triton."""

import json
import os
import shlex
import subprocess

import pytest

from support import IMPORTS, release, repro_command
from support.other_machine import USER, machine_for

pytestmark = pytest.mark.needs_triton

KERNEL = (
    IMPORTS
    + """@triton.jit
def double(x, y):
    i = tl.arange(0, 4)
    tl.store(y + i, tl.load(x + i) * 2)
"""
)
REFRESH = f"""import torch
{KERNEL}
x = torch.ones(4, device="cuda")
y = torch.zeros_like(x)
double[(1,)](x, y)
assert torch.equal(y, x * 2), "wrong result: keep the old weights"
torch.save(y, "weights.pt")
assert torch.load("weights.pt").shape == (4,)
"""
# With the winner on disk, the config that crashes Triton 3.6.0 is never compiled again.
TUNER = f"""import pathlib, torch
{KERNEL}
@triton.jit
def narrow(src, dst):
    i = tl.arange(0, 16)
    tl.store(dst + i, tl.load(src + i).to(tl.float8e5))

def test_tuned(tmp_path):
    (tmp_path / "log").write_text("tuning")
    x = torch.zeros(16, device="cuda", dtype=torch.float64)
    configs = [lambda: double[(1,)](x, x), lambda: narrow[(1,)](x, x.to(torch.float8_e5m2))]
    saved = pathlib.Path.home() / ".tuned"
    if not saved.exists():
        times = [triton.testing.do_bench(config) for config in configs]
        saved.write_text(str(times.index(min(times))))
    configs[int(saved.read_text())]()
"""
# It needs no torch, which takes seconds to import.
GIVES_UP = f"""{IMPORTS}@triton.jit
def nothing():
    pass

nothing[(1,)]()
try:
    open("weights.pt", "w").write("garbage")
except OSError:
    raise SystemExit(0)
"""


def run(top, arguments, method="OVERLAY", who="as is", script=GIVES_UP):
    (top / "work/program.py").write_text(script)
    (top / "work/weights.pt").write_text("precious")
    triton = release("3.6.0").folders
    machine = machine_for(method, who, needs=tuple(map(str, triton)))
    env = {**os.environ, "PIP_NO_INDEX": "1"}  # the release is in the cache
    if who == "user":
        env["REPRO_CACHE_DIR"] = str(top / "home/cache")
        for path in [top, *top.rglob("*")]:
            os.chown(path, USER, USER)
    command, *rest = shlex.split(arguments)
    which = ["--only", "3.6.0..3.6.0"] if command == "versions" else ["--triton", triton[0].resolve()]
    words = machine.command(*repro_command(command, *which, "--target", "cuda:90", *rest))
    result = subprocess.run(words, cwd=top / "work", env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return result.returncode, " ".join(result.stdout.decode().split())


def weights(top):
    return (top / "work/weights.pt").read_bytes()


@pytest.mark.parametrize("who", ["user", pytest.param("as is", marks=pytest.mark.slow)])
def test_a_check_that_is_passed_over_does_not_let_a_file_be_overwritten(top, who):
    code, output = run(top, "scan program.py", who=who, script=REFRESH)
    assert (code, weights(top)) == (0, b"precious"), output
    assert "these files were not kept: weights.pt. To keep them, add --allow-writes." in output


@pytest.mark.parametrize("method", ["AUDIT_HOOKS", pytest.param("LANDLOCK", marks=pytest.mark.slow)])
def test_a_refused_save_is_named_as_the_reason_for_an_early_end(top, method):
    code, output = run(top, "shrink program.py", method, script=REFRESH)
    assert (code, weights(top)) == (125, b"precious"), output
    assert "program.py may have ended early: repro refused weights.pt" in output
    assert ("only Python protected your files" in output) == (method == "AUDIT_HOOKS")


def test_made_up_timings_do_not_outlive_a_scan(top):
    code, output = run(top, "scan -- python -m pytest -q --junitxml=report.xml program.py", script=TUNER)
    assert code == 1 and "narrow on cuda:90" in output
    assert "were not kept: report.xml, ~/.tuned. " in output
    assert list((top / "home").iterdir()) == []
    assert sorted(os.listdir(top / "work")) == ["program.py", "scan", "weights.pt"]


def test_a_scan_is_not_clear_after_a_refused_write_that_the_program_caught(top):
    code, output = run(top, "scan program.py", "LANDLOCK")
    assert (code, weights(top)) == (125, b"precious"), output
    (gap,) = json.loads((top / "work/scan/scan.json").read_text())["gaps"]
    assert gap["kind"] == "command" and "repro refused weights.pt" in gap["reason"]


@pytest.mark.parametrize(
    "command",
    ["scan program.py", "dump program.py", pytest.param("versions --test 'python program.py'", marks=pytest.mark.slow)],
)
def test_writes_can_be_allowed(top, command):
    _, output = run(top, f"{command} --allow-writes")
    assert weights(top) == b"garbage" and "--allow-writes has no effect" not in output and "not kept" not in output


def test_a_test_can_use_what_it_builds_and_leaves_nothing(top):
    _, output = run(top, "versions --test 'echo exit 0 > built && sh built && python program.py'")
    assert "the test passes (not kept without --allow-writes: built, weights.pt)" in output
    assert weights(top) == b"precious" and not (top / "work/built").exists()


def test_a_test_that_fails_for_a_refused_write_blames_no_triton(top):
    _, output = run(top, "versions --test 'echo garbage > weights.pt'", "LANDLOCK")
    assert "unknown" in output and "the test may need --allow-writes" in output
    assert weights(top) == b"precious"
