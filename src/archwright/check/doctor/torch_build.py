"""Which CUDA and which GPUs the installed torch was built for, read from its files."""

import shlex

from archwright.binary.fatbin import read_modules
from archwright.binary.placement import place
from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.gpu.catalog import driver_for_cuda, find_driver
from archwright.gpu.facts import dotted

_LOCKED = "or make a locked environment with `archwright install`"


def check_torch(subject: CheckContext) -> Observations:
    installation, gpu, driver = subject.installation, subject.gpu, subject.driver
    torch, cuda = installation.packages.get("torch"), installation.torch_cuda
    wanted = [str(each) for each in installation.requirements("vllm") if each.name == "torch"]
    own = f"torch=={torch.version.partition('+')[0]}" if torch else "torch"
    pin = shlex.quote(wanted[0] if wanted else own)
    reinstall = (
        f"Install a CUDA 13 build: `uv pip install -p {installation.quoted_python} "
        f"--reinstall-package torch --torch-backend cu130 {pin}`, {_LOCKED}."
    )
    if not torch:
        yield Finding("torch-missing", "error", "torch is not installed.", reinstall)
        return
    yield Fact("cuda", "torch's CUDA", dotted(cuda) if cuda else "none")
    library = torch.site / "torch/lib/libtorch_cuda.so"
    if not cuda:
        yield Finding("torch-cpu-only", "error", f"{torch} is built without CUDA.", reinstall)
        return
    needed = driver_for_cuda((cuda[0], 0))
    if driver and cuda[0] > driver.cuda[0]:
        yield Finding(
            "driver-too-old-for-torch",
            "error" if driver.known else "unchecked",
            f"{torch} needs CUDA {cuda[0]}, and driver {driver.branch} has {dotted(driver.cuda)}.",
            f"Install driver {needed.branch} or later." if needed else "Install a newer driver.",
        )
    if not library.is_file():
        yield Finding("torch-damaged", "error", f"{torch} lacks {library}.", reinstall)
        return

    modules = read_modules(library)
    images = {(image.arch, image.kind) for module in modules for image in module.images}
    built_for = ", ".join(f"{arch}{'+PTX' * (kind == 'ptx')}" for arch, kind in sorted(images))
    yield Fact("cuda", "torch's architectures", built_for)
    if gpu:
        driver = driver or find_driver(max(gpu.driver, needed.branch if needed else 0))
        states = [place(module, gpu.capability, driver).state for module in modules]
        # Some of torch's modules are for one generation of GPUs only, so the majority decides.
        state = max(set(states), key=states.count, default="absent")
        lacks = f"{torch} has no machine code for {gpu.name}, only for {built_for or 'no GPU'}"
        if state == "jit":
            message = f"{lacks}; the driver compiles its PTX at each first use."
            yield Finding("torch-ptx-only", "warning", message, reinstall)
        elif state != "native":
            yield Finding("torch-lacks-gpu", "error", f"{lacks}.", reinstall)
