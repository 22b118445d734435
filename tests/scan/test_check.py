"""How `scan --check` compares the launches that go wrong with each Triton."""

from types import SimpleNamespace

import pytest

from support.columns import TARGET, column
from triton_repro.commands import scan_check
from triton_repro.commands.context import open_context
from triton_repro.inputs.source import Command
from triton_repro.model.errors import Inconclusive, NoFailure
from triton_repro.model.failure import Failure, Kind

CLEAR = NoFailure("All launches agree.")
TROUBLE = Inconclusive("The program died.\nFix it.")


@pytest.fixture
def check(monkeypatch):
    """A function that takes, for each Triton, the kernel whose launch goes wrong or the error of the search."""

    def run(*ends):
        left = iter(ends)

        def open_job(*_):
            end = next(left)
            if isinstance(end, Exception):
                raise end
            suspect = SimpleNamespace(kernel=end, sighting=object())
            failure = Failure(Kind.MISMATCH, "launch")
            finding = SimpleNamespace(suspect=suspect, failure=failure, case=SimpleNamespace(target=TARGET))
            return SimpleNamespace(finding=finding)

        monkeypatch.setattr(scan_check, "open_job", open_job)
        compilers = [column(str(number)).compiler for number in range(1, len(ends) + 1)]
        with open_context() as context:
            return scan_check.check_on_the_gpu(Command(("true",)), compilers, context)

    return run


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((CLEAR, CLEAR), []),
        ((CLEAR, "a"), [("a", ["2"], True, False)]),
        (("a", "a"), [("a", ["1", "2"], False, False)]),
        (("a", "b"), [("a", ["1"], False, False), ("b", ["2"], False, True)]),
        ((TROUBLE, "a"), [("a", ["2"], False, True)]),
    ],
)
def test_a_wrong_launch_is_new_only_if_the_first_triton_was_clear(check, ends, expected):
    checked = check(*ends)
    found = [(*it.kernels, [seen.triton for seen in it.seen], it.new, it.may_be_new) for it in checked.problems]
    assert found == expected
    assert [job.finding.suspect.kernel for job in checked.jobs] == [row[0] for row in expected]


@pytest.mark.parametrize(("first", "expected"), [(CLEAR, [("2", True)]), (TROUBLE, [("1", False), ("2", False)])])
def test_launches_that_cannot_be_checked_are_a_gap(check, first, expected):
    gaps = check(first, TROUBLE).gaps
    assert [(gap.triton, gap.new) for gap in gaps] == expected
    assert {gap.reason for gap in gaps} == {"The program died."}
