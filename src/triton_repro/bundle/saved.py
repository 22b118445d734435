"""Cases that stay on this machine, in the cache. A cache that cannot be read or written costs only convenience."""

from __future__ import annotations

import contextlib
import hashlib
import json
from pathlib import Path

from triton_repro.case import Case, case_from_json
from triton_repro.system.files import cache_root, write_atomically


class SavedCase:
    def __init__(self, shelf: str, *key: object) -> None:
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
        self._path: Path = cache_root() / shelf / f"{digest}.json"

    def load(self) -> Case | None:
        try:
            return case_from_json(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, case: Case) -> None:
        data = case.to_json()
        data["origins"] = {line: [place.file, place.line] for line, place in getattr(case, "origins", {}).items()}
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the user's source
            write_atomically(self._path, json.dumps(data).encode(), durable=False)

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()


def original_of(reduced: Case) -> SavedCase:
    """The unreduced case, which a bundle leaves out."""
    return SavedCase("originals", reduced.to_json())


def progress_of(original: Case, *context: object) -> SavedCase:
    """The best case of a reduction that did not finish."""
    return SavedCase("progress", original.to_json(), *context)
