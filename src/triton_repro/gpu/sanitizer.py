"""Runs the script for a launch under NVIDIA's compute-sanitizer."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass

from triton_repro.gpu.script import launch_offset, launch_script
from triton_repro.lang.python.editing import statement_line
from triton_repro.model.case import KernelCase
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.plain import run_script

_SECONDS = 120.0
# Padding, and no caching in torch, so that an access past one tensor does not land in the next.
_MEMCHECK = "--tool memcheck --padding 512 --print-limit 1 --report-api-errors no --show-backtrace device"
# Each report of memcheck says what happened, and then where.
_ERROR = re.compile(r"^=+ (?!Program hit)(\S.*)\n(=+ +at \S.*\n(?:=+ +\S.*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Sanitized:
    error: str | None = None  # None: it found nothing
    line: int | None = None
    program: tuple[int, ...] = ()  # its place in the grid


def sanitize(case: KernelCase, toolchain: Toolchain) -> Sanitized | None:
    """None where it is not installed, or could not check the launch."""
    folders = [os.environ.get("PATH", ""), os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")]
    tool = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if tool is None or case.target.backend != "cuda":
        return None
    wrapper = [tool, *_MEMCHECK.split()]
    result = run_script(launch_script(case), toolchain, _SECONDS, wrapper, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return read_sanitizer(result.stdout, result.returncode, case) if result else None


def read_sanitizer(output: str, exit_code: int, case: KernelCase) -> Sanitized | None:
    error = _ERROR.search(output)
    if error is None:
        return Sanitized() if exit_code == 0 and "ERROR SUMMARY: 0 errors" in output else None
    why = re.search(r"is (misaligned|out of bounds)", error[2])
    lines = (int(number) - launch_offset(case) for number in re.findall(r"\brepro\.py:(\d+)", error[2]))
    line = next((statement_line(case.source, at) for at in lines if 0 < at <= case.source.count("\n")), None)
    block = re.search(r"in block \((\d+),(\d+),(\d+)\)", error[2])
    what = error[1].replace("__", "") + (f", {why[1]}" if why else "")
    return Sanitized(what, line, tuple(map(int, block.groups())) if block else ())
