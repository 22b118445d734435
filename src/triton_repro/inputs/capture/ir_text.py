"""What a piece of IR says of itself, and what to say when it cannot be read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from triton_repro.inputs.read.excerpts import CLEAN_COPY, MIXED, Excerpt
from triton_repro.model.case import IrCase, Target
from triton_repro.model.description import describe_run
from triton_repro.model.errors import ReproError, UnreadableIr
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import GFX, parse_target
from triton_repro.runners.runner import Runner

TOOL_RUNS_THE_REST = (
    "A wheel has no triton-opt. If you have built one, give it with --tool: it has every pass and dialect."
)

_TARGET = re.compile(
    rf'target"? ?= ?"?(?P<named>cuda:(?:sm_?)?[1-9]\d\d?|hip:{GFX})'
    r'|(?:compute-capability"? ?= ?|\.target sm_|"target-cpu"="sm_)(?P<sm>[1-9]\d\d?)'
    rf'|(?:(?:arch|generation-name)=|amdhsa-\w*-|"target-cpu"=")(?P<gfx>{GFX})'
    r'|triple = "amdgpu(?P<triple>\d+\.[0-9a-f]{2})(?P<strict>s)?-'  # amdgpu9.0a is gfx90a
)
_KERNEL = re.compile(r'(?:\.func (?:public )?@|sym_name = "|^define .*?@|\.entry |\.globl\s+)([\w$.]+)', re.MULTILINE)


def kernel_in(text: str) -> str | None:
    return found[1] if (found := _KERNEL.search(text)) else None


def target_in(text: str) -> Target | None:
    if not (found := _TARGET.search(text)):
        return None
    gfx = found["gfx"] or f"gfx{found['triple']}".replace(".", "") + "-strict" * bool(found["strict"])
    return parse_target(found["named"] or (f"cuda:{found['sm']}" if found["sm"] else f"hip:{gfx}"))


def suitable_target(pipeline: Sequence[str], text: str) -> Target:
    """For IR and passes that name no GPU."""
    if "amd" in " ".join(pipeline) or re.search(r"\bamdg(?:pu)?\.|\.amd_|threads-per-warp\" = 64", text):
        return parse_target("hip:gfx1100" if "amd_wmma" in text else "hip:gfx942")
    if re.search(r"tensor_memory|tc_gen5", text):
        return parse_target("cuda:100")
    return parse_target("cuda:90" if re.search(r"\b(?:ttng|triton_nvidia_gpu|nvws)\.", text) else "cuda:80")


def tool_case(excerpt: Excerpt, tool: tuple[str, ...], passes: tuple[str, ...], target: Target) -> IrCase:
    stage = excerpt.header.stage or ("ttgir" if "num-warps" in excerpt.text else "ttir")
    return IrCase(excerpt.text, stage if "tt." in excerpt.text else "mlir", (), (), target, passes, tool=tool)


def unreadable(path: Path, excerpt: Excerpt, outcome: Outcome, runner: Runner, case: IrCase) -> ReproError:
    line, reason = outcome.facts.unreadable or (None, "")
    place = f"{path}, line {excerpt.line_in_file(line)}" if line else str(path)
    reader = describe_run(case, runner.triton.stored).compiler
    return UnreadableIr(f"{place}: {reader} cannot read this IR: {reason[:400]}\n{_hint(excerpt, reason, runner)}")


def _hint(excerpt: Excerpt, reason: str, runner: Runner) -> str:
    choose = "Choose the release that wrote it, with --triton VERSION."
    if excerpt.header.triton not in (None, runner.triton.version):
        return f"It was written for another release. Try --triton {excerpt.header.triton}."
    if excerpt.is_mixed or (not excerpt.is_file and "redefinition of" in reason):
        return MIXED
    if "Unsupported .version" in reason:
        return f"It is for a later ptxas. {choose}"
    if "exactly one kernel" in reason:
        return "Give IR with one kernel, or name the passes to run in a `// RUN:` line."
    if "triton_gpu" in reason:
        return f"It has the syntax of Triton 3.2 or earlier, where `ttg` was called `triton_gpu`. {choose}"
    if re.search(r"#ttn?g\b|[\"'!]ttn?g['\"]|[\"']ttn?g\.\S{1,100} is unknown|dialect \W?ttn?g\b", reason):
        return f"It may have the syntax of a later release: `triton_gpu` is called `ttg` from Triton 3.3. {choose}"
    if re.search(r"unknown|unregistered|unexpected key|requires attribute|expected (?:'|attribute)", reason):
        return f"If it was not edited or cut off, it has the syntax of another release. {choose}"
    if excerpt.language != "mlir":
        return "Mend that line. If Triton itself wrote it, that is a bug: give the script, or IR of an earlier stage."
    if not excerpt.is_file:
        return f"Other output may have run into it. {CLEAN_COPY}"
    return "Mend that line, or give the IR just as Triton printed it."
