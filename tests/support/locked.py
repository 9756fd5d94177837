"""An environment laid out as `archwright install` does, with the tests' CUDA and no engine."""

import shutil
import venv

from archwright.core.machine import host_cpu
from archwright.environment.layout import Record, Runtime
from support.cuda import cuda_home, cuda_tool


def locked_environment(folder):
    venv.create(folder, symlinks=True)
    runtime = Runtime(folder)
    runtime.cuda_home.symlink_to(cuda_home())
    triton = runtime.site / "triton/backends/nvidia/bin/ptxas-blackwell"
    for link, real in (
        (runtime.compiler / "gcc", shutil.which("gcc")),
        (triton, cuda_tool("ptxas")),
    ):
        link.parent.mkdir(parents=True)
        link.symlink_to(real)
    for name in ("_archwright", "torch", "vllm", "vllm-0.36.0.dist-info"):
        (runtime.site / name).mkdir()
        (runtime.site / name / "__init__.py").touch()
    wheel = f"vllm-0.36.0-cp38-abi3-linux_{host_cpu()}.whl"
    record = Record(
        wheel=wheel, sha256="0" * 64, arch="9.0a", cpu=host_cpu(), environment={}, compile_share=0.5
    )
    runtime.record_path.write_text(record.model_dump_json())
    return runtime
