"""The comments at the top of an IR file: a lit test's RUN line, and what else it takes to compile the IR again."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from triton_repro.lang.ir.brackets import items_of
from triton_repro.lang.ir.commands import Call, parse_command
from triton_repro.lang.ir.parser import NESTING_LIMIT
from triton_repro.model.case import IrCase
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import GFX
from triton_repro.model.variation import Pairs
from triton_repro.worker.shared.variables import Role, role_of

_FIELD = re.compile(r"(?m)^[ \t]*(?://|;)+[ \t]*(RUN|Triton|Target|Stage|Options|Environment):(.*)")
# Flags of mlir-opt that are no passes. They are never handed on, since some load code or write files.
_NOT_A_PASS = re.compile(
    r"(?:split-input|verify-|allow-|mlir-|load-|irdl|debug|log-|run-repro|emit-|dump-|no-|output-|remarks?-|o$|color|stats)"
)


@dataclass(frozen=True)
class Header:
    pipeline: tuple[str, ...] = ()
    triton: str | None = None
    target: str | None = None
    stated_target: str | None = None  # by a comment, and not by the first RUN line
    stage: str | None = None
    onward: bool = False  # all of that stage and the later ones run, whatever the RUN line holds
    options: Pairs = ()
    environment: Pairs = ()


def with_header(
    case: IrCase, pipeline: Sequence[str], version: str, *, onward: bool = False, flags: Sequence[str] = ()
) -> str:
    """`pipeline` is spelled as triton-opt does. `flags` are those that the tool was seen to get."""
    options = [f"{name}={value}" for name, value in case.options if "/" not in value]  # no path of this machine
    fields = {
        "RUN": opt_command(["triton-opt"], pipeline) if case.is_mlir else _command(case, flags),
        "Triton": version,
        "Target": str(case.target),
        "Stage": case.stage + " onward" * onward if case.is_mlir and not case.by_name else "",
        "Options": ", ".join(options),
        "Environment": shlex.join(f"{name}={value}" for name, value in case.environment),
    }
    return with_fields(case.text, fields, "//" if case.is_mlir or case.stage == "cubin" else ";")


def with_fields(text: str, fields: Mapping[str, str], mark: str = "//") -> str:
    lines = [f"{mark} {name}: {' '.join(value.split())}\n" for name, value in fields.items() if value]
    return "".join(lines) + "\n" + without_header(text).strip("\n") + "\n"


def without_header(text: str) -> str:
    return re.sub(r"(?m)^ *// CHECK-LABEL: .*\n", "", _FIELD.sub("", text))


def without_checks(text: str) -> str:
    """Every line keeps its number."""
    return re.sub(r"(?m)^[ \t]*//.*", "", text)


def with_check(text: str) -> str:
    """A file with a header, in the manner of Triton's own tests: the function must still be there after the passes."""
    found = re.search(r"(?m)^( *)(?:tt|llvm)\.func (?:public )?(@\w+)\(", text)
    if not found or not text.startswith("// RUN: triton-opt "):
        return text
    return f"{text[: found.start()]}{found[1]}// CHECK-LABEL: {found[2]}\n{text[found.start() :]}".replace(
        "\n", " | FileCheck %s\n", 1
    )


def opt_command(words: Sequence[str], pipeline: Sequence[str]) -> str:
    program, *flags = words
    flags = [PurePath(flag).name if flag.startswith("/") else flag for flag in flags]
    return shlex.join([PurePath(program).name, *flags, "%s", *pass_flags(pipeline)])


def _command(case: IrCase, seen: Sequence[str]) -> str:
    arch = str(case.target).split(":")[1]
    options, switches = dict(case.options), dict(case.environment)
    on = {name for name, value in switches.items() if value.lower() in ("1", "true", "on", "yes")}
    by_default = "TRITON_DEFAULT_FP_FUSION" in on or "TRITON_DEFAULT_FP_FUSION" not in switches
    fused = options.get("enable_fp_fusion", str(by_default)) not in ("False", "0")
    llc = ["-O0" if "DISABLE_LLVM_OPT" in on else "-O3", *["-fp-contract=fast"] * fused]
    if case.target.backend == "cuda":
        stated = re.search(r"(?m)^\.target (sm_\w+)", case.text)
        processor = stated[1] if stated else f"sm_{arch}{'a' if int(arch) >= 90 else ''}"
        words = ["llc", "-mtriple=nvptx64-nvidia-cuda", f"-mcpu={processor}", "-nvptx-short-ptr", *llc]
        if case.stage == "cubin":
            words = ["ptxas", *["-lineinfo"] * ("TRITON_DISABLE_LINE_INFO" not in on), *["--fmad=false"] * (not fused)]
            words += ["--opt-level", "0"] * ("DISABLE_PTXAS_OPT" in on)
            more = ast.literal_eval(options.get("ptx_options", repr(switches.get("PTXAS_OPTIONS")))) or ""
            words += [*(word for word in str(more).split() if "/" not in word), f"--gpu-name={processor}"]
    elif case.target.backend == "hip":
        stated = re.search(r'(?:triple =|amdgcn_target) "([\w.]+-amd-amdhsa)', case.text)
        triple = stated[1] if stated else "amdgcn-amd-amdhsa"
        words = ["llc", f"-mtriple={triple}", f"-mcpu={arch}", *llc]
        if case.stage == "hsaco":
            words = ["llvm-mc", f"-triple={triple}", f"-mcpu={arch}", "-filetype=obj"]
    else:
        words = ["llc"]
    return shlex.join([*words, *(flag for flag in seen if flag not in words), "%s", "-o", "%t"])


def pass_flags(pipeline: Sequence[str]) -> list[str]:
    if any(not each.startswith(pass_name(each)) or each.startswith(f"{pass_name(each)}(") for each in pipeline):
        return [f"--pass-pipeline=builtin.module({','.join(pipeline)})"]
    named = ((pass_name(each), " ".join(each.partition("{")[2].removesuffix("}").split())) for each in pipeline)
    return [f"--{name}={options}" if options else f"--{name}" for name, options in named]


def read_header(text: str) -> Header:
    fields: dict[str, str] = {}
    for name, value in _FIELD.findall(re.sub(r"\\\n[ \t]*//[ \t]*RUN:", " ", text)):
        fields.setdefault(name, value.strip(" \t"))
    call = next((pipe[0] for pipe in parse_command(fields.get("RUN", ""))), Call())
    run = [*map("=".join, call.environment), *call.words]
    processor = re.search(rf"(?:mcpu|gpu-name|arch)=(?:sm_(\d+)|({GFX}))", " ".join(run))
    from_run = processor and (f"cuda:{processor[1]}" if processor[1] else f"hip:{processor[2]}")
    switches = (word.partition("=") for word in _words(fields.get("Environment", "")) + run)
    return Header(
        pipeline=tuple(passes_in_flags(run)),
        triton=fields.get("Triton"),
        target=fields.get("Target") or from_run,
        stated_target=fields.get("Target"),
        stage=fields.get("Stage", "").removesuffix(" onward") or None,
        onward=fields.get("Stage", "").endswith(" onward"),
        options=_options(fields.get("Options", "")),
        environment=tuple((name, value) for name, _, value in switches if role_of(name) is Role.SWITCH),
    )


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def _options(text: str) -> Pairs:
    """Only literals, since they are written into a script."""
    try:
        call = ast.parse(f"options({text})", mode="eval").body
        keywords = call.keywords if isinstance(call, ast.Call) else []
        return tuple((keyword.arg, repr(ast.literal_eval(keyword.value))) for keyword in keywords if keyword.arg)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return ()


def passes_in_flags(words: Sequence[str]) -> Iterator[str]:
    """`--cse --canonicalize=top-down=true` → `cse`, `canonicalize{top-down=true}`"""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or not name or _NOT_A_PASS.match(name):
            continue
        if name in ("pass-pipeline", "p"):
            yield from passes_in_pipeline(value or following)
        else:
            yield f"{name}{{{value}}}" if value else name


def passes_in_pipeline(pipeline: str, depth: int = 0) -> list[str]:
    """`builtin.module(a, tt.func(b, c))` → `a`, `tt.func(b)`, `tt.func(c)`"""
    if depth > NESTING_LIMIT:
        raise ReproError(f"The input's pipeline is nested more than {NESTING_LIMIT} deep, which is the limit.")
    passes = []
    for item in items_of("(" + pipeline.partition("(")[2]):
        anchor = re.match(r"[\w.]+(?=\()", item)
        passes += [f"{anchor[0]}({inner})" for inner in passes_in_pipeline(item, depth + 1)] if anchor else [item]
    return passes


def pass_options(spelling: str) -> dict[str, str]:
    """`a{x=1 y}` → x: `1`, y: `true`"""
    words = (word.partition("=") for word in spelling.partition("{")[2].rpartition("}")[0].split())
    return {name: value.strip("\"'") if equals else "true" for name, equals, value in words}


def pass_name(pipeline: str) -> str:
    """`builtin.module(tt.func(cse{x=1}))` → `cse`"""
    return re.split(r"[{),\s]", re.sub(r"^(?:[\w.]+\()+", "", pipeline.strip()))[0]
