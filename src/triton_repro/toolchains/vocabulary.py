"""The words that a Triton knows, read from its own files, since a version number says nothing of a fork or a build."""

import contextlib
import functools
import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.toolchain import TritonInfo

_SOURCES = ("knobs.py", "backends/*/compiler.py", "tools/*descriptor*.py")
_PACKAGES = ("language", "compiler", "runtime", "experimental/gluon")


@dataclass(frozen=True)
class Vocabulary:
    words: frozenset[str]
    strings: frozenset[str]  # in lower case, such as `evict_last`


@functools.cache
def vocabulary_of(folder: Path) -> Vocabulary:
    """Collect the words and the short strings in the Python files of the `triton` package in `folder`."""
    patterns = [*_SOURCES, *(f"{package}/**/*.py" for package in _PACKAGES)]
    files = [path for pattern in patterns for path in folder.glob(pattern)]
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)
    strings = re.findall(r"""(?<=["'])[\w.:+-]+(?=["'])""", text.lower())
    return Vocabulary(frozenset(re.findall(r"\w+", text)), frozenset(strings))


@functools.cache
def reads_variable(triton: TritonInfo, name: str) -> bool:
    """Tell whether a Triton names an environment variable, in its Python files or in its library."""
    if name in vocabulary_of(triton.folder).words:
        return True
    with (
        contextlib.suppress(OSError, ValueError),
        triton.library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        return library.find(name.encode() + b"\0") >= 0
    return False
