"""The title of an issue, and the search for other reports of its bug."""

import re
from dataclasses import replace
from urllib.parse import quote_plus

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import words_for

_TITLE_LIMIT = 160  # GitHub takes 256
_GIST_LIMIT = 2000
_SEARCH_WORDS = 5  # an issue must hold them all
_COMMON_WORDS = "and are auto can failed for from has not std the type value with".split()  # noqa: SIM905
_COMMON_METHODS = ("matchAndRewrite", "runOnOperation", "operator", "rewrite")  # the class says more
_ISSUES = "https://github.com/triton-lang/triton/issues?q="


def title(failure: Failure, target: str) -> str:
    """Return a title that holds what the next person with this crash will search for."""
    message = _gist(failure.message)
    parts = [words_for(failure).title]
    message_says_little = failure.generic or failure.kind is Kind.ASSERTION or not message
    if failure.frame and message_says_little:
        parts.append(_short_function(failure.frame))
    if message:
        parts.append(message)
    text = " ".join(f"[{target}] {': '.join(parts)}".split())
    if len(text) <= _TITLE_LIMIT:
        return text
    return text[: _TITLE_LIMIT - 3].rsplit(" ", 1)[0] + "..."


def search_link(failure: Failure) -> str:
    """Return a link that searches Triton's issues for a few words that other reports of the bug would share."""
    words = list(words_for(failure).search_words) or _words_of_message(failure) or [_name_of_place(failure)]
    distinct = list(dict.fromkeys(words))
    return _ISSUES + quote_plus(" ".join(["is:issue", *distinct[:_SEARCH_WORDS]]), errors="replace")


def _words_of_message(failure: Failure) -> list[str]:
    if failure.generic:
        return []
    # As an exception's, the message loses its numbers, shapes and places.
    text = replace(failure, kind=Kind.EXCEPTION, message=_gist(failure.message)).signature
    words = [word for word in re.findall(r"[A-Za-z_][\w.]{0,200}\w\w", text) if word.lower() not in _COMMON_WORDS]
    if words and (file := re.match(r"\w+\.(?:cpp|h)(?=:)", failure.message)):
        return [file[0], *words]
    return words


def _name_of_place(failure: Failure) -> str:
    names = [name for name in (failure.frame or "").split("::") if name and name not in _COMMON_METHODS]
    if names:
        return names[-1]
    return failure.pass_name or words_for(failure).headline


def _gist(message: str) -> str:
    """Return the compiler's message without its place. Of an assertion, keep its explanation or else its condition."""
    text = re.sub(r"^\S+:\d+: |^LLVM ERROR: ", "", message[:_GIST_LIMIT])
    if asserted := re.fullmatch(r"Assertion `(.*)' failed\.?", text, re.DOTALL):
        explained = re.search(r'&& "([^"]+)"\)?$', asserted[1])
        return explained[1] if explained else asserted[1]
    return text


def _short_function(frame: str) -> str:
    return "::".join(frame.split("::")[-2:]).removeprefix("triton::")
