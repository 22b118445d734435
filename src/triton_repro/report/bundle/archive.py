"""A bundle is a zip of plain files. Reading one checks every value, and runs nothing."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import stat
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from triton_repro.model.case import Case, case_from_json
from triton_repro.model.codec import Json, convert
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure
from triton_repro.model.manifest import FORMAT, Manifest
from triton_repro.report.bundle.migrate import migrate
from triton_repro.report.bundle.zip_file import ASK_AGAIN, read_zip, starts_the_file
from triton_repro.system.files import write_atomically
from triton_repro.system.saved import kept_original
from triton_repro.system.text import decode

T = TypeVar("T")

_REQUIRED_FILES = {"manifest.json", "case.json", "repro.py"}
_DEEPEST = 32
_KEYS_THAT_KEEP_NULLS = ("change", "sets")  # in a workaround, null means to leave a setting out


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes]
    manifest: Json  # as it is stored
    typed_manifest: Manifest  # in the current format
    case: Case
    failure: Failure
    script: str
    original: Case | None = None  # only with --include-original

    @classmethod
    def of(cls, files: Mapping[str, bytes], name: str = "The bundle") -> Bundle:
        """Parse the files of a bundle. Raise ReproError, with `name` and the file that is wrong."""

        def read(member: str, parse: Callable[[str], T]) -> T:
            if member not in files:
                raise ReproError(f"{name} holds no {member}, so it is not a bundle.\n{ASK_AGAIN}")
            try:
                return parse(decode(files[member]))
            except ValueError as error:
                raise ReproError(f"{name}: {member} is broken: {error}.\n{ASK_AGAIN}") from None

        manifest = read("manifest.json", lambda text: _parse_manifest(text, name))
        case = read("case.json", _parse_case)
        script = read("repro.py", str)
        original = read("original/case.json", _parse_case) if "original/case.json" in files else None
        typed = _typed(migrate(manifest, case))
        return cls(files, manifest, typed, case, typed.failure.loaded, script, original)

    @property
    def timeout(self) -> float | None:
        return self.typed_manifest.timeout or None

    @property
    def failure_rate(self) -> float:
        return min(self.typed_manifest.failure_rate or 1.0, 1.0)

    def find_original(self) -> Case | None:
        """Return the unreduced case from this machine's cache, or else from the bundle."""
        key = self.typed_manifest.original_key
        kept = kept_original(key) if key else None
        return kept or self.original


def json_bytes(data: object) -> bytes:
    return json.dumps(data, indent=2).encode() + b"\n"


def read_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Read a bundle of any format up to ours. Raise ReproError if it is not one. Nothing in it is run."""
    path = Path(path)
    return Bundle.of(_without_outer_folder(read_zip(path)), str(path))


def is_bundle(path: Path) -> bool:
    """Return whether the file is a bundle of any format, with nothing around it."""
    with contextlib.suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return starts_the_file(archive) and _REQUIRED_FILES.issubset(archive.namelist())
    return False


def write_bundle(path: Path, files: Mapping[str, bytes]) -> None:
    """Write the zip whole, or leave `path` as it was."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)  # with no time, so that equal bundles are equal files
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    write_atomically(path, packed.getvalue())


def _without_outer_folder(files: dict[str, bytes]) -> dict[str, bytes]:
    """Take the files out of their folder. Someone who unpacks a bundle and zips it again usually zips that."""
    folders = [name.removesuffix("manifest.json") for name in files if name.endswith("/manifest.json")]
    if "manifest.json" in files or len(folders) != 1:
        return files
    return {name.removeprefix(folders[0]): data for name, data in files.items() if name.startswith(folders[0])}


def _parse_manifest(text: str, name: str) -> Json:
    manifest = _parse_object(text)
    version = manifest.get("format")
    if type(version) is not int or version < 1:
        raise ValueError("format must be a whole number from 1")
    if version > FORMAT:
        raise ReproError(f"{name} has format {version}, and this release reads up to {FORMAT}. Upgrade triton-repro.")
    _typed(manifest)  # checks every value, so that migrate() need not
    return manifest


def _parse_case(text: str) -> Case:
    case = case_from_json({**_without_nulls(_parse_object(text)), "origins": {}})
    if case.target.backend == "cuda" and not re.fullmatch("[0-9]{2,3}", case.target.arch):
        raise ValueError("target.arch must be a compute capability, such as 90")
    return case


def _parse_object(text: str) -> Json:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def _typed(manifest: Json) -> Manifest:
    return convert(_without_nulls(manifest), Manifest)


def _without_nulls(value: object, depth: int = 0) -> Any:
    """Drop each key whose value is null, which means the same as its absence."""
    if depth >= _DEEPEST and isinstance(value, dict | list):
        raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: _without_nulls(item, depth + 1) for key, item in value.items() if item is not None}
    return cleaned | {key: value[key] for key in _KEYS_THAT_KEEP_NULLS if key in cleaned}
