"""Each reader of outside text as one function, with a sample of the text that it takes.

Each function lets through every exception but the one with which its reader refuses bad input. None starts a process.
"""

import ast
import contextlib
import io
import json
from dataclasses import replace
from pathlib import Path

from support import FROZEN_BUNDLES, kernel_case
from support.documents import FORMS, code
from triton_repro.cli.show import print_overview
from triton_repro.cli.terminal import Terminal
from triton_repro.inputs.capture.quoted_failures import QuotedFailures
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.ir_text import kernel_in, target_in
from triton_repro.inputs.read.quotes import quotes_in
from triton_repro.inputs.read.table import read_document
from triton_repro.inputs.source import IrFile, Script
from triton_repro.lang.ir import parser
from triton_repro.lang.ir.commands import parse_command
from triton_repro.lang.ir.debug_info import without_debug_info, without_folders
from triton_repro.lang.ir.lit import pass_flags, pass_options, read_header, with_check, without_header
from triton_repro.lang.ir.lit_test import read_runs
from triton_repro.lang.python.condition import STAGES, Expression
from triton_repro.lang.python.constants import KernelModule
from triton_repro.lang.python.flow import Flow
from triton_repro.lang.python.layout import render
from triton_repro.lang.python.limits import admit
from triton_repro.lang.python.size import source_tokens
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Kind
from triton_repro.model.identity import compare_by_name
from triton_repro.model.outcome import Facts
from triton_repro.model.settings import Settings
from triton_repro.report.bundle.archive import Bundle, json_bytes, read_bundle
from triton_repro.report.privacy import without_paths
from triton_repro.report.render import rerender
from triton_repro.report.view import View
from triton_repro.runners.ir_diagnosis import diagnose_ir
from triton_repro.runners.runner import Report
from triton_repro.runners.symbols import function_name
from triton_repro.worker.shared.locations import without_locations

LIT_TEST = """\
// DEFINE: %{opt} = triton-opt --cse
// RUN: %{opt} %s -split-input-file --pass-pipeline='builtin.module(a{b=1})' | FileCheck %s
// Options: num_warps=4
module attributes {ttg.target = "cuda:80"} {
  // expected-error-re @+1 {{no {{.*}} here}}
  tt.func @f() { tt.return loc("/a/b.py":1:2) }
}
"""
IR_LOG = "".join(
    f"host:rank0 12:00:01 | {line}\n"
    for line in [
        "// -----// IR Dump Before CSE (cse) //----- //",
        "#a = #ttg.blocked<{}>",
        "module {",
        '  tt.func @f() { tt.return } loc("a")',
        "}",
        '{-# external_resources: { mlir_reproducer: { pipeline: "builtin.module(cse)" } } #-}',
        "f.py:1:2: error: 'tt.dot' op is wrong",
    ]
)
JSON_LOG = "".join(json.dumps({"pod": "a", "log": f"{line}\n"}) + "\n" for line in ["module {", "  tt.func @f()", "}"])
GENERIC = (
    '"builtin.module"() ({\n^bb0(%a: i32 loc("f")):\n'
    '  %0 = "a.b"(%a) <{c = [1]}> : (i32) -> tensor<1xi32>\n}) : () -> ()'
)
OUTPUT = (
    "opt: /src/lib/A.cpp:12: void f(T<a>): Assertion `x && \"y\"' failed.\n/a/f.py:1:2: error: 'a.b' op [1, 2] <c>\n"
)
COMMAND = r"""A=1 not triton-opt %s -p 'builtin.module(a{b="c d"})' 2>&1 -o "x \"y\"" a\ b | FileCheck %s && cat < %t"""
LLVM = """\
; RUN: llc -mcpu=sm_80 \\
; Environment: A='b c'
source_filename = "/a/b.py"
define void @f() !dbg !1 {
  ret void, !range !2
}
!1 = !DIFile(filename: "b.py", directory: "/a")
!2 = !{!2}
"""
CONDITION = "shared > 2 * base.shared and any(line.count('ld') > len(base.ptx) for line in ptx.split())"
KERNEL = """\
WIDE = tl.constexpr(64)

@triton.jit
def scale(x, SIZE: tl.constexpr = 2):
    return x * tl.full([SIZE, 4], 1, tl.int32)

@triton.jit(do_not_specialize=["n"])
def k(p, n, BLOCK: tl.constexpr):
    total, last = tl.zeros(shape=(BLOCK, WIDE // 2), dtype=tl.float32), 'a, (b'
    for i in tl.range(n, num_stages=BLOCK):
        if i < n:
            total += scale(tl.load(p + tl.arange(0, 16), mask=i < n, other=0.0, cache_modifier=".ca"), SIZE=BLOCK)
    while n:
        n -= sum([each for each in last])
    tl.store(p, total)
"""
FROZEN = read_bundle(FROZEN_BUNDLES / "format-1-ir.zip")
_CASE = kernel_case(KERNEL, p="Pointer('float32')", n="2", BLOCK="16")


def read_file(name, text):
    """Do what `shrink` does with a file in the working folder, up to the first compile."""
    path = Path(name)
    path.write_text(text)
    source = Script(path) if path.suffix in (".py", ".ipynb") else IrFile(path)
    for trust in (False, True):
        with contextlib.suppress(ReproError):
            document = read_document(source, Settings(trust=trust))
            for program in document.programs if document else ():
                program.make()
    if isinstance(source, IrFile):
        with contextlib.suppress(ReproError):
            _read_ir(read_excerpts(path)[0])


def _read_ir(excerpt):
    QuotedFailures(quotes_in(excerpt.source))
    for read in (kernel_in, target_in, without_header, without_locations, without_debug_info, without_folders):
        read(excerpt.text)
    for run in read_runs(excerpt.text)[:1]:
        for chunk in run.chunks():
            chunk.expects("a message")


def read_generic_form(text):
    with contextlib.suppress(parser.ParseError):
        parser.parse(text)


def read_header_and_pipeline(text):
    with contextlib.suppress(ReproError):
        pipeline = read_header(text).pipeline
        pass_flags(pipeline)
        for each in pipeline:
            pass_options(each)
    with_check(text)
    without_debug_info(text)


def read_condition(text):
    """Do what `--when` does with its expression, short of evaluating it."""
    with contextlib.suppress(ValueError):
        expression = Expression(text)
        expression.check(STAGES)
        expression.terms()


def valid_python(text):
    """Return the tree of `text`, or None. The readers of kernels only get what Python has accepted."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def read_kernel(text):
    tree = valid_python(text)
    if tree is None:
        return
    admit(text)
    source_tokens(text)
    render(tree)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for function in functions.values():
        flow = Flow(function)
        flow.needed_by(flow.scope)
        for statement in flow.scope:
            flow.visible(statement)
    if "k" in functions:
        module = KernelModule(replace(_CASE, source=text))
        list(module.constants())
        module.literal_sizes()


def read_output(text):
    """Do what is done with the words of a compiler that has crashed."""
    for stage in ("frontend", "llir"):
        failure = diagnose_ir(Report(exit_code=1, output=text, facts=Facts(stage=stage)), stage).failure
        if failure:
            compare_by_name(failure, replace(failure, kind=Kind.VERIFIER, message=text))
    function_name(text)
    without_paths(text)


def show_bundle(text):
    """Show and render a bundle that has `text` wherever a stranger can put words."""
    failure = {**FROZEN.manifest["failure"], "message": text, "frame": text, "stack": [{"function": text}]}
    manifest = {**FROZEN.manifest, "failure": failure, "kernel": text, "notes": [text], "launch": {"summary": [text]}}
    files = {name: data for name, data in FROZEN.files.items() if not name.startswith("passes/")}
    files |= {"manifest.json": json_bytes(manifest), "repro.py": text.encode(), "crash.mlir": text.encode()}
    with contextlib.redirect_stdout(io.StringIO()):
        print_overview(View(Bundle.of(files)), Terminal())
    rerender(files)


def _of_a_file(name):
    return lambda text: read_file(name, text)


READERS = {
    **{name: (_of_a_file(name), text) for name, text in FORMS.items() if name != "nb.ipynb"},
    "cell": (
        lambda text: read_file("nb.ipynb", code(text)),
        "import os\n%env A=1\nx = !ls\n%time f(1)\n!A=1 python a.py\n",
    ),
    "lit test": (_of_a_file("test.mlir"), LIT_TEST),
    "IR log": (_of_a_file("job.log"), IR_LOG),
    "JSON log": (_of_a_file("pod.log"), JSON_LOG),
    "generic form": (read_generic_form, GENERIC),
    "command": (parse_command, COMMAND),
    "header": (read_header_and_pipeline, LIT_TEST),
    "LLVM IR": (read_header_and_pipeline, LLVM),
    "condition": (read_condition, CONDITION),
    "kernel": (read_kernel, KERNEL),
    "output": (read_output, OUTPUT),
    "bundle": (show_bundle, "a.py:1: `b` <c>"),
}
