"""Short uses of torch's interface to a GPU. Each asserts what holds on a real one. test_device.py runs them.

usage: python uses_of_torch.py DEVICE_TYPE [NAME...]
"""

import copy
import io
import json
import pickle
import sys
import tempfile
import threading
import traceback
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

KIND = sys.argv[1]
GPU = torch.device(KIND, 0)
gpu = getattr(torch, KIND)
USES = {}


def use(function):
    USES[function.__name__] = function


def use_on_cuda(function):
    if KIND == "cuda":
        use(function)


def ones(*shape, **keywords):
    return torch.ones(*shape, device=KIND, **keywords)


def count(n):
    return torch.arange(n, device=KIND)


@use
def plain_tensor():
    x = ones(2)
    assert type(x) is torch.Tensor and vars(x) == {}
    assert (x.device, x.is_cpu, x.get_device(), getattr(x, f"is_{KIND}")) == (GPU, False, 0, True)
    assert repr(x) == f"tensor([1., 1.], device='{KIND}:0')"


@use
def cpu_tensor_stays():
    x = torch.ones(2)
    assert (x.device.type, x.is_cuda, ones(2).cpu().is_cpu) == ("cpu", False, True)


@use
def ways_to_the_device():
    x = torch.ones(2)
    made = getattr(x, KIND)(), x.to(KIND), x.to(0), x.to(ones(1)), x.type_as(ones(1)), torch.tensor([1, 1], device=0)
    assert [(each.device, each.tolist()) for each in made] == [(GPU, [1, 1])] * 6


@use
def transfer_copies():
    x = torch.ones(2)
    y = x.to(KIND, non_blocking=True)
    x += 1
    assert y.to("cpu", non_blocking=True).tolist() == [1, 1] and y.to(KIND) is y


@use
def default_device():
    with torch.device(KIND):
        assert nn.Linear(2, 2).weight.device == torch.zeros(1).device == GPU
    torch.set_default_device(KIND)
    try:
        assert (torch.randn(2) + 1).device == torch.get_default_device() == GPU
    finally:
        torch.set_default_device(None)


@use
def factories():
    made = torch.eye(2, device=KIND), torch.linspace(0, 1, 2, device=KIND), torch.tril_indices(2, 2, device=KIND)
    assert [each.tolist() for each in made] == [[[1, 0], [0, 1]], [0, 1], [[0, 1, 1], [0, 0, 1]]]
    assert ones(1).new_full((1,), 3).item() == 3 and sorted(torch.randperm(3, device=KIND).tolist()) == [0, 1, 2]


@use
def views_share_memory():
    x = count(6)
    view = x.view(2, 3).T[1:]
    view.mul_(10)
    assert x.tolist() == [0, 10, 20, 3, 40, 50] and view._base is x and x._version == 1
    assert view.data_ptr() == x.data_ptr() + 8 and view.untyped_storage().data_ptr() == x.data_ptr()


@use
def alignment():
    assert {(ones(n) + 1).data_ptr() % 512 for n in range(1, 40)} == {0}
    assert ones(8)[1:].data_ptr() % 16 == 4 and ones(0).data_ptr() == 0


@use
def layouts():
    x = ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert (x + 1).stride() == torch.empty_like(x).stride() == (60, 1, 15, 3)
    assert ones(2).view(torch.int32).tolist() == [0x3F800000] * 2


@use
def out_and_resize():
    out = ones(0)
    assert torch.add(ones(3), 1, out=out) is out and out.tolist() == [2] * 3
    assert out.resize_(5)[:3].tolist() == [2] * 3 and out.set_().numel() == 0


@use
def numbers_as_operands():
    x = count(3)
    assert [(x % 2).tolist(), (x & 1).tolist(), (2**x).tolist()] == [[0, 1, 0], [0, 1, 0], [1, 2, 4]]
    assert (x.half() * 0.5).dtype is torch.float16 and torch.where(x > 0, x, 7).tolist() == [7, 1, 2]
    assert (x + torch.tensor(1)).tolist() == [1, 2, 3]


@use
def indexing():
    x = count(4)
    x[torch.tensor([0])] = 9
    x[x == 1] = 8
    assert x[[0, 1]].tolist() == x[x > 3].tolist() == [9, 8] and x.nonzero().shape == (4, 1)


@use
def complex_and_small_types():
    z = torch.tensor([1j], device=KIND)
    assert (z.conj() * z).item() == 1 and z.conj().imag.item() == -1
    assert ones(2).to(torch.float8_e4m3fn).float().tolist() == [1, 1]


@use
def mixed_devices_are_refused():
    for mix in (lambda: ones(2) + torch.ones(2), lambda: torch.cat([ones(2), torch.ones(2)])):
        with pytest.raises(RuntimeError, match="same device"):
            mix()
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        ones(2).numpy()


@use
def mistakes_are_refused():
    with pytest.raises(RuntimeError, match="must match"):
        ones(2) + ones(3)
    with pytest.raises(gpu.OutOfMemoryError if KIND == "cuda" else RuntimeError, match="out of memory"):
        torch.empty(1 << 40, device=KIND)


@use
def module_moves():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    weight = model[0].weight
    getattr(model, KIND)().half()
    assert model[0].weight is weight and type(weight) is nn.Parameter and weight.device == GPU
    assert model[1].running_mean.device == GPU and model.cpu()[0].weight.is_cpu


@use
def layers():
    image = ones(2, 4, 8, 8, requires_grad=True)
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.Dropout(), nn.LayerNorm(6))
    model.to(KIND)(image).sum().backward()
    assert image.grad.shape == image.shape
    assert nn.LSTM(2, 3).to(KIND)(ones(5, 1, 2))[0].shape == (5, 1, 3)


@use
def attention():
    for dtype in (torch.float16, torch.float32, torch.float64):
        q = ones(1, 2, 8, 16, dtype=dtype, requires_grad=True)
        functional.scaled_dot_product_attention(q, q, q, is_causal=True).sum().backward()
        assert (q.grad.shape, q.grad.device) == (q.shape, GPU)
    q = torch.ones(1, 2, 8, 16)
    assert functional.scaled_dot_product_attention(q, q, q).mean().item() == pytest.approx(1)


@use
def operators_that_the_cpu_lacks():
    assert torch.softmax(ones(2, 3).half(), 1, dtype=torch.float32).dtype is torch.float32
    a = ones(16, 16).to(torch.float8_e4m3fn)
    assert torch._scaled_mm(a, a.T, ones(()), ones(()), out_dtype=torch.bfloat16).shape == (16, 16)
    assert (count(2) // 0).shape == (2,)


@use
def large_work_is_skipped():
    x = torch.randn(1 << 15, 1 << 15, device=KIND, dtype=torch.float16, requires_grad=True)
    torch.softmax(x @ x, 1).sum().backward()
    assert x.grad.shape == x.shape and torch.zeros(1 << 30, device=KIND)[-1].item() == 0


@use
def gradients():
    x = ones(2, requires_grad=True)
    (x * x + x[0]).sum().backward()
    assert (x.grad.tolist(), x.grad.device) == ([4, 2], GPU)
    (first,) = torch.autograd.grad((x**3).sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [6, 6]


@use
def gradients_across_devices():
    x = torch.ones(2, requires_grad=True)
    (x.to(KIND) * 3).cpu().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [3, 3]


@use
def custom_function_and_hooks():
    seen = []

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: seen.append(grad.device) or grad * 2)

    x = ones(2, requires_grad=True)
    x.register_hook(lambda grad: seen.append(grad.device))
    x.register_post_accumulate_grad_hook(lambda x: seen.append(x.grad.tolist()))
    Double.apply(x).sum().backward()
    assert seen == [GPU, GPU, [2, 2]]


@use
def error_in_backward():
    x = ones(2, requires_grad=True)
    y = x.exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@use
def inference_mode():
    with torch.inference_mode():
        assert (ones(2) + 1).is_inference()
    assert not ones(2).is_inference()


@use
def functional_transforms():
    assert torch.vmap(torch.func.grad(lambda x: x * x))(count(2).float()).tolist() == [0, 2]


@use
def autocast():
    with torch.autocast(KIND, torch.bfloat16):
        product = ones(2, 2) @ ones(2, 2)
        assert (product.dtype, product.softmax(0).dtype) == (torch.bfloat16, torch.float32)
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype is torch.float32


@use
def optimizers_and_scaler():
    for keywords in ({}, {"fused": True}):
        weight = nn.Parameter(ones(2))
        optimizer, scaler = torch.optim.AdamW([weight], lr=0.5, weight_decay=0, **keywords), torch.GradScaler(KIND)
        scaler.scale(weight.sum()).backward()
        nn.utils.clip_grad_norm_([weight], 1e9)
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == pytest.approx([0.5, 0.5])


@use
def checkpointing():
    from torch.utils.checkpoint import checkpoint

    for is_reentrant in (False, True):
        x = ones(8, requires_grad=True)
        y = checkpoint(lambda x: x * torch.rand_like(x), x, use_reentrant=is_reentrant)
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()


@use
def threads():
    x = ones(2, requires_grad=True)
    thread = threading.Thread(target=lambda: (x * ones(2)).sum().backward())
    thread.start()
    thread.join()
    assert x.grad.tolist() == [1, 1]


@use
def pinned_memory():
    assert torch.ones(2).pin_memory().is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert not torch.ones(2).is_pinned()


@use
def data_loader():
    loader = torch.utils.data.DataLoader(torch.arange(4), batch_size=2, pin_memory=True, num_workers=1)
    assert [batch.to(KIND).tolist() for batch in loader] == [[0, 1], [2, 3]]


@use
def save_and_load():
    file = io.BytesIO()
    torch.save([count(3), torch.ones(1)], file)
    first, second = torch.load(io.BytesIO(file.getvalue()))
    assert (first.device, first.tolist(), second.is_cpu) == (GPU, [0, 1, 2], True)
    assert torch.load(io.BytesIO(file.getvalue()), map_location=KIND)[1].device == GPU


@use
def copies():
    x = count(3)
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (other.device, other.tolist()) == (GPU, [0, 1, 2]) and other.data_ptr() != x.data_ptr()
    assert copy.deepcopy(nn.Linear(2, 2).to(KIND)).weight.device == GPU


@use_on_cuda
def dlpack():
    x = count(3)
    assert torch.from_dlpack(x).add_(1).device == GPU and x.tolist() == [1, 2, 3]
    assert x.__cuda_array_interface__["data"][0] == x.data_ptr()


@use
def seeds():
    torch.manual_seed(3)
    first, second = torch.randn(4, device=KIND).tolist(), torch.randn(4, device=KIND).tolist()
    gpu.manual_seed(3)
    assert first == torch.randn(4, device=KIND).tolist() != second and gpu.initial_seed() == 3
    with torch.random.fork_rng(device_type=KIND):
        torch.rand(1, device=KIND)
    assert torch.randn(4, device=KIND).tolist() == second


@use
def generators():
    generator = torch.Generator(KIND).manual_seed(5)
    assert isinstance(generator, torch.Generator) and generator.device.type == KIND
    assert generator.get_state().view(torch.int64).tolist() == [5, 0]
    twin = copy.deepcopy(generator)
    assert torch.rand(2, device=KIND, generator=generator).tolist() == ones(2).uniform_(generator=twin).tolist()
    assert generator.get_offset() > 0 and gpu.default_generators[0].device == GPU
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.rand(2, device=KIND, generator=torch.Generator())


@use
def streams():
    stream, usual = gpu.Stream(), gpu.current_stream()
    stream.wait_stream(usual)
    with gpu.stream(stream):
        assert gpu.current_stream() == stream != usual and stream.device == GPU
        ones(2).record_stream(stream)
    stream.synchronize()
    assert gpu.current_stream() == usual and stream.query() and isinstance(stream, torch.Stream)


@use_on_cuda
def raw_streams():
    assert torch._C._cuda_getCurrentRawStream(0) == gpu.current_stream().cuda_stream == gpu.default_stream().cuda_stream


@use
def events():
    for make in (gpu.Event, lambda **keywords: torch.Event(device=KIND, **keywords)):
        start, end = make(enable_timing=True), make(enable_timing=True)
        start.record()
        end.record()
        end.synchronize()
        assert start.elapsed_time(end) > 0 and end.query()


@use_on_cuda
def graphs():
    graph = gpu.CUDAGraph()
    with gpu.graph(graph, pool=gpu.graph_pool_handle()):
        assert gpu.is_current_stream_capturing()
        y = ones(2) + 1
    graph.replay()
    assert y.tolist() == [2, 2] and not gpu.is_current_stream_capturing()


@use
def current_device():
    gpu.init()
    gpu.set_device(0)
    with gpu.device(GPU), gpu.device_of(ones(1)):
        gpu.synchronize()
    assert (gpu.is_available(), gpu.is_initialized(), gpu.device_count(), gpu.current_device()) == (True, True, 1, 0)


@use
def properties():
    facts = gpu.get_device_properties(GPU)
    assert facts.name == gpu.get_device_name() and facts.total_memory > 1 << 30 and str(facts.uuid)
    assert gpu.is_bf16_supported() and gpu.get_device_capability() and gpu.get_arch_list()


@use
def memory_figures():
    before = gpu.memory_allocated()
    x = ones(1024)
    gpu.empty_cache()
    gpu.reset_peak_memory_stats()
    assert gpu.max_memory_allocated() >= gpu.memory_allocated() == before + x.nbytes
    assert gpu.mem_get_info()[1] == gpu.get_device_properties(0).total_memory


@use
def accelerator():
    assert torch.accelerator.is_available() and torch.accelerator.current_accelerator().type == KIND
    torch.accelerator.synchronize()
    torch.accelerator.set_stream(torch.accelerator.current_stream())
    getattr(torch.accelerator, "empty_cache", gpu.empty_cache)()
    assert torch.accelerator.device_count() == 1 and torch.get_device_module() is gpu


@use
def one_vendor():
    assert sum(getattr(torch.version, name, None) is not None for name in ("cuda", "hip", "xpu")) == 1
    assert torch.cuda.is_available() == torch.backends.cuda.is_built() == (KIND == "cuda")


@use_on_cuda
def back_end_flags():
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = False
    with torch.backends.cudnn.flags(enabled=False), nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        q = ones(1, 1, 8, 8).half()
        assert functional.scaled_dot_product_attention(q, q, q).mean().item() == pytest.approx(1, abs=0.01)


@use_on_cuda
def profiling():
    with gpu.nvtx.range("step"), gpu.profiler.profile(), torch.profiler.profile():
        ones(2).sum()


@use
def custom_operator():
    @torch.library.custom_op("uses::which", mutates_args=(), device_types=KIND)
    def which(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    which.register_kernel("cpu")(lambda x: x + 2)
    which.register_autograd(lambda ctx, grad: grad * 5)
    x = ones(1, requires_grad=True)
    which(x).backward()
    assert (which(x).item(), which(torch.ones(1)).item(), x.grad.item()) == (2, 3, 5)


@use
def library_replaces_operators():
    calls = []
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("mm", lambda a, b: calls.append("mm") or (a[:, :, None] * b).sum(1), KIND.upper())
        library.impl("cos", lambda x: calls.append("cos") or x.clone(), KIND.upper())
    x = ones(2, 2, requires_grad=True)
    functional.linear(x, ones(2, 2)).sin().sum().backward()  # through a composite operator, and through autograd
    torch.ones(2).cos()
    library._destroy()
    assert ones(1).cos().item() < 1 and calls == ["mm", "cos", "mm"]


@use
def library_hands_back_to_torch():
    composite = torch._C.DispatchKeySet(torch._C.DispatchKey.CompositeExplicitAutograd)
    assert torch.ops.aten.copy_.default.redispatch(composite, count(2), ones(2)).tolist() == [1, 1]


@use
def benchmark_clears_the_cache():
    import triton.testing

    calls = []
    library = torch.library.Library("aten", "IMPL")
    library.impl("zero_", lambda x: calls.append(x.dtype) or x, KIND.upper())
    triton.testing.do_bench(lambda: None)
    library._destroy()
    assert set(calls) == {torch.int32}


@use
def modes_and_subclasses():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), keywords=None):
            seen.append(str(function))
            return function(*args, **(keywords or {}))

    class Tagged(torch.Tensor):
        pass

    seen, x = [], ones(2)
    with Names():
        x + x
    assert seen == ["aten.add.Tensor"] and type(x.as_subclass(Tagged) + 1) is Tagged


@use
def fake_tensors():
    from torch._subclasses import FakeTensorMode

    x = ones(2, requires_grad=True)
    with FakeTensorMode() as mode:
        fake = mode.from_tensor(x)
        assert torch.autograd.grad((fake * ones(2)).sum(), fake)[0].device == GPU


@use
def process_group():
    distributed = torch.distributed
    library = "nccl" if KIND == "cuda" else "xccl"
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group(library, f"file://{folder}/store", rank=0, world_size=1, device_id=GPU)
        x, gathered = ones(2), [ones(2) * 0]
        distributed.all_reduce(x, group=distributed.new_group([0]))
        distributed.all_gather(gathered, x)
        distributed.barrier()
        assert distributed.get_backend() == library and gathered[0].tolist() == [1, 1]
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).to(KIND), device_ids=[0])
        model(ones(1, 2)).sum().backward()
        assert model.module.bias.grad.item() == 1
        distributed.destroy_process_group()


def main():
    errors = {}
    for name in sys.argv[2:] or USES:
        try:
            USES[name]()
            errors[name] = None
        except (Exception, pytest.fail.Exception):
            errors[name] = traceback.format_exc()
    with open("uses.json", "w") as file:
        json.dump(errors, file)


if __name__ == "__main__":
    main()
