"""With this folder on PYTHONPATH, torch's "cuda" is the CPU, and a launch compiles and then runs in the interpreter.

It tests the plumbing around a GPU, and nothing about a real one. Its planted faults:
- a load after a false `multiple_of` is misaligned;
- `tl.cos` gives the sine unless ptxas is told not to optimise, or is the one for Blackwell;
- `tl.sum` has the wrong sign where the real compiler has made a dot of it;
- `tl.floor` rounds up, however it is compiled;
- `tl.sqrt` does nothing with two warps;
- `tl.exp2` is a thousandth too large unless LLVM is told not to optimise;
- `tl.log2` has random errors in a pipelined loop, unless ptxas is told not to optimise.

A launch ends only when somebody waits for it, so a program that does not wait reads stale values.
"""

import importlib.abc
import importlib.machinery
import multiprocessing
import os
import sys
import types

state = types.SimpleNamespace(pending=None, error=None)


def settled(seconds=0.0):
    if state.pending and state.pending[0].poll(seconds):
        pipe, tensors, child = state.pending
        state.pending = None
        try:
            result = pipe.recv()
        except EOFError:
            result = "an illegal memory access was encountered"
        os.waitpid(child, 0)
        if isinstance(result, str):
            state.error = result
        else:
            for tensor, contents in zip(tensors, result, strict=True):
                raw(tensor).numpy()[:] = contents
    if state.error:
        raise RuntimeError(f"CUDA error: {state.error}")
    return state.pending is None


def synchronize(*_):
    while not settled(0.1):
        pass


def raw(tensor):
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def patch_torch(torch):
    def on_the_cpu(real):
        def call(*args, **kwargs):
            moves = "cuda" in [argument for argument in args if isinstance(argument, str)]
            kwargs.update({"device": "cpu"} if kwargs.get("device") == "cuda" else {})
            return args[0].clone() if moves else real(*args, **kwargs)

        return call

    for name in ("zeros", "empty", "full", "randn", "rand", "tensor"):
        setattr(torch, name, on_the_cpu(getattr(torch, name)))
    torch.Tensor.to = on_the_cpu(torch.Tensor.to)
    torch.Tensor.is_cuda = True
    torch.set_num_threads(1)
    cuda = torch.cuda
    cuda.synchronize, cuda.empty_cache, cuda.is_current_stream_capturing = synchronize, bool, bool
    cuda.current_stream = cuda.default_stream = lambda: types.SimpleNamespace(query=settled)
    cuda.device_count = cuda.memory_reserved = cuda.max_memory_reserved = lambda *_: 1
    cuda.mem_get_info = lambda: (80 << 30, 80 << 30)
    cuda._lazy_call = lambda start: start()


def patch_triton(triton):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction

    def start(kernel, grid, args):
        synchronize()
        tensors = [each for each in args if hasattr(each, "data_ptr")]
        ours, theirs = multiprocessing.Pipe()
        if (child := os.fork()) == 0:
            try:
                interpret(kernel, grid, args)
                theirs.send([raw(tensor).numpy() for tensor in tensors])
            except Exception as error:
                theirs.send("misaligned address" if "misaligned" in str(error) else str(error))
            os._exit(0)
        theirs.close()
        state.pending = ours, tensors, child

    def run(self, *args, grid, warmup, **kwargs):
        kernel = compile_only(self, *args, grid=grid, warmup=True, **kwargs)
        if not warmup:
            bound = self.signature.bind(*args, **{name: kwargs[name] for name in self.arg_names if name in kwargs})
            bound.apply_defaults()
            sizes = (*(grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3]
            kernel.run(*sizes, *[None] * 6, *bound.arguments.values())
        return kernel

    def load(kernel):
        kernel._run = kernel._run or (lambda *args: start(kernel, args[:3], args[9:]))

    def bench(launch, **_):
        launch()
        synchronize()
        return [1.0] * 3

    triton.compiler.CompiledKernel._init_handles = load
    zero = lambda *_: 0  # noqa: E731
    driver = types.SimpleNamespace(get_current_device=zero, get_current_stream=zero, get_benchmarker=lambda: bench)
    driver.get_current_target = lambda: GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    compile_only, JITFunction.run = JITFunction.run, run


def interpret(kernel, grid, args):
    import numpy as np
    from triton.runtime import interpreter

    function = kernel.src.fn
    builder, interpreted = interpreter.interpreter_builder, interpreter.InterpretedFunction
    load, hinted = builder.create_masked_load, "multiple_of" in function.src

    def aligned_load(pointers, mask, *rest):
        if hinted and mask.data.size > 1 and mask.data.any() and int(pointers.data.flat[0]) % 16:
            raise RuntimeError("misaligned")
        return load(pointers, mask, *rest)

    def patch_lang(function, real=interpreter._patch_lang):
        scope = real(function)
        interpreter.tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())  # for newer releases of NumPy
        return scope

    interpreter._patch_lang = patch_lang
    builder.create_masked_load = aligned_load
    builder.create_floor, builder.create_assume = builder.create_ceil, lambda _: None
    if kernel.metadata.num_warps == 2:
        builder.create_sqrt = lambda value: value
    if "tt.dot" in kernel.asm["ttir"] and "tl.dot" not in function.src:
        add_up = interpreter.ReduceOps.sum
        interpreter.ReduceOps.sum = lambda this, terms: -add_up(this, terms)
    if not hasattr(kernel.metadata, "DISABLE_LLVM_OPT"):
        builder.create_exp2 = lambda value: builder.unary_op(value, lambda x: np.exp2(x) * np.float32(1.001))
    is_optimised = not hasattr(kernel.metadata, "DISABLE_PTXAS_OPT")
    if is_optimised and "async_copy" in kernel.asm["ttgir"]:
        error = np.float32(1 + 100 * np.random.default_rng().random())
        builder.create_log2 = lambda value: builder.unary_op(value, lambda x: np.log2(x) + error)
    if is_optimised and "blackwell" not in os.environ.get("TRITON_PTXAS_PATH", ""):
        builder.create_cos = lambda value: builder.unary_op(value, np.sin)
    type(function).__call__ = lambda this, *given, **named: interpreted(this.fn)(*given, **named)
    interpreted(function.fn)[grid](*args)


class AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self):
        self.patches = {"torch": patch_torch, "triton": patch_triton}

    def find_spec(self, name, *_):
        if name not in self.patches or (spec := importlib.machinery.PathFinder.find_spec(name)) is None:
            return None
        load, patch = spec.loader.exec_module, self.patches[name]
        spec.loader.exec_module = lambda module: (load(module), patch(module))
        return spec


sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), AfterImport())
