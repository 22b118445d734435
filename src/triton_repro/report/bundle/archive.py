"""A bundle is a zip of plain files. It is read into memory, never unpacked, and nothing in it is unpickled."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from triton_repro.model.case import Case, case_from_json
from triton_repro.model.codec import Json, convert
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure
from triton_repro.model.manifest import FORMAT, Manifest
from triton_repro.system.files import write_atomically
from triton_repro.system.saved import kept_original
from triton_repro.system.text import decode

T = TypeVar("T")

UNPACKED_LIMIT = 1 << 30
MEMBER_LIMIT = 10_000
# IR packs to a fiftieth at best, and a bomb to a thousandth.
_PACKING_LIMIT, _ANY_PACKING_BELOW = 200, 64 << 20
_ENCRYPTED = 0x1
_DEEPEST = 32

ASK_AGAIN = "Ask its author for the repro.zip as `repro shrink` wrote it."


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes]
    manifest: Json
    case: Case
    failure: Failure
    script: str
    original: Case | None = None  # only with --include-original

    @functools.cached_property
    def known(self) -> Manifest:
        """`manifest`, typed."""
        return _typed(self.manifest)

    @classmethod
    def of(cls, files: Mapping[str, bytes], name: str = "The bundle") -> Bundle:
        def read(member: str, parse: Callable[[str], T]) -> T:
            if member not in files:
                raise ReproError(f"{name} holds no {member}, so it is not a bundle.\n{ASK_AGAIN}")
            try:
                return parse(decode(files[member]))
            except ValueError as error:
                raise ReproError(f"{name}: {member} is broken: {error}.\n{ASK_AGAIN}") from None

        manifest, failure = read("manifest.json", lambda text: _manifest(text, name))
        case, script = read("case.json", _case), read("repro.py", str)
        original = read("original/case.json", _case) if "original/case.json" in files else None
        return cls(files, manifest, case, failure, script, original)

    @property
    def timeout(self) -> float | None:
        return self.known.timeout or None

    @property
    def failure_rate(self) -> float:
        return min(self.known.failure_rate or 1.0, 1.0)

    def find_original(self) -> Case | None:
        """In this machine's cache, or else in the bundle."""
        return kept_original(self.case, self.known) or self.original

    def rows(self, key: str) -> list[Json]:
        """One of the manifest's optional lists of objects."""
        return self.manifest.get(key) or []


def json_bytes(data: object) -> bytes:
    return json.dumps(data, indent=2).encode() + b"\n"


def read_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Raises ReproError, with the name of what is wrong. Nothing in the bundle is run."""
    path = Path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_other_file(path, archive)
            _refuse_traps(path, archive.infolist())
            # With a size, zipfile unpacks no more than the member declares, whatever it really holds.
            files = {
                _name(member): archive.open(member).read(member.file_size)
                for member in archive.infolist()
                if not member.filename.endswith(("/", "\\"))
            }
    except FileNotFoundError:
        raise ReproError(f"{path}: no such file. Write a bundle first, with `repro shrink kernel.py`.") from None
    except OSError as error:
        raise ReproError(f"{path}: {error.strerror}. Give a whole repro.zip that you can read.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError) as error:
        raise ReproError(f"{path} is not a whole zip file: {str(error) or 'it ends too soon'}.\n{ASK_AGAIN}") from None
    return Bundle.of(_without_outer_folder(files), str(path))


def is_bundle(path: Path) -> bool:
    """Of any format, and with nothing around it."""
    with contextlib.suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _starts_the_file(archive) and {"manifest.json", "case.json", "repro.py"} <= set(archive.namelist())
    return False


def write_bundle(path: Path, files: Mapping[str, bytes]) -> None:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)  # with no time, so that equal bundles are equal files
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    write_atomically(path, packed.getvalue())


def _starts_the_file(archive: zipfile.ZipFile) -> bool:
    """Return whether nothing stands before the zip. A zip is read from its end, so any file can have one there."""
    return min((member.header_offset for member in archive.infolist()), default=0) == 0


def _refuse_other_file(path: Path, archive: zipfile.ZipFile) -> None:
    if not _starts_the_file(archive):
        raise ReproError(f"{path} is another kind of file with a zip at its end, so it is not a bundle.\n{ASK_AGAIN}")


def _refuse_traps(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MEMBER_LIMIT:
        raise ReproError(f"{path} holds more than {MEMBER_LIMIT:,} files, the limit for a bundle.\n{ASK_AGAIN}")
    total, names, packed = 0, set(), path.stat().st_size
    for member in members:
        name = _name(member)
        total += member.file_size
        if re.match(r"/|[A-Za-z]:", name) or ".." in name.split("/"):
            trap = "points outside the bundle"
        elif not name.isprintable():
            trap = "has control characters in its name"
        elif name.casefold() in names:  # which of the two counts would depend on who unpacks it
            trap = "is in it twice"
        elif stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            trap = "is a link or a special file"
        elif member.flag_bits & _ENCRYPTED:
            trap = "is encrypted"
        elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            trap = "is packed by another method than deflate"  # zipfile cannot bound what the others unpack
        elif total > UNPACKED_LIMIT:
            trap = f"takes it past {UNPACKED_LIMIT >> 20} MiB unpacked, the limit for a bundle"
        elif total > max(_ANY_PACKING_BELOW, _PACKING_LIMIT * packed):
            trap = f"unpacks to {member.file_size >> 20} MiB, over {_PACKING_LIMIT} times the size of the zip"
        else:
            names.add(name.casefold())
            continue
        raise ReproError(f"{path} is refused: {member.filename[:200]!r} {trap}.\n{ASK_AGAIN}")


def _name(member: zipfile.ZipInfo) -> str:
    """Some tools write backslashes, or start each name with `./`."""
    return re.sub(r"(?<=/)(?:\.?/)+|^(?:\./+)+", "", member.filename.replace("\\", "/"))


def _without_outer_folder(files: dict[str, bytes]) -> dict[str, bytes]:
    """Someone who unpacks a bundle and zips it again usually zips the folder."""
    folders = [name.removesuffix("manifest.json") for name in files if name.endswith("/manifest.json")]
    if "manifest.json" in files or len(folders) != 1:
        return files
    return {name.removeprefix(folders[0]): data for name, data in files.items() if name.startswith(folders[0])}


def _manifest(text: str, name: str) -> tuple[Json, Failure]:
    manifest = _json_object(text)
    version = manifest.get("format")
    if type(version) is not int or version < 1:
        raise ValueError("format must be a whole number from 1")
    if version > FORMAT:
        raise ReproError(f"{name} has format {version}, and this release reads up to {FORMAT}. Upgrade triton-repro.")
    known = _typed(manifest)
    return manifest, known.failure.loaded


def _typed(manifest: Json) -> Manifest:
    return convert(_without_nulls(manifest), Manifest)


def _without_nulls(value: object, depth: int = 0) -> Any:
    """Null is as good as absent, but in a workaround, where it means to leave a setting out."""
    if depth >= _DEEPEST and isinstance(value, dict | list):
        raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    parts = {key: _without_nulls(item, depth + 1) for key, item in value.items() if item is not None}
    return {key: value[key] if key in ("change", "sets") else part for key, part in parts.items()}


def _case(text: str) -> Case:
    case = case_from_json({**_without_nulls(_json_object(text)), "origins": {}})
    if case.target.backend == "cuda" and not re.fullmatch("[0-9]{2,3}", case.target.arch):
        raise ValueError("target.arch must be a compute capability, such as 90")
    return case


def _json_object(text: str) -> Json:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data
