"""All that differs between Triton releases and forks. It detects features, never version numbers."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from .locations import without_locations
from .measures import measure
from .variables import PYTHON_SWITCHES, Role, role_of, steers_the_compile

# Options that a launch overwrites with a knob, whatever its caller passes.
OPTIONS_FROM_KNOBS = {
    "instrumentation_mode": "TRITON_INSTRUMENTATION_MODE",
    "fpsan_homomorphic_casts": "TRITON_FPSAN_HOMOMORPHIC_CASTS",
}
_PLUGINS = ("TRITON_PLUGIN_PATHS", "TRITON_PASS_PLUGIN_PATH", "LLVM_PASS_PLUGIN_PATH")
_INHERITED_PROGRAMS = {name: value for name, value in os.environ.items() if role_of(name) is Role.PROGRAM}
_last_used: dict[str, str] = {}


def compiler_module() -> Any:
    return importlib.import_module("triton.compiler.compiler")


def jit_module() -> Any:
    # `triton.runtime.jit` as an attribute is the decorator.
    return importlib.import_module("triton.runtime.jit")


def native() -> Any:
    return importlib.import_module("triton._C.libtriton")


def code_generator() -> Any:
    return importlib.import_module("triton.compiler.code_generator")


def is_jit(value: object) -> bool:
    """True for kernels, helpers and constexpr functions: all that Triton compiles from source."""
    jit = jit_module()
    return isinstance(value, getattr(jit, "JITCallable", jit.JITFunction))


def jit_decorator(function: Any) -> tuple[str, str]:
    """The module and name of the decorator that made `function`."""
    if not isinstance(function, jit_module().JITFunction):
        return "triton", "constexpr_function"
    if getattr(function, "is_gluon", bool)():
        return "triton.experimental.gluon", "jit"
    return "triton", "jit"


def accepts_annotated_globals() -> bool:
    """Whether a kernel may read `X: tl.constexpr = 1`. Later releases want `X = tl.constexpr(1)`."""
    check = getattr(code_generator().CodeGenerator, "_is_constexpr_global", None)
    return check is not None and "__annotations__" in check.__code__.co_consts


def visible_names(function: Any) -> dict[str, Any]:
    """What a jit function's source can refer to. Earlier releases do not look into its closure."""
    return dict(function.get_capture_scope() if hasattr(function, "get_capture_scope") else function.__globals__)


def class_as_written(kind: type) -> Any:
    """An aggregate is a new class, which keeps the decorated one only in its constructor's closure."""
    if "__triton_aggregate__" not in vars(kind):
        return kind
    return inspect.getclosurevars(kind.__new__).nonlocals.get("cls", kind)


def symbol_of(source: Any) -> str:
    """The name that the kernel gets in the IR, which `repr=` can choose."""
    signature, constants, _ = source_facts(source)
    by_name = {source.fn.arg_names[path[0]]: value for path, value in constants.items() if len(path) == 1}
    by_path = any(isinstance(key, tuple) for key in source.constants)
    return str(source.fn.repr(SimpleNamespace(signature=signature, constants=by_name) if by_path else source))


def backend_scopes() -> dict[str, dict[str, Any]]:
    """The globals of each back end's compiler. Earlier releases keep these modules out of `sys.modules`."""
    backends = importlib.import_module("triton.backends").backends
    return {name: backend.compiler.supports_target.__globals__ for name, backend in backends.items()}


def _knobs(group: str) -> Any:
    return getattr(sys.modules.get("triton.knobs"), group, None)


def _options_with_ptxas_default() -> Any:
    """NVIDIA's class of options, in releases where it reads PTXAS_OPTIONS once, on import."""
    options = backend_scopes().get("nvidia", {}).get("CUDAOptions")
    return options if hasattr(options, "ptx_options") and hasattr(_knobs("nvidia"), "ptxas_options") else None


def variable_text(value: object) -> str:
    return str(int(value)) if isinstance(value, bool) else str(value)


def _variables() -> dict[str, str]:
    """Each variable that the compiler reads, with the value that it goes by: knobs come before os.environ."""
    values = {name: os.environ.get(name) for name in (*native().get_cache_invalidating_env_vars(), *PYTHON_SWITCHES)}
    for group in filter(None, map(_knobs, ("compilation", "language", "nvidia", "amd", "runtime"))):
        for name, knob in vars(type(group)).items():
            if hasattr(knob, "key"):
                values[knob.key] = vars(group).get(name, os.environ.get(knob.key))
            elif variable := {"debug": "TRITON_DEBUG", **OPTIONS_FROM_KNOBS}.get(name):  # read once, on import
                values[variable] = getattr(group, name) or None
    if options := _options_with_ptxas_default():
        values["PTXAS_OPTIONS"] = options.ptx_options
    return {name: variable_text(value) for name, value in sorted(values.items()) if value is not None}


def case_environment() -> dict[str, str]:
    """The switches that are in force. Other products use Triton's prefixes, so a name alone does not count."""
    return {name: value for name, value in _variables().items() if role_of(name, read_by_triton=True) is Role.SWITCH}


def chosen_programs(backend: str, arch: Any) -> dict[str, str]:
    """The tools that a compile for this target takes in place of the wheel's, by the variable that names each."""
    variables = {**os.environ, **_variables()}
    scope = backend_scopes().get({"cuda": "nvidia", "hip": "amd"}.get(backend, backend), {})
    names = ["TRITON_LIBDEVICE_PATH"] if backend != "hip" else []
    names += ["TRITON_HIP_LLD_PATH"] * hasattr(scope.get("HIPBackend"), "path_to_rocm_lld")
    names += ["TRITON_AMD_CODEGEN_PATH"] * ("_load_amd_codegen" in scope)
    programs = {name: variables[name] for name in names if variables.get(name)}
    # Only Triton knows its ptxas: it passes over one that does not run, and some releases keep their first.
    if backend == "cuda" and ("_path_to_binary" in scope or any(name.startswith("TRITON_PTXAS") for name in variables)):
        find = scope.get("get_ptxas", lambda: scope["_path_to_binary"]("ptxas"))
        by_arch = bool(inspect.signature(find).parameters)
        tool = find(arch) if by_arch else find()
        path = getattr(tool, "path", None) or tool[0]
        binary = "ptxas-blackwell" if by_arch and arch >= 100 else "ptxas"
        if os.path.realpath(path) != os.path.realpath(os.path.join(scope["__file__"], "..", "bin", binary)):
            name = f"TRITON_{binary.upper()}_PATH"
            programs[name if name in variables else name.replace("-", "_")] = shutil.which(path) or path
    return {name: os.path.abspath(path) for name, path in programs.items()}


def changes_to_the_compiler() -> list[str]:
    """The hooks, plugins and overrides in force. No Case can hold them."""
    variables = {**os.environ, **_variables()}
    names = [
        n for n in (*_PLUGINS, "TRITON_KERNEL_OVERRIDE", "TRITON_SWAP_MIR") if variables.get(n, "") not in ("", "0")
    ]
    hook = "add_stages_inspection_hook"
    return names + [f"knobs.runtime.{hook}"] * bool(getattr(_knobs("runtime"), hook, None))


def use_environment(variables: dict[str, str]) -> None:
    """Makes `variables` the only switches in force. Tools that they do not name are those we started with."""
    for name in {*case_environment(), *_last_used, *filter(steers_the_compile, os.environ)}:
        os.environ.pop(name, None)
    os.environ.update({**_INHERITED_PROGRAMS, **variables})
    getattr(sys.modules.get("triton.knobs"), "refresh_knobs", bool)()
    if options := _options_with_ptxas_default():
        parameters = inspect.signature(options).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        options.ptx_options = defaults["ptx_options"] = os.environ.get("PTXAS_OPTIONS")
        options.__init__.__defaults__ = tuple(defaults.values())
    if variables != _last_used:  # back ends remember their tools, those tools' versions, and some switches
        for scope in backend_scopes().values():
            members = [member for kind in scope.values() if isinstance(kind, type) for member in vars(kind).values()]
            for value in (*scope.values(), *members):
                getattr(getattr(value, "__func__", value), "cache_clear", bool)()
        _last_used.clear()
        _last_used.update(variables)


def skip_hashing_the_library(key: str = "triton-repro") -> None:
    """The cache key hashes all of libtriton.so, which takes up to a second. Our caches hold one Triton only."""
    for name in ("triton.compiler.compiler", "triton.runtime.cache"):
        module: Any = sys.modules.get(name)
        if hasattr(module, "triton_key"):
            module.triton_key = lambda: key


def keep_the_cache_in(folder: str) -> None:
    """Also where a program chooses a cache of its own, by a variable or a knob."""
    manager = importlib.import_module("triton.runtime.cache").FileCacheManager
    real = manager.__init__

    def start(self: Any, key: str, override: bool = False, dump: bool = False) -> None:
        if override or dump:
            real(self, key, override=override, dump=dump)
            return
        self.key, self.cache_dir, self.lock_path = key, os.path.join(folder, key), os.path.join(folder, key, "lock")
        os.makedirs(self.cache_dir, exist_ok=True)

    manager.__init__ = start


def pass_bindings() -> Iterator[tuple[str, ModuleType, str]]:
    """Every function that adds a pass to a pass manager: its dotted name, its module, its name there."""

    def walk(module: ModuleType, path: tuple[str, ...]) -> Iterator[tuple[str, ModuleType, str]]:
        for name, value in list(vars(module).items()):
            if isinstance(value, ModuleType):
                if value.__name__.startswith(module.__name__ + "."):
                    yield from walk(value, (*path, name))
            elif callable(value) and not isinstance(value, type) and not name.startswith("_"):
                binding = ".".join((*path, name))
                if "passes." in binding or "pass_manager" in str(value.__doc__):  # forks choose their own places
                    yield binding, module, name

    return walk(native(), ())


def pipeline_text(manager: Any, reproducer: str) -> str | None:
    """The `triton-opt` spelling of a pass manager's passes.

    Where the bindings cannot say it, the next run writes it to the file `reproducer`, even if it crashes.
    """
    if hasattr(manager, "get_pipeline_str"):
        return _without_anchor(manager.get_pipeline_str())
    os.environ["TRITON_REPRODUCER_PATH"] = reproducer
    return None


def pipeline_in_reproducer(path: str) -> str | None:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        if found := re.search(r'(?m)^ *pipeline: "[\w.]+\((.*)\)"', file.read()):
            return _without_anchor(found[1])
    return None


def _without_anchor(pipeline: str) -> str:
    """The bindings' pass manager takes any operation. Left in, `any(...)` would run a pass on each function."""
    return re.sub(r"(?s)^any\((.*)\)$", r"\1", pipeline.strip())


def text_without_locations(module: Any) -> str:
    if hasattr(module, "str_nodebug"):
        return str(module.str_nodebug())
    return without_locations(str(module))


def text_between_passes(module: Any) -> str:
    """Where a pass runs on a thread of its own, the debug scopes that it makes go with that thread.

    Printing a lowered module's locations then reads freed memory. Only `dump` leaves them out in such releases.
    """
    if hasattr(module, "str_nodebug"):
        return text_without_locations(module)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        module.dump()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        text = file.read()
    return text if "llvm.func" in text else text_without_locations(module)  # `dump` spells every layout out


def printed(module: Any, form: str) -> str:
    """`form` is "usual", "located" (the usual syntax with locations) or "generic". The last spoils the module."""
    if form == "generic":
        # No binding asks for it, but a module that does not verify prints so, and this attribute lacks a dialect.
        module.set_attr("print_generic", native().ir.builder(module.context).get_bool_attr(True))
        return re.sub(r" \{print_generic = true\}|print_generic = true, |, print_generic = true", "", str(module))
    return text_without_locations(module) if form == "usual" else str(module)


def language_name(stage_arguments: tuple[Any, ...]) -> str:
    """From the arguments of `add_stages` after the first. Releases before Gluon pass only the options."""
    return str(stage_arguments[1].name) if len(stage_arguments) > 1 else "TRITON"


def source_facts(source: Any) -> tuple[dict[str, Any], dict[tuple[int, ...], Any], dict[tuple[int, ...], set[str]]]:
    """An ASTSource's signature by name, and its constants and hints by path (argument, tuple element, ...)."""
    names = source.fn.arg_names

    def path(key: Any) -> tuple[int, ...]:
        return key if isinstance(key, tuple) else (names.index(key) if isinstance(key, str) else key,)

    signature = {names[path(key)[0]]: kind for key, kind in source.signature.items()}
    constants = {path(key): value for key, value in source.constants.items()}
    attrs = source.attrs
    if hasattr(attrs, "get_fn_attrs"):
        constants = {**{path(key): value for key, value in attrs.get_constants().items()}, **constants}
        attrs = attrs.get_fn_attrs()
    elif hasattr(attrs, "divisible_by_16"):
        constants = {**{path(key): 1 for key in attrs.equal_to_1}, **constants}
        attrs = {key: [("tt.divisibility", 16)] for key in attrs.divisible_by_16}
    return signature, constants, {path(key): {hint[0] for hint in hints} for key, hints in attrs.items()}


def gpu_target(target: dict[str, Any]) -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget(target["backend"], ast.literal_eval(target["arch"]), target["warp_size"])


def watch_tool_flags(note: Callable[[list[str]], None]) -> None:
    """Tells of the flags that only this release passes: to ptxas, and to LLVM's code generator as llc spells them."""

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and "--gpu-name" in (command := " ".join(map(str, details[1]))):
            note(re.findall(r"(?<= )(?:--regAllocOptLevel=\d+|-suppress-debug-info|-lineinfo|-g)(?= )", command))

    def translate_to_asm(text: str, triple: str, processor: str, features: str, *rest: Any, **keywords: Any) -> Any:
        note([f"-mattr={features}"] if features else [])
        return translate(text, triple, processor, features, *rest, **keywords)

    sys.addaudithook(on_event)
    llvm = getattr(native(), "llvm", None)
    translate: Any = getattr(llvm, "translate_to_asm", None)
    if translate:
        vars(llvm)["translate_to_asm"] = translate_to_asm


def count_as_a_driver(kernel_type: Any) -> None:
    """Gives compiled kernels the figures that loading them would. Each takes a run of a tool, so only on demand."""

    def count(kernel: Any, name: str) -> int:
        found = measure(name, kernel.asm, {}, 0.0)
        return found if isinstance(found, int) else 0

    figures: dict[str, Callable[[Any], int]] = {
        "n_regs": lambda kernel: count(kernel, "registers") or 32,  # programs divide by it, even where no tool can tell
        "n_spills": lambda kernel: count(kernel, "spills") // 4,
        "n_max_threads": lambda kernel: 1024,
    }
    for name, figure in figures.items():
        setattr(kernel_type, name, lazy := functools.cached_property(figure))
        lazy.__set_name__(kernel_type, name)


def skip_loading(kernel: Any, launch: Callable[..., None]) -> None:
    """Makes a compiled kernel look loaded onto a device, with `launch` in place of its launcher."""
    if kernel.module is None:
        kernel.module = kernel.function = 0
        setattr(kernel, "_run" if isinstance(getattr(type(kernel), "run", None), property) else "run", launch)


def resources_in(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """What a compiled kernel asks of the GPU. None until the back end has laid out its shared memory."""
    return {key: metadata.get(key) for key in ("shared", "num_warps", "tmem_size")} if "shared" in metadata else None


def metadata_of(kernel: Any) -> dict[str, Any]:
    return dict(kernel.metadata._asdict())
