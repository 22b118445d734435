"""The IR before every pass of one compile, up to the one that fails."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_repro.lang.ir.debug_info import without_debug_info, without_folders
from triton_repro.lang.ir.lit import pass_name
from triton_repro.model.case import Case, IrCase
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.python_text import literal_value
from triton_repro.model.reduced_ir import PassDump
from triton_repro.model.variation import Pairs

TEXT_LIMIT = 64 << 20  # characters of distinct IR in one trace
_TOO_LARGE = f"// Left out: the IR of this compile is larger than {TEXT_LIMIT >> 20} MiB in all.\n"


@dataclass(frozen=True)
class PassInput:
    stage: str
    text: str | None  # None past the limit
    suffix: str  # of a file that holds it
    pick: str | None = None  # the pass that it enters, as an IrCase names it
    spelling: str | None = None  # and as triton-opt does


@dataclass(frozen=True)
class Trace:
    outcome: Outcome
    inputs: Sequence[PassInput]

    @classmethod
    def of(cls, case: Case, outcome: Outcome) -> Trace:
        """Make the trace of a run that was asked for its dumps."""
        snapshots = list(_snapshots(outcome.facts))
        return cls(outcome, _with_picks_of(case, snapshots) if isinstance(case, IrCase) else snapshots)

    def dumps(self, folder: str = "") -> tuple[PassDump, ...]:
        """Return the input of each pass as a numbered file."""
        return tuple(self._dump(index, folder) for index in range(len(self.inputs)))

    def _dump(self, index: int, folder: str) -> PassDump:
        snapshot = self.inputs[index]
        failed = index == len(self.inputs) - 1 and self.outcome.failure is not None
        name = pass_name(snapshot.spelling) if snapshot.pick and snapshot.spelling else snapshot.pick
        what = re.sub(r"[^\w.-]", "_", name or ("result" if snapshot.suffix == "mlir" else "input"))
        text = _TOO_LARGE if snapshot.text is None else snapshot.text
        return PassDump(
            name=f"{folder}{index + 1:03}-{snapshot.stage}-{what}.{snapshot.suffix}",
            stage=snapshot.stage,
            pass_name=name,
            text=without_folders(text if snapshot.suffix == "mlir" else without_debug_info(text)),
            changed=None if failed else self._is_changed(index),
            failed=failed,
        )

    def _is_changed(self, index: int) -> bool | None:
        """Return whether the pass changed its input, or None if its output was too large to keep."""
        snapshot = self.inputs[index]
        if index == len(self.inputs) - 1:
            return snapshot.suffix != "mlir"  # the last stage gives a binary
        output = self.inputs[index + 1].text
        return None if output is None else output != snapshot.text


def _snapshots(facts: Facts) -> Iterator[PassInput]:
    text: str | None = None
    steps = iter(facts.steps)
    for entry, following in itertools.zip_longest(facts.dumps, facts.dumps[1:]):
        if entry.text != "":  # the worker does not send again a text that has not changed
            text = entry.text
        stage = entry.stage
        if entry.binding:
            step = next(steps)
            yield PassInput(stage, text, "mlir", step.pick, step.pipeline)
        elif not entry.is_mlir:
            earlier = facts.stages[facts.stages.index(stage) - 1]
            yield PassInput(stage, text, "ll" if earlier == "llir" else earlier)
        elif following is None or not following.is_mlir:  # otherwise the next pass shows the same
            yield PassInput(stage, text, "mlir")


def _with_picks_of(case: IrCase, snapshots: list[PassInput]) -> list[PassInput]:
    """Number the uses of each binding as `case` does. It counts those that it left out too, and the worker does not."""
    uses: dict[str, int] = {}
    picked = iter(case.passes)
    renamed = []
    for snapshot in snapshots:
        if snapshot.pick and snapshot.stage == case.stage:
            binding = snapshot.pick.partition("#")[0]
            pick = next(picked, None) or f"{binding}#{uses.get(binding, 0) + 1}".removesuffix("#1")
            uses[binding] = int(pick.partition("#")[2] or 1)
            snapshot = replace(snapshot, pick=pick)
        renamed.append(snapshot)
    return renamed


def case_at(case: Case, traced: Trace, entering: PassInput, text: str) -> IrCase:
    """Return the case that runs the stage of `entering`, and all after it, on `text`."""
    language = traced.outcome.facts.language
    options = _literals(case.options)
    whole = IrCase(text, entering.stage, options, case.environment, case.target, language=language)
    return replace(whole, tool=case.tool, by_name=case.by_name) if isinstance(case, IrCase) else whole


def _literals(options: Pairs) -> Pairs:
    """Keep the options that are literals. The others are objects of its module, which only the front end reads."""

    def is_literal(text: str) -> bool:
        try:
            literal_value(text)
        except (ValueError, SyntaxError):
            return False
        return True

    return tuple((name, value) for name, value in options if is_literal(value))
