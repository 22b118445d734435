"""Inductor's kernels, from a kernel's file, `output_code.py` or a log, as a program of ours that compiles them."""

from __future__ import annotations

import ast
import builtins
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.inputs.read.extract import MAIN, Extract, Listing, names_in, parse, parsed
from triton_repro.inputs.read.inductor.device_code import MODULES, first_objection, members_in
from triton_repro.inputs.read.inductor.metadata import Metadata, metadata_in_decorator, metadata_in_log
from triton_repro.lang.python.limits import admit
from triton_repro.model.case import SourceLine, Target
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import EXAMPLES
from triton_repro.worker.boot import PACKAGE
from triton_repro.worker.protocol.inductor import KernelPlan
from triton_repro.worker.shared.syntax import statements

FAILED = "Triton compilation failed"
METADATA = "metadata: {'signature'"
EMBEDDED = "async_compile.triton("
DECORATED = "@triton_heuristics."
KERNEL_LIMIT = 1000

_LINES_APART = 256  # between two lines of one writer in a log
_IMPORTS = {
    "libdevice": "from triton.language.extra import libdevice",
    "tl_math": "from triton.language import math as tl_math",
    "triton_helpers": "from torch._inductor.runtime import triton_helpers",
}
_OPENING = re.compile(re.escape(EMBEDDED) + r"""\s*['"]\w+['"],\s*r?('''|\"\"\")""")
_DEFINITION = re.compile(r"\bdef (\w+)\(")
_ERROR = re.compile(r"[\w.]+(?:Error|Exception)[:(]")
_OBJECT = re.compile(r"<[\w.]+(?: object at 0x[0-9a-f]+|: [^<>]{1,40})>")  # a repr that is not Python


@dataclass(frozen=True)
class Found:
    """The text of one kernel's module. If it is from a failure's log, it has only the kernel, and then `metadata`."""

    text: str
    metadata: str | None = None
    error: str | None = field(default=None, compare=False)  # as the log has it


def failed_kernels(log: str) -> list[Found]:
    """`log` is one writer's, without prefixes. The metadata of a kernel that was cut off is empty."""
    found, source = list[Found](), list[str]()
    for line in log.split("\n"):
        if re.match(r"def \w+\(", line):
            source = [line]
        elif source and line.startswith(METADATA):
            found.append(Found("\n".join(source) + "\n", line.partition(" ")[2]))
            source = []
        elif source:
            source.append(line)
        elif found and not found[-1].error and _ERROR.match(line):
            found[-1] = replace(found[-1], error=line)
    cut_off = re.search(rf"{FAILED}: \w+\s+(def \w+\()", log)
    return found or ([Found(cut_off[1], "")] if cut_off else [])


def kernel_modules(text: str) -> list[Found]:
    """Those that are embedded in the code of a graph, or else `text` itself, if it is a kernel's file."""
    found, end = list[Found](), 0
    while opening := _OPENING.search(text, end):
        if (end := text.find(opening[1], opening.end())) < 0:
            return [*found, Found(text[opening.end() :], "")]
        match parsed(text[opening.start(1) - (text[opening.start(1) - 1] == "r") : end + 3]):
            case ast.Module(body=[ast.Expr(value=ast.Constant(value=str(source)))]):
                found.append(Found(source))
    tree = None if found or DECORATED not in text else parsed(text)
    return [Found(text)] if tree and any(map(_heuristic_of, tree.body)) else found


class Page:
    """The user's file, in which the lines of a kernel are looked up again, whatever was put before them."""

    def __init__(self, name: str, text: str, first: int = 1, file: str | None = None) -> None:
        self.name, self._file, self._first, self._lines = name, file or name, first, text.split("\n")
        self._definitions: dict[str, list[int]] = {}
        for at, line in enumerate(self._lines):
            if "def " in line and (found := _DEFINITION.search(line)):
                self._definitions.setdefault(found[1], []).append(at)

    def places(self, lines: Sequence[str], start: int, end: int) -> dict[int, SourceLine]:
        """For the function from line `start` to line `end` of `lines`. None are given unless all are found."""
        name = _DEFINITION.search(lines[start - 1])
        tries = (self._follow(lines, start, end, at) for at in self._definitions.get(name[1] if name else "", [])[:32])
        return min(filter(None, tries), key=lambda found: max(found.values()).line - found[start].line, default={})

    def _follow(self, lines: Sequence[str], start: int, end: int, at: int) -> dict[int, SourceLine]:
        places = {}
        for number in range(start, end + 1):
            if wanted := lines[number - 1].strip():
                ahead = range(at, min(at + _LINES_APART, len(self._lines)))
                if (at := next((each + 1 for each in ahead if wanted in self._lines[each]), 0)) == 0:
                    return {}
                places[number] = SourceLine(self._file, at - 1 + self._first)
        return places

    def where(self, place: SourceLine | None) -> str:
        return f"{self.name}, line {place.line}" if place else self.name


def program_for(
    found: Sequence[Found],
    page: Page,
    *,
    trusted: bool,
    asked: Target | None,
    stated: Target | None,
    folder: Path | None,
) -> Extract:
    """`asked` is the user's target, and `stated` one that the rest of the text names."""
    found = list(dict.fromkeys(found))
    _check_count(len(found), page)
    files, kernels, errors = {}, [], []
    for number, each in enumerate(found, 1):
        try:
            files[f"inductor_{number}.py"], read = _module(each, page, trusted)
            kernels += [(f"inductor_{number}", *kernel) for kernel in read]
        except ReproError as error:
            if each.metadata != "":  # another rank may have logged all of a kernel that was cut off
                raise
            errors.append(error)
    _check_count(len(kernels), page)  # one module may have many
    if not kernels:
        raise (
            errors[0] if errors else ReproError(f"{page.name} holds no kernel with Inductor's metadata. Give its file.")
        )
    named = next((target for _, _, metadata, _ in kernels if (target := metadata.target)), stated)
    if (target := asked or named) is None:
        raise ReproError(f"{page.name} does not say which GPU it is for. Name it with --target, such as {EXAMPLES}.")
    what = f"kernel `{kernels[0][1]}`" if len(kernels) == 1 else f"{len(kernels)} kernels"
    notes = [*(error.cause for error in errors), f"Taking Inductor's {what} from {page.name}, for {target}."]
    if named and str(named) != str(target):
        notes.append(f"It was made for {named}, and is compiled for {target}, as --target says.")
    if len(found) == 1 and found[0].error:
        notes.append(f"There it failed with: {found[0].error[:200]!r}")
    if any(metadata.heuristic for _, _, metadata, _ in kernels):
        notes.append("Block sizes are not stated, so each that the installed torch would try is compiled.")
    plan = [_plan_for(module, name, metadata, members, target) for module, name, metadata, members in kernels]
    call = f"main({json.dumps(plan)!r}, {page.name!r}, trusted={trusted})"
    main = Listing().add([f"from {PACKAGE}.record.inductor_kernels import main", call])
    return Extract(page.name, {**files, MAIN: main}, notes, target, folder)


def _plan_for(module: str, kernel: str, metadata: Metadata, members: set[str], target: Target) -> KernelPlan:
    return {
        "module": module,
        "kernel": kernel,
        "members": sorted(members),
        "signature": metadata.signature,
        "constants": metadata.constants,
        "hints": metadata.hints,
        "options": metadata.options,
        "configs": metadata.configs,
        "device": metadata.device if metadata.target == target else {},
        "heuristic": metadata.heuristic,
        "heuristic_arguments": metadata.heuristic_arguments,
    }


def _check_count(kernels: int, page: Page) -> None:
    if kernels > KERNEL_LIMIT:
        raise ReproError(f"{page.name} holds more than {KERNEL_LIMIT:,} kernels, the limit. Give the one that fails.")


def _module(found: Found, page: Page, trusted: bool) -> tuple[Listing, list[tuple[str, Metadata, set[str]]]]:
    """Our copy of a kernel's module, and each kernel in it with what it takes from Triton and Inductor."""
    name = (_DEFINITION.findall(found.text) or ["?"])[-1 if found.metadata is None else 0]
    if found.metadata == "":
        raise ReproError(f"{page.name}: the kernel `{name}` is cut off.\nGive all of the text, or the kernel's file.")
    try:
        admit(found.text)
        tree = parse(found.text)
        ast.unparse(tree)  # a number may be too long to print
    except (SyntaxError, ValueError) as error:
        raise ReproError(
            f"{page.name}: the kernel `{name}` is not valid Python: {getattr(error, 'msg', error)}.\n"
            "Pasting often loses indentation or breaks lines; give the raw text instead."
        ) from None
    lines, places, kernels = found.text.split("\n"), dict[int, SourceLine](), []
    body = [statement for statement in tree.body if found.metadata or _is_needed(statement, trusted)]
    for function in (statement for statement in body if isinstance(statement, ast.FunctionDef)):
        places |= page.places(lines, function.lineno, function.end_lineno or function.lineno)
        try:
            kernels += [(function.name, metadata) for metadata in _take_metadata(function, found)]
        except (ValueError, SyntaxError) as error:
            raise ReproError(
                f"{page.where(places.get(function.lineno))}: the metadata of `{function.name}` cannot be read: "
                f"{getattr(error, 'msg', error)}.\nGive it whole, as Inductor wrote it, or give the program."
            ) from None
    tree.body = body
    unbound = names_in(tree)[1]
    if missing := sorted(unbound - MODULES - vars(builtins).keys()):
        raise ReproError(
            f"{page.name}: `{name}` uses `{missing[0]}`, which is not defined beside it.\n"
            "Give the kernel's file or output_code.py, which TORCH_COMPILE_DEBUG=1 writes."
        )
    if not trusted and (objection := first_objection(body)):
        raise ReproError(
            f"{page.where(places.get(getattr(objection[0], 'lineno', 0)))}: `{name}` has {objection[1]}, which is not "
            "plainly device code, so it is compiled only with --trust.\nTriton runs such code as Python: read it first."
        )
    listing = Listing().add(["import triton", "import triton.language as tl"])
    listing.add(line for module, line in _IMPORTS.items() if module in unbound)
    # Printed from the tree that was checked, so that no comment or odd spelling can mean something else to Triton.
    text = ast.unparse(tree)
    pairs = zip(statements(tree), statements(parse(text)), strict=True)
    moved = {new.lineno: places[old.lineno] for old, new in pairs if old.lineno in places}
    members = members_in(tree)
    return listing.extend(Listing(text.split("\n"), moved)), [(*kernel, members) for kernel in kernels]


def _take_metadata(function: ast.FunctionDef, found: Found) -> Iterator[Metadata]:
    """Leaves the function with only Triton's decorator."""
    if found.metadata:
        function.decorator_list = [ast.Attribute(ast.Name("triton", ast.Load()), "jit", ast.Load())]
        match parse(_OBJECT.sub("None", found.metadata.strip())).body:
            case [ast.Expr(value=value)]:
                yield metadata_in_log(value, function)
    elif decorator := _heuristic_of(function):
        function.decorator_list.remove(decorator)
        yield metadata_in_decorator(decorator, function)


def _heuristic_of(statement: ast.stmt) -> ast.Call | None:
    calls = (each for each in getattr(statement, "decorator_list", ()) if isinstance(each, ast.Call))
    return next((call for call in calls if f"@{ast.unparse(call.func)}".startswith(DECORATED)), None)


def _is_needed(statement: ast.stmt, trusted: bool) -> bool:
    """Not the code that finds a GPU or times the kernel. A stranger's imports give way to ours."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        text = ast.unparse(statement)
        return trusted and not re.search(r"^(?:import|from) torch\b|__future__|AttrsDescriptor", text)
    if isinstance(statement, ast.FunctionDef):
        return bool(statement.decorator_list)
    return isinstance(statement, ast.Assign | ast.AnnAssign | ast.ClassDef)
