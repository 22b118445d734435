"""The compiler's variables of the environment, and what each is for. Both sides of the worker's pipe use this."""

from __future__ import annotations

import enum
import re


class Role(enum.Enum):
    SWITCH = enum.auto()  # changes what is compiled, so it belongs to a Case
    OUTPUT = enum.auto()  # prints, or says what the cache is to do
    OVERRIDE = enum.auto()  # takes the compiler's place
    PROGRAM = enum.auto()  # names a tool or a library of this machine
    PLACE = enum.auto()  # says where files are kept


# Switches that Triton's own list leaves out in some or all releases.
PYTHON_SWITCHES = """
    AMDGCN_ANALYZE_SMALL_TENSOR_RANGE AMDGCN_SCALARIZE_PACKED_FOPS AMDGCN_USE_BUFFER_ATOMICS AMDGCN_USE_BUFFER_OPS
    DISABLE_PTXAS_OPT PTXAS_OPTIONS TRITON_ALLOW_NON_CONSTEXPR_GLOBALS TRITON_DEBUG TRITON_DEFAULT_FP_FUSION
    TRITON_DISABLE_LINE_INFO TRITON_F32_DEFAULT TRITON_FORCE_DISABLE_FP_FUSION TRITON_INSTRUMENTATION_MODE
    TRITON_HIP_GLOBAL_PREFETCH TRITON_HIP_LOCAL_PREFETCH TRITON_MOCK_PTX_VERSION TRITON_OVERRIDE_ARCH
""".split()  # noqa: SIM905

_OF_THE_COMPILER = re.compile(
    r"(?:TRITON|MLIR|AMDGCN|NVPTX|PTXAS)_|LLVM_(?:IR|ENABLE|EXTRACT|PASS)_|DISABLE_(?:LLVM|PTXAS|MMA|FAST)_|ALLOW_LHS_"
)
# The first that matches counts.
_ROLES = {
    Role.PLACE: re.compile(r"_(?:HOME|DIR|MANAGER|BACKEND)$"),
    Role.OUTPUT: re.compile(
        "DUMP|TIMING|DIAGNOSTIC|REMARK|LLVM_DEBUG|STACKTRACE|REPRODUCER|ALWAYS_COMPILE|STORE_BINARY|_DEBUGGING$|_LOC$"
    ),
    Role.PROGRAM: re.compile("_PATHS?$"),
    Role.OVERRIDE: re.compile("^TRITON_(?:INTERPRET|KERNEL_OVERRIDE|SWAP_MIR)$"),
}


def role_of(name: str, *, read_by_triton: bool = False) -> Role | None:
    """Return what a variable is for, or None if neither Triton nor its name says that it is the compiler's."""
    if not (read_by_triton or _OF_THE_COMPILER.match(name)):
        return None
    return next((role for role, pattern in _ROLES.items() if pattern.search(name)), Role.SWITCH)


def steers_the_compile(name: str) -> bool:
    """Tell whether a variable changes what a compile does or prints. The reader of a bundle has none of those set."""
    return role_of(name) in (Role.SWITCH, Role.OUTPUT, Role.OVERRIDE)
