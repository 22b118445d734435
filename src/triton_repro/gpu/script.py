"""Writes a KernelCase that has a Launch as a script that really launches. It needs torch and a GPU.

The script has the kernel, those functions of worker/gpu/parts.py that it calls, `launch()` and, for a wrong result,
`control()`.
"""

import ast
import re
from collections.abc import Mapping, Sequence

from triton_repro.gpu.buffers import BUFFER_NAME, POINTER, buffers_in, with_buffers
from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.launch import Buffer
from triton_repro.model.python_text import parse_module
from triton_repro.model.variation import Pairs, Place, Variation
from triton_repro.runners.scripts.spelling import assignments, functions_in, listing

_PARTS = "gpu/parts.py"
_OWN_NAMES = {"DEVICE", "launch", "control", "options", "torch", "triton", "tl", "os", "dict"}
_MODULES = ("base64", "functools", "glob", "re", "subprocess", "zlib")  # that a part may use
_KEYWORDS_OF_RUN = {"self", "grid", "warmup"}  # of JITFunction.run: a parameter of such a name cannot go by keyword
_FLOAT_LITERAL = re.compile(r"-?\d[\d.]*[.e][-+\d]*")
_INDENT = "    "

_ALLOCATOR = "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))"
_MAIN = """\
if __name__ == "__main__":
    launch()
"""
_MAIN_THAT_REPEATS = """\
if __name__ == "__main__":
    for _ in range({tries}):  # it is flaky
        launch()
"""
_MAIN_THAT_COMPARES = """\
if __name__ == "__main__":
    runs = {runs}
    want = control()
    for got in runs:
        if wrong := differences(got, want{tolerance}):
            raise SystemExit({heading!r} + "\\n".join(wrong))
"""


def launch_script(case: KernelCase) -> str:
    """Write the whole script, but for its docstring."""
    case = with_buffers(case)
    setup = _setup(case)
    control = _control_function(case)
    main = _main(case)
    preamble = _preamble(case)
    parts = _parts_needed(case, "\n".join([setup, control, main]))
    imports = _imports_for(parts, preamble)
    sections = [
        preamble + case.source,
        f'{imports}DEVICE = "cuda"',
        *parts,
        setup,
        _launch_function(case),
        control,
        main,
    ]
    return "\n\n".join(section.rstrip("\n") + "\n" for section in sections if section)


def launch_offset(case: KernelCase) -> int:
    """Return how many lines stand before `case.source` in a script without a docstring."""
    return _preamble(case).count("\n")


def variable_names(case: KernelCase) -> dict[str, str]:
    """Return what the script calls each buffer: the name of the first parameter that points into it."""
    taken = {*_OWN_NAMES, *_MODULES, *functions_in(_PARTS)}
    taken.update(getattr(node, "name", "") for node in parse_module(case.source).body)
    first_users: dict[str, str] = {}
    for parameter, text in case.arguments:
        taken.update(re.findall(r"\w+", POINTER.sub("", text)))
        for buffer_name in buffers_in(text):
            first_users.setdefault(buffer_name, parameter)
    names = {}
    for buffer in launch_of(case).buffers:
        name = first_users.get(buffer.name, buffer.name)
        while name in taken:
            name += "_"
        names[buffer.name] = name
        taken.add(name)
    return names


def _preamble(case: KernelCase) -> str:
    """Write what comes before the kernel. The compiler's switches must be set before Triton is imported."""
    if switches := assignments(case.environment):
        return f"import os\n\n{switches}\nimport torch\n"
    control = launch_of(case).control
    if control and (control.environment or control.keywords):
        return "import os\n\nimport torch\n"
    return "import torch\n"


def _parts_needed(case: KernelCase, code: str) -> list[str]:
    """Return the source of the parts that fill the buffers, that `code` calls, and that those call."""
    sources = functions_in(_PARTS)
    wanted = {buffer.fill for buffer in launch_of(case).buffers} | _parts_called_in(code)
    wanted |= _parts_called_in("".join(sources[name] for name in wanted))
    return [source for name, source in sources.items() if name in wanted]


def _parts_called_in(code: str) -> set[str]:
    return {name for name in functions_in(_PARTS) if re.search(rf"(?<![\w.]){name}\(", code)}


def _imports_for(parts: Sequence[str], preamble: str) -> str:
    code = "".join(parts)
    modules = [name for name in _MODULES if re.search(rf"\b{name}\.\w", code)]
    if "os." in code and "import os" not in preamble:
        modules.append("os")
    return "".join(f"import {name}\n" for name in sorted(modules))


def _setup(case: KernelCase) -> str:
    """Write the lines that change how every launch of the script is compiled."""
    launch = launch_of(case)
    lines = []
    if launch.ptxas:
        lines.append(f"use_ptxas({case.kernel}, {launch.ptxas!r})")
    if launch.without:
        lines.append(f"leave_out({case.kernel}, {launch.without!r})")
    return "\n".join(lines)


def _launch_function(case: KernelCase) -> str:
    launch = launch_of(case)
    names = variable_names(case)
    takes_options = bool(launch.control and launch.control.options)
    lines = ["def launch(**options):" if takes_options else "def launch():"]
    lines += [_INDENT + _allocation(buffer, names) for buffer in launch.buffers]
    if "make_tensor_descriptor" in case.source:
        lines.append(_INDENT + _ALLOCATOR)
    arguments = [*_arguments(case, names), *_options(case, takes_options=takes_options)]
    lines.append(listing(f"{case.kernel}[{launch.grid}](", arguments, ")", _INDENT))
    lines.append(_INDENT + "torch.cuda.synchronize()")
    if launch.control:
        # Addresses differ from one launch to the next, so they are not compared.
        results = [names[buffer.name] for buffer in launch.buffers if buffer.fill != "addresses"]
        lines.append(listing("return dict(", [f"{name}={name}" for name in results], ")", _INDENT))
    return "\n".join(lines)


def _allocation(buffer: Buffer, names: Mapping[str, str]) -> str:
    arguments = [f"torch.{buffer.dtype}", str(buffer.count)]
    if buffer.details:
        arguments.append(_renamed(buffer.details, names) if buffer.fill == "addresses" else buffer.details)
    return f"{names[buffer.name]} = {buffer.fill}({', '.join(arguments)}).to(DEVICE)"


def _arguments(case: KernelCase, names: Mapping[str, str]) -> list[str]:
    """Write the kernel's arguments, with real tensors in the place of pointers."""
    values = {}
    for parameter, text in case.arguments:
        with_tensors = POINTER.sub(lambda pointer: _renamed(pointer["at"], names), text)
        values[parameter] = re.sub(r"\bdescriptor\(([\w.]+), ", r"\1(", with_tensors)  # descriptor(T, x) → T(x)
    if _KEYWORDS_OF_RUN & values.keys():
        return list(values.values())
    return [f"{parameter}={value}" for parameter, value in values.items()]


def _options(case: KernelCase, *, takes_options: bool) -> list[str]:
    """Write the launch's options. Those that `launch()` is given win over the case's own."""
    own = _keywords(case.options)
    if not takes_options:
        return own
    if not own:
        return ["**options"]
    return [f"**dict({', '.join(own)}) | options"]


def _keywords(values: Pairs) -> list[str]:
    return [f"{name}={value}" for name, value in values]


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return BUFFER_NAME.sub(lambda found: names.get(found[0], found[0]), text)


def _control_function(case: KernelCase) -> str:
    """Write the function that gives the right result, or nothing for a fault or a hang."""
    control = launch_of(case).control
    if control is None:
        return ""
    body = [*_switch_to(control, case), f"return launch({', '.join(_keywords(control.options))})"]
    return "\n".join(["def control():", *(_INDENT + line for line in body)])


def _switch_to(control: Variation, case: KernelCase) -> list[str]:
    """Write the lines after which `launch()` runs under the control. An option needs none."""
    kernel = case.kernel
    if control.place is Place.INTERPRETER:
        return _switch_to_the_interpreter(case)
    if control.place is Place.PASS:
        return [f"leave_out({kernel}, {control.value!r})"]
    if control.place is Place.ASSEMBLER:
        return [f"use_ptxas({kernel}, {control.value!r})"]
    if control.keywords:
        return [f"rewrite({kernel}, {kernel}.src, {', '.join(_keywords(control.keywords))})", f"recompile({kernel})"]
    return [f"recompile({kernel}, {name}={value!r})" for name, value in control.environment]


def _switch_to_the_interpreter(case: KernelCase) -> list[str]:
    """Write the lines that turn the interpreter on, with those fixes of it that this kernel needs."""
    lines = []
    if re.search(r"float16|[bf][fp]16", f"{case.source} {case.arguments}"):
        lines.append("fix_bfloat16()")
    if _uses_a_scalars_type(case):
        lines.append("fix_scalars()")
    return [*lines, "interpret()"]


def _uses_a_scalars_type(case: KernelCase) -> bool:
    """Look for code like `step.to(tl.int64)` or `(step * 2).to(...)`, on a loop's counter or a float argument."""
    floats = [name for name, text in case.arguments if _FLOAT_LITERAL.fullmatch(text)]
    counters = re.findall(r"\bfor (\w+) in", case.source)
    owners = [node.value for node in ast.walk(parse_module(case.source)) if isinstance(node, ast.Attribute)]
    names_in_owners = {node.id for owner in owners for node in ast.walk(owner) if isinstance(node, ast.Name)}
    return not names_in_owners.isdisjoint([*floats, *counters])


def _main(case: KernelCase) -> str:
    launch = launch_of(case)
    is_flaky = launch.tries > 1
    if launch.control is None:
        return _MAIN_THAT_REPEATS.format(tries=launch.tries) if is_flaky else _MAIN
    runs = f"[launch() for _ in range({launch.tries})]  # it is flaky" if is_flaky else "[launch()]"
    tolerance = f", tolerance={launch.tolerance:g}" if launch.tolerance else ""
    return _MAIN_THAT_COMPARES.format(runs=runs, tolerance=tolerance, heading=f"{launch.complaint}:\n")
