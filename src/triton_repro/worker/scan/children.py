"""Notes a Python child that starts without the hook, since the scan cannot see what it compiles."""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from ..protocol import HOOK_VARIABLE, SCAN_VARIABLE
from . import tests

_SITE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "site")
_PYTHON = re.compile(r"python[\d.]*|py\.?test|torchrun")
_REASON = "it is a Python process that does not keep PYTHONPATH and the REPRO_ variables, so its kernels are not seen"


def install() -> None:
    popen = sys.modules["subprocess"].Popen
    real_init = popen.__init__

    @functools.wraps(real_init)
    def init(self: Any, *args: Any, **keywords: Any) -> None:
        real_init(self, *args, **keywords)
        env = keywords.get("env")
        if _is_python(self.args) and not _has_the_hook(os.environ if env is None else env) and _is_the_programs():
            tests.note_skip(f"a child of {tests.current() or 'the command'}", _REASON)

    popen.__init__ = init


def _is_python(command: Any) -> bool:
    """Tell whether a shell line, a path or a list of words starts Python."""
    words = command if isinstance(command, (list, tuple)) else str(command).split()
    return any(_PYTHON.fullmatch(os.path.basename(os.fsdecode(word))) for word in words[:1])


def _has_the_hook(env: Mapping[Any, Any]) -> bool:
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    search_path = map(os.path.abspath, variables.get("PYTHONPATH", "").split(os.pathsep))
    return _SITE in search_path and {HOOK_VARIABLE, SCAN_VARIABLE} <= variables.keys()


def _is_the_programs() -> bool:
    """Tell the program's children from those of torch, which starts Python to try what the CPU can do."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return not any(name.startswith("torch._inductor.") for name in callers)
