"""A Variation is another way to compile the same Case. Controls, conditions and workarounds are uses of it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from triton_repro.model.codec import convert
from triton_repro.model.python_text import literal_value

Pairs = tuple[tuple[str, str], ...]

# A change of dtype leaves these alone in the source, where they are accumulators and indices.
DTYPES_KEPT_IN_SOURCE = ("float32", "int32")

_LOOP_KEYWORDS = ("num_stages", "warp_specialize", "flatten", "loop_unroll_factor")


class Place(str, enum.Enum):
    """Where a variation differs."""

    OPTION = "option"  # a keyword of the launch; None leaves it out
    ARGUMENT = "argument"  # a constexpr argument of the launch
    GLOBAL = "global"  # a constant that the kernel's source defines, in its module or in its functions
    KEYWORD = "keyword"  # every use of this keyword in the kernel's calls of Triton, such as tl.range
    ENVIRONMENT = "environment"  # None unsets it
    DECORATOR = "decorator"  # a keyword of @triton.jit
    DTYPE = "dtype"  # the tensors of this dtype get another
    CAST = "cast"  # a dtype that the kernel names, and no tensor has
    SIZE = "size"  # every dimension that is written as this number
    TARGET = "target"
    LOOPS = "loops"  # an option, and no keywords on any loop
    RELEASE = "release"  # `name` is the distribution
    PASS = "pass"  # it is left out; `name` is as triton-opt spells it, and `value` the binding that adds it
    ASSEMBLER = "assembler"  # `value` is the version of another ptxas
    INTERPRETER = "interpreter"  # nothing is compiled
    NOWHERE = "nowhere"


class Cost(enum.IntEnum):
    """What it costs the user to compile that way."""

    SPEED = 0  # at most that
    ALIGNMENT = 1
    ROUNDING = 2
    GRID = 3
    DATA = 4
    EVERYTHING = 5  # another computation or another GPU: a condition, never a workaround


@dataclass(frozen=True)
class Variation:
    """One change: what is called `name`, at `place`, gets `value`."""

    place: Place
    name: str
    value: Any
    cost: Cost = field(default=Cost.SPEED, compare=False)
    sets: str | None = None  # the keyword of Triton's that this constant is passed to

    def __str__(self) -> str:
        if self.value is None:
            return f"no {self.name}"
        if self.place in _TEMPLATES:
            template = _TEMPLATES[self.place]
        elif self.keywords:
            template = "tl.range({name}={value!r})"
        else:
            template = "{name}={value!r}"
        return template.format(name=self.sets or self.name, value=self.value)

    @property
    def in_any_kernel(self) -> Variation:
        """Return the form that suits a reduced kernel too, where a constant may be folded into its keyword."""
        return Variation(Place.KEYWORD, self.sets, self.value, self.cost) if self.sets else self

    # A script can change these three between two launches, and `case.json` keeps a launch's control as them.

    @property
    def options(self) -> Pairs:
        return ((self.name, repr(self.value)),) if self.place is Place.OPTION else ()

    @property
    def environment(self) -> Pairs:
        return ((self.name, self.value),) if self.place is Place.ENVIRONMENT else ()

    @property
    def keywords(self) -> Pairs:
        own = self.in_any_kernel
        return ((own.name, repr(own.value)),) if own.place is Place.KEYWORD and own.name in _LOOP_KEYWORDS else ()

    @property
    def is_a_reference(self) -> bool:
        """Return whether it changes what a result is compared with, and is no switch of the compile."""
        return self.place in _REFERENCES.values()

    def to_json(self) -> dict[str, dict[str, str]]:
        if self.is_a_reference:
            return {self.place.value: {self.name: self.value}}
        return {name: dict(getattr(self, name)) for name in _SWITCHES}

    @classmethod
    def from_json(cls, data: object) -> Variation:
        """Read what `to_json` wrote. Raise ValueError if it is something else."""
        for key, given in convert(data, dict[str, dict[str, str]]).items():
            if not given:
                continue
            name, text = next(iter(given.items()))
            if key in _REFERENCES:
                return cls(_REFERENCES[key], name, text)
            if key in _SWITCHES:
                return cls(_SWITCHES[key], name, text if key == "environment" else _literal(text))
        return REPEAT


def _literal(text: str) -> object:
    try:
        return literal_value(text)
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("a launch's control must be a literal") from None


REPEAT = Variation(Place.NOWHERE, "change", None)
INTERPRETER = Variation(Place.INTERPRETER, "TRITON_INTERPRET", "1")
_REFERENCES = {place.value: place for place in (Place.PASS, Place.ASSEMBLER, Place.INTERPRETER)}
_SWITCHES = {"options": Place.OPTION, "environment": Place.ENVIRONMENT, "keywords": Place.KEYWORD}
_TEMPLATES = {
    Place.RELEASE: "Triton {value}",
    Place.PASS: "pass {name} left out",
    Place.ASSEMBLER: "{name} {value}",
    Place.INTERPRETER: "Triton's interpreter",
    Place.TARGET: "target {value}",
    Place.LOOPS: "no loop options, {name}={value}",
    Place.ENVIRONMENT: "{name}={value}",
}
