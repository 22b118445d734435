"""Works on what lies below MLIR: LLVM IR and assembly."""
