"""-v prints the debug log, and changes nothing else."""

import re

import pytest

from support.programs import ON_3_6

SHRINK = f"shrink crash.py {ON_3_6} -j 1 --no-explain --json"
LOG_LINE = re.compile(r"(?m)^\[ *\d+\.\d\d s\] (.*)")


@pytest.mark.parametrize("command", [f"{SHRINK} -v", f"--verbose {SHRINK}"])
def test_it_names_each_probe_and_the_fate_of_each_candidate(repro, command):
    ran = repro(command)
    lines = LOG_LINE.findall(ran.err)
    assert ran.json["verified"]
    assert any(line.startswith("run with triton==3.6.0, try 1, ") for line in lines)
    assert any(" proposes " in line and line.endswith("it loses: the problem is gone") for line in lines)


def test_the_next_command_is_quiet_again(repro):
    repro(f"{SHRINK} -v")
    assert not LOG_LINE.search(repro(SHRINK).err)
