"""What a kernel loses under a workaround, judged by the code that it then compiles to."""

from collections.abc import Iterator

from triton_repro.lang.python.constants import KernelModule, literal
from triton_repro.model.case import KernelCase
from triton_repro.model.outcome import Resources

_BEST_MATRIX_INSTRUCTION = {9: "wgmma", 10: "tcgen05.mma", 11: "tcgen05.mma"}  # by generation of NVIDIA's


def losses(case: KernelCase, resources: Resources) -> Iterator[str]:
    """Yield what Triton has left out without a word. Each continues the sentence "The code that results"."""
    module = KernelModule(case)
    # Specialized warps come on top of those that the launch asks for.
    launched_warps = literal(dict(case.options).get("num_warps", "4"))
    if _asks_for_warp_specialization(module) and resources.num_warps == launched_warps:
        yield "has no warp specialization, though the kernel asks for it"
    used = resources.matrix_instructions
    if used is None or not module.has_dot():
        return
    is_nvidia = case.target.backend == "cuda"
    best = _BEST_MATRIX_INSTRUCTION.get(int(case.target.arch) // 10) if is_nvidia else None
    if not used:
        yield "uses no tensor cores" if is_nvidia else "uses no matrix cores"
    elif best and best not in used:
        yield f"uses the older `{used[0]}` instructions, not `{best}`"


def _asks_for_warp_specialization(module: KernelModule) -> bool:
    values = [literal(keyword.value) for keyword in module.keywords("warp_specialize")]
    values += [constant.value for constant in module.constants() if "warp_specialize" in constant.roles]
    return True in values
