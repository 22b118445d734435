"""Reduces an IrCase that is known to fail: its passes, and its text in the way that suits the language."""

import contextlib
from dataclasses import replace

from triton_repro.lang.ir.debug_info import is_llvm, without_debug_info, without_folders
from triton_repro.lang.ir.lit import without_header
from triton_repro.lang.ir.parser import ParseError, parse
from triton_repro.lang.ir.syntax import Module
from triton_repro.model.case import Case, IrCase, ir_of
from triton_repro.reducer import pipeline
from triton_repro.reducer.driver import Driver, Given
from triton_repro.reducer.mlir.program import MlirProgram
from triton_repro.reducer.mlir.schedule import reduce_mlir
from triton_repro.reducer.text import llvm_reduce
from triton_repro.reducer.text.lines import LinesProgram, reduce_lines
from triton_repro.runners.runner import Request, Runner
from triton_repro.worker.shared.locations import without_locations

_ACTIVITY = "Reducing the IR"
_KERNEL_MARKS = ("ptx_kernel", "amdgpu_kernel", "spir_kernel", '!"kernel"')


def reduce_passes_and_text(driver: Driver) -> None:
    _reduce_pipeline(driver)
    _reduce_text(driver)
    while _reduce_pipeline(driver):
        _reduce_text(driver)


def readable(driver: Driver, case: Case) -> Case:
    """In the compiler's usual syntax, without the aliases that nothing uses, and without locations if it can be."""
    case = ir_of(case)
    for located in (False, True)[: 1 + ("loc(" in case.text)] if case.is_mlir else ():
        text = driver.job.runner.run(case, Request(show="located" if located else "usual")).facts.ir
        if text and driver.oracle.shows(tidy := replace(case, text=without_folders(text).strip("\n") + "\n")):
            return tidy
    return case


def measure(case: IrCase, runner: Runner) -> int:
    """Operations, or lines where the IR is not MLIR that we can read."""
    if module := _module_of(case, runner) if case.is_mlir else None:
        return module.count_operations()
    return sum(1 for line in without_header(case.text).split("\n") if line.strip())


def _module_of(case: IrCase, runner: Runner, *, located: bool = False) -> Module | None:
    text = runner.run(case, Request(show="generic")).facts.ir or case.text
    with contextlib.suppress(ParseError):
        return parse(without_folders(text) if located else without_locations(text))
    return None


def _reduce_pipeline(driver: Driver) -> bool:
    case = ir_of(driver.case)
    if len(case.passes) < 2 or case.to_the_end:
        return False
    driver.read(pipeline.Pipeline.of(case), _ACTIVITY)
    return driver.run(pipeline.PASSES)


def _reduce_text(driver: Driver) -> None:
    case = ir_of(driver.case)
    for located in (False, True) if case.is_mlir else ():
        module = _module_of(case, driver.job.runner, located=located)
        if module and driver.oracle.shows((program := MlirProgram(module, case)).case):
            driver.read(program, _ACTIVITY)
            reduce_mlir(driver)
            return
    _reduce_lines(driver)
    if not case.is_mlir and is_llvm(case.text) and _ask_llvm_reduce(driver):
        _reduce_lines(driver)


def _reduce_lines(driver: Driver) -> None:
    program = LinesProgram.of(ir_of(driver.case), driver.oracle.answer(driver.case).outcome)
    if driver.oracle.shows(program.case):  # it is tidied
        driver.read(program, _ACTIVITY)
        reduce_lines(driver)


def _ask_llvm_reduce(driver: Driver) -> bool:
    """It starts from what lines have left, because it asks one question at a time."""
    start = ir_of(driver.case)
    marks = [mark for mark in _KERNEL_MARKS if mark in start.text]

    def still_fails(text: str) -> bool:
        candidate = replace(start, text=without_debug_info(text))
        if not all(mark in text for mark in marks) or not driver.oracle.shows(candidate):
            return False
        if _weight(candidate) < _weight(ir_of(driver.case)):
            driver.accept(Given(candidate, "llvm-reduce is at work"))
        return True

    any(llvm_reduce.llvm_reduce(program, start.text, still_fails, driver.tick) for program in llvm_reduce.installed())
    return driver.case != start


def _weight(case: IrCase) -> tuple[int, int]:
    """Instructions and labels, then the length of all that is no comment."""
    lines = [line for line in case.text.split("\n") if line and not line.startswith((";", "attributes"))]
    return sum(line.startswith(" ") or line.split()[0].endswith(":") for line in lines), sum(map(len, lines))
