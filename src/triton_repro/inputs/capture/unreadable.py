"""Says why a compiler cannot read some IR, and what to do."""

import re

from triton_repro.inputs.read.excerpts import CLEAN_COPY, MIXED, Excerpt
from triton_repro.model.case import IrCase
from triton_repro.model.description import describe_run
from triton_repro.model.errors import UnreadableIr
from triton_repro.model.outcome import Outcome
from triton_repro.runners.runner import Runner

_REASON_SHOWN = 400
_CHOOSE = "Choose the release that wrote it, with --triton VERSION."
# By the parser's message. The first that matches is given.
_HINTS = {
    re.compile(r"Unsupported \.version"): f"It is for a later ptxas. {_CHOOSE}",
    re.compile(r"exactly one kernel"): "Give IR with one kernel, or name the passes to run in a `// RUN:` line.",
    re.compile(r"triton_gpu"): (
        f"It has the syntax of Triton 3.2 or earlier, where `ttg` was called `triton_gpu`. {_CHOOSE}"
    ),
    re.compile(r"#ttn?g\b|[\"'!]ttn?g['\"]|[\"']ttn?g\.\S{1,100} is unknown|dialect \W?ttn?g\b"): (
        f"It may have the syntax of a later release: `triton_gpu` is called `ttg` from Triton 3.3. {_CHOOSE}"
    ),
    re.compile(r"unknown|unregistered|unexpected key|requires attribute|expected (?:'|attribute)"): (
        f"If it was not edited or cut off, it has the syntax of another release. {_CHOOSE}"
    ),
}


def unreadable(excerpt: Excerpt, outcome: Outcome, runner: Runner, case: IrCase) -> UnreadableIr:
    """Return the error for IR that the parser has refused."""
    line, reason = outcome.facts.unreadable or (None, "")
    place = f"{excerpt.input_name}, line {excerpt.line_in_file(line)}" if line else excerpt.input_name
    reader = describe_run(case, runner.triton.stored).compiler
    hint = _hint(excerpt, reason, runner)
    return UnreadableIr(f"{place}: {reader} cannot read this IR: {reason[:_REASON_SHOWN]}\n{hint}")


def _hint(excerpt: Excerpt, reason: str, runner: Runner) -> str:
    if excerpt.header.triton not in (None, runner.triton.version):
        return f"It was written for another release. Try --triton {excerpt.header.triton}."
    if excerpt.is_mixed or (not excerpt.is_file and "redefinition of" in reason):
        return MIXED
    for message, hint in _HINTS.items():
        if message.search(reason):
            return hint
    if excerpt.language != "mlir":
        return "Fix that line. If Triton itself wrote it, that is a bug: give the script, or IR of an earlier stage."
    if not excerpt.is_file:
        return f"Other output may have run into it. {CLEAN_COPY}"
    return "Fix that line, or give the IR just as Triton printed it."
