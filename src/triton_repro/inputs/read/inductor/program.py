"""Makes a program of ours that compiles Inductor's kernels."""

import json
from collections.abc import Sequence
from pathlib import Path

from triton_repro.inputs.read.extract import MAIN, Extract, Listing
from triton_repro.inputs.read.inductor.find import KernelText
from triton_repro.inputs.read.inductor.module import Kernel, Module, module_of
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import EXAMPLES
from triton_repro.worker.boot import PACKAGE
from triton_repro.worker.protocol.inductor import KernelPlan

KERNEL_LIMIT = 1000
_ERROR_SHOWN = 200


def program_for(
    found: Sequence[KernelText],
    page: Page,
    *,
    trusted: bool,
    asked: Target | None,
    stated: Target | None = None,
    folder: Path | None = None,
) -> Extract:
    """Return the program. `asked` is the user's target, and `stated` one that the rest of the text names."""
    found = list(dict.fromkeys(found))
    _check_count(len(found), page)
    whole = [each for each in found if not each.is_cut_off]
    modules = {f"inductor_{number}": module_of(each, page, trusted=trusted) for number, each in enumerate(whole, 1)}
    kernels = [kernel for module in modules.values() for kernel in module.kernels]
    _check_count(len(kernels), page)  # one module may have many
    cut_off = _names_cut_off(found, kernels)
    if not kernels:
        raise _no_kernel(page, cut_off)
    named = _target_of(kernels) or stated
    target = asked or named
    if target is None:
        raise ReproError(f"{page.name} does not say which GPU it is for. Name it with --target, such as {EXAMPLES}.")

    notes = [f"{page.name}: the kernel `{name}` is cut off." for name in cut_off]
    notes += _notes_on(kernels, found, page, target, named)
    plan = [_plan_for(kernel, name, module, target) for name, module in modules.items() for kernel in module.kernels]
    call = f"main({json.dumps(plan)!r}, {page.name!r}, trusted={trusted})"
    files = {f"{name}.py": module.listing for name, module in modules.items()}
    files[MAIN] = Listing().add([f"from {PACKAGE}.record.inductor_kernels import main", call])
    not_run = [f"the kernel `{name}`, which is cut off" for name in cut_off]
    return Extract(page.name, files, notes, target, folder, not_run=not_run)


def _check_count(kernels: int, page: Page) -> None:
    if kernels > KERNEL_LIMIT:
        raise ReproError(f"{page.name} holds more than {KERNEL_LIMIT:,} kernels, the limit. Give the one that fails.")


def _names_cut_off(found: Sequence[KernelText], kernels: Sequence[Kernel]) -> list[str]:
    """Return the kernels that are cut off, unless another rank has logged all of them."""
    whole = {kernel.name for kernel in kernels}
    return [each.name for each in found if each.is_cut_off and each.name not in whole]


def _no_kernel(page: Page, cut_off: Sequence[str]) -> ReproError:
    if cut_off:
        return ReproError(
            f"{page.name}: the kernel `{cut_off[0]}` is cut off.\nGive all of the text, or the kernel's file."
        )
    return ReproError(f"{page.name} holds no kernel with Inductor's metadata. Give its file.")


def _target_of(kernels: Sequence[Kernel]) -> Target | None:
    return next(filter(None, (kernel.metadata.target for kernel in kernels)), None)


def _notes_on(
    kernels: Sequence[Kernel], found: Sequence[KernelText], page: Page, target: Target, named: Target | None
) -> list[str]:
    what = f"kernel `{kernels[0].name}`" if len(kernels) == 1 else f"{len(kernels)} kernels"
    notes = [f"Taking Inductor's {what} from {page.name}, for {target}."]
    if named and str(named) != str(target):
        notes.append(f"It was made for {named}, and is compiled for {target}, as --target says.")
    if len(found) == 1 and found[0].error:
        notes.append(f"There it failed with: {found[0].error[:_ERROR_SHOWN]!r}")
    if any(kernel.metadata.heuristic for kernel in kernels):
        notes.append("Block sizes are not stated, so each that the installed torch would try is compiled.")
    return notes


def _plan_for(kernel: Kernel, module_name: str, module: Module, target: Target) -> KernelPlan:
    """Return what worker/record/inductor_kernels.py needs to compile one kernel."""
    metadata = kernel.metadata
    return {
        "module": module_name,
        "kernel": kernel.name,
        "members": list(module.members),
        "signature": metadata.signature,
        "constants": metadata.constants,
        "hints": metadata.hints,
        "options": metadata.options,
        "configs": metadata.configs,
        "device": metadata.device if metadata.target == target else {},  # or they are those of another GPU
        "heuristic": metadata.heuristic,
        "heuristic_arguments": metadata.heuristic_arguments,
    }
