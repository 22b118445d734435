"""What all the stages of one command share."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from triton_repro.model.case import Case, Target
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.pool import Runners
from triton_repro.runners.tritons import Tritons
from triton_repro.system.deadline import Deadline


@dataclass(frozen=True)
class Context:
    """A stage that needs another target, baseline or budget makes a changed copy."""

    settings: Settings
    listener: Listener
    deadline: Deadline
    runners: Runners
    tritons: Tritons
    cleanup: contextlib.ExitStack  # it is closed when the command ends

    def toolchain_for(self, case: Case) -> Toolchain:
        """Return the Triton that the settings name, or an empty toolchain if a tool compiles `case`."""
        return self.tritons.under_test() if self.runners.type_for(case).uses_triton else Toolchain()

    def with_target(self, target: Target | None) -> "Context":
        return replace(self, settings=replace(self.settings, target=target))

    def with_default_baseline(self, open_baseline: Callable[[], Toolchain]) -> "Context":
        return replace(self, tritons=replace(self.tritons, default_baseline=open_baseline))

    def with_budget(self, budget: float | None) -> "Context":
        """Start the clock anew."""
        return replace(self, deadline=Deadline(budget))
