"""Offers Inductor's kernels as a program: those of its own files, and those that another reader has found."""

import ast
import functools
from collections.abc import Sequence

from triton_repro.inputs.read import script
from triton_repro.inputs.read.document import Document, Program
from triton_repro.inputs.read.extract import parsed
from triton_repro.inputs.read.inductor.find import DECORATED, EMBEDDED, KernelText, kernel_modules
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.inputs.read.inductor.program import program_for
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.case import Target
from triton_repro.model.settings import Settings
from triton_repro.model.targets import machine_has_gpu


def read_generated_code(source: Script | IrFile, settings: Settings) -> Document | None:
    """Return the kernels of a kernel's file or of `output_code.py`, or None for any other file."""
    path = source.path
    if not isinstance(source, Script) or path.stat().st_size > script.SIZE_LIMIT:
        return None
    text = script.text_of(path)
    found = kernel_modules(text) if _only_defines_kernels(text) else []
    if not found:
        return None
    if ".run(" in text and "__main__" in text and settings.target is None and machine_has_gpu():
        return None  # it can launch its kernels here, and they may fail only then
    page = Page(str(path), text, file=str(path.absolute()))
    # It is the user's own, as any script is.
    make = functools.partial(
        program_for, found, page, trusted=True, asked=settings.target, folder=path.absolute().parent
    )
    return Document(str(path), [Program(f"Inductor's kernels in {path}", make)])


def program_of(found: Sequence[KernelText], page: Page, settings: Settings, stated: Target | None = None) -> Program:
    """Return the program for kernels from a stranger's text. `stated` is a GPU that the rest of the text names."""
    make = functools.partial(program_for, found, page, trusted=settings.trust, asked=settings.target, stated=stated)
    return Program(f"Inductor's kernels in {page.name}", make)


def _only_defines_kernels(text: str) -> bool:
    tree = parsed(text) if EMBEDDED in text or DECORATED in text else None
    return tree is not None and not any(map(_compiles_by_itself, ast.walk(tree)))


def _compiles_by_itself(node: ast.AST) -> bool:
    is_launch = isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
    return is_launch or (isinstance(node, ast.Attribute) and node.attr in ("compile", "warmup"))
