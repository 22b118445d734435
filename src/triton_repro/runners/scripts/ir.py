"""The script for an IrCase. It asks the back end for its stages, so it works on any release and vendor."""

from __future__ import annotations

from triton_repro.model.case import IrCase
from triton_repro.runners.scripts.named_passes import run_named_passes
from triton_repro.runners.scripts.spelling import assignments, clock_for, listing

_BACK_END = """\
target = interface.{target}
backend = make_backend(target)
options = backend.parse_options({options})
metadata = {{"target": target, **vars(options)}}
language = [interface.Language.{language}] if hasattr(interface, "Language") else []
stages = {{}}
backend.add_stages(stages, options, *language)
"""

_CONTEXT = """\
context = libtriton.ir.context()
libtriton.ir.load_dialects(context)
backend.load_dialects(context)
"""

_PARSE = """\
with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".mlir") as file:
    print(IR, file=file, flush=True)
    module = libtriton.ir.parse_mlir_module(file.name, context)
module.context = context
"""

_TEXT = """\
libtriton.llvm.init_targets()  # an earlier stage would have
module = IR
"""

_SHORT_POINTERS = """\
if hasattr(libtriton.nvidia, "set_short_ptr"):  # an option of LLVM's, which that stage sets for the whole process
    libtriton.nvidia.set_short_ptr()
"""

_PICK = '''\
def leave_out_other_passes(owner, path=""):
    """The back end still chooses the arguments of each pass, which differ between releases."""
    for name, value in list(vars(owner).items()):
        if isinstance(value, type(owner)):
            leave_out_other_passes(value, f"{{path}}{{name}}.")
        elif callable(value) and not isinstance(value, type):
            if "passes." in path or "pass_manager" in str(value.__doc__):
                setattr(owner, name, only_if_wanted(path + name, value, itertools.count(1)))


def only_if_wanted(name, add_pass, uses):
    def add(*arguments, **keywords):
        use = f"{{name}}#{{next(uses)}}".removesuffix("#1")
        if use in PASSES{or_later}:
            PASSES.discard(use)
            add_pass(*arguments, **keywords)

    return add
'''

_STOP = """\
def run_and_stop(manager, *arguments, run=libtriton.ir.pass_manager.run):
    run(manager, *arguments)
    if not PASSES:
        sys.exit()
"""

_RUN = """\
for stage in list(stages)[list(stages).index({stage!r}) :]:
    module = stages[stage](module, metadata)
"""

_CHECK = """\
    if PASSES:
        sys.exit(f"this Triton does not run {min(PASSES)} for this target")
"""

_TOOL = """\
with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".mlir") as file:
    print(IR, file=file, flush=True)
    status = subprocess.run([*COMMAND, file.name], stdout=subprocess.DEVNULL).returncode
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
"""


def tool_script(case: IrCase) -> str:
    """Write a script that runs the user's own tool on the IR."""
    command = listing("COMMAND = [", [*map(repr, tool_command(case))], "]")
    imports = "import os\nimport subprocess\nimport sys\nimport tempfile\n"
    return f"{imports}\nIR = {text_literal(case.text)}\n{command}\n\n{_TOOL}"


def tool_command(case: IrCase) -> list[str]:
    if not case.passes:
        return list(case.tool)
    return [*case.tool, f"--pass-pipeline=builtin.module({','.join(case.passes)})"]


def ir_script(case: IrCase, ending: str = "") -> str:
    """Write a script that compiles the IR with Triton's bindings. `ending` has a goal's check of the result."""
    if case.by_name:
        return _script_for_named_passes(case) + ending
    options = "{" + ", ".join(f"{name!r}: {value}" for name, value in case.options) + "}"
    parts = [
        _imports(case),
        _constants(case),
        *_functions_that_pick(case),
        _BACK_END.format(target=case.target.constructor, options=options, language=case.language),
        _reading_of_ir(case),
        _running_of_stages(case, ending) + ending,
    ]
    return "\n".join(parts)


def _script_for_named_passes(case: IrCase) -> str:
    modules = "import re\nimport sys\nimport tempfile\n"
    if case.environment:
        modules = f"import os\n{modules}\n{assignments(case.environment)}"
    parts = [
        modules,
        "from triton._C import libtriton\n",
        f"IR = {text_literal(case.text)}\n",
        run_named_passes(case.passes, case.target, _PARSE),
    ]
    return "\n".join(parts)


def _imports(case: IrCase) -> str:
    needs = {"itertools": case.passes, "os": case.environment, "sys": case.passes, "tempfile": case.is_mlir}
    groups = [
        "".join(f"import {name}\n" for name, needed in needs.items() if needed),
        assignments(case.environment),
        "from triton._C import libtriton\n"
        "from triton.backends import compiler as interface\nfrom triton.compiler.compiler import make_backend\n",
    ]
    return "\n".join(filter(None, groups))


def _constants(case: IrCase) -> str:
    text = f"IR = {text_literal(case.text)}\n"
    if case.passes:
        text += listing("PASSES = {", [*map(repr, case.passes)], "}") + "\n"
    return text


def _functions_that_pick(case: IrCase) -> list[str]:
    """Return the functions with which the script runs only the passes of the case."""
    if not case.passes:
        return []
    if case.to_the_end:
        return ["\n" + _PICK.format(or_later=" or not PASSES") + "\n"]
    return ["\n" + _PICK.format(or_later="") + "\n", _STOP + "\n"]


def _reading_of_ir(case: IrCase) -> str:
    if case.is_mlir:
        return _CONTEXT + _PARSE
    return _TEXT + _SHORT_POINTERS if case.stage == "ptx" else _TEXT


def _running_of_stages(case: IrCase, ending: str) -> str:
    run = _RUN.format(stage=case.stage)
    if ending:
        keep = "    asm[stage] = module if isinstance(module, bytes) else str(module)\n"
        run = f"{clock_for(ending)}asm = {{}}\n{run}{keep}"
    if case.passes:
        stop = "" if case.to_the_end else "libtriton.ir.pass_manager.run = run_and_stop\n"
        run = f"leave_out_other_passes(libtriton)\n{stop}{run}{_CHECK}"
    return run


def text_literal(text: str) -> str:
    """Write the text, after one empty line, as a Python string. It is a raw one where Python allows that."""
    text = "\n" + text.removesuffix("\n") + "\n"
    quotes = next((quotes for quotes in ('"""', "'''") if quotes not in text), None)
    if quotes and text.replace("\n", "").replace("\t", "").isprintable():
        return f"r{quotes}{text}{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True)) + ")"
