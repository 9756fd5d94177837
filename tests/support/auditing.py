"""A miniature vLLM, and short ways to audit it."""

from archwright.check.audit import audit
from archwright.core.machine import host_cpu
from archwright.gpu.catalog import find_driver, find_gpu
from archwright.recipe.manifest import Manifest
from support.cuda import Kernels, cuda_library
from support.wheels import make_wheel

MAIN = "vllm/_C_stable_libtorch.abi3.so"
FA2 = "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"
FA3 = "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so"

KERNELS = {
    "norm": "vllm::rms_norm_kernel",
    "activation": "vllm::act_and_mul_kernel",
    "rotary": "vllm::rotary_embedding_kernel",
    "cache": "vllm::reshape_and_cache_flash_kernel",
    "align": "vllm::moe::moe_align_block_size_kernel",
    "top-k": "vllm::moe::topkGatingI",
    "marlin": "marlin::Marlin",
    "repack": "marlin::gptq_marlin_repack_kernel",
    "marlin-moe": "marlin_moe_wna16::Marlin",
    "marlin-moe-ops": "marlin_moe_wna16::MarlinDefault",
    "fp4-moe": "__get_group_gemm_starts",
    "fp4": "MainloopSm120TmaWarpSpecializedBlockScaled_float_e2m1_t_float_ue4m3_t",
    "fp4-quant": "vllm::cvt_fp16_to_fp4",
    "fp8-block": "vllm::cutlass_3x_gemm_fp8_blockwise",
    "fp8": "vllm::cutlass_3x_gemm",
}
"""One kernel for each part that the engine requires, named as in the real one."""


def engine_wheel(
    folder, *, codes=None, extra=(), fa2="sm_120f", version="0.35.0", files=None, **more
):
    """A whole engine for 12.x. `codes` gives some kernels other code, or None to drop them."""
    chosen = dict.fromkeys(KERNELS, "sm_120f") | (codes or {})
    modules = [Kernels(code, KERNELS[name]) for name, code in chosen.items() if code]
    members = {MAIN: cuda_library(folder / "main.so", *modules, *extra), **(files or {})}
    if fa2:
        members[FA2] = cuda_library(folder / "fa2.so", Kernels(fa2))
    return make_wheel(folder, members, name="vllm", version=version, **more)


def audited(target, gpu="gb10", driver=580, **options):
    """Fixtures are compiled for this machine's CPU, whatever the GPU."""
    options = {"cpu": host_cpu(), "record": False, **options}
    return audit(target, find_gpu(gpu), driver and find_driver(driver), **options)


def manifest(**fields):
    """The member that marks `engine_wheel` as made by archwright."""
    cpu = host_cpu()
    fixed = {"package": "vllm", "version": "0.35.0", "arch": "12.1a", "cpu": cpu, "host": cpu}
    made = Manifest(**{"made_by": "build", "binaries": {}, **fixed, **fields})
    return {"vllm-0.35.0.dist-info/archwright.json": made.to_bytes()}


def codes(report, *severities):
    """The codes of the findings of these severities; of errors and warnings by default."""
    wanted = severities or ("error", "warning")
    return sorted({finding.code for finding in report.findings if finding.severity in wanted})


def finding(report, code):
    (only,) = [each for each in report.findings if each.code == code]
    return only


def statuses(rows):
    return {row.id: row.status for row in rows}
