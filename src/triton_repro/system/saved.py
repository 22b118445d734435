"""Cases that stay on this machine: the originals that bundles leave out, and the progress of reductions."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from triton_repro.model.case import Case, KernelCase, SourceLine, case_from_json
from triton_repro.model.codec import Json, convert
from triton_repro.system.cache import cache_root, digest, keep, lock, lock_file, read_record

_KEY_LENGTH = 32


def key_of(case: Case) -> str:
    return digest(case.to_json(), length=_KEY_LENGTH)


def keep_original(original: Case) -> str:
    """Keep a case in the cache, and return the key by which a bundle finds it again."""
    key = key_of(original)
    _save(_original_path(key), original)
    return key


def kept_original(key: str) -> Case | None:
    return read_record(_original_path(key), case_from_json)


def keep_script(script: str) -> Path | None:
    """One that holds too much of the user's source for a bundle."""
    path = cache_root() / "side-finds" / f"{digest(script)}.py"
    return path if keep(path, script.encode()) else None


class Progress:
    """The best case of a reduction so far, which a run that was cut short goes on from.

    It belongs to one run at a time. Another that reduces the same case meanwhile neither reads nor writes it, or
    its result would depend on how far the first had got.
    """

    def __init__(self, original: Case, *context: object) -> None:
        self._origins = original.origins if isinstance(original, KernelCase) else {}
        # The lock is named without the suffix, so that it does not look like saved progress.
        self._name = cache_root() / "progress" / digest(original.to_json(), *context, length=_KEY_LENGTH)
        self._path = self._name.with_suffix(".json")
        self._is_ours = True

    @contextlib.contextmanager
    def held(self) -> Iterator[Progress]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # a cache that takes no lock can still be read
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._is_ours = stack.enter_context(lock(self._name, wait=False))
            yield self

    def load(self) -> Case | None:
        return read_record(self._path, self._traced) if self._is_ours else None

    def save(self, case: Case) -> None:
        if self._is_ours:
            _save(self._path, case, original_origins=self._origins)

    def forget(self) -> None:
        if not self._is_ours:
            return
        for path in (self._path, lock_file(self._name)):
            with contextlib.suppress(OSError):
                path.unlink()

    def _traced(self, data: Json) -> Case:
        """With its lines traced to where the original is now: the user's file may have moved, or gained lines."""
        if not isinstance(case := case_from_json(data), KernelCase):
            return case
        then = convert(data.get("original_origins", dict(self._origins)), dict[int, SourceLine])
        now = {place: self._origins.get(line) for line, place in then.items()}
        return replace(case, origins={line: new for line, old in case.origins.items() if (new := now.get(old))})


def _original_path(key: str) -> Path:
    return cache_root() / "originals" / f"{key}.json"


def _save(path: Path, case: Case, **more: object) -> None:
    keep(path, json.dumps({**case.to_json(), "origins": getattr(case, "origins", {}), **more}).encode())
