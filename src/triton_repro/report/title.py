"""The title of an issue, and the search for other reports of its bug."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote_plus

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import words_for
from triton_repro.report.construct import Construct

_TITLE_LIMIT = 240  # GitHub takes 256
_SHORT_LIMIT = 118  # one line of a terminal
_GIST_LIMIT = 2000
_SEARCH_WORDS = 4  # an issue must hold them all
_SILENT_KINDS = (Kind.HANG, Kind.MISMATCH)  # Triton prints nothing for these
_ISSUES = "https://github.com/triton-lang/triton/issues?q="

_WORD = re.compile(r"(?<![\w#!])[A-Za-z_](?:[\w.]{0,200}\w)?(?!\w|'[a-z])")
_COMMON_WORD = re.compile(
    r"\w{1,2}|and|are|args|auto|but|can|error|failed|false|for|from|get|got|has|have|how|llvm|mlir|must|not|std|that|the"
    r"|tensor|this|triton|type|value|was|with|(?:sm_|gfx|b?f|[su]?i)\d\w*",  # GPUs and dtypes differ between reports
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"[a-z][A-Z]|[._]|[A-Z]{2}")
_COMMON_METHOD = re.compile(r"matchAndRewrite|runOnOperation|operator|rewrite|[a-z]{0,6}")  # the class says more
_LAYOUT = re.compile(r", #[\w.]+<.*|(?<=:) #[\w.]+<.*", re.DOTALL)


@dataclass(frozen=True)
class Title:
    """It is plain text, as GitHub's field for a title is."""

    lead: str  # our own words: the target, the construct, the kind of failure and its place
    quote: str = ""  # the compiler's words

    def __str__(self) -> str:
        return f"{self.lead}: {self.quote}" if self.quote else self.lead


def title(failure: Failure, target: str, construct: Construct) -> Title:
    """Return a title that holds what the next person with this crash will search for."""
    quote = " ".join(_quote(failure).split())
    parts = [str(construct), words_for(failure).title]
    message_says_little = failure.generic or failure.kind is Kind.ASSERTION or not quote
    if failure.frame and message_says_little and not failure.reason:
        parts.append(_short_function(failure.frame))
    lead = _cut(" ".join(f"[{target}] {': '.join(filter(None, parts))}".split()), _TITLE_LIMIT * 2 // 3)
    return Title(lead, _cut(quote, _TITLE_LIMIT - len(lead)))


def in_short(failure: Failure) -> str:
    """Return what failed, and as much of the compiler's words as fits on one line."""
    quote = " ".join(_quote(failure).split()) or _short_function(failure.frame or "")
    return _cut(str(Title(words_for(failure).title, quote)), _SHORT_LIMIT)


def search_link(failure: Failure, construct: Construct, kernel: str | None = None) -> str:
    """Return a link that searches Triton's issues for a few words that other reports of the bug would share.

    Those are words that Triton prints, since most reports have no stack. The name of the `kernel` is never one.
    """
    words = list(words_for(failure).search_words) or _printed_words(failure, kernel)
    if not words:
        words = [_any_of([*_function_of(failure), *_class_of_pass(failure)]) or words_for(failure).title]
    elif failure.kind in _SILENT_KINDS or (failure.generic and not failure.reason):  # many bugs have these words
        words.append(_any_of([*construct.operations[:1], *_class_of_pass(failure)]))
    return _ISSUES + quote_plus(" ".join(["is:issue", *filter(None, words)]), errors="replace")


def _quote(failure: Failure) -> str:
    """Return the compiler's own words. The check that an error has tripped says less than that error."""
    message = _gist(failure.whole_message)
    reason = _gist(failure.short_reason)
    if reason and (message in reason or (failure.kind is Kind.ASSERTION and failure.generic)):
        return reason
    return ": ".join(filter(None, [message.rstrip(".") if reason else message, reason]))


def _printed_words(failure: Failure, kernel: str | None) -> list[str]:
    """Return the rarest words of the message and its reason, in the order in which they are printed."""
    # As an exception's, the text loses its numbers, shapes and places.
    text = replace(failure, kind=Kind.EXCEPTION, message=_quote(failure)).signature
    distinct = {word.lower(): word for word in _WORD.findall(text)}
    words = [word for word in distinct.values() if word != kernel and not _COMMON_WORD.fullmatch(word)]
    rarest = sorted(words, key=lambda word: (not _IDENTIFIER.search(word), -len(word)))
    chosen = [word for word in words if word in rarest[:_SEARCH_WORDS]]
    file = re.match(r"\w+\.(?:cpp|h)(?=:)", failure.message)
    if file and len(chosen) < _SEARCH_WORDS and not failure.reason:  # a file may be renamed, so it comes last
        chosen.insert(0, file[0])
    return chosen


def _function_of(failure: Failure) -> list[str]:
    """Return the innermost name in the failing function that tells it from others, if there is one."""
    return [name for name in (failure.frame or "").split("::") if not _COMMON_METHOD.fullmatch(name)][-1:]


def _class_of_pass(failure: Failure) -> list[str]:
    """Return the name that Triton prints for the failing pass. That is its class, but a search ignores case."""
    name = failure.pass_name or ""
    return [name.replace("-", "")] if "-" in name else []


def _any_of(words: Sequence[str]) -> str:
    return f"({' OR '.join(words)})" if len(words) > 1 else "".join(words)


def _gist(message: str) -> str:
    """Return a message without its place and its layouts. Of an assertion, keep its explanation or its condition."""
    text = re.sub(r"^\S+:\d+: |^LLVM ERROR: ", "", message[:_GIST_LIMIT])
    if asserted := re.fullmatch(r"Assertion `(.*)' failed\.?", text, re.DOTALL):
        condition = asserted[1].replace('" "', "")  # C++ joins adjacent strings
        explained = re.search(r'&& "([^"]+)"\)?$', condition)
        return explained[1] if explained else asserted[1]
    return _LAYOUT.sub("...", text)


def _short_function(frame: str) -> str:
    return "::".join(frame.split("::")[-2:]).removeprefix("triton::")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3].rsplit(" ", 1)[0] + "..."
