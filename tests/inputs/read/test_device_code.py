"""What a stranger's kernel may hold without --trust."""

import ast
import random

import pytest

from triton_repro.inputs.read.inductor.device_code import first_objection, members_in

KERNEL = """\
LIMIT = tl.constexpr(-4)

@triton.jit
def plus(a, b):
    return a + b

@triton.jit
def kernel(input, n, BLOCK: tl.constexpr = 64):
    R: tl.constexpr = 8
    x = tl.load(input + tl.arange(0, BLOCK)[:, None], eviction_policy='evict_last').to(input.dtype.element_ty)
    for _ in range(0, n, R):
        x = tl.where(x > float('-inf'), libdevice.tanh(x), triton_helpers.maximum(tl_math.abs(x), LIMIT))
    x = tl.inline_asm_elementwise('{.reg .f32 t; ex2.approx.f32 $0, $1;}', '=r,r', [x], tl.float32, True, 1)
    tl.store(input, tl.associative_scan((x,), 0, plus)[0])
"""
REFUSED = [
    "eval('1')",
    "getattr(x, 'handle')",
    "tl",
    "triton.runtime",
    "tl.core.builtins",
    "tl.load.__globals__",
    "tl.__dict__",
    "triton_helpers.triton.knobs",
    "plus.fn",
    "x.handle",
    "x.__class__",
    "'{0.handle}'.format(x)",
    "f'{x}'",
    "(lambda: 1)",
    "[a for a in x]",
    "(y := 1)",
    "tl.load(*x)",
    "tl.load(**x)",
    "tl.load(x, _semantic=x)",
    "__builtins__",
    "tl.inline_asm_elementwise",
    "tl.inline_asm_elementwise(x)",
    "tl.inline_asm_elementwise('.include \"a.s\"')",
    "tl.inline_asm_elementwise(asm='a:.incbin a')",
    "tl.extern_elementwise('a', 'b')",
]


def objection(text):
    found = first_objection(ast.parse(text).body)
    return found and (found[0].lineno, found[1])


def test_device_code_passes():
    assert objection(KERNEL) is None
    assert {"libdevice.tanh", "triton_helpers.maximum", "tl.float32"} < members_in(ast.parse(KERNEL))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("= 64", "= print(1)", (8, "a value that is not a literal")),
        ("(-4)", "(print(1))", (1, "a value that is not a literal")),
        ("n, BLOCK", "n: print(1), BLOCK", (8, "an annotation that is not one of Triton's types")),
        ("(a, b):", "(a, b) -> print(1):", (4, "an annotation that is not one of Triton's types")),
        ("(a, b):", "(a, *, b=print(1)):", (4, "parameters that are not plain names")),
        ("@triton.jit\ndef plus", "@triton.jit(repr=print)\ndef plus", (4, "a decorator other than `triton.jit`")),
        ("@triton.jit\ndef plus", "@print\n@triton.jit\ndef plus", (5, "a decorator other than `triton.jit`")),
        ("def plus", "def tl", (4, "the name `tl`")),
        ("LIMIT =", "print(1); LIMIT =", (1, "a statement outside a kernel")),
        ("return a + b", "f = getattr; getattr = 1", (5, "the name `getattr`")),  # the builtin, until it is assigned
        ("return a + b", "libdevice = a", (5, "the name `libdevice`")),
        ("return a + b", "import os", (5, "`import os`")),
        ("return a + b", "a.value = 1", (5, "`a.value`")),
        ("return a + b", "tl.load = a", (5, "`tl.load`")),
    ],
)
def test_what_python_would_evaluate_is_refused(old, new, expected):
    assert objection(KERNEL.replace(old, new)) == expected


@pytest.mark.parametrize("refused", REFUSED)
def test_it_is_refused_in_place_of_any_expression(refused):
    rng = random.Random(refused)
    for _ in range(8):
        tree = ast.parse(KERNEL)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.Call | ast.BinOp)]
        old = rng.choice(nodes)

        class Plant(ast.NodeTransformer):
            def visit(self, node, old=old):
                return ast.parse(refused, mode="eval").body if node is old else super().visit(node)

        assert objection(text := ast.unparse(Plant().visit(tree))), text
