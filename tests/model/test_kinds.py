"""A kind of problem is a row in each table. These tests name the row that a new kind lacks."""

import pytest

from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.kinds import KINDS, compare, kind_of
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.table import GOALS


def test_every_kind_has_its_rows():
    assert set(KINDS) == set(GOALS) == set(Kind)


@pytest.mark.parametrize("kind", Kind)
def test_no_kind_is_the_same_as_a_crash_of_another_kind(kind):
    other = Kind.VERIFIER if kind is Kind.PTXAS else Kind.PTXAS
    assert compare(Failure(kind, "ttgir", "it is wrong"), Failure(other, "ttgir", "it is wrong")) is Verdict.OTHER


def test_a_hang_on_the_gpu_is_not_reduced_as_a_hang_of_the_compiler():
    assert kind_of(Failure(Kind.HANG, "ttgir")).shows_in_ir
    assert not kind_of(Failure(Kind.HANG, "launch")).shows_in_ir


def test_a_goal_stays_small():
    members = {name for name in [*vars(Goal), *Goal.__annotations__] if not name.startswith("_")}
    assert len(members) <= 5
