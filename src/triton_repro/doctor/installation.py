"""What is installed for one interpreter, read from the files alone: a broken Triton does not import."""

from __future__ import annotations

import csv
import mmap
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from triton_repro.model.toolchain import Toolchain
from triton_repro.system.cache import cache_root
from triton_repro.system.files import scratch_folder
from triton_repro.toolchains.pip import ask_interpreter


@dataclass(frozen=True)
class Distribution:
    """One package as pip installed it."""

    folder: Path  # its .dist-info

    @property
    def name(self) -> str:
        return canonicalize_name(self.folder.stem.partition("-")[0])

    @property
    def version(self) -> str:
        return self.folder.stem.partition("-")[2]

    @cached_property
    def triton_files(self) -> dict[str, tuple[str, str]]:
        """Return the recorded hash and size of each of its files under triton/.

        importlib.metadata would leave out the missing ones.
        """
        lines = (line for line in _text(self.folder / "RECORD").splitlines() if line.startswith("triton/"))
        return {row[0]: (row[1], row[2]) for row in csv.reader(lines) if len(row) == 3}

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Installation:
    """Where an interpreter finds its packages, and which Triton is among them."""

    toolchain: Toolchain
    search_path: tuple[Path, ...]
    triton: Path | None  # the package's folder
    python_version: str

    @classmethod
    def of(cls, toolchain: Toolchain) -> Installation:
        with scratch_folder() as folder:
            found = ask_interpreter(toolchain.python, toolchain.environment(folder))
        return cls(toolchain, tuple(map(Path, found.path)), Path(found.triton) if found.triton else None, found.version)

    @cached_property
    def owners(self) -> list[Distribution]:
        """Return the distributions that claim the `triton/` that is imported. Some have no "triton" in their name."""
        if self.triton is None:
            return []
        return [found for found in _distributions(self.triton.parent) if "triton/__init__.py" in found.triton_files]

    @property
    def torch(self) -> Distribution | None:
        installed = (found for folder in self.search_path for found in _distributions(folder))
        return next((found for found in installed if found.name == "torch"), None)

    @property
    def is_fetched(self) -> bool:
        """Return whether this is a release from our cache, which the user asked for and did not install."""
        return self.triton is not None and (cache_root() / "releases").resolve() in self.triton.resolve().parents

    @property
    def pip(self) -> str:
        """Return the shell command that runs this interpreter's pip."""
        return f"{shlex.quote(self.toolchain.python)} -m pip"

    def python_mentions(self, text: str) -> bool:
        """Return whether any Python file of Triton holds this text."""
        files = self.triton.rglob("*.py") if self.triton else ()
        return any(text.encode(errors="replace") in path.read_bytes() for path in files if path.is_file())

    def library_mentions(self, word: str) -> bool | None:
        """Return whether the compiler's native code holds this text, or None if there is no such code."""
        if self.triton is None:
            return None
        found = [*self.triton.glob("_C/lib*.so"), *self.triton.glob("backends/*/lib/*.so")]
        libraries = [path for path in found if path.stat().st_size]
        for library in libraries:
            with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data.find(word.encode(errors="replace")) >= 0:
                    return True
        return False if libraries else None


def _distributions(folder: Path) -> Iterator[Distribution]:
    return map(Distribution, sorted(folder.glob("*.dist-info")))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
