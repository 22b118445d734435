"""With `--target`, makes Triton and torch act as if that GPU were there. Kernels compile, and never run.

for_triton.py      a driver for the device
for_torch.py       tensors that claim to be on the device; torch_device.py answers questions about the device
for_inductor.py    `torch.compile`, with autograd.py, attention.py and graphs.py
checks.py          whether a failed check of results may be passed over
check_rewrite.py   rewrites the program's checks so that they ask checks.py
check_patches.py   brings that into Python's imports, pytest, NumPy and unittest
"""
