"""Reads the kernels of Inductor, the compiler behind `torch.compile`, from its files and logs."""
