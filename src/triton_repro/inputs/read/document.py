"""What a reader finds in a file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.extract import Extract
from triton_repro.inputs.read.prose import Stated

_SIGNS_OF_A_KERNEL = ("tt.func", "llvm.func", "target triple", ".entry ")
_GPU_IN_IR = re.compile(
    r'target"? ?= ?"?(?:cuda|hip):|compute-capability|\.target sm_|"target-cpu"|=gfx|amdhsa|Target: '
)


@dataclass(frozen=True)
class Program:
    """Python that a file holds."""

    name: str  # for a list of the parts that were not run
    make: Callable[[], Extract]  # raises ReproError if it cannot or may not be run


@dataclass(frozen=True)
class Document:
    """The parts of a file that may fail to compile."""

    name: str
    programs: Sequence[Program] = ()  # the likeliest to fail comes first
    read_ir: Callable[[], Sequence[Excerpt]] | None = None  # raises ReproError if none of the IR can be used
    stated: Stated = field(default_factory=Stated)
    ir_names_a_gpu: bool = False
    not_run: Sequence[str] = ()  # the parts that the reader left out. With any, the answer is never "does not fail"


def holds_ir(text: str) -> bool:
    """Tell whether a text seems to hold the IR of a kernel."""
    return any(sign in text for sign in _SIGNS_OF_A_KERNEL)


def names_a_gpu_in_ir(text: str) -> bool:
    """Tell whether a text has a GPU's name in a form that only IR uses."""
    return bool(_GPU_IN_IR.search(text))
