"""A launch as a Case: one through the JIT, or one of a kernel that was compiled before."""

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
from typing import Any

from ..record.describe import describe_compile
from ..shared import compat
from ..standalone.arguments import spell_argument
from ..standalone.module import StandaloneModule
from . import inductor

Facts = dict[str, Any]

_compiles: weakref.WeakKeyDictionary[Any, Facts] = weakref.WeakKeyDictionary()  # by compiled kernel


def install(_: object) -> None:
    """Notes how each kernel was compiled, since Inductor, for one, changes the ptxas as the program runs."""
    compiler = compat.compiler_module()
    real = compiler.compile

    @functools.wraps(real)
    def noted(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        kernel = real(src, target, options, *rest, **keywords)
        with contextlib.suppress(Exception):  # whatever we trip over, the user's program must go on
            gpu = kernel.metadata.target
            programs, environment = compat.chosen_programs(gpu.backend, gpu.arch), compat.case_environment()
            _compiles[kernel] = {"options": dict(options or {}), "programs": programs, "environment": environment}
        return kernel

    compiler.compile = noted


class Call:
    def __init__(self, name: str, arguments: dict[str, Any], variant: object) -> None:
        """Launches of one `variant` run the same code, and those of one `shape` have the same integers too."""
        self.name, self._arguments = name, arguments
        self.variant = variant, tuple(str(getattr(value, "dtype", "")) for value in arguments.values())
        self.shape = tuple(value for value in arguments.values() if isinstance(value, int))

    def snapshot(self, in_graph: bool = False) -> Any:
        from .snapshot import Snapshot

        try:
            return Snapshot(list(self._arguments.values()), in_graph)
        except Exception:  # an odd kind of tensor must not end the program
            return None

    def describe(self, snapshot: Any, kernel: Any) -> Facts:
        """`kernel` is what the launch returned."""
        from .snapshot import tensors_in

        try:
            record = self._compile(kernel)
            spelled, tensors = record.get("case", {}).get("arguments", {}), []
            for name, text in spelled.items():
                inside = list(tensors_in(self._arguments.get(name)))
                spelled[name] = _with_views(text, map(snapshot.view, inside))
                tensors += [{"argument": name, **snapshot.describe(tensor)} for tensor in inside]
            home = os.path.dirname(os.path.dirname(sys.modules["triton"].__file__ or ""))
            return {**record, "tensors": tensors, "python": sys.executable, "triton": home}
        except Exception as error:  # the kernel's name and the launch's number are still worth telling
            return {"gaps": [f"{type(error).__name__}: {error}"]}

    def _compile(self, kernel: Any) -> Facts:
        raise NotImplementedError


class JitCall(Call):
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> None:
        options = {name: value for name, value in kwargs.items() if name not in function.arg_names}
        bound = function.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
        bound.apply_defaults()
        constants = [bound.arguments[parameter.name] for parameter in function.params if parameter.is_constexpr]
        super().__init__(function.fn.__name__, dict(bound.arguments), (function.src, repr((options, constants))))
        self._function, self._grid = function, grid
        self._target = sys.modules["triton"].runtime.driver.active.get_current_target()

    def _compile(self, kernel: Any) -> Facts:
        record = _as_compiled(types.SimpleNamespace(fn=self._function, ext="ttir"), self._target, kernel)
        configs = zip(record.get("configs", ()), record.get("config_arguments", ()))
        grids = [self._grid_under(config, derived) for config, derived in configs]
        return {**record, "grid": self._sizes(self._arguments), "grids": grids}

    def _sizes(self, arguments: dict[str, Any]) -> list[int]:
        return [int(size) for size in (self._grid(arguments) if callable(self._grid) else self._grid)]

    def _grid_under(self, config: dict[str, str], derived: dict[str, str] | None) -> list[int] | None:
        with contextlib.suppress(Exception):  # a value is no literal, or the program prunes this config
            if derived is not None:
                values = {name: ast.literal_eval(text) for name, text in {**config, **derived}.items()}
                return self._sizes({**self._arguments, **values})
        return None


class DirectCall(Call):
    def __init__(self, kernel: Any, args: tuple[Any, ...], grid: tuple[int, ...]) -> None:
        self._kernel, self._function, self._grid = kernel, getattr(kernel.src, "fn", None), [*map(int, grid)]
        # Earlier releases do not pass the constants.
        parameters = getattr(self._function, "params", ())
        names = [each.name for each in parameters if len(args) == len(parameters) or not each.is_constexpr]
        self._is_known = len(names) == len(args)
        name = getattr(self._function, "__name__", kernel.name)
        super().__init__(name, dict(zip(names, args)), kernel.hash)

    def _compile(self, _: Any) -> Facts:
        """The replay goes through the JIT, which must derive the same types and hints from the real values."""
        if not self._is_known or self._kernel not in _compiles:
            return {"gaps": ["it was not compiled from a @triton.jit function in this process"]}
        source, function = self._kernel.src, self._kernel.src.fn
        record = _as_compiled(source, self._kernel.metadata.target, self._kernel)
        if not (case := record.get("case")):
            return record
        (_, constants, hints), module, unhinted = compat.source_facts(source), StandaloneModule(function), []
        for index, name in enumerate(function.arg_names):
            if (index,) in constants or name not in self._arguments:
                continue
            value = self._arguments[name] = _as_declared(self._arguments[name], case["arguments"][name])
            case["arguments"][name] = spell_argument(value, module)
            number = value.data_ptr() if hasattr(value, "data_ptr") else value
            if type(number) is int and (number % 16 == 0 or number == 1):
                unhinted += [name] * ("tt.divisibility" not in hints.get((index,), ()))
        case["origins"] = inductor.origins_of(function, case["source"]) or case["origins"]
        case["source"] = _not_specialised(case["source"], case["kernel"], unhinted)
        while len(self._grid) > 1 and self._grid[-1] == 1:
            self._grid.pop()
        return {**record, "grid": self._grid, "model_lines": inductor.model_lines(function)}


def _as_compiled(source: Any, target: Any, kernel: Any) -> Facts:
    noted = _compiles.get(kernel, {}) if kernel is not None else {}
    record = describe_compile(source, target, noted.get("options"))
    if noted and "case" in record:
        record["programs"] = noted["programs"]
        record["case"]["environment"] = noted["environment"]
    return record


def _as_declared(value: Any, declared: str) -> Any:
    """`declared` stands for the parameter's type in the signature. A launcher converts to that."""
    if pointer := re.match(r"Pointer\('(\w+)'", declared):
        if not hasattr(value, "data_ptr"):
            raise TypeError("a pointer is passed as a number")
        dtype = getattr(sys.modules["torch"], pointer[1], value.dtype)  # the two spell fp8 differently
        return value if dtype == value.dtype else sys.modules["triton"].reinterpret(value, dtype)
    if declared in ("2", "16"):
        return int(value)
    return float(value) if declared == "1.0" else value


def _not_specialised(source: str, kernel: str, names: list[str]) -> str:
    if not names:
        return source
    (jit,) = next(node for node in ast.parse(source).body if getattr(node, "name", "") == kernel).decorator_list  # type: ignore[attr-defined]
    function, keywords = (jit.func, jit.keywords) if isinstance(jit, ast.Call) else (jit, [])
    kept = [ast.unparse(keyword) for keyword in keywords if keyword.arg != "do_not_specialize"]
    lines = source.split("\n")
    lines[jit.lineno - 1] = f"@{ast.unparse(function)}({', '.join([*kept, f'do_not_specialize={names!r}'])})"
    return "\n".join(lines)


def _with_views(argument: str, views: Iterator[str]) -> str:
    return re.sub(r"(Pointer\([^()]*)\)", lambda pointer: f"{pointer[1]}, at={next(views)!r})", argument)
