"""Whether one commit repeats or undoes another, from the ways in which Triton's maintainers write picks and reverts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from triton_repro.toolchains.repository import Repository

_PULL_REQUEST = re.compile(r"\(#(\d+)\)\s*$|^Merge pull request #(\d+)")
_TRAILING_NUMBERS = re.compile(r'(?:\(#\d+\)["\s]*){1,8}$')
_NUMBER = r"(?:(?<![\w-])#|\bPR ?#?|\bpull/)"  # not another project's, as in llvm/llvm-project#1
_REVERT = r"\brevert(?:s|ing)?\b"
_RELAND = r"\b(?:re-?land|re-?apply|unrevert)\w*"
_PICK = rf"cherry.?pick|\bpick(?:s|ed)?\b|\bCP\b|backport|{_RELAND}"
_REFERENCE = r"\b(?:after|before|until|since|unlike|instead of|(?:follow.?up|related) to|(?:introduced|caused) \w+)"
_TITLE_WORDS = 3  # a shorter title, such as "Fix typo", names nothing
_CUT_TITLE_WORDS = 5  # what is left of a title that GitHub cut short
_TELLING_LINES = 3  # fewer may be in another patch by chance
_MOST_PATHS = 100  # on git's command line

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

    @property
    def is_whole(self) -> bool:
        """Tell whether it takes all of its source. A subject may say "Partially revert"."""
        return not _has(r"\bpartial", self.subject)

    @cached_property
    def inverse(self) -> frozenset[Line]:
        """Return the lines of its revert."""
        return frozenset((path, not is_added, text) for path, is_added, text in self.lines)

    @cached_property
    def is_revert(self) -> bool:
        """Tell whether it is a revert. A revert of a revert is none, and neither is a reland."""
        outer = re.split(_RELAND, self.subject, flags=re.IGNORECASE)[0]
        return len(re.findall(_REVERT, outer, re.IGNORECASE)) % 2 == 1

    @cached_property
    def numbers(self) -> list[str]:
        """Return its pull request, and for a pick, also the one in the subject that it kept."""
        numbers = []
        if not self.is_revert and (kept := _TRAILING_NUMBERS.search(self.subject)):
            numbers += re.findall(r"\d+", kept[0])
        if own := pull_request(self.subject):
            numbers.append(str(own))
        return numbers

    @cached_property
    def title(self) -> list[str]:
        """Return the words that a pick, a revert and a reland all keep."""
        text = re.sub(rf"\[[^\[\]]*\]|{_NUMBER}\d+|{_REVERT}|{_RELAND}", " ", self.subject, flags=re.IGNORECASE)
        return re.findall(r"\w+", text.lower())


@dataclass(frozen=True)
class Link:
    undoes: bool
    sure: bool


@dataclass(frozen=True)
class _Signs:
    """What speaks for a link from a change to its source."""

    undoes: bool
    shared_lines: float  # the share of the source's lines that it repeats, or undoes
    shared_paths: float  # the share of the source's files that it touches
    says_so: bool  # it calls itself a pick, a reland or a revert
    has_title: bool  # its subject has the source's title
    has_number: bool  # it names the source's pull request, and not just as a reference
    has_number_in_subject: bool


def pull_request(subject: str) -> int | None:
    """Return the number that GitHub put into the subject of a merged pull request."""
    found = _PULL_REQUEST.search(subject)
    return int(found[1] or found[2]) if found else None


def changes_beside(repository: Repository, commit: str, tip: str) -> list[Change]:
    """Return the commit, and then those that `tip` has beyond it and that touch one of its files, oldest first."""
    [own] = _changes(repository, "--max-count=1", commit, "--")
    some_paths = [f":(literal){path}" for path in sorted(own.paths)[:_MOST_PATHS]]
    selection = "--no-merges", "--topo-order", "--reverse", "--full-history", "--full-diff", tip, f"^{commit}"
    return [own, *_changes(repository, *selection, "--", *some_paths)] if some_paths else [own]


def link(change: Change, source: Change) -> Link | None:
    """Return what `change` does to `source`, if anything. The strongest evidence comes first."""
    return _by_gits_own_line(change, source) or _by_the_same_patch(change, source) or _by_words(change, source)


def _by_gits_own_line(change: Change, source: Change) -> Link | None:
    for words, sha in re.findall(r"(cherry picked from|This reverts) commit ([0-9a-f]{7,})", change.message):
        if source.sha.startswith(sha):
            return Link(undoes=words == "This reverts", sure=change.is_whole)
    return None


def _by_the_same_patch(change: Change, source: Change) -> Link | None:
    if source.lines == source.inverse:  # it only moves lines, so a pick and a revert look alike
        return None
    if change.lines in (source.lines, source.inverse):
        return Link(undoes=change.lines == source.inverse, sure=True)
    return None


def _by_words(change: Change, source: Change) -> Link | None:
    """Go by titles and numbers, but only where the paths or the patch bear them out."""
    if change.paths.isdisjoint(source.paths):
        return None
    signs = _signs(change, source)
    if signs.shared_lines > 0.5 and (signs.has_title or signs.has_number):
        return Link(signs.undoes, sure=change.is_whole)
    if signs.has_title and (signs.has_number or signs.shared_paths >= 0.5):
        return Link(signs.undoes, sure=change.is_whole and (signs.has_number or signs.says_so))
    if signs.has_number and signs.says_so and signs.has_number_in_subject:
        return Link(signs.undoes, sure=change.is_whole and signs.shared_paths >= 0.5)
    return Link(signs.undoes, sure=False) if _is_a_weak_link(change, source, signs) else None


def _is_a_weak_link(change: Change, source: Change, signs: _Signs) -> bool:
    """Tell whether the number alone, or the patch alone, suggests a link."""
    is_about_another = _has(rf'(?:{_REVERT}|{_RELAND}) "', change.subject)
    paths_needed = 0.5 if signs.says_so else 1
    if signs.has_number and not is_about_another and signs.shared_paths >= paths_needed:
        return True
    has_its_patch = signs.shared_lines >= 0.8 and len(source.lines) >= _TELLING_LINES
    return has_its_patch and (signs.says_so or not signs.undoes)


def _signs(change: Change, source: Change) -> _Signs:
    never = "(?!)"
    number = rf"{_NUMBER}(?:{'|'.join(source.numbers) or never})\b"
    mention = rf"(?:https?://\S*?)?{number}"
    reverts_it = _has(rf"{_REVERT}:? (?:the )?(?:PR )?{mention}", change.subject)
    undoes = reverts_it or change.is_revert != source.is_revert
    expected_lines = source.inverse if undoes else source.lines
    without_references = re.sub(rf"{_REFERENCE}:? {mention}", "", change.message, flags=re.IGNORECASE)
    has_number = _has(number, without_references)
    return _Signs(
        undoes=undoes,
        shared_lines=len(change.lines & expected_lines) / max(len(source.lines), 1),
        shared_paths=len(change.paths & source.paths) / len(source.paths),
        says_so=_has(_PICK, change.message) or _has(_REVERT, change.subject),
        has_title=_quotes(change, source.title) or (has_number and source.subject in change.subject),
        has_number=has_number,
        has_number_in_subject=_has(number, change.subject),
    )


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _quotes(change: Change, title: Sequence[str]) -> bool:
    """Tell whether the subject of `change` has the words of `title`, in their order."""
    words = title[:_CUT_TITLE_WORDS] if "…" in change.subject else title
    return len(words) >= _TITLE_WORDS and f" {' '.join(words)} " in f" {' '.join(change.title)} "


def _changes(repository: Repository, *selection: str) -> list[Change]:
    """Read the commits that these arguments of `git log` select."""
    plain_diff = ("--patch", "--unified=0", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-color")
    fields = repository.git("log", "--format=%x00%H%x00%B%x00", "--no-prefix", *plain_diff, *selection).split("\0")[1:]
    return [_change(*parts) for parts in zip(fields[::3], fields[1::3], fields[2::3], strict=False)]


def _change(sha: str, message: str, diff: str) -> Change:
    paths = set()
    lines = set()
    for section in diff.split("\ndiff --git ")[1:]:
        path_twice = section.partition("\n")[0]  # a path may have spaces, so only its length splits this
        path = path_twice[: len(path_twice) // 2]
        paths.add(path)
        hunks = section.partition("\n@@")[2].split("\n")
        lines |= {(path, line[0] == "+", line[1:]) for line in hunks if line.startswith(("+", "-"))}
    return Change(sha, message, frozenset(paths), frozenset(lines))
