"""Reduces an IrCase that is known to fail: its passes, and its text in the way that suits the language."""

import contextlib
from dataclasses import replace

from triton_repro.lang.ir.debug_info import is_llvm, without_debug_info, without_folders
from triton_repro.lang.ir.lit import without_header
from triton_repro.lang.ir.parser import ParseError, parse
from triton_repro.lang.ir.syntax import Module
from triton_repro.model.case import Case, IrCase, ir_of
from triton_repro.reducer import pipeline
from triton_repro.reducer.mlir.program import MlirProgram
from triton_repro.reducer.mlir.schedule import reduce_mlir
from triton_repro.reducer.search import Given, Search
from triton_repro.reducer.text import llvm_reduce
from triton_repro.reducer.text.lines import LinesProgram, reduce_lines
from triton_repro.runners.runner import Request, Runner
from triton_repro.worker.shared.locations import without_locations

_ACTIVITY = "Reducing the IR"
_KERNEL_MARKS = ("ptx_kernel", "amdgpu_kernel", "spir_kernel", '!"kernel"')


def reduce_passes_and_text(search: Search) -> None:
    """Reduce the list of passes and the text in turn, until no pass can go."""
    _reduce_pipeline(search)
    _reduce_text(search)
    while _reduce_pipeline(search):
        _reduce_text(search)


def readable(search: Search, case: Case) -> Case:
    """Print IR in the compiler's usual syntax, without unused aliases, and without locations if it can be."""
    case = ir_of(case)
    if not case.is_mlir:
        return case
    requests = [Request(show="usual")]
    if "loc(" in case.text:
        requests.append(Request(show="located"))
    for request in requests:
        text = search.job.runner.run(case, request).facts.ir
        if not text:
            continue
        tidy = replace(case, text=without_folders(text).strip("\n") + "\n")
        if search.oracle.shows(tidy):
            return tidy
    return case


def measure(case: IrCase, runner: Runner) -> int:
    """Count operations, or lines where the IR is not MLIR that we can read."""
    if case.is_mlir and (module := _module_of(case, runner)):
        return module.count_operations()
    return sum(1 for line in without_header(case.text).split("\n") if line.strip())


def _module_of(case: IrCase, runner: Runner, *, located: bool = False) -> Module | None:
    text = runner.run(case, Request(show="generic")).facts.ir or case.text
    with contextlib.suppress(ParseError):
        return parse(without_folders(text) if located else without_locations(text))
    return None


def _reduce_pipeline(search: Search) -> bool:
    case = ir_of(search.case)
    if len(case.passes) < 2 or case.to_the_end:
        return False
    search.read(pipeline.Pipeline.of(case), _ACTIVITY)
    return search.run(pipeline.PASSES)


def _reduce_text(search: Search) -> None:
    case = ir_of(search.case)
    if case.is_mlir and (program := _failing_mlir(search, case)):
        search.read(program, _ACTIVITY)
        reduce_mlir(search)
        return
    _reduce_lines(search)
    if not case.is_mlir and is_llvm(case.text) and _ask_llvm_reduce(search):
        _reduce_lines(search)


def _failing_mlir(search: Search, case: IrCase) -> MlirProgram | None:
    """Parse the IR, with its locations only if the failure needs them. Return None if it then does not fail."""
    for located in (False, True):
        module = _module_of(case, search.job.runner, located=located)
        if module is None:
            continue
        program = MlirProgram(module, case)
        if search.oracle.shows(program.case):
            return program
    return None


def _reduce_lines(search: Search) -> None:
    program = LinesProgram.of(ir_of(search.case), search.oracle.answer(search.case).outcome)
    if search.oracle.shows(program.case):  # it is tidied
        search.read(program, _ACTIVITY)
        reduce_lines(search)


def _ask_llvm_reduce(search: Search) -> bool:
    """Return whether llvm-reduce made it smaller. It asks one question at a time, so it goes after the lines."""
    start = ir_of(search.case)
    marks = [mark for mark in _KERNEL_MARKS if mark in start.text]

    def still_fails(text: str) -> bool:
        candidate = replace(start, text=without_debug_info(text))
        if not all(mark in text for mark in marks) or not search.oracle.shows(candidate):
            return False
        if _weight(candidate) < _weight(ir_of(search.case)):
            search.accept(Given(candidate, "llvm-reduce is at work"))
        return True

    for program in llvm_reduce.installed():
        if llvm_reduce.llvm_reduce(program, start.text, still_fails, search.tick):
            break
    return search.case != start


def _weight(case: IrCase) -> tuple[int, int]:
    """Count instructions and labels, then the length of all that is no comment."""
    lines = [line for line in case.text.split("\n") if line and not line.startswith((";", "attributes"))]
    return sum(line.startswith(" ") or line.split()[0].endswith(":") for line in lines), sum(map(len, lines))
