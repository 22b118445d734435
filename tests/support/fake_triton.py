"""A machine whose child processes are all played in this process, so that whole commands run with no Triton.

`FakeMachine.start` takes the place of `processes.start`, through which the product starts every child but git. So all
code outside worker/ is the real one, and the tests on top of this know nothing of its classes. What this file must
follow is the worker's side of the messages. fake_compiler.py lists the planted bugs. On the GPU there are two more:
`tl.cos` gives a wrong result and `tl.sin` faults, unless ptxas is told not to optimise.
"""

import _thread
import ast
import collections
import hashlib
import io
import json
import os
import queue
import re
import sys
import threading
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

from support.fake_compiler import Compile, launches_in
from triton_repro.system.protection.launcher import READY

OFFERED = ("3.3.0", "3.4.0", "3.5.0", "3.6.0", "3.7.0")
IMPORTS = "import triton\nimport triton.language as tl\n\n\n"
_ABI = "fake-abi"
_PYTHON = "3.11.0"
_KNOWN_WORDS = """
DISABLE_PTXAS_OPT DISABLE_LLVM_OPT num_warps num_stages jit constexpr
load store arange broadcast_to cumsum flip sort dot full zeros float32 'float32'
"""
_NOT_INSTALLED = 127


class FakeMachine:
    def __init__(self, cache):
        self.has_gpu = False
        self.interrupt_when = lambda job: False  # the user presses Ctrl-C during the first such probe
        self.servers = []
        self._releases = cache / "releases" / _ABI
        self._compiles = collections.Counter()
        self._lock = threading.Lock()

    def install(self, *versions):
        """Put releases into the cache, as if they had been fetched before."""
        for version in versions:
            _write_triton(self._releases / f"triton=={version}", version)

    def start(self, command, **options):
        """Play the child that `command` would start."""
        command = [str(word) for word in command]
        env = options.get("env") or {}
        site = _site_in(env)
        for descriptor in options.get("pass_fds", ()):  # the launcher, which protects the user's files
            os.write(descriptor, READY)
        if "REPRO_INSTALL_DIR" in env:
            return _build(Path(options["cwd"]), Path(env["REPRO_INSTALL_DIR"]), options["stdout"])
        if "sh" in command:
            return self._run_shell(command[-1], site, options["stdout"])
        if command[0] != sys.executable:
            return _Finished(_NOT_INSTALLED)
        if any(word.endswith(".server") for word in command):
            return self._start_server(command, site)
        if "installation" in command:
            return _describe_interpreter(site)
        if "run_pip" in command:
            return _pip(command)
        if command[1:] == ["repro.py"]:
            return self._run_in_plain_python((options["cwd"] / "repro.py").read_text(), site)
        if "REPRO_CAPTURE" in env:
            return self._run_program(command, env, site)
        assert "-c" in command, f"The fake machine cannot play {command}."
        return _Finished(1)

    def compile(self, job, site):
        """Return a compile that is yet to run. Counting each kind of job apart keeps threads from changing luck."""
        key = json.dumps([str(site), *(job.get(name) for name in ("script", "stop_after", "detail", "dump", "show"))])
        with self._lock:
            self._compiles[key] += 1
            return Compile(job, _version_of(site).partition("+")[0], is_unlucky=self._compiles[key] % 2 == 1)

    def _start_server(self, command, site):
        if site is None:
            hello = {"error": "ModuleNotFoundError: No module named 'triton'"}
        else:
            commit = _version_of(site).partition("+git")[2] or None
            hello = {"version": _version_of(site), "distribution": "triton", "commit": commit, "python": _PYTHON}
            hello |= {"folder": str(site / "triton"), "library": str(site / "triton/_C/libtriton.so")}
        answer = self._probe if "probe.server" in command else self._use_the_gpu
        self.servers.append(_Server(hello, lambda job: answer(job, site)))
        return self.servers[-1]

    def _probe(self, job, site):
        if job.get("warm_up"):
            return {"can_fork": True}
        if self.interrupt_when(job):
            self.interrupt_when = lambda job: False
            press_ctrl_c()
        return self.compile(job, site).report()

    def _use_the_gpu(self, job, site):
        compiling = self.compile({**job, "types": True, "stop_after": None}, site)
        facts = compiling.report()["facts"]
        if "exception" in facts:
            error = facts["exception"][0]["text"]
            return {"audit": {"gave_up": error}} if job["do"] == "audit" else {"error": error}
        if job["do"] == "compile":
            return {"types": facts["types"], "ptx": compiling.asm["ptx"]}
        if job["do"] == "audit":
            return {"audit": {"programs": 1, "of": 1, "steady": True, "extents": []}}
        return _launch(job, compiling.asm["ptx"])

    def _run_in_plain_python(self, script, site):
        compiling = self.compile({"script": script, "timeout": 60}, site)
        report = compiling.report()
        if not report["facts"].get("ended"):
            return _Finished(_exit_code(report), err=_printed(report))
        if "import torch" in script:
            switches = re.findall(r"(?m)^os.environ\[.(\w+).\]", script)
            launched = _launch({"script": script, "environment": switches}, compiling.asm["ptx"])
            complaint = "".join(re.findall(r"raise SystemExit\((.*)", script)) if launched.get("wrong") else ""
            error = launched.get("error", complaint)
            return _Finished(1 if error else 0, err=error)
        return _run_ending(script.partition("compiled.metadata._asdict()\n")[2], compiling)

    def _run_shell(self, line, site, output):
        """Play `exit NUMBER`, or `python SCRIPT`."""
        program, argument = line.split()
        if program == "exit":
            return _Finished(int(argument))
        report = self.compile({"script": Path(argument).read_text(), "timeout": 60}, site).report()
        output.write(_printed(report).encode())
        return _Finished(0 if report["facts"].get("ended") else _exit_code(report))

    def _run_program(self, command, env, site):
        """Play a user's script under the capture hook. Its launches name all arguments, as in `x=Pointer('int8')`."""
        if site is None:
            return _Finished(1, "ModuleNotFoundError: No module named 'triton'\n")
        path = Path(next(word for word in reversed(command) if word.endswith(".py")))
        settings = json.loads(env["REPRO_CAPTURE"])
        for number, record in enumerate(_records(path, settings["target"], site)):
            if "REPRO_SCAN" in env:
                _note_for_a_scan(record, Path(json.loads(env["REPRO_SCAN"])["folder"]), site)
                continue
            compiling = self.compile({"script": _script_of(record["case"]), "timeout": 60}, site)
            report = compiling.report()
            if error := report["facts"].get("exception"):
                record |= {"error": error[0]["types"], "exception": error}
            if report["facts"]["stage"] != "frontend":
                record["ir_case"] = _ir_case(record["case"], compiling.asm["ttir"])
            record["resources"] = report["facts"].get("resources")
            state = _state_of(report["facts"])
            Path(settings["folder"], state, f"{number:020}-1").write_text(json.dumps(record))
            if state != "done":
                return _Finished(_exit_code(report), _printed(report))
        return _Finished(0)


def press_ctrl_c():
    """Interrupt the main thread once it waits, as it nearly always does during a real probe."""
    main = threading.main_thread()
    while threading.current_thread() is not main and not _waits_for_a_result(main):
        time.sleep(0.001)
    _thread.interrupt_main()


def _waits_for_a_result(thread):
    frames = traceback.extract_stack(sys._current_frames()[thread.ident])
    return frames[-1].name == "wait" and not any(frame.name == "start" for frame in frames[-3:])


class _Child:
    """What `processes.Guard` offers. It stands for its own `process` too."""

    pid = 0

    @property
    def process(self):
        return self

    def kill(self):
        pass

    def close(self):
        self.kill()

    def wait(self, timeout=None):
        return self.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Finished(_Child):
    def __init__(self, returncode, out="", err=""):
        self.returncode = returncode
        self._outputs = (out.encode(), err.encode())
        self._pipe = None

    @property
    def stdout(self):
        if self._pipe is None:
            reading, writing = os.pipe()
            os.write(writing, self._outputs[0])
            os.close(writing)
            self._pipe = os.fdopen(reading, "rb")
        return self._pipe

    def communicate(self, timeout=None):
        return self._outputs


class _Server(_Child):
    """Answers each job at once, so there is never one to cancel."""

    returncode = 0

    def __init__(self, hello, answer):
        self.is_running = True
        self._answer = answer
        self._lines = queue.SimpleQueue()
        self.stdin = SimpleNamespace(write=self._receive, flush=lambda: None, close=lambda: None)
        self.stdout = self
        self._send(hello)

    def __iter__(self):
        return iter(self._lines.get, None) if self.is_running else iter(())

    def kill(self):
        self.is_running = False
        self._lines.put(None)

    def _receive(self, line):
        job = json.loads(line)
        if job != "cancel":
            self._send(self._answer(job))

    def _send(self, message):
        self._lines.put(json.dumps(message).encode() + b"\n")


def _write_triton(site, version):
    (site / "triton").mkdir(parents=True)
    (site / "triton" / "__init__.py").write_text(version)
    (site / "triton" / "knobs.py").write_text(_KNOWN_WORDS)


def _site_in(env):
    folders = map(Path, filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    return next((folder for folder in folders if (folder / "triton").is_dir()), None)


def _version_of(site):
    return (site / "triton" / "__init__.py").read_text()


def _describe_interpreter(site):
    facts = {"abi": _ABI, "version": _PYTHON, "has_pip": True, "has_setuptools": True}
    facts |= {"path": [str(site)], "triton": str(site / "triton")} if site else {"path": [], "triton": None}
    return _Finished(0, json.dumps(facts))


def _pip(command):
    if "index" in command:
        return _Finished(0, f"Available versions: {', '.join(reversed(OFFERED))}\n")
    version = command[-1].rpartition("=")[2]
    if version not in OFFERED:
        return _Finished(1, err=f"ERROR: Could not find a version (from versions: {', '.join(OFFERED)})")
    _write_triton(Path(command[command.index("--target") + 1]), version)
    return _Finished(0)


def _build(checkout, site, log):
    """Play any --build command. The checkout's file VERSION names the release that it behaves as."""
    version = (checkout / "VERSION").read_text()
    if version not in OFFERED:
        os.write(log.fileno(), b"lib/Pipeliner.cpp:7:1: error: expected ';'\n")
        return _Finished(1)
    _write_triton(site, version)
    return _Finished(0)


def _launch(job, ptx):
    is_optimised = "DISABLE_PTXAS_OPT" not in job["environment"]
    if "sin;" in ptx and is_optimised:
        return {"phase": "launch", "error": "RuntimeError: CUDA error: an illegal memory access was encountered"}
    is_wrong = "cos;" in ptx and is_optimised
    control = job["script"].partition("def control():")[2]
    is_control_wrong = is_wrong and "DISABLE_PTXAS_OPT" not in control
    differs = is_wrong if job.get("against") else bool(control) and is_wrong != is_control_wrong
    return {"wrong": ["out"], "rate": 1.0, "share": 1.0} if differs else {"wrong": []}


def _state_of(facts):
    """Return the folder in which the hook leaves the record of a compile."""
    if facts.get("ended"):
        return "done"
    return "failed" if "exception" in facts else "open"


def _exit_code(report):
    return -report["signal"] if report.get("signal") else 1


def _printed(report):
    errors = report["facts"].get("exception", ())
    return report["output"] + "".join(f"Traceback\n{error['types'][0]}: {error['text']}\n" for error in errors)


def _run_ending(ending, compiled):
    """Run the last lines of a script, which check a limit or a condition."""
    out = io.StringIO()
    names = {"asm": compiled.asm, "metadata": compiled.metadata, "print": lambda *words: print(*words, file=out)}
    try:
        exec(ending, names)
    except SystemExit as error:
        return _Finished(1, out.getvalue(), error.code if isinstance(error.code, str) else "")
    return _Finished(0, out.getvalue())


def _records(path, target, site):
    """Yield what the hook writes down for each compile of a program, under each config of an autotuner."""
    text = path.read_text()
    for kernel, keywords in launches_in(ast.parse(text)):
        launch = {name: ast.unparse(node) for name, node in keywords.items()}
        configs = _configs_of(kernel)
        for config in configs or [{}]:
            case = _kernel_case(path, kernel, launch | config) | {"target": target}
            record = {"kernel": kernel.name, "module": "__main__", "case": case}
            if config:
                record |= {"config": config, "configs": configs, "tuned": list(config)}
            yield record | {"python": sys.executable, "triton": str(site)}


def _configs_of(kernel):
    """Read `@triton.autotune([triton.Config({}, num_warps=4), ...], key=[])`, if the kernel has it."""
    outermost = kernel.decorator_list[0]
    if not isinstance(outermost, ast.Call):
        return []
    return [{each.arg: ast.unparse(each.value) for each in config.keywords} for config in outermost.args[0].elts]


def _kernel_case(path, kernel, keywords):
    numbers = range(kernel.decorator_list[-1].lineno, kernel.end_lineno + 1)
    lines = path.read_text().splitlines(keepends=True)
    parameters = [each.arg for each in kernel.args.args]
    return {
        "form": "kernel",
        "source": IMPORTS + "".join(lines[number - 1] for number in numbers),
        "kernel": kernel.name,
        "arguments": {name: keywords[name] for name in parameters},
        "options": {name: text for name, text in keywords.items() if name not in parameters},
        "environment": {},
        "origins": {line: (str(path), number) for line, number in enumerate(numbers, IMPORTS.count("\n") + 1)},
    }


def _script_of(case):
    keywords = ", ".join(f"{name}={text}" for name, text in {**case["arguments"], **case["options"]}.items())
    return f"{case['source']}\n{case['kernel']}[(1,)]({keywords})\n"


def _ir_case(case, text):
    return {"form": "ir", "text": text, "stage": "ttir", **{n: case[n] for n in ("options", "environment", "target")}}


def _note_for_a_scan(record, folder, site):
    key = hashlib.sha256(json.dumps(record["case"]).encode()).hexdigest()[:24]
    (folder / "records" / key).write_text(json.dumps(record))
    compiled = {"type": "Compile", "key": key, "kernel": record["kernel"], "triton": str(site / "triton")}
    with (folder / "log").open("a") as log:
        print(json.dumps(compiled), json.dumps({"type": "Ask", "test": "", "keys": [key]}), sep="\n", file=log)
