"""Stages, passes and printed IR."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..locations import without_locations
from .modules import compiler_module, native

if TYPE_CHECKING:
    from ...protocol.probe import IrForm

_PTXAS_FLAG = re.compile(r"(?<= )(?:--regAllocOptLevel=\d+|-suppress-debug-info|-lineinfo|-g)(?= )")


class PassBinding(NamedTuple):
    """A function that adds a pass to a pass manager."""

    dotted_name: str  # passes.ttgpuir.add_pipeline
    module: ModuleType
    name: str  # in `module`


def watch_stages(on_stages: Callable[[dict[str, Any], str], None]) -> None:
    """Call `on_stages(stages, language)` in each compile, once the back end has listed its stages.

    `stages` maps each name to the function that runs it, and `on_stages` may replace those.
    """
    compiler = compiler_module()
    real_make_backend = compiler.make_backend

    def make_backend(*arguments: Any) -> Any:
        backend = real_make_backend(*arguments)
        real_add_stages = backend.add_stages

        def add_stages(stages: dict[str, Any], *rest: Any) -> None:
            real_add_stages(stages, *rest)
            language = str(rest[1].name) if len(rest) > 1 else "TRITON"  # before Gluon, `rest` has only the options
            on_stages(stages, language)

        backend.add_stages = add_stages
        return backend

    compiler.make_backend = make_backend


def pass_bindings() -> Iterator[PassBinding]:
    return _bindings_in(native(), ())


def _bindings_in(module: ModuleType, path: tuple[str, ...]) -> Iterator[PassBinding]:
    for name, value in list(vars(module).items()):
        if isinstance(value, ModuleType):
            if value.__name__.startswith(module.__name__ + "."):
                yield from _bindings_in(value, (*path, name))
        elif callable(value) and not isinstance(value, type) and not name.startswith("_"):
            dotted_name = ".".join((*path, name))
            if "passes." in dotted_name or "pass_manager" in str(value.__doc__):  # forks choose their own places
                yield PassBinding(dotted_name, module, name)


def pipeline_text(manager: Any, reproducer: str) -> str | None:
    """Return a pass manager's passes as `triton-opt` writes them.

    Where the bindings cannot, return None. The next run then writes them to the file `reproducer`, even if it crashes.
    """
    if hasattr(manager, "get_pipeline_str"):
        return _without_anchor(manager.get_pipeline_str())
    os.environ["TRITON_REPRODUCER_PATH"] = reproducer
    return None


def pipeline_in_reproducer(path: str) -> str | None:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        if found := re.search(r'(?m)^ *pipeline: "[\w.]+\((.*)\)"', file.read()):
            return _without_anchor(found[1])
    return None


def _without_anchor(pipeline: str) -> str:
    """Remove the `any(...)` around a pipeline, with which `triton-opt` would run a pass on each function."""
    return re.sub(r"(?s)^any\((.*)\)$", r"\1", pipeline.strip())


def text_without_locations(module: Any) -> str:
    if hasattr(module, "str_nodebug"):
        return str(module.str_nodebug())
    return without_locations(str(module))


def text_between_passes(module: Any) -> str:
    """Print a module without locations, in a way that is safe in the middle of a stage.

    Where a pass runs on a thread of its own, the debug scopes that it makes go with that thread. Printing a lowered
    module's locations then reads freed memory. Only `dump` leaves them out in such releases.
    """
    if hasattr(module, "str_nodebug"):
        return text_without_locations(module)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        module.dump()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        text = file.read()
    return text if "llvm.func" in text else text_without_locations(module)  # `dump` writes every layout in full


def printed(module: Any, form: IrForm) -> str:
    """Print a module. "located" is the usual syntax with locations, and "generic" spoils the module."""
    if form == "generic":
        # No binding asks for it, but a module that does not verify prints so, and this attribute lacks a dialect.
        is_set = True
        module.set_attr("print_generic", native().ir.builder(module.context).get_bool_attr(is_set))
        return re.sub(r" \{print_generic = true\}|print_generic = true, |, print_generic = true", "", str(module))
    return text_without_locations(module) if form == "usual" else str(module)


def watch_tool_flags(note: Callable[[list[str]], None]) -> None:
    """Call `note` with the flags that this release gives to ptxas, or to LLVM's code generator as llc takes them."""

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            command = " ".join(map(str, details[1]))
            if "--gpu-name" in command:
                note(_PTXAS_FLAG.findall(command))

    def translate_to_asm(text: str, triple: str, processor: str, features: str, *rest: Any, **keywords: Any) -> Any:
        note([f"-mattr={features}"] if features else [])
        return real_translate(text, triple, processor, features, *rest, **keywords)

    sys.addaudithook(on_event)
    llvm = getattr(native(), "llvm", None)
    real_translate: Any = getattr(llvm, "translate_to_asm", None)
    if real_translate:
        vars(llvm)["translate_to_asm"] = translate_to_asm
