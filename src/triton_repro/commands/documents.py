"""Finds the suspects in a notebook, an issue, a log or a file of IR. One file may hold several programs and IR."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from triton_repro.commands.program import Captured, CaptureOptions, run_program
from triton_repro.inputs.capture.ir import open_ir
from triton_repro.inputs.read.document import Document, Program
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.prose import Mention
from triton_repro.model.case import Target
from triton_repro.model.errors import BrokenToolchain, Inconclusive, NoFailure, ReproError
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context
from triton_repro.toolchains.choose import choose_toolchain, find_interpreter
from triton_repro.toolchains.torch_pins import find_pin, unknown_pin

_PARTS_NAMED = 12
_MENTIONS_NAMED = 4


def cannot_tell(not_run: Sequence[str]) -> Inconclusive:
    """Return the error for an input in which nothing failed, but of which some parts were not run."""
    return Inconclusive(
        f"Cannot tell whether the input fails. No failure was seen, but these parts were not run:\n{_listed(not_run)}"
    )


def _with_parts_left_out(refusal: ReproError, not_run: Sequence[str]) -> ReproError:
    """Add the parts that a reader left out to the error of another part. The failure may be in one of them."""
    if not_run:
        refusal.args = (f"{refusal}\nThese parts were not read:\n{_listed(not_run)}",)
    return refusal


def _listed(not_run: Sequence[str]) -> str:
    parts = "".join(f"  {part}\n" for part in not_run[:_PARTS_NAMED])
    if len(not_run) > _PARTS_NAMED:
        parts += f"  and {len(not_run) - _PARTS_NAMED} more\n"
    return f"{parts}Give each part that may fail by itself: as a file, or as a command after `--`."


@dataclass(frozen=True)
class _Part:
    name: str  # for the list of what was not run
    capture: Callable[[], Captured]


def _why_we_move_on(part: _Part, error: ReproError) -> str:
    """Return one line about a part. That of a NoFailure would seem to speak for the whole file."""
    if isinstance(error, NoFailure):
        return f"No compile failed in {part.name}."
    return error.cause.removesuffix(":")


class DocumentCapture:
    def __init__(self, document: Document, context: Context, options: CaptureOptions) -> None:
        self._document = document
        self._context = context
        self._options = options
        self._say = context.listener.say

    def suspects(self) -> Captured:
        """Return the suspects of the first part that has any. Each names the other parts that may hold a failure.

        Raises NoFailure only if every part was run, and none fails.
        """
        parts = self._parts()
        errors: list[ReproError] = []
        not_run = list(self._document.not_run)
        for index, part in enumerate(parts):
            try:
                runner, suspects = part.capture()
            except BrokenToolchain:
                raise
            except ReproError as error:
                errors.append(error)
                if not isinstance(error, NoFailure):
                    not_run.append(f"{part.name}: see above")
                if len(parts) > 1:
                    self._say(_why_we_move_on(part, error))
            else:
                not_run += [f"{later.name}: only the first part that compiles is taken" for later in parts[index + 1 :]]
                return runner, [replace(suspect, not_run=[*suspect.not_run, *not_run]) for suspect in suspects]
        for refusal in errors:
            if not isinstance(refusal, NoFailure):
                raise _with_parts_left_out(refusal, self._document.not_run)
        raise cannot_tell(not_run) if not_run else errors[0]

    def _parts(self) -> list[_Part]:
        document = self._document
        programs = [_Part(program.name, functools.partial(self._run, program)) for program in document.programs]
        if document.read_ir is None:
            return programs
        ir = _Part(f"the IR in {document.name}", functools.partial(self._open_ir, document.read_ir))
        return [ir] if self._context.settings.tool else [*programs, ir]

    def _run(self, found: Program) -> Captured:
        settings = self._context.settings
        program = found.make()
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
        return runner, [replace(suspect, not_run=[*suspect.not_run, *program.not_run]) for suspect in suspects]

    def _open_ir(self, read_ir: Callable[[], Sequence[Excerpt]]) -> Captured:
        document = self._document
        context = self._context
        settings = context.settings
        if document.programs:
            self._say(f"Taking the IR in {document.name}.")
        if not (document.ir_names_a_gpu or settings.tool or settings.target):
            context = context.with_target(self._stated_target)
        toolchain = None if settings.tool else self._toolchain
        context.listener.working(f"Reading {document.name}")
        return open_ir(read_ir(), context, toolchain, keep_passing=self._options.keep_passing)

    @functools.cached_property
    def _toolchain(self) -> Toolchain | None:
        """Return the Triton that the document names, unless the user names one. None stands for the settings' own."""
        settings = self._context.settings
        if self._options.toolchain or settings.triton or settings.python:
            return self._options.toolchain
        release = self._take(self._stated_releases(), "Triton", "--triton")
        if release and release < "3":
            self._say(f"Triton {release} is older than 3.0, the first that we can run, so the installed one is used.")
            return None
        return choose_toolchain(None, release, self._context.listener) if release else None

    def _stated_releases(self) -> Sequence[Mention]:
        """Return the releases that the document names. Look up the pin of a new torch, if it names only that."""
        stated = self._document.stated
        mentions = [*stated.releases, *stated.new_torches]
        if len(mentions) > 1 or not stated.new_torches:
            return mentions
        (torch,) = mentions
        pin = find_pin(Version(torch.value), find_interpreter(None))
        if pin and pin.oldest:
            return [Mention(pin.oldest.base_version, torch.words)]
        self._say(f"{unknown_pin(torch.value)} The installed Triton is used; --triton chooses another.")
        return []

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
