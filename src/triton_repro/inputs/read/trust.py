"""What IR from a file, a log or an issue may ask for without --trust: nothing that names a file or a program."""

import re
from collections.abc import Sequence

from triton_repro.model.errors import ReproError
from triton_repro.model.python_text import literal_value
from triton_repro.model.variation import Pairs

_NUMBER_OR_SWITCH = re.compile(r"-?\d{1,20}|true|false|on|off|yes|no|none|", re.IGNORECASE)
_WORDS = re.compile(r"[\w,:+= -]*", re.ASCII)
_PTXAS_FLAG = (
    r"(?:-O|--opt-level[= ]|--?maxrregcount[= ]|--register-usage-level[= ])\d+"
    r"|--fmad[= ](?:true|false)|-v|-g|-lineinfo"
)
_PTXAS_FLAGS = re.compile(rf"(?:{_PTXAS_FLAG})(?: (?:{_PTXAS_FLAG}))*")

# A number or a switch passes under any name. Text passes only under these names, and in this form.
_TEXT_ALLOWED = {
    "ptx_options": _PTXAS_FLAGS,
    "PTXAS_OPTIONS": _PTXAS_FLAGS,
    "allowed_dot_input_precisions": _WORDS,
    "arch": _WORDS,
    "backend_name": _WORDS,
    "default_dot_input_precision": _WORDS,
    "deprecated_fp8_dot_operand_dtypes": _WORDS,
    "deprecated_fp8_dtypes": _WORDS,
    "grf_mode": _WORDS,
    "instruction_sched_variant": _WORDS,
    "instrumentation_mode": _WORDS,
    "schedule_hint": _WORDS,
    "supported_fp8_dtypes": _WORDS,
    "wgp_cu_mode": _WORDS,
    "DISABLE_LLVM_OPT": re.compile(r"(?:disable|enable)-[a-z-]+(?:,(?:disable|enable)-[a-z-]+)*"),
    "TRITON_F32_DEFAULT": _WORDS,
    "TRITON_INSTRUMENTATION_MODE": _WORDS,
    "TRITON_OVERRIDE_ARCH": _WORDS,
}
# A tool runs in an empty folder, so a pass can reach no file of the user's without a slash.
_PASS_WITHOUT_A_PATH = re.compile(r"""[\w\s.,:=+(){}\[\]<>|"'-]*""", re.ASCII)
# An assembler reads a file for the first two. The others can put such a directive together.
_READS_A_FILE = re.compile(r"\.(?:include|incbin|macro|irpc?)(?![\w.(])", re.IGNORECASE)
_ESCAPE_IN_IR = re.compile(r"\\([0-9A-Fa-f]{2})")
_SHOWN = 200


def check_options(input_name: str, options: Pairs) -> None:
    """Raise ReproError for a compile option that needs --trust. The values are Python literals."""
    for name, literal in options:
        if not _is_allowed(name, _value_of(literal)):
            raise _needs_trust(f"{input_name} sets the option `{name}` to {literal[:_SHOWN]}")


def check_variables(input_name: str, variables: Pairs) -> None:
    """Raise ReproError for a variable of the compiler that needs --trust."""
    for name, value in variables:
        if not _is_allowed(name, value):
            raise _needs_trust(f"{input_name} sets the variable `{name}` to {value[:_SHOWN]!r}")


def check_passes(passes: Sequence[str]) -> None:
    """Raise ReproError for a pass that needs --trust before it is handed to the user's `triton-opt`."""
    for spelling in passes:
        if not _PASS_WITHOUT_A_PATH.fullmatch(spelling):
            raise _needs_trust(f"The input gives your tool the flag `{spelling[:_SHOWN]}`")


def check_assembly(input_name: str, text: str) -> None:
    """Raise ReproError if the IR holds assembly that makes the assembler read a file."""
    unescaped = _ESCAPE_IN_IR.sub(lambda escape: chr(int(escape[1], 16)), text)
    if directive := _READS_A_FILE.search(unescaped):
        raise _needs_trust(f"{input_name} has the assembler's directive `{directive[0]}`")


def _value_of(literal: str) -> object:
    try:
        return literal_value(literal)
    except ValueError:  # such as `inf`, which is how Python prints a number that is too large
        return literal


def _is_allowed(name: str, value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(_is_allowed(name, item) for item in value)
    if not isinstance(value, str):
        return value is None or isinstance(value, int | float)
    if _NUMBER_OR_SWITCH.fullmatch(value):
        return True
    return name in _TEXT_ALLOWED and bool(_TEXT_ALLOWED[name].fullmatch(value))


def _needs_trust(what: str) -> ReproError:
    return ReproError(
        f"{what}, which could name a file or a program on this machine.\n"
        "Read it. If you trust it, run again with --trust. Otherwise remove it."
    )
