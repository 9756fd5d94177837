"""What each of FlashInfer's source files takes to compile."""

from fnmatch import fnmatchcase

from archwright.core.scheduler import Cost

_GIB = 1 << 30
_COSTS = {
    "*.cpp": Cost(seconds=2, memory=_GIB // 2),
    "*/batch_prefill*.cu": Cost(seconds=30, memory=_GIB),
    "*/xqa/*": Cost(seconds=6, memory=_GIB),
    "*/sparse_mla_sm120/*_dispatch.cu": Cost(seconds=150, memory=4 * _GIB),
    "*/sparse_mla_sm120/*": Cost(seconds=15, memory=_GIB),
    "*/parts/cutlass_kernel_file_*_sm120_*": Cost(seconds=180, memory=10 * _GIB),
    "*/parts/cutlass_kernel_file_*": Cost(seconds=100, memory=5 * _GIB),
    "*/parts/*Runner*": Cost(seconds=75, memory=2 * _GIB),
    "*/fused_moe/*_binding.cu": Cost(seconds=80, memory=2 * _GIB),
    "*_binding.cu": Cost(seconds=15, memory=_GIB),
    "*gemm*_groupwise_sm120.cu": Cost(seconds=30, memory=2 * _GIB),
    "*gemm*_groupwise_*_sm120.cu": Cost(seconds=110, memory=8 * _GIB),
    "*/cutlass_instantiations/*/gemm/90/*": Cost(seconds=25, memory=2 * _GIB),
    "*/cutlass_instantiations/*/gemm_grouped/80/*": Cost(seconds=200, memory=7 * _GIB),
    "*/cutlass_instantiations/*": Cost(seconds=270, memory=11 * _GIB),
    "*/moe_gemm/moe_gemm_kernels_*_uint*": Cost(seconds=600, memory=3 * _GIB),
    "*/moe_gemm/moe_gemm_kernels_fp8_fp8.cu": Cost(seconds=500, memory=2 * _GIB),
    "*/moe_gemm/*": Cost(seconds=80, memory=2 * _GIB),
    "*/cutlass_fused_moe_instantiation.cu": Cost(seconds=300, memory=3 * _GIB),
    "*cutlass*": Cost(seconds=150, memory=8 * 10**9),
    "*": Cost(seconds=60, memory=3 * _GIB),
}
"""By a source file's path; the first match counts. Most are from one measured file, for 12.1a."""


def compile_cost(source: str) -> Cost:
    return next(cost for name, cost in _COSTS.items() if fnmatchcase(source, name))
