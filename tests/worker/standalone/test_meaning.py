"""A kernel's copy means what the kernel means: both give the same IR."""

import json

import pytest

from support.hooked import HEADER, run_hooked

pytestmark = pytest.mark.needs_triton

# `same(kernel, ...)` compiles the kernel, then its copy. Both stop after the front end, which is all that can differ.
HARNESS = """
import glob, json, re, runpy
class Stop(Exception): pass
def stop(self, stages, *_):
    def first(module, metadata):
        text = re.sub(r"(?m)^#loc.*|\\s*loc\\(.*", "", str(module))
        raise Stop(re.findall(r"constant [^:]*|(?:arith|math|tt|ttg)\\.(?!constant)\\w+|#ttg.*", text))
    stages["ttir"] = stages["glir"] = stages["ttgir"] = first
def outcome(launch):
    backend = triton.backends.backends["nvidia"].compiler
    real = backend.add_stages
    backend.add_stages = stop
    try:
        launch()
    except Exception as error:
        return type(error).__name__, str(error)
    finally:
        backend.add_stages = real
def same(label, kernel, *args):
    before = outcome(lambda: kernel[(1,)](Pointer(), *args))
    record = json.load(open(max(glob.glob("records/failed/*"))))
    gaps = [gap for gap in record["gaps"] if "add_stages" not in gap]
    after, case = None, record.get("case")
    if case:
        call = ", ".join(f"{name}={text}" for name, text in case["arguments"].items())
        text = f"{case['source']}\\n{case['kernel']}[(1,)](**dict({call}))"
        open(f"copy_{label}.py", "w").write(text)
        after = outcome(lambda: runpy.run_path(f"copy_{label}.py", {"Pointer": Pointer}))
    print("RESULT", json.dumps([label, before[0], before == after, gaps, before, after]))
"""

LIBRARY = """
import enum, triton, triton.language as tl
class Mode(enum.IntEnum):
    A = 3
class Sizes:
    WIDE = 4
Sizes.WIDE = 8
@triton.jit
def step(x):
    return x + 1
tuned = triton.heuristics({})(step)
"""

EVERY_RELEASE = """
import collections, dataclasses, enum, functools, typing
import library

BLOCK = 64
@triton.jit
def add(x, BY: tl.constexpr = BLOCK):
    return x + BY
@triton.jit
def defaults(p, BLOCK: tl.constexpr = BLOCK):
    tl.store(p, add(tl.load(p)) + BLOCK)
BLOCK = 3
same("defaults", defaults)

@triton.jit
def value(p, V: tl.constexpr):
    tl.store(p, V + 1)
class Flags(enum.IntFlag):
    A = 1
    B = 4
class Doubled(int):
    def __new__(cls, number):
        return super().__new__(cls, number * 2)
    def __add__(self, other):
        return int(self) * 7
same("int_enum", value, library.Mode.A)
same("flags", value, Flags.A | Flags.B)
same("int_subclass", value, Doubled(4))

@triton.jit
def text(p, V: tl.constexpr):
    tl.store(p, 1 if V == "relu" else 2)
class Kind(str, enum.Enum):
    RELU = "relu"
class Loose(str):
    __hash__ = str.__hash__
    def __eq__(self, other):
        return self.lower() == other
same("str_enum", text, Kind.RELU)
same("str_subclass", text, Loose("RELU"))

@triton.jit
def through_a_module(p, M: tl.constexpr):
    tl.store(p, library.tuned.fn(tl.load(p)) + library.Sizes.WIDE + library.Mode.A.value + (M == library.Mode.A))
same("through_a_module", through_a_module, library.Mode.A)

SCALE = tl.constexpr(5)
@triton.jit
def hidden(p):
    SCALE = SCALE * 2
    step = library.step(tl.load(p))
    tl.store(p, step * SCALE)
same("hidden", hidden)

@triton.jit
def twice(x):
    return x * 2
@triton.jit
def patched(p):
    tl.store(p, tl.exp(tl.load(p)) + tl.twice(3.0))
original, tl.exp, tl.twice = tl.exp, tl.sin, twice
before = outcome(lambda: patched[(1,)](Pointer()))
source = json.load(open(max(glob.glob("records/failed/*"))))["case"]["source"]
tl.exp = original
assert "tl.sin(tl.load(p)) + twice(3.0)" in source, source
"""

LATER_RELEASES = """
@triton.jit
def width(p, V: tl.constexpr):
    tl.store(p, V.width)
FACTOR = 2
@dataclasses.dataclass(frozen=True)
class Tile:
    rows: int
    EXTRA = FACTOR
    def __post_init__(self):
        object.__setattr__(self, "rows", self.rows * 2)
    def scaled(self, by=FACTOR):
        return self.rows * by
    @property
    def width(self):
        return self.scaled() + self.EXTRA + self.LATE
FACTOR = 100
Tile.LATE = 1000
same("dataclass", width, Tile(4))
class Shape(enum.Enum):
    BIG = FACTOR
    @property
    def width(self):
        return self.value + 1
FACTOR = 7
same("enum_property", width, Shape.BIG)
def make(extra):
    @dataclasses.dataclass(frozen=True)
    class Local:
        rows: int = 1
        @property
        def width(self):
            return self.rows + extra
    return Local(2)
same("closure_in_a_class", width, make(40))
class Wide(tl.dtype):
    def __init__(self):
        super().__init__("fp32")
        self.width = 12
same("dtype_subclass", width, Wide())

@triton.constexpr_function
def area(extra=FACTOR):
    return [SIZE][0].area() + extra
FACTOR = 9
class Size(typing.NamedTuple):
    rows: int
    columns: int = 3
    def area(self):
        return self.rows * self.columns
SIZE = Size(5)
@triton.jit
def named(p):
    tl.store(p, area())
same("named_tuple", named)

@triton.jit
def calls(p, F: tl.constexpr):
    tl.store(p, F(3))
def times(a, b):
    return a * b
def logged(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) + 1
    return wrapper
@logged
def square(x):
    return x * x
HELPERS = [functools.partial(times, 5), square]
HELPERS.append(lambda x: x + FACTOR)
@triton.constexpr_function
def all_of(x):
    return sum(helper(x) for helper in HELPERS)
same("functions", calls, all_of)

@tl.core._aggregate
class Pair:
    first: tl.tensor
    N: tl.constexpr
    @triton.constexpr_function
    def __init__(self, first, N):
        self.first = first
        self.N = tl.constexpr(N)
    @triton.jit
    def total(self, BY: tl.constexpr = FACTOR):
        return self.first + self.N + BY
FACTOR = 11
@triton.jit
def aggregate(p):
    tl.store(p, Pair(tl.load(p), 4).total())
same("aggregate", aggregate)

def closure(factor):
    @triton.jit
    def inner(p, n: "tl.int64", M: tl.constexpr = library.Mode.A):
        tl.store(p, n * factor + M)
    return inner
same("closure", closure(tl.constexpr(6)), 3)

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
@gluon.jit
def shared(p, LAYOUT: gl.constexpr):
    gl.allocate_shared_memory(gl.int64, [1], LAYOUT)
class Mine(gl.SwizzledSharedLayout):
    def __init__(self):
        super().__init__(1, 1, 1, [0])
same("layout", shared, mbarrier.MBarrierLayout())
same("layout_subclass", shared, Mine())
"""


def results(tmp_path, text, triton="3.6.0"):
    (tmp_path / "library.py").write_text(LIBRARY)
    run = run_hooked(tmp_path, HEADER + HARNESS + text, triton)
    assert run.code == 0, run.output
    return [json.loads(line[7:]) for line in run.output.splitlines() if line.startswith("RESULT")]


@pytest.mark.parametrize(
    "triton", ["3.6.0", pytest.param("3.2.0", marks=pytest.mark.slow), pytest.param("3.9.0", marks=pytest.mark.slow)]
)
def test_the_copy_gives_the_same_ir(tmp_path, triton):
    text = EVERY_RELEASE + LATER_RELEASES * (triton != "3.2.0")
    found = results(tmp_path, text, triton)
    assert len(found) == text.count("\nsame(")
    assert not "\n".join(str(result) for result in found if result[1:4] != ["Stop", True, []])


def test_what_a_copy_lacks_is_a_gap(tmp_path):
    text = """
import numpy
@triton.jit
def kernel(p, V: tl.constexpr):
    tl.store(p, 1)
same("numpy", kernel, numpy.int64(3))
class Rewriting(triton.JITFunction):
    def parse(self):
        return super().parse()
same("subclass", Rewriting(kernel.fn), 1)
same("name", triton.jit(kernel.fn, repr=lambda _: "a-b"), 1)
semantic = tl.semantic.TritonSemantic
semantic.add = lambda *_: None
triton.knobs.runtime.add_stages_inspection_hook = lambda *_: ("", "")
same("patch", kernel, 2)
assert "with knobs.runtime.add_stages_inspection_hook" in open(max(glob.glob("records/failed/*"))).read()
"""
    assert {label: gaps for label, _, _, gaps, *_ in results(tmp_path, text)} == {
        "numpy": ["a numpy.int64 is written as a Python number"],
        "subclass": ["`kernel` has a `parse` of its own"],
        "name": [],
        "patch": ["the program replaces triton.language.semantic.TritonSemantic.add"],
    }
    assert "@triton.jit(repr=lambda _: 'a-b')" in (tmp_path / "copy_name.py").read_text()


def test_an_origin_is_a_line_that_holds_the_statement(tmp_path):
    text = """import triton, triton.language as tl
@triton.jit
def kernel(n):
    a = n + 1
    b = a + 2
kernel._unsafe_update_src(kernel.src.replace("+ 2", "+ 3") + "    c = b\\n" * 20)
kernel[(1,)](2)
"""
    (record,) = run_hooked(tmp_path, text).done
    assert [line for _, line in record["case"]["origins"].values()] == [3, 4]
