"""Names the options that the user gave and that can have had no effect. In doubt, it says nothing."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from triton_repro.inputs.source import BundleFile, Command, Input, IrFile
from triton_repro.model.case import Case, IrCase, KernelCase
from triton_repro.model.failure import Failure
from triton_repro.model.kinds import kind_of
from triton_repro.model.settings import Settings
from triton_repro.runners.context import Context


@dataclass(frozen=True)
class _Use:
    """What a command has worked on."""

    settings: Settings
    source: Input | None
    case: Case | None  # None where no failure was found
    failure: Failure | None

    @property
    def by_a_tool(self) -> bool:
        return isinstance(self.case, IrCase) and bool(self.case.tool)

    @property
    def is_a_compile(self) -> bool:
        return isinstance(self.case, IrCase) or (isinstance(self.case, KernelCase) and not self.case.launch)

    @property
    def may_run_a_program(self) -> bool:
        return not isinstance(self.source, BundleFile)

    @property
    def has_no_use_for_a_baseline(self) -> bool:
        return self.settings.when is None and self.failure is not None and not kind_of(self.failure).is_a_property


_IS_IDLE: Mapping[str, Callable[[_Use], bool]] = {
    "target": lambda use: use.by_a_tool and isinstance(use.source, BundleFile),
    "python": lambda use: use.by_a_tool and not use.settings.repo,
    "triton": lambda use: use.by_a_tool and not use.settings.repo,
    "tool": lambda use: not use.by_a_tool and (use.case is not None or not isinstance(use.source, IrFile)),
    "include_data": lambda use: use.is_a_compile,
    "check": lambda use: not use.may_run_a_program or use.settings.target is not None,
    "trust": lambda use: isinstance(use.source, BundleFile | Command),
    "baseline": lambda use: use.has_no_use_for_a_baseline,
    "repeat": lambda use: use.settings.test is None,
    "allow_writes": lambda use: not use.may_run_a_program,
}


def no_effect(flag: str) -> str:
    return f"--{flag.replace('_', '-')} has no effect on this input."


def name_idle_flags(
    context: Context,
    source: Input | None,
    case: Case | None = None,
    failure: Failure | None = None,
    *,
    also: Container[str] = (),
) -> None:
    """Tell the user of each such option. `also` are settings that this command does not read for this input."""
    use = _Use(context.settings, source, case, failure)
    defaults = vars(Settings())
    for name, value in vars(context.settings).items():
        is_idle = name in also or (name in _IS_IDLE and _IS_IDLE[name](use))
        if is_idle and value != defaults[name]:
            context.listener.say(no_effect(name))
