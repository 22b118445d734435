"""Writes the IR before every pass into a folder."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.case import IrCase
from triton_repro.describe import headline
from triton_repro.errors import Inconclusive, ReproError
from triton_repro.failure import Outcome
from triton_repro.inputs.capture import open_suspects
from triton_repro.inputs.finding import Suspect
from triton_repro.inputs.source import Input
from triton_repro.lit import with_header
from triton_repro.oracle.prober import Prober
from triton_repro.oracle.trace import PassDump, Trace, trace
from triton_repro.settings import Listener, Settings
from triton_repro.shrink.ir_start import case_at
from triton_repro.system.files import write_atomically

INDEX = "index.txt"
_INDEX_TITLE = "IR before each pass, written by `repro dump`.\n"


@dataclass(frozen=True)
class Dumped:
    suspect: Suspect
    outcome: Outcome
    passes: Sequence[PassDump]
    others: Sequence[tuple[int, Suspect]]  # the program's other compiles, by --pick number


def dump(source: Input, folder: Path, settings: Settings, listener: Listener) -> Dumped:
    """A program's compiles that failed come before those that did not."""
    if folder.exists() and not folder.is_dir():
        raise ReproError(f"-o {folder}: this is a file. Give the name of a folder.")
    with contextlib.ExitStack() as stack:
        prober, suspects = open_suspects(source, settings, listener, stack, keep_passing=True)
        if settings.pick > len(suspects):
            raise ReproError(f"--pick {settings.pick}: there are only {len(suspects)} compiles. Pick one of those.")
        listener.working("Compiling, one pass at a time")
        suspect, traced = _trace_suspect(suspects[settings.pick - 1], prober)
        version = prober.triton.version
    if traced.outcome.unknown and not traced.snapshots:
        raise Inconclusive(f"There is no IR to write: {traced.outcome.unknown}.\nRun `repro doctor`.")
    passes = traced.dumps()
    files = {one.name: _as_input(one, at, suspect, traced, version) for at, one in enumerate(passes)}
    _write(folder, {**files, INDEX: _index(passes, traced.outcome)})
    others = [(number, other) for number, other in enumerate(suspects, 1) if number != settings.pick]
    return Dumped(suspect, traced.outcome, passes, others)


def status(one: PassDump) -> str:
    return "FAILED" if one.failed else {True: "changed", False: "unchanged", None: "too large"}[one.changed]


def _trace_suspect(suspect: Suspect, prober: Prober) -> tuple[Suspect, Trace]:
    traced = trace(suspect.case, prober)
    if not traced.snapshots and suspect.gaps and suspect.fallback:
        return _trace_suspect(suspect.fallback, prober)
    return suspect, replace(traced, outcome=prober.with_symbols(traced.outcome))


def _as_input(one: PassDump, at: int, suspect: Suspect, traced: Trace, version: str) -> str:
    """With a RUN line for its pass, so that lit and `repro shrink` can take the file as it is."""
    snapshot = traced.snapshots[at]
    if snapshot.suffix == "mlir" and not snapshot.spelling:
        return one.text
    case: IrCase = case_at(suspect.case, traced, snapshot, one.text)
    return with_header(case, [snapshot.spelling] if snapshot.spelling else [], version)


def _index(passes: Sequence[PassDump], outcome: Outcome) -> str:
    ending = headline(outcome.failure) if outcome.failure else outcome.unknown or "Every stage compiled"
    rows = "".join(f"{status(one):<10} {one.name}\n" for one in passes)
    return f"{_INDEX_TITLE}{ending}.\n\n{rows}"


def _write(folder: Path, files: Mapping[str, str]) -> None:
    """Only the files that an earlier dump lists as its own are replaced or removed."""
    try:
        earlier = _earlier_dump(folder)
        for name in files.keys() - earlier:
            if (folder / name).exists() or (folder / name).is_symlink():
                raise ReproError(
                    f"-o {folder}: {name} is there already, and is not from a dump. Choose another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        # The index lists the old and the new while both are there, so that a dump that is killed can be repeated.
        listing = "".join(f"{'writing':<10} {name}\n" for name in sorted({*earlier, *files} - {INDEX}))
        write_atomically(folder / INDEX, (_INDEX_TITLE + listing).encode(), durable=False)
        for name in earlier - files.keys():
            (folder / name).unlink(missing_ok=True)
        for name, text in files.items():
            write_atomically(folder / name, text.encode(), durable=False)
    except OSError as error:
        raise ReproError(f"Cannot write {folder}: {error.strerror}. Choose another place with -o.") from None


def _earlier_dump(folder: Path) -> set[str]:
    index = (folder / INDEX).read_text("utf-8", "replace") if (folder / INDEX).is_file() else ""
    if not index.startswith(_INDEX_TITLE):
        return set()
    return {INDEX, *re.findall(r"(?m)^.{10} (\d{3,}-[\w.-]+)$", index)}
