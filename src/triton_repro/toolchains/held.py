"""The builds that one command has opened."""

import contextlib

from triton_repro.model.settings import Listener
from triton_repro.toolchains.sources import Opened, TritonRef


class HeldBuilds(contextlib.ExitStack):
    """Keeps builds open, so that no other run removes them before this is closed."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._opened: dict[TritonRef, Opened] = {}
        self._holds: dict[TritonRef, contextlib.ExitStack] = {}

    def open(self, ref: TritonRef, python: str, *, in_place_of: TritonRef | None = None) -> Opened:
        """Open `ref`, once. `in_place_of` is a build that this one may overwrite, and so would otherwise wait for."""
        if ref not in self._opened:
            if in_place_of and in_place_of in self._holds:
                self._holds[in_place_of].close()
            self._holds[ref] = self.enter_context(contextlib.ExitStack())
            self._opened[ref] = self._holds[ref].enter_context(ref.open(python, self._listener))
        return self._opened[ref]
