"""Short ways to write a value of a given type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from triton_repro.lang.python.syntax import text, unused_name
from triton_repro.reducer.python.types import Opaque, Tensor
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
        self._values = values
        self._at = at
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
        """Return a value that depends on nothing but a parameter. A vector of offsets or pointers counts up."""
        counts_up = len(wanted.shape) == 1 and (wanted.pointer or wanted.dtype == "int32")
        if not counts_up and (splat := self.splat(wanted)):
            return splat
        if wanted.pointer:
            base = self.parameter(wanted.scalar)
            if not wanted.shape:
                return base
            offsets = self.constant(_offsets_for(wanted))
            return base and offsets and base.inside(f"{{}} + {offsets.text}")
        if counts_up:
            return self._made("arange", f"0, {wanted.shape[0]}", wanted)
        # Not zeros: arithmetic on them folds away, and the operation that fails may go with it.
        return self._made("full", f"{list(wanted.shape)}, 1, {self._dtype(wanted)}", wanted)

    def splat(self, wanted: Tensor) -> Code | None:
        """Return a parameter that is stretched to a shape. That is shorter than a constant, and does not fold away."""
        if not wanted.shape or self._kernel.is_gluon:  # a scalar has no layout to keep
            return None
        scalar = self.parameter(wanted.scalar)
        return scalar and scalar.inside(f"{{}}.broadcast_to({', '.join(map(str, wanted.shape))})")

    def _made(self, function: str, arguments: str, wanted: Tensor) -> Code | None:
        """Return a call that makes a tensor. In Gluon it takes the layout too, unless the compiler is to choose."""
        if wanted.layout and not wanted.layout.startswith("AutoLayout"):
            layout = self._layout(Opaque(wanted.layout))
            if layout is None:
                return None
            arguments += f", {layout}"
        return Code(f"{self._kernel.language}.{function}({arguments})")

    def _layout(self, wanted: Opaque) -> str | None:
        """Return the shortest way in which the function already writes a layout."""
        at = self._at
        alike = (value for value in self._values.costliest_first if value.type == wanted and value.flow is at.flow)
        usable = (value for value in alike if at.flow.means_the_same(value.node, value.statement, at.statement))
        return min((text(value.node) for value in usable), key=len, default=None)

    def _dtype(self, kind: Tensor) -> str:
        return f"{self._kernel.language}.{kind.dtype_name}"

    def loaded(self, wanted: Tensor) -> list[Code]:
        """Return a load through pointers that are at hand. With none, return two: of one element, and of many."""
        if wanted.pointer:
            return []
        address = replace(wanted, pointer=True)
        at_hand = self.variable(address)
        choices = [at_hand] if at_hand else [self.constant(address), next(self.derived(address), None)]
        return [pointers.inside(self._kernel.language + ".load({})") for pointers in choices if pointers]

    def derived(self, wanted: Tensor) -> Iterator[Code]:
        """Yield ways to compute a tensor from variables of other types."""
        if not wanted.shape:
            return
        if wanted.pointer:
            if base := self.parameter(wanted.scalar):
                yield from (base.inside(f"{{}} + {offsets}") for offsets in self._offsets(wanted))
            *outer, columns = wanted.shape
            if outer and (rows := self.splat(replace(wanted, shape=(*outer, 1)))):  # contiguous along each row
                yield rows.inside(f"{{}} + tl.arange(0, {columns})")
            return
        if wanted.dtype == "int32":
            yield from map(Code, self._offsets(wanted))
        for name, kind in self._variables:
            if kind != wanted and replace(kind, dtype=wanted.dtype) == wanted:
                yield Code(f"{name}.to({self._dtype(wanted)})")
                return

    def _offsets(self, like: Tensor) -> Iterator[str]:
        """Yield integer tensors of that shape: a variable, and the sum of a column and a row."""
        yield from self.variables(_offsets_for(like))[:1]
        shape = like.shape
        if len(shape) == 2:
            rows = self.variables(Tensor("int32", shape[:1]))
            columns = self.variables(Tensor("int32", shape[1:]))
            if rows or columns:
                down = rows[0] if rows else f"tl.arange(0, {shape[0]})"
                across = columns[0] if columns else f"tl.arange(0, {shape[1]})"
                yield f"{down}[:, None] + {across}"


def _offsets_for(kind: Tensor) -> Tensor:
    return replace(kind, dtype="int32", pointer=False)
