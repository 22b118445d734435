"""The source passes, with types from a real front end. A test on the text stands in for the bug."""

import ast
import io
import random
import tokenize
from dataclasses import replace

import pytest

from support import CORPUS, IMPORTS, compiler, kernel_case
from support.fakes import CRASH, oracle_of
from triton_repro.lang.python.layout import LINE_WIDTH, render
from triton_repro.lang.python.size import count_tokens
from triton_repro.lang.python.syntax import text
from triton_repro.model.case import SourceLine
from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import Keep
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import EVERYTHING, Pass
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.passes import (
    calls,
    constants,
    helpers,
    retype,
    settings,
    sinks,
    statements,
    variables,
)
from triton_repro.reducer.python.schedule import reduce_kernel
from triton_repro.runners.runner import Request, StopPoint

FLOATS = "Pointer('float32')"


@pytest.fixture(scope="module")
def runner():
    with compiler("3.6.0", warm=True) as runner:
        yield runner


@pytest.fixture
def shrink(runner):
    def shrink(case, *wanted, only=None, failure=CRASH):
        def ends(case):
            """Any kernel that the front end accepts fails, as long as it has all that is wanted."""
            if not all(text in case.source for text in wanted):
                return False
            outcome = runner.run(case, Request(types=True, stop_after=StopPoint("frontend")))
            return outcome.passed and replace(outcome, failure=CRASH)

        start = (oracle := oracle_of(ends)).answer(case)
        assert start.verdict is Verdict.SAME, start.outcome
        reduction = Reduction(Kernel.of(case).learn(start.outcome), oracle)
        if only:
            reduction.run([Pass(each, EVERYTHING) for each in only])
        else:
            reduce_kernel(reduction, Keep.NOTHING, failure)
        return reduction.best.case

    return shrink


def body(case):
    return case.source.removeprefix(IMPORTS).removeprefix("@triton.jit\n")


COPY = """@triton.jit
def copy(src, dst, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + i, mask=i < n, other=0.0)
    tl.store(dst + i, tl.exp(x) * 2, mask=i < n)
"""
COPY_CASE = kernel_case(COPY, options={"num_warps": "8"}, src=FLOATS, dst=FLOATS, n="4096", BLOCK="256")


@pytest.mark.needs_triton
def test_all_but_the_failing_call_goes(shrink):
    case = shrink(COPY_CASE, "tl.load")
    assert body(case) == "def copy(src):\n    print('', tl.load(src))\n"
    assert (case.arguments, case.options) == ((("src", FLOATS),), ())


@pytest.mark.needs_triton
def test_masks_go_with_what_only_they_needed(shrink):
    assert body(shrink(COPY_CASE, only=[calls.drop_masks])) == (
        "def copy(src, dst, BLOCK: tl.constexpr):\n"
        "    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\n"
        "    x = tl.load(src + i)\n"
        "    tl.store(dst + i, tl.exp(x) * 2)\n"
    )


@pytest.mark.needs_triton
def test_shapes_hints_and_options_shrink(shrink):
    case = shrink(COPY_CASE, only=[settings.shrink_shapes, settings.drop_hints, settings.drop_options])
    assert dict(case.arguments) == {"src": FLOATS, "dst": FLOATS, "n": "2", "BLOCK": "16"}
    assert case.options == ()


@pytest.mark.needs_triton
def test_constants_fold_and_dead_branches_go(shrink):
    source = """@triton.jit
def k(p, BIG: tl.constexpr, SIZE: tl.constexpr):
    if BIG:
        x = tl.arange(0, SIZE * 2)
    else:
        x = tl.arange(0, SIZE // 2)
    tl.store(p + x, x.to(p.dtype.element_ty))
"""
    case = kernel_case(source, p=FLOATS, BIG="False", SIZE="64")
    assert body(shrink(case, only=[constants.fold_constants])) == (
        "def k(p):\n    x = tl.arange(0, 32)\n    tl.store(p + x, x.to(tl.float32))\n"
    )


@pytest.mark.needs_triton
def test_a_constant_that_differs_between_iterations_is_not_folded(shrink):
    source = "@triton.jit\ndef k(p):\n    for i in tl.static_range(3):\n        tl.store(p + i * 2, 1)\n"
    assert "p + i * 2" in shrink(kernel_case(source, p=FLOATS), only=[constants.fold_constants]).source


@pytest.mark.needs_triton
def test_helpers_are_inlined_without_capturing_names(shrink):
    source = """@triton.jit
def clip(x, LIMIT: tl.constexpr = 6):
    y = x * x
    if LIMIT > 0:
        return tl.minimum(y, LIMIT)
    return y

@triton.jit
def k(p):
    y = tl.load(p)
    tl.store(p, clip(y + 1) + y)
"""
    assert body(shrink(kernel_case(source, p=FLOATS), only=[helpers.inline_helpers, constants.fold_constants])) == (
        "def k(p):\n"
        "    y = tl.load(p)\n"
        "    x = y + 1\n"
        "    y_2 = x * x\n"
        "    clip_result = tl.minimum(y_2, 6)\n"
        "    tl.store(p, clip_result + y)\n"
    )


@pytest.mark.needs_triton
def test_a_helper_that_must_stay_loses_its_unused_parameter(shrink):
    source = """@triton.jit(noinline=True)
def put(p, unused, value):
    tl.store(p, value)

@triton.jit
def k(p, n):
    put(p, n, value=1.0)
"""
    case = shrink(kernel_case(source, p=FLOATS, n="2"), only=[helpers.drop_helper_parameters])
    assert "def put(p, value):" in case.source
    assert case.source.endswith("def k(p):\n    put(p, value=1.0)\n")


@pytest.mark.needs_triton
def test_a_variable_is_not_inlined_past_a_change_of_its_input(shrink):
    source = "@triton.jit\ndef k(p, n):\n    old = n * 2\n    n += 1\n    tl.store(p + n, old)\n"
    case = kernel_case(source, p=FLOATS, n="2")
    assert shrink(case, only=[variables.inline_variables]) == case


@pytest.mark.needs_triton
def test_a_value_carried_round_a_loop_stays_alive(shrink):
    source = """@triton.jit
def k(p, n):
    last = 0.0
    unused = 1.0
    for i in range(n):
        tl.store(p, last)
        unused *= 2
        last = tl.load(p + i)
"""
    assert body(shrink(kernel_case(source, p=FLOATS, n="2"), only=[statements.drop_dead_code])) == (
        "def k(p, n):\n    last = 0.0\n    for i in range(n):\n"
        "        tl.store(p, last)\n        last = tl.load(p + i)\n"
    )


@pytest.mark.needs_triton
@pytest.mark.parametrize(("dtype", "size"), [("float16", 16), ("int8", 32)])
def test_a_dot_stays_large_enough_for_old_releases(shrink, dtype, size):
    source = """@triton.jit
def k(p):
    tile = p + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(tile, tl.dot(tl.load(tile), tl.load(tile)))
"""
    assert body(shrink(kernel_case(source, p=f"Pointer('{dtype}')"), "tl.dot", "tl.load")) == (
        f"def k(p):\n    x = tl.load(p.broadcast_to({size}, {size}))\n    print('', tl.dot(x, x))\n"
    )


@pytest.mark.needs_triton
def test_a_large_tensor_is_summed_before_it_is_printed_where_that_makes_assembly(shrink):
    source = (
        "@triton.jit\ndef k(p):\n    tl.store(p + tl.arange(0, 4096), tl.flip(tl.load(p + tl.arange(0, 4096)), 0))\n"
    )
    case = shrink(kernel_case(source, p=FLOATS), "flip", "4096", failure=replace(CRASH, stage="cubin"))
    assert body(case) == "def k(scale):\n    print('', tl.sum(tl.flip(scale.broadcast_to(4096), 0)))\n"


GLUON = """from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def k(p):
    layout: gl.constexpr = gl.BlockedLayout(size_per_thread=[4], threads_per_warp=[32], warps_per_cta=[4], order=[0])
    offsets = gl.arange(0, 512, layout=layout)
    gl.store(p + offsets, gl.exp(gl.load(p + offsets * 2 + 1).to(gl.float32) * 3))
"""


@pytest.mark.needs_triton
def test_gluon_gets_constants_with_their_layout_and_a_plain_layout(shrink):
    case = shrink(kernel_case(GLUON, p="Pointer('float16')"), "gl.exp", "Blocked")
    kernel = case.source.partition("@gluon.jit\n")[2]
    assert kernel == "def k():\n    gl.exp(gl.zeros([16], gl.float32, gl.BlockedLayout([1], [32], [4], [0])))\n"


@pytest.mark.needs_triton
def test_compare_and_swap_keeps_operands_of_one_type(shrink):
    source = """@triton.jit
def k(p, q):
    old = tl.load(q)
    tl.atomic_cas(p, old, old + 1)
"""
    case = shrink(kernel_case(source, p="Pointer('int64')", q="Pointer('int64')"), "atomic_cas")
    assert body(case) == "def k(p, wide):\n    tl.atomic_cas(p, wide, wide)\n"


@pytest.mark.needs_triton
def test_an_inlined_call_still_points_at_the_users_line(shrink):
    source = """@triton.jit
def k(p):
    x = tl.load(p, volatile=True)
    tl.store(p, x * 2)
"""
    case = kernel_case(source, p=FLOATS)
    case = shrink(replace(case, origins={line: SourceLine("k.py", line + 100) for line in (7, 8)}), "volatile")
    assert body(case) == "def k(p):\n    print('', tl.load(p, volatile=True))\n"
    assert case.origins == {7: SourceLine("k.py", 107)}


@pytest.mark.needs_triton
def test_a_block_pointer_loses_a_dimension_and_its_load_is_printed_in_the_loop(shrink):
    source = """@triton.jit
def k(p, n):
    window = tl.make_block_ptr(p, (16, 16), (16, 1), (0, 0), (16, 16), (1, 0))
    total = 0.0
    for i in range(n):
        total += tl.sum(tl.load(window))
        window = tl.advance(window, (16, 0))
    tl.store(p, total)
"""
    assert body(shrink(kernel_case(source, p=FLOATS, n="2"), "range(n)", "tl.load(window", "advance")) == (
        "def k(p, n):\n"
        "    window = tl.make_block_ptr(p, [16], [1], [0], [16], [0])\n"
        "    for i in range(n):\n"
        "        print('', tl.load(window))\n"
        "        window = tl.advance(window, [0])\n"
    )


@pytest.mark.needs_triton
def test_keywords_and_unread_targets_go(shrink):
    source = "@triton.jit\ndef k(p):\n    old = tl.atomic_add(p, tl.sum(tl.arange(0, 16), axis=0))\n"
    case = shrink(kernel_case(source, p="Pointer('int32')"), only=[calls.drop_keywords, statements.drop_targets])
    assert body(case) == "def k(p):\n    tl.atomic_add(p, tl.sum(tl.arange(0, 16), 0))\n"


@pytest.mark.needs_triton
def test_a_cut_prints_no_variable_that_ends_with_its_loop(runner):
    loop = "    for i in range(n):\n        x = tl.atomic_add(p, 1)\n        tl.store(p, x)\n"
    case = kernel_case(f"@triton.jit\ndef k(p, n):\n{loop}{loop}", p=FLOATS, n="2")
    kernel = Kernel.of(case).learn(runner.run(case, Request(types=True, stop_after=StopPoint("frontend"))))
    cuts = [kernel.apply([edit]).case.source for edit in sinks.cut_after(sinks.print_sink)(kernel)]
    assert cuts
    assert not any("\n    print" in cut for cut in cuts)


def random_expression(luck, depth):
    if depth == 0:
        return luck.choice(["name", "1e-05", "0.5", "'a, (b'", '"it\'s ]"', "tl.float16", "-3", "x[:, None]", "()"])
    parts = [random_expression(luck, luck.randrange(depth)) for _ in range(luck.randint(1, 4))]
    form = luck.choice(["tl.call({})", "[{}]", "({},)", "f(key=({},))", None])
    return form.format(", ".join(parts)) if form else luck.choice([" ** ", " <= ", " // ", " + "]).join(parts)


@pytest.mark.parametrize("seed", range(5))
def test_wrapping_and_counting_agree_with_python(seed):
    luck = random.Random(seed)
    for _ in range(60):
        tree = ast.parse(f"def f():\n    y += {random_expression(luck, 5)}")
        assert ast.dump(ast.parse(render(tree))) == ast.dump(tree)
        assert count_tokens(ast.unparse(tree)) == python_tokens(ast.unparse(tree))


def python_tokens(text):
    counted = (tokenize.NAME, tokenize.NUMBER, tokenize.OP, tokenize.STRING)
    return sum(token.type in counted for token in tokenize.generate_tokens(io.StringIO(text).readline))


def test_long_calls_are_wrapped():
    tree = ast.parse((CORPUS / "generated-expert-ffn/kernel.py").read_text())
    kernel = ast.Module([node for node in tree.body if getattr(node, "decorator_list", None)], [])
    assert max(map(len, render(kernel).splitlines())) <= LINE_WIDTH


@pytest.mark.needs_triton
def test_a_store_takes_the_place_of_a_load_whose_address_matters(shrink):
    source = "@triton.jit\ndef k(p):\n    print('', tl.load(p + tl.arange(0, 4)))\n"
    case = shrink(kernel_case(source, p=FLOATS), "arange", only=[sinks.store_for_a_load])
    assert body(case) == "def k(p):\n    tl.store(p + tl.arange(0, 4), 1)\n"
    assert body(shrink(case, "store", only=[retype.use_one_element])) == "def k(p):\n    tl.store(p[None], 1)\n"


@pytest.mark.needs_triton
def test_a_branch_tests_a_number_that_is_at_hand_and_an_update_joins_its_reader(shrink):
    source = "@triton.jit\ndef k(p, n, flag):\n    x = n * n\n    if flag:\n        x -= 2\n"
    source += "    x *= n\n    tl.store(p, x)\n"
    passes = [retype.branch_on_a_number, variables.inline_updates]
    case = shrink(kernel_case(source, p=FLOATS, n="3", flag="True"), "if", only=passes)
    assert body(case) == "def k(p, n):\n    x = n * n\n    if n:\n        x -= 2\n    tl.store(p, x * n)\n"


@pytest.mark.parametrize("script", sorted(CORPUS.glob("*/kernel.py")), ids=lambda path: path.parent.name)
def test_a_statement_is_printed_from_its_parts_as_it_is_whole(script):
    more = "def f():\n    'doc'\n    if a:\n        'b'\n    elif c:\n        d = 'e\\nf'\n    else:\n        pass\n"
    statements = ast.parse(f"{script.read_text()}\n{more}").body
    assert [*map(text, statements)] == [*map(ast.unparse, statements)]
