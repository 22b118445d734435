"""The messages and settings that pass between triton_repro and the worker."""

REFUSAL = "Refused: "  # starts the line in which record/inductor_kernels.py says why it will not compile
