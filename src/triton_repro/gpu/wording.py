"""Turns a diagnosis into sentences, for the terminal and for the bundle."""

import os
from collections.abc import Callable, Iterator, Mapping

from triton_repro.gpu.blame import Blame, Diagnosis, Doubt, Stage
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind, Undefined
from triton_repro.model.case import KernelCase
from triton_repro.model.variation import INTERPRETER

NameLine = Callable[[int], str | None]  # names a line of the diagnosed case for the reader, if it can

CANNOT_TELL = "Cannot tell whether the kernel or the compiler is at fault"

_CONTROLS_NAMED = 4
_DOUBTS: Mapping[Doubt, str] = {
    Doubt.NO_CONTROL: "no nearby way to compile avoids it, and no flaw is proven in the kernel",
    Doubt.POSSIBLE_FLAW: "the kernel may have a flaw of its own",
    Doubt.PROGRAMS_WAIT: "programs that wait for each other can hang in one schedule and not in another",
    Doubt.INTERPRETER_DISAGREES: "Triton's interpreter does not agree with the control",
    Doubt.ROUNDING: "rounding alone changes this kernel's results",
    Doubt.ORDER_OF_ATOMICS: "its results depend on the order of its atomics",
    Doubt.ORDER_OF_COMBINING: "its results depend on the order in which a scan or a reduction combines elements",
    Doubt.ORDER_OF_ELEMENTS: "the kernel lets Triton reorder elements or break ties",
    Doubt.SMALL_DIFFERENCE: "the difference is small, and Triton's interpreter cannot tell it from rounding",
    Doubt.UNDEFINED_VALUES: "the kernel computes with undefined values",
    Doubt.UNFINISHED_AUDIT: "a race is not ruled out",
    Doubt.SANITIZER_DISAGREES: "the checks disagree",
}
_UNDEFINED: Mapping[Undefined, str] = {
    Undefined.MASKED_LANES: "loads with a mask and no `other`",
    Undefined.DIVISION: "divides by zero",
    Undefined.SHIFT: "shifts by more than a value's width",
    Undefined.CONVERSION: "converts a float to an integer type that cannot hold it",
}
_STAGES: Mapping[Stage, str] = {
    Stage.PTXAS: "The same PTX is right when ptxas does not optimise it. That points at ptxas, or else at PTX that "
    "breaks a rule on which ptxas relies.",
    Stage.LLVM: "It is right when LLVM does not optimise, and wrong when only ptxas does not. That points at LLVM, "
    "or else at IR from Triton that is right only by luck.",
    Stage.TRITON: "Switching off the optimisers of LLVM and of ptxas changes nothing. That points at Triton's own "
    "passes.",
}
_ONLY_THE_INTERPRETER = (
    "It is wrong with every way to compile that was tried. That points at Triton's front end or at a pass that cannot "
    "be left out, or else at the interpreter."
)


def describe_diagnosis(diagnosis: Diagnosis, name_line: NameLine) -> list[str]:
    return [describe_verdict(diagnosis), *describe_evidence(diagnosis, name_line)]


def describe_evidence(diagnosis: Diagnosis, name_line: NameLine) -> list[str]:
    """Say what was seen, and which part of the compiler it points at. What matters most comes first."""
    return [
        *_what_is_wrong(diagnosis, name_line),
        *_what_the_controls_do(diagnosis),
        *_where_to_look(diagnosis),
        *_what_else_was_checked(diagnosis, name_line),
    ]


def place_of(case: KernelCase, line: int) -> str | None:
    """Name the place in the user's files that a line of the case came from."""
    place = case.origins.get(line)
    return f"{os.path.basename(place.file)}, line {place.line}" if place else None


def format_flaw(case: KernelCase, flaw: Flaw) -> str:
    """Word one flaw, with its place in the user's files."""
    place = place_of(case, flaw.line) or f"In `{case.kernel}`"
    return f"{place}: {describe_flaw(flaw)}."


def describe_flaw(flaw: Flaw) -> str:
    return flaw.text if flaw.sure else f"perhaps {flaw.text}"


def describe_verdict(diagnosis: Diagnosis) -> str:
    if diagnosis.blame is Blame.KERNEL and diagnosis.is_generated:
        return "The data that your model gives to this kernel is the likely cause, not Triton's compiler."
    if diagnosis.blame is Blame.KERNEL:
        return "The kernel is the likely cause, not the compiler."
    if doubt := diagnosis.doubt:
        return f"{CANNOT_TELL}: {_describe_doubt_in_detail(doubt, diagnosis)}."
    return "The compiler is the likely cause."


def describe_doubt(doubt: Doubt) -> str:
    return _DOUBTS[doubt]


def describe_undefined(undefined: Undefined) -> str:
    return f"the kernel {_UNDEFINED[undefined]}, which gives undefined values"


def _describe_doubt_in_detail(doubt: Doubt, diagnosis: Diagnosis) -> str:
    undefined = diagnosis.audit.undefined
    if doubt is Doubt.UNDEFINED_VALUES and undefined:
        return describe_undefined(undefined)
    if doubt is Doubt.UNFINISHED_AUDIT and diagnosis.has_hints:
        return "a false hint or a race is not ruled out"
    return describe_doubt(doubt)


def _what_is_wrong(diagnosis: Diagnosis, name_line: NameLine) -> Iterator[str]:
    for flaw in diagnosis.audit.flaws:
        # The text of these two is a plain fact. What is not sure is whether that is the cause.
        is_a_fact = flaw.sure or flaw.kind in (FlawKind.ALIGNMENT, FlawKind.LOOP)
        text = flaw.text if is_a_fact else f"perhaps {flaw.text}"
        place = name_line(flaw.line)
        yield f"{place}: {text}." if place else f"{text[:1].upper()}{text[1:]}."
    found = diagnosis.sanitized
    if found and found.error:
        yield f"{_prefix(found.line, name_line)}compute-sanitizer reports: {found.error}."


def _what_the_controls_do(diagnosis: Diagnosis) -> Iterator[str]:
    controls = diagnosis.controls
    if not controls:
        if diagnosis.failing and not diagnosis.is_a_wrong_result:
            yield "No nearby option or switch of the compiler avoids it."
        return
    if diagnosis.mends_the_check:
        yield f"The program's own check passes with {diagnosis.mends_the_check}."
    names = ", or ".join(map(str, controls[:_CONTROLS_NAMED]))
    if diagnosis.blame is Blame.KERNEL:
        yield f"The failure is hidden with {names}."
    elif diagnosis.controls_are_right:
        yield f"The same launch is right with {names}."
    else:
        yield f"The same launch gives other results with {names}."
    if diagnosis.is_flaky and diagnosis.is_a_wrong_result and diagnosis.blame is not Blame.KERNEL:
        yield "It is flaky: the results differ from one launch to the next, so slower code may only hide it."


def _what_else_was_checked(diagnosis: Diagnosis, name_line: NameLine) -> Iterator[str]:
    if diagnosis.interpreter_confirms and diagnosis.controls and diagnosis.controls[0] != INTERPRETER:
        yield f"Triton's interpreter gives the results of {diagnosis.controls[0]}."
    if diagnosis.controls:
        yield from _sanitizer_under_the_control(diagnosis, name_line)
    audit = diagnosis.audit
    if not audit.flaws:
        saw_nothing = ", and saw no false hint, stray access or race" if audit.programs else ""
        smaller = f"It is wrong with grid {diagnosis.audited_grid} too. There, " if diagnosis.audited_grid else ""
        yield f"{smaller}{_coverage(audit)}{saw_nothing}."


def _sanitizer_under_the_control(diagnosis: Diagnosis, name_line: NameLine) -> Iterator[str]:
    control = diagnosis.controls[0]
    found = diagnosis.sanitized_control
    if found and found.error:
        prefix = _prefix(found.line, name_line)
        opening = f"{prefix}even" if prefix else "Even"
        yield f"{opening} with {control}, compute-sanitizer reports: {found.error}."
    elif diagnosis.blame is not Blame.KERNEL:
        if found:
            yield f"compute-sanitizer finds nothing with {control}."
        elif not diagnosis.is_a_wrong_result:
            yield "compute-sanitizer could not be run."


def _coverage(audit: Audit) -> str:
    if audit.gave_up:
        return "Triton's interpreter cannot run this kernel"
    if audit.misled:
        return "Triton's interpreter cannot follow all of this kernel's arithmetic"
    if audit.is_complete:
        return "Triton's interpreter ran the whole grid"
    return f"Triton's interpreter ran {audit.programs:,} of {audit.of:,} programs"


def _where_to_look(diagnosis: Diagnosis) -> Iterator[str]:
    stage = diagnosis.stage
    if stage is None:
        return
    if assembler := diagnosis.assembler:
        yield (
            f"The same PTX is right with {assembler}, from {assembler.source}. That points at ptxas, "
            "which is NVIDIA's, or else at PTX that breaks a rule on which ptxas relies."
        )
    elif list(diagnosis.controls) == [INTERPRETER]:
        yield _ONLY_THE_INTERPRETER
    elif not diagnosis.likeliest_pass:
        yield _STAGES[stage]
    if stage is Stage.TRITON:
        yield from _passes(diagnosis)


def _passes(diagnosis: Diagnosis) -> Iterator[str]:
    likeliest = diagnosis.likeliest_pass
    if likeliest:
        yield f"The lead is pass {likeliest.name}: it is wrong, or a later stage mishandles what it makes."
    if others := [each.name for each in diagnosis.passes if each != likeliest]:
        opening = "It is also right" if likeliest else "It is right"
        yield f"{opening} without any one of these passes: {', '.join(others)}."


def _prefix(line: int | None, name_line: NameLine) -> str:
    place = name_line(line) if line else None
    return f"{place}: " if place else ""
