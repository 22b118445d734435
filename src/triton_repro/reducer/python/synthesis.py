"""Short ways to write a value of a given type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from triton_repro.lang.python.syntax import unused_name
from triton_repro.reducer.python.types import Tensor
from triton_repro.reducer.python.values import Value, Values

# A name and a value for a new scalar parameter. Triton makes a constant of 1, and a hint of 16.
_SCALARS = {"int32": ("n", "2"), "int64": ("wide", "2**32 + 2"), "fp32": ("scale", "1.0"), "int1": ("flag", "True")}
_TORCH_NAMES = {"int1": "bool"}


@dataclass(frozen=True)
class Code:
    """New source for one expression or statement."""

    text: str
    arguments: dict[str, str] = field(default_factory=dict)  # the new parameters that it reads

    def inside(self, template: str) -> Code:
        """Return the code in the place of the `{}` in `template`."""
        return replace(self, text=template.format(self.text))


class Synthesis:
    """Writes values from what is in scope where `at` stands. A method returns None if it finds no way."""

    def __init__(self, values: Values, at: Value) -> None:
        self._kernel = values.kernel
        self._in_entry = at.flow.function is self._kernel.entry
        self._variables = [(name, kind) for name, kind in values.variables(at) if isinstance(kind, Tensor)]

    def variables(self, wanted: Tensor) -> list[str]:
        """Name the variables of that type, cheapest first."""
        return [name for name, kind in self._variables if kind == wanted]

    def variable(self, wanted: Tensor) -> Code | None:
        """Return the cheapest variable of that type."""
        return next(map(Code, self.variables(wanted)), None)

    def parameter(self, wanted: Tensor) -> Code | None:
        """Return a scalar that the compiler knows nothing about: a parameter of the kernel, which may be a new one."""
        if not self._in_entry:
            return None
        arguments = dict(self._kernel.case.arguments)
        existing = [name for name in self.variables(wanted) if name in arguments]
        return Code(existing[0]) if existing else self._new_parameter(wanted)

    def _new_parameter(self, wanted: Tensor) -> Code | None:
        if wanted.shape:
            return None
        if wanted.pointer:
            dtype = wanted.dtype if "fp8" in wanted.dtype else _TORCH_NAMES.get(wanted.dtype, wanted.dtype_name)
            name = f"{wanted.dtype}_ptr"
            value = f"Pointer({dtype!r})"
        elif wanted.dtype in _SCALARS:
            name, value = _SCALARS[wanted.dtype]
        else:
            return None
        name = unused_name(name, self._kernel.names)
        return Code(name, {name: value})

    def constant(self, wanted: Tensor) -> Code | None:
        """Return a value that depends on no variable, except that a pointer starts from a parameter."""
        if wanted.pointer:
            base = self.parameter(replace(wanted, shape=()))
            if base and wanted.shape and (offsets := self.constant(Tensor("int32", wanted.shape))):
                return base.inside(f"{{}} + {offsets.text}")
            return base
        if wanted.dtype == "int32" and len(wanted.shape) == 1:
            return Code(f"tl.arange(0, {wanted.shape[0]})")
        if wanted.dtype == "int32" and wanted.shape:
            return Code(f"tl.zeros({list(wanted.shape)}, tl.int32)")
        # Not zeros: arithmetic on them folds away, and the operation that fails may go with it.
        return Code(f"tl.full({list(wanted.shape)}, 1, tl.{wanted.dtype_name})")

    def loaded(self, wanted: Tensor) -> Code | None:
        """Return a load through the cheapest pointers of the right type."""
        if wanted.pointer:
            return None
        address = replace(wanted, pointer=True)
        pointers = self.variable(address) or next(self.derived(address), None) or self.constant(address)
        return pointers and pointers.inside("tl.load({})")

    def derived(self, wanted: Tensor) -> Iterator[Code]:
        """Yield ways to compute a tensor from variables of other types."""
        if not wanted.shape:
            return
        if wanted.pointer:
            if base := self.parameter(replace(wanted, shape=())):
                yield from (base.inside(f"{{}} + {offsets}") for offsets in self._offsets(wanted.shape))
            return
        if wanted.dtype == "int32":
            yield from map(Code, self._offsets(wanted.shape))
        for name, kind in self._variables:
            if kind.shape == wanted.shape and not kind.pointer and kind != wanted:
                yield Code(f"{name}.to(tl.{wanted.dtype_name})")
                return

    def _offsets(self, shape: tuple[int, ...]) -> Iterator[str]:
        """Yield integer tensors of that shape: a variable, and the sum of a column and a row."""
        yield from self.variables(Tensor("int32", shape))[:1]
        if len(shape) == 2:
            rows = self.variables(Tensor("int32", shape[:1]))
            columns = self.variables(Tensor("int32", shape[1:]))
            if rows or columns:
                down = rows[0] if rows else f"tl.arange(0, {shape[0]})"
                across = columns[0] if columns else f"tl.arange(0, {shape[1]})"
                yield f"{down}[:, None] + {across}"
