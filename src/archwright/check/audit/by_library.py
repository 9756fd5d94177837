"""Judges GPU code library by library, where nothing is known of what calls it."""

from collections.abc import Iterator, Sequence

from archwright.binary.demangle import qualified_name
from archwright.binary.fatbin import Image
from archwright.binary.placement import State
from archwright.check.audit.inventory import ENGINE, Machine, Package
from archwright.check.audit.messages import built_for, newer_driver, traps_unjudged, why_refused
from archwright.core.findings import Finding, Severity
from archwright.core.text import counted, listed
from archwright.gpu.facts import dotted


def _tally(packages: Sequence[Package], machine: Machine, state: State) -> tuple[list[Image], str]:
    """An image for each module in a state, and the libraries that hold them."""
    images: list[Image] = []
    counts = []
    for library in (library for package in packages for library in package.gpu_code):
        placed = ((machine.place(module), module) for module in library.modules if module.images)
        found = [each.image or module.images[0] for each, module in placed if each.state == state]
        images += found
        counts += [(len(found), library.name)] if found else []
    return images, listed(f"{name} ({count:,})" for count, name in sorted(counts, reverse=True))


def judge_libraries(packages: Sequence[Package], machine: Machine) -> Iterator[Finding]:
    """Faults of the subjects and of torch are errors; those of other bystanders are warnings."""
    vital = [package for package in packages if package.subject or package.name == "torch"]
    others = [package for package in packages if package not in vital]
    yield from _faults(vital, machine, "error")
    yield from _faults(others, machine, "warning")
    for package in packages:
        yield from _traps(package, machine)
    images, names = _tally(packages, machine, "jit")
    if images:
        message = f"The driver must compile {counted(len(images), 'module')} from PTX: {names}."
        yield Finding("ptx-jit", "warning", message, f"Use a build for {machine.arch.sm}.")
    in_doubt = [package for package in packages if _may_run(package, machine)]
    images, names = _tally(in_doubt, machine, "absent")
    if images:
        message = (
            f"Whether anything calls {counted(len(images), 'module')} without code for this GPU "
            f"is not known: {names}."
        )
        yield Finding("absent-unjudged", "unchecked", message)


def _may_run(package: Package, machine: Machine) -> bool:
    """Some of NVIDIA's libraries, such as cuFFT, keep their kernels in a form of their own."""
    only_loose = not any(library.modules for library in package.libraries)
    return (
        package.is_nvidias
        or (only_loose and package.compiles_kernels)
        or any(machine.place(module).state != "absent" for module in package.modules)
    )


def _traps(package: Package, machine: Machine) -> Iterator[Finding]:
    placed = [
        bodies
        for library in package.libraries
        for module, bodies in zip(library.modules, library.bodies, strict=False)
        if machine.place(module).state != "absent"
    ]
    if traps := [name for bodies in placed for name in bodies.traps]:
        names = listed(map(qualified_name, traps), 5)
        if len(traps) == sum(len(bodies.names) for bodies in placed) and not package.loose:
            message = f"Every kernel of {package} only traps on {machine.gpu.name}: {names}."
            fix = "Look for a guard on __CUDA_ARCH__ that shuts this GPU out."
            yield Finding("kernel-traps", "error", message, fix)
        else:
            yield traps_unjudged(package, traps)


def _faults(packages: Sequence[Package], machine: Machine, severity: Severity) -> Iterator[Finding]:
    rebuild = f"Use a build for {machine.arch.sm}"
    images, names = _tally(packages, machine, "refused")
    if images:
        message = f"{why_refused(images, machine)}: {names}."
        fix = f"{rebuild}, or install {newer_driver(images)}."
        yield Finding("ptx-refused", severity, message, fix)
    for package in packages:
        modules = package.modules
        images = [image for module in modules for image in module.images]
        if images and not _may_run(package, machine):
            message = f"{package} has no code for {machine.gpu.name}, only for {built_for(images)}."
            yield Finding("kernel-absent", severity, message, f"{rebuild}.")
        elif not modules and package.name == "torch":
            message = f"{package} holds no CUDA code: it was not built for NVIDIA GPUs."
            yield Finding("no-gpu-code", severity, message, "Install a CUDA build of torch.")


def require_native(packages: Sequence[Package], machine: Machine) -> Iterator[Finding]:
    for state in ("jit", "refused"):
        images, names = _tally(packages, machine, state)
        if images:
            message = f"There is only PTX for {counted(len(images), 'module')}: {names}."
            yield Finding("not-native", "error", message, f"Compile them for {machine.arch.sm}.")


def _without_gpu_code(subjects: Sequence[Package]) -> Iterator[Finding]:
    if any(package.modules or package.name in (ENGINE, "torch") for package in subjects):
        return
    if any(package.compiles_kernels for package in subjects):
        message = "The target holds CUDA source but no GPU code. What it compiles cannot be judged."
        yield Finding("compiled-at-first-use", "unchecked", message)
    elif not any(package.libraries or package.manifest for package in subjects):
        message = "The target holds no library, GPU code or CUDA source that the audit can read."
        fix = "Its kernels, if it has any, are compiled as it runs or come from other packages. "
        yield Finding("nothing-examined", "error", message, fix + "Audit its environment instead.")


def doubts(packages: Sequence[Package], machine: Machine) -> Iterator[Finding]:
    """What the states of the modules take on trust."""
    yield from _without_gpu_code([package for package in packages if package.subject])
    for package in packages:
        # The engine's loose code belongs to no family, so nothing says what calls it.
        if count := len(package.unread) + (len(package.loose) if package.is_engine else 0):
            message = f"{package} has {counted(count, 'file')} of GPU code left unjudged."
            yield Finding("loose-gpu-code", "unchecked", message)
    driver = machine.driver
    compiled = _tally(packages, machine, "jit")[0]
    if newer := [
        image.version
        for image in compiled
        if image.kind == "ptx" and not driver.accepts(image.version)
    ]:
        message = (
            f"Driver {driver.branch} is newer than any that archwright knows. It is taken to "
            f"compile PTX {dotted(max(newer))}."
        )
        yield Finding("driver-unknown", "unchecked", message, "Upgrade archwright.")
    strange = [
        library.name
        for package in packages
        for library in package.libraries
        for module in library.modules
        if any(image.kind not in ("ptx", "sass") for image in module.images)
        and machine.place(module).state != "native"
    ]
    if strange:
        message = (
            f"Code that is neither PTX nor machine code was skipped in "
            f"{counted(len(strange), 'module')}: {listed(strange)}."
        )
        yield Finding("unknown-gpu-code", "unchecked", message)
