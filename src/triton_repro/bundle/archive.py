"""A bundle is a zip of plain files. It is read into memory, never unpacked, and nothing in it is unpickled."""

from __future__ import annotations

import io
import json
import stat
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from triton_repro.case import Case, case_from_json
from triton_repro.errors import ReproError
from triton_repro.failure import Failure
from triton_repro.system.files import write_atomically
from triton_repro.system.text import decode

FORMAT = 1
UNPACKED_LIMIT = 1 << 30
MEMBER_LIMIT = 10_000

_ASK_AGAIN = "Ask its author for the repro.zip as `repro shrink` wrote it."


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes]
    manifest: dict[str, Any]
    case: Case
    failure: Failure
    script: str

    @classmethod
    def of(cls, files: Mapping[str, bytes], name: str = "The bundle") -> Bundle:
        manifest = _json(files, "manifest.json", name)
        version = manifest.get("format")
        if type(version) is int and version > FORMAT:
            raise ReproError(
                f"{name} has format {version}, and this release reads up to {FORMAT}. Upgrade triton-repro."
            )
        member = "manifest.json"
        try:
            if version != FORMAT:
                raise KeyError("format")
            failure = Failure.from_json(manifest["failure"])
            member = "case.json"
            case = case_from_json(_json(files, member, name))
            member = "repro.py"
            return cls(files, manifest, case, failure, decode(files[member]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ReproError(f"{name}: {member} is missing or broken (at {error}).\n{_ASK_AGAIN}") from None

    @property
    def timeout(self) -> float | None:
        seconds = self.manifest.get("timeout")
        return seconds if isinstance(seconds, (int, float)) and seconds > 0 else None

    @property
    def failure_rate(self) -> float:
        rate = self.manifest.get("failure_rate")
        return rate if isinstance(rate, float) and 0 < rate < 1 else 1.0

    def rows(self, key: str) -> list[dict[str, Any]]:
        """One of the manifest's optional lists of objects."""
        rows = self.manifest.get(key)
        return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def json_bytes(data: object) -> bytes:
    return json.dumps(data, indent=2).encode() + b"\n"


def read_bundle(path: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _refuse_traps(path, members)
            files = {member.filename: archive.read(member) for member in members}
    except FileNotFoundError:
        raise ReproError(f"{path}: no such file. Write a bundle first, with `repro shrink kernel.py`.") from None
    except OSError as error:
        raise ReproError(f"{path}: {error.strerror}. Give a repro.zip that you can read.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, ValueError) as error:
        raise ReproError(f"{path} is not a whole zip file: {error}.\n{_ASK_AGAIN}") from None
    return Bundle.of(_without_outer_folder(files), str(path))


def write_bundle(path: Path, files: Mapping[str, bytes]) -> None:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)  # with no time, so that equal bundles are equal files
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    write_atomically(path, packed.getvalue())


def _refuse_traps(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MEMBER_LIMIT:
        raise ReproError(f"{path} holds more than {MEMBER_LIMIT:,} files, the limit for a bundle.\n{_ASK_AGAIN}")
    total = 0
    for member in members:
        name = PurePosixPath(member.filename.replace("\\", "/"))
        total += member.file_size  # zipfile reads no more than a member declares
        if name.is_absolute() or ".." in name.parts:
            trap = "points outside the bundle"
        elif stat.S_ISLNK(member.external_attr >> 16):
            trap = "is a link"
        elif total > UNPACKED_LIMIT:
            trap = f"takes it past {UNPACKED_LIMIT >> 20} MiB unpacked, the limit for a bundle"
        else:
            continue
        raise ReproError(f"{path} is refused: {member.filename!r} {trap}.\n{_ASK_AGAIN}")


def _without_outer_folder(files: dict[str, bytes]) -> dict[str, bytes]:
    """Someone who unpacks a bundle and zips it again usually zips the folder."""
    folders = [name.removesuffix("manifest.json") for name in files if name.endswith("/manifest.json")]
    if "manifest.json" in files or len(folders) != 1:
        return files
    return {name.removeprefix(folders[0]): data for name, data in files.items() if name.startswith(folders[0])}


def _json(files: Mapping[str, bytes], member: str, name: str) -> dict[str, Any]:
    if member not in files:
        raise ReproError(f"{name} holds no {member}, so it is not a bundle.\n{_ASK_AGAIN}")
    try:
        data = json.loads(decode(files[member]))
    except (ValueError, RecursionError) as error:
        raise ReproError(f"{name}: {member} is not valid JSON ({error}).\n{_ASK_AGAIN}") from None
    if not isinstance(data, dict):
        raise ReproError(f"{name}: {member} is not a JSON object.\n{_ASK_AGAIN}")
    return data
