"""Writes a KernelCase as a script that needs only Triton. Probes run this very text, and so does `repro.py`."""

from __future__ import annotations

import re

from triton_repro.model.case import KernelCase
from triton_repro.runners.scripts.spelling import assignments, clock_for, listing

# Stand-ins for arguments, each written only where the call uses it.
_STAND_INS = {
    "Pointer": '''\
class Pointer:
    """Stands in for a tensor: the compiler sees only its dtype, alignment and size in bytes."""

    def __init__(self, dtype, address=0, size=0):
        self.dtype, self.data_ptr, self.ptr_range = dtype, lambda: address, lambda: size
''',
    "descriptor": '''\
def descriptor(cls, **fields):
    """A tensor descriptor, made without the checks that need a real tensor."""
    made = object.__new__(cls)
    vars(made).update(fields)
    return made
''',
    "TmaDescriptor": '''\
class TmaDescriptor:
    """Stands in for a TMA descriptor that is passed by value."""

    def tma_desc_cpu_ptr(self):
        return 0
''',
}
STAND_IN_NAMES = frozenset(_STAND_INS)

_DRIVER = """\
class NoGPU:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return triton.backends.compiler.{target}
"""

_TORCH_STUB = """\
# Some releases import torch for AMD targets, only to ask whether an argument is a tensor.
sys.modules.setdefault("torch", types.SimpleNamespace(Tensor=type("Tensor", (), {})))
"""


def kernel_script(case: KernelCase, ending: str = "") -> str:
    """Write a script that compiles the kernel with no GPU. `ending` has a goal's check of the result."""
    call = _call(case)
    if ending:
        call = (
            f"{clock_for(ending)}compiled = {call}\nasm, metadata = compiled.asm, compiled.metadata._asdict()\n{ending}"
        )
    stand_ins = [text for name, text in _STAND_INS.items() if re.search(rf"\b{name}\(", call)]
    start = f"triton.runtime.driver.set_active(NoGPU())\n{call}"
    parts = [case.source, *stand_ins, _DRIVER.format(target=case.target.constructor), start]
    return _preamble(case) + "\n\n".join(part.rstrip("\n") + "\n" for part in parts)


def source_offset(case: KernelCase) -> int:
    """Count the lines that stand before `case.source` in a script without a docstring."""
    return _preamble(case).count("\n")


def _preamble(case: KernelCase) -> str:
    imports = ""
    lines = ""
    if case.environment:
        imports += "import os\n"
        lines += assignments(case.environment)
    if case.target.backend == "hip":
        imports += "import sys\nimport types\n"
        lines += _TORCH_STUB
    return f"{imports}\n{lines}\n" if lines else ""


def _call(case: KernelCase) -> str:
    # `warmup` has parameters of its own, whose names a kernel may use too.
    clashes = {"self", "grid", "warmup"} & {name for name, _ in case.arguments}
    arguments = [value if clashes else f"{name}={value}" for name, value in case.arguments]
    arguments += [*(f"{name}={value}" for name, value in case.options), "grid=(1,)"]
    return listing(f"{case.kernel}.warmup(", arguments, ")")
