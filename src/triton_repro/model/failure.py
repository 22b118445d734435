"""What went wrong in a compile, and where."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from triton_repro.model.codec import Json, convert, encode
from triton_repro.model.variation import Pairs

MESSAGE_LIMIT = 2000  # characters


class Kind(str, enum.Enum):
    """The kinds of problem. model/kinds.py has a row for each."""

    SIGNAL = "signal"
    ASSERTION = "assertion"
    LLVM_ERROR = "llvm-error"
    VERIFIER = "verifier"
    EXCEPTION = "exception"
    PTXAS = "ptxas"
    HANG = "hang"
    FRONTEND = "frontend"
    DEVICE = "device"
    MISMATCH = "mismatch"
    RESOURCES = "resources"
    CONDITION = "condition"
    TEST = "test"


class Verdict(str, enum.Enum):
    """The answer to: does this Case, on this Toolchain, fail with this Failure?"""

    SAME = "same"
    OK = "ok"
    OTHER = "other"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Frame:
    """One level of a stack."""

    function: str
    location: str | None = None  # file:line, relative to the project that holds the file
    in_triton: bool = False


@dataclass(frozen=True)
class PassRun:
    """One run of a pass: the Python binding that adds it, and how often the stage has run it before."""

    binding: str
    occurrence: int
    stage: str = ""
    pipeline: str | None = None  # as triton-opt spells it, where that was asked for

    @property
    def pick(self) -> str:
        """Return the name that an IrCase has for this run: `add_cse`, then `add_cse#2`."""
        return f"{self.binding}#{self.occurrence + 1}".removesuffix("#1")


@dataclass(frozen=True)
class PassTiming:
    """A part of a compile: one run of a pass or, with no binding, what a stage does outside its passes."""

    stage: str
    binding: str | None = None
    occurrence: int = 0
    began: float = 0.0  # in CPU seconds
    share: float = 0.0  # of the compile's time


@dataclass(frozen=True)
class Failure:
    """What tells one problem from another."""

    kind: Kind
    stage: str
    message: str = ""
    signal: str | None = None
    pass_name: str | None = None  # as triton-opt spells it, without options
    frame: str | None = None  # the innermost function in Triton's own code
    stack: tuple[Frame, ...] = ()
    generic: bool = False  # many bugs give this message, so only the frame tells them apart
    blames_kernel: bool = False  # the front end refused the kernel on purpose

    # The rest holds only on the toolchain that gave the failure, and is not stored.
    step: PassRun | None = None
    addresses: tuple[int, ...] = field(default=(), repr=False)  # offsets into libtriton.so, innermost first
    own_depth: int = 0  # the index in `addresses` of the innermost frame in Triton's own code
    line: int | None = None  # the line of the Case's source that the error points at

    particulars: Pairs = ()  # what its kind needs to know; this is stored
    slowest: PassTiming | None = field(default=None, compare=False, repr=False)  # of a hang; this is not

    # What the compiler printed before and after the message. These are stored, and older bundles lack them.
    reason: str = field(default="", compare=False)
    further_lines: str = field(default="", compare=False)

    @property
    def text(self) -> str:
        """Return the message with the lines around it, in the order in which they were printed."""
        return "\n".join(filter(None, [self.reason, self.message, self.further_lines]))

    @property
    def whole_message(self) -> str:
        """Return the message and, if that ends in a colon, its next line."""
        next_line = self.further_lines.partition("\n")[0].strip()
        return f"{self.message} {next_line}" if next_line and self.message.endswith(":") else self.message

    @property
    def short_reason(self) -> str:
        return self.reason.partition("\n")[0].removeprefix("error: ").rstrip(". ")

    @property
    def signature(self) -> str:
        """Return the message without what changes from kernel to kernel and from release to release."""
        text = self.message[:MESSAGE_LIMIT]  # a bundle's may be longer, and each level of brackets takes a pass
        noise = _ASSERTION_NOISE if self.kind is Kind.ASSERTION else _DIAGNOSTIC_NOISE
        for pattern, replacement in noise:
            count = 1
            while count:  # nested brackets go from the inside out
                text, count = pattern.subn(replacement, text)
        return " ".join(text.split())

    @property
    def family(self) -> tuple[Kind, str, str]:
        """Return a coarse identity, so that the same bug by another path is not passed off as a new one."""
        return self.kind, self.stage, self.signature

    @property
    def is_fatal(self) -> bool:
        """Return whether the compiler died, and did not report an error."""
        return self.kind in (Kind.SIGNAL, Kind.ASSERTION, Kind.LLVM_ERROR)

    @property
    def is_deliberate(self) -> bool:
        """Return whether a check turned the kernel down on purpose.

        Broken IR, or a limit that is met while lowering, is the compiler's own fault.
        """
        if self.kind is not Kind.VERIFIER or not _RULE.search(self.message):
            return self.blames_kernel
        is_early = self.stage in ("ttir", "glir", "ttgir") and not _ABOUT_IR.search(self.message)
        return self.stage == "frontend" or is_early or bool(_USERS_CHOICE.search(self.message))

    @property
    def is_a_clear_error(self) -> bool:
        """Return whether it is deliberate, or says what is not supported. In place of a crash, that is a fix."""
        is_a_message = self.kind in (Kind.VERIFIER, Kind.EXCEPTION) and not _BROKEN_IR.search(self.message)
        return self.is_deliberate or (is_a_message and bool(_NOT_SUPPORTED.search(self.message)))

    @property
    def is_an_error(self) -> bool:
        """Return whether the compiler reported it, as it does for a wrong target or option too. A crash is a bug."""
        return self.kind in (Kind.LLVM_ERROR, Kind.VERIFIER, Kind.EXCEPTION, Kind.PTXAS, Kind.FRONTEND)

    @property
    def names_a_limit(self) -> bool:
        """Return whether it is an error that says what the compiler or the GPU cannot do."""
        states_a_rule = _RULE.search(self.message) or _LIMIT.search(self.message)
        return self.is_deliberate or bool(self.is_an_error and states_a_rule and not _ABOUT_IR.search(self.message))

    def to_json(self) -> Json:
        data: Json = encode(self.stored)
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Failure:
        return convert({key: value for key, value in data.items() if value is not None}, StoredFailure).loaded

    @property
    def stored(self) -> StoredFailure:
        return convert(self, StoredFailure)


class StoredFailure(msgspec.Struct, kw_only=True):
    """The part of a Failure that holds on any toolchain, with the keys that it has in JSON."""

    kind: Kind
    signal: str | None = None
    stage: str
    pass_name: str | None = msgspec.field(default=None, name="pass")
    frame: str | None = None
    message: str = ""
    stack: tuple[Frame, ...] = ()
    generic: bool = False
    blames_kernel: bool = False
    particulars: Pairs = ()
    reason: str = ""
    further_lines: str = ""

    @property
    def loaded(self) -> Failure:
        return Failure(**msgspec.structs.asdict(self))


_ASSERTION_NOISE = [(re.compile(r"(?<=\.\w)(\w*):\d+"), r"\1")]
_DIAGNOSTIC_NOISE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"^\w+(?:Error|Exception): ", ""),  # a C++ exception has another type when Python never sees it
        (r"(?<!\S)\S+\.py:\d+(?::\d+)?(?: @\[[^\[\]]*\])?", ""),
        (r"(?<=[\w.])<[^<>]*>", ""),  # shapes and layouts
        (r"\[[^\[\]]*\]|\([\d, ]+\)", ""),
        (r"'(?:tensor|vector|!tt\.ptr|b?f\d\w*|[su]?i\d+)'", "type"),
        (r"%(?!llvm\.)[\w.#]+", "value"),
        (r"\b(?:0x[0-9a-f]+|t\d+|\d+)\b", "N"),
        (r"N(?:, N)+", "N"),
    ]
]

_RULE = re.compile(r"requires?\b|must\b|(?:not|only|no longer) (?:\w+ )?(?:support|allow)|unsupported|cannot", re.I)
_LIMIT = re.compile(r"insufficient|exceeds|too (?:many|much|large)", re.I)
_ABOUT_IR = re.compile(r"' op\b|failed to|operand|region|block\b|attribute|layout|encoding|partition|dominate", re.I)
_NOT_SUPPORTED = re.compile(r"unsupported|unimplemented|\bNYI\b|\b(?:not|only) (?:yet )?(?:support|implemented)", re.I)
_BROKEN_IR = re.compile(r"failed to (?:legalize|verify)|dominate")
_USERS_CHOICE = re.compile(r"\b(?:num_(?:warps|ctas|stages)|maxnreg|tl\.\w+)\b")
