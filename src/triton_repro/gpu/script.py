"""Writes a KernelCase that has a Launch as a script that really launches. It needs torch and a GPU."""

from __future__ import annotations

import ast
import functools
import re
import zlib
from dataclasses import replace

from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.launch import Buffer
from triton_repro.model.variation import Place, Variation
from triton_repro.runners.scripts.spelling import assignments, functions_in, listing

_PARTS = "gpu/parts.py"
_POINTER = re.compile(r"Pointer\('(?P<dtype>\w+)'[^()']*(?:, at='(?P<at>[^']*)')?\)")
_BUFFER = re.compile(r"\bb\d+\b")
_OWN_NAMES = {"DEVICE", "launch", "control", "options", "torch", "triton", "tl", "os", "dict"}
_MODULES = ("base64", "functools", "glob", "re", "subprocess", "zlib")
_NEW_BUFFER = 1 << 16  # elements behind a pointer that the reducer made up
_FP8 = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2", "fp8e4b8": "float8_e4m3fnuz", "fp8e5b16": "float8_e5m2fnuz"}

_MAIN = """\
if __name__ == "__main__":
    {loop}launch()
"""
_MAIN_THAT_COMPARES = """\
if __name__ == "__main__":
    runs = {runs}
    want = control()
    for got in runs:
        if wrong := differences(got, want):
            raise SystemExit({heading!r} + "\\n".join(wrong))
"""


def as_compile(case: KernelCase) -> KernelCase:
    """The same kernel, to be compiled and not launched."""
    arguments = tuple((name, re.sub(r", at='[^']*'", "", value)) for name, value in case.arguments)
    return replace(case, arguments=arguments, launch=None)


def with_buffers(case: KernelCase) -> KernelCase:
    """Gives each pointer that has no buffer a new one, and drops the buffers that nothing points into."""
    launch = launch_of(case)
    buffers = {buffer.name: buffer for buffer in launch.buffers}

    def placed(parameter: str, pointer: re.Match[str]) -> str:
        if pointer["at"]:
            return pointer[0]
        name = next(name for name in map("b{}".format, range(len(buffers) + 1)) if name not in buffers)
        dtype = _FP8.get(pointer["dtype"], pointer["dtype"])
        contents = ("noise", f"seed={zlib.crc32(parameter.encode()) % 1000}") if "float" in dtype else ()
        buffers[name] = Buffer(name, dtype, _NEW_BUFFER, *contents)
        return f"Pointer({pointer['dtype']!r}, at={name!r})"

    arguments = tuple((name, _POINTER.sub(functools.partial(placed, name), text)) for name, text in case.arguments)
    used = {name for _, text in arguments for name in _buffers_in(text)}
    for buffer in reversed(buffers.values()):
        if buffer.name in used and buffer.fill == "addresses":
            used.update(_BUFFER.findall(buffer.details))
    kept = tuple(buffer for buffer in buffers.values() if buffer.name in used)
    return replace(case, arguments=arguments, launch=replace(launch, buffers=kept))


def variable_names(case: KernelCase) -> dict[str, str]:
    """What the script calls each buffer: the name of the first parameter that points into it."""
    tree = ast.parse(case.source)
    taken = {*_OWN_NAMES, *_MODULES, *functions_in(_PARTS), *(getattr(node, "name", "") for node in tree.body)}
    taken.update(word for _, text in case.arguments for word in re.findall(r"\w+", _POINTER.sub("", text)))
    users = {buffer: name for name, text in reversed(case.arguments) for buffer in _buffers_in(text)}
    names = {}
    for buffer in launch_of(case).buffers:
        name = users.get(buffer.name, buffer.name)
        while name in taken:
            name += "_"
        names[buffer.name] = name
        taken.add(name)
    return names


def launch_script(case: KernelCase) -> str:
    case = with_buffers(case)
    launch = launch_of(case)
    compiling, main = _ways_to_compile(case), _main(case)
    ending = [*filter(None, ["\n".join(compiling)]), _launch_function(case), *main]
    wanted = {buffer.fill for buffer in launch.buffers} | _parts_called_in("\n".join([*compiling, *main]))
    wanted |= _parts_called_in("".join(functions_in(_PARTS)[name] for name in wanted))
    parts = [text for name, text in functions_in(_PARTS).items() if name in wanted]
    modules = [name for name in _MODULES if any(re.search(rf"\b{name}\.\w", text) for text in parts)]
    if "os." in "".join(parts) and "import os" not in _preamble(case):
        modules = sorted([*modules, "os"])
    imports = "".join(f"import {name}\n" for name in modules)
    sections = [_preamble(case) + case.source, f'{imports}DEVICE = "cuda"', *parts, *ending]
    return "\n\n".join(section.rstrip("\n") + "\n" for section in sections)


def launch_offset(case: KernelCase) -> int:
    """How many lines stand before `case.source` in a script without a docstring."""
    return _preamble(case).count("\n")


def _preamble(case: KernelCase) -> str:
    control = launch_of(case).control
    switches = assignments(case.environment)
    imports = "import os\n\n" if switches or (control and (control.environment or control.keywords)) else ""
    return f"{imports}{switches}{chr(10) * bool(switches)}import torch\n"


def _launch_function(case: KernelCase) -> str:
    launch, names = launch_of(case), variable_names(case)

    def renamed(text: str) -> str:
        return _BUFFER.sub(lambda found: names.get(found[0], found[0]), text)

    def tensor(text: str) -> str:
        text = _POINTER.sub(lambda pointer: renamed(pointer["at"]), text)
        return re.sub(r"\bdescriptor\(([\w.]+), ", r"\1(", text)

    options = [f"{name}={value}" for name, value in case.options]
    varies = launch.control and launch.control.options
    lines = ["def launch(**options):" if varies else "def launch():"]
    for buffer in launch.buffers:
        details = renamed(buffer.details) if buffer.fill == "addresses" else buffer.details
        made = f"{buffer.fill}(torch.{buffer.dtype}, {buffer.count}{', ' * bool(details)}{details})"
        lines.append(f"    {names[buffer.name]} = {made}.to(DEVICE)")
    if "make_tensor_descriptor" in case.source:
        lines.append("    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))")
    clashes = {"self", "grid", "warmup"} & {name for name, _ in case.arguments}
    arguments = [tensor(text) if clashes else f"{name}={tensor(text)}" for name, text in case.arguments]
    arguments += [f"**dict({', '.join(options)}) | options" if options else "**options"] if varies else options
    lines.append(listing(f"{case.kernel}[{launch.grid}](", arguments, ")", "    "))
    lines.append("    torch.cuda.synchronize()")
    if launch.control:  # addresses differ from one launch to the next
        results = [names[buffer.name] for buffer in launch.buffers if buffer.fill != "addresses"]
        lines.append(listing("return dict(", [f"{name}={name}" for name in results], ")", "    "))
    return "\n".join(lines)


def _main(case: KernelCase) -> list[str]:
    launch = launch_of(case)
    control, loop = launch.control, f"for _ in range({launch.tries})"
    if control is None:
        return [_MAIN.format(loop=f"{loop}:  # it is flaky\n        " if launch.tries > 1 else "")]
    switches = "".join(f", {name}={value!r}" for name, value in control.environment)
    options = ", ".join(f"{name}={value}" for name, value in control.options)
    keywords = "".join(f", {name}={value}" for name, value in control.keywords)
    rewrite = f"    rewrite({case.kernel}, {case.kernel}.src{keywords})\n" if keywords else ""
    recompile = f"    recompile({case.kernel}{switches})\n" if switches or keywords else ""
    reference = "".join(f"    {line}\n" for line in _switching_to(control, case))
    function = f"def control():\n{rewrite}{recompile}{reference}    return launch({options})"
    runs = f"[launch() {loop}]  # it is flaky" if launch.tries > 1 else "[launch()]"
    heading = f"{launch.complaint}:\n"
    return [function, _MAIN_THAT_COMPARES.format(runs=runs, heading=heading)]


def _ways_to_compile(case: KernelCase) -> list[str]:
    launch = launch_of(case)
    ways = [Variation(Place.ASSEMBLER, "", launch.ptxas), Variation(Place.PASS, "", launch.without)]
    return [line for way in ways if way.value for line in _switching_to(way, case)]


def _switching_to(way: Variation, case: KernelCase) -> list[str]:
    if way.place is Place.INTERPRETER:
        has_halves = re.search(r"float16|[bf][fp]16", f"{case.source} {case.arguments}")
        return [
            *["mend_bfloat16()"] * bool(has_halves),
            *["mend_scalars()"] * _uses_a_scalars_type(case),
            "interpret()",
        ]
    part = {Place.PASS: "leave_out", Place.ASSEMBLER: "use_ptxas"}.get(way.place)
    return [f"{part}({case.kernel}, {way.value!r})"] if part else []


def _uses_a_scalars_type(case: KernelCase) -> bool:
    """As in `step.to(tl.int64)` or `(step * 2).to(tl.int64)`, for a loop's counter or a float argument."""
    floats = [name for name, text in case.arguments if re.fullmatch(r"-?\d[\d.]*[.e][-+\d]*", text)]
    names = {*floats, *re.findall(r"\bfor (\w+) in", case.source)}
    owners = (node.value for node in ast.walk(ast.parse(case.source)) if isinstance(node, ast.Attribute))
    return any(getattr(node, "id", None) in names for owner in owners for node in ast.walk(owner))


def _parts_called_in(text: str) -> set[str]:
    return {name for name in functions_in(_PARTS) if re.search(rf"(?<![\w.]){name}\(", text)}


def _buffers_in(argument: str) -> list[str]:
    return [name for pointer in _POINTER.finditer(argument) for name in _BUFFER.findall(pointer["at"] or "")]
