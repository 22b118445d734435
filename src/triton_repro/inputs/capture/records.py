"""What the hook inside the user's program writes down (worker/record/ and worker/gpu/), as suspects."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_repro.model.case import Target, case_from_json, pairs
from triton_repro.model.codec import Json
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Raised, Resources
from triton_repro.model.toolchain import Toolchain


class Record(msgspec.Struct):
    """One compile, or one launch."""

    kernel: str
    module: str | None = None
    case: Json | None = None
    ir_case: Json | None = None  # it lacks its text until the front end has run
    gaps: Sequence[str] = ()
    is_too_deep: bool = False  # it nests too deeply to be described
    config: Mapping[str, str] | None = None
    configs: Sequence[Mapping[str, str]] = ()
    error: Sequence[str] = ()  # the class of the exception that ended it, and the bases of that
    exception: Sequence[Raised] = ()
    programs: Mapping[str, str] = {}
    derived: Sequence[str] = ()
    read_by_heuristics: Sequence[str] | None = None
    tuned: Sequence[str] = ()
    config_arguments: Sequence[Mapping[str, str] | None] = ()
    resources: Resources | None = None  # of a compile that succeeded
    started: str = ""  # orders the records
    pid: int = 0
    cpu_seconds: float = 0.0  # of its process, as it began
    python: str = ""
    triton: str = ""  # the folder that holds the package

    @property
    def is_crash(self) -> bool:
        """Tell a crash from a front-end error, which programs provoke to test for a feature or a config."""
        return "CompilationError" not in self.error

    def is_shown_in(self, output: str) -> bool:
        """Tell whether the program printed this compile's exception."""
        first_lines = ((error.text.strip() or error.types[0]).splitlines()[0] for error in self.exception)
        return any(line in output for line in first_lines)

    def suspect(self, data: Json, target: Target | None = None) -> Suspect:
        """Return the suspect for `data`, which is this record's case or its IR case."""
        case = case_from_json(data)
        if target and (target.backend, target.arch) == (case.target.backend, case.target.arch):
            case = replace(case, target=target)  # under the name that the user gave it
        suspect = Suspect(case, self.kernel, self.module, self.config, self.configs, gaps=self.gaps)
        suspect = replace(suspect, derived=self.derived, read_by_heuristics=self.read_by_heuristics)
        return replace(suspect, tuned=self.tuned, config_arguments=self.config_arguments)

    def trace_origins(self, moved: Callable[[str, int], tuple[str, int]], scratch: Path) -> None:
        """Point the kernel's lines at the user's file, and not at our copy. Source in `scratch` is gone by now."""
        if self.case:
            places = ((line, *moved(file, number)) for line, (file, number) in self.case["origins"].items())
            self.case["origins"] = {line: (file, at) for line, file, at in places if not file.startswith(str(scratch))}

    def toolchain(self, given: Toolchain) -> Toolchain:
        """Return the Triton that compiled this. A program may start another Python, or change its path."""
        folder = Path(self.triton)
        installed = folder.name in ("site-packages", "dist-packages") and Path(self.python).parents[1] in folder.parents
        folders = given.folders if installed or folder in given.folders else (folder, *given.folders[1:])
        return Toolchain(self.python, folders, pairs(self.programs))


def suspects_of(records: Sequence[Record], target: Target | None) -> list[Suspect]:
    """Return a suspect for each distinct case. Ranks that crash alike give one."""
    return distinct(suspect_of(record, target) for record in records)


def distinct(suspects: Iterable[Suspect | None]) -> list[Suspect]:
    """Keep one suspect for each case."""
    return list({suspect.case: suspect for suspect in suspects if suspect}.values())


def suspect_of(record: Record, target: Target | None) -> Suspect | None:
    """Return the kernel as a suspect, or else its IR, or None if neither could be recorded."""
    from_ir = record.suspect(record.ir_case, target) if record.ir_case and "text" in record.ir_case else None
    if record.case:
        return replace(record.suspect(record.case, target), fallback=from_ir)
    if from_ir and from_ir.gaps:
        note = f"Reducing its IR, because the kernel cannot be copied out of the program ({from_ir.gaps[0]})."
        return replace(from_ir, notes=[note])
    return from_ir
