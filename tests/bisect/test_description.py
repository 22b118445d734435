"""What is said about a culprit: the first release that holds it, and the first pass that differs."""

import pytest

from support.histories import History
from triton_repro.bisect.picks import pull_request
from triton_repro.bisect.release_tags import Shipped, first_release
from triton_repro.model.bisect import Difference
from triton_repro.runners.difference import PassOutput, first_difference
from triton_repro.toolchains.repository import open_repository


def test_the_first_release_counts_cherry_picks_and_reverts(tmp_path):
    history = History(tmp_path / "triton")
    history.commit("base", {"a": "1\n", "b": "1\n", "c": "1\n", "d": "1\n"})
    history.commit("pick-a", {"a": "2\n"}, message="Another subject")
    history.commit("pick-b", {"b": "adapted\n"}, message="[Cherry-pick] Mend b (#2) (#9)")
    history.tag("v3.9.0", "pick-b")
    history.commit("a", {"a": "2\n"}, ["base"], "Mend a (#1)")
    history.commit("b", {"b": "2\n"}, message="Mend b (#2)")
    history.commit("c", {"c": "2\n"})
    history.commit("d", {"d": "2\n"})
    history.write()
    history.commit("revert", {"c": "1\n"}, message=f"Revert\n\nThis reverts commit {history['c']}.")
    history.tag("v3.10.0", "revert")
    history.commit("later", {"d": "3\n"}, ["d"])
    history.tag("v3.11.0", "later")
    history.commit("unreleased", {"d": "4\n"})
    history.write()

    with open_repository(history.folder) as repository:
        found = {name: first_release(repository, history[name]) for name in ("a", "b", "c", "d", "unreleased")}

    assert found == {
        "a": Shipped("v3.9.0", history["pick-a"]),
        "b": Shipped("v3.9.0", history["pick-b"]),
        "c": Shipped("v3.11.0", history["c"]),
        "d": Shipped("v3.10.0", history["d"]),
        "unreleased": None,
    }


def test_pull_requests():
    subjects = ["Mend it (#12)", 'Revert "Mend it (#12)" (#15)', "Merge pull request #7 from a/b", "Mend #3"]
    assert list(map(pull_request, subjects)) == [12, 15, 7, None]


def outputs(text):
    """`a=1 b=!`: pass a gives 1, and pass b fails."""
    pairs = (word.split("=") for word in text.split())
    return [PassOutput("ttgir", name, None if result == "!" else result + "\n") for name, result in pairs]


@pytest.mark.parametrize(
    ("parent", "commit", "name", "removed", "added"),
    [
        ("a=1 b=2 c=3", "a=1 b=X c=!", "b", "2", "X"),
        ("a=1 b=2 c=3", "a=1 b=!", "b", "(it does not fail)", "(it fails)"),
        ("a=1 b=!", "a=1 b=2 c=3", "b", "(it fails)", "(it does not fail)"),
        ("a=1 c=3", "a=1 new=X c=!", "new", "1", "X"),
        ("a=1 c=3 d=4", "a=1 new=!", "new", "(it does not fail)", "(it fails)"),
        ("a=1 old=2 c=3", "a=1 c=!", "old", "2", "1"),
        ("a=1 old=!", "a=1 c=3 d=4", "old", "(it fails)", "(it does not fail)"),
        ("a=1 b=1 c=3", "a=1 b=X c=!", "b", "1", "X"),
        ("a=1 idle=1 b=2", "a=1 b=X", "b", "2", "X"),
        ("a=1", "a=1 last=!", "last", "(it does not fail)", "(it fails)"),
    ],
)
def test_the_first_pass_that_differs(parent, commit, name, removed, added):
    found = first_difference(outputs(parent), outputs(commit))
    assert found == Difference("ttgir", name, found.diff)
    assert found.diff.splitlines()[-2:] == [f"-{removed}", f"+{added}"]


def test_no_difference_is_claimed_without_both_traces():
    assert first_difference([], outputs("a=1 b=!")) is None
