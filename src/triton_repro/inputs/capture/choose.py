"""Finds the module of an input that fails, and the way to compile it that shows the failure."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.back_end import CompileGuess
from triton_repro.inputs.capture.quoted_failures import QuotedFailures
from triton_repro.inputs.capture.tally import TOOL_RUNS_THE_REST, Ending, Gap, Tally, Tried, tally_of
from triton_repro.inputs.capture.unreadable import unreadable
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.ir_text import kernel_in
from triton_repro.model.case import IrCase, Target, ir_of
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.failure import Failure
from triton_repro.model.finding import Suspect
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Outcome
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request, Runner

_USUAL_GUESSES = 12  # after these, dumps that their process got past are left out
_FIRST_LOOK_SECONDS = 5.0  # a compile that takes longer is chosen, and then gets the whole timeout


@dataclass(frozen=True)
class IrChooser:
    excerpts: Sequence[Excerpt]  # the likeliest to fail comes first
    guesses_for: Callable[[Excerpt], Iterable[CompileGuess]]
    quoted: QuotedFailures
    runner: Runner
    other_targets: Sequence[Target] = ()  # that the input may as well be for, if its target is our guess

    def suspects(self, context: Context, *, keep_passing: bool) -> list[Suspect]:
        """Return the compiles that fail, those first that fail as the input says. With none, return one that passes.

        With `keep_passing`, return one that passes for each module, and do not raise for a part that was not run.
        """
        pick = context.settings.pick
        tally = tally_of(self._compiles(), pick)
        failing = tally.suspects(Ending.FAILS)
        if pick > 1 or not failing:
            failing += tally.suspects(Ending.FAILS_OTHERWISE)
        if failing:
            return failing
        passing = tally.suspects(Ending.PASSES)
        if not passing:
            raise tally.refusal or self._no_such_passes()
        gaps = [gap.reason for gap in tally.gaps]
        if gaps and not keep_passing:
            raise self._not_run_whole(tally)
        for gap in gaps:
            context.listener.say(gap)
        chosen = self._one_for_each_module(passing) if keep_passing else passing[:1]
        unanswered = dict.fromkeys(part for suspect in passing for part in suspect.not_run)
        not_run = [*self.excerpts[0].not_run, *gaps, *unanswered]
        return [replace(suspect, not_run=not_run) for suspect in chosen]

    def _compiles(self) -> Generator[Tried, None, None]:
        """Try each guess for each excerpt. A suspect's notes name what was left out before it."""
        tried: set[IrCase] = set()
        gaps: dict[str, None] = {}
        has_failed = False
        for excerpt in self.excerpts:
            if len(tried) >= _USUAL_GUESSES and has_failed and (excerpt.history or excerpt.reproduces):
                return
            if len(tried) >= _USUAL_GUESSES and excerpt.is_superseded:
                continue
            for guess in self.guesses_for(excerpt):
                if guess.case in tried:  # the ranks of a job print the same
                    continue
                tried.add(guess.case)
                result = self._try(excerpt, guess)
                has_failed = has_failed or result.ending in (Ending.FAILS, Ending.FAILS_OTHERWISE)
                gaps |= dict.fromkeys(gap.reason for gap in result.gaps)
                yield replace(result, suspect=replace(result.suspect, notes=[*result.suspect.notes, *gaps]))

    def _try(self, excerpt: Excerpt, guess: CompileGuess) -> Tried:
        notes = [excerpt.note, *guess.notes] if excerpt.note else list(guess.notes)
        suspect = Suspect(guess.case, kernel_in(excerpt.text), notes=notes)
        outcome = self._first_look(guess.case)
        if outcome.facts.unreadable:
            refusal = unreadable(excerpt, outcome, self.runner, guess.case)
            gaps = [Gap(refusal.cause)] if self._stands_alone(excerpt) else []
            return Tried(Ending.NO_ANSWER, suspect, gaps, refusal)
        gaps = [Gap(f"A command that it quotes was not run whole: {guess.gap}.")] if guess.gap else []
        failure = outcome.failure
        if outcome.unknown:  # if this is the first, its replay says why
            place = f"the IR at line {excerpt.numbers[0]} of {excerpt.input_name}"
            suspect = replace(suspect, not_run=[f"{place}: {outcome.unknown}"])
        if failure is None:
            return Tried(Ending.PASSES, suspect, gaps)
        if doubt := self._blame_on_our_guess(guess, failure):
            if excerpt.is_superseded:  # the user's own compile got past it
                return Tried(Ending.NO_ANSWER, suspect, gaps)
            return Tried(Ending.NO_ANSWER, suspect, [*gaps, Gap(doubt)], Inconclusive(doubt))
        if outcome.facts.timed_out or self.quoted.agree_with(failure):  # a slow one may yet fail so
            return Tried(Ending.FAILS, suspect, gaps)
        return Tried(Ending.FAILS_OTHERWISE, self.quoted.warn_if_different(suspect, failure), gaps)

    def _blame_on_our_guess(self, guess: CompileGuess, failure: Failure) -> str | None:
        """Say why an error is no finding, if the input does not quote it and it comes with what we guessed."""
        if not failure.is_an_error or self.quoted.include(failure):
            return None
        error = f"The error is: {words_for(failure).in_one_line}"
        name = self.excerpts[0].input_name
        if option := guess.guessed_option:
            advice = f"If that was your value, put the line `// Options: {option}` first in it."
            return f"{name} fails only with {option}, which is our guess. {error}\n{advice}"
        for target in self.other_targets:
            there = self._first_look(replace(guess.case, target=target))
            if there.passed or (there.failure and there.failure.family != failure.family):
                fact = f"{name} has an error for {guess.case.target}, which is our guess, and not for {target}."
                return f"{fact} {error}\nName your GPU with --target."
        return None

    def _first_look(self, case: IrCase) -> Outcome:
        if case.is_mlir:  # parsing a large module must not be taken for a hang
            parsed = self.runner.run(case, Request(show="usual"))
            if parsed.facts.unreadable and (case.passes or not case.tool or parsed.facts.unreadable[0]):
                return parsed
        return self.runner.run(case, Request(min(self.runner.limits.timeout, _FIRST_LOOK_SECONDS)))

    def _stands_alone(self, excerpt: Excerpt) -> bool:
        """Tell whether no other excerpt covers this one, as a file covers its blocks and a dump the next dump."""
        if excerpt.is_file or excerpt.reproduces:
            return True
        return not excerpt.is_dump and not self.excerpts[0].is_file

    def _one_for_each_module(self, passing: Sequence[Suspect]) -> list[Suspect]:
        """Return the first suspect, and the first of each other module of the input."""
        is_a_file = self.excerpts[0].is_file
        modules = {each.text for each in self.excerpts if each.is_file == is_a_file and not each.is_superseded}
        by_text = {ir_of(passing[0].case).text: passing[0]}
        for suspect in passing:
            text = ir_of(suspect.case).text
            if text in modules:
                by_text.setdefault(text, suspect)
        return list(by_text.values())

    def _not_run_whole(self, tally: Tally) -> Inconclusive:
        lines = "".join(f"  {gap.reason}\n" for gap in tally.gaps)
        name = self.excerpts[0].input_name
        return Inconclusive(
            f"No failure was seen in {name}, but a part of it was not run:\n{lines}{TOOL_RUNS_THE_REST}"
        )

    def _no_such_passes(self) -> ReproError:
        return ReproError(
            f"{self.excerpts[0].input_name}: its IR is for passes that Triton {self.runner.triton.version} does not "
            "run for this target.\nChoose the release and the target of the crash, with --triton and --target."
        )
