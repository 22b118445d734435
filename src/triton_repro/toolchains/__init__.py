"""A Toolchain is an interpreter and a Triton: the installed one, a folder, or a cached release."""
