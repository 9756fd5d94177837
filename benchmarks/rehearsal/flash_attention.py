"""Checks retarget.toml against the kernels that FlashAttention 2 really chooses.

    python benchmarks/rehearsal/flash_attention.py ENVIRONMENT GPU...

On each virtual GPU, vLLM's entry is called with every kind of argument. The exit status is 1 if a
kernel was launched that retarget.toml calls unreachable.
"""

import os
import subprocess
import sys
from pathlib import Path

from archwright.binary import fatbin
from archwright.gpu.arch import parse_arch
from archwright.gpu.catalog import find_driver
from archwright.gpu.facts import dotted
from archwright.recipe.catalog import release_folder
from archwright.rehearse import Engine, engine_in, find_hardware, virtual_gpu
from archwright.retarget.rules import read_rules

CALLS = Path(__file__).with_name("flash_attention_calls.py")
LIBRARY = "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"


def kernels_of(library: Path) -> set[str]:
    with library.open("rb") as stream:
        images = (image for module in fatbin.read_modules(library) for image in module.images[:1])
        return {name for image in images for name in fatbin.kernel_names(stream, image)}


def holds_on(engine: Engine, name: str) -> bool:
    hardware = find_hardware(name)
    with virtual_gpu(engine, hardware, find_driver(595)) as gpu:
        subprocess.run([engine.python, CALLS], env=os.environ | gpu.variables, check=True)
        used = {kernel.facts.name for kernel in gpu.trace.kernels if kernel.launches}
    arch = parse_arch(dotted(hardware.gpu.capability))
    rules = read_rules(release_folder(engine.version.partition("+")[0]))
    every = kernels_of(engine.site / LIBRARY)
    kept = {kernel for kernel in every if rules.reaches(arch, kernel)}
    launched = used & every
    print(
        f"{name}: of {len(every)} kernels, {len(kept)} are kept and {len(launched)} were launched"
    )
    for kernel in sorted(launched - kept):
        print(f"  launched, but not kept: {kernel}")
    for kernel in sorted(kept - launched):
        print(f"  kept, but not launched: {kernel}")
    return bool(launched) and launched <= kept


if __name__ == "__main__":
    results = [holds_on(engine_in(Path(sys.argv[1])), name) for name in sys.argv[2:]]
    sys.exit(0 if results and all(results) else 1)
