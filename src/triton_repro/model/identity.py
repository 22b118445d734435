"""The rules for whether two failures are the same bug. model/kinds.py says which rule each kind uses."""

import re

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.launch import STAGE

CRASH_KINDS = (Kind.SIGNAL, Kind.ASSERTION, Kind.LLVM_ERROR, Kind.VERIFIER, Kind.EXCEPTION, Kind.PTXAS)

PASS_FAILED = "PassManager::run failed"  # all that Triton says of an error in a pass, and of a signal there
FAILED_ALLOCATION = r"std::bad_(?:alloc|array_new_length)|LLVM ERROR: out of memory"
DAMAGED_MEMORY = re.compile(
    r"\b(?:malloc|calloc|realloc|free|munmap_chunk|malloc_consolidate|mremap_chunk)\(\): [a-z].*"
    r"|double free or corruption.*|corrupted (?:size vs\.|double-linked).*|Fatal glibc error: malloc.*"
    rf"|\*\*\* (?:stack smashing|buffer overflow) detected|SmallVector unable to grow|{FAILED_ALLOCATION}"
    r"|std::vector larger than max_size|\b(?:vector|basic_string)::(?:_M_create|_M_default_append|reserve)"
)

_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng", "nvgpu": "nvg", "amdgpu": "amdg"}
_DIALECT = re.compile(rf"\b(?:{'|'.join(_OLD_DIALECTS)})(?=\.\w)")
_OPERATION = re.compile(r"(?<![\w.%])[a-z_]\w*(?:\.\w+)+(?![\w.:(])|\b[A-Z]\w*Op\b")
_BLAMED_OPERATION = re.compile(r"error: '([\w.]+)' op ")

# Wrappers around the faulting code are inlined on some paths and called on others.
_DEPTH_SLACK = 3


def is_same_by_address(wanted: Failure, seen: Failure) -> bool:
    """Compare two failures of one toolchain, by address: `seen` needs no symbols."""
    if (wanted.kind, wanted.stage, wanted.signal) != (seen.kind, seen.stage, seen.signal):
        return False
    if _binding(wanted) != _binding(seen):
        return False
    if wanted.kind is Kind.ASSERTION and wanted.message != seen.message:
        return False
    if wanted.signature != seen.signature or _blame_other_operations(wanted, seen):
        return False
    if not wanted.addresses:
        return seen.frame is None or wanted.frame == seen.frame
    anchor = wanted.addresses[wanted.own_depth]
    return not wanted.generic or anchor in seen.addresses[: wanted.own_depth + 1 + _DEPTH_SLACK]


def _blame_other_operations(wanted: Failure, seen: Failure) -> bool:
    """Return whether the errors before one message name different operations. Those are different bugs."""
    one, other = (_BLAMED_OPERATION.match(each.reason) for each in (wanted, seen))
    return bool(one and other and one[1] != other[1])


def compare_by_name(wanted: Failure, seen: Failure) -> Verdict:
    """Compare failures of any two toolchains, by name: both need their symbols.

    Line numbers, pass names and callers move between releases, so this is looser than `is_same_by_address`,
    and answers UNKNOWN where the evidence is mixed.
    """
    same_frame = _have_one_frame(wanted, seen)
    if wanted.kind != seen.kind:
        # A build without assertions may run on into a segfault.
        are_both_crashes = {wanted.kind, seen.kind} == {Kind.SIGNAL, Kind.ASSERTION}
        return Verdict.UNKNOWN if are_both_crashes and same_frame else Verdict.OTHER
    if _wording(wanted) != _wording(seen):
        return _compare_reworded(wanted, seen)
    if same_frame:
        return Verdict.SAME
    if wanted.generic:
        return _compare_by_place(wanted, seen)
    return Verdict.SAME if wanted.stage == seen.stage else Verdict.UNKNOWN


def _compare_reworded(wanted: Failure, seen: Failure) -> Verdict:
    """Compare two failures of one kind whose messages differ."""
    if wanted.kind is Kind.ASSERTION and not wanted.generic and _condition(wanted) == _condition(seen):
        return Verdict.SAME if _have_one_frame(wanted, seen) else Verdict.UNKNOWN
    if wanted.stage == "frontend" or not _have_one_place(wanted, seen):
        return Verdict.OTHER
    # The same words may be about another operation, which may be the old one under a new name.
    may_be_renamed = _OPERATION.sub("", _wording(wanted)) == _OPERATION.sub("", _wording(seen))
    return Verdict.UNKNOWN if may_be_renamed else Verdict.OTHER


def _compare_by_place(wanted: Failure, seen: Failure) -> Verdict:
    """Compare two failures with one generic message, whose frames differ or are not known."""
    same_place = _have_one_place(wanted, seen)
    if wanted.frame is None or seen.frame is None:
        return Verdict.SAME if same_place and wanted.signal == seen.signal else Verdict.UNKNOWN
    return Verdict.UNKNOWN if same_place else Verdict.OTHER


def _have_one_place(wanted: Failure, seen: Failure) -> bool:
    return (wanted.stage, wanted.pass_name) == (seen.stage, seen.pass_name)


def _have_one_frame(wanted: Failure, seen: Failure) -> bool:
    """Return whether both are known to fail in the same function."""
    shorter, longer = sorted((_short_name(each.frame or "") for each in (wanted, seen)), key=len)
    if not shorter:
        return False
    # Some builds name an inlined method without its class.
    lacks_its_class = shorter == longer.rpartition("::")[2] and _have_one_place(wanted, seen)
    return shorter == longer or lacks_its_class


def _wording(failure: Failure) -> str:
    """Return the signature, with the present names of the dialects."""
    return _DIALECT.sub(lambda found: _OLD_DIALECTS[found[0]], failure.signature)


def _condition(assertion: Failure) -> str:
    """Return the asserted text, without the file that holds it."""
    return assertion.signature.partition(": ")[2]


def _short_name(function: str) -> str:
    """Drop the namespaces, since functions move between them.

    A method keeps its class, since `runOnOperation` alone says nothing.
    """
    *scopes, name = function.split("::")
    return f"{scopes[-1]}::{name}" if scopes and scopes[-1][:1].isupper() else name


def is_damage(failure: Failure) -> bool:
    """Return whether an allocator or a container reported damaged memory."""
    return failure.kind in CRASH_KINDS and bool(DAMAGED_MEMORY.search(failure.message))


def is_memory_fault(failure: Failure) -> bool:
    """Return whether a pass touched memory that is not its own. How that shows differs from run to run."""
    return is_damage(failure) or (failure.kind is Kind.SIGNAL and failure.signal in ("SIGSEGV", "SIGBUS"))


def is_same_memory_fault(wanted: Failure, seen: Failure) -> bool:
    """Compare two failures of one toolchain. An allocator's stack says nothing, so there the pass decides."""
    if _may_show_in_two_ways(wanted, seen):
        return _binding(wanted) == _binding(seen)
    return is_same_by_address(wanted, seen)


def compare_memory_faults(wanted: Failure, seen: Failure) -> Verdict:
    """Compare failures of any two toolchains, as `is_same_memory_fault` does those of one."""
    if _may_show_in_two_ways(wanted, seen):
        return Verdict.SAME if seen.pass_name == wanted.pass_name else Verdict.UNKNOWN
    return compare_by_name(wanted, seen)


def _may_show_in_two_ways(wanted: Failure, seen: Failure) -> bool:
    return is_memory_fault(seen) and seen.stage == wanted.stage and (is_damage(seen) or is_damage(wanted))


def _binding(failure: Failure) -> str | None:
    return failure.step.binding if failure.step else None


def compare_hangs(wanted: Failure, seen: Failure) -> Verdict:
    """Take any two slow compiles as one. Which stage they have reached depends on the wait and on the machine."""
    return _verdict(is_same=seen.kind is Kind.HANG and seen.stage != STAGE)


def compare_limits(wanted: Failure, seen: Failure) -> Verdict:
    """Take two kernels that do not fit as one if they lack the same resource."""
    return _verdict(is_same=seen.kind is Kind.RESOURCES and seen.particulars[:1] == wanted.particulars[:1])


def compare_conditions(wanted: Failure, seen: Failure) -> Verdict:
    """Compare the expressions, which are the messages."""
    return _verdict(is_same=seen.kind is Kind.CONDITION and seen.message == wanted.message)


def compare_tests(wanted: Failure, seen: Failure) -> Verdict:
    """Take every failure of the user's test as the same, as `git bisect run` does."""
    return _verdict(is_same=seen.kind is Kind.TEST)


def _verdict(*, is_same: bool) -> Verdict:
    return Verdict.SAME if is_same else Verdict.OTHER
