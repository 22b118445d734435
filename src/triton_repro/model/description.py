"""How a case is run, in words: for the heading of its script, the terminal and the reports."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.manifest import TritonRow
from triton_repro.model.targets import device_for


@dataclass(frozen=True)
class Description:
    name: str  # for a title: cuda:90
    compiler: str  # Triton 3.6.0
    where: str  # on Triton 3.6.0 for cuda:90
    label: str  # target cuda:90, Triton 3.6.0
    environment: Mapping[str, str]
    introduction: str = ""  # of its script, in an issue
    needs: str = "no GPU"
    machine: str = "any machine"
    uses_triton: bool = True


def describe_run(case: Case, triton: TritonRow) -> Description:
    """Say what runs `case`, and what a reader needs to run it too."""
    if isinstance(case, IrCase) and case.tool:
        return _in_a_tool(os.path.basename(case.tool[0]))
    plain = _in_triton(case, triton)
    if isinstance(case, KernelCase) and case.launch:
        fails = f"This script fails on a `{case.target}` GPU with {plain.compiler}."
        introduction = f"{fails} It needs torch, and such a GPU."
        return replace(plain, introduction=introduction, needs="torch and that GPU", machine="a machine with that GPU")
    fails = f"This script fails to compile for `{case.target}` with {plain.compiler}."
    introduction = f"{fails} It needs only Triton, and no GPU."
    return replace(plain, introduction=introduction)


def _in_a_tool(name: str) -> Description:
    return Description(
        name=name,
        compiler=name,
        where=f"in {name}",
        label=f"tool {name}",
        environment={"Tool": name},
        introduction=f"This script runs `{name}` on the IR in it, and that fails. It needs no GPU.",
        uses_triton=False,
    )


def _in_triton(case: Case, triton: TritonRow) -> Description:
    target = case.target
    compiler = f"Triton {triton.version}"
    build = ", ".join(filter(None, [triton.distribution, triton.commit]))
    version = triton.version if build in ("", "triton") else f"{triton.version} ({build})"
    return Description(
        name=str(target),
        compiler=compiler,
        where=f"on {compiler} for {target}",
        label=f"target {target}, {compiler}",
        environment={"Triton": version, "GPU": f"{target}, such as {device_for(target).name}"},
    )


def describe_programs(programs: Mapping[str, str], case: Case) -> list[str]:
    """Say which programs, such as a ptxas, stood in for Triton's own. `programs` has their names by variable."""
    choices = [f"{variable} set to {name}" for variable, name in programs.items()]
    if not choices:
        return []
    if isinstance(case, KernelCase) and case.launch:  # a launch is not tried without them
        return [f"It was found with {choice}, which the program chose." for choice in choices]
    chosen = ", and ".join(choices)
    return [f"It needs {chosen}, which the program chose: with Triton's own, it does not fail in this way."]
