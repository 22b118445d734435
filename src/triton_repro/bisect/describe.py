"""What a repository says of a culprit: its pull request, its first release, and its move of LLVM."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from triton_repro.bisect.picks import pull_request
from triton_repro.bisect.release_tags import WheelCheck, first_release, first_tag_after
from triton_repro.model.bisect import CommitFacts, LlvmMove
from triton_repro.toolchains.repository import Repository


def describe_commit(repository: Repository, commit: str, parent: str | None, try_wheel: WheelCheck) -> CommitFacts:
    """Collect the facts. `try_wheel` is asked about each release of which the history leaves a doubt."""
    doubted = []

    def settle_doubt(tag: str) -> bool | None:
        doubted.append(tag)
        return try_wheel(tag)

    has_followed_picks = True
    try:
        shipped = first_release(repository, commit, settle_doubt)
    except Exception as error:
        if not repository.lacks_a_file(error):
            raise
        shipped = first_tag_after(repository, commit)  # that must not cost the user their culprit
        has_followed_picks = False
    subject = repository.subject(commit)
    number = pull_request(subject)
    project = repository.github_project()
    page = f"pull/{number}" if number else f"commit/{commit}"
    moves = _llvm_moves(repository.llvm_pins(parent), repository.llvm_pins(commit)) if parent else ()
    return CommitFacts(
        hash=commit,
        subject=subject,
        date=repository.date(commit),
        pull_request=number,
        url=f"https://github.com/{project}/{page}" if project else None,
        first_release=shipped.tag if shipped else None,
        released_as=shipped.commit if shipped and shipped.commit != commit else None,
        llvm=tuple(moves),
        release_is_sure=has_followed_picks and not doubted,
    )


def _llvm_moves(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[LlvmMove]:
    """Compare the pins of two commits. A pin in a new file takes over from the main one."""
    for file, pin in after.items():
        old_pin = before.get(file) or next(iter(before.values()), pin)
        if old_pin != pin:
            yield LlvmMove(file, old_pin, pin)
