"""The command of llc, ptxas or llvm-mc that does to LLVM IR or assembly what Triton's back end does."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from triton_repro.model.case import IrCase
from triton_repro.model.python_text import literal_value


def back_end_command(case: IrCase, seen_flags: Sequence[str]) -> str:
    """Return the RUN line for a case that is not MLIR. `seen_flags` are those that the tool was seen to get."""
    if case.target.backend == "cuda":
        words = _nvidia_command(case)
    elif case.target.backend == "hip":
        words = _amd_command(case)
    else:
        words = ["llc"]
    more = [flag for flag in seen_flags if flag not in words]
    return shlex.join([*words, *more, "%s", "-o", "%t"])


def _nvidia_command(case: IrCase) -> list[str]:
    processor = _nvidia_processor(case)
    if case.stage == "cubin":
        return ["ptxas", *_ptxas_flags(case), f"--gpu-name={processor}"]
    return ["llc", "-mtriple=nvptx64-nvidia-cuda", f"-mcpu={processor}", "-nvptx-short-ptr", *_llc_flags(case)]


def _nvidia_processor(case: IrCase) -> str:
    if stated := re.search(r"(?m)^\.target (sm_\w+)", case.text):
        return stated[1]
    arch = _arch(case)
    return f"sm_{arch}a" if int(arch) >= 90 else f"sm_{arch}"


def _amd_command(case: IrCase) -> list[str]:
    stated = re.search(r'(?:triple =|amdgcn_target) "([\w.]+-amd-amdhsa)', case.text)
    triple = stated[1] if stated else "amdgcn-amd-amdhsa"
    if case.stage == "hsaco":
        return ["llvm-mc", f"-triple={triple}", f"-mcpu={_arch(case)}", "-filetype=obj"]
    return ["llc", f"-mtriple={triple}", f"-mcpu={_arch(case)}", *_llc_flags(case)]


def _llc_flags(case: IrCase) -> list[str]:
    flags = ["-O0" if _is_on(case, "DISABLE_LLVM_OPT") else "-O3"]
    if _fuses_floats(case):
        flags.append("-fp-contract=fast")
    return flags


def _ptxas_flags(case: IrCase) -> list[str]:
    flags = []
    if not _is_on(case, "TRITON_DISABLE_LINE_INFO"):
        flags.append("-lineinfo")
    if not _fuses_floats(case):
        flags.append("--fmad=false")
    if _is_on(case, "DISABLE_PTXAS_OPT"):
        flags += ["--opt-level", "0"]
    options = dict(case.options)
    if "ptx_options" in options:
        given = literal_value(options["ptx_options"])
    else:
        given = dict(case.environment).get("PTXAS_OPTIONS")
    return flags + [word for word in str(given or "").split() if "/" not in word]  # no path of this machine


def _fuses_floats(case: IrCase) -> bool:
    """Say whether a multiplication and an addition may become one instruction."""
    options = dict(case.options)
    if "enable_fp_fusion" in options:
        return options["enable_fp_fusion"] not in ("False", "0")
    return _is_on(case, "TRITON_DEFAULT_FP_FUSION", default="1")


def _is_on(case: IrCase, switch: str, default: str = "0") -> bool:
    return dict(case.environment).get(switch, default).lower() in ("1", "true", "on", "yes")


def _arch(case: IrCase) -> str:
    return str(case.target).split(":")[1]
