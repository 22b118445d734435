"""Finds what a commit has to do with a failure: in the names of its files, in its subject, and in its diff.

A commit is listed if it changes a file of the stack, names the failing pass in a path or its subject, or moves LLVM
when LLVM's code generator crashes. The innermost functions, the error's words and a small diff rank it higher.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from triton_repro.bisect.likely_changes import Change, ChangedFile, Texts
from triton_repro.model.bisect import Clue, Sign
from triton_repro.model.case import Target
from triton_repro.model.failure import MESSAGE_LIMIT, Failure, Frame, Kind
from triton_repro.toolchains.file_roles import LLVM_PINS, installed_path, is_native

_FUNCTIONS_COMPARED = 3  # the innermost; those further out are on the way to many bugs
_UNUSED_FOLDER = {"cuda": "third_party/amd/", "hip": "third_party/nvidia/"}  # by back end
_CODE_GENERATOR_STAGES = ("ptx", "amdgcn")

_OPERATION = re.compile(r"'\w+\.(\w+)'")
# Few words, since the source breaks long messages into lines.
_PHRASE = re.compile(r"(?<![A-Za-z])[A-Za-z]+(?: [A-Za-z]+){3}")
_NO_SCOPE = re.compile(r"\s*(?:$|//|#|(?:public|private|protected):|\)|\{$)")  # their indentation means nothing


class ClueFinder:
    def __init__(self, failure: Failure, target: Target) -> None:
        self._failure = failure
        self._unused_folder = _UNUSED_FOLDER.get(target.backend)
        self._frames = [frame for frame in failure.stack if frame.in_triton and frame.location]
        self._stack_files = list(dict.fromkeys(map(_file_of, self._frames)))
        self._pass_words = _telling_words(failure.pass_name) if failure.pass_name else None
        message = failure.message[:MESSAGE_LIMIT]  # a bundle's may be longer
        self._operations = [_squashed(name) + "op" for name in _OPERATION.findall(message)]
        self._phrases = _PHRASE.findall(message)

    @property
    def has_use_for_diffs(self) -> bool:
        return bool(self._frames or self._operations or self._phrases)

    def in_names(self, change: Change) -> list[Clue]:
        """Return the clues that need no contents of files."""
        files = sources_of(change)
        clues = [clue for file in files for clue in self._in_path(file.path)]
        uses_a_file = any(self._is_used(file.path) for file in files)
        if uses_a_file and self._names_the_pass(change.subject):
            clues.append(Clue(Sign.PASS_IN_SUBJECT))
        return clues

    def in_diff(self, path: str, texts: Texts) -> Iterator[Clue]:
        """Yield the clues in what a commit does to one file."""
        for frame in self._frames[:_FUNCTIONS_COMPARED]:
            if _is_file(path, _file_of(frame)) and _is_touched(frame.function, texts):
                yield Clue(Sign.FUNCTION, path, function=frame.function)
        changed = set(texts.before.splitlines()) ^ set(texts.after.splitlines())
        if any(phrase in line for line in changed for phrase in self._phrases):
            yield Clue(Sign.MESSAGE, path)
        elif any(operation in _squashed(line) for line in changed for operation in self._operations):
            yield Clue(Sign.OPERATION, path)

    def _in_path(self, path: str) -> Iterator[Clue]:
        for depth, file in enumerate(self._stack_files, 1):
            if _is_file(path, file):
                yield Clue(Sign.FRAME_FILE, path, depth=depth)
        if path in LLVM_PINS and self._fails_in_llvm():
            yield Clue(Sign.LLVM, path)
        if not is_native(path) or not self._is_used(path):
            return
        place = PurePosixPath(path)
        if self._names_the_pass(place.stem):
            yield Clue(Sign.PASS_FILE, path)
        elif any(map(self._names_the_pass, place.parent.parts)):
            yield Clue(Sign.PASS_FOLDER, path)

    def _is_used(self, path: str) -> bool:
        """Tell whether a file can take part in a compile for the target."""
        return not (self._unused_folder and path.startswith(self._unused_folder))

    def _names_the_pass(self, text: str) -> bool:
        return bool(self._pass_words and self._pass_words.search(_squashed(text)))

    def _fails_in_llvm(self) -> bool:
        is_native_crash = self._failure.kind in (Kind.SIGNAL, Kind.ASSERTION, Kind.LLVM_ERROR)
        return is_native_crash and self._failure.stage in _CODE_GENERATOR_STAGES


def sources_of(change: Change) -> Sequence[ChangedFile]:
    """Return the files that end up in a wheel, in some form."""
    return [file for file in change.files if is_native(file.path) or installed_path(file.path)]


def _file_of(frame: Frame) -> str:
    return (frame.location or "").rpartition(":")[0]


def _is_file(path: str, file_of_frame: str) -> bool:
    """Tell whether a frame is in this file of the repository. A Python frame names the installed copy."""
    return f"/{file_of_frame}".endswith(f"/{installed_path(path) or path}")


def _squashed(text: str) -> str:
    """Return a form in which `fp_to_fp`, `fp-to-fp` and `FpToFp` are equal."""
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _telling_words(pass_name: str) -> re.Pattern[str]:
    """Return a pattern for the end of a pass's name, which its file has too: `ttg-fold-a-b` is in `FoldAB.cpp`."""
    words = re.findall(r"[a-z0-9]+", pass_name.lower())
    if len(words) < 2:  # MLIR's own, such as `cse`, which is also a part of many words
        return re.compile(f"^{_squashed(pass_name)}$")
    if len(words) == 2:  # the first is the dialect
        return re.compile(words[1])
    count = 3 if words[-2] == "to" else 2
    return re.compile(".{0,4}".join(words[-count:]))  # a file may have a vendor's name between them


def _is_touched(function: str, texts: Texts) -> bool:
    return list(_lines_about(function, texts.before)) != list(_lines_about(function, texts.after))


def _lines_about(function: str, text: str) -> Iterator[str]:
    """Yield the lines that define or call a function. Indentation shows where it ends, in C++ as in Python."""
    *scopes, name = function.split("::")
    call = re.compile(rf"\b{re.escape(name)}\(")
    owner = scopes[-1] if scopes and scopes[-1][:1].isupper() else ""  # many classes have a `matchAndRewrite`
    enclosing: list[tuple[int, str]] = []
    for line in text.splitlines():
        if _NO_SCOPE.match(line):
            continue
        indent = len(line) - len(line.lstrip())
        while enclosing and enclosing[-1][0] >= indent:
            enclosing.pop()
        enclosing.append((indent, line))
        headers = " ".join(header for _, header in enclosing)
        if owner in headers and call.search(headers):
            yield line.strip()
