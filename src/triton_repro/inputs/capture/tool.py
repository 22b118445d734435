"""The command that `--tool` names, and the passes that it is to run."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.trust import check_passes
from triton_repro.lang.ir.lit import pass_flags, pass_name, passes_in_flags, passes_in_pipeline
from triton_repro.model.case import IrCase, Target
from triton_repro.model.errors import ReproError
from triton_repro.system import processes
from triton_repro.system.files import scratch_folder

_SECONDS = 60


class ToolCall(NamedTuple):
    words: tuple[str, ...]  # of the command, without its passes
    passes: tuple[str, ...]


def tool_case(excerpt: Excerpt, call: ToolCall, target: Target) -> IrCase:
    """Return the case in which the tool compiles `excerpt`."""
    stage = "mlir"
    if "tt." in excerpt.text:
        stage = excerpt.header.stage or ("ttgir" if "num-warps" in excerpt.text else "ttir")
    return IrCase(excerpt.text, stage, (), (), target, call.passes, tool=call.words)


def split_tool(
    command: str, pipeline: Sequence[str], *, may_have_none: bool = False, trusted: bool = False
) -> ToolCall:
    """Take the passes out of a command. If it has none, `pipeline` stands in for them.

    A command whose passes cannot be told from the rest, such as a wrapper script, stays whole.
    """
    if not trusted:
        check_passes(pipeline)
    words = _words(command)
    own = _pipeline_of(words)
    if own == [] and pipeline:
        passes = _pipeline_of([*words, *pass_flags(pipeline)])
        if not passes:
            raise ReproError(
                f"--tool {command}: it does not take the input's passes ({', '.join(map(pass_name, pipeline))}).\n"
                "Give a build that has them, or put the passes to run into the command."
            )
        return ToolCall(tuple(words), tuple(passes))
    if own == [] and not may_have_none:
        raise ReproError(
            f"--tool {command}: neither it nor the input names a pass.\nAdd one: --tool '{command} --canonicalize'."
        )
    if own:
        rest = _without_passes(words, {pass_name(each) for each in own})
        if _pipeline_of(rest) == []:
            return ToolCall(tuple(rest), tuple(own))
    return ToolCall(tuple(words), ())


def _words(command: str) -> list[str]:
    try:
        program, *rest = shlex.split(command)
    except ValueError:
        raise ReproError(f"--tool {command}: this is not a command. Check its quotes.") from None
    found = shutil.which(os.path.expanduser(program))
    if found is None:
        raise ReproError(f"--tool {command}: there is no program {program}. Give the path of your triton-opt.")
    # It runs in another folder, with the name of the input added.
    rest = [os.path.abspath(word) if os.path.isfile(word) else word for word in rest if word != "%s"]
    return [os.path.abspath(found) if os.sep in program else program, *rest]


def _pipeline_of(words: Sequence[str]) -> list[str] | None:
    """Return the passes of a command as the tool itself spells them, or None if it does not say."""
    with scratch_folder() as folder:
        (folder / "empty.mlir").write_text("module {}\n")
        try:
            said = processes.run([*words, "--dump-pass-pipeline", "empty.mlir"], cwd=folder, timeout=_SECONDS).stderr
        except subprocess.TimeoutExpired:
            return None
    if "Unknown command line argument" in said and "--dump-pass-pipeline" not in said:
        raise ReproError(f"--tool: {said.strip().splitlines()[0]}\nGive a build that has this pass, or fix the flag.")
    start = said.find("builtin.module(")
    if start < 0:
        return None
    pipeline = said[start:].partition("\n\n")[0]
    return [" ".join(each.split()) for each in passes_in_pipeline(pipeline)]


def _without_passes(words: Sequence[str], names: set[str]) -> list[str]:
    def is_pass(word: str) -> bool:
        spelled_out = word.lstrip("-") in ("pass-pipeline", "p") or word.startswith("builtin.module(")
        return spelled_out or any(pass_name(flag) in names for flag in passes_in_flags([word]))

    return [word for word in words if not is_pass(word)]
