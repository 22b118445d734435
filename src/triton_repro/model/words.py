"""What each kind of failure is called, in the terminal and in reports. model/kinds.py picks the function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.identity import is_damage

CONDITION_HOLDS = "The condition holds"

_CRASH_TITLES = {
    Kind.ASSERTION: "Assertion failure",
    Kind.LLVM_ERROR: "LLVM error",
    Kind.VERIFIER: "Invalid IR",
    Kind.EXCEPTION: "Exception",
    Kind.PTXAS: "ptxas refused Triton's PTX",
}
_SIGNALS = {"SIGSEGV": "Segmentation fault", "SIGABRT": "Abort", "SIGFPE": "Arithmetic fault", "SIGBUS": "Bus error"}
_LAUNCH_TITLES = {Kind.DEVICE: "Device fault", Kind.MISMATCH: "Wrong result", Kind.HANG: "Hang"}
_LAUNCH_SEARCH_WORDS = {Kind.MISMATCH: ("wrong", "result"), Kind.HANG: ("kernel", "hang")}


@dataclass(frozen=True)
class Verbs:
    """What a kernel does that lacks the problem, and what one does that has it."""

    good: str = "compiles"
    bad: str = "fails in the same way"
    negated: Verdict | None = None  # the verdict whose verb has a "not" in it


@dataclass(frozen=True)
class Words:
    """All that is said of one failure."""

    headline: str  # Segmentation fault (SIGSEGV) in pass tritongpu-pipeline (stage ttgir)
    in_one_line: str  # the headline, with the message
    common_headline: str  # true of every case with this problem, for a script that is written before it has run
    details: Sequence[str] = ()  # the lines under the headline
    verbs: Verbs = Verbs()
    success: str | None = None  # what it means to lack the problem, where that is more than a run that ends well
    blame: str | None = None  # whose fault it is, where that may not be the compiler's
    advice: str | None = None  # the next step, where that is not to file an issue
    search_words: Sequence[str] = ()  # for finding other reports, where the message is our own
    title: str = ""  # the headline, without the stage where a pass is named

    def on(self, name: str, *, has_problem: bool) -> str:
        """Say how one compiler fares: `3.6.0 fails`, or `3.5.1 compiles`."""
        if self.success is None:
            return f"{name} {'fails' if has_problem else self.verbs.good}"
        if has_problem:
            return f"with {name} {self.headline[0].lower()}{self.headline[1:]}"
        return f"with {name} {self.success}"


def describe_crash(failure: Failure, timeout: float | None) -> Words:
    if is_damage(failure):
        title = "Memory fault"
    elif failure.kind is Kind.SIGNAL:
        title = f"{_SIGNALS.get(failure.signal or '', 'Crash')} ({failure.signal})"
    else:
        title = _CRASH_TITLES[failure.kind]
    return _with_place(failure, title)


def describe_front_end_error(failure: Failure, timeout: float | None) -> Words:
    if failure.blames_kernel:
        blame = "Triton refused this on purpose: it looks like a mistake in the kernel, not a compiler bug."
    else:
        blame = "Check that line first: an error like this often comes from a mistake in the kernel."
    advice = "fix the failing line of your kernel. Report it only if that line is valid, or the message is unclear."
    return replace(_with_place(failure, "Error"), blame=blame, advice=advice)


def describe_hang(failure: Failure, timeout: float | None) -> Words:
    return replace(
        _with_place(failure, "Hang"),
        common_headline="Hang in the compiler",  # another kernel may be slowest in another pass
        details=[f"The compile was still going after {timeout:g} s of CPU time."] if timeout else [],
        search_words=("compile", "(hang OR slow)"),
    )


def describe_limit(failure: Failure, timeout: float | None) -> Words:
    resource = dict(failure.particulars).get("resource", "")
    printed = "threads" if resource == "registers" else resource  # Triton sees only that fewer threads are allowed
    return replace(
        _plain(failure, "The kernel does not fit the GPU"),
        verbs=Verbs("fits", "does not fit", negated=Verdict.SAME),
        success="it compiles and fits",
        search_words=(f'"out of resource: {printed}"',),
    )


def describe_condition(failure: Failure, timeout: float | None) -> Words:
    words = _plain(failure, CONDITION_HOLDS)
    values = dict(failure.particulars).get("values")
    return replace(
        words,
        in_one_line=f"{CONDITION_HOLDS}: {values or failure.message}",
        details=[*words.details, values] if values else words.details,
        verbs=Verbs("does not meet the condition", "meets the condition", negated=Verdict.OK),
        success="the condition does not hold",
    )


def describe_test(failure: Failure, timeout: float | None) -> Words:
    return replace(_plain(failure, "The test fails"), success="the test passes")


def describe_launch(failure: Failure, timeout: float | None) -> Words:
    return replace(
        _plain(failure, f"{_LAUNCH_TITLES[failure.kind]} at launch"),
        verbs=Verbs(good="launches correctly"),
        search_words=_LAUNCH_SEARCH_WORDS.get(failure.kind, ()),
    )


def _plain(failure: Failure, headline: str) -> Words:
    message = " ".join("; ".join(filter(None, [failure.short_reason, failure.whole_message])).split())
    return Words(
        headline,
        in_one_line=f"{headline}: {message}" if message else headline,
        common_headline=headline,
        details=failure.text.splitlines(),
        title=headline,
    )


def _with_place(failure: Failure, what: str) -> Words:
    """Word a failure as `what`, and the place in the compiler where it happened."""
    if failure.stage == "frontend":
        return _plain(failure, f"{what} in the front end")
    if not failure.pass_name:
        return _plain(failure, f"{what} in stage {failure.stage}")
    title = f"{what} in pass {failure.pass_name}"
    return replace(_plain(failure, f"{title} (stage {failure.stage})"), title=title)
