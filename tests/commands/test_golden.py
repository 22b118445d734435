"""All that `repro shrink` prints and records, for each kind of problem."""

import pytest

from support.programs import ON_3_6, write_launch_bundle
from support.transcripts import assert_golden

FLAGS = f"{ON_3_6} -j 1"


@pytest.mark.parametrize("name", ["crash", "hang", "flaky", "limit"])
def test_a_compile(repro, name):
    assert_golden(name, [repro(f"shrink {name}.py {FLAGS}")])


@pytest.mark.parametrize("kind", ["mismatch", "device"])
def test_a_launch(repro, machine, kind):
    machine.has_gpu = True
    write_launch_bundle("launch.zip", kind)
    assert_golden(f"launch-{kind}", [repro("shrink launch.zip --triton 3.6.0 -j 1")])


def once_it_has_shrunk(machine):
    """Press Ctrl-C in the probe that follows the first smaller kernel that fails."""
    scripts = []

    def follows_a_win(job):
        scripts.append(job["script"])
        return any("tl.cumsum(" in script and "tl.load(" not in script for script in scripts[:-1])

    machine.interrupt_when = follows_a_win


def test_ctrl_c_writes_no_unreduced_kernel_and_the_next_run_goes_on(repro, machine, tmp_path):
    once_it_has_shrunk(machine)
    interrupted = repro(f"shrink crash.py {FLAGS}")
    assert not list(tmp_path.rglob("*.zip"))
    assert_golden("ctrl-c", [interrupted, repro(f"shrink crash.py {FLAGS}")])


def test_ctrl_c_writes_the_best_so_far_where_the_original_may_be_shared(repro, machine):
    once_it_has_shrunk(machine)
    assert_golden("ctrl-c-with-original", [repro(f"shrink crash.py {FLAGS} --include-original")])
