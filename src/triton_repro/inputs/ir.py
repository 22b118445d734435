"""IR, or a log that holds IR, as input."""

from __future__ import annotations

import contextlib
from pathlib import Path

from triton_repro.errors import ReproError
from triton_repro.inputs.finding import Suspect
from triton_repro.oracle.prober import Prober
from triton_repro.settings import Listener, Settings


def open_ir(
    path: Path, settings: Settings, listener: Listener, stack: contextlib.ExitStack
) -> tuple[Prober, list[Suspect]]:
    raise ReproError(f"{path} is neither a script nor a bundle. Give one of those.")
