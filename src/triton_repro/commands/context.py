"""Opens the context of a command. This is where the real runners are chosen, and where tests put their own."""

import contextlib
from collections.abc import Iterator

from triton_repro.gpu.runner import GpuRunner
from triton_repro.model.case import Case, CommandCase, IrCase
from triton_repro.model.settings import Listener, Settings
from triton_repro.runners.command import CommandRunner
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.context import Context
from triton_repro.runners.pool import Runners, RunnerTypes
from triton_repro.runners.runner import Runner
from triton_repro.runners.tool import ToolRunner
from triton_repro.runners.tritons import Tritons
from triton_repro.system.deadline import Deadline
from triton_repro.system.network import offline_if
from triton_repro.toolchains.held import HeldBuilds


def runner_type(case: Case) -> type[Runner]:
    """Choose the kind of runner that can run `case`."""
    if isinstance(case, IrCase):
        return ToolRunner if case.tool else CompileRunner
    if isinstance(case, CommandCase):
        return CommandRunner
    return GpuRunner if case.launch else CompileRunner


@contextlib.contextmanager
def open_context(
    settings: Settings | None = None,
    listener: Listener | None = None,
    budget: float | None = None,
    runner_types: RunnerTypes | None = None,
) -> Iterator[Context]:
    """Start the clock. Leaving the block ends every process and task of the command."""
    settings = settings or Settings()
    listener = listener or Listener()
    deadline = Deadline(budget)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(offline_if(wanted=settings.offline))
        builds = cleanup.enter_context(HeldBuilds(listener))
        runners = Runners(settings, runner_types or runner_type)
        cleanup.callback(runners.close)
        yield Context(settings, listener, deadline, runners, Tritons(settings, listener, builds, deadline), cleanup)
