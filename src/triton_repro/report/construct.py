"""Names what a reduced case does, as people do in the title of an issue: "int8 dot", "atomic_cas in a loop"."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.manifest import ConditionRow

_READ = 20_000  # characters; a reduced case is far smaller
_MOST_OPERATIONS = 3  # a case with more has no one subject
_MOST_DTYPES = 2

_CALL = re.compile(r"\.([a-z]\w{0,40})\(")  # tl.permute(x), and x.permute() too
_IR_OPERATION = re.compile(r"\btt\.([a-z]\w{0,40})\b(?![<.]| = )")
_DTYPE = re.compile(r"\b(?:b?float\d{1,2}\w{0,12}|u?int\d{1,2})\b")
_IR_DTYPE = re.compile(r"[x<](b?f\d{1,2}(?:E\w{1,9})?|i\d{1,2})\b")
_LOOP = re.compile(r"(?m)^ {1,40}(?:for|while) |\bscf\.(?:for|while)\b")
_ENABLED_KEYWORD = re.compile(r"\b(warp_specialize|flatten|noinline)=True")

# Nearly every kernel has these, and a reduction writes them in place of what it removes.
_PLUMBING = re.compile(
    r"arange|full|zeros\w*|program_id|num_programs|constexpr|(?:static_)?range|\w*print|cast|pointer_type|load|store"
    r"|to|broadcast_to|jit"
    r"|func|return|addptr|splat|make_range|expand_dims|broadcast|get_program_id|call|ptr|float\w*|u?int\d+"
)
# These often only make a value or keep one alive, so they are named only if nothing else is there.
_SUPPORTING = ("sum", "max", "min", "allocate_shared_memory")
_USUAL_DTYPES = ("float32", "int32", "int1", "f32", "i32", "i1")
_TELLING_OPTIONS = ("num_ctas", "maxnreg")


@dataclass(frozen=True)
class Construct:
    operations: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    is_in_a_loop: bool = False
    settings: Sequence[str] = ()  # such as num_ctas=2

    def __str__(self) -> str:
        if not self.operations and not self.dtypes:
            return ""
        words = [" and ".join(self.dtypes), " + ".join(self.operations) or "kernel"]
        if self.is_in_a_loop:
            words.append("with a loop")
        if self.settings:
            words.append(f"({', '.join(self.settings)})")
        return " ".join(filter(None, words))


def construct_of(case: Case, conditions: Sequence[ConditionRow] = ()) -> Construct:
    """Return what stands out in a reduced case. It is empty if nothing does, or too much."""
    if isinstance(case, IrCase) and case.is_mlir:
        text = case.text[:_READ]
        return _construct(_IR_OPERATION.findall(text), _IR_DTYPE.findall(text), text, ())
    if not isinstance(case, KernelCase):
        return Construct()
    text = " ".join([case.source[:_READ], *(value for _, value in case.arguments)])
    idle = {row.name for row in conditions if row.matters is False}
    dtypes = [name for name in _DTYPE.findall(text) if name not in idle]
    options = [f"{name}={value}" for name, value in case.options if name in _TELLING_OPTIONS and name not in idle]
    keywords = _distinct(_ENABLED_KEYWORD.findall(text))
    return _construct(_CALL.findall(case.source[:_READ]), dtypes, text, [*keywords, *options])


def _construct(calls: Iterable[str], dtypes: Iterable[str], text: str, settings: Sequence[str]) -> Construct:
    operations = _distinct(name for name in calls if not _PLUMBING.fullmatch(name))
    operations = [name for name in operations if name not in _SUPPORTING] or operations
    unusual = _distinct(name for name in dtypes if name not in _USUAL_DTYPES)
    if len(operations) > _MOST_OPERATIONS:
        return Construct()
    return Construct(operations, unusual if len(unusual) <= _MOST_DTYPES else (), bool(_LOOP.search(text)), settings)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
