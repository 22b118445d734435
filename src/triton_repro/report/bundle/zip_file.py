"""Reads a zip that may come from anyone. It is read into memory, and never unpacked."""

import re
import stat
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from triton_repro.model.errors import ReproError

ASK_AGAIN = "Ask its author for the repro.zip as `repro shrink` wrote it."

_MOST_BYTES = 1 << 30
_MOST_FILES = 10_000
# IR packs to a fiftieth at best, and a zip bomb to a thousandth.
_HIGHEST_RATIO = 200
_ANY_RATIO_BELOW = 64 << 20
_ENCRYPTED = 0x1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


def read_zip(path: Path) -> dict[str, bytes]:
    """Return the files of a zip by name. Raise ReproError if it is damaged or unsafe."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check(path, archive)
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            # With a size, zipfile unpacks no more than the member declares, whatever it really holds.
            return {_name(member): archive.open(member).read(member.file_size) for member in members}
    except FileNotFoundError:
        raise ReproError(f"{path}: no such file. Write a bundle first, with `repro shrink kernel.py`.") from None
    except OSError as error:
        raise ReproError(f"{path}: {error.strerror}. Give a whole repro.zip that you can read.") from None
    except _DAMAGE as error:
        reason = str(error) or "it ends too soon"
        raise ReproError(f"{path} is not a whole zip file: {reason}.\n{ASK_AGAIN}") from None


def starts_the_file(archive: zipfile.ZipFile) -> bool:
    """Return whether nothing stands before the zip. A zip is read from its end, so any file can have one there."""
    return min((member.header_offset for member in archive.infolist()), default=0) == 0


def _check(path: Path, archive: zipfile.ZipFile) -> None:
    if not starts_the_file(archive):
        raise ReproError(f"{path} is another kind of file with a zip at its end, so it is not a bundle.\n{ASK_AGAIN}")
    if len(archive.infolist()) > _MOST_FILES:
        raise ReproError(f"{path} holds more than {_MOST_FILES:,} files, the limit for a bundle.\n{ASK_AGAIN}")
    _check_members(path, archive.infolist())


def _check_members(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    packed = path.stat().st_size
    unpacked = 0
    names: set[str] = set()
    for member in members:
        unpacked += member.file_size
        fault = _fault_of_name(_name(member), names) or _fault_of_type(member)
        fault = fault or _fault_of_size(member, unpacked, packed)
        if fault:
            raise ReproError(f"{path} is refused: {member.filename[:200]!r} {fault}.\n{ASK_AGAIN}")
        names.add(_name(member).casefold())


def _fault_of_name(name: str, earlier_names: set[str]) -> str | None:
    if re.match(r"/|[A-Za-z]:", name) or ".." in name.split("/"):
        return "points outside the bundle"
    if not name.isprintable():
        return "has control characters in its name"
    if name.casefold() in earlier_names:  # which of the two counts would depend on who unpacks it
        return "is in it twice"
    return None


def _fault_of_type(member: zipfile.ZipInfo) -> str | None:
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a special file"
    if member.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is packed by another method than deflate"  # zipfile cannot bound what the others unpack
    return None


def _fault_of_size(member: zipfile.ZipInfo, unpacked_so_far: int, packed: int) -> str | None:
    if unpacked_so_far > _MOST_BYTES:
        return f"takes it past {_MOST_BYTES >> 20} MiB unpacked, the limit for a bundle"
    if unpacked_so_far > max(_ANY_RATIO_BELOW, _HIGHEST_RATIO * packed):
        return f"unpacks to {member.file_size >> 20} MiB, over {_HIGHEST_RATIO} times the size of the zip"
    return None


def _name(member: zipfile.ZipInfo) -> str:
    """Return a member's plain name. Some tools write backslashes, or start each name with `./`."""
    return re.sub(r"(?<=/)(?:\.?/)+|^(?:\./+)+", "", member.filename.replace("\\", "/"))
