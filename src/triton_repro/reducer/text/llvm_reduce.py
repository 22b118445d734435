"""Lets LLVM's own reducer work on LLVM IR, while our warm servers answer its questions."""

from __future__ import annotations

import os
import re
import select
import subprocess
from collections.abc import Callable
from pathlib import Path

from triton_repro.system import processes
from triton_repro.system.files import scratch_folder

# The passes that lines cannot do. The rest would cost hundreds of probes, and some undo what makes it a kernel.
_DELTA_PASSES = (
    "functions",
    "function-bodies",
    "simplify-conditionals-true",
    "simplify-conditionals-false",
    "basic-blocks",
    "simplify-cfg",
    "global-variables",
    "operands-zero",
    "instructions",
    "arguments",
)
_TICK_SECONDS = 0.05
# llvm-reduce runs this on each candidate. It passes the file's name to us through a pipe, and waits for our answer.
_TEST = '#!/bin/sh\necho "$1" > question\nread status < answer\nexit "$status"\n'


def llvm_programs(name: str) -> dict[int, str]:
    """Return the programs on PATH that are called `name` or `name-N`, by the major version that each reports."""
    found: dict[int, str] = {}
    for folder in os.get_exec_path():
        for path in sorted(Path(folder).absolute().glob(f"{name}*")):
            if not re.fullmatch(rf"{name}(?:-\d+)?", path.name):
                continue
            if version := re.search(r"LLVM version (\d+)", processes.answer_of(str(path), "--version")):
                found.setdefault(int(version[1]), str(path))
    return dict(sorted(found.items()))


def installed() -> list[str]:
    """Return each llvm-reduce that has our passes, oldest first: Triton's LLVM may not read what a newer one prints."""
    return [program for program in llvm_programs("llvm-reduce").values() if _has_our_passes(program)]


def _has_our_passes(program: str) -> bool:
    listing = processes.answer_of(program, "--print-delta-passes", "--test=unused", "unused.ll")
    return set(_DELTA_PASSES) <= set(listing.split())


def llvm_reduce(program: str, text: str, still_fails: Callable[[str], bool], tick: Callable[[], None]) -> bool:
    """Run `program`, and show each of its candidates to `still_fails`, which keeps the best.

    Return False if it gave up on this IR. `tick` is called now and then, and may raise to end the search.
    """
    with scratch_folder() as folder:
        (folder / "input.ll").write_text(text, encoding="utf-8")
        (folder / "test").write_text(_TEST)
        (folder / "test").chmod(0o700)
        for name in ("question", "answer"):
            os.mkfifo(folder / name)
        passes = ",".join(_DELTA_PASSES)
        command = [program, "--test=./test", f"--delta-passes={passes}", "--max-pass-iterations=1", "input.ll"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with (  # opened for both reading and writing, a pipe never blocks and never ends
            open(folder / "question", "r+b", buffering=0) as questions,
            open(folder / "answer", "r+b", buffering=0) as answers,
            processes.start(command, cwd=folder, env={**os.environ, "TMPDIR": str(folder)}, **quiet) as guard,
        ):
            while guard.process.poll() is None:
                tick()
                if select.select([questions], [], [], _TICK_SECONDS)[0]:
                    candidate = folder / os.fsdecode(questions.readline().rstrip(b"\n"))
                    answers.write(b"0\n" if still_fails(candidate.read_text("utf-8", "replace")) else b"1\n")
            return guard.process.returncode == 0
