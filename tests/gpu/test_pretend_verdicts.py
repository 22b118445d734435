"""Verdicts on whole programs, with real compiles and the interpreter in place of a GPU."""

import pytest

from support import release
from support.gpu import pretend_to_have_a_gpu
from triton_repro import api

pytestmark = [pytest.mark.needs_triton, pytest.mark.slow]

KERNEL = """\
import torch, triton, triton.language as tl

@triton.jit
def apply(x_ptr, out_ptr, rounds, BLOCK: tl.constexpr, num_stages: tl.constexpr):
    for turn in tl.range(rounds, num_stages=num_stages):
        at = turn * BLOCK + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, {formula})

x = torch.rand(512, device="cuda") + 1
out = torch.zeros(512, device="cuda")
"""
LAUNCH = "apply[(1,)](x, out, 4, BLOCK=128, num_stages=3)\n"
WAIT = "torch.cuda.synchronize()\n"


@pytest.fixture
def capture(monkeypatch, tmp_path):
    pretend_to_have_a_gpu(monkeypatch)
    monkeypatch.setattr("triton_repro.gpu.controls._MOST_ASSEMBLERS", 0)
    settings = api.Settings(triton=str(release("3.6.0").folders[0]), jobs=2, timeout=120)

    def run(formula, rest, listener=None):
        (tmp_path / "model.py").write_text(KERNEL.format(formula=formula) + rest)
        return api.capture(tmp_path / "model.py", settings, listener)

    return run


class Heard(api.Listener):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


def test_the_failing_tests_launch_is_examined_and_the_compiler_is_cleared(capture):
    tests = """
import pytest

@pytest.mark.parametrize("rounds", [4, 5, 3, 6])
def test_doubles(rounds):
    x, out = torch.rand(768, device="cuda"), torch.zeros(768, device="cuda")
    compiled = apply.warmup(x, out, rounds, BLOCK=128, num_stages=3, grid=(1,))
    compiled[(1, 1, 1)](x, out, rounds, 128, 3)
    torch.cuda.synchronize()
    assert torch.equal(out[:512], x[:512] * 2)

if __name__ == "__main__":
    raise SystemExit(pytest.main([__file__, "-q", "-p", "no:cacheprovider"]))
"""
    heard = Heard()
    with pytest.raises(api.Inconclusive, match=r"^It is not the compiler") as raised:
        capture("tl.load(x_ptr + at) * 2", tests, heard)
    launch = raised.value.facts["launch"]
    assert (launch["blame"], launch["checked"], launch["total"], launch["leads"][0]["line"]) == ("kernel", 1, 4, 7)
    assert "test_doubles[3] failed" in heard.said[0]
    assert heard.said[0].endswith("up to 10 times, 2 at a time.")


def test_a_program_that_does_not_wait_and_writes_a_file(capture, tmp_path):
    heard = Heard()
    logs = f"open({str(tmp_path / 'runs')!r}, 'a').write('.')\n"
    with pytest.raises(api.Inconclusive, match="missing synchronisation"):
        capture("tl.load(x_ptr + at) * 2", logs + LAUNCH + "torch.testing.assert_close(out, x * 2)\n", heard)
    assert heard.said[0].endswith("up to 10 times.")
    assert (tmp_path / "runs").read_text() == "." * 6


def test_an_error_within_our_tolerance_counts_if_the_check_sees_it(capture):
    direct = "apply.warmup(x, out, 4, BLOCK=128, num_stages=3, grid=(1,))[1, 1, 1](x, out, 4, 128, 3)\n"
    finding = capture("tl.exp2(tl.load(x_ptr + at))", direct + WAIT + "torch.testing.assert_close(out, x.exp2())\n")
    assert finding.case.launch.tolerance == pytest.approx(7e-5, rel=0.3)
    assert finding.suspect.notes[0] == "The compiler is the likely cause."
    assert "The program's own check passes with DISABLE_LLVM_OPT=1 for this kernel." in finding.suspect.notes


def test_a_result_that_varies_is_flaky_and_is_not_blamed_on_ptxas(capture):
    finding = capture("tl.log2(tl.load(x_ptr + at))", LAUNCH + WAIT + "torch.testing.assert_close(out, x.log2())\n")
    notes = "\n".join(finding.suspect.notes)
    assert "It is flaky" in notes
    assert "The lead is pass tritongpu-pipeline" in notes
    assert "points at ptxas" not in notes


@pytest.mark.parametrize("can_be_spoiled", [True, False])
def test_wrong_results_are_a_side_note_only_if_they_were_really_spoiled(capture, can_be_spoiled):
    no_room = "" if can_be_spoiled else "torch.Tensor.__eq__ = lambda *_: 1 / 0\n"
    another_check = "torch.testing.assert_close(x, x + 1)\n"
    with pytest.raises(api.Inconclusive) as raised:
        capture("tl.cos(tl.load(x_ptr + at))", no_room + LAUNCH + WAIT + another_check)
    assert ("with no effect on the check" in str(raised.value)) == can_be_spoiled
