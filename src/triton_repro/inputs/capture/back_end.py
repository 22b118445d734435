"""Matches the passes that an input names to the back end's own, since no binding of Triton parses a pipeline."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.quotes import Quotes, bare_name
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.lang.ir.lit import pass_flags, pass_name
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
class Reading:
    """One way to compile an excerpt."""

    case: IrCase
    notes: tuple[str, ...] = ()
    gap: str | None = None  # what it leaves out of a command, and why


def stage_of(text: str) -> str:
    """Where MLIR with no pipeline starts. TTIR takes its own stage again, since a front end's output needs it."""
    return "llir" if _HAS_LAYOUTS.search(text) else "ttir"


class BackEnd:
    def __init__(self, runner: Runner, target: Target) -> None:
        self._runner = runner
        self._target = target
        self._listings: dict[IrCase, Facts] = {}
        self._refusals: dict[str, str | None] = {}

    def readings(self, excerpt: Excerpt, quotes: Quotes) -> Iterator[Reading]:
        """The likeliest first. None for a dump of a pass that runs inside another."""
        header = excerpt.header
        text = excerpt.text
        case = IrCase(text, header.stage or stage_of(text), _options_of(excerpt), header.environment, self._target)
        if any(pass_name(each).startswith("gluon-") for each in (*excerpt.history, *header.pipeline)):
            case = replace(case, language="GLUON")
        if excerpt.language == "mlir" and (header.stage == "glir" or _IS_GLUON.search(text)):
            stage = header.stage if header.stage not in (None, "glir") else None
            case, header = replace(case, language="GLUON", stage=stage or "ttgir"), replace(header, stage=stage)
        if excerpt.language != "mlir":
            stages = self._list(case).stages
            given = "llir" if excerpt.language == "llvm" else excerpt.language
            if given not in stages[:-1]:
                raise ReproError(f"{self._target} has no stage that takes {given}. Choose another --target.")
            yield Reading(replace(case, stage=stages[stages.index(given) + 1]))
        elif excerpt.reproduces:
            yield from self._of_reproducer(case, excerpt.reproduces)
        elif excerpt.history:
            yield from self._of_dump(case, excerpt.history)
        elif header.pipeline and header.stage and not header.onward:
            yield self.of_pipeline(case, header.pipeline, header.stage)
        elif case.stage in self._list(case).stages:
            yield from () if header.stage else self._of_commands(case, quotes.pipelines)
            note = "This is a compile by the back end's own stages, and not the command that the input quotes."
            yield Reading(case, (note,) if quotes.pipelines and not header.stage else ())
            yield from self._of_names(case, quotes.names) if quotes.failures else ()
        else:
            raise ReproError(f"{self._target} has no stage {case.stage}. Remove the `Stage:` comment from the IR.")

    def _of_reproducer(self, case: IrCase, pipeline: Sequence[str]) -> Iterator[Reading]:
        """TRITON_REPRODUCER_PATH is written before passes run, so the failure may well come after them."""
        if reading := self._pick(case, pipeline, None):
            yield reading
            if not reading.case.to_the_end:
                yield replace(reading, case=replace(reading.case, to_the_end=True))
            return
        names = [pass_name(each) for each in pipeline]  # of another release, or nested in one of the back end's
        stages = {name: _names(steps) for name, steps in self._stages(case).items() if _may_enter(case.text, steps[0])}
        if stages:
            stage = max(stages, key=lambda name: difflib.SequenceMatcher(None, names, stages[name]).ratio())
            note = f"The back end does not list the reproducer's passes, so its own ran, from stage {stage}."
            yield Reading(replace(case, stage=stage), (note,))

    def _of_commands(self, case: IrCase, pipelines: Sequence[Sequence[str]]) -> Iterator[Reading]:
        for pipeline in pipelines:
            reading = self.of_pipeline(case, pipeline)
            flags = shlex.join(pass_flags(for_target(pipeline, self._target)))
            note = f"The passes are those of a command that the input quotes: {flags}"
            yield replace(reading, notes=(note, *reading.notes))

    def _of_names(self, case: IrCase, names: Sequence[str]) -> Iterator[Reading]:
        for language in _FIRST_MODULES if names else ():
            base = replace(case, language=language)
            steps = {bare_name(pass_name(step.pipeline or "")): step for step in reversed(self._list(base).steps)}
            for step in filter(None, map(steps.get, names)):
                note = f"The input names the pass {pass_name(step.pipeline or '')}, so that ran alone."
                yield Reading(replace(base, stage=step.stage, passes=(step.pick,), to_the_end=False), (note,))

    def of_pipeline(self, case: IrCase, pipeline: Sequence[str], stage: str | None = None) -> Reading:
        """As many of the first passes as can be run. With `stage`, they are known to be the back end's own."""
        if stage and (reading := self._pick(case, pipeline, stage)):
            return reading
        count = next((at for at, spelling in enumerate(pipeline) if self._refusal(spelling)), len(pipeline))
        gap = self._refusal(pipeline[count]) if count < len(pipeline) else None
        for length in range(len(pipeline), 0, -1) if gap == CANNOT_NAME else ():
            if reading := self._pick(case, pipeline[:length], None):
                rest = ", ".join(map(pass_name, pipeline[length:]))
                return replace(reading, gap=f"the back end does not go on with {rest}, and {gap}" if rest else None)
        named = replace(case, stage="mlir", options=(), passes=tuple(pipeline[:count]), to_the_end=False, by_name=True)
        return Reading(replace(named, language="TRITON"), gap=gap)

    def as_its_own(self, case: IrCase) -> IrCase | None:
        """Named passes as the back end's own, where they are: every release can run those."""
        start = replace(case, by_name=False, passes=(), to_the_end=True, options=_options_in(case.passes, case.text))
        try:
            reading = self._pick(start, case.passes, None) if case.by_name else None
        except ReproError:  # the passes know a GPU that the back end does not
            return None
        return reading.case if reading and reading.case.passes and not reading.notes else None

    def _refusal(self, spelling: str) -> str | None:
        if spelling not in self._refusals:
            case = IrCase("module {}", "mlir", (), (), self._target, (spelling,), by_name=True)
            self._refusals[spelling] = self._runner.run(case, Request(show="usual")).unknown
        return self._refusals[spelling]

    def _pick(self, case: IrCase, pipeline: Sequence[str], wanted_stage: str | None) -> Reading | None:
        for language in _FIRST_MODULES:
            base = replace(case, language=language)
            for stage, steps in self._stages(base).items():
                picked = _subsequence(pipeline, steps, _same_spelling) or _subsequence(pipeline, steps, _same_name)
                if picked and (stage == wanted_stage if wanted_stage else _may_enter(case.text, picked[0])):
                    if len(picked) == len(steps):
                        return Reading(replace(base, stage=stage), _differences(pipeline, picked))
                    chosen = replace(base, stage=stage, passes=tuple(step.pick for step in picked), to_the_end=False)
                    return Reading(chosen, _differences(pipeline, picked))
        return None

    def _of_dump(self, case: IrCase, history: Sequence[str]) -> Iterator[Reading]:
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
        yield Reading(case)
        if "num_stages" not in dict(case.options) and case.stage == "ttgir":
            for depth in _OTHER_DEPTHS:
                note = f"The log does not say what num_stages was. It fails with {depth}."
                yield Reading(replace(case, options=(*case.options, ("num_stages", depth))), (note,))

    def _stages(self, case: IrCase) -> dict[str, list[PassRun]]:
        stages: dict[str, list[PassRun]] = {}
        for step in self._list(case).steps:
            stages.setdefault(step.stage, []).append(step)
        return stages

    def _list(self, case: IrCase) -> Facts:
        """What the back end runs with these options, seen on an empty kernel."""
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
    """A comment's options come first, then those of the passes, then the module's attributes."""
    passes = [*excerpt.reproduces, *excerpt.header.pipeline, *reversed(excerpt.history)]
    return tuple(dict(_options_in(passes, excerpt.text) + excerpt.header.options).items())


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
    """Without those that only print: MLIR_ENABLE_DUMP changes them."""
    return {match for match in re.findall(r"(?<![\w-])[\w-]+=[^\s}]+", spelling) if not match.startswith("dump-")}


def _same_name(spelling: str, step: PassRun) -> bool:
    return pass_name(spelling) == pass_name(step.pipeline or "")


def _same_spelling(spelling: str, step: PassRun) -> bool:
    return _same_name(spelling, step) and _settings(spelling) <= _settings(step.pipeline or "")


def _subsequence(
    pipeline: Sequence[str], steps: Sequence[PassRun], matches: Callable[[str, PassRun], bool]
) -> list[PassRun]:
    rest = iter(steps)
    picked = [step for each in pipeline if (step := next((step for step in rest if matches(each, step)), None))]
    return picked if len(picked) == len(pipeline) else []


def _differences(pipeline: Sequence[str], picked: Sequence[PassRun]) -> tuple[str, ...]:
    return tuple(
        f"The input has {' '.join(each.split())}, but the back end runs {' '.join(str(step.pipeline).split())}."
        for each, step in zip(pipeline, picked, strict=True)
        if not _same_spelling(each, step)
    )


def _may_enter(text: str, step: PassRun) -> bool:
    """Common passes run in every stage, and the IR shows which is meant."""
    if _IS_LOWERED.search(text):
        return step.stage == "llir"
    return step.stage != ("ttir" if _HAS_LAYOUTS.search(text) else "llir")


def _last_match(names: Sequence[str], steps: Sequence[PassRun], text: str) -> PassRun | None:
    """The step that the last name stands for. Names that are not the next step's are passes nested in another."""
    own = _names(steps)
    starts = [at for at, name in enumerate(own) if name == names[0]] or [0]
    for start in starts:
        at, last = start, None
        for name in names:
            last = steps[at] if at < len(own) and own[at] == name else None
            at += last is not None
        if last and _may_enter(text, last):
            return last
    # The log lacks some dumps, or is from another release. A pass that runs once is still known.
    alike = [step for step, name in zip(steps, own, strict=True) if name == names[-1] and _may_enter(text, step)]
    return alike[0] if len(alike) == 1 or (alike and len(names) == 1) else None
