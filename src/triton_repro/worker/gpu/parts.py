"""The functions that a script for a launch may need. gpu/script.py copies in each one that it calls."""

import base64
import functools
import glob
import os
import re
import subprocess
import zlib

import torch


def zeros(dtype, count):
    return torch.zeros(count, dtype=dtype)


def full(dtype, count, value):
    return torch.tensor([value]).to(dtype).repeat(count)


def ramp(dtype, count, start, step):
    return (start + step * torch.arange(count)).to(dtype)


def noise(dtype, count, seed, scale=1.0, mean=0.0):
    return (torch.randn(count, generator=torch.Generator().manual_seed(seed)) * scale + mean).to(dtype)


def integers(dtype, count, seed, low, high):
    return torch.randint(low, high + 1, (count,), generator=torch.Generator().manual_seed(seed)).to(dtype)


def addresses(dtype, count, tensors):
    return torch.tensor([0 if tensor is None else tensor.data_ptr() for tensor in tensors][:count]).to(dtype)


def recorded(dtype, count, path):
    """Read the raw bytes of a real tensor."""
    return torch.from_file(path, shared=False, size=count * dtype.itemsize, dtype=torch.uint8).view(dtype)


def embedded(dtype, count, text):
    """Unpack the raw bytes of a real tensor."""
    return torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=torch.uint8).view(dtype)[:count]


def recompile(kernel, **switches):
    os.environ.update(switches)
    for cache in ("device_caches", "cache"):  # its name differs between releases
        getattr(kernel, cache, {}).clear()


def rewrite(kernel, source, **keywords):
    for name, value in keywords.items():
        source = re.sub(rf"([(,]\s*{name} *= *)[\w.]+", rf"\g<1>{value}", source)
    getattr(kernel, "_unsafe_update_src", lambda text: setattr(kernel, "src", text))(source)


def leave_out(kernel, binding):
    """Compile without the pass that this function of Triton's adds."""
    from triton._C import libtriton

    *path, name = binding.split(".")
    module = functools.reduce(getattr, path, libtriton)
    getattr(module, name)  # it must be there
    setattr(module, name, lambda *_: None)
    note = f"\n# without {binding}\n"  # Triton's cache knows nothing of passes
    rewrite(kernel, kernel.src.removesuffix(note) + note)
    recompile(kernel)


def use_ptxas(kernel, version):
    from triton.backends import backends

    compiler = backends["nvidia"].compiler.supports_target.__globals__
    releases = os.environ.get("REPRO_CACHE_DIR", os.path.expanduser("~/.cache/triton-repro")) + "/releases/*/*"
    folders = [os.path.dirname(compiler["__file__"]), torch.__path__[0], os.environ.get("CUDA_HOME", "/usr/local/cuda")]
    folders = [*(f"{folder}/bin" for folder in folders), *os.get_exec_path(), f"{releases}/triton/backends/nvidia/bin"]
    for path in (path for folder in folders for path in sorted(glob.glob(f"{folder}/ptxas*"))):
        if f"V{version}\n" in subprocess.run([path, "--version"], capture_output=True, text=True).stdout:
            for value in list(compiler.values()):
                getattr(value, "cache_clear", bool)()  # Triton remembers its first ptxas
            note = f"\n# ptxas {version}\n"  # a wrapper around it has the same cache key
            rewrite(kernel, kernel.src.removesuffix(note) + note)
            return recompile(kernel, TRITON_PTXAS_PATH=path, TRITON_PTXAS_BLACKWELL_PATH=path)
    raise RuntimeError(f"this needs ptxas {version}: put its folder on PATH")


def interpret():
    """Run all later kernels in Triton's interpreter, as under TRITON_INTERPRET=1."""
    from triton import JITFunction, language
    from triton.runtime import interpreter

    def patch(function, real=interpreter._patch_lang):
        scope = real(function)
        language.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())  # for newer releases of NumPy
        return scope

    interpreter.interpreter_builder.create_assume = lambda _: None
    interpreter._patch_lang = patch
    interpreted = functools.cache(interpreter.InterpretedFunction)
    JITFunction.run = lambda self, *args, **keywords: interpreted(self.fn).run(*args, **keywords)
    JITFunction.__call__ = lambda self, *args, **keywords: interpreted(self.fn)(*args, **keywords)
    JITFunction.__get__ = lambda self, tensor, _: self if tensor is None else functools.partial(self, tensor)


def fix_scalars():
    """Make a loop's counter and a float argument tensors in the interpreter, as they are in a compiled kernel."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    def typed(number, name):
        return tl.tensor(interpreter.TensorHandle(np.array([number], name), getattr(tl, name)), getattr(tl, name))

    def counters(*bounds, step=None, plain=range, **_):
        name = "int64" if any("64" in str(getattr(bound, "dtype", "")) for bound in bounds) else "int32"
        return (typed(number, name) for number in plain(*(bounds if step is None else (0, *bounds, step)[-3:])))

    def patch(function, real=interpreter._patch_lang):
        scope = real(function)
        tl.range = globals()["range"] = counters
        return scope

    def convert(value, real=interpreter._implicit_cvt):
        return typed(value, "float32") if isinstance(value, float) else real(value)

    interpreter._patch_lang = patch
    interpreter._implicit_cvt = convert


def fix_bfloat16():
    """Make the interpreter compute bfloat16 as floats. By itself, it treats their raw bits as integers."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    handle = interpreter.TensorHandle

    def widened(value):
        if isinstance(value, handle) and value.dtype.scalar.is_bf16():
            return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        return value

    def narrowed(data):
        bits = np.where(np.isnan(data), np.nan, data).astype(np.float32).view(np.uint32)  # no carry out of a NaN
        return handle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)

    def in_float32(real, like):
        """Wrap an operation whose result has the type of argument `like`, unless it is a comparison."""

        def compute(*args):
            result = real(*map(widened, args))
            narrow = args[like].dtype.scalar.is_bf16() and result.data.dtype == np.float32
            return narrowed(result.data) if narrow else result

        return compute

    def casting(real):
        def cast(value, wanted, *rest):
            if wanted.scalar.is_bf16():
                return narrowed(real(widened(value), tl.float32, *rest).data)
            return real(widened(value), wanted, *rest)

        return cast

    for name, like in (("binary_op", 0), ("unary_op", 0), ("ternary_op", 1), ("create_dot", 2), ("create_fma", 2)):
        setattr(builder, name, in_float32(getattr(builder, name), like))
    builder.cast_impl = casting(builder.cast_impl)
    builder.create_fp_to_fp = casting(builder.create_fp_to_fp)
    builder.get_bf16 = lambda value: narrowed([value])
    sum_in_float32()


def sum_in_float32():
    """Make the interpreter add up 16-bit floats in 32 bits."""
    import triton.language as tl
    from triton.runtime import interpreter

    def summing(real):
        def add_up(self, terms):
            if not (terms.dtype.is_bf16() or terms.dtype.is_fp16()):
                return real(self, terms)
            total = real(self, terms.to(tl.float32))
            return [total[0].to(terms.dtype)] if isinstance(total, list) else total.to(terms.dtype)

        return add_up

    for kind, name in ((interpreter.ReduceOps, "sum"), (interpreter.ScanOps, "cumsum")):
        setattr(kind, name, summing(getattr(kind, name)))


def wrong_elements(got, want, tolerance=None):
    """Find where two runs differ by more than rounding in the narrowest float type and reordered sums explain."""
    steps = [torch.finfo(tensor.dtype).eps for tensor in want.values() if tensor.is_floating_point()]
    step = max(steps, default=0)
    usual = 1e-9 if step < 1e-9 else min(0.25, max(4 * step, 2**-8))  # a float32 dot may round to TF32
    tolerance = min(usual, tolerance or usual)
    for name in want:
        if torch.equal(got[name].view(torch.uint8), want[name].view(torch.uint8)):
            continue
        if want[name].is_floating_point():
            a = got[name].double()
            b = want[name].double()
            sizes = b[b.isfinite() & (b != 0)].abs()
            typical = sizes.mean().item() if sizes.numel() else 0.0
            wrong = ~torch.isclose(a, b, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
        else:
            a = got[name].long()
            b = want[name].long()
            wrong = a != b
        if wrong.any():
            yield name, a, b, wrong


def differences(got, want, tolerance=None):
    found = []
    for name, a, b, wrong in wrong_elements(got, want, tolerance):
        first = wrong.byte().argmax().item()
        found.append(
            f"{name}: {wrong.sum().item()} of {wrong.numel()} elements differ; "
            f"the first is [{first}], {a[first].item():g} in place of {b[first].item():g}"
        )
    return found
