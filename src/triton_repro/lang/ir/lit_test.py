"""A lit test as lit would run it: each RUN line's calls of triton-opt, and the text that each of them reads."""

from __future__ import annotations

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
_EXPECTED = re.compile(r"expected-error(-re)? *(?:@[^\s{]{1,20} *)?\{\{(.{0,4000})\}\}")
_ONLY_CHECKS = re.compile(r"%?FileCheck(?:-\d+)?|grep|count|diff|cmp|rm|mkdir|true")

Lines = Sequence[tuple[int, str]]  # with their numbers in the file


@dataclass(frozen=True)
class Chunk:
    text: str
    numbers: Sequence[int]

    @property
    def expected_errors(self) -> list[tuple[bool, str]]:
        """The text of each, and whether it has `{{regular expressions}}`."""
        return [(bool(is_pattern), text) for is_pattern, text in _EXPECTED.findall(self.text)]

    def expects(self, message: str) -> bool:
        """A stranger's pattern could run for ever, so it stands for any text, and only the words around it count."""
        for is_pattern, text in self.expected_errors:
            at = 0
            for piece in re.split(r"\{\{.{0,400}?\}\}+", text) if is_pattern else [text]:
                at = at if at < 0 else message.find(piece.strip(), at)
            if at >= 0:
                return True
        return False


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
        pieces: list[list[tuple[int, str]]] = [[]] if self.lines else []
        for number, line in self.lines:
            if self.splits and line.strip() == "// -----":
                pieces.append([])
            else:
                pieces[-1].append((number, line))
        return [Chunk("".join(f"{line}\n" for _, line in piece), [n for n, _ in piece]) for piece in pieces if piece]


def read_runs(text: str) -> list[Run]:
    lines = list(enumerate(text.split("\n"), 1))
    files = {"%s": Run(0, lines)}  # each as the text and passes that make it
    return [
        run
        for number, command in _commands(lines)
        for pipe in parse_command(command)
        if (run := _follow(number, pipe, files))
    ]


def _commands(lines: Lines) -> Iterator[tuple[int, str]]:
    defined: dict[str, str] = {}
    start, command, count = 0, "", 0
    for number, line in lines:
        if not (found := _DIRECTIVE.match(line)):
            continue
        start, command = start if command else number, f"{command} {found[2].strip()}"
        if command.endswith("\\") and len(command) <= COMMAND_LIMIT:
            command = command[:-1]
            continue
        if found[1] == "RUN":
            for name, value in reversed(defined.items()):
                command = command[: COMMAND_LIMIT + 1].replace(name, value, 100)
            if len(command) > COMMAND_LIMIT or (count := count + 1) > RUN_LIMIT:
                raise ReproError(
                    f"Line {start}: a lit test may have {RUN_LIMIT:,} RUN lines of {COMMAND_LIMIT >> 10} KiB each, "
                    "and this is past that limit. Split the test."
                )
            yield start, command
        else:
            if len(defined) >= RUN_LIMIT:
                raise ReproError(
                    f"Line {start}: a lit test may DEFINE {RUN_LIMIT:,} names, and no more. Split the test."
                )
            name, _, value = command.partition("=")
            defined[name.strip()] = value.strip()
        command = ""


def _follow(number: int, pipe: Sequence[Call], files: dict[str, Run]) -> Run | None:
    """None for a pipe that only moves or checks text. What it writes goes into `files`."""
    run: Run | None = None
    has_opt = False
    for at, call in enumerate(pipe):
        output = call.stdout or next((b for a, b in zip(call.words, call.words[1:], strict=False) if a == "-o"), None)
        inputs = [files[word] for word in (*call.words[1:], call.stdin) if word in files and word != output]
        if _ONLY_CHECKS.fullmatch(call.program):
            continue
        if call.program == "split-file" and inputs:
            files.update(_parts(inputs[0].lines, call.words[-1]))
            continue
        source = inputs[0] if inputs else run
        is_opt = call.is_opt or (call.program == "opt" and at == 0)
        if source and is_opt:
            run, has_opt = _through(replace(source, line=number), call), True
        elif source and call.program == "cat" and sum(len(file.lines) for file in inputs) <= LINE_LIMIT:
            run = replace(source, lines=[line for file in inputs or [source] for line in file.lines])
        else:
            rest = [later.program for later in pipe[at:] if not _ONLY_CHECKS.fullmatch(later.program)]
            rest[0] += " on another file" * is_opt
            return replace(run if run and has_opt else Run(number), programs=tuple(rest))
        if output:
            files[output] = run
    return run if has_opt else None


def _through(run: Run, call: Call) -> Run:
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
    parts: dict[str, list[tuple[int, str]]] = {}
    current: list[tuple[int, str]] = []
    for number, line in lines:
        if found := _PART.match(line):
            current = parts[f"{folder}/{found[1]}"] = []
        else:
            current.append((number, line))
    return {name: Run(0, part) for name, part in parts.items()}
