"""Reads a server's report of how a compile ended, and names the Failure."""

from __future__ import annotations

import re
import resource
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from triton_repro.lang.ir.lit import pass_name
from triton_repro.model.failure import MESSAGE_LIMIT, Failure, Frame, Kind
from triton_repro.model.identity import DAMAGED_MEMORY, FAILED_ALLOCATION
from triton_repro.model.outcome import Outcome, Raised
from triton_repro.runners.runner import Report

_ERRORS_KEPT = 100

_SITE = re.compile(r"(?<![^\s:])(?P<file>[^\s:]+):(?P<line>\d+): ")
_START_OF_ASSERTION = re.compile(r"Assertion [`']")
_END_OF_ASSERTION = "' failed."
_UNREACHABLE = re.compile(r"(?:^(?P<text>.*)\n)?UNREACHABLE executed(?: at (?P<file>\S+):(?P<line>\d+))?!", re.M)
_LLVM_ERROR = re.compile(r"LLVM ERROR: .*")
_UNCAUGHT = re.compile(r"terminate called after throwing an instance of '.*'\n\s*what\(\):\s*(.*)")
_PTXAS = re.compile(r"^ptxas\b.*?\b(?:error|fatal)\s*: (.*)", re.MULTILINE)
_DIAGNOSTIC = re.compile(r"^(?:(?!\s).*?: )?error: (?!Failures have been detected)(.*)", re.MULTILINE)
_START_OF_DIAGNOSTIC = re.compile(r"^(?:(?!\s).*?: )?(error|warning|note|remark): ", re.MULTILINE)
_MLIR_SYNTAX = re.compile(r'^(?:.*\.mlir"?:(\d+):\d+\)?: |.*?: )?error: (.*)', re.MULTILINE)
# What each reader of text below MLIR says when the text is not in its language.
_TEXT_SYNTAX = re.compile(
    r"failed to parse (?:LLVM )?IR: (?P<llvm>.{0,2000}?)\s{0,4}(?:lineno:|at line) (?P<llvm_line>\d+)"
    r"|, line (?P<ptx_line>\d+); (?:fatal|error)\s*: "
    r"(?P<ptx>(?:Parsing error|Missing \.|Unsupported \.version|Not a name of any known instr|Unexpected non-ASCII).*)"
    r"|^(?:\S+:(?P<asm_line>\d+):\d+: )?error: "
    r"(?P<asm>(?:invalid instruction|unknown (?:token|directive)|unexpected token|expected |unterminated ).*)",
    re.MULTILINE,
)
# glibc's checks of its heap, and sizes that were read from memory that held none.
_PTXAS_CODE = re.compile(r"`ptxas` failed with error code (-?\d+)")
_LOCATED_ERROR = re.compile(r"(?::\d+:\d+\)?: error: |\berror: (?='\w+\.))(?!Failures have been detected)(.*)")
_SCRIPT_LINE = re.compile(r'repro\.py"?:(\d+):\d+')
_LIBRARY_HEADER = re.compile(r"/(?:llvm|mlir|c\+\+)[/-]")
_MISSING_TOOL = re.compile(r"ld\.lld\b.{0,500}not found|Cannot find \S+|No space left on device")
_MISSING_FROM_MACHINE = {"OSError", "MemoryError", "ImportError"}
_MLIR_FAILED = ("PassManager::run failed", "error encountered during parsing")

_STOPPED = {
    "cancelled": "the probe was cancelled",
    "memory": "the compile went past the memory limit",
    "output": "the compile printed more than 1 GB",
}


def diagnose(report: Report) -> Outcome:
    facts = replace(report.facts, cpu_seconds=report.cpu_seconds, timed_out=report.stopped == "timeout")
    if reason := _why_unknown(report):
        return Outcome(unknown=reason, facts=facts)
    if facts.ended and not (report.signal and DAMAGED_MEMORY.search(report.output)):  # it may show only on freeing
        return Outcome(facts=facts)
    name = pass_name(facts.step.pipeline) if facts.step and facts.step.pipeline else None
    place = Failure(Kind.SIGNAL, facts.stage or "frontend", pass_name=name, step=facts.step, addresses=report.addresses)
    if facts.timed_out:
        failure = _where_it_was_slowest(replace(place, kind=Kind.HANG, addresses=()), report)
    else:
        failure = _from_output(place, report.output) or _from_ending(place, report)
    return Outcome(replace(failure, message=_without_paths(failure.message)[:MESSAGE_LIMIT].strip()), facts=facts)


def _where_it_was_slowest(hang: Failure, report: Report) -> Failure:
    """Where a slow compile happens to be stopped depends on the machine."""
    laps, whole = report.facts.laps, max(report.waited, 0.01)
    ends = [*(lap.began for lap in laps[1:]), whole]
    shares = (replace(lap, share=(end - lap.began) / whole) for lap, end in zip(laps, ends, strict=False))
    slowest = max(shares, key=lambda lap: lap.share, default=None)
    if slowest is None or slowest.stage == "frontend":
        return replace(hang, slowest=slowest)
    place = (slowest.stage, slowest.binding, slowest.occurrence)
    step = next((each for each in report.facts.steps if (each.stage, each.binding, each.occurrence) == place), None)
    name = pass_name(step.pipeline) if step and step.pipeline else None
    return replace(hang, stage=slowest.stage, pass_name=name, step=step, slowest=slowest)


def diagnose_ir(report: Report, first_stage: str) -> Outcome:
    """IR that Triton cannot read says nothing about the compiler. The fact `unreadable` has its line and the reason."""
    pieces = _START_OF_DIAGNOSTIC.split(report.output, 2 * _ERRORS_KEPT)
    errors = (text[:MESSAGE_LIMIT] for kind, text in zip(pieces[1::2], pieces[2::2], strict=True) if kind == "error")
    outcome = diagnose(report)
    outcome = replace(
        outcome, facts=replace(outcome.facts, errors=[e for e in errors if not e.startswith("Failures have")])
    )
    failure, output = outcome.failure, report.output
    if failure is None:
        return outcome
    error = next(iter(outcome.facts.exception), None)
    if error and error.types[0] == "SystemExit":
        return Outcome(unknown=error.text, facts=outcome.facts)
    if not outcome.facts.stages:  # there is no such back end, or it refused the options
        return Outcome(unknown=failure.message or "the back end does not start", facts=outcome.facts)
    line: int | None = None
    reason = None
    if failure.stage == "frontend":
        found = _MLIR_SYNTAX.search(output)
        # The script puts one empty line before the IR.
        line, reason = (int(found[1]) - 1 if found[1] else None, found[2]) if found else (None, failure.message)
        reason = reason or f"the parser stopped with {failure.signal or 'no answer'}"
    elif error and error.frames and error.frames[0][2] == "assert len(names) == 1":
        reason = "the back end takes exactly one kernel"
    elif failure.stage == first_stage and failure.step is None:
        if found := _TEXT_SYNTAX.search(f"{output}\n{error.text if error else ''}"):
            number = found["llvm_line"] or found["ptx_line"] or found["asm_line"]
            line, reason = int(number) - 1 if number else None, found["llvm"] or found["ptx"] or found["asm"]
        elif "Broken module found" in output or "Broken function found" in output:
            reason = output.strip().partition("\n")[0]
    if reason is None:
        return replace(outcome, failure=replace(failure, line=None))
    reason = _without_paths(reason)[:MESSAGE_LIMIT]
    return Outcome(unknown=f"the IR does not parse: {reason}", facts=replace(outcome.facts, unreadable=(line, reason)))


def failure_in(line: str) -> Failure | None:
    """What one line of somebody's log or report says went wrong. A segfault has no message."""
    place = Failure(Kind.SIGNAL, "")
    if failure := _from_output(place, line):
        return replace(failure, message=_without_paths(failure.message).rstrip("` "))
    if found := _LOCATED_ERROR.search(line):
        return replace(place, kind=Kind.VERIFIER, message=found[1].rstrip("` "))
    if found := _PTXAS.search(line[line.find("ptxas") :]):
        return replace(place, kind=Kind.PTXAS, message=found[1].rstrip("` "))
    return replace(place, signal="SIGSEGV") if re.search("Segmentation fault|SIGSEGV", line) else None


def killer_of_ptxas(report: Report) -> str | None:
    """Triton calls it through a shell up to 3.1, which reports a signal as 128 more."""
    found = next(filter(None, (_PTXAS_CODE.search(error.text) for error in report.facts.exception)), None)
    return found and Report(signal=-code if (code := int(found[1])) < 0 else code - 128).killer


def _memory_is_rationed() -> bool:
    """Otherwise Linux refuses only a request for more than the whole machine has."""
    return any(
        resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    )


def _why_unknown(report: Report) -> str | None:
    if report.stopped == "server":
        return f"the probe itself broke: {report.reason}"
    if report.stopped in _STOPPED:
        return _STOPPED[report.stopped]
    if report.killer:
        return f"something outside killed the compile with {report.killer}"
    if killer := killer_of_ptxas(report):
        return f"something outside killed ptxas with {killer}"
    facts = report.facts
    said = "\n".join([report.output, *(error.text for error in facts.exception)])
    if not facts.ended and _memory_is_rationed() and (found := re.search(FAILED_ALLOCATION, said)):
        return f"an allocation failed ({found[0]}), which may be due to `ulimit -v` or `ulimit -d`"
    for error in facts.exception[:1]:
        is_crash = report.addresses or DAMAGED_MEMORY.search(error.text)
        machine_failed = _MISSING_FROM_MACHINE.intersection(error.types) and not is_crash
        if _MISSING_TOOL.search(error.text) or (machine_failed and facts.stage):
            return f"the machine lacks something: {error}"
    return None if facts.stage or facts.exception or report.signal else "the script compiled no kernel"


def _from_output(place: Failure, output: str) -> Failure | None:
    """Aborts say why on stderr, whether or not Triton then catches the signal."""
    aborted = replace(place, signal="SIGABRT")
    if assertion := _failed_assertion(aborted, output):
        return assertion
    if found := _UNREACHABLE.search(output):
        message = f"{_site(found)}: UNREACHABLE executed: {found['text'] or ''}".removesuffix(": ")
        vague = not found["text"] or bool(_LIBRARY_HEADER.search(found["file"] or ""))
        return replace(aborted, kind=Kind.ASSERTION, message=message, generic=vague)
    if found := DAMAGED_MEMORY.search(output):
        return replace(aborted, message=found[0], generic=True)
    if found := _LLVM_ERROR.search(output):
        return replace(aborted, kind=Kind.LLVM_ERROR, message=found[0], line=_line_of(_DIAGNOSTIC.search(output)))
    if found := _UNCAUGHT.search(output):
        return replace(aborted, kind=Kind.EXCEPTION, message=found[1], generic=True)
    return None


def _failed_assertion(aborted: Failure, output: str) -> Failure | None:
    """Read "FILE:LINE: FUNCTION: Assertion `TEST' failed.", part by part: one pattern would take quadratic time."""
    if _END_OF_ASSERTION not in output:
        return None
    for line in output.split("\n"):
        before_its_end = line.rpartition(_END_OF_ASSERTION)[0]
        site = _SITE.search(before_its_end)
        start = site and _START_OF_ASSERTION.search(before_its_end, site.end())
        if site and start:
            test = before_its_end[start.end() :]
            vague = bool(_LIBRARY_HEADER.search(site["file"])) or test in ("false", "0")
            message = f"{_site(site)}: {start[0]}{test}{_END_OF_ASSERTION}"
            return replace(aborted, kind=Kind.ASSERTION, message=message, generic=vague)
    return None


def _from_ending(place: Failure, report: Report) -> Failure:
    chain = report.facts.exception
    if chain and DAMAGED_MEMORY.search(chain[0].text):  # a signal may follow, while the damaged module is freed
        return replace(
            place,
            kind=Kind.EXCEPTION,
            message=str(chain[0]),
            generic=True,
            addresses=() if report.signal else place.addresses,
        )
    if report.signal:
        return replace(place, signal=signal.Signals(report.signal).name, generic=True)
    diagnostic = _DIAGNOSTIC.search(report.output)
    if not chain or any(text in chain[0].text for text in _MLIR_FAILED):
        if diagnostic:
            kind = Kind.VERIFIER if chain else Kind.LLVM_ERROR  # LLVM exits after its own diagnostics
            return replace(place, kind=kind, message=diagnostic[1], addresses=(), line=_line_of(diagnostic))
        message = str(chain[0]) if chain else f"the compiler exited with status {report.exit_code}"
        return replace(place, kind=Kind.EXCEPTION, message=message, addresses=())
    if place.stage == "frontend":
        return _front_end_failure(place, chain)
    text = chain[0].text
    if "ptxas" in text.lower() or "PTX codegen" in text:
        found = _PTXAS.search(text) or _PTXAS.search(report.output)
        first_line = re.sub(r"`ptxas [^`]+`", "`ptxas`", text.partition("\n")[0])  # up to 3.1, it names a scratch file
        return replace(place, kind=Kind.PTXAS, message=found[1] if found else first_line, addresses=())
    thrown = replace(place, kind=Kind.EXCEPTION, message=str(chain[0]), generic=bool(place.addresses))
    return thrown if place.addresses else _with_python_stack(thrown, chain[0])


def _front_end_failure(place: Failure, chain: Sequence[Raised]) -> Failure:
    root = next((error for error in chain if "CompilationError" not in error.types), chain[-1])
    raised_by = root.frames[0][2] or "" if root.frames else "raise"
    # A `raise`, or an `assert` with a reason, is a check that someone wrote; anything else is a stumble.
    on_purpose = bool(root.text) and raised_by.startswith(("raise", "assert"))
    refused = root.types[0] in ("CompileTimeAssertionFailure", "UnsupportedLanguageConstruct")
    failure = replace(place, kind=Kind.FRONTEND, message=str(root), addresses=())
    return replace(_with_python_stack(failure, root), blames_kernel=on_purpose or refused or _is_misuse(root))


def _is_misuse(error: Raised) -> bool:
    """The front end only evaluated the user's own Python: a missing attribute, a wrong argument, a zero divisor."""
    evaluators = ("visit_Attribute", "visit_Call", "call_Function", "call_JitFunction", "call_Method")
    # `wrapper` only passes arguments on, and Triton strips the evaluator's frame from an error in a call.
    functions = [function for function, _, _ in error.frames if function != "wrapper"]
    return not functions or functions[0] in evaluators


def _with_python_stack(failure: Failure, error: Raised) -> Failure:
    stack = tuple(Frame(function, location, in_triton=True) for function, location, _ in error.frames)
    return replace(failure, stack=stack, frame=stack[0].function if stack else None, generic=not error.text)


def _line_of(diagnostic: re.Match[str] | None) -> int | None:
    found = diagnostic and _SCRIPT_LINE.search(diagnostic[0])
    return int(found[1]) if found else None


def _site(found: re.Match[str]) -> str:
    return f"{PurePosixPath(found['file']).name}:{found['line']}" if found["file"] else "LLVM"


def _without_paths(text: str) -> str:
    return re.sub(r"(?<![\w.])(?:/[\w.+=@-]+){1,64}/(?=[\w.+-])", "", text)
