"""Whole runs, with real compiles and the interpreter in place of a GPU; see pretend_gpu/sitecustomize.py."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest

from support import kernel_case, release, repro
from support.gpu import pretend_to_have_a_gpu
from triton_repro import api
from triton_repro.commands.capture import open_suspects
from triton_repro.commands.context import open_context
from triton_repro.gpu.compare import check_all
from triton_repro.gpu.conclusion import pass_diff
from triton_repro.gpu.configs import verdicts_from_checks
from triton_repro.gpu.find_wrong import find_wrong
from triton_repro.gpu.runner import GpuRunner
from triton_repro.inputs.source import classify
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch
from triton_repro.model.manifest import FORMAT
from triton_repro.model.targets import machine_has_gpu
from triton_repro.runners.runner import Limits
from triton_repro.toolchains.assemblers import Assembler, version_of

pytestmark = pytest.mark.needs_triton

HERE = Path(__file__).parent
PROGRAM = """\
import torch, triton, triton.language as tl

@triton.jit
def double(x_ptr):
    tl.store(x_ptr, tl.load(x_ptr) * 2)

@triton.jit
def wave(x_ptr, out_ptr):
    i = tl.program_id(0)
    tl.store(out_ptr + i, tl.cos(tl.load(x_ptr + i)))

x, out = torch.tensor([0.1, 0.2, 0.3, 0.9], device="cuda"), torch.zeros(4, device="cuda")
double[(1,)](x)
wave[(4,)](x, out)
torch.cuda.synchronize()
torch.testing.assert_close(out, x.cos())
"""


class Heard(api.Listener):
    def __init__(self, stop_at=None):
        self.said = []
        self._stop_at = stop_at
        self._extents = set()

    def say(self, text):
        self.said.append(text)

    def working(self, activity, detail=""):
        if activity == self._stop_at and "tokens" in detail:
            self._extents.add(detail.partition(",")[0])
            if len(self._extents) > 1:  # the kernel has become smaller
                self._stop_at = None
                raise KeyboardInterrupt


def wheels_own(toolchain, triton):
    """Whatever else this machine has."""
    path = str(triton.folder / "backends" / "nvidia" / "bin" / "ptxas-blackwell")
    return [Assembler(path, version_of(path), "the wheel")]


@pytest.fixture
def settings(monkeypatch):
    pretend_to_have_a_gpu(monkeypatch)
    monkeypatch.setattr(
        "triton_repro.gpu.sanitizer.shutil.which", lambda name, path=None: None if "sanitizer" in name else name
    )
    monkeypatch.setattr("triton_repro.gpu.controls.assemblers", wheels_own)
    return api.Settings(triton=str(release("3.6.0").folders[0]), jobs=1, timeout=120)


def test_a_fault_is_traced_to_its_launch_and_the_kernel(settings):
    finding = api.capture(HERE / "cases" / "misaligned.py", settings)
    assert (finding.failure.kind, finding.failure.message) == ("device", "misaligned address")
    assert finding.case.origins[finding.failure.line].line == 19
    assert finding.suspect.notes[:4] == [
        "The kernel is the likely cause, not the compiler.",
        "It is launch 2 of `packed_rms`, with grid (6,).",
        "misaligned.py, line 15: `multiple_of` is false: a value is not a multiple of 8.",
        "misaligned.py, line 19: this load is not aligned to 16 bytes.",
    ]


@pytest.mark.slow
def test_a_wrong_result_is_reduced_to_a_bundle_without_the_data(settings, tmp_path, monkeypatch):
    (tmp_path / "waves.py").write_text(PROGRAM)
    # Without a budget, Ctrl-C writes no bundle of a kernel that is hardly reduced.
    interrupting = Heard("Reducing the kernel")
    cut_short = api.shrink(tmp_path / "waves.py", tmp_path / "repro.zip", settings, interrupting, budget=3600)
    assert cut_short.bundle.manifest["complete"] is False
    heard = Heard()
    bundle = api.shrink(tmp_path / "waves.py", tmp_path / "repro.zip", settings, heard).bundle
    assert any(text.startswith("Going on from an earlier run") for text in heard.said)
    launch = bundle.manifest["launch"]
    assert (bundle.manifest["kernel"], bundle.failure.kind, bundle.manifest["verified"]) == ("wave", "mismatch", True)
    assert (launch["blame"], launch["stage"], launch["data"]) == ("compiler", "ptxas", "patterns")
    assert launch["grid"] == [[4], [1]]
    changes = [row["change"] for row in bundle.manifest["workarounds"]]
    assert changes == [{"DISABLE_PTXAS_OPT": "1"}, {"TRITON_PTXAS_PATH": "ptxas 12.9.86"}]
    assert b".entry wave" in bundle.files["kernel.ptx"]
    assert launch["summary"][-1].startswith("This report is for NVIDIA")
    assert (bundle.manifest["format"], launch["pass"]) == (FORMAT, None)
    assert "tl.cos(" in bundle.case.source
    assert "tl.load(" not in bundle.case.source
    assert not any(b"/triton-repro-" in contents for contents in bundle.files.values())
    assert api.run(bundle, settings).verdict == "same"
    assert api.run(replace(bundle, script=bundle.script.replace("tl.cos(", "tl.sin(")), settings).verdict == "ok"

    monkeypatch.undo()
    if not machine_has_gpu():
        without_a_gpu = repro("run", tmp_path / "repro.zip", "--triton", "3.6.0")
        assert without_a_gpu.returncode == 125
        assert "needs a cuda:90 GPU" in without_a_gpu.stdout + without_a_gpu.stderr


SPINNING = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"STEP": step}) for step in (1, 0, 2)], key=[])
@triton.jit
def secret_walk(start_ptr, out_ptr, STEP: tl.constexpr):
    position = tl.load(start_ptr)
    while position < 4:
        position += STEP
    tl.store(out_ptr, position * 3)

secret_walk[(2,)](torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda"))
torch.cuda.synchronize()
"""


@pytest.mark.slow
def test_a_hang_in_one_config_is_reduced_under_other_names(settings, tmp_path):
    (tmp_path / "walk.py").write_text(SPINNING)
    bundle = api.shrink(
        tmp_path / "walk.py", tmp_path / "repro.zip", replace(settings, timeout=4), anonymize=True
    ).bundle
    manifest = bundle.manifest
    assert (bundle.failure.kind, manifest["launch"]["blame"], manifest["verified"]) == ("hang", "kernel", True)
    assert [row["outcome"] for row in manifest["autotune"]] == ["ok", "same", "ok"]
    assert manifest["launch"]["summary"][1].startswith("At `while ")
    assert "* 3" not in bundle.case.source
    assert not any(b"secret_walk" in contents for contents in bundle.files.values())


def recorded(value, warps=4, hint=""):
    """A launch of a program that exited with 0."""
    source = (
        "@triton.jit\ndef kernel(x_ptr, out_ptr):\n"
        "    cell = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]\n"
        f"    x = tl.load(x_ptr + cell)\n    tl.store(out_ptr + cell, {value})\n    {hint}\n"
    )
    pointers = {"x_ptr": "Pointer('float32', at='b0')", "out_ptr": "Pointer('float32', at='b1')"}
    launch = Launch((1,), (Buffer("b0", "float32", 256, "ramp", "0.5, 1"), Buffer("b1", "float32", 256)))
    case = replace(kernel_case(source, "cuda:90", {"num_warps": str(warps)}, **pointers), launch=launch)
    configs = [{"num_warps": "4"}, {"num_warps": "2"}]
    sighting = RecordedLaunch(Kind.MISMATCH, 1, (), {}, passed=True)
    return Suspect(case, "kernel", None, {"num_warps": str(warps)}, configs, sighting=sighting)


def examined(suspect, runner):
    """Compare a launch in full, as one of a program whose check has failed."""
    with contextlib.ExitStack() as cleanup:
        failing = replace(suspect, sighting=replace(suspect.sighting, passed=False))
        return check_all([failing], runner, cleanup, in_full=True)[0]


@pytest.fixture(scope="module")
def runner():
    with pytest.MonkeyPatch.context() as patch:
        pretend_to_have_a_gpu(patch)
        patch.setattr("triton_repro.gpu.controls._MOST_ASSEMBLERS", 0)
        with GpuRunner(recorded("x").case, release("3.6.0"), Limits(120)) as opened:
            yield opened


@pytest.mark.slow
def test_the_pass_without_which_it_is_right_is_the_control(runner):
    case = find_wrong([recorded("tl.sum(x[:, :, None] * x[None, :, :], axis=2)")], runner).suspect.case
    assert str(case.launch.control) == "pass triton-combine left out"
    diff = pass_diff(case.launch.control, runner.trace(case)).splitlines()
    assert any(line.startswith("+") and "tt.dot" in line for line in diff)


@pytest.mark.slow
def test_a_pass_is_left_out_where_the_interpreter_is_no_reference(runner, monkeypatch):
    monkeypatch.setattr("triton_repro.gpu.compare.is_valid_reference", lambda *_: False)
    monkeypatch.setattr("triton_repro.gpu.controls._MOST_VARIANTS", 1)
    checked = examined(recorded("tl.sum(x[:, :, None] * x[None, :, :], axis=2)"), runner)
    assert str(checked.control) == "pass triton-combine left out"


@pytest.mark.slow
@pytest.mark.parametrize("hint", ["", "tl.assume(tl.program_id(0) > 0)"])
def test_the_interpreter_is_the_last_reference(runner, hint):
    case = find_wrong([recorded("tl.floor(x)", hint=hint)], runner).suspect.case
    assert runner.run(case).failure.message == "The outputs differ from those with Triton's interpreter."
    assert runner.run(replace(case, source=case.source.replace("floor", "ceil"))).passed


@pytest.mark.slow
def test_each_config_gets_its_row(runner):
    wrong = find_wrong([recorded("tl.sqrt(x)", warps) for warps in (4, 2)], runner)
    assert wrong.suspect.config == {"num_warps": "2"}
    assert verdicts_from_checks(wrong.suspect, wrong.checked) == {0: "ok", 1: "same"}


def test_a_false_hint_that_did_no_harm_is_no_wrong_result(runner):
    with pytest.raises(api.NoFailure, match=r"`assume` is false.\nIt did no harm here, but you should fix it"):
        find_wrong([recorded("tl.sqrt(x)", hint="tl.assume(tl.program_id(0) > 0)")], runner)


@pytest.mark.slow
def test_a_hint_that_the_first_audit_does_not_reach_is_still_named(runner, monkeypatch):
    monkeypatch.setattr("triton_repro.gpu.compare.QUICK_AUDIT_SECONDS", 1e-6)
    monkeypatch.setattr("triton_repro.gpu.controls._MOST_VARIANTS", 1)
    checked = examined(recorded("x + 1", hint="tl.assume(tl.program_id(0) > 0)"), runner)
    assert [flaw.text for flaw in checked.audit.flaws] == ["`assume` is false"]


def test_where_all_references_agree_nothing_is_blamed(runner):
    with pytest.raises(api.NoFailure, match="1 gave the same result as Triton's interpreter") as raised:
        find_wrong([recorded("x + 1")], runner)
    assert raised.value.facts == {"kernel": None, "launch": {"blame": None, "leads": [], "checked": 1, "total": 1}}


def test_a_program_with_a_bug_of_its_own_is_not_run_again(settings, tmp_path):
    counted = f"open({str(tmp_path / 'runs')!r}, 'a').write('.')\n"
    (tmp_path / "typo.py").write_text(counted + PROGRAM.replace("wave[(4,)]", "waev[(4,)]"))
    with pytest.raises(api.ReproError, match="NameError"), open_context(settings) as context:
        open_suspects(classify(tmp_path / "typo.py"), context)
    assert (tmp_path / "runs").read_text() == "."
