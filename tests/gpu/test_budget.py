"""The reduction of a launch ends within the budget and its grace."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support import kernel_case
from triton_repro.gpu import plan
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.compare import WRONG_RESULT
from triton_repro.gpu.conclusion import conclude
from triton_repro.gpu.controls import assembler_control
from triton_repro.gpu.flaws import Audit
from triton_repro.gpu.goal import DiagnosedLaunch
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch
from triton_repro.model.variation import Place, Variation
from triton_repro.system.deadline import Deadline
from triton_repro.system.tasks import check_cancelled
from triton_repro.toolchains.assemblers import Assembler

PASS = Variation(Place.PASS, "triton-combine", "passes.ttir.add_combine")


@pytest.mark.parametrize(("budget", "most"), [(1, 1 + 5), (10, 10 + 5), (0, 20.5)])
def test_the_time_to_replace_the_data_comes_from_the_budget_and_its_grace(monkeypatch, budget, most):
    ends = []
    monkeypatch.setattr(plan, "_reduce_data", lambda search, **_: ends.append(search.overtime))
    plan._replace_real_data(SimpleNamespace(job=SimpleNamespace(context=SimpleNamespace(deadline=Deadline(budget)))))
    assert budget < ends[0] - time.monotonic() < most


def concluded_too_late(controls, **facts):
    """Conclude once the budget and its grace have passed. Whatever is asked of the runner must wait for it."""

    def wait(*_):
        check_cancelled()
        pytest.fail("the deadline does not reach the runner")

    case = kernel_case("@triton.jit\ndef k(p):\n    pass\n", p="Pointer('float32', at='b0')")
    case = replace(case, launch=Launch((1,), (Buffer("b0", "float32", 4, "recorded", "'/private/b0.bin'"),)))
    diagnosis = Diagnosis(WRONG_RESULT, Audit(programs=1, of=1, steady=True), controls, **facts)
    deadline = Deadline(1e-9)
    deadline.grace = 0
    context = SimpleNamespace(deadline=deadline, settings=SimpleNamespace(include_data=False))
    job = SimpleNamespace(context=context, finding=SimpleNamespace(suspect=Suspect(case, "k")))
    return conclude(
        DiagnosedLaunch(WRONG_RESULT, case, diagnosis, {}),
        SimpleNamespace(diagnosis_of=lambda _: diagnosis),
        SimpleNamespace(seconds_of=wait, trace=wait, run=wait, ptx=wait),
        SimpleNamespace(job=job, chain=[case], best=case, complete=False),
    )


def test_once_the_time_is_over_nothing_more_is_measured_and_the_data_still_stays_out():
    conclusion = concluded_too_late([PASS], passes=[PASS])
    assert conclusion.launch.workarounds[0].caution.endswith("its cost could not be measured")
    assert "There was no time to replace the real contents of `p`." in " ".join(conclusion.launch.summary)
    assert "private" not in repr(conclusion)


def test_with_no_time_for_the_ptx_ptxas_keeps_the_blame_and_no_file_is_promised():
    assembler = Assembler("/cuda/ptxas", "12.9.86", "the wheel")
    conclusion = concluded_too_late([assembler_control(assembler)], assembler=assembler)
    assert (conclusion.launch.stage, conclusion.files) == ("ptxas", {})
    assert "kernel.ptx" not in " ".join(conclusion.launch.summary)
