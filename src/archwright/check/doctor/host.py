"""Settings of the host that stop or hang vLLM with little or nothing in its log."""

import re
import resource
import struct
from collections.abc import Iterator
from pathlib import Path

from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.core.models import read_toml
from archwright.core.text import listed

ROOT = Path("/")
MIN_LOCKED_BYTES = 1 << 30

_NVIDIA = "0x10de"
_DISPLAY_CONTROLLER = "0x03"
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
# From the PCI Express specification.
_EXTENDED_CAPABILITIES = 0x100
_ACS = 0x000D
_ACS_REDIRECTS = 0b1100


def _text(path: str | Path) -> str:
    """A file of the kernel's, or nothing where this host has none."""
    file = ROOT / path
    return file.read_text(errors="replace").strip() if file.is_file() else ""


def check_container_runtime(_: CheckContext) -> Observations:
    path = ROOT / "etc/nvidia-container-runtime/config.toml"
    if not path.is_file():
        return
    config = read_toml(path)
    runtime, hook = (config.get(f"nvidia-container-runtime{end}") for end in ("", "-hook"))
    mode = runtime.get("mode", "auto") if isinstance(runtime, dict) else "auto"
    yield Fact("machine", "container runtime's mode", mode)
    if mode in ("cdi", "csv") and not (isinstance(hook, dict) and hook.get("skip-mode-detection")):
        instead = "--device nvidia.com/gpu=all" if mode == "cdi" else "--runtime nvidia"
        yield Finding(
            "container-runtime-mode",
            "warning",
            f"The NVIDIA container runtime is in {mode} mode, in which its hook refuses "
            "`docker run --gpus`.",
            f"Pass {instead} in its place, or run "
            "`sudo nvidia-ctk config --in-place --set nvidia-container-runtime.mode=auto`.",
        )


def check_pinned_memory(subject: CheckContext) -> Iterator[Finding]:
    """Asks the installed vLLM's source, since what it does on WSL2 differs by release."""
    engine, variables = subject.installation.packages.get("vllm"), subject.installation.variables
    if not engine or "microsoft" not in _text("proc/sys/kernel/osrelease").lower():
        return
    switch = "VLLM_WSL2_ENABLE_PIN_MEMORY"
    has_switch = switch in _text(engine.site / "vllm/envs.py")
    if not (has_switch and variables.get(switch, "").strip() == "1"):
        yield Finding(
            "pinned-memory-off",
            "warning",
            f"On WSL2, {engine} turns pinned memory off. CPU offloading, and in some releases the "
            "V2 model runner, then fail with 'UVA is not available'.",
            f"Run `export {switch}=1`."
            if has_switch
            else f"Upgrade to a vLLM that has {switch}, or `export VLLM_USE_V2_MODEL_RUNNER=0`.",
        )


def _redirects(bridge: Path) -> bool | None:
    """Whether ACS sends a bridge's peer traffic up to the CPU. Only root can read that."""
    space = (bridge / "config").read_bytes()
    if len(space) < _EXTENDED_CAPABILITIES:
        return None
    at, seen = _EXTENDED_CAPABILITIES, set()
    while at >= _EXTENDED_CAPABILITIES and at not in seen and at + 8 <= len(space):
        seen.add(at)
        kind, link, _, control = struct.unpack_from("<4H", space, at)
        if kind == _ACS:
            return bool(control & _ACS_REDIRECTS)
        at = link >> 4 & ~3
    return False


def _linked(subject: CheckContext) -> bool:
    """Whether NVLink joins every pair of GPUs, so that their traffic avoids PCIe."""
    ok, table = subject.run("nvidia-smi", "topo", "-m")
    count = len(subject.installed_gpus)
    return ok and len(re.findall(r"\bNV\d+\b", table)) >= count * (count - 1)


def check_peer_to_peer(subject: CheckContext) -> Iterator[Finding]:
    if len(subject.installed_gpus) < 2 or _linked(subject):
        return
    gpus = [
        device.resolve()
        for device in sorted((ROOT / "sys/bus/pci/devices").glob("*"))
        if _text(device / "vendor") == _NVIDIA
        and _text(device / "class").startswith(_DISPLAY_CONTROLLER)
    ]
    bridges = sorted({up for gpu in gpus for up in gpu.parents if _PCI_ADDRESS.fullmatch(up.name)})
    acs = {bridge.name: _redirects(bridge) for bridge in bridges}
    faults = []
    if any(_text(gpu / "iommu_group/type").startswith("DMA") for gpu in gpus):
        faults.append("the IOMMU translates the GPUs' addresses")
    if redirecting := [name for name, redirects in acs.items() if redirects]:
        faults.append(f"ACS redirects their traffic at {listed(redirecting, 4)}")
    if faults:
        avoided = subject.installation.variables.get("NCCL_P2P_DISABLE") == "1"
        yield Finding(
            "peer-to-peer-blocked",
            "warning",
            f"Peer-to-peer transfers between the GPUs may hang: {', and '.join(faults)}.",
            f"{'Start' if avoided else 'Run `export NCCL_P2P_DISABLE=1` and start'} vLLM with "
            "--disable-custom-all-reduce. Or turn ACS off in the firmware and boot with iommu=pt.",
        )
    elif None in acs.values() or not gpus:
        message = "Whether ACS blocks peer-to-peer transfers between the GPUs could not be read."
        yield Finding("peer-to-peer-unknown", "unchecked", message, "Run as root on the host.")


def check_rdma(_: CheckContext) -> Iterator[Finding]:
    if not any((ROOT / "sys/class/infiniband").glob("*")):
        return
    memory = dict(re.findall(r"(?m)^(Cma\w+): +(\d+)", _text("proc/meminfo")))
    free, total = (int(memory.get(name, 0)) for name in ("CmaFree", "CmaTotal"))
    # Kexec HandOver gives its scratch area to the free count of CMA, but not to the total.
    if free > total:
        yield Finding(
            "kexec-handover",
            "warning",
            f"Kexec HandOver holds {(free - total) / (1 << 20):.1f} GiB that cannot be pinned "
            "(CmaFree is above CmaTotal), so RDMA fails once a large model is loaded.",
            "For runs across machines, add kho=off to the kernel's command line and restart.",
        )
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if 0 <= limit < MIN_LOCKED_BYTES and not _may_lock_any_amount():
        yield Finding(
            "locked-memory-low",
            "warning",
            f"This shell may lock only {limit >> 10:,} KiB of memory, too little for RDMA.",
            "Run `ulimit -l unlimited`, or start the container with --ulimit memlock=-1.",
        )


def _may_lock_any_amount() -> bool:
    """Whether this process has CAP_IPC_LOCK, as root and privileged containers do."""
    found = re.search(r"CapEff:\s+(\w+)", _text("proc/self/status"))
    return bool(found and int(found[1], 16) >> 14 & 1)
