"""Makes our own copy of a kernel's module, with nothing in it that has not been checked."""

import ast
import builtins
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_repro.inputs.read.extract import Listing, names_in, parse
from triton_repro.inputs.read.inductor.device_code import MODULES, first_objection, members_in
from triton_repro.inputs.read.inductor.find import KernelText, heuristic_of
from triton_repro.inputs.read.inductor.metadata import Metadata, metadata_in_decorator, metadata_in_log
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.lang.python.limits import admit
from triton_repro.model.case import SourceLine
from triton_repro.model.errors import ReproError
from triton_repro.worker.shared.syntax import statements

_IMPORTS = {
    "libdevice": "from triton.language.extra import libdevice",
    "tl_math": "from triton.language import math as tl_math",
    "triton_helpers": "from torch._inductor.runtime import triton_helpers",
}
_OBJECT = re.compile(r"<[\w.]+(?: object at 0x[0-9a-f]+|: [^<>]{1,40})>")  # a repr that is not Python

_Places = Mapping[int, SourceLine]  # in the user's file, by line of the module


@dataclass(frozen=True)
class Kernel:
    name: str
    metadata: Metadata


@dataclass(frozen=True)
class Module:
    listing: Listing
    kernels: Sequence[Kernel]
    members: Sequence[str]  # the dotted names that it takes from Triton and Inductor


def module_of(found: KernelText, page: Page, *, trusted: bool) -> Module:
    """Return our copy of the module. Raises ReproError if it is damaged, incomplete, or needs --trust."""
    tree = _tree_of(found, page)
    if not found.metadata:
        tree.body = [statement for statement in tree.body if _is_needed(statement, trusted=trusted)]
    lines = found.text.split("\n")
    places: dict[int, SourceLine] = {}
    kernels = []
    for function in tree.body:
        if isinstance(function, ast.FunctionDef):
            places |= page.places(lines, function.lineno, function.end_lineno or function.lineno)
            if metadata := _take_metadata(function, found, page.where(places.get(function.lineno))):
                kernels.append(Kernel(function.name, metadata))
    unbound = names_in(tree).unbound
    if missing := sorted(unbound - MODULES - vars(builtins).keys()):
        raise ReproError(
            f"{page.name}: `{found.name}` uses `{missing[0]}`, which is not defined beside it.\n"
            "Give the kernel's file or output_code.py, which TORCH_COMPILE_DEBUG=1 writes."
        )
    if not trusted:
        _require_device_code(tree, found, page, places)
    listing = Listing().add(["import triton", "import triton.language as tl"])
    listing.add(line for module, line in _IMPORTS.items() if module in unbound)
    return Module(listing.extend(_printed(tree, places)), kernels, sorted(members_in(tree)))


def _tree_of(found: KernelText, page: Page) -> ast.Module:
    try:
        admit(found.text)
        tree = parse(found.text)
        ast.unparse(tree)  # a number may be too long to print
    except (SyntaxError, ValueError) as error:
        raise ReproError(
            f"{page.name}: the kernel `{found.name}` is not valid Python: {getattr(error, 'msg', error)}.\n"
            "Pasting often loses indentation or breaks lines; give the raw text instead."
        ) from None
    return tree


def _is_needed(statement: ast.stmt, *, trusted: bool) -> bool:
    """Tell a kernel's parts from the code that finds a GPU or times it. A stranger's imports give way to ours."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        text = ast.unparse(statement)
        return trusted and not re.search(r"^(?:import|from) torch\b|__future__|AttrsDescriptor", text)
    if isinstance(statement, ast.FunctionDef):
        return bool(statement.decorator_list)
    return isinstance(statement, ast.Assign | ast.AnnAssign | ast.ClassDef)


def _take_metadata(function: ast.FunctionDef, found: KernelText, place: str) -> Metadata | None:
    """Return a kernel's metadata, and leave the function with only Triton's decorator. A helper has none."""
    try:
        if found.metadata:
            function.decorator_list = [ast.Attribute(ast.Name("triton", ast.Load()), "jit", ast.Load())]
            match parse(_OBJECT.sub("None", found.metadata.strip())).body:
                case [ast.Expr(value=value)]:
                    return metadata_in_log(value, function)
        elif decorator := heuristic_of(function):
            function.decorator_list.remove(decorator)
            return metadata_in_decorator(decorator, function)
    except (ValueError, SyntaxError) as error:
        raise ReproError(
            f"{place}: the metadata of `{function.name}` cannot be read: {getattr(error, 'msg', error)}.\n"
            "Give it whole, as Inductor wrote it, or give the program."
        ) from None
    return None


def _require_device_code(tree: ast.Module, found: KernelText, page: Page, places: _Places) -> None:
    if objection := first_objection(tree.body):
        node, what = objection
        place = page.where(places.get(getattr(node, "lineno", 0)))
        raise ReproError(
            f"{place}: `{found.name}` has {what}, which is not plainly device code, so it is compiled only with "
            "--trust.\nTriton runs such code as Python: read it first."
        )


def _printed(tree: ast.Module, places: _Places) -> Listing:
    """Print the tree that was checked, so that no comment or odd spelling can mean something else to Triton."""
    text = ast.unparse(tree)
    pairs = zip(statements(tree), statements(parse(text)), strict=True)
    moved = {new.lineno: places[old.lineno] for old, new in pairs if old.lineno in places}
    return Listing(text.split("\n"), moved)
