"""Describe what users and their programs may rely on: flags, the documented API, JSON keys and exit codes.

A later release may add to a snapshot, and may take nothing away. Help text, messages and the classes that
docs/reference.md does not list are free to change. To pin a new release: `PYTHONPATH=tests python -m support.surface`.
"""

import dataclasses
import inspect
import json
import shutil
import tempfile
from pathlib import Path

import click

from support import CORPUS, TESTS, cache_of, repro
from support.kernels import GRAM, SQUARE
from triton_repro import api
from triton_repro.cli.main import repro as root

_SNAPSHOTS = TESTS / "cli/released"
PASSES = "import triton, triton.language as tl\n\n@triton.jit\ndef k():\n    pass\n\nk[(1,)]()\n"
_RELEASES = ("3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.3.1", "3.6.0")

_FUNCTIONS = ("capture", "shrink", "run", "versions", "bisect", "scan", "doctor", "read_bundle", "parse_target")
_ERRORS = ("ReproError", "NoFailure", "Inconclusive")
_MEMBERS = {
    "Finding": ("case", "failure", "rate", "triton"),
    "ShrinkResult": ("path", "bundle", "shrunk"),
    "Rerun": ("verdict", "detail", "failure", "tries", "to_json"),
    "ReleaseTable": ("rows", "to_json"),
    "BisectResult": ("culprit", "candidates", "summary", "to_json"),
    "Scan": ("problems", "changes", "gaps", "complete", "exit_code"),
    "Problem": ("what", "fix", "to_json"),
    "Bundle": ("manifest", "files", "script", "case", "failure"),
}

# Each list runs in order, in one folder: later commands use the files of earlier ones.
_ON_CRASHES = [
    "shrink crash.py --triton 3.6.0 --target cuda:75 --include-original",
    "shrink crash.py --triton 3.6.0 --target cuda:75 --budget 0 -o unreduced.zip",
    "shrink passes.py --triton 3.6.0 --target cuda:80",
    "shrink missing.py",
    "run --triton 3.6.0",
    "run --triton 3.2.0",
    "run --triton 3.3.1",
    "run repro.zip unreduced.zip passes.py --triton 3.6.0",
    "run missing.zip",
    "dump --triton 3.6.0",
    "dump --triton 3.6.0 -o passes.py",
    "versions --only 3.2.0..3.2.0",
    "versions --only 3.6.0..3.2.0",
    "bisect 3.1.0..3.2.0",
    "bisect 3.2.0..3.3.1",
    "bisect 3.1.0..3.2.0 segfault.py --target cuda:86 --fixed",
    "bisect 3.0.0..3.1.0 segfault.py --target cuda:86 --fixed",
    "bisect 3.0.0",
    "show",
    "show passes.py",
    "doctor --triton 3.6.0 --target cuda:80",
    "doctor --triton 3.0.0 --target cuda:120",
    "doctor --python missing",
    "cache list",
    "cache prune progress",
]
_ON_CONDITIONS = [
    "shrink gram.py --triton 3.6.0 --target cuda:86 --budget 0 -o limit.zip",
    "shrink square.py --triton 3.3.0 --target cuda:75 --budget 0 --no-explain --when shared>0",
    "shrink square.py --triton 3.3.0 --target cuda:75 --when shared<0",
    "shrink square.py --triton 3.3.0 --target cuda:75 --when nonsense>0",
    "versions --only 3.3.0..3.3.0 --test false",
    "bisect 3.2.0..3.3.0 --test true",
    "shrink issue.md --triton 3.6.0 --target cuda:75 --budget 0 --no-explain",
    "shrink issue.md --triton 3.6.0 --target cuda:75 --budget 0 --no-explain --trust",
]
_SCANS = [
    "scan passes.py --triton 3.6.0 --target cuda:80",
    "scan crash.py --triton 3.2.0 --triton 3.6.0 --target cuda:75 --only-new --shrink --budget 0 --no-explain",
    "scan square.py --triton 3.2.0 --triton 3.3.0 --target cuda:75 --when shared>0 --only-new",
    "scan --triton 3.6.0 --target cuda:80 exits.py",
    "scan passes.py --target nonsense",
]
SESSIONS = {"crashes": _ON_CRASHES, "conditions": _ON_CONDITIONS, "scans": _SCANS}


def flags_of(command=root, name="repro"):
    """Return what each spelling of each flag takes, for a command and all below it."""
    flags = {}
    for option in command.params:
        if isinstance(option, click.Option):
            flags |= dict.fromkeys(option.opts, _what_it_takes(option))
    found = {name: flags}
    if isinstance(command, click.Group):
        context = click.Context(command, info_name=name)
        for child in command.list_commands(context):
            found |= flags_of(command.get_command(context, child), f"{name} {child}")
    return found


def _what_it_takes(option):
    if option.is_flag:
        return "nothing"
    return "values" if option.multiple else "a value"


def api_surface():
    """Return what docs/reference.md lists, as far as `api` has it."""
    surface = {name: _parameters(getattr(api, name)) for name in (*_FUNCTIONS, "Script", "Command")}
    surface["Settings"] = {field.name: _default_of(field) for field in dataclasses.fields(api.Settings)}
    surface["Listener"] = {name: _parameters(getattr(api.Listener, name)) for name in ("say", "working")}
    for name in _ERRORS:
        error = getattr(api, name)
        surface[name] = {"exit_code": error.exit_code, "is_a_repro_error": issubclass(error, api.ReproError)}
    for name, members in _MEMBERS.items():
        surface[name] = {member: _has(getattr(api, name), member) for member in members}
    return json.loads(json.dumps(surface, default=str))


def _default_of(field):
    return {} if field.default is dataclasses.MISSING else {"default": field.default}


def _has(owner, member):
    """Say whether `member` is a field, a property or a method. Users cannot tell the first two apart."""
    return hasattr(owner, member) or any(member in inspect.get_annotations(base) for base in owner.__mro__)


def _parameters(function):
    described = {}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        described[name] = {"is_optional": True} if parameter.default is not parameter.empty else {}
        if parameter.kind is not parameter.KEYWORD_ONLY:
            described[name]["position"] = index
        if isinstance(parameter.default, bool | int | float | str):
            described[name]["default"] = parameter.default
    return described


def answers(session, folder):
    """Run the commands of a session, and return each one's exit code and the keys and types of its JSON."""
    shutil.copy(CORPUS / "turing-int8-dot/kernel.py", folder / "crash.py")
    shutil.copy(CORPUS / "pipelined-branch-dot/small.py", folder / "segfault.py")
    issue = f"It crashes:\n\n```python\n{(folder / 'crash.py').read_text()}```\n"
    texts = {"passes.py": PASSES, "gram.py": GRAM, "square.py": SQUARE, "issue.md": issue}
    for name, text in {**texts, "exits.py": PASSES + "raise SystemExit(3)\n"}.items():
        (folder / name).write_text(text)
    env = {"REPRO_CACHE_DIR": cache_of(folder / "cache", *_RELEASES)}
    found = {}
    for command in SESSIONS[session]:
        result = repro(*command.split(), "--json", cwd=folder, env=env)
        found[command] = {"exit": result.returncode, "json": _shape(json.loads(result.stdout))}
    return found


def _shape(value):
    """The items of a list are merged into one. A null says nothing of the type."""
    if isinstance(value, dict):
        return {key: _shape(item) for key, item in value.items()}
    if not isinstance(value, list):
        return {} if value is None else {"is " + ("number" if type(value) in (int, float) else type(value).__name__): 1}
    merged = {}
    for item in map(_shape, value):
        _merge(merged, item)
    return {"is list": merged}


def _merge(into, shape):
    for key, part in shape.items():
        if isinstance(part, dict):
            _merge(into.setdefault(key, {}), part)
        else:
            into[key] = part


def lost(snapshot, now, place=""):
    """The places of `snapshot` that are gone or different."""
    if not isinstance(snapshot, dict) or not isinstance(now, dict):
        return [] if snapshot == now else [f"{place}: {snapshot!r} became {now!r}"]
    gone = [f"{place}/{key} is gone" for key in snapshot if key not in now]
    return gone + [text for key in snapshot if key in now for text in lost(snapshot[key], now[key], f"{place}/{key}")]


def snapshot(name):
    return json.loads((_SNAPSHOTS / f"{name}.json").read_text())


def pin(name, data):
    (_SNAPSHOTS / f"{name}.json").write_text(json.dumps(data, indent=1) + "\n")


if __name__ == "__main__":
    pin("flags", flags_of())
    pin("api", api_surface())
    for session in SESSIONS:
        with tempfile.TemporaryDirectory() as scratch:
            pin(session, answers(session, Path(scratch)))
