"""What the precompiled header holds: the headers that most of Triton's files include."""

# None of these defines a macro with a common name or says `using namespace`, as those of the lowering to LLVM do.
_HEADERS = """
    llvm/ADT/MapVector.h llvm/ADT/STLExtras.h llvm/ADT/ScopeExit.h llvm/ADT/SetVector.h llvm/ADT/SmallSet.h
    llvm/ADT/StringExtras.h llvm/ADT/TypeSwitch.h llvm/Support/Debug.h llvm/Support/FormatVariadic.h
    mlir/Analysis/DataFlow/SparseAnalysis.h mlir/Analysis/Liveness.h mlir/Analysis/SliceAnalysis.h
    mlir/Analysis/TopologicalSortUtils.h
    mlir/Conversion/LLVMCommon/Pattern.h mlir/Conversion/LLVMCommon/TypeConverter.h
    mlir/Dialect/Arith/IR/Arith.h mlir/Dialect/ControlFlow/IR/ControlFlowOps.h mlir/Dialect/GPU/IR/GPUDialect.h
    mlir/Dialect/LLVMIR/LLVMDialect.h mlir/Dialect/LLVMIR/NVVMDialect.h mlir/Dialect/SCF/IR/SCF.h
    mlir/Dialect/UB/IR/UBOps.h
    mlir/IR/DialectImplementation.h mlir/IR/Dominance.h mlir/IR/IRMapping.h mlir/IR/ImplicitLocOpBuilder.h
    mlir/IR/Matchers.h mlir/IR/PatternMatch.h mlir/IR/TypeUtilities.h mlir/IR/Verifier.h
    mlir/Pass/Pass.h mlir/Pass/PassManager.h
    mlir/Transforms/DialectConversion.h mlir/Transforms/GreedyPatternRewriteDriver.h mlir/Transforms/Passes.h
    mlir/Transforms/RegionUtils.h
    triton/Dialect/Triton/IR/Dialect.h triton/Dialect/TritonGPU/IR/Dialect.h
    triton/Dialect/TritonNvidiaGPU/IR/Dialect.h triton/Dialect/Triton/IR/Utility.h
    triton/Analysis/Utility.h triton/Analysis/AxisInfo.h triton/Analysis/Allocation.h triton/Tools/LinearLayout.h
"""


def header_text() -> str:
    """Return a header that includes each of them that the commit has."""
    return "".join(f'#if __has_include("{name}")\n#include "{name}"\n#endif\n' for name in _HEADERS.split())
