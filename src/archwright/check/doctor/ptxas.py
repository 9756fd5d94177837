"""Tries each assembler that Triton may use, by assembling for the GPU."""

import re
import shlex
from pathlib import Path

from archwright.check.doctor.installation import release
from archwright.check.doctor.packages import TRITONS
from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.gpu.arch import Arch

_GENERAL, _BLACKWELL = "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"
_PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty()\n{\nret;\n}\n"


def _version(subject: CheckContext, ptxas: Path) -> str | None:
    found = re.search(r"release (\d+\.\d+)", subject.run(ptxas, "--version")[1])
    return found[1] if found else None


def _refusal(subject: CheckContext, ptxas: Path, version: str, arch: Arch) -> str | None:
    source = subject.scratch / "empty.ptx"
    source.write_text(_PTX)
    ok, output = subject.run(ptxas, f"--gpu-name={arch.sm}", source, "-o", "empty.cubin")
    if not ok:
        return f"cannot assemble for {arch.sm}: {' '.join(output.split())[:200]}"
    driver, cuda = subject.driver, release(version)
    if driver and driver.known and cuda and cuda[0] > driver.cuda[0]:
        return f"writes CUDA {cuda[0]} code, which driver {driver.branch} cannot load"
    return None


def check_ptxas(subject: CheckContext) -> Observations:
    installation, arch = subject.installation, subject.arch
    triton = next(filter(None, map(installation.packages.get, TRITONS)), None)
    if not (triton and arch):
        return
    folder = triton.site / "triton/backends/nvidia/bin"
    # Triton has had a second assembler, with its own variable, since 3.6.
    second = arch.major >= 10 and (folder / "ptxas-blackwell").exists()
    variable, bundled = (_BLACKWELL, "ptxas-blackwell") if second else (_GENERAL, "ptxas")
    candidates = {f"Triton's {path.name}": path for path in sorted(folder.glob("ptxas*"))}
    torch = installation.packages.get("torch")
    if torch and (path := torch.site / "torch/bin/ptxas").exists():
        candidates["torch's ptxas"] = path
    for name in (_GENERAL, _BLACKWELL):
        if value := installation.variables.get(name):
            candidates[name] = Path(installation.which(value) or value).absolute()

    refusals: dict[str, str | None] = {}
    for name, path in candidates.items():
        if version := _version(subject, path):
            refusals[name] = _refusal(subject, path, version, arch)
            verdict = "no use" if refusals[name] else "assembles"
            yield Fact("tools", name, f"{version}, {verdict} for {arch.sm}")
        elif name in (_GENERAL, _BLACKWELL):
            message = f"{name} names {path}, which does not run as a ptxas."
            yield Finding("stale-ptxas-path", "warning", message, f"Run `unset {name}`.")
    if second and _GENERAL in refusals and _BLACKWELL not in refusals:
        message = f"{_GENERAL} is set, and {triton} ignores it on {arch.sm}."
        fix = f"Run `unset {_GENERAL}`; the variable for this GPU is {_BLACKWELL}."
        yield Finding("stale-ptxas-path", "warning", message, fix)

    # torch.compile points Triton at torch's own ptxas unless the user has chosen one.
    defaults = [f"Triton's {bundled}", *(() if second else ["torch's ptxas"])]
    used = [variable] if variable in refusals else [name for name in defaults if name in refusals]
    if not used:
        pin = f"{triton.name}=={triton.version}"
        fix = f"Run {installation.pip('install', '--force-reinstall', pin)}."
        yield Finding("ptxas-missing", "error", f"{triton} has no ptxas that runs.", fix)
    for name in used:
        if refusals[name]:
            message = f"{name} ({candidates[name]}), which Triton uses, {refusals[name]}."
            fit = [other for other, refusal in refusals.items() if not refusal]
            if name == variable and defaults[0] in fit:
                fix = f"Run `unset {variable}`."
            else:
                fix = _point_at(subject, arch, variable, [candidates[other] for other in fit])
            yield Finding("ptxas-unfit", "error", message, fix)


def _point_at(subject: CheckContext, arch: Arch, variable: str, fit: list[Path]) -> str:
    installation = subject.installation
    others = [path for site in installation.sites for path in site.glob("nvidia/*/bin/ptxas")]
    if home := installation.cuda_home:
        others.append(home / "bin/ptxas")
    for path in (*fit, *others):
        if (version := _version(subject, path)) and not _refusal(subject, path, version, arch):
            return f"Run `export {variable}={shlex.quote(str(path))}`."
    return f"Set {variable} to the ptxas of a CUDA toolkit that suits this GPU and driver."
