"""A toy compiler with planted bugs. It reads the scripts that `repro` writes, and answers as the probe server does.

Its front end gives every expression a type, and makes one operation of each call. Its passes only drop dead
operations. Each bug needs one kind of operation that is still alive:

| call        | what goes wrong                                                 | releases       |
|-------------|-----------------------------------------------------------------|----------------|
| `tl.cumsum` | an assertion fails in the pipeliner, with 8 warps               | 3.5.0 to 3.6.0 |
| `tl.flip`   | an assertion fails in every other compile                       | up to 3.6.0    |
| `tl.sort`   | a pass never ends, with 4 warps or fewer                        | all            |
| `tl.dot`    | its operands take shared memory, once for each stage            | from 3.5.0     |
| `tl.cumsum` | invalid IR if nothing is loaded, as in a reduced kernel         | 3.3.0          |
| `tl.load`   | it takes shared memory on cuda:75                               | all            |
| `tl.exp2`   | invalid IR                                                      | all            |
| `tl.erf`    | an assertion fails if something is loaded                       | 3.6.0          |
| `tl.erf`    | an error message says that it is not supported                  | from 3.7.0     |
"""

import ast
import contextlib
import math
import re
import signal
from dataclasses import dataclass, field, replace

STAGES = ["ttir", "ttgir", "llir", "ptx", "cubin"]
_PASSES = {  # the binding of each, and its name
    "ttir": {"passes.common.add_canonicalizer": "canonicalize"},
    "ttgir": {
        "passes.ttgpuir.add_coalesce": "tritongpu-coalesce",
        "passes.ttgpuir.add_pipeline": "tritongpu-pipeline",
    },
    "llir": {"nvidia.passes.ttgpuir.add_to_llvmir": "convert-triton-gpu-to-llvm"},
}
_EFFECTS = ("store", "print")
_ASSERTION = "python: /src/lib/Pipeliner.cpp:{line}: void schedule(): Assertion `{test}' failed.\n"
SCAN_MESSAGE = "Pipeliner.cpp:212: Assertion `scan.getAxis() < rank' failed."


@dataclass(frozen=True)
class Value:
    dtype: str
    shape: tuple = ()
    pointer: bool = False
    name: str = ""

    @property
    def mlir_type(self):
        element = self.dtype.replace("fp", "f").replace("int", "i")
        element = f"!tt.ptr<{element}>" if self.pointer else element
        return f"tensor<{'x'.join(map(str, self.shape))}x{element}>" if self.shape else element


@dataclass(frozen=True)
class Dtype:
    name: str


def _short(dtype):
    return dtype.replace("bfloat", "bf").replace("float", "fp")


def evaluate(node):
    """Return the value of a launch's argument."""
    if isinstance(node, ast.Call):
        return Value(_short(node.args[0].value), pointer=True)
    if isinstance(node, ast.Name):  # a tensor of a script that really launches
        return Value("fp32", pointer=True)
    return ast.literal_eval(node)


def launches_in(tree):
    """Return each launch's kernel, with the nodes of its keywords. Both `k[grid](...)` and `k.warmup(...)` count."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef) and node.decorator_list}
    found = []
    for call in ast.walk(tree):
        owner = getattr(call.func, "value", None) if isinstance(call, ast.Call) else None
        if isinstance(owner, ast.Name) and owner.id in functions:
            named = [each for each in ast.walk(call) if isinstance(each, ast.keyword)]
            keywords = {each.arg: each.value for each in named if each.arg not in (None, "grid")}
            found.append((functions[owner.id], keywords))
    return found


class FrontEnd:
    """Turns a kernel of assignments and calls into MLIR's generic form. It raises where a real one would refuse."""

    def __init__(self, kernel, keywords):
        self.types = []
        self.line = kernel.lineno
        self._kernel = kernel
        self._operations = []
        self._arguments = []
        self._names = {}
        for parameter in kernel.args.args:
            value = evaluate(keywords[parameter.arg])
            if parameter.annotation is None:
                if not isinstance(value, Value):
                    value = Value("fp32" if isinstance(value, float) else "int32")
                value = replace(value, name=f"%arg{len(self._arguments)}")
                self._arguments.append(value)
            self._names[parameter.arg] = value

    def module(self):
        for statement in self._kernel.body:
            self.line = statement.lineno
            if isinstance(statement, ast.Assign):
                self._names[statement.targets[0].id] = self._visit(statement.value)
            elif not isinstance(statement, ast.Pass):
                self._visit(statement.value)
        types = ", ".join(each.mlir_type for each in self._arguments)
        arguments = ", ".join(f"{each.name}: {each.mlir_type}" for each in self._arguments)
        lines = [
            '"builtin.module"() ({',
            f'  "tt.func"() <{{function_type = ({types}) -> (), sym_name = "{self._kernel.name}"}}> ({{',
            f"  ^bb0({arguments}):",
            *self._operations,
            '    "tt.return"() : () -> ()',
            "  }) : () -> ()",
            "}) : () -> ()",
        ]
        return "\n".join(lines) + "\n"

    def _visit(self, node):
        value = getattr(self, f"_{type(node).__name__.lower()}")(node)
        first = self._kernel.lineno - 1
        span = [self._kernel.name, node.lineno - first, node.col_offset, node.end_lineno - first, node.end_col_offset]
        if isinstance(value, Value):
            self.types.append([*span, {"dtype": value.dtype, "shape": value.shape, "pointer": value.pointer}])
        elif isinstance(value, int | float):
            self.types.append([*span, {"constant": repr(value)}])
        return value

    def _constant(self, node):
        return node.value

    def _list(self, node):
        return [self._visit(each) for each in node.elts]

    _tuple = _list

    def _name(self, node):
        if node.id not in self._names:
            raise NameError(f"{node.id} is not defined")
        return self._names[node.id]

    def _attribute(self, node):
        return Dtype(_short(node.attr))

    def _subscript(self, node):
        value = self._visit(node.value)
        (size,) = value.shape
        shape = tuple(size if isinstance(each, ast.Slice) else 1 for each in node.slice.elts)
        return self._emit("expand_dims", [value], replace(value, shape=shape))

    def _binop(self, node):
        sides = [self._visit(node.left), self._visit(node.right)]
        tensors = [side for side in sides if isinstance(side, Value)]
        if not tensors:
            return {ast.Add: sum, ast.Mult: math.prod}[type(node.op)](sides)
        result = max(tensors, key=lambda each: (each.pointer, "f" in each.dtype))
        return self._emit(type(node.op).__name__.lower(), tensors, replace(result, shape=_broadcast(tensors)))

    def _call(self, node):
        name = ast.unparse(node.func).removeprefix("tl.")
        arguments = [self._visit(each) for each in node.args]
        tensors = [each for each in arguments if isinstance(each, Value)]
        if name == "arange":
            return self._emit(name, [], Value("int32", (arguments[1] - arguments[0],)))
        if name.endswith(".broadcast_to"):
            scalar = self._visit(node.func.value)
            return self._emit("splat", [scalar], replace(scalar, shape=tuple(arguments)))
        if name in ("full", "zeros"):
            return self._emit("splat", [], Value(arguments[-1].name, tuple(arguments[0])))
        if name in _EFFECTS:
            if name == "store" and not arguments[0].pointer:
                raise ValueError("Unsupported ptr type in `tl.store`")
            return self._emit(name, tensors, None)
        if arguments[0].pointer != (name == "load"):
            raise ValueError(f"Unsupported ptr type in `tl.{name}`")
        if name == "dot" and arguments[0].shape[1] != arguments[1].shape[0]:
            raise ValueError("the shapes do not match")
        return self._emit(name, tensors, replace(arguments[0], pointer=False))

    def _emit(self, name, operands, result):
        names = ", ".join(each.name for each in operands)
        types = ", ".join(each.mlir_type for each in operands)
        if result is None:
            self._operations.append(f'    "tt.{name}"({names}) : ({types}) -> ()')
            return None
        result = replace(result, name=f"%{len(self._operations)}")
        self._operations.append(f'    {result.name} = "tt.{name}"({names}) : ({types}) -> {result.mlir_type}')
        return result


def _broadcast(tensors):
    rank = max(len(each.shape) for each in tensors)
    columns = list(zip(*((1,) * (rank - len(each.shape)) + each.shape for each in tensors), strict=True))
    if any(len(set(column) - {1}) > 1 for column in columns):
        raise ValueError("Cannot make_shape_compatible")
    return tuple(map(max, columns))


def without_dead_code(text):
    kept = []
    for line in reversed(text.splitlines()):
        result = re.match(r'\s*(%\w+) = "', line)
        if not result or any(result[1] in re.findall(r"%\w+", later) for later in kept):
            kept.append(line)
    return "\n".join(reversed(kept)) + "\n"


def _parses(text):
    defined = re.findall(r"(%\w+)(?: =|:)", text)
    return "tt.func" in text and set(re.findall(r"%\w+", text)) <= set(defined)


class _Ended(Exception):
    """Unwinds a compile."""


@dataclass
class Compile:
    """One job of the probe server. `is_unlucky` says whether the flaky bug strikes."""

    job: dict
    release: str
    is_unlucky: bool = False
    options: dict = field(default_factory=dict)
    asm: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)

    def report(self):
        self._facts = {"stages": STAGES, "stage": "frontend", "steps": [], "laps": [], "dumps": []}
        self._report = {"exit_code": 0, "cpu_seconds": 0.1, "waited": 0.1, "output": "", "facts": self._facts}
        self._stop = self.job.get("stop_after") or {}
        self._first_stage = "ttir"
        self._picks = None
        with contextlib.suppress(_Ended):
            script = self.job["script"]
            self._text = self._read_ir(script) if "\nIR = " in script else self._read_kernel(script)
            if self.job.get("show"):
                self._facts["ir"] = self._text
            self._stop_if(self.job.get("show") or self._stop.get("stage") == "frontend")
            for stage in STAGES[STAGES.index(self._first_stage) :]:
                self._run_stage(stage)
            self._facts["ended"] = "compiled"
        return self._report

    def _read_kernel(self, script):
        kernel, keywords = launches_in(ast.parse(script))[0]
        self.options = {name: evaluate(node) for name, node in keywords.items() if name.startswith("num_")}
        front_end = FrontEnd(kernel, keywords)
        try:
            return front_end.module()
        except (AttributeError, LookupError, NameError, TypeError, ValueError) as error:
            frames = [["visit", "triton/compiler/code_generator.py:1", "raise error"]]
            self._facts["exception"] = [{"types": [type(error).__name__], "text": str(error), "frames": frames}]
            self._facts["failed_at"] = [kernel.name, front_end.line - kernel.lineno + 1]
            raise _Ended from None
        finally:
            self._facts["types"] = front_end.types if self.job.get("types") else []

    def _read_ir(self, script):
        assigned = {
            ast.unparse(node.targets[0]): node.value for node in ast.parse(script).body if isinstance(node, ast.Assign)
        }
        text = re.sub(r"(?m)^//.*\n", "", ast.literal_eval(assigned["IR"]).lstrip("\n"))
        self.options = ast.literal_eval(assigned["options"].args[0])
        self._first_stage = re.search(r"list\(stages\)\.index\('(\w+)'\)", script)[1]
        self._stops_after_picks = "run_and_stop" in script
        if "PASSES" in assigned:
            self._picks = ast.literal_eval(assigned["PASSES"])
        if not _parses(text):
            self._raise('loc("in.mlir":2:1): error: use of undeclared SSA value name', "Parse MLIR file failed")
        return text

    def _run_stage(self, stage):
        self._facts["stage"] = stage
        self._begin_lap()
        if stage not in _PASSES:
            self._dump(None, self.asm.get(STAGES[STAGES.index(stage) - 1], ""), is_mlir=False)
        for binding, name in _PASSES.get(stage, {}).items():
            if not self._picks or binding in self._picks:
                self._run_pass(binding, name)
        if stage in _PASSES:
            self._dump(None, self._text)
        self._note_output(stage)
        self._stop_if(self._stop.get("stage") == stage)

    def _run_pass(self, binding, name):
        step = {"stage": self._facts["stage"], "binding": binding, "occurrence": 0}
        if self.job.get("detail"):
            step["pipeline"] = name
            self._facts["steps"].append(step)
        self._dump(binding, self._text)
        self._facts["step"] = step
        self._begin_lap(binding)
        if name == "canonicalize":
            self._text = without_dead_code(self._text)
        elif name == "tritongpu-coalesce":
            self._coalesce()
        elif name == "tritongpu-pipeline":
            self._pipeline()
        self._facts["step"] = None
        self._stop_if(self._stop.get("binding") == binding)
        if self._picks:
            self._picks.remove(binding)
            if not self._picks and self._stops_after_picks:
                self._facts["ended"] = "compiled"
                raise _Ended

    def _coalesce(self):
        if self._has("sort") and self.options.get("num_warps", 4) <= 4:
            seconds = self.job["timeout"]
            self._report.update(stopped="timeout", exit_code=None, signal=9, cpu_seconds=seconds, waited=seconds)
            raise _Ended
        if self._has("exp2"):
            self._raise("error: 'tt.exp2' op has no layout", "PassManager::run failed")
        if self._has("cumsum") and not self._has("load") and self.release == "3.3.0":
            self._raise("error: 'tt.cumsum' op operand must not be a constant", "PassManager::run failed")

    def _pipeline(self):
        if self._has("cumsum") and self.options.get("num_warps") == 8 and "3.5.0" <= self.release <= "3.6.0":
            self._abort(212, "scan.getAxis() < rank")
        if self._has("flip") and self.is_unlucky and self.release <= "3.6.0":
            self._abort(340, "stage < numStages")
        if self._has("erf") and self._has("load") and self.release == "3.6.0":
            self._abort(77, "isSupported(op)")
        if self._has("erf") and self.release >= "3.7.0":
            self._raise("error: TODO: unsupported layout of erf", "PassManager::run failed")
        if self.release >= "3.5.0":
            operands = re.findall(r'"tt\.dot"\(.*\) : \(tensor<(\w+)>, tensor<(\w+)>', self._text)
            stages = self.options.get("num_stages", 3)
            buffers = [f"{stages}x{shape}" for pair in operands for shape in pair]
            allocations = "".join(f'    "ttg.local_alloc"() : () -> !ttg.memdesc<{each}>\n' for each in buffers)
            self._text = self._text.replace('    "tt.return"', f'{allocations}    "tt.return"')

    def _note_output(self, stage):
        operations = re.findall(r'"tt\.(\w+)"', self._text)
        listing = "".join(f"  {name};\n" for name in operations if name != "func")
        self.asm[stage] = self._text if stage in ("ttir", "ttgir") else listing
        if STAGES.index(stage) >= STAGES.index("llir"):
            buffers = re.findall(r"memdesc<([\dx]+)x[a-z]+(\d+)>", self._text)
            shared = sum(math.prod(map(int, shape.split("x"))) * int(bits) // 8 for shape, bits in buffers)
            if self._has("load") and "GPUTarget('cuda', 75" in self.job["script"]:
                shared += 512
            self.metadata = {"shared": shared, "num_warps": self.options.get("num_warps", 4)}
            self._facts["resources"] = {**self.metadata, "tmem_size": None}
        known = {**self.asm, **self.metadata, "registers": 8 * len(operations), "spills": 0, "seconds": 0.1}
        self._facts["measures"] = {name: known.get(name) for name in self.job.get("measure") or ()}

    def _has(self, operation):
        return f'"tt.{operation}"' in self._text

    def _begin_lap(self, binding=None):
        self._facts["laps"].append({"stage": self._facts["stage"], "binding": binding, "began": 0.05})

    def _dump(self, binding, text, *, is_mlir=True):
        if self.job.get("dump"):
            entry = {"stage": self._facts["stage"], "binding": binding, "is_mlir": is_mlir, "text": text}
            self._facts["dumps"].append(entry)

    def _stop_if(self, condition):
        if condition:
            self._facts["ended"] = "stopped"
            raise _Ended

    def _abort(self, line, test):
        self._report.update(exit_code=None, signal=int(signal.SIGABRT), output=_ASSERTION.format(line=line, test=test))
        raise _Ended

    def _raise(self, diagnostic, text):
        self._report["output"] = diagnostic + "\n"
        self._facts["exception"] = [{"types": ["RuntimeError"], "text": text}]
        raise _Ended
