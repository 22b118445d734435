"""The compiler's switches and tools: which are in force, and how to change them in a running process."""

from __future__ import annotations

import inspect
import os
import shutil
import sys
from typing import Any

from ..variables import PYTHON_SWITCHES, Role, role_of, steers_the_compile
from .modules import VENDORS, backend_scopes, native

# Options that a launch overwrites with a knob, whatever its caller passes.
OPTIONS_FROM_KNOBS = {
    "instrumentation_mode": "TRITON_INSTRUMENTATION_MODE",
    "fpsan_homomorphic_casts": "TRITON_FPSAN_HOMOMORPHIC_CASTS",
}
_KNOBS_READ_ON_IMPORT = {"debug": "TRITON_DEBUG", **OPTIONS_FROM_KNOBS}
_KNOB_GROUPS = ("compilation", "language", "nvidia", "amd", "runtime")
_CHANGES_THE_COMPILER = (
    "TRITON_PLUGIN_PATHS",
    "TRITON_PASS_PLUGIN_PATH",
    "LLVM_PASS_PLUGIN_PATH",
    "TRITON_KERNEL_OVERRIDE",
    "TRITON_SWAP_MIR",
)
_FIRST_BLACKWELL = 100
_INHERITED_PROGRAMS = {name: value for name, value in os.environ.items() if role_of(name) is Role.PROGRAM}
_last_used: dict[str, str] = {}  # by `use_environment`


def variable_text(value: object) -> str:
    return str(int(value)) if isinstance(value, bool) else str(value)


def case_environment() -> dict[str, str]:
    """Return the switches that are in force. Other products use Triton's prefixes, so a name alone does not count."""
    return {name: value for name, value in _variables().items() if role_of(name, read_by_triton=True) is Role.SWITCH}


def chosen_programs(backend: str, arch: Any) -> dict[str, str]:
    """Return the tools that a compile for this target takes in place of the wheel's, by the variable of each."""
    variables = {**os.environ, **_variables()}
    scope = backend_scopes().get(VENDORS.get(backend, backend), {})
    names = []
    if backend != "hip":
        names.append("TRITON_LIBDEVICE_PATH")
    if hasattr(scope.get("HIPBackend"), "path_to_rocm_lld"):
        names.append("TRITON_HIP_LLD_PATH")
    if "_load_amd_codegen" in scope:
        names.append("TRITON_AMD_CODEGEN_PATH")
    programs = {name: variables[name] for name in names if variables.get(name)}
    if backend == "cuda":
        programs.update(_chosen_ptxas(scope, arch, variables))
    return {name: os.path.abspath(path) for name, path in programs.items()}


def changes_to_the_compiler() -> list[str]:
    """Return the hooks, plugins and overrides in force. No Case can hold them."""
    variables = {**os.environ, **_variables()}
    changes = [name for name in _CHANGES_THE_COMPILER if variables.get(name, "") not in ("", "0")]
    if getattr(_knobs("runtime"), "add_stages_inspection_hook", None):
        changes.append("knobs.runtime.add_stages_inspection_hook")
    return changes


def use_environment(variables: dict[str, str]) -> None:
    """Make `variables` the only switches in force. Tools that they do not name are those we started with."""
    for name in {*case_environment(), *_last_used, *filter(steers_the_compile, os.environ)}:
        os.environ.pop(name, None)
    os.environ.update({**_INHERITED_PROGRAMS, **variables})
    if refresh_knobs := getattr(sys.modules.get("triton.knobs"), "refresh_knobs", None):
        refresh_knobs()
    _refresh_ptxas_options()
    if variables != _last_used:
        _clear_caches_of_back_ends()
        _last_used.clear()
        _last_used.update(variables)


def _knobs(group: str) -> Any:
    return getattr(sys.modules.get("triton.knobs"), group, None)


def _variables() -> dict[str, str]:
    """Return each variable that the compiler reads, with the value that it uses. Knobs come before os.environ."""
    values = {name: os.environ.get(name) for name in (*native().get_cache_invalidating_env_vars(), *PYTHON_SWITCHES)}
    for group in filter(None, map(_knobs, _KNOB_GROUPS)):
        for name, knob in vars(type(group)).items():
            if hasattr(knob, "key"):
                values[knob.key] = vars(group).get(name, os.environ.get(knob.key))
            elif name in _KNOBS_READ_ON_IMPORT:
                values[_KNOBS_READ_ON_IMPORT[name]] = getattr(group, name) or None
    if options := _options_with_ptxas_default():
        values["PTXAS_OPTIONS"] = options.ptx_options
    return {name: variable_text(value) for name, value in sorted(values.items()) if value is not None}


def _chosen_ptxas(scope: dict[str, Any], arch: int, variables: dict[str, str]) -> dict[str, str]:
    """Return the ptxas in use, by its variable, unless it is the wheel's.

    Only Triton knows which that is: it passes over one that does not run, and some releases keep their first.
    """
    if "_path_to_binary" not in scope and not any(name.startswith("TRITON_PTXAS") for name in variables):
        return {}
    find = scope.get("get_ptxas", lambda: scope["_path_to_binary"]("ptxas"))
    depends_on_arch = bool(inspect.signature(find).parameters)
    tool = find(arch) if depends_on_arch else find()
    path = getattr(tool, "path", None) or tool[0]
    binary = "ptxas-blackwell" if depends_on_arch and arch >= _FIRST_BLACKWELL else "ptxas"
    in_the_wheel = os.path.join(scope["__file__"], "..", "bin", binary)
    if os.path.realpath(path) == os.path.realpath(in_the_wheel):
        return {}
    name = f"TRITON_{binary.upper()}_PATH"
    if name not in variables:  # some releases keep the hyphen in the variable's name
        name = name.replace("-", "_")
    return {name: shutil.which(path) or path}


def _options_with_ptxas_default() -> Any:
    """Return NVIDIA's class of options if this release reads PTXAS_OPTIONS once, on import."""
    options = backend_scopes().get("nvidia", {}).get("CUDAOptions")
    return options if hasattr(options, "ptx_options") and hasattr(_knobs("nvidia"), "ptxas_options") else None


def _refresh_ptxas_options() -> None:
    if options := _options_with_ptxas_default():
        parameters = inspect.signature(options).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        options.ptx_options = defaults["ptx_options"] = os.environ.get("PTXAS_OPTIONS")
        options.__init__.__defaults__ = tuple(defaults.values())


def _clear_caches_of_back_ends() -> None:
    """Make the back ends forget their tools, those tools' versions, and some switches."""
    for scope in backend_scopes().values():
        classes = [value for value in scope.values() if isinstance(value, type)]
        methods = [member for kind in classes for member in vars(kind).values()]
        for value in (*scope.values(), *methods):
            function = getattr(value, "__func__", value)
            if hasattr(function, "cache_clear"):
                function.cache_clear()
