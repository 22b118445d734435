"""A lit test as lit would run it: each RUN line's calls of triton-opt, and the text that each of them reads."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from triton_repro.lang.ir.commands import COMMAND_LIMIT, Call, parse_command
from triton_repro.lang.ir.lit import passes_in_flags
from triton_repro.model.errors import ReproError
from triton_repro.model.variation import Pairs
from triton_repro.worker.shared.variables import Role, role_of

RUN_LIMIT = 1000  # RUN lines in one file
LINE_LIMIT = 2_000_000  # lines that `cat` may put together

_DIRECTIVE = re.compile(r"[ \t]*(?://|;|#)+[ \t]*(RUN|DEFINE|REDEFINE):(.*)")
_PART = re.compile(r"(?://|.)--- +(\S+)")  # of split-file
_PATTERN = re.compile(r"\{\{.{0,400}?\}\}+")  # in the text of an `expected-error-re`
_EXPECTED = re.compile(r"expected-error(-re)? *(?:@[^\s{]{1,20} *)?\{\{(.{0,4000})\}\}")
_ONLY_CHECKS = re.compile(r"%?FileCheck(?:-\d+)?|grep|count|diff|cmp|rm|mkdir|true")

Lines = Sequence[tuple[int, str]]  # with their numbers in the file


@dataclass(frozen=True)
class ExpectedError:
    """An `expected-error` comment."""

    text: str
    has_patterns: bool  # `{{regular expressions}}`

    def matches(self, message: str) -> bool:
        """Say whether `message` has the text. A pattern could run for ever, so it is taken to match anything."""
        pieces = _PATTERN.split(self.text) if self.has_patterns else [self.text]
        at = 0
        for piece in pieces:
            at = message.find(piece.strip(), at)
            if at < 0:
                return False
        return True


@dataclass(frozen=True)
class Chunk:
    """The text that triton-opt compiles in one go: the whole input, or what lies between two `// -----` lines."""

    text: str
    numbers: Sequence[int]  # of its lines in the file

    @classmethod
    def of(cls, lines: Lines) -> Chunk:
        return cls("".join(f"{line}\n" for _, line in lines), [number for number, _ in lines])

    @property
    def expected_errors(self) -> list[ExpectedError]:
        return [ExpectedError(text, has_patterns=bool(suffix)) for suffix, text in _EXPECTED.findall(self.text)]

    def expects(self, message: str) -> bool:
        return any(error.matches(message) for error in self.expected_errors)


@dataclass(frozen=True)
class Run:
    """One pipe of a RUN line, as far as it is triton-opt's."""

    line: int
    lines: Lines = field(default=(), repr=False)  # what it reads; none if no triton-opt does
    pipeline: tuple[str, ...] = ()
    environment: Pairs = ()
    splits: bool = False
    verifies: bool = False  # the diagnostics that the text expects
    must_fail: bool = False
    allows_unregistered: bool = False
    programs: tuple[str, ...] = ()  # that follow, which only lit can run

    def chunks(self) -> list[Chunk]:
        pieces: list[list[tuple[int, str]]] = [[]]
        for number, line in self.lines:
            if self.splits and line.strip() == "// -----":
                pieces.append([])
            else:
                pieces[-1].append((number, line))
        return [Chunk.of(piece) for piece in pieces if piece]


def read_runs(text: str) -> list[Run]:
    """Return a Run for each pipe of each RUN line, except those that only move or check text."""
    lines = list(enumerate(text.split("\n"), 1))
    files = {"%s": Run(0, lines)}  # each as the text and passes that make it
    runs = []
    for number, command in _commands(lines):
        for pipe in parse_command(command):
            if run := _follow(number, pipe, files):
                runs.append(run)
    return runs


def _directives(lines: Lines) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the keyword and the text of each RUN or DEFINE. A backslash at its end joins it to the next."""
    start = 0
    text = ""
    for number, line in lines:
        if not (found := _DIRECTIVE.match(line)):
            continue
        if not text:
            start = number
        text = f"{text} {found[2].strip()}"
        if text.endswith("\\") and len(text) <= COMMAND_LIMIT:
            text = text[:-1]
        else:
            yield start, found[1], text
            text = ""


def _commands(lines: Lines) -> Iterator[tuple[int, str]]:
    """Yield the line and the command of each RUN, with the names that were defined before it filled in."""
    defined: dict[str, str] = {}
    count = 0
    for number, keyword, text in _directives(lines):
        if keyword == "RUN":
            command = _substituted(text, defined)
            count += 1
            if len(command) > COMMAND_LIMIT or count > RUN_LIMIT:
                raise ReproError(
                    f"Line {number}: a lit test may have {RUN_LIMIT:,} RUN lines of {COMMAND_LIMIT >> 10} KiB each, "
                    "and this is past that limit. Split the test."
                )
            yield number, command
        elif len(defined) >= RUN_LIMIT:
            raise ReproError(f"Line {number}: a lit test may DEFINE {RUN_LIMIT:,} names, and no more. Split the test.")
        else:
            name, _, value = text.partition("=")
            defined[name.strip()] = value.strip()


def _substituted(command: str, defined: dict[str, str]) -> str:
    """Fill in the defined names, the latest first. The cuts keep names that hold names from growing without end."""
    for name, value in reversed(defined.items()):
        command = command[: COMMAND_LIMIT + 1].replace(name, value, 100)
    return command


def _follow(number: int, pipe: Sequence[Call], files: dict[str, Run]) -> Run | None:
    """Follow the text through a pipe, and note what it writes in `files`. Return None if it only moves or checks."""
    run: Run | None = None
    has_opt = False
    for at, call in enumerate(pipe):
        if _ONLY_CHECKS.fullmatch(call.program):
            continue
        inputs = _inputs_of(call, files)
        if call.program == "split-file" and inputs:
            files.update(_parts(inputs[0].lines, call.words[-1]))
            continue
        sources = inputs or ([run] if run else [])
        if sources and _is_opt(pipe, at):
            run = _through(replace(sources[0], line=number), call)
            has_opt = True
        elif sources and call.program == "cat" and _count_lines(inputs) <= LINE_LIMIT:
            run = _joined(sources)
        else:
            return replace(run if run and has_opt else Run(number), programs=_programs_from(pipe, at))
        if output := _output_of(call):
            files[output] = run
    return run if has_opt else None


def _is_opt(pipe: Sequence[Call], at: int) -> bool:
    """Say whether a call is triton-opt's. A plain `opt` later in a pipe is LLVM's."""
    return pipe[at].is_opt or (pipe[at].program == "opt" and at == 0)


def _output_of(call: Call) -> str | None:
    named = (value for flag, value in itertools.pairwise(call.words) if flag == "-o")
    return call.stdout or next(named, None)


def _inputs_of(call: Call, files: dict[str, Run]) -> list[Run]:
    output = _output_of(call)
    return [files[word] for word in (*call.words[1:], call.stdin) if word in files and word != output]


def _count_lines(files: Sequence[Run]) -> int:
    return sum(len(file.lines) for file in files)


def _joined(files: Sequence[Run]) -> Run:
    return replace(files[0], lines=[line for file in files for line in file.lines])


def _programs_from(pipe: Sequence[Call], at: int) -> tuple[str, ...]:
    """Name the rest of a pipe, from a call that we cannot follow."""
    programs = [call.program for call in pipe[at:] if not _ONLY_CHECKS.fullmatch(call.program)]
    if _is_opt(pipe, at):
        programs[0] += " on another file"
    return tuple(programs)


def _through(run: Run, call: Call) -> Run:
    """Return the run with one more call of triton-opt at its end."""
    return replace(
        run,
        pipeline=(*run.pipeline, *passes_in_flags(call.words[1:])),
        environment=(*run.environment, *(pair for pair in call.environment if role_of(pair[0]) is Role.SWITCH)),
        splits=run.splits or call.has_flag("split-input-file"),
        verifies=run.verifies or call.has_flag("verify-diagnostics"),
        must_fail=run.must_fail or call.must_fail,
        allows_unregistered=run.allows_unregistered or call.has_flag("allow-unregistered-dialect"),
    )


def _parts(lines: Lines, folder: str) -> dict[str, Run]:
    """Return the files that `split-file` would write into `folder`."""
    parts: dict[str, list[tuple[int, str]]] = {}
    current: list[tuple[int, str]] = []
    for number, line in lines:
        if found := _PART.match(line):
            current = []
            parts[f"{folder}/{found[1]}"] = current
        else:
            current.append((number, line))
    return {name: Run(0, part) for name, part in parts.items()}
