"""Options and arguments that several commands share."""

from __future__ import annotations

import itertools
import math
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from triton_repro.inputs.source import Command, Input, classify
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import COMPILE_TIMEOUT, LAUNCH_TIMEOUT, Settings
from triton_repro.model.targets import parse_target
from triton_repro.system.network import offline_if

F = TypeVar("F", bound=Callable[..., Any])


class Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds


target = click.option(
    "--target",
    metavar="TARGET",
    callback=lambda _, __, text: None if text is None else parse_target(text),
    help="Compile for this GPU, which you need not have: cuda:80 (A100), cuda:90 (H100), hip:gfx942 (MI300), "
    "xpu:pvc. Kernels are then not run. Default: the GPU that the input names, else yours.",
)
python = click.option("--python", metavar="EXE", help="The interpreter that has your Triton, torch and libraries.")
triton = click.option(
    "--triton", metavar="VERSION|PATH", help="Use this release (fetched once), `nightly`, or the Triton in this folder."
)
repo = click.option(
    "--repo", metavar="PATH", help="A clone of Triton. Then --triton is a revision, which is built once."
)
trust = click.option(
    "--trust",
    is_flag=True,
    default=None,
    help="Run the Python code, and use the compiler options, found in an issue, a log or IR. Read them first.",
)
allow_writes = click.option(
    "--allow-writes",
    is_flag=True,
    default=None,
    help="Let the program change your files. With --target its kernels do not run, so it may write wrong data.",
)
check = click.option(
    "--check", is_flag=True, default=None, help="On a GPU: look for wrong results even if the program exits with 0."
)
when = click.option(
    "--when", metavar="EXPR", help="Count a compiled kernel as failing if this is true: 'registers > 64'."
)
baseline = click.option(
    "--baseline", metavar="VERSION|PATH", help="A Triton to compare with. In --when, its values are base.NAME."
)
test = click.option(
    "--test", metavar="CMD", help="Count a Triton as bad if this shell command fails. Exit code 125 skips it."
)
repeat = click.option(
    "--repeat", type=click.IntRange(1, 1000), metavar="N", help="Run --test N times, and take the most common result."
)
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Compiles at a time. Default: one for each core."
)
timeout = click.option(
    "--timeout",
    type=Seconds(0, min_open=True),
    help=(
        f"A compile that takes more CPU time, or a launch that takes longer, is a hang. Default: the bundle's, "
        f"else {COMPILE_TIMEOUT:.0f} for a compile and {LAUNCH_TIMEOUT:.0f} for a launch."
    ),
)
memory = click.option(
    "--memory",
    type=click.IntRange(1),
    metavar="MIB",
    callback=lambda _, __, mib: mib and mib << 20,
    help="The most memory for one compile, or for a scan's command. Default: half of the machine's.",
)
cluster = click.option(
    "--cluster", metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers: tcp://HOST:8786."
)
offline = click.option(
    "--offline",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, wanted: context.with_resource(offline_if(wanted=bool(wanted))),
    help="Fetch nothing: no release, nightly or clone. REPRO_OFFLINE=1 does the same.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON on stdout. Other text goes to stderr."
)


def for_many_compilers(command: F) -> F:
    """Add the options of the commands that ask one question of many Tritons."""
    for option in reversed(
        [when, baseline, test, repeat, target, python, triton, jobs, timeout, memory, cluster, offline, as_json]
    ):
        command = option(command)
    return command


def settings_from(options: dict[str, Any]) -> Settings:
    """Return the settings that the options give. One that was left out keeps its default."""
    return Settings(**{name: value for name, value in options.items() if value is not None})


def typed_flags(*names: str) -> list[str]:
    """Return those of these options that the user gave, as words for the command that is suggested next."""
    context = click.get_current_context()
    words = []
    for name in names:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            value = context.params[name]
            words.append(f"--{name.replace('_', '-')}")
            if value is not True:
                words.append(f"{value:g}" if isinstance(value, float) else str(value))
    return words


class InputCommand(click.Command):
    """Keeps what follows `--` apart, so that `shrink -- pytest` is not taken for a file called pytest."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["after_dashes"] = args[split + 1 :]
        try:
            return super().parse_args(ctx, args[:split])
        except click.UsageError as error:
            command = self._command_among(args)
            if split < len(args) or not command or isinstance(error, click.BadParameter):
                raise
            raise click.UsageError(
                f"Put `--` before the command, and our options before that: -- {shlex.join(command)}", ctx
            ) from None

    def _command_among(self, args: list[str]) -> list[str]:
        """Return the words from the first one that is no option or value, if that names a program and not a file."""
        options = [param for param in self.params if isinstance(param, click.Option)]
        take_a_value = {name for option in options if not (option.is_flag or option.count) for name in option.opts}
        for index, (before, word) in enumerate(itertools.pairwise(["", *args])):
            if not word.startswith("-") and before not in take_a_value:
                is_a_program = word in ("pytest", "python") or shutil.which(word)
                return args[index:] if is_a_program and not os.path.isfile(word) else []
        return []


def input_from(path: str | None, default: str | None = None) -> Input:
    """Return the input of an InputCommand: its path, what follows `--`, or its --test."""
    context = click.get_current_context()
    rest: Sequence[str] = context.meta["after_dashes"]
    if test := context.params.get("test"):
        if path or rest:
            raise ReproError("--test runs its own command, so it takes no INPUT. Leave out one of the two.")
        return Command(("sh", "-c", test))
    return classify(default if path is None and not rest else path, rest)
