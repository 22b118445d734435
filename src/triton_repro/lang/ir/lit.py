"""The comments at the top of an IR file: a lit test's RUN line, and what else it takes to compile the IR again."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from triton_repro.lang.ir.back_end_commands import back_end_command
from triton_repro.lang.ir.brackets import items_of
from triton_repro.lang.ir.commands import Call, parse_command
from triton_repro.lang.ir.parser import NESTING_LIMIT
from triton_repro.model.case import IrCase
from triton_repro.model.errors import ReproError
from triton_repro.model.python_text import literal_value, parse_expression
from triton_repro.model.targets import GFX
from triton_repro.model.variation import Pairs
from triton_repro.worker.shared.variables import Role, role_of

_FIELD = re.compile(r"(?m)^[ \t]*(?://|;)+[ \t]*(RUN|Triton|Target|Stage|Options|Environment):(.*)")
_ONWARD = " onward"
# Flags of mlir-opt that are no passes. They are never handed on, since some load code or write files.
_NOT_A_PASS = re.compile(
    r"(?:split-input|verify-|allow-|mlir-|load-|irdl|debug|log-|run-repro|emit-|dump-|no-|output-|remarks?-|o$|color|stats)"
)


@dataclass(frozen=True)
class Header:
    """What the comments at the top of an IR file say."""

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
    """Return the IR under comments that say how to compile it again.

    `pipeline` is spelled as triton-opt does. `flags` are those that ptxas or LLVM was seen to get.
    """
    options = [f"{name}={value}" for name, value in case.options if "/" not in value]  # no path of this machine
    stage = ""
    if case.is_mlir and not case.by_name:
        stage = case.stage + _ONWARD if onward else case.stage
    fields = {
        "RUN": opt_command(["triton-opt"], pipeline) if case.is_mlir else back_end_command(case, flags),
        "Triton": version,
        "Target": str(case.target),
        "Stage": stage,
        "Options": ", ".join(options),
        "Environment": shlex.join(f"{name}={value}" for name, value in case.environment),
    }
    return with_fields(case.text, fields, "//" if case.is_mlir or case.stage == "cubin" else ";")


def with_fields(text: str, fields: Mapping[str, str], mark: str = "//") -> str:
    """Return the IR with these fields as its header. `mark` starts a comment in its language."""
    lines = [f"{mark} {name}: {' '.join(value.split())}\n" for name, value in fields.items() if value]
    return "".join(lines) + "\n" + without_header(text).strip("\n") + "\n"


def without_header(text: str) -> str:
    return re.sub(r"(?m)^ *// CHECK-LABEL: .*\n", "", _FIELD.sub("", text))


def without_checks(text: str) -> str:
    """Empty each line that is a comment. Every line keeps its number."""
    return re.sub(r"(?m)^[ \t]*//.*", "", text)


def with_check(text: str) -> str:
    """Make a file with a header into a test like Triton's own: the function must still be there after the passes."""
    found = re.search(r"(?m)^( *)(?:tt|llvm)\.func (?:public )?(@\w+)\(", text)
    if not found or not text.startswith("// RUN: triton-opt "):
        return text
    indent, function = found.groups()
    text = f"{text[: found.start()]}{indent}// CHECK-LABEL: {function}\n{text[found.start() :]}"
    return text.replace("\n", " | FileCheck %s\n", 1)


def opt_command(words: Sequence[str], pipeline: Sequence[str]) -> str:
    """Return the RUN line for a tool like triton-opt, with no path of this machine in it."""
    program, *flags = words
    flags = [PurePath(flag).name if flag.startswith("/") else flag for flag in flags]
    return shlex.join([PurePath(program).name, *flags, "%s", *pass_flags(pipeline)])


def pass_flags(pipeline: Sequence[str]) -> list[str]:
    """Write passes as flags: `cse`, `canonicalize{top-down=true}` → `--cse`, `--canonicalize=top-down=true`."""
    if any(map(_is_nested, pipeline)):
        return [f"--pass-pipeline=builtin.module({','.join(pipeline)})"]
    flags = []
    for spelling in pipeline:
        name = pass_name(spelling)
        options = " ".join(spelling.partition("{")[2].removesuffix("}").split())
        flags.append(f"--{name}={options}" if options else f"--{name}")
    return flags


def _is_nested(spelling: str) -> bool:
    """Say whether a pass is spelled like `tt.func(cse)`, which no flag of its own can say."""
    name = pass_name(spelling)
    return not spelling.startswith(name) or spelling.startswith(f"{name}(")


def read_header(text: str) -> Header:
    """Read the comments of an IR file. Of each field, only the first counts."""
    fields: dict[str, str] = {}
    for name, value in _FIELD.findall(re.sub(r"\\\n[ \t]*//[ \t]*RUN:", " ", text)):
        fields.setdefault(name, value.strip(" \t"))
    call = next((pipe[0] for pipe in parse_command(fields.get("RUN", ""))), Call())
    run = [*map("=".join, call.environment), *call.words]
    assignments = (word.partition("=") for word in _words(fields.get("Environment", "")) + run)
    stage = fields.get("Stage", "")
    return Header(
        pipeline=tuple(passes_in_flags(run)),
        triton=fields.get("Triton"),
        target=fields.get("Target") or _target_in_flags(run),
        stated_target=fields.get("Target"),
        stage=stage.removesuffix(_ONWARD) or None,
        onward=stage.endswith(_ONWARD),
        options=_options(fields.get("Options", "")),
        environment=tuple((name, value) for name, _, value in assignments if role_of(name) is Role.SWITCH),
    )


def _target_in_flags(words: Sequence[str]) -> str | None:
    found = re.search(rf"(?:mcpu|gpu-name|arch)=(?:sm_(\d+)|({GFX}))", " ".join(words))
    if not found:
        return None
    return f"cuda:{found[1]}" if found[1] else f"hip:{found[2]}"


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def _options(text: str) -> Pairs:
    """Read `a=1, b=2`. Only literals are allowed, since they are written into a script."""
    try:
        call = parse_expression(f"options({text})").body
        keywords = call.keywords if isinstance(call, ast.Call) else []
        return tuple((keyword.arg, repr(literal_value(keyword.value))) for keyword in keywords if keyword.arg)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return ()


def passes_in_flags(words: Sequence[str]) -> Iterator[str]:
    """Read passes from flags: `--cse --canonicalize=top-down=true` → `cse`, `canonicalize{top-down=true}`."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or not name or _NOT_A_PASS.match(name):
            continue
        if name in ("pass-pipeline", "p"):
            yield from passes_in_pipeline(value or following)
        else:
            yield f"{name}{{{value}}}" if value else name


def passes_in_pipeline(pipeline: str, depth: int = 0) -> list[str]:
    """Split a pipeline: `builtin.module(a, tt.func(b, c))` → `a`, `tt.func(b)`, `tt.func(c)`."""
    if depth > NESTING_LIMIT:
        raise ReproError(f"The input's pipeline is nested more than {NESTING_LIMIT} deep, which is the limit.")
    passes = []
    for item in items_of("(" + pipeline.partition("(")[2]):
        if anchor := re.match(r"[\w.]+(?=\()", item):
            passes += [f"{anchor[0]}({inner})" for inner in passes_in_pipeline(item, depth + 1)]
        else:
            passes.append(item)
    return passes


def pass_options(spelling: str) -> dict[str, str]:
    """Read the options of a pass: `a{x=1 y}` → x: `1`, y: `true`."""
    words = (word.partition("=") for word in spelling.partition("{")[2].rpartition("}")[0].split())
    return {name: value.strip("\"'") if equals else "true" for name, equals, value in words}


def pass_name(pipeline: str) -> str:
    """Return the name of a pass: `builtin.module(tt.func(cse{x=1}))` → `cse`."""
    return re.split(r"[{),\s]", re.sub(r"^(?:[\w.]+\()+", "", pipeline.strip()))[0]
