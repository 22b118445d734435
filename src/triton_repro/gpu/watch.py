"""Asks worker/gpu/ to watch the launches of one run of the program, and reads what it leaves."""

import functools
import json
from collections.abc import Sequence

from triton_repro.inputs.capture.records import LaunchRecord
from triton_repro.model.codec import convert
from triton_repro.system.files import new_scratch_folder
from triton_repro.worker.protocol import LAUNCHES_VARIABLE
from triton_repro.worker.protocol.settings import LaunchChoice, LaunchSettings


class SeenLaunch(LaunchRecord):
    grids: Sequence[tuple[int, ...] | None] = ()
    model_lines: Sequence[tuple[str, int]] = ()


class LaunchWatch:
    """Without `record`, only the GPU's state is watched. LaunchSettings explains the other arguments."""

    def __init__(
        self, timeout: float, *, record: bool = False, keep: bool = False, only: LaunchChoice | None = None
    ) -> None:
        self.timeout, self.folder = timeout, new_scratch_folder()
        settings = LaunchSettings(folder=str(self.folder), timeout=timeout, record=record, keep=keep, only=only)
        self.environment = {LAUNCHES_VARIABLE: json.dumps(settings)}

    @property
    def stuck(self) -> bool:
        return (self.folder / "stuck").exists()

    @property
    def error(self) -> str:
        """What the GPU had to say as the program ended."""
        path = self.folder / "error"
        return path.read_text(errors="replace") if path.exists() else ""

    @functools.cached_property
    def records(self) -> dict[str, SeenLaunch]:
        """Under `launch`, the one that went wrong; the names of those that were kept sort by time."""
        paths = sorted(self.folder.glob("*/launch.json"))
        found = {path.parent: json.loads(path.read_bytes()) for path in paths}
        return {folder.name: convert({**data, "folder": str(folder)}, SeenLaunch) for folder, data in found.items()}
