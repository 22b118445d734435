"""A failure as a pytest function, which fails now and passes once the bug is fixed."""

from __future__ import annotations

import ast
import re
import textwrap

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.python_text import parse_module
from triton_repro.runners.scripts.ir import text_literal
from triton_repro.runners.scripts.kernel import kernel_script
from triton_repro.runners.scripts.spelling import docstring

_ACTIVATE = "triton.runtime.driver.set_active(NoGPU())\n"
_TORCH_STUB = re.compile(r'(?m)^# Some releases import torch.*\nsys\.modules\.setdefault\("torch", (.*)\)\n')

# Newer releases have a property where older ones have a plain attribute.
_IN_THIS_PROCESS = """\
def test_{name}_compiles(monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    driver = triton.runtime.driver
    monkeypatch.setattr(driver, "_active" if hasattr(driver, "_active") else "active", NoGPU())
{body}"""

_IN_A_PROCESS = """\
import os
import subprocess
import sys

SCRIPT = {script}


def test_regression(tmp_path):
    (tmp_path / "repro.py").write_text(SCRIPT, encoding="utf-8")
    env = {{**os.environ, "TRITON_CACHE_DIR": str(tmp_path / "cache")}}
    command = [sys.executable, str(tmp_path / "repro.py")]
    result = subprocess.run(command, env=env, capture_output=True, text=True{timeout})
    assert result.returncode == 0, result.stderr
"""


def regression_test(case: Case, script: str, seconds: float = 0.0) -> str:
    """Write the bundle's `script` as a test. For a hang, `seconds` is how long the test waits.

    Only a plain compile shares a process with other tests. A launch may spoil the GPU's context, a script for IR
    patches the bindings, and some switches are read once, on import.
    """
    heading = docstring(_heading(script))
    if isinstance(case, KernelCase) and not (case.launch or case.environment or seconds):
        compile_only = kernel_script(case)
        if script.endswith(compile_only):
            return heading + _in_this_process(compile_only, case.kernel)
    timeout = f", timeout={seconds:g}" if seconds else ""
    return heading + _IN_A_PROCESS.format(script=text_literal(script), timeout=timeout)


def _in_this_process(script: str, kernel: str) -> str:
    """Turn the script's last lines into a test that undoes its changes to Triton."""
    module, _, body = script.rpartition(_ACTIVATE)
    if stub := _TORCH_STUB.search(module):
        module = module.replace(stub[0], "", 1)
        body = f'monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch", {stub[1]}))\n{body}'
    # pytest would collect a kernel whose name starts with `test`.
    hidden = re.findall(r"(?m)^(?:def (test\w*)|class (Test\w*))", module)
    module += "".join(f"{function or cls}.__test__ = False\n\n\n" for function, cls in hidden)
    return module + _IN_THIS_PROCESS.format(name=kernel, body=textwrap.indent(body, "    "))


def _heading(script: str) -> str:
    return f"A regression test: run it with pytest.\n\n{ast.get_docstring(parse_module(script)) or ''}".strip()
