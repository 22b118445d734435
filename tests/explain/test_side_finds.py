"""Which other failures are worth telling."""

from dataclasses import replace

import pytest

from support import kernel_case
from support.fakes import fake_job
from triton_repro.explain.side_finds import confirm_side_finds
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome

CASE = kernel_case("@triton.jit\ndef k():\n    pass\n")
OURS = Failure(Kind.VERIFIER, "ttgir", "'a.b' op found conflicting encodings", pass_name="resolve")


@pytest.mark.parametrize(
    ("kind", "pass_name", "is_told"),
    [(Kind.VERIFIER, "resolve", False), (Kind.VERIFIER, "lower", True), (Kind.ASSERTION, "resolve", True)],
)
def test_another_error_message_of_the_failing_pass_is_no_find(kind, pass_name, is_told):
    other = Failure(kind, "ttgir", "'a.c' op Failed to infer return type", pass_name=pass_name)
    job = fake_job(Suspect(CASE, "k"), lambda _: Outcome(other), failure=OURS)
    probed = replace(other, pass_name=None)
    finds = [find.failure for find in confirm_side_finds([(CASE, probed)], [], job)]
    assert finds == ([other] if is_told else [])
