"""Finds the suspects in a notebook, an issue or a log, which may hold several programs, and IR too."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.commands.program import Captured, CaptureOptions, run_program
from triton_repro.inputs.capture.ir import open_ir
from triton_repro.inputs.read.documents import Document
from triton_repro.inputs.read.extract import Extract
from triton_repro.inputs.read.prose import Mention
from triton_repro.model.case import Target
from triton_repro.model.errors import BrokenToolchain, Inconclusive, NoFailure, ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context
from triton_repro.system.files import scratch_folder
from triton_repro.toolchains.choose import choose_toolchain

_PARTS_NAMED = 12
_MENTIONS_NAMED = 4


def cannot_tell(not_run: Sequence[str]) -> Inconclusive:
    """Return the error for an input in which nothing failed, but of which some parts were not run."""
    parts = "".join(f"  {part}\n" for part in not_run[:_PARTS_NAMED])
    if len(not_run) > _PARTS_NAMED:
        parts += f"  and {len(not_run) - _PARTS_NAMED} more\n"
    return Inconclusive(
        f"Cannot tell whether the input fails. No failure was seen, but these parts were not run:\n{parts}"
        "If one of them launches a kernel, give it as a script, or as a command after `--`."
    )


class DocumentCapture:
    def __init__(self, path: Path, document: Document, context: Context, options: CaptureOptions) -> None:
        self._path = path
        self._document = document
        self._context = context
        self._options = options
        self._say = context.listener.say

    def suspects(self) -> Captured:
        """Take the first program in which a compile fails, or else the IR. If none will do, the first says why."""
        attempts = self._attempts()
        errors: list[ReproError] = []
        for attempt in attempts:
            try:
                return attempt()
            except BrokenToolchain:
                raise
            except ReproError as error:
                errors.append(error)
                if len(attempts) > 1:
                    self._say(error.cause.removesuffix(":"))
        # "It does not fail" must hold for all of it.
        raise next((error for error in errors if not isinstance(error, NoFailure)), errors[0])

    def _attempts(self) -> list[Callable[[], Captured]]:
        document = self._document
        if document.has_ir and self._context.settings.tool:
            return [self._read_ir]
        attempts: list[Callable[[], Captured]] = [functools.partial(self._run, make) for make in document.programs]
        if document.has_ir:
            attempts.append(self._read_ir)
        return attempts

    def _run(self, make_program: Callable[[], Extract]) -> Captured:
        settings = self._context.settings
        program = make_program()
        for note in program.notes:
            self._say(note)
        target = program.target or settings.target or self._stated_target
        if program.unsafe and (target is None or settings.allow_writes):
            raise ReproError(
                f"{program.unsafe} The later cells may then change other files than you meant.\n"
                "Run that part yourself and remove it. Or give --target and no --allow-writes, to hold back the writes."
            )
        options = replace(self._options, toolchain=self._toolchain)
        try:
            runner, suspects = run_program(program, self._context.with_target(target), options)
        except NoFailure:
            if program.not_run:
                raise cannot_tell(program.not_run) from None
            raise
        return runner, [replace(suspect, not_run=program.not_run) for suspect in suspects]

    def _read_ir(self) -> Captured:
        document = self._document
        context = self._context
        settings = context.settings
        if document.programs:
            self._say(f"Taking the IR in {document.name}.")
        if not (document.ir_names_a_gpu or settings.tool or settings.target):
            context = context.with_target(self._stated_target)
        with scratch_folder() as folder:
            copy = folder / f"{self._path.stem}.log"
            copy.write_text(document.log or "", encoding="utf-8", errors="replace")
            file = self._path if document.log is None else copy
            try:
                toolchain = None if settings.tool else self._toolchain
                return open_ir(file, context, toolchain, keep_passing=self._options.keep_passing)
            except ReproError as error:
                error.args = (str(error).replace(str(copy), document.name),)
                raise

    @functools.cached_property
    def _toolchain(self) -> Toolchain:
        """Return the Triton that the user names, or else the one that the document does."""
        settings = self._context.settings
        if self._options.toolchain or settings.triton or settings.python:
            return self._options.toolchain or self._context.tritons.under_test()
        release = self._take(self._document.stated.releases, "Triton", "--triton")
        if release and release < "3":
            self._say(f"Triton {release} is older than 3.0, the first that we can run, so the installed one is used.")
            release = None
        return choose_toolchain(None, release, self._context.listener)

    @functools.cached_property
    def _stated_target(self) -> Target | None:
        stated = self._document.stated
        return stated.target if self._take(stated.gpus, "the target", "--target") else None

    def _take(self, mentions: Sequence[Mention], what: str, flag: str) -> str | None:
        """Return the value that the document mentions, if it mentions only one, and tell the user."""
        name = self._document.name
        words = [f"`{' '.join(mention.words.replace('`', '').split())}`" for mention in mentions]
        if len(mentions) == 1:
            self._say(f"Taking {what} {mentions[0].value}, since {name} says {words[0]}. {flag} chooses another.")
            return mentions[0].value
        if mentions:
            named = " and ".join(words[:_MENTIONS_NAMED])
            self._say(f"{name} names {named}, so none of them is taken. Choose with {flag}.")
        return None
