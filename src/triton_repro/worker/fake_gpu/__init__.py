"""With `--target`, makes Triton and torch act as if that GPU were there. Kernels compile, and never run."""
