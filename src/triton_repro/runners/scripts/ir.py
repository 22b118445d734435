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
    command = listing("COMMAND = [", [*map(repr, tool_command(case))], "]")
    imports = "import os\nimport subprocess\nimport sys\nimport tempfile\n"
    return f"{imports}\nIR = {text_literal(case.text)}\n{command}\n\n{_TOOL}"


def ir_script(case: IrCase, ending: str = "") -> str:
    if case.by_name:
        modules = "import os\n" * bool(case.environment) + "import re\nimport sys\nimport tempfile\n"
        parts = [
            modules,
            assignments(case.environment),
            "from triton._C import libtriton\n",
            f"IR = {text_literal(case.text)}\n",
        ]
        return "\n".join([*filter(None, parts), run_named_passes(case.passes, case.target, _PARSE) + ending])
    picks = listing("PASSES = {", [*map(repr, case.passes)], "}") + "\n" if case.passes else ""
    parts = [_imports(case), f"IR = {text_literal(case.text)}\n{picks}"]
    if case.passes:
        parts.append("\n" + _PICK.format(or_later=" or not PASSES" if case.to_the_end else "") + "\n")
        parts += [] if case.to_the_end else [_STOP + "\n"]
    options = "{" + ", ".join(f"{name!r}: {value}" for name, value in case.options) + "}"
    parts.append(_BACK_END.format(target=case.target.constructor, options=options, language=case.language))
    parts.append(_CONTEXT + _PARSE if case.is_mlir else _TEXT + _SHORT_POINTERS * (case.stage == "ptx"))
    run = _RUN.format(stage=case.stage)
    if ending:
        keep = "    asm[stage] = module if isinstance(module, bytes) else str(module)\n"
        run = f"{clock_for(ending)}asm = {{}}\n{run}{keep}"
    if case.passes:
        stop = "" if case.to_the_end else "libtriton.ir.pass_manager.run = run_and_stop\n"
        run = f"leave_out_other_passes(libtriton)\n{stop}{run}{_CHECK}"
    return "\n".join([*parts, run + ending])


def tool_command(case: IrCase) -> list[str]:
    return [*case.tool, *([f"--pass-pipeline=builtin.module({','.join(case.passes)})"] if case.passes else [])]


def _imports(case: IrCase) -> str:
    needs = {"itertools": case.passes, "os": case.environment, "sys": case.passes, "tempfile": case.is_mlir}
    groups = [
        "".join(f"import {name}\n" for name, needed in needs.items() if needed),
        assignments(case.environment),
        "from triton._C import libtriton\n"
        "from triton.backends import compiler as interface\nfrom triton.compiler.compiler import make_backend\n",
    ]
    return "\n".join(filter(None, groups))


def text_literal(text: str) -> str:
    """The text after one empty line, as it is where Python allows that."""
    text = "\n" + text.removesuffix("\n") + "\n"
    quotes = next((quotes for quotes in ('"""', "'''") if quotes not in text), None)
    if quotes and text.replace("\n", "").replace("\t", "").isprintable():
        return f"r{quotes}{text}{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True)) + ")"
