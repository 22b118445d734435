"""The script for passes that are named as triton-opt names them, in any order and of any back end."""

from __future__ import annotations

import re
from collections.abc import Sequence

from triton_repro.lang.ir.lit import pass_name, pass_options
from triton_repro.model.case import Target

CANNOT_NAME = "this Triton's bindings cannot name their passes, which they can from 3.3"

# A binding takes every option, so these are triton-opt's defaults, from Triton's Passes.td. Others are 0, false or "".
_SM_80 = {"compute-capability": "80", "ptx-version": "80"}
_DEFAULTS = {
    "convert-triton-to-tritongpu": {"num-warps": "4", "threads-per-warp": "32", "num-ctas": "1"},
    "convert-triton-gpu-to-llvm": _SM_80,
    "allocate-shared-memory-nv": _SM_80,
    "triton-nvidia-gpu-fence-insertion": {"compute-capability": "90"},
    "triton-nvidia-gpu-proxy-fence-insertion": {"compute-capability": "90"},
    "triton-nvidia-gpu-hoist-mbarrier-lifecycle": {"compute-capability": "90"},
    "tritongpu-assign-latencies": {"num-stages": "3"},
    "tritongpu-automatic-warp-specialization": {"num-stages": "3"},
    "tritongpu-pipeline": {"num-stages": "3"},
    "tritongpu-optimize-dot-operands": {"hoist-layout-conversion": "true"},
    "convert-triton-amdgpu-to-llvm": {"ftz": "true"},
    "convert-builtin-func-to-llvm": {"ftz": "true"},
    "tritonamdgpu-accelerate-matmul": {"kPack": "1"},
    "tritonamdgpu-block-pingpong": {"num-stages": "2"},
    "tritonamdgpu-convert-buffer-ops": {"allow-buffer-atomics": "true"},
    "tritonamdgpu-schedule-loops": {"num_stages": "2"},
    "tritonamdgpu-stream-pipeline": {"num_stages": "2"},
}
_ARCH = {"cuda": r"(?:(?<=compute-capability=)|(?<=target=cuda:))\d+", "hip": r"(?<=[=:])gfx[\w-]+"}

_HELPERS = f'''\
def bindings(owner):
    """Each function that adds a pass, with the types of its arguments."""
    for value in vars(owner).values():
        if isinstance(value, type(owner)):
            yield from bindings(value)
        elif not isinstance(value, type) and re.match(r"\\S+: \\S*[pP]ass_?[mM]anager", str(value.__doc__)):
            names = re.findall(r", \\w+: (?:typing.Supports)?(\\w+)", value.__doc__.partition("\\n")[0])
            yield value, [{{"bool": bool, "str": str}}.get(name, int) for name in names]


def spelling(add, arguments):
    """The name and options that triton-opt has for what this call adds."""
    manager = libtriton.ir.pass_manager(context)
    add(manager, *arguments)
    if not hasattr(manager, "get_pipeline_str"):
        sys.exit("{CANNOT_NAME}")
    name, _, options = re.sub(r"^(?:[\\w.]+\\()+|\\)+$", "", manager.get_pipeline_str()).partition("{{")
    return name, dict(re.findall(r"([\\w-]+)=([^\\s}}]*)", options))


def add_pass(manager, name, options, defaults={{}}):
    """No binding parses a pipeline, so this finds the one for the pass, and which option each argument sets."""
    for add, types in bindings(libtriton):
        blanks, arguments = [kind() for kind in types], []
        try:
            found, unset = spelling(add, blanks)
        except TypeError:
            continue
        if found == name:
            for at, kind in enumerate(types):
                changed = dict(spelling(add, [*blanks[:at], kind(1), *blanks[at + 1 :]])[1].items() - unset.items())
                text = {{**defaults, **options}}.get(min(changed, default=""), "")
                arguments.append(text if kind is str else kind(int(as_number(text))))
            for option, value in options.items():
                if as_number(spelling(add, arguments)[1].get(option)) != as_number(value):
                    sys.exit(f"this Triton's binding for {{name}} cannot set {{option}}={{value}}")
            return add(manager, *arguments)
    sys.exit(f"this Triton has no binding for the pass {{name}}")


def as_number(text):
    return {{"true": "1", "false": "0", "": "0"}}.get(str(text).lower(), text)
'''

_RUN = """\
context = libtriton.ir.context()
for part in vars(libtriton).values():
    if hasattr(part, "load_dialects"):
        part.load_dialects(context)
{parse}
manager = libtriton.ir.pass_manager(context)
{calls}manager.run(module, *["repro"] * (": str" in manager.run.__doc__))
"""


def run_named_passes(passes: Sequence[str], target: Target, parse: str) -> str:
    """Write the code that runs these passes. `parse` has the lines that make `module`."""
    calls = ""
    for spelling in for_target(passes, target):
        name = pass_name(spelling)
        options = pass_options(spelling)
        defaults = {option: value for option, value in _DEFAULTS.get(name, {}).items() if option not in options}
        arguments = [name, options, defaults] if defaults else [name, options]
        calls += f"add_pass(manager, {', '.join(map(repr, arguments))})\n"
    return f"\n{_HELPERS}\n\n{_RUN.format(parse=parse, calls=calls)}"


def for_target(passes: Sequence[str], target: Target) -> tuple[str, ...]:
    """Put the target into passes that name another GPU of the same vendor."""
    pattern = _ARCH.get(target.backend)
    arch = target.arch.strip("'")
    if pattern is None or arch in re.findall(pattern, " ".join(passes)):
        return tuple(passes)
    return tuple(re.sub(pattern, arch, spelling) for spelling in passes)
