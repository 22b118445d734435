"""Reads a server's report of how a compile ended, and names the Failure."""

from __future__ import annotations

import re
import resource
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from triton_repro.lang.ir.lit import pass_name
from triton_repro.model.failure import MESSAGE_LIMIT, Failure, Frame, Kind, PassRun
from triton_repro.model.identity import DAMAGED_MEMORY, FAILED_ALLOCATION, PASS_FAILED
from triton_repro.model.outcome import LEFT_OUT_NOTICE, Outcome, Raised
from triton_repro.runners.runner import Report
from triton_repro.runners.surroundings import further_lines, reason_in

_SITE = re.compile(r"(?<![^\s:])(?P<file>[^\s:]+):(?P<line>\d+): ")
_START_OF_ASSERTION = re.compile(r"Assertion [`']")
_END_OF_ASSERTION = "' failed."
_UNREACHABLE = re.compile(r"(?:^(?P<text>.*)\n)?UNREACHABLE executed(?: at (?P<file>\S+):(?P<line>\d+))?!", re.M)
_LLVM_ERROR = re.compile(r"LLVM ERROR: .*")
_UNCAUGHT = re.compile(r"terminate called after throwing an instance of '.*'\n\s*what\(\):\s*(.*)")
_PTXAS = re.compile(r"^ptxas\b.*?\b(?:error|fatal)\s*: (.*)", re.MULTILINE)
_DIAGNOSTIC = re.compile(r"^(?:(?!\s).*?: )?error: (?!Failures have been detected)(.*)", re.MULTILINE)
_PTXAS_CODE = re.compile(r"`ptxas` failed with error code (-?\d+)")
_LOCATED_ERROR = re.compile(r"(?::\d+:\d+\)?: error: |\berror: (?='\w+\.))(?!Failures have been detected)(.*)")
_SCRIPT_LINE = re.compile(r'repro\.py"?:(\d+):\d+')
_LIBRARY_HEADER = re.compile(r"/(?:llvm|mlir|c\+\+)[/-]")
_MISSING_TOOL = re.compile(r"ld\.lld\b.{0,500}not found|Cannot find \S+|No space left on device")
_MISSING_FROM_MACHINE = {"OSError", "MemoryError", "ImportError"}
_MLIR_FAILED = (PASS_FAILED, "error encountered during parsing")
_PTXAS_ERRORS_KEPT = 4

_STOPPED = {
    "cancelled": "the compile was cancelled",
    "memory": "the compile went past the memory limit",
    "output": "the compile printed more than 1 GB",
}


def diagnose(report: Report) -> Outcome:
    """Decide whether the compile passed, failed, or cannot be judged."""
    facts = replace(report.facts, cpu_seconds=report.cpu_seconds, timed_out=report.stopped == "timeout")
    if unknown := _why_unknown(report):
        return replace(unknown, facts=facts)
    # Damage to the heap may show only when the finished module is freed.
    if facts.ended and not (report.signal and DAMAGED_MEMORY.search(report.output)):
        return Outcome(facts=facts)
    stage = facts.stage or "frontend"
    place = Failure(Kind.SIGNAL, stage, pass_name=_name_of(facts.step), step=facts.step, addresses=report.addresses)
    if facts.timed_out:
        failure = _where_it_was_slowest(replace(place, kind=Kind.HANG, addresses=()), report)
    else:
        failure = _with_surroundings(_from_output(place, report.output) or _from_ending(place, report), report.output)
    failure = replace(
        failure,
        message=without_paths(failure.message)[:MESSAGE_LIMIT].strip(),
        reason=without_paths(failure.reason),
        further_lines=without_paths(failure.further_lines),
    )
    return Outcome(failure, facts=facts)


def _with_surroundings(failure: Failure, output: str) -> Failure:
    """Add what was printed before and after the message."""
    if failure.kind is Kind.PTXAS:  # Triton prints the whole PTX around it
        return failure
    # We write the place of an assertion in another way.
    printed = failure.message.rpartition(": ")[2] if failure.kind is Kind.ASSERTION else failure.message
    start = output.find(printed) if printed else -1
    if start < 0:
        return replace(failure, reason=reason_in(output))
    failure = replace(failure, reason=reason_in(output[:start].rpartition("\n")[0]))
    if failure.kind in (Kind.ASSERTION, Kind.SIGNAL):
        return failure
    return replace(failure, further_lines=further_lines(printed, output[start:].partition("\n")[2]))


def _name_of(step: PassRun | None) -> str | None:
    return pass_name(step.pipeline) if step and step.pipeline else None


def _where_it_was_slowest(hang: Failure, report: Report) -> Failure:
    """Place a hang in the pass that took longest. Where it happened to be stopped depends on the machine."""
    timings = report.facts.laps
    whole = max(report.waited, 0.01)
    ends = [*(timing.began for timing in timings[1:]), whole]
    shares = (replace(timing, share=(end - timing.began) / whole) for timing, end in zip(timings, ends, strict=False))
    slowest = max(shares, key=lambda timing: timing.share, default=None)
    if slowest is None or slowest.stage == "frontend":
        return replace(hang, slowest=slowest)
    place = (slowest.stage, slowest.binding, slowest.occurrence)
    step = next((each for each in report.facts.steps if (each.stage, each.binding, each.occurrence) == place), None)
    return replace(hang, stage=slowest.stage, pass_name=_name_of(step), step=step, slowest=slowest)


def failure_in(line: str) -> Failure | None:
    """Return the failure that one line of somebody's log or report tells of. A segfault has no message."""
    place = Failure(Kind.SIGNAL, "")
    if failure := _from_output(place, line):
        return replace(failure, message=without_paths(failure.message).rstrip("` "))
    if found := _LOCATED_ERROR.search(line):
        return replace(place, kind=Kind.VERIFIER, message=found[1].rstrip("` "))
    if found := _PTXAS.search(line[line.find("ptxas") :]):
        return replace(place, kind=Kind.PTXAS, message=found[1].rstrip("` "))
    return replace(place, signal="SIGSEGV") if re.search("Segmentation fault|SIGSEGV", line) else None


def killer_of_ptxas(report: Report) -> str | None:
    """Name the signal with which something outside killed ptxas, if it did."""
    for error in report.facts.exception:
        if found := _PTXAS_CODE.search(error.text):
            code = int(found[1])
            # Up to 3.1, Triton calls it through a shell, which reports a signal as 128 more.
            return Report(signal=-code if code < 0 else code - 128).killer
    return None


def _why_unknown(report: Report) -> Outcome | None:
    """Say why this run tells nothing about the compiler, or return None if it does."""
    if report.stopped == "server":
        return Outcome.no_answer("triton-repro's compile process broke", report.reason)
    if report.stopped in _STOPPED:
        return Outcome.no_answer(_STOPPED[report.stopped])
    if LEFT_OUT_NOTICE in report.output:
        return Outcome.no_answer(LEFT_OUT_NOTICE)
    if report.killer:
        return Outcome.no_answer(f"something outside killed the compile with {report.killer}")
    if killer := killer_of_ptxas(report):
        return Outcome.no_answer(f"something outside killed ptxas with {killer}")
    if allocation := _rationed_allocation(report):
        return Outcome.no_answer(f"an allocation failed ({allocation}), which may be due to `ulimit -v` or `ulimit -d`")
    facts = report.facts
    if facts.exception and _is_about_the_machine(facts.exception[0], report):
        return Outcome.no_answer("the machine lacks something", facts.exception[0])
    if not (facts.stage or facts.exception or report.signal):
        return Outcome.no_answer("the script compiled no kernel")
    return None


def _rationed_allocation(report: Report) -> str | None:
    """Return what an allocation said when it failed under a limit on memory.

    With no limit, Linux refuses only a request for more than the whole machine has, which is the compiler's bug.
    """
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if report.facts.ended or all(limit == resource.RLIM_INFINITY for limit in limits):
        return None
    said = "\n".join([report.output, *(error.text for error in report.facts.exception)])
    found = re.search(FAILED_ALLOCATION, said)
    return found[0] if found else None


def _is_about_the_machine(error: Raised, report: Report) -> bool:
    """Return whether the error comes from a missing program, library, memory or disk space."""
    if _MISSING_TOOL.search(error.text):
        return True
    is_crash = bool(report.addresses or DAMAGED_MEMORY.search(error.text))
    return bool(report.facts.stage) and not is_crash and not _MISSING_FROM_MACHINE.isdisjoint(error.types)


def _from_output(place: Failure, output: str) -> Failure | None:
    """Name the failure from what an abort printed, whether or not Triton then caught the signal."""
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
    """Name the failure from the exception, the signal or the exit code with which the compile ended."""
    chain = report.facts.exception
    if chain and DAMAGED_MEMORY.search(chain[0].text):  # a signal may follow, while the damaged module is freed
        addresses = () if report.signal else place.addresses
        return replace(place, kind=Kind.EXCEPTION, message=str(chain[0]), generic=True, addresses=addresses)
    if report.signal:
        return replace(place, signal=signal.Signals(report.signal).name, generic=True)
    if not chain:  # LLVM exits after its own diagnostics
        exited = f"the compiler exited with status {report.exit_code}"
        return _from_diagnostic(place, report.output, Kind.LLVM_ERROR, otherwise=exited)
    raised = chain[0]
    if any(text in raised.text for text in _MLIR_FAILED):
        return _from_diagnostic(place, report.output, Kind.VERIFIER, otherwise=str(raised))
    if place.stage == "frontend":
        return _front_end_failure(place, chain)
    if "ptxas" in raised.text.lower() or "PTX codegen" in raised.text:
        message, *others = _ptxas_messages(raised, report.output)[:_PTXAS_ERRORS_KEPT]
        return replace(place, kind=Kind.PTXAS, message=message, further_lines="\n".join(others), addresses=())
    thrown = replace(place, kind=Kind.EXCEPTION, message=str(raised), generic=bool(place.addresses))
    return thrown if place.addresses else _with_python_stack(thrown, raised)


def _from_diagnostic(place: Failure, output: str, kind: Kind, *, otherwise: str) -> Failure:
    """Return a failure of this kind with the first error in `output`, or else an exception with that message."""
    if diagnostic := _DIAGNOSTIC.search(output):
        return replace(place, kind=kind, message=diagnostic[1], addresses=(), line=_line_of(diagnostic))
    return replace(place, kind=Kind.EXCEPTION, message=otherwise, addresses=())


def _ptxas_messages(raised: Raised, output: str) -> list[str]:
    """Return each distinct error of ptxas or, if it named none, what Triton says of how it ended."""
    if errors := _PTXAS.findall(raised.text) or _PTXAS.findall(output):
        first, *others = dict.fromkeys(errors)
        return [first, *(error for error in others if "aborted due to errors" not in error)]
    first, *others = raised.text.split("\n")
    endings = [line for line in others if line.startswith(("`ptxas` failed", "`ptxas` raised"))]
    return [re.sub(r"`ptxas [^`]+`", "`ptxas`", first), *endings]  # up to 3.1, it names a scratch file


def _front_end_failure(place: Failure, chain: Sequence[Raised]) -> Failure:
    """Name an error of the front end by its root cause, and decide whether the kernel is to blame."""
    root = next((error for error in chain if "CompilationError" not in error.types), chain[-1])
    raised_by = (root.frames[0][2] or "") if root.frames else "raise"
    # A `raise`, or an `assert` with a reason, is a check that someone wrote; anything else is a stumble.
    on_purpose = bool(root.text) and raised_by.startswith(("raise", "assert"))
    refused = root.types[0] in ("CompileTimeAssertionFailure", "UnsupportedLanguageConstruct")
    failure = replace(place, kind=Kind.FRONTEND, message=str(root), addresses=())
    return replace(_with_python_stack(failure, root), blames_kernel=on_purpose or refused or _is_misuse(root))


def _is_misuse(error: Raised) -> bool:
    """Return whether the error is in the user's own Python: a missing attribute, a wrong argument, a zero divisor."""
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


def without_paths(text: str) -> str:
    """Cut each absolute path down to its file's name."""
    return re.sub(r"(?<![\w.])(?:/[\w.+=@-]+){1,64}/(?=[\w.+-])", "", text)
