"""Reads the text of an issue: its Python, its logs and its IR."""

import ast
import builtins
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from triton_repro.inputs.read.document import Document, Program, holds_ir, names_a_gpu_in_ir
from triton_repro.inputs.read.excerpts import Excerpt, excerpts_in, read_excerpts
from triton_repro.inputs.read.extract import MAIN, Extract, Listing, names_in, parse, parsed
from triton_repro.inputs.read.inductor.find import KernelText, kernel_modules, kernels_in_log
from triton_repro.inputs.read.inductor.forms import program_of
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.inputs.read.markdown import Block, code_blocks, lines_outside, logs_in
from triton_repro.inputs.read.pasted import without_paste_marks
from triton_repro.inputs.read.prose import stated_in
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.system.text import decode

SIZE_LIMIT = 1 << 20
SUFFIXES = (".md", ".markdown")
PROGRAMS_TRIED = 16  # each takes seconds to start

_SIGNS = re.compile(
    r"(?m)^[ >]{0,12}(?:```|~~~[ \w]*$)|^ {0,4}import (?:torch|triton)\b"
    r"|^\W{0,4}(?:Describe the (?:bug|issue)|Environment details|PyTorch version:)"
)
_STARTS_CODE = re.compile(r"[ >]{0,12}(?:import (?:torch|triton)\b|@(?:triton|gluon)\.jit\b)")
_USUAL_IMPORTS = {
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
}


def read_issue(source: Script | IrFile, settings: Settings) -> Document | None:
    """Return the parts of an issue, or None if the file is no issue."""
    path = source.path
    if isinstance(source, Script) or path.stat().st_size > SIZE_LIMIT:
        return None
    text = without_paste_marks(decode(path.read_bytes()))
    body = _body_in_json(text)
    if body is not None:
        name = f"{path}, its body"
        document = _document_of(body, name, f"{path.absolute()}, its body", settings)
        read_ir = functools.partial(excerpts_in, body, name)
        return _with_ir(document, body, read_ir)
    if path.suffix.lower() in SUFFIXES or _SIGNS.search(text):
        document = _document_of(text, str(path), str(path.absolute()), settings)
        return _with_ir(document, text, functools.partial(read_excerpts, path))
    return None


def _body_in_json(text: str) -> str | None:
    """Return the issue and its comments from what `gh issue view --json body,comments` prints."""
    if text.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            data = json.loads(text)
            comments = data["comments"] if isinstance(data.get("comments"), list) else []
            return "\n\n".join(part["body"] for part in [data, *comments]).replace("\r\n", "\n")
    return None


def _with_ir(document: Document, text: str, read_ir: Callable[[], Sequence[Excerpt]]) -> Document:
    if document.programs and not holds_ir(text):
        return document
    # With no program either, the reader of IR says what is missing.
    return replace(document, read_ir=read_ir, ir_names_a_gpu=names_a_gpu_in_ir(text))


def _document_of(text: str, name: str, file: str, settings: Settings) -> Document:
    """Return the programs of an issue: its own Python, then the kernels in its logs, then Inductor's code."""
    blocks = code_blocks(text)
    stated = stated_in(lines_outside([block for block in blocks if not block.is_a_session], text))
    generated = {block: kernel_modules(block.text) for block in blocks}
    logged = {log: kernels_in_log(log.text) for log in logs_in(text)}

    scripts = [
        _program(group, name, file, settings)
        for group in _programs_in([each for each in blocks if not generated[each]])
    ]
    programs = scripts[:PROGRAMS_TRIED]
    page = Page(name, text, file=file)
    for found in dict.fromkeys([_joined(logged.values()), _joined(generated.values())]):
        if found:
            programs.append(program_of(found, page, settings, stated.target))

    not_run = [f"{each.name}: only the first {PROGRAMS_TRIED} programs are tried" for each in scripts[PROGRAMS_TRIED:]]
    for line in _starts_of_other_code([log for log in logged if not logged[log]], blocks):
        not_run.append(f"the code at line {line} of {name}: it has no fence, or is not valid Python")
    return Document(name, programs, stated=stated, not_run=not_run)


def _joined(groups: Iterable[Sequence[KernelText]]) -> tuple[KernelText, ...]:
    return tuple(found for group in groups for found in group)


def _starts_of_other_code(parts: Sequence[Block], taken: Sequence[Block]) -> list[int]:
    """Return the first line of each part that starts Triton code, and is in none of the blocks `taken`."""
    taken_lines = {line for block in taken for line in block.span}
    starts = []
    for part in parts:
        for number, line in enumerate(part.text.split("\n"), part.first_line):
            if number not in taken_lines and _STARTS_CODE.match(line):
                starts.append(number)
                break
    return starts


def _programs_in(blocks: Sequence[Block]) -> list[list[Block]]:
    """Group the blocks. One goes on with the program before it if it uses a name that only that program defines."""
    programs: list[list[Block]] = []
    defined: set[str] = set()
    for block in blocks:
        tree = parsed(block.text) or ast.Module([], [])
        unbound = names_in(tree).unbound - vars(builtins).keys()
        if not unbound & defined:
            programs.append([])
            defined = set()
        programs[-1].append(block)
        for statement in tree.body:
            defined |= {statement.name} if hasattr(statement, "name") else names_in(statement).bound
    return programs


def _program(blocks: Sequence[Block], name: str, file: str, settings: Settings) -> Program:
    lines = "lines " + ", ".join(f"{block.span[0]}-{block.span[-1]}" for block in blocks)
    what = f"the Python of {name}, {lines}"

    def make() -> Extract:
        if not settings.trust:
            raise ReproError(
                f"{name}, {lines}: this Python code could read or change your files, so it runs only with --trust.\n"
                "Read it first. If you trust it, run again with that option."
            )
        try:
            code = _listing_of(blocks, file)
            unbound = names_in(parse(code.text)).unbound
        except SyntaxError as error:
            raise ReproError(f"{name}, line {error.lineno}: {error.msg}.\nThis is not valid Python; fix it.") from None
        notes = [f"Running {what}."]
        imports = [line for module, line in _USUAL_IMPORTS.items() if module in unbound]
        if imports:
            notes.append(f"It lacks imports, so these were added: {'; '.join(imports)}.")
        return Extract(name, {MAIN: Listing().add(imports).extend(code)}, notes)

    return Program(what, make)


def _listing_of(blocks: Sequence[Block], file: str) -> Listing:
    """Join the blocks. Raises SyntaxError, with the line in the issue."""
    code = Listing()
    for block in blocks:
        if parsed(block.text) is None:
            parse("\n" * (block.first_line - 1) + block.text)
        code.add(block.text.split("\n"), file, block.first_line)
    return code
