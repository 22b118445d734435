"""What went wrong in a compile, where, and whether two failures are the same bug."""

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

    @classmethod
    def _missing_(cls, value: object) -> Kind | None:
        """A Goal may bring a kind of its own: `Kind("spills")`."""
        if not isinstance(value, str):
            return None
        kind = str.__new__(cls, value)
        kind._name_, kind._value_ = value.upper(), value
        return kind


class Verdict(str, enum.Enum):
    """The answer to: does this Case, on this Toolchain, fail with this Failure?"""

    SAME = "same"
    OK = "ok"
    OTHER = "other"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Frame:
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
        """As an IrCase names it."""
        return f"{self.binding}#{self.occurrence + 1}".removesuffix("#1")


@dataclass(frozen=True)
class Lap:
    """A part of a compile: one run of a pass or, with no binding, what a stage does outside its passes."""

    stage: str
    binding: str | None = None
    occurrence: int = 0
    began: float = 0.0  # in CPU seconds
    share: float = 0.0  # of the compile's time


@dataclass(frozen=True)
class Failure:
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

    particulars: Pairs = ()  # what its goal needs to know; this is stored
    slowest: Lap | None = field(default=None, compare=False, repr=False)  # of a hang; this is not

    @property
    def signature(self) -> str:
        """The message without what changes from kernel to kernel and from release to release."""
        text = self.message[:MESSAGE_LIMIT]  # a bundle's may be longer, and each level of brackets takes a pass
        for pattern, replacement in _ASSERTION_NOISE if self.kind is Kind.ASSERTION else _DIAGNOSTIC_NOISE:
            count = 1
            while count:  # nested brackets go from the inside out
                text, count = pattern.subn(replacement, text)
        return " ".join(text.split())

    @property
    def family(self) -> tuple[Kind, str, str]:
        """Coarse, so that the same bug by another path is not passed off as a new one."""
        return self.kind, self.stage, self.signature

    @property
    def is_deliberate(self) -> bool:
        """Whether a check turned the kernel down. Broken IR, or a limit met while lowering, is the compiler's own."""
        if self.kind is not Kind.VERIFIER or not _RULE.search(self.message):
            return self.blames_kernel
        is_early = self.stage in ("ttir", "glir", "ttgir") and not _ABOUT_IR.search(self.message)
        return self.stage == "frontend" or is_early or bool(_USERS_CHOICE.search(self.message))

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
_ABOUT_IR = re.compile(r"' op\b|failed to|operand|region|block\b|attribute|layout|encoding|partition|dominate", re.I)
_USERS_CHOICE = re.compile(r"\b(?:num_(?:warps|ctas|stages)|maxnreg|tl\.\w+)\b")
_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng", "nvgpu": "nvg", "amdgpu": "amdg"}
_DIALECT = re.compile(rf"\b(?:{'|'.join(_OLD_DIALECTS)})(?=\.\w)")
_OPERATION = re.compile(r"(?<![\w.%])[a-z_]\w*(?:\.\w+)+(?![\w.:(])|\b[A-Z]\w*Op\b")

# Wrappers around the faulting code are inlined on some paths and called on others.
_DEPTH_SLACK = 3


def is_same_by_address(wanted: Failure, seen: Failure) -> bool:
    """Compares two failures of one toolchain, by address: `seen` needs no symbols."""
    if (wanted.kind, wanted.stage, wanted.signal) != (seen.kind, seen.stage, seen.signal):
        return False
    if (wanted.step and wanted.step.binding) != (seen.step and seen.step.binding):
        return False
    if wanted.kind is Kind.ASSERTION and wanted.message != seen.message:
        return False
    if wanted.signature != seen.signature:
        return False
    if not wanted.addresses:
        return seen.frame is None or wanted.frame == seen.frame
    anchor = wanted.addresses[wanted.own_depth]
    return not wanted.generic or anchor in seen.addresses[: wanted.own_depth + 1 + _DEPTH_SLACK]


def compare_by_name(wanted: Failure, seen: Failure) -> Verdict:
    """Compares failures of any two toolchains, by name: both need their symbols.

    Line numbers, pass names and callers move between releases, so this is looser than `is_same_by_address`,
    and answers UNKNOWN where the evidence is mixed.
    """
    same_place = (wanted.stage, wanted.pass_name) == (seen.stage, seen.pass_name)
    names = sorted((_short_name(each.frame or "") for each in (wanted, seen)), key=len)
    # Some builds name an inlined method without its class.
    same_frame = bool(names[0]) and names[0] in (names[1], same_place and names[1].rpartition("::")[2])
    if wanted.kind != seen.kind:
        # A build without assertions may run on into a segfault.
        crashes = {wanted.kind, seen.kind} == {Kind.SIGNAL, Kind.ASSERTION}
        return Verdict.UNKNOWN if crashes and same_frame else Verdict.OTHER
    texts = {_DIALECT.sub(lambda found: _OLD_DIALECTS[found[0]], each.signature) for each in (wanted, seen)}
    if len(texts) > 1:
        if wanted.kind is Kind.ASSERTION and not wanted.generic and _condition(wanted) == _condition(seen):
            return Verdict.SAME if same_frame else Verdict.UNKNOWN
        # The same words about another operation, which may be the old one under a new name.
        may_be_renamed = same_place and wanted.stage != "frontend" and len({_OPERATION.sub("", t) for t in texts}) == 1
        return Verdict.UNKNOWN if may_be_renamed else Verdict.OTHER
    if not wanted.generic:
        return Verdict.SAME if wanted.stage == seen.stage or same_frame else Verdict.UNKNOWN
    if same_frame:
        return Verdict.SAME
    if wanted.frame is None or seen.frame is None:
        return Verdict.SAME if same_place and wanted.signal == seen.signal else Verdict.UNKNOWN
    return Verdict.UNKNOWN if same_place else Verdict.OTHER


def _condition(assertion: Failure) -> str:
    """The asserted text, without the file that holds it."""
    return assertion.signature.partition(": ")[2]


def _short_name(function: str) -> str:
    """Functions move between namespaces; a method keeps its class, since `runOnOperation` says nothing."""
    *scopes, name = function.split("::")
    return f"{scopes[-1]}::{name}" if scopes and scopes[-1][:1].isupper() else name
