"""Picks, reverts and relands, in each of the ways that they are written."""

import random

import pytest

from support.histories import History
from triton_repro.bisect.picks import Change, Link, link
from triton_repro.bisect.release_tags import Shipped, first_release
from triton_repro.toolchains.repository import open_repository

FIX = "[BACKEND] Keep the order of warps in a sliced layout (#100)"
PICK = Link(undoes=False, sure=True)
MAYBE_PICK = Link(undoes=False, sure=False)
REVERT = Link(undoes=True, sure=True)
MAYBE_REVERT = Link(undoes=True, sure=False)


def change(message, paths="a b", added="x y z", removed=""):
    lines = {("a", True, text) for text in added.split()} | {("a", False, text) for text in removed.split()}
    return Change("abcdef1234", message, frozenset(paths.split()), frozenset(lines))


@pytest.mark.parametrize(
    ("message", "paths", "expected"),
    [
        (f"[release/1.x] {FIX} (#200)", "a", PICK),
        ("Keep the order of warps in a sliced layout (#200)\n\nFrom #100", "a b", PICK),
        ("Keep the order of warps in a sliced layout (#200)", "a b", MAYBE_PICK),
        ("[CP] Layout fixes (#99, #100, #101) (#200)", "a b c", PICK),
        ("Cherry pick pr 100 to the release (#200)", "a b", PICK),
        ("[CP] Layout fixes (#200)\n\n#99 and #100", "a b c", MAYBE_PICK),
        ("[CP] Layout fixes (#200)\n\n#100", "c", None),
        ("[CP] Layout fixes (#1000) (#200)", "a b", None),
        ("[CP] Take llvm/llvm-project#100 (#200)", "a b", None),
        ("Forward fix after #100 (#200)", "a b", None),
        ("Another fix (#200)\n\nSee #100", "a", None),
        ('Revert "[BACKEND] Keep the order of warps in a sliced layout" (#200)', "a b", REVERT),
        ('Revert "[BACKEND] Keep the order of warps in a sl… (#200)', "a b", REVERT),
        ("Revert https://example.invalid/pull/100 (#200)", "a b", REVERT),
        ("Partially revert #100 (#200)", "a b", MAYBE_REVERT),
        ('Revert "Something else entirely" (#200)\n\nIt breaks #100', "a b", None),
        (f'Revert "Revert "{FIX}" (#150)" (#200)', "a b", PICK),
        (f'Reland "{FIX}" (#200)', "a b", PICK),
        (f'Revert "[RELAND] {FIX}" (#200)', "a b", REVERT),
    ],
)
def test_words_count_with_the_paths(message, paths, expected):
    assert link(change(message, paths, added="other"), change(FIX)) == expected


def test_the_patch_alone():
    assert link(change("Undo", added="", removed="x y z"), change(FIX)) == REVERT
    assert link(change("Several fixes", added="v w x y z"), change(FIX)) == MAYBE_PICK
    assert link(change("Move the file", added="", removed="v w x y z"), change(FIX)) is None


def test_the_pick_of_a_revert_does_not_undo_it():
    assert link(change("Cherry pick the revert (#150) (#200)", added="o"), change("Revert the order (#150)")) == PICK


def test_any_tower_of_reverts_is_read_by_its_height():
    chance = random.Random(0)
    for _ in range(30):
        subject = FIX
        height = chance.randrange(1, 6)
        for level in range(height):
            subject = f'{chance.choice(["", "[release] "])}Revert "{subject}"{chance.choice(["", f" (#{level})"])}'
        assert link(change(subject, added="other"), change(FIX)) == Link(undoes=height % 2 == 1, sure=True)


def test_a_release_branch_is_followed_to_its_tip(tmp_path):
    history = History(tmp_path / "triton")
    history.commit("base", dict.fromkeys("abc", "base"))
    for name, path, message in [
        ("pick-a", "a", "Cherry pick pr 1 (#11)"),
        ("revert-a", "a", 'Revert "Cherry pick pr 1" (#12)'),
        ("reland-a", "a", 'Reland "Cherry pick pr 1" (#13)'),
        ("pick-b", "b", "Mend the second thing (#2) (#14)"),
        ("revert-b", "b", "Revert #14 (#15)"),
        ("pick-c", "c", "Fixes (#16)\n\n#3"),
    ]:
        history.commit(name, {path: name}, message=message)
    history.tag("v1.0.0", "pick-c")
    history.commit("a", {"a": "a"}, ["base"], "Mend the first thing (#1)")
    history.commit("b", {"b": "b"}, message="Mend the second thing (#2)")
    history.commit("c", {"c": "c"}, message="Mend the third thing (#3)")
    history.tag("v1.1.0", "c")
    with open_repository(history.write().folder) as repository:
        assert first_release(repository, history["a"], pytest.fail) == Shipped("v1.0.0", history["reland-a"])
        assert first_release(repository, history["b"], pytest.fail) == Shipped("v1.1.0", history["b"])
        assert first_release(repository, history["c"]) == Shipped("v1.0.0", history["pick-c"], sure=False)
        assert first_release(repository, history["c"], lambda _: False) == Shipped("v1.1.0", history["c"], sure=False)
