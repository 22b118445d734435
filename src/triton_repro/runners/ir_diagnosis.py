"""Diagnoses a compile that starts from IR. IR that Triton cannot read says nothing about the compiler."""

import re
from dataclasses import replace
from typing import NamedTuple

from triton_repro.model.failure import MESSAGE_LIMIT, Failure
from triton_repro.model.outcome import Outcome, Raised
from triton_repro.runners.diagnosis import diagnose, without_paths
from triton_repro.runners.runner import Report

_ERRORS_KEPT = 100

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


class _ParseError(NamedTuple):
    line: int | None  # of the IR
    reason: str


def diagnose_ir(report: Report, first_stage: str) -> Outcome:
    """Name the failure. If the IR does not parse, the outcome is unknown, and the fact `unreadable` says why."""
    outcome = diagnose(report)
    facts = replace(outcome.facts, errors=_errors_in(report.output))
    failure = outcome.failure
    if failure is None:
        return replace(outcome, facts=facts)
    raised = facts.exception[0] if facts.exception else None
    if raised and raised.types[0] == "SystemExit":
        return Outcome(unknown=raised.text, facts=facts)
    if not facts.stages:  # there is no such back end, or it refused the options
        return Outcome(unknown=failure.message or "the back end does not start", facts=facts)
    error = _parse_error(failure, raised, report.output, first_stage)
    if error is None:
        return replace(outcome, failure=replace(failure, line=None), facts=facts)
    reason = without_paths(error.reason)[:MESSAGE_LIMIT]
    unknown = Outcome.no_answer("the IR does not parse", reason)
    return replace(unknown, facts=replace(facts, unreadable=(error.line, reason)))


def _errors_in(output: str) -> list[str]:
    """Return the text of each error that MLIR printed, without its closing summary."""
    pieces = _START_OF_DIAGNOSTIC.split(output, 2 * _ERRORS_KEPT)
    diagnostics = zip(pieces[1::2], pieces[2::2], strict=True)
    errors = [text[:MESSAGE_LIMIT] for severity, text in diagnostics if severity == "error"]
    return [text for text in errors if not text.startswith("Failures have")]


def _parse_error(failure: Failure, raised: Raised | None, output: str, first_stage: str) -> _ParseError | None:
    """Say why Triton could not read the IR, or return None if the failure came after that."""
    if failure.stage == "frontend":
        return _mlir_parse_error(failure, output)
    if raised and raised.frames and raised.frames[0][2] == "assert len(names) == 1":
        return _ParseError(None, "the back end takes exactly one kernel")
    if failure.stage == first_stage and failure.step is None:
        return _text_parse_error(raised, output)
    return None


def _mlir_parse_error(failure: Failure, output: str) -> _ParseError:
    silent = f"the parser stopped with {failure.signal or 'no answer'}"
    if found := _MLIR_SYNTAX.search(output):
        return _ParseError(_line_of_ir(found[1]), found[2] or silent)
    return _ParseError(None, failure.message or silent)


def _text_parse_error(raised: Raised | None, output: str) -> _ParseError | None:
    """Look for what the readers of LLVM IR, PTX and assembly say of text that they cannot take."""
    if found := _TEXT_SYNTAX.search(f"{output}\n{raised.text if raised else ''}"):
        number = found["llvm_line"] or found["ptx_line"] or found["asm_line"]
        reason = found["llvm"] or found["ptx"] or found["asm"]
        return _ParseError(_line_of_ir(number), reason) if reason else None
    if "Broken module found" in output or "Broken function found" in output:
        return _ParseError(None, output.strip().partition("\n")[0])
    return None


def _line_of_ir(number: str | None) -> int | None:
    """Correct a line number for the empty line that the script puts before the IR."""
    return int(number) - 1 if number else None
