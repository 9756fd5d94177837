"""Nothing is published that fails the audit."""

from archwright.check.audit import AuditReport, audit
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.gpu.catalog import gpu_with
from archwright.store import downloads
from archwright.wheels.release import Release


def require_audit(release: Release, *, symbols: bool = False) -> AuditReport:
    """Audit the wheel for its own GPU.

    With `symbols`, it is also checked against the locked torch and CUDA, if they are downloaded.
    """
    lock = release.manifest.lock
    pins = lock.target if lock and symbols else ()
    libraries = downloads.fetch_all(pins) if all(map(downloads.stored, pins)) else []
    gpu = gpu_with(release.arch.capability)
    with progress.step(f"Auditing {release.path.name}"):
        report = audit(release.path, gpu, cpu=release.manifest.cpu, libraries=libraries)
    if not report.ok:
        errors = [finding for finding in report.findings if finding.severity == "error"]
        raise ArchwrightError(
            f"{release.path.name} fails the audit for {gpu.name}, so nothing is published:"
            + "".join(f"\n  [{finding.code}] {finding.message}" for finding in errors[:10]),
            fix=f"See all of it with `archwright audit --arch {release.arch} WHEEL`.",
        )
    return report
