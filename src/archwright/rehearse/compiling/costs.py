"""What each of FlashInfer's source files takes to compile."""

from fnmatch import fnmatchcase

from archwright.core.scheduler import Cost

_USUAL = Cost(seconds=60, memory=3 << 30)
_COSTS = {
    "*.cpp": Cost(seconds=5, memory=1 << 29),
    "*/cutlass_instantiations/*/gemm/90/*": Cost(seconds=25, memory=2 << 30),
    "*/cutlass_instantiations/*/gemm_grouped/80/*": Cost(seconds=200, memory=7 << 30),
    "*/cutlass_instantiations/*": Cost(seconds=270, memory=11 << 30),
    "*/moe_gemm/moe_gemm_kernels_*_uint*": Cost(seconds=600, memory=3 << 30),
    "*/moe_gemm/moe_gemm_kernels_fp8_fp8.cu": Cost(seconds=500, memory=2 << 30),
    "*/moe_gemm/*": Cost(seconds=80, memory=2 << 30),
    "*/cutlass_fused_moe_instantiation.cu": Cost(seconds=300, memory=3 << 30),
    "*cutlass*": Cost(seconds=150, memory=8 * 10**9),
}
"""By a source file's path; the first match counts. All but the last were measured, for 12.1a."""


def compile_cost(source: str) -> Cost:
    return next((cost for name, cost in _COSTS.items() if fnmatchcase(source, name)), _USUAL)
