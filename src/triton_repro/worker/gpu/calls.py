"""Describes a launch as a Case: one through the JIT, or one of a kernel that was compiled before."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import re
import sys
import types
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..record.callers import Launch, split_call
from ..record.describe import describe_compile, triton_folder
from ..shared import compat
from ..standalone.arguments import argument_source
from ..standalone.module import StandaloneModule
from . import inductor, repeatable, tuning

if TYPE_CHECKING:
    from ..protocol.records import KernelCaseData, LaunchRecordData, TensorLayout
    from .snapshot import Snapshot

Arguments = dict[str, Any]  # the value of each of a kernel's parameters

_BEYOND_INT32 = 1 << 31


class _Compile(NamedTuple):
    """How a kernel was compiled."""

    options: dict[str, Any]
    programs: dict[str, str]
    environment: dict[str, str]


_compiles: weakref.WeakKeyDictionary[Any, _Compile] = weakref.WeakKeyDictionary()  # by compiled kernel


def install() -> None:
    """Note how each kernel is compiled, since Inductor, for one, changes the ptxas as the program runs."""
    compiler = compat.compiler_module()
    real_compile = compiler.compile

    @functools.wraps(real_compile)
    def compile_and_note(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        kernel = real_compile(src, target, options, *rest, **keywords)
        with contextlib.suppress(Exception):  # whatever we trip over, the user's program must go on
            gpu = kernel.metadata.target
            programs = compat.chosen_programs(gpu.backend, gpu.arch)
            _compiles[kernel] = _Compile(dict(options or {}), programs, compat.case_environment())
        return kernel

    compiler.compile = compile_and_note


class Call:
    """A launch. Those of one `variant` run the same code, and those of one `shape` have the same integers too."""

    def __init__(self, name: str, arguments: Arguments, variant: object) -> None:
        self.name = name
        self._arguments = arguments
        cuda = sys.modules["torch"].cuda
        self.is_trial = repeatable.is_in_a_trial()
        self._on_side_stream = cuda.current_stream() != cuda.default_stream()
        self.variant = (variant, tuple(map(_kind_of, arguments.values())), self.is_trial, self._on_side_stream)
        self.shape = tuple(value for value in arguments.values() if isinstance(value, int))

    def tensors(self) -> list[tuple[str, Any]]:
        """List the tensors among the arguments, each with its parameter."""
        from .snapshot import tensors_in, unwrapped  # here, since it imports torch

        return [(name, unwrapped(tensor)) for name, value in self._arguments.items() for tensor in tensors_in(value)]

    def snapshot(self, *, in_graph: bool = False) -> Snapshot | None:
        from .snapshot import Snapshot  # here, since it imports torch

        try:
            return Snapshot(list(self._arguments.values()), in_graph=in_graph)
        except Exception:  # an odd kind of tensor must not end the program
            return None

    def describe(self, snapshot: Snapshot, kernel: Any) -> LaunchRecordData:
        """Describe the launch, with its tensors as views of the snapshot's buffers. `kernel` is what it returned."""
        try:
            record = self._describe_without_tensors(kernel)
            record["tensors"] = self._place_tensors(record["case"], snapshot) if "case" in record else []
            record["on_side_stream"] = self._on_side_stream
            record["is_whole"] = snapshot.is_whole
            record["python"] = sys.executable
            record["triton"] = os.path.dirname(triton_folder())
        except Exception as error:  # the kernel's name and the launch's number are still worth telling
            return {"gaps": [f"{type(error).__name__}: {error}"]}
        return record

    def _describe_without_tensors(self, kernel: Any) -> LaunchRecordData:
        raise NotImplementedError

    def _place_tensors(self, case: KernelCaseData, snapshot: Snapshot) -> list[TensorLayout]:
        """Add to each pointer among the case's arguments where it points, and return the layouts of the tensors."""
        from .snapshot import tensors_in

        layouts = []
        for name, text in case["arguments"].items():
            tensors = list(tensors_in(self._arguments.get(name)))
            case["arguments"][name] = _with_views(text, map(snapshot.view, tensors))
            layouts += [snapshot.layout(name, tensor) for tensor in tensors]
        return layouts


class JitCall(Call):
    """`kernel[grid](...)`"""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: Arguments, grid: Any) -> None:
        arguments, options = split_call(function, Launch(args, kwargs))
        constants = [arguments[parameter.name] for parameter in function.params if parameter.is_constexpr]
        super().__init__(function.fn.__name__, arguments, (function.src, repr((options, constants))))
        self._function = function
        self._grid = grid
        self._target = sys.modules["triton"].runtime.driver.active.get_current_target()

    def _describe_without_tensors(self, kernel: Any) -> LaunchRecordData:
        record = _as_compiled(types.SimpleNamespace(fn=self._function, ext="ttir"), self._target, kernel)
        configs = zip(record.get("configs", ()), record.get("config_arguments", ()))
        record["grids"] = [self._grid_under(config, derived) for config, derived in configs]
        record["grid"] = self._grid_for(self._arguments)
        record["trial_runs"] = tuning.trial_runs(self._function)
        return record

    def _grid_for(self, arguments: Arguments) -> list[int]:
        grid = self._grid(arguments) if callable(self._grid) else self._grid
        return [int(size) for size in grid]

    def _grid_under(self, config: dict[str, str], derived: dict[str, str] | None) -> list[int] | None:
        if derived is None:
            return None
        try:
            values = {name: ast.literal_eval(text) for name, text in {**config, **derived}.items()}
            return self._grid_for({**self._arguments, **values})
        except Exception:  # a value is no literal, or the program prunes this config
            return None


class DirectCall(Call):
    """A call of a compiled kernel's launcher, as Inductor makes it."""

    def __init__(self, kernel: Any, args: tuple[Any, ...], grid: tuple[int, ...]) -> None:
        self._kernel = kernel
        self._grid = [int(size) for size in grid]
        function = getattr(kernel.src, "fn", None)
        names = compat.launcher_parameters(function, len(args))
        self._is_known = len(names) == len(args)
        super().__init__(getattr(function, "__name__", kernel.name), dict(zip(names, args)), kernel.hash)

    def _describe_without_tensors(self, kernel: Any) -> LaunchRecordData:
        if not self._is_known or self._kernel not in _compiles:
            return {"gaps": ["it was not compiled from a @triton.jit function in this process"]}
        source = self._kernel.src
        record = _as_compiled(source, self._kernel.metadata.target, self._kernel)
        if "case" not in record:
            return record
        case = record["case"]
        unhinted = self._use_the_real_values(case, source)
        case["origins"] = inductor.origins_of(source.fn, case["source"]) or case["origins"]
        case["source"] = _not_specialised(case["source"], case["kernel"], unhinted)
        while len(self._grid) > 1 and self._grid[-1] == 1:
            self._grid.pop()
        record["grid"] = self._grid
        record["model_lines"] = inductor.model_lines(source.fn)
        return record

    def _use_the_real_values(self, case: KernelCaseData, source: Any) -> list[str]:
        """Put the launch's values in place of the case's stand-ins.

        The replay goes through the JIT, which derives hints from those values. Return the parameters for which it
        would derive one that the compile did not have.
        """
        facts = compat.source_facts(source)
        module = StandaloneModule(source.fn)
        unhinted = []
        for index, name in enumerate(source.fn.arg_names):
            if (index,) in facts.constants or name not in self._arguments:
                continue
            value = _as_declared(self._arguments[name], case["arguments"][name])
            self._arguments[name] = value
            case["arguments"][name] = argument_source(value, module)
            if _would_be_specialised(value) and "tt.divisibility" not in facts.hints.get((index,), ()):
                unhinted.append(name)
        return unhinted


def options_of(kernel: Any) -> dict[str, Any]:
    """Return the options with which a kernel was compiled. Raise KeyError if another process did that."""
    return _compiles[kernel].options


def _kind_of(argument: Any) -> object:
    """Return what sets an argument apart, so that the first launch with one like it is worth recording."""
    if hasattr(argument, "is_contiguous") and hasattr(argument, "numel"):
        return str(argument.dtype), argument.is_contiguous(), argument.numel() >= _BEYOND_INT32
    return str(getattr(argument, "dtype", ""))


def _as_compiled(source: Any, target: Any, kernel: Any) -> LaunchRecordData:
    """Describe a compile with the options, tools and switches that it had, where those were noted."""
    noted = None if kernel is None else _compiles.get(kernel)
    record = cast("LaunchRecordData", describe_compile(source, target, noted.options if noted else None))
    if noted and "case" in record:
        record["programs"] = noted.programs
        record["case"]["environment"] = noted.environment
    return record


def _as_declared(value: Any, declared: str) -> Any:
    """Convert a value as a launcher does. `declared` is the stand-in for its type, from standalone/arguments.py."""
    if pointer := re.match(r"Pointer\('(\w+)'", declared):
        if not hasattr(value, "data_ptr"):
            raise TypeError("a pointer is passed as a number")
        dtype = getattr(sys.modules["torch"], pointer[1], value.dtype)  # the two have different names for fp8
        return value if dtype == value.dtype else sys.modules["triton"].reinterpret(value, dtype)
    if declared in ("2", "16"):
        return int(value)
    return float(value) if declared == "1.0" else value


def _would_be_specialised(value: Any) -> bool:
    number = value.data_ptr() if hasattr(value, "data_ptr") else value
    return type(number) is int and (number % 16 == 0 or number == 1)


def _not_specialised(source: str, kernel: str, names: list[str]) -> str:
    """Return `source` with `do_not_specialize=names` in the kernel's decorator."""
    if not names:
        return source
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    (decorator,) = next(node for node in functions if node.name == kernel).decorator_list
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    keywords = [ast.unparse(keyword) for keyword in call.keywords if keyword.arg != "do_not_specialize"]
    keywords.append(f"do_not_specialize={names!r}")
    lines = source.split("\n")
    lines[decorator.lineno - 1] = f"@{ast.unparse(call.func)}({', '.join(keywords)})"
    return "\n".join(lines)


def _with_views(argument: str, views: Iterator[str]) -> str:
    """Add `at=` to each `Pointer(...)` in an argument's source."""
    return re.sub(r"(Pointer\([^()]*)\)", lambda pointer: f"{pointer[1]}, at={next(views)!r})", argument)
