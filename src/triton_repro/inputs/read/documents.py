"""Files that hold Python and are not scripts to run as they are: Inductor's, logs, issues and notebooks."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.inputs.read import issue, notebook, script
from triton_repro.inputs.read.extract import Extract, parsed
from triton_repro.inputs.read.inductor import program as inductor
from triton_repro.inputs.read.inductor.program import Found, Page
from triton_repro.inputs.read.logs.streams import streams_of
from triton_repro.inputs.read.prose import Stated, stated_in
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.targets import machine_has_gpu
from triton_repro.system.text import decode, encoding_of

_LOG_LIMIT = 8 << 30  # the reader of IR refuses a larger one
_CHUNK = 4 << 20
_IR = re.compile(r"tt\.func|llvm\.func|target triple|\.entry ")
_GPU_IN_IR = re.compile(
    r'target"? ?= ?"?(?:cuda|hip):|compute-capability|\.target sm_|"target-cpu"|=gfx|amdhsa|Target: '
)


@dataclass(frozen=True)
class Document:
    name: str
    programs: Sequence[Callable[[], Extract]]  # likeliest first; each raises if it cannot or may not be run
    has_ir: bool = False
    log: str | None = None  # the text in which to look for IR, if that is not the file's
    stated: Stated = field(default_factory=Stated)
    ir_names_a_gpu: bool = False


def read_document(source: Script | IrFile, settings: Settings) -> Document | None:
    """None for a script, and for a file that has nothing for us but IR."""
    path, size = source.path, source.path.stat().st_size
    if path.suffix.lower() == ".ipynb":
        return _of_notebook(source, settings)
    if isinstance(source, Script):
        return _of_generated_code(path, settings) if size <= script.SIZE_LIMIT else None
    if size <= issue.SIZE_LIMIT:
        text = _tidy(decode(path.read_bytes()))
        if (body := issue.issue_in(text, path.suffix.lower())) is not None:
            return _of_issue(path, body, body is text, settings)
    first, text = _around_kernels(path) if size <= _LOG_LIMIT else (1, "")
    if found := _kernels_in_log(text):
        page = Page(str(path), text, first, str(path.absolute()))
        return Document(str(path), [_compiling(found, page, settings)], bool(_IR.search(text)))
    return None


def _tidy(text: str) -> str:
    return text.replace("\xa0", " ").replace("\u200b", "").rstrip("\x1a")


def _compiling(
    found: Sequence[Found], page: Page, settings: Settings, stated: Target | None = None, folder: Path | None = None
) -> Callable[[], Extract]:
    """A file in `folder` is the user's own, as any script is."""
    return lambda: inductor.program_for(
        found, page, trusted=folder is not None or settings.trust, asked=settings.target, stated=stated, folder=folder
    )


def _of_generated_code(path: Path, settings: Settings) -> Document | None:
    text = script.text_of(path)
    tree = parsed(text) if inductor.EMBEDDED in text or inductor.DECORATED in text else None
    if tree is None or any(map(_compiles_by_itself, ast.walk(tree))) or not (found := inductor.kernel_modules(text)):
        return None
    if ".run(" in text and "__main__" in text and settings.target is None and machine_has_gpu():
        return None  # it can launch its kernels here, and they may fail only then
    page = Page(str(path), text, file=str(path.absolute()))
    return Document(str(path), [_compiling(found, page, settings, folder=path.absolute().parent)])


def _compiles_by_itself(node: ast.AST) -> bool:
    is_launch = isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
    return is_launch or (isinstance(node, ast.Attribute) and node.attr in ("compile", "warmup"))


def _around_kernels(path: Path) -> tuple[int, str]:
    """The number and text of the lines around a log's first failed kernel, or else around its last kernels."""
    with path.open("rb") as file:
        encoding = encoding_of(file.read(64 << 10))
    line, before, window = 1, "", (1, "")
    with path.open(encoding=encoding, errors="replace") as log:
        chunks = iter(lambda: log.read(_CHUNK) + log.readline(_CHUNK), "")
        for chunk in chunks:
            if inductor.METADATA in chunk or inductor.FAILED in chunk:
                return line - before.count("\n"), _tidy(before + chunk + next(chunks, "")).removeprefix("\ufeff")
            if inductor.EMBEDDED in chunk or inductor.EMBEDDED in before:
                window = line - before.count("\n"), before + chunk
            line, before = line + chunk.count("\n"), chunk
    return window[0], _tidy(window[1]).removeprefix("\ufeff")


def _kernels_in_log(text: str) -> list[Found]:
    """Those that the log says failed. Failing that, those whose code it shows."""
    streams = (
        streams_of(text)
        if any(sign in text for sign in (inductor.FAILED, inductor.METADATA, inductor.EMBEDDED))
        else []
    )
    failed = [found for stream in streams for found in inductor.failed_kernels(stream)]
    return failed or [found for stream in streams for found in inductor.kernel_modules(stream)]


def _of_issue(path: Path, text: str, is_as_saved: bool, settings: Settings) -> Document:
    name, file = (f"{each}" if is_as_saved else f"{each}, its body" for each in (path, path.absolute()))
    blocks, page = issue.code_blocks(text), Page(name, text, file=file)
    stated = stated_in(issue.lines_outside(blocks, text))
    generated = {block: found for block in blocks if (found := inductor.kernel_modules(block.text))}

    def running(program: Sequence[issue.Block]) -> Extract:
        if not settings.trust:
            raise ReproError(
                f"{name}, {issue.lines_of(program)}: this Python is a stranger's, so it runs only with --trust.\n"
                "It can do all that you can: read it first."
            )
        try:
            return issue.extract_of(program, name, file)
        except SyntaxError as error:
            raise ReproError(f"{name}, line {error.lineno}: {error.msg}.\nThis is not valid Python; mend it.") from None

    scripts = issue.programs_of([block for block in blocks if block not in generated])
    programs: list[Callable[[], Extract]] = [
        functools.partial(running, each) for each in scripts[: issue.PROGRAMS_TRIED]
    ]
    logs = itertools.chain.from_iterable(map(_kernels_in_log, issue.logs_in(text)))
    groups = (list(logs), [found for group in generated.values() for found in group])
    programs += [
        _compiling(found, page, settings, stated.target) for found in dict.fromkeys(map(tuple, groups)) if found
    ]
    has_ir, log = bool(_IR.search(text)) or not programs, None if is_as_saved else text
    return Document(name, programs, has_ir, log, stated, bool(_GPU_IN_IR.search(text)))


def _of_notebook(source: Script | IrFile, settings: Settings) -> Document:
    path = source.path
    if path.stat().st_size > notebook.SIZE_LIMIT:
        limit = notebook.SIZE_LIMIT >> 20
        raise ReproError(f"{path} is larger than {limit} MiB, the limit for a notebook. Clear some of its outputs.")
    book = notebook.read_notebook(decode(path.read_bytes()), str(path))
    log, programs = book.outputs, [lambda: notebook.script_of(book, path, getattr(source, "arguments", ()))]
    stated = stated_in([*book.installs, *log[: issue.SIZE_LIMIT].split("\n")])
    if found := _kernels_in_log(log):
        page = Page(f"{path}, its outputs", log, file=f"{path.absolute()}, its outputs")
        programs.append(_compiling(found, page, settings, stated.target))
    stated = Stated() if machine_has_gpu() else stated  # the user's own notebook then runs as it is
    return Document(str(path), programs, bool(_IR.search(log)), log, stated, bool(_GPU_IN_IR.search(log)))
