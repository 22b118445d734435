"""Notices a Python child that starts without the hook, since nothing that it compiles is seen."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from ..protocol import HOOK_VARIABLE, SCAN_VARIABLE, UNSEEN_CHILD_FILE
from ..shared import notes, settings
from ..shared.origins import HOOK_FOLDER, is_in_standard_library, module_of
from ..shared.python_commands import is_python, skips_site

_PYTHON_PROGRAMS = ("pytest", "py.test", "torchrun")


def install() -> None:
    watch(lambda frame: notes.leave_place(UNSEEN_CHILD_FILE, frame))


def watch(listener: Callable[[FrameType], None]) -> None:
    """Call `listener` with the program's frame whenever it starts such a child."""
    popen = sys.modules["subprocess"].Popen
    real_init = popen.__init__

    @functools.wraps(real_init)
    def init(self: Any, *args: Any, **keywords: Any) -> None:
        real_init(self, *args, **keywords)
        env = keywords.get("env")
        if is_unseen(self.args, os.environ if env is None else env) and (frame := _programs_frame()):
            listener(frame)

    popen.__init__ = init


def is_unseen(command: Any, env: Mapping[Any, Any]) -> bool:
    """Tell whether a shell line, a path or a list of words starts Python without the hook."""
    given = command if isinstance(command, (list, tuple)) else str(command).split()
    words = [os.fsdecode(word) for word in given]
    if not words:
        return False
    program, *arguments = words
    if is_python(program):
        return skips_site(arguments) or not _has_the_hook(env)
    return os.path.basename(program) in _PYTHON_PROGRAMS and not _has_the_hook(env)


def _has_the_hook(env: Mapping[Any, Any]) -> bool:
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    search_path = map(os.path.abspath, variables.get("PYTHONPATH", "").split(os.pathsep))
    needed = set(filter(settings.are_given, (HOOK_VARIABLE, SCAN_VARIABLE)))
    return HOOK_FOLDER in search_path and needed <= variables.keys()


def _programs_frame() -> FrameType | None:
    """Return the frame that starts the child, unless that is torch, which starts Python to try what the CPU can do."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]
    if any(module_of(frame).startswith("torch._inductor.") for frame in frames):
        return None
    return next((frame for frame in frames if not is_in_standard_library(frame.f_code.co_filename)), frames[0])
