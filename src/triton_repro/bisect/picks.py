"""Whether one commit repeats or undoes another, from the ways in which Triton's maintainers write picks and reverts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from triton_repro.toolchains.repository import Repository

_PULL_REQUEST = re.compile(r"\(#(\d+)\)\s*$|^Merge pull request #(\d+)")
_NUMBER = r"(?:(?<![\w-])#|\bPR ?#?|\bpull/)"  # not another project's, as in llvm/llvm-project#1
_REVERT = r"\brevert(?:s|ing)?\b"
_RELAND = r"\b(?:re-?land|re-?apply|unrevert)\w*"
_PICK = rf"cherry.?pick|\bpick(?:s|ed)?\b|\bCP\b|backport|{_RELAND}"
_REFERENCE = r"\b(?:after|before|until|since|unlike|instead of|(?:follow.?up|related) to|(?:introduced|caused) \w+)"
_TITLE_WORDS = 3  # a shorter title, such as "Fix typo", names nothing
_CUT_TITLE_WORDS = 5  # what is left of a title that GitHub cut short
_TELLING_LINES = 3  # fewer may be in another patch by chance

Line = tuple[str, bool, str]  # the file, whether it is added, and its text


@dataclass(frozen=True)
class Change:
    sha: str
    message: str
    paths: frozenset[str]
    lines: frozenset[Line]  # without the context, which differs between branches

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @cached_property
    def is_revert(self) -> bool:
        """A revert of a revert is none, and neither is a reland."""
        outer = re.split(_RELAND, self.subject, flags=re.IGNORECASE)[0]
        return len(re.findall(_REVERT, outer, re.IGNORECASE)) % 2 == 1

    @cached_property
    def numbers(self) -> list[str]:
        """Its pull request, and for a pick, the one in the subject that it kept."""
        kept = "" if self.is_revert else "".join(re.findall(r'(?:\(#\d+\)["\s]*){1,8}$', self.subject))
        return [*re.findall(r"\d+", kept), *map(str, filter(None, [pull_request(self.subject)]))]

    @cached_property
    def title(self) -> list[str]:
        """The words that a pick, a revert and a reland all keep."""
        text = re.sub(rf"\[[^\[\]]*\]|{_NUMBER}\d+|{_REVERT}|{_RELAND}", " ", self.subject, flags=re.IGNORECASE)
        return re.findall(r"\w+", text.lower())


@dataclass(frozen=True)
class Link:
    undoes: bool
    sure: bool


def pull_request(subject: str) -> int | None:
    found = _PULL_REQUEST.search(subject)
    return int(found[1] or found[2]) if found else None


def changes_beside(repository: Repository, commit: str, tip: str) -> list[Change]:
    """The commit, and then those that `tip` has beyond it and that touch one of its files, oldest first."""
    [own] = _changes(repository, "--max-count=1", commit, "--")
    some_paths = [f":(literal){path}" for path in sorted(own.paths)[:100]]
    selection = "--no-merges", "--topo-order", "--reverse", "--full-history", "--full-diff", tip, f"^{commit}"
    return [own, *_changes(repository, *selection, "--", *some_paths)] if some_paths else [own]


def link(change: Change, source: Change) -> Link | None:
    """What `change` does to `source`, if anything. Words count only where the paths or the patch bear them out."""
    whole = not re.search(r"\bpartial", change.subject, re.IGNORECASE)
    for word, sha in re.findall(r"(cherry picked from|This reverts) commit ([0-9a-f]{7,})", change.message):
        if source.sha.startswith(sha):
            return Link(word == "This reverts", whole)
    inverse = {(path, not added, text) for path, added, text in source.lines}
    if source.lines != inverse and change.lines in (source.lines, inverse):
        return Link(change.lines == inverse, sure=True)

    number = rf"{_NUMBER}(?:{'|'.join(source.numbers) or '(?!)'})\b"
    link_to = rf"(?:https?://\S*?)?{number}"
    undoes = change.is_revert != source.is_revert or _has(rf"{_REVERT}:? (?:the )?(?:PR )?{link_to}", change.subject)
    shared = len(change.lines & (inverse if undoes else source.lines)) / max(len(source.lines), 1)
    covered = len(change.paths & source.paths) / max(len(source.paths), 1)
    claims = _has(_PICK, change.message) or _has(_REVERT, change.subject)
    named = _has(number, re.sub(rf"{_REFERENCE}:? {link_to}", "", change.message, flags=re.IGNORECASE))
    quoted = _quotes(change, source.title) or (named and source.subject in change.subject)
    if not covered:
        return None
    if shared > 0.5 and (quoted or named):
        return Link(undoes, whole)
    if quoted and (named or covered >= 0.5):
        return Link(undoes, whole and (named or claims))
    if named and claims and _has(number, change.subject):
        return Link(undoes, whole and covered >= 0.5)
    is_about_another = _has(rf'(?:{_REVERT}|{_RELAND}) "', change.subject)
    if named and not is_about_another and covered >= (0.5 if claims else 1):
        return Link(undoes, sure=False)
    if shared >= 0.8 and len(source.lines) >= _TELLING_LINES and (claims or not undoes):
        return Link(undoes, sure=False)
    return None


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _quotes(change: Change, title: Sequence[str]) -> bool:
    words = title[:_CUT_TITLE_WORDS] if "…" in change.subject else title
    return len(words) >= _TITLE_WORDS and f" {' '.join(words)} " in f" {' '.join(change.title)} "


def _changes(repository: Repository, *selection: str) -> list[Change]:
    plain_diff = ("--patch", "--unified=0", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-color")
    fields = repository.git("log", "--format=%x00%H%x00%B%x00", "--no-prefix", *plain_diff, *selection).split("\0")[1:]
    return [_change(*parts) for parts in zip(fields[::3], fields[1::3], fields[2::3], strict=False)]


def _change(sha: str, message: str, diff: str) -> Change:
    paths, lines = set(), set()
    for section in diff.split("\ndiff --git ")[1:]:
        twice = section.partition("\n")[0]
        paths.add(path := twice[: len(twice) // 2])
        hunks = section.partition("\n@@")[2].split("\n")
        lines |= {(path, line[0] == "+", line[1:]) for line in hunks if line.startswith(("+", "-"))}
    return Change(sha, message, frozenset(paths), frozenset(lines))
