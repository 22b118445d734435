"""An input of which a part was left out never gets the answer "does not fail"."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.documents import LOG, OUTPUT_CODE
from triton_repro import api
from triton_repro.inputs import confirm
from triton_repro.inputs.capture.choose import IrChooser
from triton_repro.inputs.read import issue
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.logs import chunks
from triton_repro.inputs.read.table import read_document
from triton_repro.inputs.source import classify
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import parse_target

FINE_LOG = LOG.replace("*fp8e4nv", "*fp16")
NOISE = "step 1, loss 0.5\n" * 4000
PRINTS = "```python\nprint(1)\n```\n"
FAILS = "```python\n@triton.jit\ndef bad():\n    tl.arange(0, 3)\n\nbad[(1,)]()\n```\n"


def module(name, body=""):
    return f"module {{\n  tt.func public @{name}(%p: !tt.ptr<i32>) {{\n{body}    tt.return\n  }}\n}}\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 4 << 10)


def capture(name, text, listener=None, **settings):
    Path(name).write_text(text)
    return api.capture(name, Settings(triton="3.6.0", target=parse_target("cuda:86"), jobs=1, **settings), listener)


def left_out(name, text):
    Path(name).write_text(text)
    return read_document(classify(name), Settings()).not_run


@pytest.mark.needs_triton
def test_the_fifth_program_of_an_issue_is_tried():
    heard = []
    listener = Listener()
    listener.say = heard.append
    assert capture("issue.md", PRINTS * 4 + FAILS, listener, trust=True).suspect.kernel == "bad"
    assert "No compile failed in the Python of issue.md, lines 2-2." in heard
    assert not any("does not fail" in line for line in heard)


@pytest.mark.needs_triton
def test_programs_past_the_limit_are_named(monkeypatch):
    monkeypatch.setattr(issue, "PROGRAMS_TRIED", 1)
    with pytest.raises(NoFailure):
        capture("issue.md", PRINTS, trust=True)
    with pytest.raises(Inconclusive, match=r"the Python of issue\.md, lines 5-9: only the first 1 programs"):
        capture("issue.md", PRINTS + FAILS, trust=True)


@pytest.mark.needs_triton
def test_python_that_needs_trust_is_named_when_the_ir_compiles():
    with pytest.raises(Inconclusive, match=r"were not run:\n  the Python of issue\.md, lines 2-6"):
        capture("issue.md", f"{FAILS}```\n{module('k')}```\n")


def test_code_that_is_in_no_program_is_named():
    (part,) = left_out("issue.txt", "import torch\ntorch.ones(1)\n\nAnd this one too:\n\nimport triton\n")
    assert part.startswith("the code at line 6 of issue.txt")
    assert left_out("issue.md", f"{PRINTS}```\n{LOG}```\n") == []


def test_the_python_of_an_issue_that_is_too_large_is_named(monkeypatch):
    monkeypatch.setattr(issue, "SIZE_LIMIT", 100)
    assert "any Python in issue.md" in left_out("issue.md", FAILS + NOISE)[0]
    assert "any Python in issue.txt" in left_out("issue.txt", NOISE * 2 + FAILS)[0]
    assert "any Python in issue.json" in left_out("issue.json", json.dumps({"body": FAILS + NOISE}))[0]
    with pytest.raises(ReproError, match=r"were not read:\n  any Python in issue\.md: a text over"):
        api.capture("issue.md", Settings(python=sys.executable))


@pytest.mark.needs_triton
def test_a_failure_in_the_unread_part_of_an_inductor_log_is_named():
    line = (FINE_LOG + NOISE).count("\n") + 1
    with pytest.raises(Inconclusive, match=rf"outside lines 1-\d+ of x\.log, such as the one at line {line}:"):
        capture("x.log", FINE_LOG + NOISE + LOG)


def test_a_large_inductor_log_with_one_failure_is_read_whole():
    assert left_out("x.log", NOISE + LOG + NOISE) == []


def test_generated_code_in_the_unread_part_of_a_log_is_named():
    code = "".join(f"[rank0] {line}\n" for line in OUTPUT_CODE.splitlines()[1:])
    assert left_out("x.log", NOISE + code + NOISE) == []
    assert "such as the one at line 1:" in left_out("x.log", code + NOISE + code)[0]


def test_ir_far_from_the_kernels_of_a_log_is_read():
    Path("x.log").write_text(LOG + NOISE + module("k"))
    assert "@k(" in read_document(classify("x.log"), Settings()).read_ir()[0].text


def test_a_kernel_that_is_cut_off_is_named():
    second = LOG.replace("triton_poi_0", "triton_poi_1")
    Path("x.log").write_text(LOG + second[: second.index("tmp0")])
    program = read_document(classify("x.log"), Settings()).programs[0].make()
    assert program.not_run == ["the kernel `triton_poi_1`, which is cut off"]


@pytest.mark.parametrize(
    ("log", "part"),
    [
        (module("a") + NOISE + module("b"), "the IR outside lines"),
        (module("a") * 42, "2 of the earlier modules"),
        (module("a") + module("b")[:-10], "the IR at line 7 of x.log: it is cut off"),
    ],
    ids=["far apart", "many", "cut off"],
)
def test_ir_that_is_not_read_is_named(log, part):
    Path("x.log").write_text(f"Starting\n{log}")
    (named,) = read_excerpts(Path("x.log"))[0].not_run
    assert named.startswith(part)


@pytest.mark.needs_triton
def test_a_log_whose_other_module_cannot_be_parsed_is_not_called_fine():
    with pytest.raises(Inconclusive, match="cannot read this IR"):
        capture("x.log", "Starting\n" + module("a", "    no.such_operation\n") + module("b"))


@pytest.mark.needs_triton
def test_a_module_with_no_answer_is_named(monkeypatch):
    first_look = IrChooser._first_look

    def out_of_memory_in_b(chooser, case):
        return Outcome(unknown="it ran out of memory") if "@b(" in case.text else first_look(chooser, case)

    monkeypatch.setattr(IrChooser, "_first_look", out_of_memory_in_b)
    with pytest.raises(Inconclusive, match=r"the IR at line 6 of two\.mlir: it ran out of memory"):
        capture("two.mlir", f"{module('a')}// -----\n{module('b')}")


@pytest.mark.needs_triton
def test_a_condition_is_tried_on_every_module(monkeypatch):
    monkeypatch.setattr(confirm, "SUSPECTS_PROBED", 1)
    store = "    %c = arith.constant 1 : i32\n    tt.store %p, %c : !tt.ptr<i32>\n"
    text = f"{module('a')}// -----\n{module('b', store)}"
    assert capture("two.mlir", text, when="'st.global' in ptx").suspect.kernel == "b"


def test_the_readers_import_nothing_that_runs_a_compile():
    code = "import sys, triton_repro.inputs.read.table; print([*sys.modules])"
    modules = ast.literal_eval(subprocess.check_output([sys.executable, "-c", code], text=True))
    forbidden = ("triton_repro.runners", "triton_repro.inputs.capture", "triton_repro.system.processes")
    assert [name for name in modules if name.startswith(forbidden)] == []
