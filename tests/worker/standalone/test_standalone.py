"""Library kernels become modules that import only Triton. Every kernel here ends in the same refused load."""

import pytest

from triton_repro import api
from triton_repro.model.case import IrCase, KernelCase
from triton_repro.model.failure import Kind
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target

pytestmark = pytest.mark.needs_triton

BAD_LOAD = 'load(p, cache_modifier=".cg", eviction_policy="evict_last")'

LIBRARY = '''
import triton, triton.language as tl
from triton.language.extra import libdevice as device_math

exp, tanh = tl.exp, device_math.tanh
SCALE = tl.constexpr(2**0.5)
WIDE = tl.float32

@triton.jit
def activate(x, KIND: tl.constexpr = 1):
    """A docstring."""
    return tanh(x) * SCALE if KIND else exp(x)

class Wrapper:
    def __init__(self, fn):
        self.fn = fn

    def __getitem__(self, grid):
        return self.fn[grid]
'''

NAMESPACES = f"""
from __future__ import annotations
import torch, triton, triton.language as lang
import library
from library import activate as act

@triton.jit
def activate(x):
    return x + 1

@library.Wrapper
@triton.autotune([triton.Config({{"BLOCK": 64}}, pre_hook=lambda arguments: None)], key=["n"])
@triton.heuristics({{"EVEN": lambda arguments: arguments["n"] % 2 == 0}})
@triton.jit(do_not_specialize=["n"])
def kernel(p: torch.Tensor, bias, n, OUT: lang.constexpr, EVEN: "lang.constexpr", BLOCK: lang.constexpr):
    x = lang.{BAD_LOAD}.to(library.WIDE)
    if bias is not None:
        x += never_reached(bias)
    block = lang.make_block_ptr(p, (n,), (1,), (0,), (BLOCK,), (0,))
    lang.store(block, (activate(act(x)) * library.SCALE + lang.arange(0, BLOCK)).to(OUT))

kernel[(1,)](torch.empty(65, device="cuda", dtype=torch.float16)[1:], None, 64, lang.float16)
"""

ARGUMENTS = f"""
import collections, torch, triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
import library

Size = collections.namedtuple("Size", "rows columns")

@triton.constexpr_function
def half(x):
    return x // 2

def make(factor):
    @triton.jit
    def kernel(tiles, pair, size, ACT: tl.constexpr):
        p = pair[1]
        tl.store(pair[0], tl.sum(ACT(tiles.load([size.rows, half(64)]))) * factor + tl.{BAD_LOAD})
    return kernel

x = torch.empty(256, 256, device="cuda")
make(tl.constexpr(3))[(1,)](TensorDescriptor.from_tensor(x, [16, 16]), (x, x), Size(32, 48), library.activate)
"""

GLUON = f"""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as ttgl

@gluon.jit
def kernel(base, LAYOUT: ttgl.constexpr):
    p = base + ttgl.arange(0, 128, layout=LAYOUT)
    ttgl.store(p, ttgl.{BAD_LOAD} + 1)

kernel[(1,)](torch.empty(128, device="cuda"), ttgl.BlockedLayout([1], [32], [4], [0]))
"""

DIRECT = f"""
import triton, triton.language as tl

@triton.jit
def kernel(p, out, n, BLOCK: tl.constexpr):
    tl.store(out + n + tl.arange(0, BLOCK), tl.{BAD_LOAD})

signature = {{"p": "*fp16", "out": "*bf16", "n": "i64", "BLOCK": "constexpr"}}
source = triton.compiler.ASTSource(kernel, signature, {{"BLOCK": 64}}, {{(0,): [["tt.divisibility", 16]]}})
triton.compile(source, options={{"num_warps": 2}})
"""

GENERATED = f"""
import linecache, torch
text = "import triton, triton.language as tl\\n@triton.jit\\ndef kernel(p):\\n"
text += "    tl.store(p + 1, tl." + {BAD_LOAD!r} + ")\\n"
linecache.cache["<made>"] = (len(text), None, text.splitlines(True), "<made>")
scope = {{"__name__": "made"}}
exec(compile(text, "<made>", "exec"), scope)
scope["kernel"][(1,)](torch.empty(2, device="cuda"))
"""

OPAQUE = f"""
import torch, triton, triton.language as tl

class Settings:
    def __init__(self):
        self.step = 2

@triton.jit
def kernel(p, SETTINGS: tl.constexpr):
    tl.store(p + SETTINGS.step, tl.{BAD_LOAD})

kernel[(1,)](torch.empty(4, device="cuda"), Settings())
"""


@pytest.fixture
def capture(tmp_path):
    def capture(text, triton="3.6.0"):
        (tmp_path / "library.py").write_text(LIBRARY)
        (tmp_path / "script.py").write_text(text)
        finding = api.capture(tmp_path / "script.py", Settings(target=parse_target("cuda:90"), triton=triton, jobs=1))
        assert finding.failure.kind is Kind.PTXAS
        return finding

    return capture


@pytest.mark.parametrize("triton", ["3.2.0", "3.6.0"])
def test_helpers_aliases_and_constants_from_other_modules(capture, triton):
    case = capture(NAMESPACES, triton).case
    assert isinstance(case, KernelCase)
    assert case.source.startswith(
        "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
    )
    assert "library" not in case.source
    assert "return libdevice.tanh(x) * SCALE if KIND else tl.exp(x)" in case.source
    assert "@triton.jit(do_not_specialize=['n'])" in case.source
    assert dict(case.arguments) == {
        "p": "Pointer('float16', address=2)",
        "bias": "None",
        "n": "64",
        "OUT": "tl.float16",
        "EVEN": "True",
        "BLOCK": "64",
    }


def test_descriptors_tuples_functions_and_closures(capture):
    arguments = dict(capture(ARGUMENTS).case.arguments)
    assert arguments["tiles"].startswith("descriptor(tensor_descriptor.TensorDescriptor, base=Pointer('float32'), ")
    assert (arguments["size"], arguments["ACT"]) == ("Size(32, 48)", "activate")


def test_gluon(capture):
    case = capture(GLUON).case
    assert "@gluon.jit" in case.source
    assert dict(case.arguments)["LAYOUT"] == (
        "gl.BlockedLayout(size_per_thread=[1], threads_per_warp=[32], warps_per_cta=[4], order=[0])"
    )


def test_a_direct_compile(capture):
    case = capture(DIRECT).case
    assert "n: tl.int64" in case.source
    assert dict(case.arguments) == {
        "p": "Pointer('float16')",
        "out": "Pointer('bfloat16', address=8)",
        "n": "2",
        "BLOCK": "64",
    }
    assert case.options == (("num_warps", "2"),)


def test_source_that_is_in_no_file(capture):
    assert "def kernel(p):" in capture(GENERATED).case.source


def test_what_cannot_be_written_as_source_falls_back_to_the_ir(capture):
    finding = capture(OPAQUE)
    assert isinstance(finding.case, IrCase)
    assert "__main__.Settings cannot be written as source" in finding.suspect.notes[0]
