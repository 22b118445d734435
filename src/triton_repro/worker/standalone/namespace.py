"""The names, imports and definitions of a standalone module."""

from __future__ import annotations

import ast
import builtins
import re

from ..shared.syntax import statements
from .writer import statement

Origins = dict[int, tuple[str, int]]  # by a line that starts a statement: the file and line that it came from

_ALIASES = {"triton": "triton", "triton.language": "tl", "triton.experimental.gluon.language": "gl"}
_SCRIPT_NAMES = {"NoGPU", "Pointer", "TmaDescriptor", "descriptor", "os", "sys", "types", "triton", "tl"}


class Namespace:
    """Each name is claimed for a key, such as the id of the value that it stands for."""

    def __init__(self) -> None:
        self.definitions: list[ast.stmt] = []
        self.taken = {*_SCRIPT_NAMES, *vars(builtins)}
        self.locals: set[str] = set()  # of all its functions; a new global must not be hidden by one
        self._names: dict[object, str] = {("module", "triton"): "triton", ("module", "triton.language"): "tl"}
        self._imports = {"triton": "import triton", "triton.language": "import triton.language as tl"}

    def name_of(self, key: object) -> str | None:
        return self._names.get(key)

    def module_names(self) -> set[str]:
        """Return the names that its imports bind."""
        return {self._names["module", module] for module in self._imports}

    def claim(self, key: object, wanted: str) -> str:
        """Return `wanted`, with a number after it if it is in use."""
        wanted = re.sub(r"\W", "_", wanted)
        name = wanted
        number = 1
        while name in self.taken or name in self.locals:
            number += 1
            name = f"{wanted}_{number}"
        self.taken.add(name)
        self._names[key] = name
        return name

    def assign(self, key: object, wanted: str, text: str) -> str:
        """Define a global with the value `text`, and return its name."""
        name = self.claim(key, wanted)
        self.definitions.append(statement(f"{name} = {text}"))
        return name

    def import_module(self, module: str) -> str:
        """Import a module, and return its name here."""
        key = ("module", module)
        if key not in self._names:
            parent, _, last = module.rpartition(".")
            alias = self.claim(key, _ALIASES.get(module, last))
            line = f"from {parent} import {last}" if parent else f"import {last}"
            self._imports[module] = line if alias == last else f"{line} as {alias}"
        return self._names[key]

    def render(self) -> tuple[str, Origins]:
        lines = sorted(self._imports.values(), key=lambda line: (line.startswith("from"), line))
        origins = {}
        for node in self.definitions:
            text = ast.unparse(ast.fix_missing_locations(node))
            lines += ["", ""]
            for old, new in zip(statements(node), statements(statement(text))):
                if hasattr(old, "origin"):
                    origins[len(lines) + new.lineno] = old.origin
            lines += text.split("\n")
        return "\n".join(lines) + "\n", origins
