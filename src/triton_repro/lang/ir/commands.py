"""Command lines, as a lit test or a report has them. They are only ever read, and never given to a shell."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from triton_repro.model.variation import Pairs

COMMAND_LIMIT = 64 << 10  # characters

# A joint between commands, an arrow that redirects, or a word.
_TOKEN = re.compile(
    r"""(?P<joint>\|\||&&|;|\|&?)|(?P<arrow>[\d&]?(?:>>?|<)&?)|(?:[^\s|&;<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
)


@dataclass
class Call:
    """One program of a pipe."""

    words: list[str] = field(default_factory=list)  # without `not`, `env` and what they take
    environment: Pairs = ()
    must_fail: bool = False  # lit's `not`
    stdin: str | None = None
    stdout: str | None = None

    @property
    def program(self) -> str:
        return PurePosixPath(self.words[0]).name

    @property
    def is_opt(self) -> bool:
        """Say whether the program is `triton-opt` or another tool like `mlir-opt`."""
        return bool(re.fullmatch(r"%?[\w-]+[-_]opt(?:-\d+|\.exe)?", self.program)) and "llvm" not in self.program

    def has_flag(self, name: str) -> bool:
        return any(re.fullmatch(rf"--?{name}(?:=(?!false|0).*)?", word) for word in self.words)


def parse_command(text: str) -> list[list[Call]]:
    """Split a command line into pipes of calls: `a | b && c` → [a, b], [c]."""
    pipes = [[Call()]]
    arrow = ""
    for token in _TOKEN.finditer(text[:COMMAND_LIMIT]):
        call = pipes[-1][-1]
        if token["arrow"]:
            arrow = token["arrow"]
        elif token["joint"] in ("|", "|&"):
            pipes[-1].append(Call())
        elif token["joint"]:
            pipes.append([Call()])
        else:
            word = "".join(shlex.split(token[0]))
            if arrow:
                _redirect(call, arrow, word)
            else:
                _add_word(call, word)
            arrow = ""
    without_empty_calls = ([call for call in pipe if call.words] for pipe in pipes)
    return [pipe for pipe in without_empty_calls if pipe]


def _redirect(call: Call, arrow: str, file: str) -> None:
    if arrow == "<":
        call.stdin = file
    elif arrow in (">", "1>", "&>"):
        call.stdout = file


def _add_word(call: Call, word: str) -> None:
    name, equals, value = word.partition("=")
    if call.words:
        call.words.append(word)
    elif equals and name.isidentifier():
        call.environment += ((name, value),)
    elif word in ("not", "!", "--crash"):
        call.must_fail = True
    elif word != "env":
        call.words.append(word)
