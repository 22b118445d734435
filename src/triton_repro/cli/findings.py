"""Prints what a bundle knows beyond its failure, for `shrink` and `show` alike."""

from collections.abc import Callable, Mapping

from triton_repro.cli.terminal import Terminal
from triton_repro.model.failure import Verdict
from triton_repro.model.renaming import restore_names
from triton_repro.report import wording
from triton_repro.report.view import View

_Named = Callable[[str], str]

_FAILING = (Verdict.SAME, Verdict.OTHER)


def print_case(view: View, terminal: Terminal) -> None:
    terminal.code(view.kernel, "python" if view.is_kernel else "text")


def print_findings(view: View, terminal: Terminal, old_names: Mapping[str, str] | None = None) -> None:
    """Print triggers, workarounds, releases and other crashes. `old_names` undoes --anonymize, for the user."""

    def named(text: str) -> str:
        return restore_names(text, old_names or {})

    for sentence in view.measurements:
        terminal.result(sentence)
    _print_triggers(view, terminal, named)
    if view.workarounds:
        terminal.result("Workarounds, each checked with the original kernel:", "bold")
    for sentence in view.workarounds:
        terminal.result(f"  {named(sentence)}", "green")
    if any(row.outcome for row in view.manifest.autotune):
        _print_configs(view, terminal, named)
    if view.releases.text:
        terminal.result(named(view.releases.text), "bold")
    for script, description in view.side_finds:
        terminal.result(f"Another crash: {description}")
        terminal.result(f"  Its script is {script} in the bundle.")


def _print_triggers(view: View, terminal: Terminal, named: _Named) -> None:
    if view.triggers:
        terminal.result("What the reduced kernel's failure depends on:", "bold")
    for row in view.triggers:
        terminal.result(f"  {named(wording.condition(row))}")
    if view.did_not_help:
        terminal.result(named(view.did_not_help))


def _print_configs(view: View, terminal: Terminal, named: _Named) -> None:
    """Print the autotuner's configs that fail, and the list of the others, ready to paste."""
    rows = view.manifest.autotune
    terminal.result(f"Of the autotuner's {len(rows)} configs, these fail:", "bold")
    others = []
    for row in rows:
        config = named(wording.config_text(row.config))
        if row.outcome in _FAILING:
            comment = "  # in another way" if row.outcome is Verdict.OTHER else ""
            terminal.result(f"    {config}{comment}")
        else:
            comment = "" if row.outcome is Verdict.OK else "  # not checked"
            others.append(f"    {config},{comment}")
    if others:
        terminal.result("The list without them (keep any pre_hook of yours):", "bold")
        terminal.code("\n".join(["configs=[", *others, "]"]))
