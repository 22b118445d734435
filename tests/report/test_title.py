"""The title of an issue, and the search for its duplicates."""

import random
from urllib.parse import unquote_plus

import pytest
from markdown_it import MarkdownIt

from support import kernel_case
from triton_repro.model.case import IrCase
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.manifest import ConditionRow, Tried
from triton_repro.model.targets import parse_target
from triton_repro.report import markdown
from triton_repro.report.construct import Construct, construct_of
from triton_repro.report.render import rerender
from triton_repro.report.title import in_short, search_link, title

DOT = Construct(["dot"], ["int8"])
PIPELINER = Failure(
    Kind.LLVM_ERROR,
    "ttgir",
    "LLVM ERROR: Fatal pipeliner error",
    reason="error: 'tt.descriptor_load' op pipeliner doesn't know how to predicate this op.",
)


def asserted(place, test, **fields):
    return Failure(Kind.ASSERTION, "llir", f"{place}: Assertion `{test}' failed.", **fields)


def segfault(frame, pass_name=None):
    return Failure(Kind.SIGNAL, "ttgir", signal="SIGSEGV", pass_name=pass_name, frame=frame, generic=True)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (segfault("mlir::triton::CombinePattern::matchAndRewrite"), "CombinePattern"),
        (segfault("mlir::BlockedEncodingAttr::get", "nvws-insert-aref"), "(BlockedEncodingAttr OR nvwsinsertaref)"),
        (segfault("mlir::triton::fold", "cse"), "Segmentation fault (SIGSEGV) in pass cse"),
        (asserted("A.h:9", "Index < Length", generic=True, pass_name="a-b"), "A.h Index Length (dot OR ab)"),
        (Failure(Kind.HANG, "llir", pass_name="cse"), "compile (hang OR slow) dot"),
        (Failure(Kind.HANG, "llir", pass_name="a-b"), "compile (hang OR slow) (dot OR ab)"),
        (Failure(Kind.MISMATCH, "launch"), "wrong result dot"),
        (asserted("Utility.cpp:12", 'rank == 2 && "needs a matrix"'), "Utility.cpp needs matrix"),
        (asserted("SmallVector.h:9", "idx < size()", generic=True, frame="get"), "SmallVector.h idx size dot"),
        (PIPELINER, "Fatal pipeliner tt.descriptor_load predicate"),
        (
            Failure(Kind.VERIFIER, "ttgir", "'arith.extf' op operand #0 must be floating-point-like, but got 'i8'"),
            "arith.extf operand floating point",
        ),
        (
            Failure(Kind.RESOURCES, "llir", "It needs 9 bytes.", particulars=(("resource", "shared memory"),)),
            '"out of resource: shared memory"',
        ),
    ],
)
def test_the_search_has_words_that_triton_prints(failure, words):
    assert unquote_plus(search_link(failure, DOT)) == f"https://github.com/triton-lang/triton/issues?q=is:issue {words}"


def test_the_search_leaves_out_the_name_of_the_users_kernel():
    failure = Failure(Kind.PTXAS, "cubin", "Insufficient registers (128) to compile instruction in acme_kernel.")
    assert search_link(failure, DOT, "acme_kernel").endswith("issue+Insufficient+registers+compile+instruction")


@pytest.mark.parametrize(
    ("failure", "text"),
    [
        (segfault("mlir::triton::fold", "cse"), "Segmentation fault (SIGSEGV) in pass cse: fold"),
        (asserted("U.cpp:1", 'rank == 2 && "needs a matrix"'), "Assertion failure in stage llir: needs a matrix"),
        (asserted("U.cpp:1", 'a && "needs " "a matrix"'), "Assertion failure in stage llir: needs a matrix"),
        (
            PIPELINER,
            "LLVM error in stage ttgir: Fatal pipeliner error: "
            "'tt.descriptor_load' op pipeliner doesn't know how to predicate this op",
        ),
        (
            asserted("S.h:1", "succeeded(verify())", generic=True, frame="get", reason="error: rank must be 2"),
            "Assertion failure in stage llir: rank must be 2",
        ),
        (
            Failure(
                Kind.LLVM_ERROR, "ttgir", "LLVM ERROR: still has uses", reason="error: 'tt.load' op still has uses"
            ),
            "LLVM error in stage ttgir: 'tt.load' op still has uses",
        ),
        (
            Failure(Kind.VERIFIER, "ttgir", "'a.b' op got 'tensor<8xi8, #ttg.blocked<{order = [0]}>>'"),
            "Invalid IR in stage ttgir: 'a.b' op got 'tensor<8xi8...",
        ),
    ],
)
def test_the_title_has_the_construct_and_the_compilers_words(failure, text):
    assert str(title(failure, "cuda:75", DOT)) == f"[cuda:75] int8 dot: {text}"


def test_a_failure_in_short_fits_one_line():
    failure = asserted("U.cpp:1", f'{"a == b || " * 50}c && "needs a matrix"')
    assert in_short(failure) == "Assertion failure in stage llir: needs a matrix"
    assert in_short(segfault("mlir::triton::fold", "cse")) == "Segmentation fault (SIGSEGV) in pass cse: fold"
    assert len(in_short(Failure(Kind.VERIFIER, "ttgir", "word " * 500))) <= 118


def test_a_title_fits_its_field():
    failure = Failure(Kind.VERIFIER, "ttgir", "word " * 500, pass_name="p" * 500)
    assert len(str(title(failure, "cuda:75", DOT))) < 256


@pytest.mark.parametrize(
    ("test", "quote"),
    [
        ("a * b[0] == c.size()", "a * b[0] == c.size()"),
        ("isa<Block>(*op_)", "`isa<Block>(*op_)`"),
        ("rank_ == size_", "rank_ == size_"),
    ],
)
def test_the_first_line_of_an_issue_has_no_escapes(files_of, test, quote):
    issue = rerender(files_of(failure=asserted("Scan.cpp:3", test)))["issue.md"].decode()
    assert issue.partition("\n")[0] == f"# [cuda:80] Assertion failure in stage llir: {quote}"


def test_any_title_stays_text():
    github = MarkdownIt("commonmark").enable("strikethrough")
    generator = random.Random(3)
    for _ in range(2000):
        text = " ".join("".join(generator.choices("ab_*[]<>=|~\\&;#!@1(-)", k=generator.randint(1, 3))) for _ in "abc")
        (_, inline, _) = github.parse(f"# x: {markdown.unescaped(text)}")
        assert {child.type for child in inline.children} <= {"text", "code_inline"}
        assert "".join(child.content for child in inline.children) == f"x: {text}"


@pytest.mark.parametrize(
    ("body", "options", "named"),
    [
        ("tl.store(p, tl.sum(tl.dot(tl.zeros((16, 16), tl.int8), tl.load(p))))", {}, "int8 dot"),
        ("tl.store(p, tl.sum(tl.arange(0, 8)))", {"num_warps": "8"}, "sum"),
        ("tl.store(p, tl.load(p).to(tl.float8e4nv))", {}, "float8e4nv kernel"),
        (
            "for i in tl.range(9, warp_specialize=True): tl.dot(p, p)",
            {"num_ctas": "2"},
            "dot with a loop (warp_specialize, num_ctas=2)",
        ),
        ("gl.allocate_shared_memory(gl.float32, [8, 8], layout).permute((1, 0))", {}, "permute"),
        ("gl.allocate_shared_memory(gl.float32, [8, 8], layout)", {}, "allocate_shared_memory"),
        ("tl.load(p.broadcast_to(16)).cumsum(0)", {}, "cumsum"),
        ("tl.load(p)", {}, ""),
        ("tl.dot(tl.exp(p), tl.trans(tl.sort(p)))", {}, ""),
    ],
)
def test_the_construct_of_a_kernel(body, options, named):
    case = kernel_case(f"def k(p):\n    {body}\n", options=options, p="Pointer('float32')")
    assert str(construct_of(case)) == named


def test_a_dtype_that_does_not_matter_is_not_named():
    case = kernel_case("def k(p):\n    tl.atomic_cas(p, 0, 1)\n", p="Pointer('float16')")
    idle = ConditionRow(name="float16", where="dtype", tried=[Tried(outcome=Verdict.SAME)], matters=False)
    assert (str(construct_of(case)), str(construct_of(case, [idle]))) == ("float16 atomic_cas", "atomic_cas")


def test_the_construct_of_ir():
    text = "tt.func @k(%p: !tt.ptr<i8> {tt.divisibility = 16 : i32}) {\n %0 = tt.dot %a : tensor<8x8xi8>\n tt.return\n}"
    assert str(construct_of(IrCase(text, "llir", (), (), parse_target("cuda:80")))) == "i8 dot"
