"""Inductor's files and logs, issues and notebooks."""

import ast
import json
import random
import runpy
import sys
from pathlib import Path

import pytest

from support.documents import FAILURE, FORMS, HINTS, ISSUE, LOG, MODULE, NOTEBOOK, OUTPUT_CODE, SIGNATURE, code
from support.saved_files import WAYS
from triton_repro.commands.capture import open_suspects
from triton_repro.commands.context import open_context
from triton_repro.commands.program import CaptureOptions
from triton_repro.inputs.read import notebook
from triton_repro.inputs.read.extract import MAIN
from triton_repro.inputs.read.inductor import program as inductor
from triton_repro.inputs.read.prose import stated_in
from triton_repro.inputs.read.table import read_document
from triton_repro.inputs.source import classify
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener, Settings


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for reader in ("notebook", "inductor.forms"):
        monkeypatch.setattr(f"triton_repro.inputs.read.{reader}.machine_has_gpu", lambda: False)


def document(name, text, way="plain", **settings):
    Path(name).write_bytes(WAYS[way](text))
    return read_document(classify(name), Settings(**settings))


def program(name, text, **settings):
    return document(name, text, **settings).programs[0].make()


def plan_of(extract):
    return json.loads(ast.parse(extract.files[MAIN].text).body[1].value.args[0].value)


def places_of(listing):
    return {listing.lines[line - 1].strip(): (Path(at.file).name, at.line) for line, at in listing.places.items()}


def test_a_log_gives_the_kernel_with_what_its_metadata_states():
    extract = program("x.log", LOG)
    (kernel,) = plan_of(extract)
    assert str(extract.target) == "cuda:86"
    assert extract.notes[1] == "There it failed with: 'ValueError: type fp8e4nv not supported'"
    assert (kernel["constants"], kernel["options"]) == ({"XBLOCK": 128}, {"num_warps": 2, "num_stages": 1, "debug": 1})
    assert kernel["hints"] == {"src": [["tt.divisibility", 16]], "xnumel": [["tt.divisibility", 16]]}
    assert places_of(extract.files["inductor_1.py"])["tl.store(dst + xindex, tl_math.abs(tmp0))"] == ("x.log", 5)


@pytest.mark.parametrize(
    "hints",
    [
        "AttrsDescriptor(divisible_by_16=(0,), equal_to_1=(2,))",
        "AttrsDescriptor.from_dict({'arg_properties': {'tt.divisibility': (0,), 'tt.equal_to': (2,)}, 'cls': 'A'})",
    ],
)
def test_the_metadata_of_older_releases(hints):
    older = FAILURE.replace(HINTS, hints).replace(SIGNATURE, "'signature': {0: '*fp16', 1: '*fp32', 2: 'i32'}")
    (kernel,) = plan_of(program("x.log", older.replace("'XBLOCK': 128", "3: 128")))
    assert kernel["signature"] == {"src": "*fp16", "dst": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"}
    assert (kernel["constants"], kernel["hints"]) == ({"XBLOCK": 128, "xnumel": 1}, {"src": [["tt.divisibility", 16]]})


def test_a_kernel_file_and_the_code_of_a_graph_give_the_same_kernel_and_no_text_to_torch():
    (kernel,) = plan_of(program("k.py", MODULE))
    assert [kernel] == plan_of(program("output_code.py", OUTPUT_CODE)) == plan_of(program("k.txt", MODULE))
    assert kernel["heuristic_arguments"]["inductor_meta"] == {"autotune_hints": [], "grid": ""}


def test_a_script_that_launches_by_itself_is_run_as_it_is():
    assert document("k.py", MODULE + "other[(1,)](1)\n") is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tl_math.abs(tmp0)", "tmp0.handle", r"x.log, line 5: `triton_poi_0` has `tmp0.handle`.*--trust"),
        ("tl_math.abs", "_helper", "uses `_helper`, which is not defined"),
        ("'*fp32'", "'tensordesc<fp32[1],print(1)>'", "we do not know the type of `dst`"),
        ("128", "print(1)", "the value of `XBLOCK` is neither a literal nor a dtype"),
        ("metadata:", "", "`triton_poi_0` is cut off"),
        ("'cc': 86", "'cc': None", "does not say which GPU"),
    ],
)
def test_a_log_that_cannot_be_used_says_why(old, new, message):
    with pytest.raises(ReproError, match=message):
        program("x.log", LOG.replace(old, new))


def test_trust_lets_any_kernel_through():
    assert (
        "handle"
        in program("x.log", LOG.replace("abs(tmp0)", "abs(tmp0.handle)"), trust=True).files["inductor_1.py"].text
    )


def test_an_issue_s_blocks_are_one_program_that_needs_trust():
    with pytest.raises(ReproError, match=r"issue\.md, lines 5-8, 13-13: .* only with --trust"):
        program("issue.md", ISSUE)
    found = document("issue.md", ISSUE, trust=True)
    script = found.programs[0].make().files[MAIN]
    assert script.lines[:3] == ["import torch", "import triton.language as tl", "import triton"]
    assert places_of(script)['k[(1,)](torch.empty(1, device="cuda"))'] == ("issue.md", 13)
    assert (found.stated.releases[0].value, str(found.stated.target), len(found.programs)) == ("3.6.0", "cuda:90", 1)


def test_an_issue_with_no_fences_or_in_json():
    text = "It crashes.\n\nimport torch\ntorch.ones(1)\n\nOutput\nGPU: H100\nThanks a lot\n"
    for name, saved in (("a.txt", text), ("a.json", json.dumps({"body": text}))):
        assert program(name, saved, trust=True).files[MAIN].lines == ["import torch", "torch.ones(1)"]


def test_a_log_in_an_issue_needs_no_trust():
    found = document("issue.md", f"{ISSUE}\n```\n{LOG}```\n")
    assert str(found.programs[1].make().target) == "cuda:86"


@pytest.mark.parametrize(
    ("text", "releases", "gpus"),
    [
        ("GPU 0: NVIDIA A10G\nGPU 1: NVIDIA A10G\n[pip3] torch==2.6.0\n[pip3] triton==3.3.1", ["3.3.1"], ["cuda:86"]),
        ("PyTorch version: 2.7.1+cu126\nGPU models and configuration: AMD MI300X (gfx942)", ["3.3.1"], ["hip:gfx942"]),
        ("Fails on sm_120 with pytorch-triton 3.4.0+git1a2b. It is fine on a 4090.", ["3.4.0"], ["cuda:120"]),
        ("It does not work with Triton v3.5 on a T4", ["3.5.0"], ["cuda:75"]),
        ("Seen with triton 3.5.0 and triton 3.6.0, on H100 and B200", ["3.5.0", "3.6.0"], ["cuda:90", "cuda:100"]),
        ("PyTorch version: 2.14.1\nAlso with torch 2.14.0", ["3.8.0"], []),
        ("Seen with torch 2.10 and torch 2.11.0", ["3.6.0"], []),
        ("Seen with torch 2.12.0 and torch 2.12.1", ["3.7.0", "3.7.1"], []),
        ("[pip3] another-triton==3.9.10.post20261216\n[pip3] triton==3.6.0", ["3.6.0"], []),
        ("[pip3] torch==2.8.0\n[pip3] triton-windows==3.5.1.post24", ["3.5.1"], []),
        ("[pip3] torch==2.8.0\n[pip3] pytorch-triton-xpu==3.5.0", ["3.5.0"], []),
        ("I ran it with --triton 3.2.0", ["3.2.0"], []),
        ("$ pip show torch triton\nName: torch\nVersion: 2.8.0\n---\nName: triton\nVersion: 3.6.0", ["3.6.0"], []),
        ("Name: torch\nVersion: 2.9.1+cu128\nRequires: triton\n---\nName: numpy\nVersion: 2.1.0", ["3.5.1"], []),
        ("Name: another-triton\nVersion: 3.9.1", [], []),
        ('name = "triton"\nversion = "3.4.0"', ["3.4.0"], []),
        ("### Triton version\n\n```\n3.5.1\n```\n### GPU\n\n8xH100", ["3.5.1"], ["cuda:90"]),
        ('$ python -c "import triton; print(triton.__version__)"\n3.3.1', ["3.3.1"], []),
        ("Training on an A100\nstep 3090 loss 0.4\n 4090/5000 [00:03]\nsaved 5090 rows", [], ["cuda:80"]),
        ("On my 4090: layer L20 is slow\nt4: i32 = add t2\nA10 = 3", [], ["cuda:89"]),
        ("GPU: 3090", [], ["cuda:86"]),
        ("It fails with 2x 5090 cards", [], ["cuda:120"]),
        ("device='cuda:0', in /triton-3.1.0/a.py, at 0xa100", [], []),
    ],
)
def test_the_release_and_the_gpu(text, releases, gpus):
    stated = stated_in(text.split("\n"))
    assert ([each.value for each in stated.releases], [each.value for each in stated.gpus]) == (releases, gpus)


def test_the_release_in_an_interactive_session():
    found = document("issue.md", "```python\n>>> import triton\n>>> triton.__version__\n'3.4.0'\n```\n")
    assert [each.value for each in found.stated.releases] == ["3.4.0"]


def test_a_notebook_runs_without_its_magics_and_keeps_its_places(tmp_path, monkeypatch):
    monkeypatch.setenv("SWITCH", "")
    monkeypatch.setattr("sys.argv", ["main.py"])
    monkeypatch.setattr("sys.path", [*sys.path])
    cells = ["%env SWITCH=on\n!touch made\nos?", "%%bash\ntouch made", "x = (7\n% 4)\n%time y = x + 1", "def ("]
    cells += ["%%writefile lib.py\nimport sys\nz = sys.argv[1]", "%run lib.py 5"]
    extract = program("nb.ipynb", code(*cells))
    extract.write(tmp_path / "code")
    names = runpy.run_path(str(tmp_path / "code" / MAIN))
    assert (names["y"], names["z"], __import__("os").environ["SWITCH"]) == (4, "5", "on")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["code", "nb.ipynb"]
    assert places_of(extract.files[MAIN])["y = x + 1"] == ("nb.ipynb, cell 4", 3)
    assert [part.partition(",")[0] for part in extract.not_run] == ["cell 2", "cell 3", "cell 5"]


def test_a_log_in_a_notebook_s_outputs_counts():
    found = document("nb.ipynb", code("train()", outputs=[{"output_type": "stream", "text": LOG.splitlines(True)}]))
    assert plan_of(found.programs[1].make()) == plan_of(program("x.log", LOG))


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_gives_the_same(name):
    def read(way):
        found = document(name, FORMS[name], way, trust=True)
        return found.programs[0].make(), found.stated

    for way in WAYS:
        if (name, way) != ("nb.ipynb", "no-break spaces"):  # that is no longer JSON
            assert read(way) == read("plain"), way


@pytest.mark.heavy
@pytest.mark.parametrize("name", FORMS)
def test_a_damaged_file_gives_a_program_or_a_message(name):
    rng, usable = random.Random(name), 0
    for _ in range(120):
        text = FORMS[name]
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(text)), rng.randrange(len(text))
            text = text[:at] + rng.choice(["", text[other : other + 9], *"\n'({,:%\0"]) + text[at + rng.randrange(9) :]
        try:
            found = document(name, text, trust=True)
            for each in found.programs if found else ():
                usable += bool(ast.parse(each.make().files[MAIN].text))
        except ReproError:
            pass
    assert usable >= 5


def test_the_limits(monkeypatch):
    monkeypatch.setattr(inductor, "KERNEL_LIMIT", 1)
    with pytest.raises(ReproError, match="more than 1 kernels"):
        program("x.log", LOG + LOG.replace("128", "64"))
    assert "more than 200 magics" in program("nb.ipynb", code("%ls\n" * 201)).notes[1]
    monkeypatch.setattr(notebook, "SIZE_LIMIT", 10)
    with pytest.raises(ReproError, match="the limit for a notebook"):
        document("nb.ipynb", NOTEBOOK)


def suspects_in(name, text, triton="3.6.0", listener=None):
    Path(name).write_text(text)
    with open_context(Settings(triton=triton, jobs=1), listener) as context:
        return open_suspects(classify(name), context, CaptureOptions(keep_passing=True))[1]


@pytest.mark.needs_triton
@pytest.mark.parametrize("triton", ["3.6.0", "3.2.0", pytest.param("3.0.0", marks=pytest.mark.slow)])
def test_a_log_becomes_a_case(triton):
    (suspect,) = suspects_in("x.log", LOG.replace("*fp8e4nv", "*fp16"), triton)
    pointers = {"src": "Pointer('float16')", "dst": "Pointer('float32', address=8)"}
    assert dict(suspect.case.arguments) == {**pointers, "xnumel": "16", "XBLOCK": "128"}
    assert "xnumel: tl.int64" in suspect.case.source
    assert dict(suspect.case.options)["num_warps"] == "2"
    assert sorted(place.line for place in suspect.case.origins.values()) == [2, 3, 4, 5]


@pytest.mark.needs_triton
def test_a_member_that_is_no_device_function_is_refused():
    with pytest.raises(ReproError, match=r"`tl\.str_to_ty`, which is not a device function"):
        suspects_in("x.log", LOG.replace("tl_math.abs", "tl.str_to_ty"))


@pytest.mark.needs_triton
def test_without_trust_an_issue_s_ir_is_taken_for_the_gpu_of_its_prose():
    heard, listener = [], Listener()
    listener.say = heard.append

    ir = "module {\n  tt.func public @k() {\n    tt.return\n  }\n}\n"
    text = f"On an RTX 4090:\n```python\nopen('ran', 'w')\n```\n```\n{ir}```\n"
    (suspect,) = suspects_in("issue.md", text, listener=listener)
    assert (str(suspect.case.target), Path("ran").exists()) == ("cuda:89", False)
    assert "only with --trust" in heard[0]


@pytest.mark.slow
def test_torch_chooses_the_blocks_of_a_kernel_file():
    suspects = suspects_in("k.py", MODULE.replace("*fp8e4nv", "*fp16"))
    assert {dict(each.case.arguments)["XBLOCK"] for each in suspects} == {"128", "256"}
