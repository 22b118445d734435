"""The commands and failures that a report quotes, and IR whose meaning lies in how it is compiled."""

import random
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import compiler
from triton_repro import api
from triton_repro.inputs.capture.back_end import CompileGuess
from triton_repro.inputs.capture.choose import IrChooser
from triton_repro.inputs.capture.quoted_failures import QuotedFailures
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.quotes import quotes_in
from triton_repro.lang.ir.commands import parse_command
from triton_repro.model.case import IrCase, case_from_json
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.runners.runner import Limits, Request

INPUTS = Path(__file__).with_name("samples")
REPORT = (INPUTS / "report.md").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "0.\tProgram arguments: build/bin/triton-opt f.mlir -a=x=1 y=2 --b",
        "$ ./triton-opt f.mlir \\\n    -a='x=1 y=2' --b > out.mlir 2>&1",
        'I ran `triton-opt -split-input-file -a="x=1 y=2" -b f.mlir` with -O2, and it crashed.',
        "Run triton-opt f.mlir -a='x=1 y=2' -b. It's -very slow.",
        "triton-opt --pass-pipeline='builtin.module(a{x=1 y=2},b)' f.mlir|FileCheck -v f.mlir",
        "+ cat f.mlir | triton-opt -a='x=1 y=2' | triton-opt -b",
        "Command '['/w/triton-opt', 'f.mlir', '-a=x=1 y=2', '--b']' died with <Signals.SIGABRT: 6>.",
    ],
)
def test_a_command_is_found_however_it_is_quoted(text):
    assert quotes_in(f"Hello\n{text}\nThanks").pipelines == [("a{x=1 y=2}", "b")]


def test_words_survive_quoting():
    for seed in range(300):
        chance = random.Random(seed)
        pipe = [["p", *("".join(chance.choices("a |&;<>'\"\\$", k=4)) for _ in range(3))] for _ in range(2)]
        text = chance.choice(["|", " 2>&1 | "]).join(map(shlex.join, pipe))
        assert [call.words for call in parse_command(text)[0]] == pipe
        parse_command(text[chance.randrange(len(text)) :])


@pytest.mark.parametrize(
    ("line", "agrees"),
    [
        ("python: /w/lib/Old.cpp:12: void f(): Assertion `a < b' failed.", True),
        ("python: /w/lib/New.cpp:99: void f(): Assertion `a > b' failed.", False),
        ("k.py:3:1: error: 'tt.dot' op is wrong", False),
        ("Segmentation fault (core dumped)", False),
        ("pip: error: no such option", True),
        ("// expected-error: 'tt.dot' op is wrong", True),
    ],
)
def test_a_quoted_failure_is_compared(line, agrees):
    assert (
        QuotedFailures(quotes_in(line)).agree_with(
            Failure(Kind.ASSERTION, "ttgir", "New.cpp:99: Assertion `a < b' failed.")
        )
        is agrees
    )


@pytest.mark.needs_triton
def test_the_quoted_command_runs_and_another_failure_is_called_so(saved):
    settings = Settings(triton="3.8.0", jobs=1)
    finding = api.capture(INPUTS / "report.md", settings)
    assert (finding.failure.pass_name, finding.suspect.caveats) == ("tritongpu-coalesce", ())
    other = api.capture(saved(REPORT.replace("UNREACHABLE executed", "LLVM ERROR: no layout")), settings).suspect
    assert "The input quotes: LLVM ERROR: no layout" in other.notes[-1] and "another bug" in other.caveats[0]


@pytest.mark.needs_triton
def test_a_command_that_cannot_run_is_no_pass(saved):
    text = f"Run `triton-opt -test-print-alias`:\n{(INPUTS / 'auto-layout.glir').read_text()}"
    with pytest.raises(Inconclusive, match="no binding for the pass test-print-alias"):
        api.capture(saved(text), Settings(triton="3.6.0", jobs=1))


@pytest.mark.needs_triton
def test_gluon_ir_takes_gluons_passes(saved):
    with pytest.raises(NoFailure):
        api.capture(saved((INPUTS / "auto-layout.glir").read_text(), "k.mlir"), Settings(triton="3.6.0", jobs=1))


@pytest.mark.slow
def test_memory_corruption_gives_a_bundle(tmp_path):
    settings = Settings(parse_target("hip:gfx950"), triton="3.7.1", jobs=1)
    manifest = api.shrink(INPUTS / "heap-corruption.mlir", tmp_path / "r.zip", settings, explain=False).bundle.manifest
    assert (manifest["failure"]["pass"], manifest["verified"]) == ("tritonamdgpu-optimize-epilogue", True)


@pytest.mark.needs_triton
def test_llvm_ir_is_compiled_with_short_pointers():
    text = "define ptx_kernel void @k(ptr addrspace(3) %p) {\n  store i32 1, ptr addrspace(3) %p\n  ret void\n}\n"
    with compiler("3.6.0") as runner:
        facts = runner.run(IrCase(text, "ptx", (), (), parse_target("cuda:80")), Request(detail=True, dump=9999)).facts
    assert ".param .u32 .ptr .shared" in facts.dumps[-1].text


def test_a_new_field_is_stored_only_when_it_is_set():
    cases = [IrCase("", "mlir", (), (), parse_target("cuda:80"), by_name=named) for named in (False, True)]
    assert ["by_name" in case.to_json() for case in cases] == [False, True]
    assert [case_from_json(case.to_json()) for case in cases] == cases


def test_the_attributes_of_a_module_have_no_limit(saved):
    module = f'module attributes {{a.b = "{"x" * 100_000}"}} {{\n}}\n'
    assert read_excerpts(saved(f"It printed\n{module}"))[0].text == module


TO_FP8 = """I ran `triton-opt a.mlir --cse`.
```
module {
  tt.func public @k(%p: !tt.ptr<f8E4M3FN>, %x: f32) {
    %y = tt.fp_to_fp %x, rounding = rtne : f32 -> f8E4M3FN
    tt.store %p, %y : !tt.ptr<f8E4M3FN>
    tt.return
  }
}
```
"""


@pytest.mark.needs_triton
def test_an_error_for_a_target_that_we_guessed_is_no_finding(saved):
    with pytest.raises(Inconclusive, match="has an error for cuda:80, which is our guess, and not for cuda:90"):
        api.capture(saved(TO_FP8, "a.md"), Settings(triton="3.6.0", jobs=1))
    asked = Settings(triton="3.6.0", target=parse_target("cuda:80"), jobs=1)
    assert api.capture(saved(TO_FP8, "a.md"), asked).failure.is_an_error


@pytest.mark.parametrize(("quoted", "is_found"), [("LLVM ERROR: Fatal pipeliner error", True), ("", False)])
def test_an_error_with_an_option_that_we_guessed_counts_only_if_it_is_quoted(saved, quoted, is_found):
    excerpts = read_excerpts(saved("module {\n  tt.func public @k() {\n    tt.return\n  }\n}\n", "k.mlir"))
    case = IrCase(excerpts[0].text, "ttgir", (("num_stages", "4"),), (), parse_target("cuda:80"))
    outcome = Outcome(Failure(Kind.LLVM_ERROR, "ttgir", "LLVM ERROR: Fatal pipeliner error"))
    runner = SimpleNamespace(run=lambda *_: outcome, limits=Limits(60))
    guess = CompileGuess(case, guessed_option="num_stages=4")
    chooser = IrChooser(excerpts, lambda _: [guess], QuotedFailures(quotes_in(quoted)), runner)
    context = SimpleNamespace(settings=Settings())
    if is_found:
        assert [suspect.case for suspect in chooser.suspects(context, keep_passing=False)] == [case]
    else:
        with pytest.raises(Inconclusive, match="fails only with num_stages=4, which is our guess"):
            chooser.suspects(context, keep_passing=False)
