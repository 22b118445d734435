"""Runs the script for a launch under NVIDIA's compute-sanitizer."""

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
_ERROR = re.compile(r"^=+ (?!Program hit)(?P<what>\S.*)\n(?P<where>=+ +at \S.*\n(?:=+ +\S.*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Sanitized:
    error: str | None = None  # None: it found nothing
    line: int | None = None
    program: tuple[int, ...] = ()  # its place in the grid


def sanitize(case: KernelCase, toolchain: Toolchain) -> Sanitized | None:
    """Check the launch's accesses. Return None if the tool is not installed, or could not check them."""
    tool = _find_sanitizer()
    if tool is None or case.target.backend != "cuda":
        return None
    wrapper = [tool, *_MEMCHECK.split()]
    result = run_script(launch_script(case), toolchain, _SECONDS, wrapper, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return read_sanitizer(result.stdout, result.returncode, case) if result else None


def read_sanitizer(output: str, exit_code: int, case: KernelCase) -> Sanitized | None:
    """Read the first error in the tool's output. Return None if the script failed for another reason."""
    error = _ERROR.search(output)
    if error is None:
        is_clean = exit_code == 0 and "ERROR SUMMARY: 0 errors" in output
        return Sanitized() if is_clean else None
    what = error["what"].replace("__", "")
    where = error["where"]
    if why := re.search(r"is (misaligned|out of bounds)", where):
        what += f", {why[1]}"
    block = re.search(r"in block \((\d+),(\d+),(\d+)\)", where)
    program = tuple(map(int, block.groups())) if block else ()
    return Sanitized(what, _innermost_line(where, case), program)


def _find_sanitizer() -> str | None:
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [os.environ.get("PATH", ""), os.path.join(cuda_home, "bin")]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def _innermost_line(backtrace: str, case: KernelCase) -> int | None:
    """Return the first statement of the kernel's source that the backtrace names."""
    for number in re.findall(r"\brepro\.py:(\d+)", backtrace):
        line = int(number) - launch_offset(case)
        if 0 < line <= case.source.count("\n"):
            return statement_line(case.source, line)
    return None
