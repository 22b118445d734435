"""Reads what a compiler printed around its message. The reason is often there, and not in the message itself."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_READ = 1 << 17  # characters on each side of the message
_LINES_KEPT = 8
_LINE_LIMIT = 400
_FURTHER_ERRORS = 2

_DIAGNOSTIC = re.compile(r"(?:(?!\s).*?: )?(error|warning|note|remark): (.*)")
_CARET = re.compile(r" *[~^][ ~^]*")
# IR, stacks and summaries, which say nothing of why it failed.
_NO_REASON = re.compile(
    r'module\b|"builtin\.module"|#|\{-#|\}|//|define |Traceback |Stack dump|PLEASE submit|Please share|terminate called'
    r"|Failures have been detected|\S{1,300} \w{0,40}Warning: "
)
_SENTENCE = re.compile(r"""['"`]?[A-Za-z]\S* \S+ \S""")
_CURRENT_OPERATION = re.compile(r'see current operation: [^"]{0,200}"([\w.]+)"')


@dataclass
class _Message:
    severity: str | None  # None for a line that is no diagnostic
    lines: list[str] = field(default_factory=list)


def reason_in(before: str) -> str:
    """Return the last error in what was printed `before` a message, or else its last plain sentences."""
    messages = _messages(before[-_READ:].split("\n"))
    errors = [index for index, message in enumerate(messages) if message.severity == "error"]
    if errors:
        error, *notes = messages[errors[-1] :]
        return _joined([*_as_printed(error), *_operation_of(error, notes)])
    sentences = [message.lines[0] for message in messages if message.severity is None]
    return _joined(list(dict.fromkeys(sentences))[-_FURTHER_ERRORS:])


def further_lines(message: str, after: str) -> str:
    """Return the lines that go on with a message, and the other errors that follow it."""
    own = _Message("error", [message])
    later = _messages(after[:_READ].split("\n"), own)
    others = {each.lines[0]: each for each in later if each.severity == "error" and each.lines[0] != message}
    lines = [*own.lines[1:], *_operation_of(own, later)]
    for other in list(others.values())[:_FURTHER_ERRORS]:
        lines.append(_as_printed(other)[0])
    return _joined(lines)


def _messages(lines: Sequence[str], current: _Message | None = None) -> list[_Message]:
    """Split output into messages. The first lines may go on with `current`."""
    messages = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        diagnostic = _DIAGNOSTIC.match(line)
        if _NO_REASON.match(diagnostic[2] if diagnostic else line):
            current = None
        elif diagnostic:
            current = _Message(diagnostic[1], [diagnostic[2]])
            messages.append(current)
        elif _CARET.fullmatch(line) or _CARET.fullmatch(following):  # a quoted line of source ends a diagnostic
            current = None
        elif current and line.strip():
            current.lines.append(line)
        elif _SENTENCE.match(line):
            messages.append(_Message(None, [line]))
    return messages


def _as_printed(error: _Message) -> list[str]:
    first, *rest = error.lines
    return [f"error: {first}", *rest]


def _operation_of(error: _Message, notes: Sequence[_Message]) -> list[str]:
    """Return a line that names the operation which an error is about, if only the note after it does."""
    found = _CURRENT_OPERATION.match(notes[0].lines[0]) if notes else None
    if found and found[1] not in error.lines[0]:
        return [f"note: see current operation: {found[1]}"]
    return []


def _joined(lines: Iterable[str]) -> str:
    return "\n".join([line.rstrip()[:_LINE_LIMIT] for line in lines][:_LINES_KEPT])
