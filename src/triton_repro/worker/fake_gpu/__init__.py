"""With `--target`, makes Triton and torch act as if that GPU were there. Kernels compile, and never run.

for_triton.py      a driver for the device
for_torch.py       a device for torch, made of:
    native.py          what torch's C++ side asks of a device, with vtables.py
    memory.py          its memory, and tensors over that
    operators.py       a kernel for each operator, and attention.py for one that chooses among them
    compute.py         runs an operator, with schemas.py and repeats.py
    torch_device.py    `torch.cuda`, with streams.py, generators.py and process_groups.py
smi.py             `nvidia-smi` and its like
for_inductor.py    `torch.compile`, with graphs.py
unwritten.py       the values that no kernel wrote:
    stores.py          which arguments a launch would have written
    flow.py            whether the program's launches depend on them, with callees.py
shortfalls.py      what the stand-in cannot do as a GPU would
checks.py          whether a failed check of results may be passed over
check_rewrite.py   rewrites the program's checks so that they ask checks.py
check_patches.py   brings that into Python's imports, pytest, NumPy and unittest
"""
