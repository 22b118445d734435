"""Values that no kernel wrote do no harm, and the listeners hear when launches depend on them."""

import json
import sys
import textwrap

import pytest

from support.hooked import run_hooked
from triton_repro.inputs.capture.no_failure import explain_no_failure
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.source import Command
from triton_repro.model.errors import NoFailure
from triton_repro.model.targets import parse_target
from triton_repro.worker.record import children

START = """
import json, logging, math, sys, types, unittest, warnings
import numpy as np, pytest, torch, triton, triton.language as tl
from _triton_repro_worker.fake_gpu import stores, unwritten
@triton.jit
def copy(src, dst):
    tl.store(dst, tl.load(src))
def written(dtype):
    src, dst = torch.ones(4, device="cuda", dtype=dtype), torch.empty(4, device="cuda", dtype=dtype)
    copy[(1,)](src, dst)
    return src, dst
def launch(*_):
    written(torch.int32)
def total(tensor):
    return tensor.sum().item()
def report(error):
    print(f"{error:.1f}", file=sys.stderr)
def assert_near(a, b):
    error = (a - b).abs().max().item()
    logging.info(f"{error}")
    if error <= 1e-6:
        return
    wrong = torch.nonzero(a != b)
    for index in wrong[:5]:
        warnings.warn(str(tuple(index.tolist())))
    if (a != b).sum().item() >= 1:
        raise AssertionError("far")
heard, results = [], {}
unwritten.listeners.append(lambda frame: heard.append(frame.f_code.co_name))
def case(function):
    heard.clear()
    function(*written(torch.int32), written(torch.float32)[1])
    results[function.__name__] = sorted(set(heard))
"""
# In each, `given` is a kernel's input, and `n` and `x` are its outputs of integers and of floats.
DEPENDS = {
    "branch": "if n[0] > 0: launch()",
    "branch_on_a_float": "if x.max().item() > 0.5: launch()",
    "loop_over_counts": "for count in n.tolist():\n    if count > 0: launch()",
    "loop_count": "for _ in range(n[0]): launch()",
    "loop_until": "while n.any(): launch()",
    "endless_loop": "with pytest.raises(RuntimeError, match='waits for'):\n    while not n[0]: copy[(1,)](given, n)",
    "early_return": "if not n.any(): return\nlaunch()",
    "skipped_turn": "for i in range(2):\n    if n[i] == 0: continue\n    launch()",
    "size": "launch(torch.empty(n[-1].item(), device='cuda'))",
    "size_from_a_float": "launch(int(x.sum().item()))",
    "shape_by_mask": "launch(given[n > 0])",
    "derived": "if (n.float().cumsum(0) + given).view(2, 2)[1, 1] > 3: launch()",
    "copied_in": "given[:2] = n[:2]\nif given[0]: launch()",
    "through_the_cpu": "on_cpu = n.cpu().numpy()\nif on_cpu.sum() > 1: launch()",
    "through_a_helper": "if total(n): launch()",
    "chosen_constant": "block = 16\nif x[0] > 0: block = 32\nlaunch(block)",
    "expression": "n.any() and launch()",
    "comprehension": "[launch() for i in range(2) if n[i]]",
    "kept_for_later": "state = types.SimpleNamespace()\nstate.size = n[0].item()",
    "closure": "size = n[0].item()\ndef inner(): launch(size)\ninner()",
    "too_large_to_compute": "if torch.rand(1 << 22, device='cuda').max() > 0: launch()",
    "repeated_too_often": """
        y = torch.ones(1 << 19, device="cuda")
        for _ in range(40): y = y + 1
        if y.shape != (1 << 19,) or y[0] > 0: launch()
    """,
    "table_of_addresses": (
        "table = torch.tensor([given.data_ptr()], device='cuda')\ncopy[(1,)](table, n)\nif given[0]: launch()"
    ),
}
DOES_NOT = {
    "asserts": "assert (n == given).all() and n.tolist() == [1] * 4\nlaunch()",
    "comparisons": "torch.testing.assert_close(n, given)\nif torch.equal(n, given): launch()",
    "numpy": "np.testing.assert_equal(n.cpu().numpy(), 1)\nlaunch()",
    "unittest_": "unittest.TestCase().assertEqual(total(n), 4)\nlaunch()",
    "helper": "assert_near(n, given)\nlaunch()",
    "raises": "if n.sum() != 4: raise ValueError(n.tolist())\nif x.sum() != 4: sys.exit(1)\nlaunch()",
    "prints": "print(n, x, 'ok' if n.any() else 'bad', file=sys.stderr)\nreport(total(n))\nlaunch()",
    "masked_check": "assert torch.allclose(x[n > 0], x[n > 0])\nlaunch()",
    "input": "if given[0] > 0: launch(given.sum().item())",
    "overwritten": "n.fill_(2)\nif n[0]: launch()",
    "repeated_between_launches": """
        y = torch.ones(1 << 19, device="cuda")
        for _ in range(40): launch(y := y - 1)
        if y[0] == -39: launch()
    """,
    "float_argument": "launch(x.max().item())",
    "grid": "copy[(n[0].item(),)](given, n)",
    "known_mask": "launch(n[given > 0])",
    "name_used_again": "for _ in range(2):\n    n = written(torch.int32)[1]\n    launch(n)\n    n = n.cpu()",
    "known_values_compare_truly": "if torch.equal(given, given + 1): raise TypeError",
    "sizes_and_indices_are_harmless": """
        n.fill_(2**31 - 1)
        copy[(1,)](given, n)
        wild = (x / x).long()
        if n.tolist() + wild.tolist() != [0] * 8 or given[n + 9].shape != (4,): raise TypeError
        torch.multinomial(x, 1)
    """,
}
KERNELS = """
save = tl.store
@triton.jit
def put(value, where):
    save(where, value)
@triton.jit
def row(base, index):
    return base + tl.load(index)
@triton.jit
def offsets(src, index, dst):
    at = tl.load(index).to(src.dtype.element_ty)
    p, q = src + at, dst + at
    tl.store(q, tl.load(p), mask=src != 0)
@triton.jit
def helpers(src, index, dst):
    put(tl.load(src), where=row(dst, index))
@triton.jit
def blocks(src, dst, count):
    block = tl.make_block_ptr(dst, (4,), (1,), (0,), (4,), (0,))
    tl.store(tl.advance(block, (4,)), tl.load(src + tl.atomic_add(count, 1)))
@triton.jit
def descriptors(src, dst):
    dst.store([0], src.load([0]))
@triton.jit
def assembly(src, dst):
    tl.inline_asm_elementwise("", "", [dst, tl.load(src)], tl.int32, False, 1)
for kernel in (offsets, helpers, blocks, descriptors, assembly):
    results[kernel.__name__] = sorted(stores.written_parameters(kernel))
"""


@pytest.mark.needs_triton
def test_what_launches_depend_on(tmp_path):
    cases = [
        f"@case\ndef {name}(given, n, x):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        for name, body in {**DEPENDS, **DOES_NOT}.items()
    ]
    run = run_hooked(tmp_path, START + "".join(cases) + KERNELS + "json.dump(results, open('results', 'w'))")
    assert run.code == 0, run.output
    assert json.loads((tmp_path / "results").read_text()) == {
        **{name: [name] for name in DEPENDS},
        **{name: [] for name in DOES_NOT},
        **{name: ["dst"] for name in ("offsets", "helpers", "descriptors", "assembly")},
        "blocks": ["count", "dst"],
    }
    assert (tmp_path / "records/branched").read_text().startswith("script.py, line ")


@pytest.mark.needs_triton
def test_a_child_without_the_hook_is_noted(tmp_path):
    run_hooked(tmp_path, "import subprocess, sys\nsubprocess.run([sys.executable, '-c', ''], env={})\n")
    assert (tmp_path / "records/unseen-child").read_text() == "script.py, line 2"


@pytest.mark.parametrize(
    ("command", "is_unseen"),
    [
        ("python3 k.py -I", False),
        ("python3 -u -I k.py", True),
        ("python3 -W ignore -I k.py", True),
        ("python3 -PI k.py", True),
        ("python3 -mpytest -S", False),
        ([sys.executable, "-sE"], True),
        ("pytest -rE", False),
        ("ls -S", False),
    ],
)
def test_flags_that_keep_the_hook_out(command, is_unseen):
    assert children.is_unseen(command, {"PYTHONPATH": children.HOOK_FOLDER}) == is_unseen


def test_no_failure_says_what_was_not_seen():
    run = ProgramRun(0, "", [], [], True, branched_at="k.py, line 3", unseen_child_at="k.py, line 5")
    with pytest.raises(NoFailure, match=r"more on a GPU: at k\.py, line 3.*\n.*child.* not seen: at k\.py, line 5"):
        explain_no_failure(Command(("a",)), run, parse_target("cuda:90"))
