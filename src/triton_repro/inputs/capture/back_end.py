"""Matches the passes that an input names to the back end's own, since no binding of Triton parses a pipeline."""

from __future__ import annotations

import difflib
import functools
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.ir_text import target_in
from triton_repro.inputs.read.quotes import bare_name
from triton_repro.lang.ir.lit import pass_flags, pass_name, pass_options
from triton_repro.model.case import IrCase, Target
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import PassRun
from triton_repro.model.outcome import Facts
from triton_repro.model.variation import Pairs
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.scripts.named_passes import CANNOT_NAME, for_target

_EMPTY_KERNEL = "{ tt.func public @empty() { tt.return } }"
_FIRST_MODULES = {
    "TRITON": ("ttir", f"module {_EMPTY_KERNEL}"),
    "GLUON": (
        "ttgir",
        'module attributes {"ttg.num-warps" = 4 : i32, "ttg.num-ctas" = 1 : i32, "ttg.threads-per-warp" = 32 : i32} '
        + _EMPTY_KERNEL,
    ),
}
# The compile's options, as passes and module attributes spell them.
_OPTIONS = {
    "num_warps": r"num-warps",
    "num_ctas": r"num-ctas",
    "num_stages": r"num[-_]stages",
    "matrix_instr_nonkdim": r"matrix-instruction-size",
    "kpack": r"kPack",
}
_HAS_LAYOUTS = re.compile(r'"(?:ttg|triton_gpu)\.num-warps"')
_IS_GLUON = re.compile(r"#gluon\.|= \"?gluon\.\w")  # layouts that only Gluon's own passes resolve
_IS_LOWERED = re.compile(r"llvm\.func|\b(?:ttg|triton_gpu)\.(?:shared =|total-num-warps)")
_OTHER_DEPTHS = ("2", "4", "5", "1")  # dumps do not show num_stages, whose default is 3 or 2


@dataclass(frozen=True)
class CompileGuess:
    """One way to compile an excerpt."""

    case: IrCase
    notes: tuple[str, ...] = ()
    gap: str | None = None  # what it leaves out of a command, and why
    guessed_option: str | None = None  # such as num_stages=2, which the input does not state


def stage_of(text: str) -> str:
    """Return where MLIR with no pipeline starts. TTIR takes its own stage again, as a front end's output must."""
    return "llir" if _HAS_LAYOUTS.search(text) else "ttir"


class BackEnd:
    """The passes that one Triton runs for one GPU."""

    def __init__(self, runner: Runner, target: Target, *, is_asked_for: bool = False) -> None:
        """With `is_asked_for`, the user chose the target, so it holds for every pass that takes one."""
        self._runner = runner
        self._target = target
        self._is_asked_for = is_asked_for
        self._with_target = functools.cache(self._add_target)
        self._listings: dict[IrCase, Facts] = {}
        self._refusals: dict[str, str | None] = {}

    def guesses(
        self, excerpt: Excerpt, pipelines: Sequence[Sequence[str]], names: Sequence[str]
    ) -> Iterator[CompileGuess]:
        """Yield the ways to compile an excerpt, the likeliest first. A dump of a nested pass has none.

        `pipelines` are those of the commands that the input quotes, and `names` are the passes in its prose.
        """
        header = excerpt.header
        case = self._case_of(excerpt)
        stated_stage = None if header.stage == "glir" else header.stage  # that is no stage of a back end
        if excerpt.language != "mlir":
            yield self._of_assembly(case, excerpt.language)
        elif excerpt.reproduces:
            yield from self._of_reproducer(case, excerpt.reproduces)
        elif excerpt.history:
            yield from self._of_dump(case, excerpt.history)
        elif header.pipeline and stated_stage and not header.onward:
            yield self.of_pipeline(case, header.pipeline, stated_stage)
        elif case.stage in self._list(case).stages:
            yield from self._of_module(case, () if stated_stage else pipelines, names)
        else:
            raise ReproError(f"{self._target} has no stage {case.stage}. Remove the `Stage:` comment from the IR.")

    def _case_of(self, excerpt: Excerpt) -> IrCase:
        """Return a compile of the excerpt by the back end's own stages."""
        header = excerpt.header
        text = excerpt.text
        case = IrCase(text, header.stage or stage_of(text), _options_of(excerpt), header.environment, self._target)
        if excerpt.language == "mlir" and (header.stage == "glir" or _IS_GLUON.search(text)):
            return replace(case, language="GLUON", stage="ttgir" if header.stage in (None, "glir") else case.stage)
        if any(pass_name(each).startswith("gluon-") for each in (*excerpt.history, *header.pipeline)):
            return replace(case, language="GLUON")
        return case

    def _of_assembly(self, case: IrCase, language: str) -> CompileGuess:
        """Start at the stage that takes LLVM IR, PTX or AMDGCN."""
        stages = self._list(case).stages
        made_by = "llir" if language == "llvm" else language
        if made_by not in stages[:-1]:
            raise ReproError(f"{self._target} has no stage that takes {made_by}. Choose another --target.")
        return CompileGuess(replace(case, stage=stages[stages.index(made_by) + 1]))

    def _of_module(
        self, case: IrCase, pipelines: Sequence[Sequence[str]], names: Sequence[str]
    ) -> Iterator[CompileGuess]:
        """Yield the quoted commands, then a whole compile, then each named pass alone."""
        yield from self._of_commands(case, pipelines)
        note = "This is a compile by the back end's own stages, and not the command that the input quotes."
        yield CompileGuess(case, (note,) if pipelines else ())
        if names:
            yield from self._of_names(case, names)

    def _of_reproducer(self, case: IrCase, pipeline: Sequence[str]) -> Iterator[CompileGuess]:
        """Yield its passes, and then the rest of the compile too.

        TRITON_REPRODUCER_PATH is written before the passes run, so the failure may well come after them.
        """
        if guess := self._pick(case, pipeline, None):
            yield guess
            if not guess.case.to_the_end:
                yield replace(guess, case=replace(guess.case, to_the_end=True))
            return
        names = [pass_name(each) for each in pipeline]  # of another release, or nested in one of the back end's
        stages = {name: _names(steps) for name, steps in self._stages(case).items() if _may_enter(case.text, steps[0])}
        if stages:
            stage = max(stages, key=lambda name: difflib.SequenceMatcher(None, names, stages[name]).ratio())
            note = f"The back end does not list the reproducer's passes, so its own ran, from stage {stage}."
            yield CompileGuess(replace(case, stage=stage), (note,))

    def _of_commands(self, case: IrCase, pipelines: Sequence[Sequence[str]]) -> Iterator[CompileGuess]:
        for pipeline in pipelines:
            guess = self.of_pipeline(case, pipeline)
            flags = shlex.join(pass_flags(for_target(pipeline, self._target)))
            note = f"The passes are those of a command that the input quotes: {flags}"
            yield replace(guess, notes=(note, *guess.notes))

    def _of_names(self, case: IrCase, names: Sequence[str]) -> Iterator[CompileGuess]:
        for language in _FIRST_MODULES:
            base = replace(case, language=language)
            steps = {bare_name(pass_name(step.pipeline or "")): step for step in reversed(self._list(base).steps)}
            for step in filter(None, map(steps.get, names)):
                note = f"The input names the pass {pass_name(step.pipeline or '')}, so that ran alone."
                yield CompileGuess(replace(base, stage=step.stage, passes=(step.pick,), to_the_end=False), (note,))

    def of_pipeline(self, case: IrCase, pipeline: Sequence[str], stage: str | None = None) -> CompileGuess:
        """Return as many of the first passes as can be run. With `stage`, they are known to be the back end's own."""
        if stage and (guess := self._pick(case, pipeline, stage)):
            return guess
        runnable = tuple(itertools.takewhile(lambda spelling: not self._refusal(spelling), pipeline))
        gap = self._refusal(pipeline[len(runnable)]) if len(runnable) < len(pipeline) else None
        if gap == CANNOT_NAME and (guess := self._longest_own_start(case, pipeline)):
            return guess
        passes = tuple(map(self._with_target, for_target(runnable, self._target)))
        named = replace(case, stage="mlir", options=(), passes=passes, to_the_end=False, by_name=True)
        return CompileGuess(replace(named, language="TRITON"), gap=gap)

    def _add_target(self, spelling: str) -> str:
        """Give the target to a pass that names none, if the user chose it, or if the pass cannot run without one."""
        name = pass_name(spelling)
        given = pass_options(spelling)
        missing = {option: value for option, value in self._target_options(name).items() if option not in given}
        if not missing or not spelling.startswith(name):
            return spelling
        options = " ".join(f"{option}={value}" for option, value in {**given, **missing}.items())
        completed = f"{name}{{{options}}}"
        if self._is_asked_for or (not self._runs_alone(spelling) and self._runs_alone(completed)):
            return completed
        return spelling

    def _target_options(self, name: str) -> dict[str, str]:
        """Return the options by which the back end tells one of its passes the target."""
        try:
            steps = self._list(IrCase("", "ttir", (), (), self._target)).steps
        except ReproError:  # the passes may know a GPU that the back end does not
            return {}
        own = next((step.pipeline for step in steps if pass_name(step.pipeline or "") == name), None)
        return {option: value for option, value in pass_options(own or "").items() if target_in(f"{option}={value}")}

    def _runs_alone(self, spelling: str) -> bool:
        _, empty_module = _FIRST_MODULES["GLUON"]
        return self._runner.run(IrCase(empty_module, "mlir", (), (), self._target, (spelling,), by_name=True)).passed

    def _longest_own_start(self, case: IrCase, pipeline: Sequence[str]) -> CompileGuess | None:
        """Return as many of the first passes as the back end itself runs in this order."""
        for length in range(len(pipeline), 0, -1):
            if guess := self._pick(case, pipeline[:length], None):
                rest = ", ".join(map(pass_name, pipeline[length:]))
                gap = f"the back end does not go on with {rest}, and {CANNOT_NAME}" if rest else None
                return replace(guess, gap=gap)
        return None

    def as_its_own(self, case: IrCase) -> IrCase | None:
        """Return named passes as the back end's own, if they are. Every release can run those."""
        start = replace(case, by_name=False, passes=(), to_the_end=True, options=_options_in(case.passes, case.text))
        try:
            guess = self._pick(start, case.passes, None) if case.by_name else None
        except ReproError:  # the passes know a GPU that the back end does not
            return None
        return guess.case if guess and guess.case.passes and not guess.notes else None

    def _refusal(self, spelling: str) -> str | None:
        """Return why this Triton cannot run a pass by its name, or None if it can."""
        if spelling not in self._refusals:
            case = IrCase("module {}", "mlir", (), (), self._target, (spelling,), by_name=True)
            self._refusals[spelling] = self._runner.run(case, Request(show="usual")).unknown
        return self._refusals[spelling]

    def _pick(self, case: IrCase, pipeline: Sequence[str], wanted_stage: str | None) -> CompileGuess | None:
        """Return the pipeline as steps of one stage of the back end, or None if no stage has them."""
        for language in _FIRST_MODULES:
            base = replace(case, language=language)
            for stage, steps in self._stages(base).items():
                picked = _subsequence(pipeline, steps, _same_spelling) or _subsequence(pipeline, steps, _same_name)
                if not picked:
                    continue
                is_the_stage = stage == wanted_stage if wanted_stage else _may_enter(case.text, picked[0])
                if not is_the_stage:
                    continue
                chosen = replace(base, stage=stage)
                if len(picked) < len(steps):
                    chosen = replace(chosen, passes=tuple(step.pick for step in picked), to_the_end=False)
                return CompileGuess(chosen, _differences(pipeline, picked))
        return None

    def _of_dump(self, case: IrCase, history: Sequence[str]) -> Iterator[CompileGuess]:
        """Yield compiles that start at the pass of the last dump in `history`."""
        names = [pass_name(each) for each in history]
        steps = [step for steps in self._stages(case).values() for step in steps]
        if not steps:
            return
        first = _names(steps)[0]
        recent = names[max((at for at, name in enumerate(names) if name == first), default=0) :]
        step = _last_match(recent, steps, case.text)
        if step is None:
            return
        case = replace(case, stage=step.stage, passes=(step.pick,))
        yield CompileGuess(case)
        if "num_stages" not in dict(case.options) and case.stage == "ttgir":
            for depth in _OTHER_DEPTHS:
                note = f"The log does not say what num_stages was. It fails with {depth}."
                deeper = replace(case, options=(*case.options, ("num_stages", depth)))
                yield CompileGuess(deeper, (note,), guessed_option=f"num_stages={depth}")

    def _stages(self, case: IrCase) -> dict[str, list[PassRun]]:
        stages: dict[str, list[PassRun]] = {}
        for step in self._list(case).steps:
            stages.setdefault(step.stage, []).append(step)
        return stages

    def _list(self, case: IrCase) -> Facts:
        """Return what the back end runs with these options, as seen on an empty kernel."""
        stage, text = _FIRST_MODULES[case.language]
        empty = replace(case, text=text, stage=stage)
        if empty not in self._listings:
            outcome = self._runner.run(empty, Request(detail=True))
            if not outcome.facts.stages:
                raise ReproError(
                    f"Triton {self._runner.triton.version} cannot compile for {self._target} with the input's "
                    f"options: {outcome.unknown}.\nChoose another --triton or --target.",
                    quoted=outcome.unknown or "",
                )
            self._listings[empty] = outcome.facts
        return self._listings[empty]


def _options_of(excerpt: Excerpt) -> Pairs:
    """Return the compile's options. A comment's come first, then those of the passes, then the module's."""
    return tuple(dict(_options_in(excerpt.passes, excerpt.text) + excerpt.header.options).items())


def _options_in(passes: Sequence[str], text: str) -> Pairs:
    options = {}
    for name, spelling in _OPTIONS.items():
        in_module = rf'"(?:ttg|triton_gpu)\.{spelling}" = (\d+)'
        if found := re.search(rf"\b{spelling}=(\d+)", " ".join(passes)) or re.search(in_module, text):
            options[name] = str(int(found[1]))
    return tuple(options.items())


def _names(steps: Sequence[PassRun]) -> list[str]:
    return [pass_name(step.pipeline or "") for step in steps]


def _settings(spelling: str) -> set[str]:
    """Return a pass's options, without those that only print: MLIR_ENABLE_DUMP changes them."""
    return {match for match in re.findall(r"(?<![\w-])[\w-]+=[^\s}]+", spelling) if not match.startswith("dump-")}


def _same_name(spelling: str, step: PassRun) -> bool:
    return pass_name(spelling) == pass_name(step.pipeline or "")


def _same_spelling(spelling: str, step: PassRun) -> bool:
    return _same_name(spelling, step) and _settings(spelling) <= _settings(step.pipeline or "")


def _subsequence(
    pipeline: Sequence[str], steps: Sequence[PassRun], matches: Callable[[str, PassRun], bool]
) -> list[PassRun]:
    """Return a step for each pass, in the order of both, or an empty list if there are no such steps."""
    rest = iter(steps)
    picked = []
    for spelling in pipeline:
        step = next((step for step in rest if matches(spelling, step)), None)
        if step is None:
            return []
        picked.append(step)
    return picked


def _differences(pipeline: Sequence[str], picked: Sequence[PassRun]) -> tuple[str, ...]:
    return tuple(
        f"The input has {' '.join(each.split())}, but the back end runs {' '.join(str(step.pipeline).split())}."
        for each, step in zip(pipeline, picked, strict=True)
        if not _same_spelling(each, step)
    )


def _may_enter(text: str, step: PassRun) -> bool:
    """Tell whether this IR can be the input of `step`. Common passes run in every stage."""
    if _IS_LOWERED.search(text):
        return step.stage == "llir"
    return step.stage != ("ttir" if _HAS_LAYOUTS.search(text) else "llir")


def _last_match(names: Sequence[str], steps: Sequence[PassRun], text: str) -> PassRun | None:
    """Return the step that the last name stands for. A name that is not the next step's is a nested pass."""
    own = _names(steps)
    starts = [at for at, name in enumerate(own) if name == names[0]] or [0]
    for start in starts:
        last = _follow(names, steps[start:], own[start:])
        if last and _may_enter(text, last):
            return last
    # The log lacks some dumps, or is from another release. A pass that runs once is still known.
    alike = [step for step, name in zip(steps, own, strict=True) if name == names[-1] and _may_enter(text, step)]
    return alike[0] if len(alike) == 1 or (alike and len(names) == 1) else None


def _follow(names: Sequence[str], steps: Sequence[PassRun], step_names: Sequence[str]) -> PassRun | None:
    """Walk along the steps as the names go by. Return the step of the last name, or None if that is a nested pass."""
    matched = 0
    last = None
    for name in names:
        last = None
        if matched < len(steps) and step_names[matched] == name:
            last = steps[matched]
            matched += 1
    return last
