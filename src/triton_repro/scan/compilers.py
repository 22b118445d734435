"""Opens the Tritons of a scan, and gives each a name and a store."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from triton_repro.model.case import Target
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.runner import PLAIN, Limits, Runner
from triton_repro.scan.store import Store, fingerprint, results_folder, size_and_time
from triton_repro.system.cache import digest, keep
from triton_repro.system.files import new_scratch_folder
from triton_repro.system.own_code import code_digest
from triton_repro.system.tasks import in_parallel
from triton_repro.worker.shared.variables import Role, role_of


@dataclass(frozen=True)
class Compiler:
    """A Toolchain that is known to import, with the limits of its compiles and the store of their outcomes."""

    name: str  # in the reports
    toolchain: Toolchain
    triton: TritonInfo
    limits: Limits
    memory: int  # bytes for one compile
    programs: list[str]  # the tools that the user's environment names, such as a ptxas
    store: Store

    def runner(self, target: Target, context: Context) -> Runner:
        """Return its warm runner, which starts now if this is the first call."""
        return context.runners.get(simple_case(target), self.toolchain, warm=True)


def open_compilers(toolchains: Mapping[str | None, Toolchain], target: Target, context: Context) -> list[Compiler]:
    """Open the toolchains, which are listed by what the user gave to --triton.

    Each is called by its version, unless two share one. A revision keeps its own name, since it is not that release.
    """
    jobs = context.settings.jobs
    opened = list(in_parallel(lambda each: open_compiler(each, target, context), list(toolchains.values()), jobs))
    versions = [compiler.name for compiler in opened]
    compilers = []
    for given, compiler in zip(toolchains, opened, strict=True):
        if context.tritons.is_built(given) or versions.count(compiler.name) > 1:
            compiler = replace(compiler, name=str(given))
        compilers.append(compiler)
    return compilers


def open_compiler(toolchain: Toolchain, target: Target, context: Context) -> Compiler:
    """Import the Triton, or raise BrokenToolchain. This compiles nothing, so it starts no warm servers."""
    sample = simple_case(target)
    runner_type = context.runners.type_for(sample)
    limits = context.runners.limits(runner_type)
    with runner_type(sample, toolchain, limits) as runner:
        triton = runner.triton
        memory = runner.limited(PLAIN)["memory"]
    tools = {name: path for name, path in sorted(os.environ.items()) if role_of(name) is Role.PROGRAM}
    store = _open_store(triton, limits, tools, context)
    return Compiler(triton.version, toolchain, triton, limits, memory, _spellings(list(tools.values())), store)


def _open_store(triton: TritonInfo, limits: Limits, tools: Mapping[str, str], context: Context) -> Store:
    """Find the store by all that can change an outcome, apart from the compile itself."""
    tool_stamps = [(name, size_and_time(_found_on_path(path))) for name, path in tools.items()]
    key = digest(code_digest(), triton.python, limits.timeout, tool_stamps, fingerprint(triton.folder), length=20)
    folder = results_folder() / key
    if keep(folder / "triton", triton.version.encode()):
        return Store(folder)
    context.listener.say(f"Cannot write to {results_folder()}, so the results are not kept for another scan.")
    return Store(new_scratch_folder())


def _spellings(programs: Sequence[str]) -> list[str]:
    """Return each program's absolute path, both as it was given and as PATH finds it."""
    return [os.path.abspath(path) for program in programs for path in (program, _found_on_path(program))]


def _found_on_path(program: str) -> str:
    return shutil.which(program) or program
