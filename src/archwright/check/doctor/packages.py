"""Whether the installed Python packages fit each other."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from archwright.check.doctor.installation import Distribution, Installation
from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.core.text import listed

TRITONS = ("triton", "pytorch-triton")
_FINGERPRINTED = ("vllm", "torch", "triton", "flashinfer-python")
_NAMED = 8


def _meets(distribution: Distribution, requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(Version(distribution.version), prereleases=True)
    except InvalidVersion:
        return False


def _fingerprint(distribution: Distribution) -> str | None:
    """Tells two builds of one version apart, by the hashes that the installer recorded."""
    record = distribution.info / "RECORD"
    lines = record.read_bytes().splitlines() if record.is_file() else []
    own = sorted(line for line in lines if not re.search(rb"^\.\./|\.dist-info/|\.pyc,", line))
    return hashlib.sha256(b"\n".join(own)).hexdigest()[:16] if own else None


def check_requirements(subject: CheckContext) -> Observations:
    installation, packages = subject.installation, subject.installation.packages
    yield Fact("python", "version", installation.version)
    yield Fact("python", "CPU", installation.cpu)
    for name, distribution in packages.items():
        yield Fact("packages", name, distribution.version)
        if name in _FINGERPRINTED and (fingerprint := _fingerprint(distribution)):
            yield Fact("builds", name, fingerprint)

    copies = Counter((each.site, each.name) for each in installation.distributions)
    for site, name in (key for key, count in copies.items() if count > 1):
        message = f"{site} holds more than one version of {name}, so their files are mixed."
        fix = f"Run {installation.pip('uninstall', name)} until none is left, then install it."
        yield Finding("package-doubled", "warning", message, fix)

    for owner in ("vllm", "torch"):
        wanted = [
            each
            for each in installation.requirements(owner)
            if each.name not in (*TRITONS, "torch")
        ]
        if missing := [each for each in wanted if each.name not in packages]:
            message = f"{packages[owner]} needs missing packages: {listed(missing, _NAMED)}."
            yield Finding("requirement-missing", "error", message, _install(installation, missing))
        wanted += [each for each in installation.requirements(owner) if each.name == "torch"]
        present = (each for each in wanted if each.name in packages)
        if unmet := [each for each in present if not _meets(packages[each.name], each)]:
            found = [f"{each} (found {packages[each.name].version})" for each in unmet]
            message = f"{packages[owner]} asks for other versions: {listed(found, _NAMED)}."
            yield Finding("requirement-unmet", "warning", message, _install(installation, unmet))


def _install(installation: Installation, wanted: list[Requirement]) -> str:
    if len(wanted) > _NAMED:
        return "Install it again with its dependencies, or use `archwright install`."
    return f"Run {installation.pip('install', *wanted)}."


def check_triton(subject: CheckContext) -> Iterator[Finding]:
    installation, packages = subject.installation, subject.installation.packages
    installed = [packages[name] for name in TRITONS if name in packages]
    pin = next((each for each in installation.requirements("torch") if each.name in TRITONS), None)
    install = installation.pip("install", pin or "triton")
    if len(installed) > 1:
        message = f"{installed[0]} and {installed[1]} are both installed, into the same folder."
        fix = f"Run {installation.pip('uninstall', *TRITONS)}, then {install}."
        yield Finding("triton-doubled", "error", message, fix)
    elif not installed:
        if installation.torch_cuda:
            message = "Triton is not installed; torch.compile and many of vLLM's kernels need it."
            yield Finding("triton-missing", "error", message, f"Run {install}.")
    elif not pin:
        if installation.torch_cuda:
            message = f"{packages['torch']} pins no Triton, so {installed[0]} may not fit it."
            yield Finding("triton-unpinned", "unchecked", message, "Run `archwright smoke`.")
    elif not _meets(installed[0], pin):
        message = f"{installed[0]} is installed, and {packages['torch']} needs {pin}."
        yield Finding("triton-mismatch", "error", message, f"Run {install}.")


def check_flashinfer(subject: CheckContext) -> Iterator[Finding]:
    installation = subject.installation
    flashinfer, cuda = installation.packages.get("flashinfer-python"), installation.torch_cuda
    for name, companion in sorted(installation.packages.items()):
        if not (flashinfer and name.startswith(("flashinfer-cubin", "flashinfer-jit-cache"))):
            continue
        version, _, label = companion.version.partition("+")
        fix = (
            f"Run {installation.pip('uninstall', name)}; FlashInfer then compiles what it needs. "
            "`vllm download-kernels` installs the matching packages."
        )
        if version != flashinfer.version.partition("+")[0]:
            message = f"{companion} does not match {flashinfer}, which then refuses to import."
            yield Finding("flashinfer-mismatch", "error", message, fix)
        elif cuda and label.startswith("cu") and not label.startswith(f"cu{cuda[0]}"):
            message = f"{companion} is built for another CUDA than torch's {cuda[0]}."
            yield Finding("flashinfer-mismatch", "error", message, fix)
